// The source beside one stage of its compilation.

import { fill, h, menu, panel, percent, toggle } from "./dom.js";

const TOKENS = new RegExp(
  [
    /(?<comment>(?:#\s|^\s*(?:\/\/|;)).*)/,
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
  /** The elements in sight, by their position and contents. */
  built = new Map();

  constructor(store, name, { render, isSelected }) {
    Object.assign(this, { store, render, isSelected });
    this.body = h("div");
    this.element = h(`div.listing.${name}`, { onscroll: () => this.invalidate() }, this.body);
    const observer = new ResizeObserver(() => this.invalidate());
    observer.observe(this.element);
    store.on("close", () => observer.disconnect());
    store.on("selection", (from) => this.invalidate(from !== name));
  }

  /** A row is rendered from its own fields alone, so an equal row keeps its element. */
  show(rows) {
    this.rows = rows;
    this.body.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.invalidate(true);
  }

  invalidate(reveal) {
    this.reveals ||= reveal;
    this.frame ??= requestAnimationFrame(() => {
      if (this.reveals) this.reveal();
      this.frame = this.reveals = null;
      this.paint();
    });
  }

  /** Scrolls to the first selected row of the selection's main line, or else of any. */
  reveal() {
    const { element, rows, isSelected } = this;
    const { scene, picked } = this.store;
    const main = picked.op === undefined ? scene.blocks[picked.block]?.line : null;
    const best = rows.findIndex((row) => row.line === main && isSelected(row));
    const top = (best >= 0 ? best : rows.findIndex(isSelected)) * ROW_HEIGHT;
    if (top < 0) return;
    const { scrollTop, clientHeight } = element;
    if (top < scrollTop || top > scrollTop + clientHeight - ROW_HEIGHT) {
      element.scrollTop = top - ROW_HEIGHT * Math.floor(clientHeight / 2 / ROW_HEIGHT);
    }
  }

  paint() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - 20);
    const built = new Map();
    this.rows.slice(first, first + 80).forEach((row, at) => {
      const key = `${first + at} ${JSON.stringify(row)}`;
      built.set(key, this.built.get(key) ?? this.render(row));
      built.get(key).ariaSelected = this.isSelected(row);
    });
    const same =
      built.size === this.built.size && [...built.keys()].every((key) => this.built.has(key));
    this.built = built;
    if (same) return;
    this.body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    fill(this.body, [...built.values()]);
  }
}

export function codeView(store) {
  let stage = 0;
  let withDiff = true;
  const tools = h("div.tools");
  const pick = (picked, from) => () => getSelection().isCollapsed && store.select(picked, from);

  const source = new Listing(store, "source", {
    isSelected: ({ line }) => store.selection.lines.has(line),
    render({ number, text, line, color, share }) {
      if (!number) return h("div.row.file", null, text);
      const cost = h(
        "span.cost",
        { title: "Share of all busy time", style: { "--pl-block": color ?? "transparent" } },
        share,
      );
      return h(
        "div.row",
        { onclick: pick({ line }, "source") },
        h("span.gutter", null, number),
        cost,
        highlighted(text),
      );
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
    render({ text, op, block, line, change, number, color }) {
      const picked =
        op === undefined ? (block === undefined ? { line } : { block }) : { op, block };
      return h(
        ["div.row", change, /^\s*(check |\$\d+ = )/.test(text) && "aside"]
          .filter(Boolean)
          .join("."),
        {
          onclick: pick(picked, "ir"),
          style: { "--pl-block": color ?? "transparent" },
        },
        h("span.gutter", { title: "Source line" }, number),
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
    // Generated code is too slow to hold up every scene.
    store.along.code = stages[stage].name.startsWith("code") ? [] : [["listing", { stage }]];
    store.ask("listing", { stage }, (rows, error) => {
      if (stage !== wanted) return;
      const kept = (rows ?? [{ text: error }]).filter(
        ({ change }) => withDiff || change !== "removed",
      );
      ir.show(
        kept.map((row) => ({
          ...row,
          change: withDiff && row.change,
          number: store.scene.source[row.line]?.number,
          color: store.colors[row.block],
        })),
      );
    });
  }

  function withCost(row, line) {
    const blocks = store.scene.blocks.filter((block) => block.line === line);
    const share = blocks.reduce((sum, block) => sum + block.share, 0);
    return { ...row, line, color: blocks[0]?.color, share: blocks.length > 0 && percent(share) };
  }

  store.on("scene", () => {
    source.show(store.scene.source.map(withCost));
    load();
  });
  return panel("code", "Source and IR", tools, h("div.split", null, source.element, ir.element));
}
