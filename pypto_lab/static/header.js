// The top of the workbench: what ran, how long it took, and what is wrong with it.

import { button, bytes, count, fill, h, menu, percent, segments, time } from "./dom.js";

export function header(store) {
  const element = h("div.header");
  store.on("scene", () => {
    const { scene } = store;
    const { timeline, check } = scene;
    const title =
      scene.launches.length > 1
        ? menu("Launch", scene.launches, scene.launch, (launch) =>
            store.request("open_launch", { launch }),
          )
        : h("h3", null, scene.name);
    fill(
      element,
      h("div.identity", null, title, targets(store)),
      check &&
        figure(check.passed ? "good" : "bad", check.passed ? "✓ passed" : "✗ failed", "check"),
      scene.graph.root && figure("tasks", scene.tasks.block.length.toLocaleString("en"), "tasks"),
      scene.bytes !== null && figure("bytes", bytes(scene.bytes), "moved"),
      figure(
        "latency",
        time(timeline.latency),
        timeline.source === "loaded" ? "latency, from files" : `${timeline.source} latency`,
      ),
      difference(scene),
    );
  });
  return element;
}

function figure(kind, value, label) {
  return h(`div.figure.${kind}`, null, h("b", null, value), h("small", null, label));
}

function targets(store) {
  const { backend, backends, arch, archs } = store.scene;
  if (!store.host.live || !backends.length)
    return h("span.muted", null, [backend, arch].filter(Boolean).join(" · "));
  const pairs = (names) => names.map((name) => [name, name]);
  return [
    segments("Back end", pairs(backends), backend, (name) =>
      store.request("switch", { backend: name }),
    ),
    backend !== "cpu" &&
      menu("Chip", pairs(archs), arch, (name) => store.request("switch", { arch: name })),
  ];
}

function difference({ start, timeline }) {
  if (!start) return null;
  const label = `against ${time(start.latency)}`;
  if (start.source !== timeline.source)
    return figure("change", time(start.latency), `${start.source} at the start`);
  const ratio = timeline.latency / start.latency;
  if (!(Math.abs(ratio - 1) >= 0.001)) return figure("change", "no change", label);
  const large = ratio > 2 || ratio < 0.5;
  const size = large ? `${Math.max(ratio, 1 / ratio).toFixed(1)}×` : percent(Math.abs(ratio - 1));
  return ratio < 1
    ? figure("change.good", `▼ ${size} faster`, label)
    : figure("change.bad", `▲ ${size} slower`, label);
}

export function lineLink(store, line) {
  const name = store.lineName(line);
  return name && h("button.link", { type: "button", onclick: () => store.select({ line }) }, name);
}

/** A button that gives a site the shape that a diagnostic or a piece of advice proposes. */
export function proposal(store, { fix }, label) {
  return (
    store.host.live &&
    fix &&
    button(label ?? `Use ${fix.label}`, () => store.request("set_tiles", { tiles: fix.tiles }))
  );
}

export function alerts(store) {
  const element = h("div.alerts");
  const failure = h("div.alert.failure", { hidden: true, role: "alert" });
  const wrongElement = ({ text, task, op, line }) =>
    h(
      "div.culprit",
      null,
      h("code", null, text),
      task === null
        ? " no task writes it"
        : [
            " written by ",
            h("button.link", { onclick: () => store.select({ task, op }) }, `task ${task}`),
            " at ",
            lineLink(store, line),
          ],
    );
  store.on("scene", () => {
    const { diagnostics, check } = store.scene;
    failure.hidden = true;
    fill(
      element,
      failure,
      diagnostics
        .filter(({ level }) => level === "error")
        .map((item) =>
          h(
            "div.alert",
            null,
            h("b", null, "⚠ Would fail on a card"),
            lineLink(store, item.line),
            h("span", null, item.message),
            proposal(store, item),
          ),
        ),
      check?.wrong.map(({ summary, examples }) =>
        h(
          "div.alert.wrong",
          null,
          h("b", null, "✗ Wrong values"),
          h("span", null, summary, examples.map(wrongElement)),
        ),
      ),
    );
  });
  store.on("failure", (message) => {
    fill(failure, h("b", null, "⚠ Not applied"), h("pre", null, message)).hidden = false;
    element.prepend(failure);
  });
  return element;
}
