// The swimlane's time axis and Perfetto's ways of moving along it.

import { clamp } from "./dom.js";

const NARROWEST = 1e-3;

export class Axis {
  /** What is in sight, in microseconds; null while everything is. */
  window = null;
  /** A marked stretch of time, or null. */
  range = null;
  limit = 1;

  constructor(view) {
    const { canvas } = view.surface;
    this.view = view;
    canvas.tabIndex = 0;
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("keydown", (event) => this.key(event));
    canvas.addEventListener("dblclick", () => this.show(null));
  }

  get bounds() {
    return this.window ?? [0, this.limit];
  }

  /** Fixes the pixels that the axis runs over, for this frame. */
  place(left, right) {
    [this.left, this.right] = [left, right];
    [this.from, this.to] = this.bounds;
    this.scale = (right - left) / (this.to - this.from);
  }

  x(time) {
    return this.left + (time - this.from) * this.scale;
  }

  time(x) {
    return this.from + (x - this.left) / this.scale;
  }

  ticks() {
    const rough = 90 / this.scale;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
    const first = Math.ceil(this.from / step);
    const [unit, name] = this.to > 2e6 ? [1e6, "s"] : this.to > 2e3 ? [1e3, "ms"] : [1, "µs"];
    return Array.from({ length: Math.floor(this.to / step) - first + 1 }, (_, i) => {
      const time = (first + i) * step;
      return [this.x(time), `${Number((time / unit).toPrecision(10))} ${name}`];
    });
  }

  show(window) {
    const width = window ? Math.max(window[1] - window[0], NARROWEST) : Infinity;
    const from = window && clamp(window[0], 0, this.limit - width);
    this.window = width < this.limit ? [from, from + width] : null;
    this.view.surface.invalidate();
  }

  zoom(factor) {
    const [from, to] = this.bounds;
    const pivot = from + (to - from) * (this.pointer ?? 0.5);
    this.show([pivot - (pivot - from) * factor, pivot + (to - pivot) * factor]);
  }

  pan(share) {
    const [from, to] = this.bounds;
    this.show([from, to].map((time) => time + share * (to - from)));
  }

  mark(range) {
    this.range = range;
    this.view.showFooter();
    this.view.surface.invalidate();
  }

  wheel(event) {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -60, 60) / 150));
    else if (sideways) this.pan(event.deltaX / (this.right - this.left));
    else return;
    event.preventDefault();
  }

  press(event) {
    const [x] = this.view.surface.point(event);
    this.drag = x >= this.left ? { x, last: x, pans: event.shiftKey } : null;
    this.dragged = false;
    event.target.setPointerCapture(event.pointerId);
  }

  move(event) {
    const [x] = this.view.surface.point(event);
    const { drag, left, right } = this;
    this.pointer = clamp((x - left) / (right - left), 0, 1);
    if (!drag || !event.buttons) return;
    this.dragged ||= Math.abs(x - drag.x) > 3;
    if (!this.dragged) return;
    if (drag.pans) this.pan((drag.last - x) / (right - left));
    else
      this.mark([drag.x, clamp(x, left, right)].map((at) => this.time(at)).sort((a, b) => a - b));
    drag.last = x;
  }

  key(event) {
    const { view } = this;
    const focus = () => {
      const [from, to] = this.range ?? view.selectedTimes() ?? [0, this.limit];
      this.show([from - (to - from) / 4, to + (to - from) / 4]);
    };
    const action = {
      w: () => this.zoom(0.75),
      s: () => this.zoom(1 / 0.75),
      a: () => this.pan(-0.15),
      d: () => this.pan(0.15),
      f: focus,
      m: () => this.mark(view.selectedTimes()),
      ",": () => view.step(-1),
      ".": () => view.step(1),
      "[": () => view.followArrow("before"),
      "]": () => view.followArrow("after"),
      escape: () => (this.mark(null), view.store.select({})),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    action();
    event.preventDefault();
    event.stopPropagation();
  }
}
