// Spans on lanes, over one time axis.

import { Axis } from "./axis.js";
import { button, count, fill, h, panel, percent, time, toggle } from "./dom.js";
import { layOut, RULER, statistics, TALLEST_LANE, within } from "./rows.js";
import { drawGaps, drawSpans, IDLE } from "./spans.js";
import { Surface } from "./surface.js";

const GUTTER = 74;
const MOST_ARROWS = 64;
const KEYS =
  "Drag: measure · Shift+drag: pan · Ctrl+wheel or W S: zoom · A D: pan · F: fit · M: mark · , . next bar · [ ] follow an arrow";

export class Swimlane {
  /** The pipes of each opened core, by the name of its lane. */
  pipes = new Map();
  showsPath = true;
  showsIdle = false;

  constructor(store) {
    this.store = store;
    this.surface = new Surface(store, this);
    this.axis = new Axis(this);
    this.tools = h("div.tools");
    this.footer = h("footer");
    this.story = h("div.story");
    this.element = panel(
      "timeline",
      "Timeline",
      this.tools,
      this.surface.element,
      this.footer,
      this.story,
    );
    store.on("scene", () => this.reset());
    store.on("selection", (from) => this.follow(from));
  }

  reset() {
    const { scene } = this.store;
    if (scene.mode !== this.proposed || !scene.start) this.mode = this.proposed = scene.mode;
    this.axis.range = null;
    for (const name of [...this.pipes.keys()]) this.openCore(name);
    fill(
      this.story,
      scene.findings.map((text) => h("div", null, text)),
    );
    this.load();
  }

  /** `mode` is `single`, `sequence` or `comparison`. */
  load() {
    const { store, mode } = this;
    const own = {
      timeline: store.scene.timeline,
      blocks: store.scene.blocks,
      offset: 0,
      current: true,
    };
    if (mode !== "comparison") store.emit("comparison", null);
    if (mode === "single" || !this.parts) this.show([own]);
    if (mode === "single") return;
    store.ask(mode, {}, (answer, error) => {
      if (error) store.emit("failure", error);
      if (mode !== this.mode) return;
      if (mode === "comparison") store.emit("comparison", answer);
      this.show(answer?.parts.map((part) => (part.current ? { ...own, ...part } : part)) ?? [own]);
    });
  }

  show(parts) {
    const { start, timeline } = this.store.scene;
    this.shown = this.store.scene;
    this.parts = parts;
    this.own = this.parts.find((part) => part.current);
    // The starting latency stays on the axis, so that a gain shows as a shorter timeline.
    this.ghost =
      parts.length === 1 &&
      start?.source === timeline.source &&
      start.latency < 3 * timeline.latency
        ? start.latency
        : 0;
    this.axis.limit =
      1.01 *
      Math.max(1e-3, this.ghost, ...parts.map((part) => part.offset + part.timeline.latency));
    this.axis.show(this.axis.window);
    const lanes =
      Math.max(...parts.map((part) => part.timeline.lanes.length)) *
      new Set(parts.map((part) => part.band)).size;
    this.element.style.setProperty("--pl-tallest", `${RULER + 28 + lanes * TALLEST_LANE}px`);
    this.showTools();
    this.showFooter();
  }

  showTools() {
    const { scene } = this.store;
    const mode = (label, name) =>
      toggle(label, this.mode === name, (on) => this.load((this.mode = on ? name : "single")));
    const layer = (label, name) =>
      toggle(label, this[name], (on) => this.show(this.parts, (this[name] = on)));
    fill(
      this.tools,
      scene.launches.length > 1 && mode("All launches", "sequence"),
      scene.start && mode("Compare", "comparison"),
      scene.critical.length > 0 && layer("Critical path", "showsPath"),
      layer("Idle causes", "showsIdle"),
      h(
        "span.segments",
        null,
        button("−", () => this.axis.zoom(2), { title: "Zoom out (S)" }),
        button("+", () => this.axis.zoom(0.5), { title: "Zoom in (W)" }),
        button("Fit", () => this.axis.show(null), { title: KEYS }),
      ),
    );
  }

