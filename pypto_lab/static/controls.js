// A card of sliders for each tile site, and one for the integer arguments.

import { button, fill, h } from "./dom.js";
import { lineLink } from "./header.js";

export function controls(store) {
  const cards = h("div.cards");
  const source = h("pre.tuned", { hidden: true });
  const reset = button("Reset", () => store.request("reset"), {
    title: "Go back to the starting point",
  });
  const copy = button("Copy source", () =>
    store.ask("tuned_source", {}, async (text, error) => {
      source.textContent = text ?? error;
      // A page that is not served securely has no clipboard: show the text to be selected.
      const copied =
        text &&
        (await navigator.clipboard?.writeText(text).then(
          () => true,
          () => false,
        ));
      source.hidden = Boolean(copied);
      if (copied) copy.textContent = "✓ Copied";
    }),
  );
  const element = h("div.controls", null, cards, h("div.actions", null, reset, copy), source);

  // Cards are rebuilt only when their fields change, or a slider would be torn from the pointer.
  let structure;
  let built = [];
  store.on("scene", () => {
    const { knobs, name, start } = store.scene;
    const current = JSON.stringify([
      name,
      knobs.map(({ line, fields }) => [line, fields.map(({ id }) => id)]),
    ]);
    if (current !== structure) {
      structure = current;
      built = knobs.map((knob) => card(store, knob));
      fill(
        cards,
        built.map((item) => item.element),
      );
    }
    built.forEach((item, index) => item.judge(knobs[index]));
    element.hidden = !knobs.length;
    reset.disabled = !start;
    copy.textContent = "Copy source";
    source.hidden = true;
  });
  store.on(
    "busy",
    (busy) => busy || built.forEach((item, index) => item.settle(store.scene.knobs[index])),
  );
  return element;
}

function card(store, knob) {
  const fields = knob.fields.map((field) =>
    (typeof field.value === "boolean" ? flag : slider)(store, field),
  );
  const longest = Math.min(28, Math.max(...knob.fields.map(({ label }) => label.length)));
  const verdict = h("span.verdict");
  const elements = (flags) =>
    fields.filter(({ isFlag = false }) => isFlag === flags).map((field) => field.element);
  const element = h(
    `div.card.${knob.kind}`,
    {
      style: {
        "--pl-label": `${longest * 6.3}px`,
        "--pl-columns": Math.ceil(knob.fields.length / 3),
      },
    },
    h(
      "div.caption",
      null,
      h("b", null, knob.title),
      lineLink(store, knob.line),
      verdict,
      elements(true),
    ),
    h("div.fields", null, elements(false)),
  );
  return {
    element,
    judge({ problem }) {
      element.classList.toggle("pl-unfit", Boolean(problem));
      verdict.textContent = problem ? "⚠ does not fit" : "";
      verdict.title = problem ?? "";
    },
    settle: (current) => fields.forEach((field, index) => field.settle(current.fields[index])),
  };
}

function slider(store, { id, label }) {
  let choices = [];
  const send = (value) => store.request("turn", { knob: id, value }, id);
  const box = h("input", { type: "number", required: true, "aria-label": label });
  const range = h("input", { type: "range", min: 0, "aria-label": `${label} slider` });
  box.onchange = () => box.reportValidity() && send(box.valueAsNumber);
  // JupyterLab cancels Enter, which would have fired the change.
  box.onkeydown = (event) => event.key === "Enter" && (box.blur(), box.focus());
  range.oninput = () => send((box.value = choices[range.value]));
  return {
    element: h("label.field", null, h("span", { title: label }, label), range, box),
    settle(field) {
      if (!range.matches(":active") || !choices.includes(field.value)) {
        choices = field.choices;
        range.max = choices.length - 1;
        range.value = choices.indexOf(field.value);
      }
      box.value = range.ariaValueText = field.value;
    },
  };
}

function flag(store, { id, label }) {
  const box = h("input", {
    type: "checkbox",
    onchange: () => store.request("turn", { knob: id, value: box.checked }, id),
  });
  return {
    isFlag: true,
    element: h("label.flag", null, box, label),
    settle: ({ value }) => (box.checked = value),
  };
}
