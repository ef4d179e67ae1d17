// One tensor of the tiles view: a two-dimensional slice with the regions that tasks touch.

import { coreColor, css, isDark, NEUTRAL, ramp } from "./colors.js";
import { count, number, shape, time } from "./dom.js";

const NOT_A_NUMBER = [230, 40, 200];

export class Plot {
  /** `grid` has a task, offsets and an extent for each entry; `slices` are those of earlier plots. */
  constructor(view, operand, grid, slices) {
    Object.assign(this, { view, operand, grid, store: view.store });
    const { name, access } = this.store.scene.blocks[view.block].operands[operand];
    Object.assign(this, { name, access, key: `${view.block} ${name} ${grid.shape}` });
    this.rank = grid.shape.length;
    [this.rows, this.columns] = grid.axes;
    this.slicedAxes = grid.shape.flatMap((size, axis) =>
      size > 1 && !grid.axes.includes(axis) ? [axis] : [],
    );
    this.slice = slices.get(this.key) ?? [
      ...(grid.wrong?.subarray(0, this.rank) ?? this.region(0).offsets),
    ];
    const selected = grid.task.indexOf(this.store.selection.task);
    if (selected >= 0 && !this.inSlice(selected)) this.slice = this.region(selected).offsets;
  }

  region(entry) {
    const part = (array) => [...array.subarray(entry * this.rank, (entry + 1) * this.rank)];
    return { offsets: part(this.grid.offsets), extent: part(this.grid.extent) };
  }

  covers(entry, axis, index) {
    const at = entry * this.rank + axis;
    return index >= this.grid.offsets[at] && index < this.grid.offsets[at] + this.grid.extent[at];
  }

  inSlice(entry) {
    return this.slicedAxes.every((axis) => this.covers(entry, axis, this.slice[axis]));
  }

  /** Finds the entries in sight, and fetches the values if they are wanted. */
  prepare() {
    const { grid, view, store, rank } = this;
    const { tasks, blocks } = store.scene;
    const instance = blocks[view.block].instances[view.instance];
    const distinct = new Map();
    this.entries = [];
    this.span = grid.axes.map((axis) => grid.shape[axis]);
    for (let entry = 0; entry < grid.task.length; entry++) {
      if (
        (grid.perInstance && tasks.instance[grid.task[entry]] !== instance) ||
        !this.inSlice(entry)
      )
        continue;
      const [top, left] = [
        grid.offsets[entry * rank + this.rows],
        grid.offsets[entry * rank + this.columns],
      ];
      if (!grid.extent[entry * rank + this.rows] || !grid.extent[entry * rank + this.columns])
        continue;
      this.entries.push(entry);
      const corner = top * grid.shape[this.columns] + left;
      if (!distinct.has(corner)) distinct.set(corner, entry);
      this.span[0] = Math.max(this.span[0], top + grid.tile[this.rows]);
      this.span[1] = Math.max(this.span[1], left + grid.tile[this.columns]);
    }
    this.distinct = [...distinct.values()];
    this.span = this.span.map((size, i) =>
      Math.max(1, Math.min(size, 2 * grid.shape[grid.axes[i]])),
    );
    this.heat = this.image = null;
    if (view.mode !== "values") return;
    const slice = this.slice.map((index, axis) => (this.slicedAxes.includes(axis) ? index : 0));
    const request = (this.request = {
      block: view.block,
      operand: this.operand,
      instance: view.instance,
      slice,
    });
    this.absence = "computing…";
    store.ask("values", request, (heat, error) => {
      if (request !== this.request) return;
      [this.heat, this.absence, this.image] = [heat, error, heat && picture(heat)];
      view.surface.invalidate();
    });
  }

  place(x, y, width, height, room) {
    Object.assign(this, {
      x,
      y,
      width,
      height,
      room,
      dx: width / this.span[1],
      dy: height / this.span[0],
    });
  }