  showFooter() {
    const { range } = this.axis;
    const parts = this.parts.filter((part) => part.band === this.own.band);
    const { tasks, busy, idle } = statistics(
      parts,
      range ?? [0, parts.at(-1).offset + parts.at(-1).timeline.latency],
    );
    const cause = ([index, share]) =>
      h(
        "span.key",
        null,
        this.showsIdle && h(`i.idle-${index}`, { style: { color: IDLE[index][0] } }),
        `${this.store.scene.causes[index]} ${percent(share)}`,
      );
    const causes = idle.filter(([, share]) => share >= 0.005);
    fill(
      this.footer,
      range && h("b", null, `${time(range[1] - range[0])} marked · ${count(tasks, "task")}`),
      h(
        "span",
        null,
        h("b", null, "Busy "),
        busy.map(([kind, share]) => `${kind} ${percent(share)}`).join(" · "),
      ),
      causes.length > 0 && [h("b", null, "Idle"), causes.map(cause)],
      h("span.keys", null, KEYS),
    );
  }

  follow(from) {
    const { task } = this.store.selection;
    this.around = null;
    this.surface.invalidate();
    if (task === undefined) return;
    this.store.neighbours(task, (around) => {
      this.around = around;
      this.surface.invalidate();
    });
    const times = this.selectedTimes();
    if (from === "timeline" || !times) return;
    const [low, high] = this.axis.bounds;
    if (times[1] < low || times[0] > high)
      this.axis.pan((times[0] - (low + high) / 2) / (high - low));
    const bar = this.bar(task);
    if (bar) this.surface.reveal(bar[1] - RULER, bar[1] + bar[3]);
  }

  selectedTimes() {
    const span = this.store.spans[this.store.selection.task];
    const { start, end } = this.store.scene.timeline;
    return span >= 0 ? [start[span], end[span]].map((at) => at + this.own.offset) : null;
  }

  step(direction) {
    const { store } = this;
    const { task, firstSpan } = store.scene.timeline;
    const lane = store.laneOf(store.selection.task);
    const span = store.spans[store.selection.task] + direction;
    if (span >= firstSpan[lane] && span < firstSpan[lane + 1] && task[span] >= 0)
      store.select({ task: task[span] });
  }

  /** Goes to the input that finished last, or the dependant that started first. */
  followArrow(side) {
    const { spans, scene } = this.store;
    const order = (task) =>
      side === "before" ? -scene.timeline.end[spans[task]] : scene.timeline.start[spans[task]];
    const [task] = this.around?.[side].toSorted((a, b) => order(a) - order(b)) ?? [];
    if (task !== undefined) this.store.select({ task });
  }

  openCore(name) {
    const lane = this.store.scene.timeline.lanes.findIndex((other) => other.name === name);
    if (lane < 0 || !this.store.scene.hasPipes) return this.pipes.delete(name);
    this.store.ask("pipes", { lane }, (pipes) => {
      if (pipes) this.pipes.set(name, pipes);
      this.surface.invalidate();
    });
  }

  /** The rectangle of a task of the current run. */
  bar(task) {
    const { store, axis, own } = this;
    const row = this.rowOfLane?.get(store.laneOf(task));
    if (!row || this.shown !== store.scene) return null;
    const span = store.spans[task];
    const [left, right] = [own.timeline.start[span], own.timeline.end[span]].map((at) =>
      axis.x(at + own.offset),
    );
    const x = Math.max(left, -1000);
    return [
      x,
      row.y,
      Math.max(Math.min(right, 10000) - x, 1),
      row.height - (row.height > 4 ? 1 : 0),
    ];
  }

  draw(pen, surface) {
    const { axis, store } = this;
    const layout = (this.layout = layOut(this.parts, this.pipes, surface.height));
    this.rowOfLane = new Map(layout.rows.map((row) => [row.lane, row]));
    surface.extend(0, layout.height);
    axis.place(GUTTER, surface.width - 10);
    const top = surface.box.scrollTop;
    const rows = layout.rows.filter((row) => row.bottom > top && row.y < top + surface.height);
    const ticks = axis.ticks();
    this.drawLabels(pen, surface, rows);

    pen.save();
    pen.clip(new Path2D(`M${GUTTER} 0h${surface.width}v${top + surface.height}H${GUTTER}z`));
    for (const [x] of ticks) surface.line(x, top, x, top + surface.height, surface.theme.line, 0.5);
    const bars = rows.map((row) => this.drawRow(pen, surface, row));
    if (this.showsPath) this.drawPath(pen, surface);
    const arrows = this.drawSelection(surface);
    pen.restore();
    this.drawRuler(pen, surface, ticks, top);
    if (!store.scene.tasks.block.length && !bars.some(Boolean)) surface.note("No task has run.");

    const lanes = layout.groups.map(({ kind, size }) => `${size} ${kind}`).join(", ");
    const facts = [
      `${this.own.timeline.source}: ${lanes} lanes`,
      `${count(
        bars.reduce((sum, n) => sum + n, 0),
        "bar",
      )} on ${bars.filter(Boolean).length}`,
      `${time(axis.from)} to ${time(axis.to)}`,
      this.parts.length > 1 && count(this.parts.length, "run"),
      ...rows
        .filter((row) => row.pipes)
        .map((row) => `${row.name} open into ${row.pipes.map(({ name }) => name).join(" + ")}`),
      store.selection.blocks.size > 0 &&
        `block ${[...store.selection.blocks].join(" and ")} selected`,
      store.selection.task !== undefined &&
        `task ${store.selection.task} selected with ${count(arrows, "arrow")}`,
    ];
    return facts.filter(Boolean).join("; ");
  }

