// A canvas that fills a scrolling box, follows the theme and shows tooltips.

import { fill, h } from "./dom.js";

const THEME = ["ink", "muted", "line", "paper", "shade", "accent", "critical", "bad", "font"];

export class Surface {
  /**
   * `view.draw(pen, surface)` paints in the coordinates of the scrolled content and returns a
   * sentence that says what it drew. `view.tip(x, y)` gives the tooltip's lines, and
   * `view.click(x, y)` acts.
   */
  constructor(store, view) {
    this.view = view;
    this.canvas = h("canvas", { role: "img" });
    this.content = h("div.content", null, this.canvas);
    this.box = h("div.scroller", { onscroll: () => this.invalidate() }, this.content);
    this.tooltip = h("div.tooltip", { hidden: true });
    this.element = h("div.surface", null, this.box, this.tooltip);
    this.canvas.onpointermove = (event) => this.hover(event);
    this.canvas.onpointerleave = this.canvas.onpointerdown = () => (this.tooltip.hidden = true);
    this.canvas.onclick = (event) => view.click(...this.point(event));
    const observer = new ResizeObserver(() => this.invalidate());
    observer.observe(this.box);
    store.on("theme", () => this.invalidate());
    store.on("close", () => observer.disconnect());
  }

  point(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left + this.box.scrollLeft, event.clientY - top + this.box.scrollTop];
  }

  /** Makes the content at least this large. */
  extend(width, height) {
    this.content.style.minWidth = `${Math.floor(width)}px`;
    this.content.style.minHeight = `${Math.floor(height)}px`;
  }

  reveal(top, bottom) {
    const { box } = this;
    if (top < box.scrollTop || bottom > box.scrollTop + box.clientHeight) {
      box.scrollTop = Math.min(top - 24, (top + bottom - box.clientHeight) / 2);
    }
  }

  invalidate() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.paint();
    });
  }

  paint() {
    const { canvas, box } = this;
    [this.width, this.height] = [box.clientWidth, box.clientHeight];
    if (!this.width || !this.height) return;
    const style = getComputedStyle(box);
    this.theme = Object.fromEntries(
      THEME.map((name) => [name, style.getPropertyValue(`--pl-${name}`)]),
    );
    const ratio = devicePixelRatio;
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * ratio));
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    Object.assign(canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    this.pen = canvas.getContext("2d");
    this.pen.reset();
    this.pen.scale(ratio, ratio);
    this.pen.translate(-box.scrollLeft, -box.scrollTop);
    this.pen.textBaseline = "middle";
    canvas.ariaLabel = this.view.draw(this.pen, this);
  }

  hover(event) {
    const lines = event.buttons || !this.pen ? null : this.view.tip(...this.point(event));
    const { tooltip } = this;
    tooltip.hidden = !lines;
    this.canvas.style.cursor = lines ? "pointer" : "";
    if (!lines) return;
    fill(
      tooltip,
      lines.filter(Boolean).map((line) => h("div", null, line)),
    );
    const { left, top } = this.element.getBoundingClientRect();
    const [x, y] = [event.clientX - left, event.clientY - top];
    const flip = (at, size, room) =>
      at + 14 + size > room ? Math.max(0, at - 10 - size) : at + 14;
    tooltip.style.left = `${flip(x, tooltip.offsetWidth, this.width)}px`;
    tooltip.style.top = `${flip(y, tooltip.offsetHeight, this.height)}px`;
  }

  /** Writes `words`, cut short to `room`, and returns their width. */
  text(
    words,
    x,
    y,
    { color = this.theme.ink, size = 11, bold, align = "left", room = Infinity } = {},
  ) {
    const { pen } = this;
    pen.font = `${bold ? "600 " : ""}${size}px ${this.theme.font}`;
    let { width } = pen.measureText(words);
    if (width > room) {
      const kept = Math.floor((words.length * room) / width) - 2;
      if (kept < 3) return 0;
      [words, width] = [`${words.slice(0, kept)}…`, room];
    }
    [pen.fillStyle, pen.textAlign] = [color, align];
    pen.fillText(words, x, y);
    return width;
  }

  /** A sentence in the middle, in place of a picture. */
  note(words) {
    this.extend(0, 0);
    const style = { color: this.theme.muted, align: "center", size: 12, room: this.width - 16 };
    this.text(words, this.width / 2, this.height / 2, style);
    return words;
  }

  stroke(color, width, trace, dash = []) {
    const { pen } = this;
    [pen.strokeStyle, pen.lineWidth] = [color, width];
    pen.setLineDash(dash);
    pen.beginPath();
    trace(pen);
    pen.stroke();
    pen.setLineDash([]);
  }

  line(x0, y0, x1, y1, color, width = 1, dash = []) {
    this.stroke(color, width, (pen) => (pen.moveTo(x0, y0), pen.lineTo(x1, y1)), dash);
  }

  /** The mark of the selected thing: an outline with a halo, visible on any colour. */
  outline(x, y, width, height) {
    this.stroke(this.theme.paper, 4, (pen) => pen.rect(x, y, width, height));
    this.stroke(this.theme.ink, 2, (pen) => pen.rect(x, y, width, height));
  }

  /** A curve that leaves and arrives downward, or rightward if `sideways`. */
  arrow([x0, y0], [x1, y1], color, width, { sideways, dash, head = 4 } = {}) {
    const { pen } = this;
    const bend = Math.max(10, Math.abs(sideways ? x1 - x0 : y1 - y0) / 2);
    const [dx, dy] = sideways ? [1, 0] : [0, 1];
    const trace = () => {
      pen.moveTo(x0, y0);
      pen.bezierCurveTo(x0 + dx * bend, y0 + dy * bend, x1 - dx * bend, y1 - dy * bend, x1, y1);
    };
    this.stroke(color, width, trace, dash);
    pen.fillStyle = color;
    pen.beginPath();
    pen.moveTo(x1, y1);
    for (const side of [-0.8, 0.8])
      pen.lineTo(x1 - head * (1.4 * dx + side * dy), y1 - head * (1.4 * dy + side * dx));
    pen.fill();
  }

  hatch(color) {
    const swatch = new OffscreenCanvas(6, 6);
    const pen = swatch.getContext("2d");
    pen.strokeStyle = color;
    pen.moveTo(0, 6);
    pen.lineTo(6, 0);
    pen.stroke();
    return this.pen.createPattern(swatch, "repeat");
  }
}
