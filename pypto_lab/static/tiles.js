// The tile grid on each tensor of one block, and what a tile needs of each buffer.

import {
  bytes,
  clamp,
  count,
  fill,
  h,
  menu,
  number,
  panel,
  percent,
  segments,
  shape,
} from "./dom.js";
import { Plot } from "./plot.js";
import { Surface } from "./surface.js";

const MODES = [
  ["core", "Core"],
  ["time", "Time"],
  ["values", "Values"],
];
const [GAP, TITLE, LEGEND, MARGIN, THINNEST, CAPTION] = [20, 38, 18, 12, 16, 112];

export class Tiles {
  mode = "core";
  plots = [];
  /** The one operand on show, or -1 for the block's foremost. */
  operand = -1;
  instance = 0;

  constructor(store) {
    this.store = store;
    this.surface = new Surface(store, this);
    this.tools = h("div.tools");
    this.slicers = h("div.slicers");
    this.gauges = h("div.gauges");
    this.element = panel(
      "tiles",
      "Tiles",
      this.tools,
      this.surface.element,
      h("footer", null, this.slicers, this.gauges),
    );
    store.on("scene", () => this.reset());
    store.on("selection", (from) => this.follow(from));
  }

  reset() {
    const { blocks, focus, name } = this.store.scene;
    if (name !== this.kernel || blocks.length !== this.blocks)
      [this.block, this.operand] = [focus, -1];
    this.blocks = blocks.length;
    this.kernel = name;
    this.instance = 0;
    if (!blocks[this.block]?.operands[this.operand]) this.operand = -1;
  }

  follow(from) {
    const { scene, selection, picked } = this.store;
    if (selection.blocks.size && !selection.blocks.has(this.block)) {
      [this.block] = selection.blocks;
      [this.operand, this.instance] = [-1, 0];
    }
    const block = scene.blocks[this.block];
    if (!block) return this.surface.invalidate();
    if (from === "source") this.operand = -1;
    if (selection.task !== undefined)
      this.instance = block.instances.indexOf(scene.tasks.instance[selection.task]);
    else if (from === "ir" && picked.op !== undefined)
      this.operand = block.operands.findLastIndex(({ op }) => op === picked.op);
    this.load();
  }

  load() {
    const { store, block } = this;
    const { foremost, tasks } = store.scene.blocks[block];
    const wanted = !tasks ? [] : this.operand >= 0 ? [this.operand] : foremost;
    const grids = new Map();
    store.along.tiles = wanted.map((operand) => ["grid", { block, operand }]);
    const turn = (this.turn = Symbol());
    const finish = () => {
      if (turn !== this.turn) return;
      const earlier = new Map(this.plots.map((plot) => [plot.key, plot.slice]));
      this.plots = wanted
        .filter((index) => grids.get(index))
        .map((index) => new Plot(this, index, grids.get(index), earlier));
      this.update();
    };
    this.problem = tasks ? null : "This block did not run.";
    if (!wanted.length) finish();
    for (const operand of wanted) {
      store.ask("grid", { block, operand }, (grid, error) => {
        this.problem ??= error;
        if (grids.set(operand, grid).size === wanted.length) finish();
      });
    }
  }

  update() {
    for (const plot of this.plots) plot.prepare();
    this.showTools();
    this.surface.invalidate();
  }

  showTools() {
    const { store } = this;
    const { blocks } = store.scene;
    const block = blocks[this.block];
    const names = block.operands.map(({ name, access }, index) => [
      index,
      access ? `${name} (${access})` : name,
    ]);
    fill(
      this.tools,
      blocks.length > 1 &&
        menu(
          "Block",
          blocks.map((_, id) => [id, store.blockTitle(id)]),
          this.block,
          (id) => store.select({ block: id }),
        ),
      menu("Tensor", [[-1, "Main tensors"], ...names], this.operand, (index) =>
        this.load((this.operand = index)),
      ),
      segments("Colour by", MODES, this.mode, (mode) => this.update((this.mode = mode))),
    );
    fill(this.gauges, block.gauges.map(gauge), block.bound && h("span.muted", null, block.bound));

    const steppers = this.plots.flatMap((plot) =>
      plot.slicedAxes.map((axis) => ({
        label: `${plot.name} axis ${axis}`,
        size: plot.grid.shape[axis],
        value: plot.slice[axis],
        set: (value) => (plot.slice[axis] = value),
      })),
    );
    if (
      block.instances.length > 1 &&
      this.plots.some((plot) => plot.grid.perInstance || this.mode === "values")
    ) {
      steppers.unshift({
        label: "iteration",
        size: block.instances.length,
        value: this.instance,
        set: (value) => (this.instance = value),
      });
    }
    if (this.stepping) return;
    fill(
      this.slicers,
      steppers.map((stepper) => this.stepper(stepper)),
    );
  }

