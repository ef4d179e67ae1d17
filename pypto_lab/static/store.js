// What the views share: the scene that Python sent, one selection, and the way back to Python.

import { bisect, time } from "./dom.js";

export class Store {
  listeners = {};
  answers = new Map();
  pending = new Map();
  picked = {};
  /** By view, requests to be answered along with the next scene, so that all change as one. */
  along = {};

  /** `host.ask(name, args)` gives a promise; a host that is not `live` has only stored answers. */
  constructor(host) {
    this.host = host;
  }

  /** Events: `scene`, `selection` (also after each scene), `busy`, `failure`, `theme`, `close`. */
  on(event, listener) {
    (this.listeners[event] ??= []).push(listener);
  }

  emit(event, detail) {
    for (const listener of this.listeners[event] ?? []) listener(detail);
  }

  /**
   * Asks about the current scene, and calls `use(answer, error)` unless the scene has changed
   * meanwhile.
   */
  ask(name, args, use) {
    const { answers } = this;
    const key = JSON.stringify([name, args]);
    if (!answers.has(key)) answers.set(key, this.host.ask(name, args));
    const deliver = (...result) => answers === this.answers && use(...result);
    answers.get(key).then(deliver, (error) => deliver(null, error.message));
  }

  /** Sends a request that answers with a new scene. Of those waiting under one key, the last wins. */
  async request(name, args = {}, key = name) {
    this.pending.set(key, [name, args]);
    if (this.busy) return;
    this.emit("busy", (this.busy = true));
    for (const [next, request] of this.pending) {
      this.pending.delete(next);
      try {
        this.show(await this.host.ask(...request, Object.values(this.along).flat()));
      } catch (error) {
        this.emit("failure", error.message);
      }
    }
    this.emit("busy", (this.busy = false));
  }

  show(scene) {
    if (!scene) return;
    const { block, line } = this.scene?.name === scene.name ? this.picked : {};
    this.scene = scene;
    this.answers = new Map(
      scene.along.map(([name, args, answer]) => [
        JSON.stringify([name, args]),
        Promise.resolve(answer),
      ]),
    );
    this.colors = scene.blocks.map(({ color }) => color);
    this.spans = spansOfTasks(scene);
    this.critical = new Set(scene.critical);
    // Tasks and ops are numbered afresh in each scene.
    this.resolve(
      block < scene.blocks.length ? { block } : line < scene.source.length ? { line } : {},
    );
    this.emit("scene");
    this.emit("selection");
  }

  /** Picks a `line`, `op`, `block` or `task`, or with `{}` nothing. `from` is the view that did. */
  select(picked, from) {
    this.resolve(picked);
    this.emit("selection", from);
  }

  resolve(picked) {
    const { ops, blocks, tasks } = this.scene;
    const { line, op, task } = picked;
    const block = task === undefined ? picked.block : tasks.block[task];
    let chosen = [];
    if (op !== undefined) chosen = [op];
    else if (line !== undefined)
      chosen = Object.keys(ops)
        .map(Number)
        .filter((id) => ops[id].related.includes(line));
    else if (block !== undefined) chosen = blocks[block].ops;
    const ids = new Set(chosen);
    const holding = blocks.flatMap((item, id) =>
      item.ops.some((other) => ids.has(other)) ? [id] : [],
    );
    this.picked = { ...picked, block };
    this.selection = {
      task,
      ops: ids,
      lines: new Set(line === undefined ? chosen.map((id) => ops[id]?.line) : [line]),
      blocks: new Set(block === undefined ? holding : [block]),
    };
  }

  /** Whether something else is selected, so that this block should step back. */
  fades(block) {
    return this.selection.blocks.size > 0 && !this.selection.blocks.has(block);
  }

  /** Calls `use({before, after})` with the tasks that `task` waits for, and that wait for it. */
  neighbours(task, use) {
    this.ask("edges", {}, (edges) => {
      if (!edges || task !== this.selection.task) return;
      const { starts, targets } = edges;
      const before = [];
      for (let at = targets.indexOf(task); at >= 0; at = targets.indexOf(task, at + 1)) {
        before.push(bisect(0, starts.length, (i) => starts[i] > at) - 1);
      }
      use({ before, after: [...targets.subarray(starts[task], starts[task + 1])] });
    });
  }

  laneOf(task) {
    const span = this.spans[task];
    const { firstSpan } = this.scene.timeline;
    return span >= 0 ? bisect(0, firstSpan.length, (lane) => firstSpan[lane] > span) - 1 : -1;
  }

  /** A line outside the kernel's own file is named with its file, unless `brief`. */
  lineName(line, brief) {
    const { number, file } = this.scene.source[line] ?? {};
    return number && (file && !brief ? `${file}:${number}` : `line ${number}`);
  }

  blockTitle(id, brief) {
    const { name, line } = this.scene.blocks[id];
    return [name, this.lineName(line, brief)].filter(Boolean).join(" · ");
  }

  /** The lines of a task's tooltip. */
  describe(task) {
    const { tasks, blocks, timeline } = this.scene;
    const block = blocks[tasks.block[task]];
    const instance = tasks.instance[task];
    let rest = task - tasks.firstTask[instance];
    const tile = block.grid.toReversed().map((tiles) => {
      const index = rest % tiles;
      rest = Math.floor(rest / tiles);
      return index;
    });
    const nth = bisect(0, block.instances.length, (i) => block.instances[i] >= instance);
    const place = block.loops.map(({ name, values }) => `${name} = ${values[nth]}`);
    if (tile.length) place.push(`tile (${tile.reverse().join(", ")})`);
    const span = this.spans[task];
    const [start, end] = [timeline.start[span], timeline.end[span]];
    return [
      `Task ${task} · ${this.blockTitle(tasks.block[task])}`,
      place.join(" · "),
      span >= 0 &&
        `${timeline.lanes[this.laneOf(task)].name} · ${time(end - start)} from ${time(start)}`,
      timeline.count[span] > 1 && `timed together with ${timeline.count[span] - 1} more`,
      this.critical.has(task) && "◆ on the critical path",
    ];
  }
}

function spansOfTasks({ tasks, timeline }) {
  const spans = new Int32Array(tasks.block.length).fill(-1);
  timeline.lanes.forEach(({ kind }, lane) => {
    if (kind === "scheduler") return;
    for (let span = timeline.firstSpan[lane]; span < timeline.firstSpan[lane + 1]; span++) {
      const task = timeline.task[span];
      if (task >= 0) spans.fill(span, task, task + timeline.count[span]);
    }
  });
  return spans;
}
