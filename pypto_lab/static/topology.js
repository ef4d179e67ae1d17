// The task graph: a node for each block inside the frames of its loops, which opens into tasks.

import { bisect, button, clamp, count, fill, h, panel, percent } from "./dom.js";
import { Surface } from "./surface.js";

const [HEAD, ROW_GAP, COLUMN_GAP, INSET, LABEL] = [22, 13, 12, 7, 17];
const [NARROWEST, WIDEST] = [160, 560];
const PAGE = 512;
const MOST_ARROWS = 600;

/** A row cut into those that fit. Each loop takes one to itself. */
function wrapped(row, room) {
  const fit = Math.max(1, Math.floor(room / (NARROWEST + COLUMN_GAP)));
  const blocks = row.filter((item) => !item.rows);
  const rows = Array.from({ length: Math.ceil(blocks.length / fit) }, (_, at) =>
    blocks.slice(at * fit, (at + 1) * fit),
  );
  return [...rows, ...row.filter((item) => item.rows).map((loop) => [loop])];
}

export class Topology {
  /** The page of tasks that each open block shows. */
  pages = new Map();
  nodes = [];

  constructor(store) {
    this.store = store;
    this.surface = new Surface(store, this);
    this.tools = h("div.tools");
    this.summary = h("span.muted");
    const key = h("span.key", null, h("i.path"), "◆ critical path");
    this.element = panel(
      "topology",
      "Topology",
      this.tools,
      this.surface.element,
      h("footer", null, this.summary, key),
    );
    store.on("scene", () => this.reset());
    store.on("selection", (from) => this.follow(from));
  }

  reset() {
    const { scene } = this.store;
    this.members = scene.blocks.map(() => []);
    scene.tasks.block.forEach((block, task) => this.members[block].push(task));
    this.onPath = new Set([...scene.critical].map((task) => scene.tasks.block[task]));
    const kernel = `${scene.name} ${scene.blocks.length}`;
    if (kernel !== this.kernel)
      this.pages = new Map(scene.blocks.length > 3 ? [] : scene.blocks.map((_, id) => [id, 0]));
    this.kernel = kernel;
    this.summary.textContent = count(scene.graph.dependencies, "task edge");
    this.summary.title = scene.graph.summary;
    this.edges = null;
    const drawn = scene.graph.dependencies > 0 && scene.graph.dependencies <= MOST_ARROWS;
    this.store.along.topology = drawn ? [["edges", {}]] : [];
    if (!drawn) return;
    this.store.ask("edges", {}, (edges) => {
      this.edges = edges;
      this.surface.invalidate();
    });
  }

  follow(from) {
    const { task, blocks } = this.store.selection;
    this.around = null;
    if (task !== undefined) {
      this.openAt(task);
      this.store.neighbours(task, (around) => {
        this.around = around;
        this.surface.invalidate();
      });
    }
    if (from !== "topology") [this.wanted] = blocks;
    this.update();
  }

  openAt(task) {
    const block = this.store.scene.tasks.block[task];
    this.pages.set(block, Math.floor(this.rank(block, task) / PAGE));
  }

  rank(block, task) {
    const members = this.members[block];
    return bisect(0, members.length, (at) => members[at] >= task);
  }

  update() {
    const all = this.store.scene.blocks.map((_, id) => [id, 0]);
    const open = this.pages.size < all.length;
    const flip = () => this.update((this.pages = new Map(open ? all : [])));
    fill(this.tools, all.length > 0 && button(open ? "Show tasks" : "Hide tasks", flip));
    this.surface.invalidate();
  }

