// A tuning sweep: Plotly's map and roofline, whose points open their runs below.

import { button, fill, h, menu, panel } from "./dom.js";

/** Plotly comes from the Python package, once per page, and only when a sweep is shown. */
function plotly(host) {
  const loaded = (globalThis.pyptoLab ??= {});
  return (loaded.plotly ??= host.ask("plotly").then((text) => {
    const module = { exports: {} };
    new Function("module", "exports", "define", text)(module, module.exports);
    return module.exports;
  }));
}

/** The map's legend and colour bar serve the roofline beside it too. */
function withoutKey(trace) {
  return trace.marker
    ? { ...trace, showlegend: false, marker: { ...trace.marker, showscale: false } }
    : trace;
}

export function sweepView(store) {
  const tools = h("div.tools");
  const story = h("span");
  const charts = [h("div.chart", { hidden: true }), h("div.chart", { hidden: true })];
  const element = panel(
    "sweep",
    "Tuning",
    tools,
    h("div.split", null, charts),
    h("footer", null, story),
  );
  const open = (candidate) => store.request("open_candidate", { candidate });
  let [figures, version] = [];

  async function draw() {
    if (!figures) return;
    const Plotly = await plotly(store.host);
    const style = getComputedStyle(element);
    const [color, family] = ["ink", "font"].map((name) => style.getPropertyValue(`--pl-${name}`));
    charts.forEach((chart, index) => (chart.hidden = !figures[index].data.length));
    for (const [index, { data, layout }] of figures.entries()) {
      const chart = charts[index];
      const themed = { ...layout, width: null, height: 320, font: { color, family, size: 11 } };
      await Plotly.react(chart, index ? data.map(withoutKey) : data, themed, {
        displayModeBar: false,
        responsive: true,
      });
      chart.removeAllListeners("plotly_click");
      chart.on(
        "plotly_click",
        ({ points: [{ customdata }] }) => Number.isInteger(customdata) && open(customdata),
      );
    }
  }

  store.on("scene", () => {
    const { sweep } = store.scene;
    element.hidden = !sweep;
    if (!sweep) return;
    story.textContent = sweep.summary;
    fill(
      tools,
      sweep.progress < 1 && h("progress", { value: sweep.progress }),
      menu(
        "Candidate",
        [[null, "Open a candidate…"], ...sweep.ranking],
        sweep.opened,
        (candidate) => candidate === null || open(candidate),
      ),
      sweep.best !== null && button("Best", () => open(sweep.best)),
    );
    if (sweep.version === version) return;
    store.ask("figures", {}, (answer) => {
      [figures, version] = [answer?.map((text) => JSON.parse(text)), sweep.version];
      draw();
    });
  });
  store.on("theme", draw);
  store.on(
    "close",
    () =>
      figures &&
      plotly(store.host).then((Plotly) => charts.forEach((chart) => Plotly.purge(chart))),
  );
  return element;
}
