// Which rows the swimlane has, and what lies on them.
//
// A *part* is one timeline at an `offset` in time, within a `band`. Launches in sequence are parts
// of one band, and share their rows; the two sides of a comparison are two bands.

import { bisect, clamp } from "./dom.js";

export const [RULER, TALLEST_LANE] = [20, 36];
const [BAND, GROUP_GAP, OPEN, PIPE] = [18, 5, 16, 13];

export function layOut(parts, pipes, room) {
  const bands = [...Map.groupBy(parts, (part) => part.band)].map(([label, members]) => {
    const rows = new Map();
    const used = new Set();
    for (const part of members) {
      part.timeline.lanes.forEach(({ name, kind }, lane) => {
        if (!rows.has(name)) rows.set(name, { name, kind, sources: [] });
        rows.get(name).sources.push({ part, lane });
        if (part.timeline.firstSpan[lane + 1] > part.timeline.firstSpan[lane]) used.add(kind);
        if (part.current) Object.assign(rows.get(name), { lane, pipes: pipes.get(name) });
      });
    }
    // A kind of core that nothing runs on shrinks to one thin strip.
    for (const row of rows.values()) row.unused = used.size > 0 && !used.has(row.kind);
    return { label, rows: [...rows.values()] };
  });
  const rows = bands.flatMap((band) => band.rows);
  const fixed =
    RULER +
    4 +
    bands.length *
      (2 * GROUP_GAP +
        10 +
        (bands[0].label ? BAND : 0) +
        (rows.some((row) => row.unused) ? OPEN : 0));
  const height = clamp((room - fixed) / rows.filter((row) => !row.unused).length, 2, TALLEST_LANE);
  const groups = [];
  let y = RULER + 2;
  for (const band of bands) {
    band.y = y;
    y += band.label ? BAND : 0;
    for (const [kind, members] of Map.groupBy(band.rows, (row) => row.kind)) {
      const group = { kind, y, size: members.length };
      for (const row of members) {
        const least = row.pipes ? OPEN : kind === "scheduler" && members.length === 1 ? 11 : 0;
        Object.assign(row, {
          y,
          height: row.unused ? OPEN / members.length : Math.max(height, least),
        });
        y += row.height + (row.pipes?.length ?? 0) * PIPE;
        row.bottom = y;
      }
      groups.push({
        ...group,
        height: y - group.y,
        labelled: members.every((row) => row.height >= 9),
      });
      y += GROUP_GAP;
    }
  }
  return { bands, groups, rows, height: y - GROUP_GAP, pipeHeight: PIPE };
}

/** The positions of the first and the one past the last of a lane's spans that meet `from..to`. */
export function within({ start, end, firstSpan }, lane, from, to) {
  const [low, high] = [firstSpan[lane], firstSpan[lane + 1]];
  let first = bisect(low, high, (span) => start[span] > from);
  if (first > low && end[first - 1] >= from) first--;
  return [first, bisect(first, high, (span) => start[span] > to)];
}

/** Busy share by kind of lane, tasks, and idle time by cause, between two times. */
export function statistics(parts, [from, to]) {
  const [busy, lanes, idle] = [new Map(), new Map(), new Map()];
  const add = (map, key, amount) => map.set(key, (map.get(key) ?? 0) + amount);
  let tasks = 0;
  for (const { timeline, offset } of parts) {
    const [low, high] = [from - offset, to - offset];
    const each = (spans, lane, use) => {
      const [first, last] = within(spans, lane, low, high);
      for (let at = first; at < last; at++)
        use(at, Math.min(spans.end[at], high) - Math.max(spans.start[at], low));
    };
    timeline.lanes.forEach(({ kind, name }, lane) => {
      if (kind === "scheduler") return;
      const count = ({ firstSpan }) => firstSpan[lane + 1] - firstSpan[lane];
      if (count(timeline) || count(timeline.gaps))
        lanes.set(kind, (lanes.get(kind) ?? new Set()).add(name));
      each(timeline, lane, (span, length) => {
        add(busy, kind, length);
        tasks += timeline.count[span];
      });
      each(timeline.gaps, lane, (gap, length) => add(idle, timeline.gaps.cause[gap], length));
    });
  }
  const cores = [...lanes.values()].reduce((sum, names) => sum + names.size, 0);
  const length = to - from || 1;
  return {
    tasks,
    busy: [...lanes].map(([kind, names]) => [kind, (busy.get(kind) ?? 0) / names.size / length]),
    idle: [...idle]
      .map(([cause, total]) => [cause, total / cores / length])
      .sort((a, b) => b[1] - a[1]),
  };
}