  /** Sizes an item of the graph: a block, or a loop with `rows` of items. */
  measure(item, width) {
    if (item.rows) {
      const inset = item.label ? INSET : 0;
      const room = width - 2 * inset + COLUMN_GAP;
      const rows = item.rows
        .flatMap((row) => wrapped(row, room))
        .map((row) => {
          const children = row.map((child) => this.measure(child, room / row.length - COLUMN_GAP));
          const across = children.reduce(
            (sum, child) => sum + child.width + COLUMN_GAP,
            -COLUMN_GAP,
          );
          return {
            children,
            width: across,
            height: Math.max(...children.map((child) => child.height)),
          };
        });
      const height =
        rows.reduce((sum, row) => sum + row.height + ROW_GAP, -ROW_GAP) +
        (item.label ? LABEL + inset : 0);
      return {
        ...item,
        rows,
        height,
        width: Math.max(0, ...rows.map((row) => row.width)) + 2 * inset,
      };
    }
    const members = this.members[item.block];
    const open = this.pages.has(item.block) && members.length > 0;
    const node = {
      block: item.block,
      width: clamp(width, NARROWEST, open ? WIDEST : 260),
      height: HEAD,
    };
    if (!open) return node;
    const lastPage = Math.floor((members.length - 1) / PAGE);
    const page = Math.min(this.pages.get(item.block), lastPage);
    const shown = Math.min(PAGE, members.length - page * PAGE);
    const area = (this.store.scene.blocks.length > 1 ? 44 : 150) * node.width;
    const cell = clamp(Math.floor(Math.sqrt(area / shown)), 9, 26);
    const across = Math.floor((node.width - 12) / cell);
    const height = HEAD + Math.ceil(shown / across) * cell + 6 + (lastPage ? LABEL : 0);
    return { ...node, page, lastPage, shown, cell, across, height };
  }

  place(item, x, y) {
    Object.assign(item, { x, y });
    if (!item.rows) return (this.nodes[item.block] = item);
    if (item.label) this.frames.push(item);
    let top = y + (item.label ? LABEL : 0);
    for (const row of item.rows) {
      let left = x + (item.width - row.width) / 2;
      for (const child of row.children) {
        this.place(child, left, top);
        left += child.width + COLUMN_GAP;
      }
      top += row.height + ROW_GAP;
    }
  }

  /** The square of a task, if it is on an open page. */
  cellOf(task) {
    const block = this.store.scene.tasks.block[task];
    const node = this.nodes[block];
    const at = this.rank(block, task) - node.page * PAGE;
    return at >= 0 && at < node.shown ? this.square(node, at) : null;
  }

  square({ x, y, cell, across }, at) {
    return [
      x + 7 + (at % across) * cell,
      y + HEAD + Math.floor(at / across) * cell,
      cell - 2,
      cell - 2,
    ];
  }

  draw(pen, surface) {
    const { scene, selection } = this.store;
    [this.nodes, this.frames] = [[], []];
    if (!scene.tasks.block.length) return surface.note("No tasks to show.");
    const whole = this.measure(scene.graph.root, surface.width - 36);
    surface.extend(whole.width + 24, whole.height + 16);
    this.place(
      whole,
      Math.max(12, (surface.width - whole.width) / 2),
      Math.max(8, (surface.height - whole.height) / 2),
    );
    const wanted = this.nodes[this.wanted];
    if (wanted) surface.reveal(wanted.y, wanted.y + wanted.height);
    this.wanted = undefined;

    for (const frame of this.frames) this.drawFrame(pen, surface, frame);
    for (const edge of scene.graph.edges) this.drawEdge(surface, edge);
    const { scrollTop } = surface.box;
    const inSight = this.nodes.filter(
      ({ y, height }) => y + height > scrollTop && y < scrollTop + surface.height,
    );
    for (const node of inSight) this.drawNode(pen, surface, node);
    const arrows = this.drawDependencies(surface);
    const facts = [
      count(scene.blocks.length, "block"),
      count(this.frames.length, "loop"),
      count(scene.graph.edges.length, "edge"),
      `${count(
        this.nodes.reduce((sum, node) => sum + (node.shown ?? 0), 0),
        "task",
      )} open`,
      `${this.onPath.size} on the critical path`,
      selection.blocks.size > 0 && `block ${[...selection.blocks].join(" and ")} selected`,
      selection.task !== undefined &&
        `task ${selection.task} selected with ${count(arrows, "arrow")}`,
    ];
    return facts.filter(Boolean).join(", ");
  }