  drawLabels(pen, surface, rows) {
    const { muted, ink } = surface.theme;
    for (const { kind, y, height, size, labelled } of this.layout.groups) {
      pen.fillStyle = surface.theme.shade;
      pen.fillRect(GUTTER, y, surface.width - GUTTER - 10, height);
      if (labelled || rows.some((row) => row.pipes && row.kind === kind)) continue;
      surface.text(kind, GUTTER - 8, y + height / 2 - (height > 30 ? 6 : 0), {
        align: "right",
        bold: true,
      });
      if (height > 30)
        surface.text(count(size, "core"), GUTTER - 8, y + height / 2 + 7, {
          align: "right",
          color: muted,
          size: 10,
        });
    }
    for (const { label, y } of this.layout.bands)
      if (label) surface.text(label, 10, y + 8, { bold: true });
    for (const row of rows.filter(({ height }) => height >= 9)) {
      const style = {
        align: "right",
        size: row.height < 11 ? 8.5 : 10,
        room: GUTTER - 10,
        color: row.pipes ? ink : muted,
      };
      surface.text(row.pipes ? `▾ ${row.name}` : row.name, GUTTER - 8, row.y + row.height / 2, {
        ...style,
        bold: row.pipes,
      });
      row.pipes?.forEach(({ name }, at) =>
        surface.text(name, GUTTER - 8, row.y + row.height + (at + 0.5) * this.layout.pipeHeight, {
          ...style,
          color: muted,
        }),
      );
    }
  }

  drawRow(pen, surface, row) {
    let bars = 0;
    for (const { part, lane } of row.sources) {
      if (this.showsIdle) drawGaps(this, part, lane, row.y + row.height / 2);
      bars += drawSpans(this, part, part.timeline, lane, row.y, row.height);
    }
    const height = this.layout.pipeHeight;
    row.pipes?.forEach((pipe, at) =>
      drawSpans(this, this.own, pipe, 0, row.y + row.height + at * height, height),
    );
    return bars;
  }

  drawPath(pen, surface) {
    const { critical } = this.store.scene;
    const stride = Math.ceil(critical.length / 2000);
    const bars = [...critical]
      .filter((_, at) => at % stride === 0 || this.axis.window)
      .map((task) => this.bar(task));
    const inSight = bars.filter(
      (bar) => bar && bar[0] + bar[2] > -200 && bar[0] < surface.width + 200,
    );
    // A tall bar is underlined, which leaves its colour to be seen; a thin one is outlined.
    pen.fillStyle = surface.theme.critical;
    for (const [x, y, width, height] of inSight)
      if (height > 12) pen.fillRect(x, y + height - 3, width, 3);
    surface.stroke(surface.theme.critical, 1.25, () =>
      inSight.forEach((bar) => bar[3] > 12 || pen.rect(...bar)),
    );
    if (inSight.length > 200) return;
    const join = ([x, y, width, height], next) =>
      next && (pen.moveTo(x + width, y + height / 2), pen.lineTo(next[0], next[1] + next[3] / 2));
    surface.stroke(
      surface.theme.critical,
      0.75,
      () => inSight.forEach((bar, at) => join(bar, inSight[at + 1])),
      [2, 2],
    );
  }

  drawSelection(surface) {
    const chosen = this.bar(this.store.selection.task);
    if (!chosen) return 0;
    const { before = [], after = [] } = this.around ?? {};
    const bars = (tasks) =>
      tasks
        .slice(0, MOST_ARROWS)
        .map((task) => this.bar(task))
        .filter(Boolean);
    const pairs = [
      ...bars(before).map((bar) => [bar, chosen]),
      ...bars(after).map((bar) => [chosen, bar]),
    ];
    for (const [a, b] of pairs) {
      surface.arrow([a[0] + a[2], a[1] + a[3] / 2], [b[0], b[1] + b[3] / 2], surface.theme.ink, 1, {
        sideways: true,
        head: 3.5,
      });
    }
    surface.outline(...chosen);
    return pairs.length;
  }