  stepper({ label, size, value, set }) {
    const input = h("input", { type: "number", min: 0, max: size - 1, value, "aria-label": label });
    input.oninput = () => {
      set(clamp(Math.floor(input.valueAsNumber) || 0, 0, size - 1));
      // Rebuilding the input now would take the focus from it.
      this.stepping = true;
      this.update();
      this.stepping = false;
    };
    return h("label", null, label, input, `of ${size}`);
  }

  /** Stands the plots side by side. Sizes go as the square root, to keep thin tensors visible. */
  arrange(width, height) {
    const { plots } = this;
    const [heights, widths] = [0, 1].map((axis) => plots.map(({ span }) => Math.sqrt(span[axis])));
    const room = width - 2 * MARGIN - GAP * (plots.length - 1);
    const caption = Math.min(CAPTION, room / plots.length);
    const down = (height - TITLE - LEGEND) / Math.max(...heights);
    const cells = (scale) => widths.map((size) => Math.max(size * scale, caption));
    const total = (scale) => cells(scale).reduce((sum, size) => sum + size);
    let across = 10 * down;
    while (total(across) > room + 1 && across > 1e-6) across *= 0.97;
    let x = MARGIN + (room - total(across)) / 2;
    plots.forEach((plot, index) => {
      const cell = cells(across)[index];
      plot.place(
        x,
        TITLE,
        Math.max(widths[index] * across, THINNEST),
        Math.max(
          heights[index],
          plots[index].span[0] > 16 ? Math.max(...heights) / 2 : 0,
          THINNEST / down,
        ) * down,
        cell + GAP - 6,
      );
      x += cell + GAP;
    });
  }

  draw(pen, surface) {
    if (!this.plots.length || !this.store.scene.blocks.length)
      return surface.note(this.problem ?? "No tiles to show.");
    this.arrange(surface.width, surface.height);
    return this.plots.map((plot) => plot.draw(pen, surface)).join("; ");
  }

  find(x, y) {
    return this.plots.map((plot) => plot.find(x, y)).find(Boolean);
  }

  tip(x, y) {
    const found = this.find(x, y);
    if (!found) return null;
    const { plot, element, entries, value } = found;
    const entry = entries[0];
    const lines = [
      `${plot.name}[${element.join(", ")}]${value === undefined ? "" : ` = ${number(value)}`}`,
    ];
    if (entry === undefined) return [...lines, "No task of this block touches it"];
    const { offsets, extent } = plot.region(entry);
    const { tile } = plot.grid;
    const padding = 1 - extent.reduce((share, size, axis) => (share * size) / tile[axis], 1);
    return [
      ...lines,
      `region [${offsets.map((at, axis) => `${at}:${at + extent[axis]}`).join(", ")}]`,
      padding > 0 && `tail: ${shape(extent)} of ${shape(tile)}, ${percent(padding)} padding`,
      ...this.store.describe(plot.grid.task[entry]),
      entries.length > 1 && `${count(entries.length, "task")} touch it; click to step through them`,
    ];
  }

  click(x, y) {
    const found = this.find(x, y);
    const tasks = found?.entries.map((entry) => found.plot.grid.task[entry]) ?? [];
    const task = tasks[(tasks.indexOf(this.store.selection.task) + 1) % tasks.length];
    this.store.select(task === undefined ? {} : { task }, "tiles");
  }
}

function gauge({ name, used, capacity }) {
  const share = used / capacity;
  return h(
    share > 1 ? "span.gauge.over" : "span.gauge",
    {
      title: `${name}: a tile needs ${bytes(used)} of ${bytes(capacity)}`,
      role: "meter",
      "aria-label": name,
      "aria-valuenow": used,
      "aria-valuemax": capacity,
    },
    h("b", null, name),
    h("span.meter", null, h("span", { style: { width: percent(Math.min(share, 1)) } })),
    `${share > 1 ? "⚠ " : ""}${percent(share)}`,
  );
}
