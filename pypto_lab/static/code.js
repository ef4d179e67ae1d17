// The source beside one stage of its compilation.

import { fill, h, menu, panel, percent, toggle } from "./dom.js";

const TOKENS = new RegExp(
  [
    /(?<comment>(?:#|\/\/|;)\s.*)/,
    /(?<string>"[^"]*"|'[^']*')/,
    /(?<keyword>\b(?:def|for|in|if|elif|else|with|as|and|or|not|return|kernel|block|define|br|ret|func)\b|@[\w.]+)/,
    /(?<type>\b(?:DT_\w+|(?:fp|bf|u?int|[fi])\d+|bool|float|ptr)\b)/,
    /(?<number>(?<![\w%.])\d[\d.]*(?:e[-+]?\d+)?)/,
    /(?<call>\b[A-Za-z_]\w*(?=\())/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const ROW_HEIGHT = 18;
const SIGNS = { added: "+", removed: "−" };

function highlighted(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(done, match.index), h(`span.${kind}`, null, match[0]));
    done = match.index + match[0].length;
  }
  return h("code", null, parts, text.slice(done));
}

/** Rows of code, of which only those in sight exist: generated code can be very long. */
class Listing {
  rows = [];

  constructor(store, name, { render, isSelected }) {
    Object.assign(this, { store, render, isSelected });
    this.body = h("div");
    this.element = h(`div.listing.${name}`, { onscroll: () => this.paint() }, this.body);
    const observer = new ResizeObserver(() => this.paint());
    observer.observe(this.element);
    store.on("close", () => observer.disconnect());
    store.on("selection", (from) => (from === name ? this.paint() : this.reveal()));
  }

  show(rows) {
    this.rows = rows;
    this.reveal();
  }

  reveal() {
    const { element } = this;
    this.body.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    // The first selected row of the selection's main line, and failing that of any.
    const { scene, picked } = this.store;
    const main = picked.op === undefined ? scene.blocks[picked.block]?.line : null;
    const best = this.rows.findIndex(
      (row, at) => (row.number ? at : row.line) === main && this.isSelected(row, at),
    );
    const top = (best >= 0 ? best : this.rows.findIndex(this.isSelected)) * ROW_HEIGHT;
    const hidden =
      top < element.scrollTop || top > element.scrollTop + element.clientHeight - 2 * ROW_HEIGHT;
    if (top >= 0 && hidden)
      element.scrollTop = top - ROW_HEIGHT * Math.floor(element.clientHeight / 2 / ROW_HEIGHT);
    this.paint();
  }

  paint() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - 20);
    const rows = this.rows.slice(first, first + 60 + this.element.clientHeight / ROW_HEIGHT);
    this.body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    const rendered = rows.map((row, index) => {
      const element = this.render(row, first + index);
      element.ariaSelected = this.isSelected(row, first + index);
      return element;
    });
    fill(this.body, rendered);
  }
}

export function codeView(store) {
  let stage = 0;
  let withDiff = true;
  const tools = h("div.tools");
  const pick = (picked, from) => () => getSelection().isCollapsed && store.select(picked, from);

  const source = new Listing(store, "source", {
    isSelected: (_, line) => store.selection.lines.has(line),
    render({ number, text }, line) {
      if (!number) return h("div.row.file", null, text);
      const blocks = store.scene.blocks.flatMap((block, id) => (block.line === line ? [id] : []));
      const share = blocks.reduce((sum, id) => sum + store.scene.blocks[id].share, 0);
      const cost = {
        title: "Share of all busy time",
        style: { "--pl-block": store.colors[blocks[0]] ?? "transparent" },
      };
      const gutter = [
        h("span.gutter", null, number),
        h("span.cost", cost, blocks.length > 0 && percent(share)),
      ];
      return h("div.row", { onclick: pick({ line }, "source") }, gutter, highlighted(text));
    },
  });

  const ir = new Listing(store, "ir", {
    isSelected({ op, block, line }) {
      const { ops, blocks } = store.selection;
      if (op !== undefined) return ops.has(op) && (block === undefined || !store.fades(block));
      return block === undefined
        ? line !== undefined && line === store.picked.line
        : blocks.has(block);
    },
    render({ text, op, block, line, change }) {
      const picked =
        op === undefined ? (block === undefined ? { line } : { block }) : { op, block };
      return h(
        ["div.row", change, /^\s*(check |\$\d+ = )/.test(text) && "aside"]
          .filter(Boolean)
          .join("."),
        {
          onclick: pick(picked, "ir"),
          style: { "--pl-block": store.colors[block] ?? "transparent" },
        },
        h("span.gutter", { title: "Source line" }, store.scene.source[line]?.number),
        h("span.sign", null, SIGNS[change]),
        highlighted(text),
      );
    },
  });

  function load() {
    const { stages } = store.scene;
    if (!stages.length) return;
    stage = Math.min(stage, stages.length - 1);
    const wanted = stage;
    const options = stages.map(({ name }, index) => [index, name]);
    fill(
      tools,
      stages[stage].hasDiff &&
        toggle("Diff", withDiff, (on) => load((withDiff = on)), {
          title: "Changes made by this pass",
        }),
      menu("Stage", options, stage, (index) => load((stage = index))),
    );
    store.ask("listing", { stage }, (rows, error) => {
      if (stage !== wanted) return;
      rows ??= [{ text: error }];
      ir.show(
        withDiff
          ? rows
          : rows
              .filter(({ change }) => change !== "removed")
              .map((row) => ({ ...row, change: null })),
      );
    });
  }

  store.on("scene", () => {
    source.show(store.scene.source);
    load();
  });
  return panel("code", "Source and IR", tools, h("div.split", null, source.element, ir.element));
}