  drawFrame(pen, surface, { x, y, width, height, label, line }) {
    const { theme } = surface;
    const selected = line === this.store.picked.line;
    surface.stroke(
      selected ? theme.accent : theme.muted,
      selected ? 2 : 0.75,
      () => pen.roundRect(x, y, width, height, 8),
      [4, 3],
    );
    surface.text(`↻ ${label}`, x + INSET, y + 10, {
      color: theme.muted,
      size: 10,
      room: width / 2 - INSET,
    });
  }

  drawEdge(surface, { source, target, critical }) {
    const [from, to] = [this.nodes[source], this.nodes[target]];
    const { theme } = surface;
    const touched = [source, target].some((block) => this.store.selection.blocks.has(block));
    const color = critical ? theme.critical : touched ? theme.ink : `${theme.muted}aa`;
    const between = this.nodes.some((node) => node.y > from.y && node.y < to.y);
    const hemmed = (node) => this.nodes.some((other) => other.y === node.y && other.x > node.x);
    if (to.y > from.y && (!between || hemmed(from) || hemmed(to))) {
      return surface.arrow(
        [from.x + from.width / 2, from.y + from.height],
        [to.x + to.width / 2, to.y],
        color,
        critical ? 2 : 1,
      );
    }
    // An edge that skips rows goes down the right, and one to a later iteration up the left.
    const side = to.y > from.y ? 1 : -1;
    const [x0, x1] = [from, to].map((node) => node.x + (side > 0 ? node.width : 0));
    const [y0, y1] = [from.y + HEAD / 2 + 4, to.y + HEAD / 2 - 4];
    const out =
      (side > 0 ? Math.max(x0, x1) : Math.min(x0, x1)) +
      side * Math.min(38, 12 + Math.abs(y1 - y0) / 9);
    const trace = (pen) => {
      pen.moveTo(x0, y0);
      pen.bezierCurveTo(out, y0, out, y1, x1, y1);
      for (const wing of [-3, 3]) (pen.moveTo(x1, y1), pen.lineTo(x1 + 5 * side, y1 + wing));
    };
    surface.stroke(color, critical ? 1.5 : 0.75, trace, side > 0 ? [] : [3, 2]);
  }

  drawNode(pen, surface, node) {
    const { store } = this;
    const { theme } = surface;
    const { x, y, width, height, block } = node;
    const { unit, tasks } = store.scene.blocks[block];
    const color = store.colors[block];
    const body = (path) => path.roundRect(x, y, width, height, unit === "cube" ? 2 : 9);
    const selected = store.selection.blocks.has(block);
    pen.beginPath();
    body(pen);
    for (pen.fillStyle of [theme.paper, `${color}${node.cell ? "18" : "33"}`]) pen.fill();
    surface.stroke(selected ? theme.ink : color, selected ? 2 : 1, body);
    const amount = `${this.onPath.has(block) ? "◆ " : ""}${tasks.toLocaleString("en")}${width >= 260 ? ` ${unit}` : ""}`;
    const used = surface.text(amount, x + width - 8, y + HEAD / 2, {
      color: theme.muted,
      size: 10,
      align: "right",
    });
    surface.text(node.cell ? "▾" : "▸", x + 7, y + HEAD / 2, { color: theme.muted });
    surface.text(store.blockTitle(block, true), x + 19, y + HEAD / 2, {
      bold: true,
      room: width - used - 32,
    });
    if (!node.cell) return;

    const first = node.page * PAGE;
    const numbered = node.cell > 6 * `${this.members[block][first + node.shown - 1]}`.length + 5;
    const { instances } = store.scene.blocks[block];
    for (let at = 0; at < node.shown; at++) {
      const task = this.members[block][first + at];
      const square = this.square(node, at);
      const nth = bisect(
        0,
        instances.length,
        (i) => instances[i] >= store.scene.tasks.instance[task],
      );
      // Iterations alternate in shade, so that their tasks read as groups.
      pen.fillStyle = nth % 2 ? `${color}99` : color;
      pen.fillRect(...square);
      if (store.critical.has(task)) surface.stroke(theme.critical, 2, () => pen.rect(...square));
      if (numbered) {
        surface.text(`${task}`, square[0] + square[2] / 2, square[1] + square[3] / 2 + 0.5, {
          size: 9,
          align: "center",
          color: "#10151f",
        });
      }
    }
    if (node.lastPage) {
      const range = `‹   ${(first + 1).toLocaleString("en")}–${(first + node.shown).toLocaleString("en")} of ${tasks.toLocaleString("en")}   ›`;
      surface.text(range, x + width / 2, y + height - 11, { align: "center", size: 10 });
    }
  }