  /** The rectangle of an entry's valid elements, or of its whole tile. */
  box(entry, whole) {
    const { grid, rows, columns } = this;
    const at = entry * this.rank;
    const [top, left] = [grid.offsets[at + rows], grid.offsets[at + columns]];
    const height = whole ? Math.min(grid.tile[rows], this.span[0] - top) : grid.extent[at + rows];
    const width = whole
      ? Math.min(grid.tile[columns], this.span[1] - left)
      : grid.extent[at + columns];
    return [this.x + left * this.dx, this.y + top * this.dy, width * this.dx, height * this.dy];
  }

  draw(pen, surface) {
    const { grid, store, x, y } = this;
    const { theme } = surface;
    const frame = [x, y, grid.shape[this.columns] * this.dx, grid.shape[this.rows] * this.dy];
    const tails = this.distinct.filter((entry) =>
      grid.axes.some((axis) => grid.extent[entry * this.rank + axis] < grid.tile[axis]),
    );
    this.drawTitle(surface);

    pen.fillStyle = theme.shade;
    pen.fillRect(...frame);
    pen.fillStyle = surface.hatch(theme.muted);
    for (const entry of tails) pen.fillRect(...this.box(entry, true));
    if (this.image) {
      const { extent } = this.heat;
      pen.imageSmoothingEnabled = false;
      pen.drawImage(this.image, x, y, extent[1] * this.dx, extent[0] * this.dy);
    }
    const style = this.styler();
    for (const entry of this.distinct) this.drawTile(pen, surface, entry, style);
    pen.fillStyle = "#1a2030";
    for (const entry of tails) {
      const [left, top, width, height] = this.box(entry);
      const size = Math.min(6, width / 2, height / 2);
      pen.fill(new Path2D(`M${left + width} ${top + height}h${-size}l${size} ${-size}z`));
    }
    surface.stroke(theme.muted, 1, () => pen.rect(...frame));
    const wrong = this.drawWrong(surface);

    const selected = this.entries.find((entry) => grid.task[entry] === store.selection.task);
    if (selected !== undefined) {
      surface.stroke(theme.ink, 1, () => pen.rect(...this.box(selected, true)), [3, 3]);
      surface.outline(...this.box(selected));
    }
    const legend = this.legend();
    surface.text(legend, x, y + this.height + 9, { color: theme.muted, size: 10, room: this.room });
    const facts = [
      count(this.distinct.length, "tile"),
      count(tails.length, "tail"),
      legend,
      wrong && `${wrong} wrong`,
    ];
    if (selected !== undefined) facts.push(`task ${store.selection.task} selected`);
    return `${this.name} ${shape(grid.shape)} in ${shape(grid.tile)}: ${facts.filter(Boolean).join(", ")}`;
  }

  drawTitle(surface) {
    const { grid, x, y, room } = this;
    const color = surface.theme.muted;
    const indices = grid.shape.map((size, axis) =>
      grid.axes.includes(axis) ? ":" : this.slice[axis],
    );
    const name = this.slicedAxes.length ? `${this.name}[${indices.join(",")}]` : this.name;
    const used = surface.text(name, x, y - 23, { bold: true, size: 12, room }) + 6;
    const role = [grid.letters, this.access, grid.dtype].filter(Boolean).join(" · ");
    surface.text(role, x + used, y - 23, { color, size: 10, room: room - used });
    surface.text(`${shape(grid.shape)} in ${shape(grid.tile)}`, x, y - 9, {
      color,
      size: 10,
      room,
    });
  }

  legend() {
    const { heat, grid, view } = this;
    if (view.mode === "values")
      return heat
        ? `${number(heat.low)} … ${number(heat.high)}${heat.special ? ", NaN or ∞" : ""}`
        : this.absence;
    if (!grid.levels) return "";
    return ["L1", "L0"].map((level) => `${level} ${shape(grid.levels[level])}`).join(" · ");
  }

  /** A function from a task to its fill, the colour of its label, and the label. */
  styler() {
    const { store } = this;
    const { timeline } = store.scene;
    const byTime = ramp(0, timeline.latency);
    return (task) => {
      const span = store.spans[task];
      if (span < 0) return [NEUTRAL, "#111", ""];
      if (this.view.mode === "core") {
        const lane = store.laneOf(task);
        return [coreColor(lane), "#1a2030", timeline.lanes[lane].name];
      }
      const color = byTime(timeline.start[span]);
      return [css(color), isDark(color) ? "#fff" : "#111", time(timeline.start[span])];
    };
  }