  drawRuler(pen, surface, ticks, top) {
    const { axis, parts } = this;
    const { paper, muted, accent, ink } = surface.theme;
    pen.fillStyle = paper;
    pen.fillRect(0, top, surface.width, RULER);
    surface.text(this.own.timeline.source, GUTTER - 8, top + 10, {
      color: muted,
      size: 10,
      align: "right",
    });
    for (const [x, label] of ticks)
      if (x < axis.right - 30) surface.text(label, x + 2, top + 10, { color: muted, size: 10 });
    const markers = parts
      .filter((part) => part.label)
      .map((part) => [part.offset, part.label, "left"]);
    if (this.ghost)
      markers.push([
        this.ghost,
        `was ${time(this.ghost)}`,
        axis.x(this.ghost) < 200 ? "left" : "right",
      ]);
    markers.forEach(([at, label, align], index) => {
      const x = axis.x(at);
      if (x < GUTTER - 1) return;
      surface.line(x, top + RULER, x, top + surface.height, ink, 1, [4, 3]);
      const room = align === "left" ? axis.x(markers[index + 1]?.[0] ?? axis.to) - x - 6 : Infinity;
      surface.text(label, x + (align === "left" ? 4 : -4), top + surface.height - 12, {
        size: 10,
        bold: true,
        align,
        room,
      });
    });
    if (!axis.range) return;
    const [left, right] = axis.range.map((at) => Math.max(GUTTER, axis.x(at)));
    pen.fillStyle = `${accent}26`;
    pen.fillRect(left, top, right - left, surface.height);
    for (const x of [left, right]) surface.line(x, top, x, top + surface.height, accent);
  }

  find(x, y) {
    const row = this.layout.rows.find((other) => y >= other.y && y < other.bottom);
    if (!row || x < GUTTER || this.shown !== this.store.scene) return { row };
    const at = (owner, spans, lane, part, slack) => {
      const moment = this.axis.time(x) - part.offset;
      const [first, last] = within(
        spans,
        lane,
        moment - slack / this.axis.scale,
        moment + slack / this.axis.scale,
      );
      return first < last ? { row: owner, part, spans, span: first } : null;
    };
    const pipe =
      y >= row.y + row.height &&
      row.pipes?.[Math.floor((y - row.y - row.height) / this.layout.pipeHeight)];
    if (pipe) return { row, pipe, ...at(row, pipe, 0, this.own, 1) };
    const search = (rows, pick, slack) => {
      const found = rows.flatMap((one) =>
        one.sources.map(({ part, lane }) => at(one, pick(part.timeline), lane, part, slack)),
      );
      return found.find(Boolean);
    };
    // Bars can be two pixels high, so a near miss counts.
    const near = this.layout.rows.filter(
      (other) => y > other.y - 2 && y < other.y + other.height + 2,
    );
    const bars = (timeline) => timeline;
    return (
      search([row], bars, 0) ??
      search([row, ...near], bars, 2) ??
      search([row], ({ gaps }) => gaps, 0) ?? { row }
    );
  }

  tip(x, y) {
    const { row, part, spans, span, pipe } = this.find(x, y);
    const { scene } = this.store;
    if (row && x < GUTTER)
      return [
        row.name,
        scene.hasPipes &&
          row.kind !== "scheduler" &&
          `Click to ${row.pipes ? "hide" : "show"} its pipes`,
      ];
    if (!part) return null;
    const length = time(spans.end[span] - spans.start[span]);
    if (spans.cause)
      return [`${row.name} idle for ${length}`, `Cause: ${scene.causes[spans.cause[span]]}`];
    if (part.current && spans.task[span] >= 0)
      return [pipe && `${pipe.name} for ${length}`, ...this.store.describe(spans.task[span])];
    return [
      part.blocks[spans.block[span]]?.name ?? "Stitching loop iterations into a batch",
      `${row.name} · ${length}`,
      !part.current && part.label && `Click to open ${part.label}`,
    ];
  }

  click(x, y) {
    if (this.axis.dragged) return;
    const { store } = this;
    const { row, part, spans, span } = this.find(x, y);
    this.axis.mark(null);
    if (row && x < GUTTER)
      return this.pipes.delete(row.name) || row.kind === "scheduler" || this.openCore(row.name);
    if (part?.launch !== undefined && !part.current)
      return store.request("open_launch", { launch: part.launch });
    const task = part?.current && !spans.cause ? spans.task[span] : -1;
    store.select(task >= 0 ? { task } : {}, "timeline");
  }
}