  /** Arrows between tasks: all of them in a small graph, or those of the selected task. */
  drawDependencies(surface) {
    const { theme } = surface;
    const { scene, selection } = this.store;
    const anchor = (task, lower) => {
      const node = this.nodes[scene.tasks.block[task]];
      const [x, y, width, height] = this.cellOf(task) ?? [node.x, node.y, node.width, node.height];
      return [x + width / 2, y + (lower ? height : 0)];
    };
    const join = (a, b, ...style) => surface.arrow(anchor(a, true), anchor(b, false), ...style);
    if (selection.task === undefined) {
      const { starts = [], targets } = this.edges ?? {};
      for (let task = 0; task + 1 < starts.length; task++) {
        for (const target of targets.subarray(starts[task], starts[task + 1])) {
          if (this.cellOf(task) && this.cellOf(target))
            join(task, target, `${theme.muted}55`, 0.6, { head: 0 });
        }
      }
      return 0;
    }
    const { before = [], after = [] } = this.around ?? {};
    const pairs = [
      ...before.map((other) => [other, selection.task]),
      ...after.map((other) => [selection.task, other]),
    ];
    for (const pair of pairs.slice(0, MOST_ARROWS)) join(...pair, theme.ink, 1, { head: 3 });
    const cell = this.cellOf(selection.task);
    if (cell) surface.outline(...cell);
    return pairs.length;
  }

  find(x, y) {
    const inside = (box) =>
      x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height;
    const node = this.nodes.find(inside);
    if (!node)
      return { frame: this.frames.findLast((frame) => inside({ ...frame, height: LABEL })) };
    if (y < node.y + HEAD) return { node, toggles: x < node.x + 20 };
    if (node.lastPage && y > node.y + node.height - LABEL)
      return { node, turn: x < node.x + node.width / 2 ? -1 : 1 };
    const column = clamp(Math.floor((x - node.x - 6) / node.cell), 0, node.across - 1);
    const at = Math.floor((y - node.y - HEAD) / node.cell) * node.across + column;
    return {
      node,
      task: at < node.shown ? this.members[node.block][node.page * PAGE + at] : undefined,
    };
  }

  tip(x, y) {
    const { node, frame, task, turn, toggles } = this.find(x, y);
    if (task !== undefined) return this.store.describe(task);
    if (turn) return [turn < 0 ? "Earlier tasks" : "Later tasks"];
    if (toggles) return [node.cell ? "Hide its tasks" : "Show its tasks"];
    if (!node) return frame && [frame.label];
    const { tasks, unit, instances, share, finding } = this.store.scene.blocks[node.block];
    return [
      this.store.blockTitle(node.block),
      `${count(tasks, `${unit} task`)} in ${count(instances.length, "iteration")} · ${percent(share)} of busy time`,
      finding,
    ];
  }

  click(x, y) {
    const { node, frame, task, turn, toggles } = this.find(x, y);
    if (turn) this.pages.set(node.block, clamp(node.page + turn, 0, node.lastPage));
    else if (toggles) this.pages.delete(node.block) || this.pages.set(node.block, 0);
    else if (task !== undefined) this.store.select({ task }, "topology");
    else
      this.store.select(
        node ? { block: node.block } : { line: frame?.line ?? undefined },
        "topology",
      );
    this.update();
  }
}