  drawTile(pen, surface, entry, style) {
    const [x, y, width, height] = this.box(entry);
    const [color, ink, label] = this.view.mode === "values" ? [] : style(this.grid.task[entry]);
    if (color) {
      pen.fillStyle = color;
      pen.fillRect(x, y, Math.max(width, 0.5), Math.max(height, 0.5));
    }
    if (Math.min(width, height) < 3) return;
    for (const [level, dash] of [
      ["L0", [2, 2]],
      ["L1", []],
    ]) {
      const [rows, columns] = this.grid.levels?.[level] ?? [];
      const [stepX, stepY] = [columns * this.dx, rows * this.dy];
      const trace = () => {
        for (let at = stepX; stepX >= 4 && at < width - 0.5; at += stepX)
          (pen.moveTo(x + at, y), pen.lineTo(x + at, y + height));
        for (let at = stepY; stepY >= 4 && at < height - 0.5; at += stepY)
          (pen.moveTo(x, y + at), pen.lineTo(x + width, y + at));
      };
      if (rows) surface.stroke("#1a203066", 0.75, trace, dash);
    }
    surface.stroke(surface.theme.paper, Math.min(width, height) > 10 ? 1.5 : 0.5, () =>
      pen.rect(x, y, width, height),
    );
    if (label && height >= 11 && width >= 6 * label.length)
      surface.text(label, x + width / 2, y + height / 2 + 0.5, {
        color: ink,
        size: 9.5,
        align: "center",
      });
  }

  /** Crosses out the elements that failed the check, and says how many are in sight. */
  drawWrong(surface) {
    const { wrong } = this.grid;
    const marks = new Map();
    let shown = 0;
    for (let at = 0; at < wrong?.length; at += this.rank) {
      if (this.slicedAxes.some((axis) => wrong[at + axis] !== this.slice[axis])) continue;
      const [x, y] = [
        this.x + (wrong[at + this.columns] + 0.5) * this.dx,
        this.y + (wrong[at + this.rows] + 0.5) * this.dy,
      ];
      marks.set(`${x >> 3} ${y >> 3}`, [x, y]);
      shown++;
    }
    const trace = (pen) => {
      for (const [x, y] of marks.values())
        for (const side of [-2.5, 2.5])
          (pen.moveTo(x - 2.5, y - side), pen.lineTo(x + 2.5, y + side));
    };
    surface.stroke("#fff", 3, trace);
    surface.stroke("#c4162a", 1.4, trace);
    return shown;
  }

  find(x, y) {
    const { grid, heat } = this;
    const [row, column] = [Math.floor((y - this.y) / this.dy), Math.floor((x - this.x) / this.dx)];
    if (!(
      row >= 0 &&
      column >= 0 &&
      row < grid.shape[this.rows] &&
      column < grid.shape[this.columns]
    ))
      return null;
    const element = [...this.slice];
    // A heat map holds every `step`-th element, so the tooltip names one that it has.
    const [i, j] = heat ? [Math.floor(row / heat.step[0]), Math.floor(column / heat.step[1])] : [];
    [element[this.rows], element[this.columns]] = heat
      ? [i * heat.step[0], j * heat.step[1]]
      : [row, column];
    const entries = this.entries.filter(
      (entry) => this.covers(entry, this.rows, row) && this.covers(entry, this.columns, column),
    );
    const value =
      heat && i < heat.size[0] && j < heat.size[1] ? heat.data[i * heat.size[1] + j] : undefined;
    return { plot: this, element, entries, value };
  }
}

function picture({ data, size: [height, width], low, high }) {
  if (!data.length) return null;
  const color = ramp(low, high);
  const pixels = new ImageData(width, height);
  data.forEach((value, at) =>
    pixels.data.set([...(Number.isFinite(value) ? color(value) : NOT_A_NUMBER), 255], 4 * at),
  );
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
