// The views made of words: advice, and the difference between two runs.

import { bytes, fill, h, panel, percent, time } from "./dom.js";
import { lineLink, proposal } from "./header.js";

export function adviceView(store) {
  const list = h("div.list");
  const element = panel("advice", "Advice", null, list);
  const row = (item) =>
    h(
      "div.item",
      null,
      item.gain
        ? h("b.good", { title: "Estimated gain" }, `▼ ${percent(item.gain)}`)
        : h("b.muted", null, "hint"),
      lineLink(store, item.line),
      item.code ? h("code", { title: item.message }, item.code) : h("span", null, item.message),
      item.code && h("span.muted", null, `${time(item.latency)} estimated`),
      proposal(store, item, item.code && "Apply"),
    );
  const show = (advice) => {
    const items = [...advice, ...store.scene.diagnostics.filter(({ level }) => level === "hint")];
    fill(list, items.map(row));
    element.hidden = !items.length;
    element.ariaBusy = false;
  };
  // Advice is checked by simulating it, which would stall a slider: it waits until they are left.
  let timer;
  const load = () => {
    const workbench = element.closest(".pl-workbench");
    const { top, bottom } = workbench.getBoundingClientRect();
    if (workbench.querySelector(".pl-card:hover") || top > innerHeight || bottom <= 0)
      timer = setTimeout(load, 400);
    else store.ask("advice", {}, (advice) => show(advice ?? []));
  };
  store.on("scene", () => {
    clearTimeout(timer);
    element.ariaBusy = true;
    timer = setTimeout(load, store.host.live ? 800 : 0);
  });
  store.on("close", () => clearTimeout(timer));
  element.hidden = true;
  return element;
}

const COLUMNS = [
  ["tasks", "Tasks", (n) => n.toLocaleString("en")],
  ["busy", "Busy", time],
  ["waiting", "Waiting", time],
  ["bytes", "Moved", bytes],
  ["padding", "Padding", percent],
];

export function comparisonView(store) {
  const body = h("div.list");
  const element = panel("comparison", "What changed, by source line", null, body);
  const cell = (format, before, after) => {
    const [a, b] = [before, after].map((value) =>
      value === null || value === undefined ? "–" : format(value),
    );
    return h(
      "td",
      null,
      a === b ? h("span.muted", null, a) : [h("span.muted", null, `${a} → `), h("b", null, b)],
    );
  };
  const row = ({ line, text, before, after }) =>
    h(
      "tr",
      null,
      h("td", null, lineLink(store, line), " ", h("code", { title: text }, text)),
      COLUMNS.map(([key, , format]) => cell(format, before?.[key], after?.[key])),
    );
  store.on("comparison", (comparison) => {
    element.hidden = !comparison;
    if (!comparison) return;
    const head = h(
      "tr",
      null,
      ["Source", ...COLUMNS.map(([, title]) => title)].map((title) => h("th", null, title)),
    );
    fill(body, h("table", null, head, comparison.lines.map(row)));
  });
  element.hidden = true;
  return element;
}
