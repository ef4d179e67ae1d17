// Elements and number formats. Text only ever enters the page as text nodes.

/** `h("div.a.b", {title, onclick}, ...children)`; children that are null or false are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.map((name) => `pl-${name}`));
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (key === "style")
      for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export function button(label, onclick, properties) {
  return h("button.button", { type: "button", onclick, ...properties }, label);
}

export function toggle(label, pressed, onchange, properties) {
  return button(label, () => onchange(!pressed), { "aria-pressed": pressed, ...properties });
}

/** One of several `[value, label]`, as a row of buttons. */
export function segments(label, options, current, onchange) {
  const buttons = options.map(([value, text]) =>
    toggle(text, value === current, () => onchange(value)),
  );
  return h("span.segments", { role: "group", "aria-label": label }, buttons);
}

/** One of several `[value, label]`, as a menu. */
export function menu(label, options, current, onchange) {
  const items = options.map(([value, text]) => h("option", { selected: value === current }, text));
  const changed = (event) => onchange(options[event.target.selectedIndex][0]);
  return h("select.menu", { "aria-label": label, title: label, onchange: changed }, items);
}

export function panel(name, title, tools, ...body) {
  return h(`section.panel.${name}`, null, h("header", null, h("h4", null, title), tools), body);
}

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 1 : 0)}%`;
export const shape = (sizes) => sizes.join("×");
export const number = (value) =>
  String(Number.isSafeInteger(value) ? value : Number(value.toPrecision(4)));

function scaled(value, step, units) {
  let unit = 0;
  while (Math.abs(value) >= step && unit < units.length - 1)
    [value, unit] = [value / step, unit + 1];
  return `${Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 4))} ${units[unit]}`;
}

export const time = (microseconds) => scaled(microseconds, 1000, ["µs", "ms", "s"]);
export const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** The first index in `low..high` at which `reached` holds, given that it holds from there on. */
export function bisect(low, high, reached) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
