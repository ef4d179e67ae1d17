// The only script in a widget's state. It fetches the rest from Python, once per page, so that a
// notebook with saved widget state stays small. The HTML report uses `link` and `unpack` too.

const ARRAYS = {
  uint8: Uint8Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

function decode(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
}

/** Undoes `wire.pack`: puts typed arrays back in place of their references. */
export function unpack(text, buffers) {
  return JSON.parse(text, (_, value) => {
    if (!value?.$array) return value;
    const given = buffers[value.index];
    const { buffer, byteOffset, byteLength } = typeof given === "string" ? decode(given) : given;
    return new ARRAYS[value.$array](buffer.slice(byteOffset, byteOffset + byteLength));
  });
}

/** Adds the style sheet to the page and imports the main module from source texts. */
export function link({ modules, style }) {
  document.head.append(Object.assign(document.createElement("style"), { textContent: style }));
  const urls = {};
  const urlOf = (name) => {
    if (!urls[name]) {
      const text = modules[name].replace(
        /from "\.\/(\w+\.js)"/g,
        (_, other) => `from "${urlOf(other)}"`,
      );
      urls[name] = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
    }
    return urls[name];
  };
  return import(urlOf("main.js"));
}

async function render({ model, el }) {
  const waiting = new Map();
  const receive = ({ id, text, error }, buffers) => {
    const request = waiting.get(id);
    waiting.delete(id);
    if (error) request?.reject(new Error(error));
    else request?.resolve(unpack(text, buffers));
  };
  const ask = (name, args = {}, along = []) =>
    new Promise((resolve, reject) => {
      const id = Math.random().toString(36);
      waiting.set(id, { resolve, reject });
      model.send({ id, name, args, along });
    });
  const follow = (name, use) => {
    model.on(`change:${name}`, () => use(model.get(name)));
    use(model.get(name));
  };
  model.on("msg:custom", receive);

  const status = el.appendChild(document.createElement("div"));
  status.className = "pl-status";
  follow("status", (text) => (status.textContent = text));

  const loaded = (globalThis.pyptoLab ??= {});
  let view;
  let closed = false;
  // Not awaited: without a kernel there is never an answer, and the saved picture stays.
  (async () => {
    const version = model.get("version");
    if (!loaded[version]) {
      // A busy kernel answers no request, so a cell that runs long sends things unasked.
      const sent = new Promise((resolve) => follow("code", (code) => code && resolve(code)));
      const code = await Promise.race([ask("code"), sent]);
      loaded[version] ??= link(code);
    }
    const main = await loaded[version];
    if (closed) return;
    view = main.mount(el, { ask, live: true });
    model.on("change:revision", view.refresh);
    follow("preview", (preview) => preview && view.show(unpack(preview.text, preview.buffers)));
  })();
  return () => {
    closed = true;
    view?.close();
  };
}

export default { render };
