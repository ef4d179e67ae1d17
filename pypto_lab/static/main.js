// Puts the views together.

import { codeView } from "./code.js";
import { isDark } from "./colors.js";
import { controls } from "./controls.js";
import { fill, h, segments } from "./dom.js";
import { alerts, header } from "./header.js";
import { adviceView, comparisonView } from "./insights.js";
import { Store } from "./store.js";
import { sweepView } from "./sweep.js";
import { Swimlane } from "./swimlane.js";
import { Tiles } from "./tiles.js";
import { Topology } from "./topology.js";

const TABS = [
  ["all", "Overview"],
  ["tiles", "Tiles"],
  ["topology", "Topology"],
  ["timeline", "Timeline"],
  ["ir", "IR"],
];
const NEED_KERNEL = ["tiles", "ir"];

export function mount(parent, host) {
  const store = new Store(host);
  const tabs = h("span");
  const selected = h("span.selected", { role: "status" });
  const views = h(
    "div.views",
    null,
    new Tiles(store).element,
    new Topology(store).element,
    new Swimlane(store).element,
    comparisonView(store),
    adviceView(store),
    codeView(store),
  );
  // The attribute keeps JupyterLab from reading A and D as "add a cell" and "delete this one".
  const root = h(
    "div.workbench",
    { hidden: true, tabIndex: -1, "data-lm-suppress-shortcuts": true },
    sweepView(store),
    header(store),
    host.live && controls(store),
    alerts(store),
    h("nav.tabs", null, tabs, selected),
    views,
  );
  parent.append(root);

  const open = (view) => {
    views.dataset.view = view;
    fill(
      tabs,
      segments(
        "View",
        store.scene.stages.length ? TABS : TABS.filter(([name]) => !NEED_KERNEL.includes(name)),
        view,
        open,
      ),
    );
  };
  store.on("scene", () => {
    if (root.hidden) open(store.scene.view);
    root.hidden = false;
    const { stages, blocks } = store.scene;
    root.classList.toggle("pl-bare", !stages.length);
    root.classList.toggle("pl-deep", stages.length > 0 && blocks.length > 3);
  });
  store.on("busy", (busy) => (root.ariaBusy = busy));
  store.on("selection", () => (selected.textContent = describeSelection(store)));
  root.onkeydown = (event) => event.key === "Escape" && store.select({});
  followTheme(store, parent, root);

  const refresh = () => store.request("scene");
  refresh();
  return { refresh, show: (scene) => store.show(scene), close: () => store.emit("close") };
}

function describeSelection(store) {
  const { scene, picked } = store;
  if (picked.task !== undefined)
    return store.describe(picked.task).filter(Boolean).slice(0, 3).join(" · ");
  if (picked.op !== undefined) return `Op ${scene.ops[picked.op]?.name}`;
  if (picked.line !== undefined) return store.lineName(picked.line) ?? "";
  if (picked.block !== undefined) return `Block ${store.blockTitle(picked.block)}`;
  return "Click a tile, task, bar or line to follow it through every view";
}

/** Front ends name their themes differently, but in a dark one the text is light. */
function followTheme(store, parent, root) {
  const update = () => {
    const text = getComputedStyle(parent).color.match(/[\d.]+/g);
    const theme = !text || isDark(text) ? "light" : "dark";
    if (root.dataset.theme === theme) return;
    root.dataset.theme = theme;
    store.emit("theme");
  };
  const attributes = new MutationObserver(update);
  for (const target of [document.body, document.documentElement])
    attributes.observe(target, { attributes: true });
  // An output that was off screen has no style until it is laid out.
  const layout = new ResizeObserver(update);
  layout.observe(root);
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", update);
  store.on("close", () => {
    attributes.disconnect();
    layout.disconnect();
    scheme.removeEventListener("change", update);
  });
}
