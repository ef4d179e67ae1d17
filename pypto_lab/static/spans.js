// Draws one lane of the swimlane, in a time that follows its pixels more than its spans.

import { NEUTRAL } from "./colors.js";
import { within } from "./rows.js";

// Each cause of idleness has a colour and a pattern of dashes, in the order of `scene.causes`.
export const IDLE = [
  ["#d9822b", []],
  ["#9a7bf0", [5, 2]],
  ["#e0529c", [5, 2, 1, 2]],
  [NEUTRAL, [1, 3]],
];

/** Draws spans too many to tell apart: the busier a stretch of the lane, the stronger its colour. */
function shade(pen, { start, end, block }, [first, last], xOf, colorOf, y, height) {
  const STRETCH = 6;
  let run = { left: 0, right: 0 };
  const flush = () => {
    [pen.fillStyle, pen.globalAlpha] = [colorOf(run.block), run.strength];
    pen.fillRect(run.left, y, run.right - run.left, height);
  };
  for (let span = first; span < last;) {
    const left = xOf(start[span]);
    let [busy, longest] = [0, span];
    for (; span < last && xOf(start[span]) < left + STRETCH; span++) {
      busy += end[span] - start[span];
      if (end[span] - start[span] > end[longest] - start[longest]) longest = span;
    }
    const [ends, next] = [xOf(end[span - 1]), xOf(start[span])];
    const right = span < last && next - ends < STRETCH ? next : Math.max(ends, left + 1);
    const strength = Math.round(2 + 6 * Math.min(1, (xOf(busy) - xOf(0)) / (right - left))) / 8;
    if (run.right !== left || run.strength !== strength || run.block !== block[longest]) {
      flush();
      run = { left, strength, block: block[longest] };
    }
    run.right = right;
  }
  flush();
  pen.globalAlpha = 1;
}

/** Visits a lane's spans as pixel ranges, skipping those that would land on painted pixels. */
function eachVisible(axis, spans, lane, offset, visit) {
  const [first, last] = within(spans, lane, axis.from - offset, axis.to - offset);
  let painted = -Infinity;
  for (let span = first; span < last; span++) {
    const right = Math.min(axis.x(spans.end[span] + offset), axis.right + 10);
    if (right <= painted) continue;
    const left = Math.max(axis.x(spans.start[span] + offset), axis.left - 2);
    painted = Math.max(right, left + 1);
    visit(span, left, painted - left);
  }
}

export function drawSpans({ store, axis, surface }, part, spans, lane, y, rowHeight) {
  const { pen } = surface;
  const height = rowHeight - (rowHeight > 4 ? 1 : 0.4);
  const fading = store.selection.task === undefined ? "40" : "90";
  const fades = (block) => store.selection.blocks.size > 0 && (!part.current || store.fades(block));
  const colorOf = (block) => `${part.blocks[block]?.color ?? NEUTRAL}${fades(block) ? fading : ""}`;
  const [first, last] = within(spans, lane, axis.from - part.offset, axis.to - part.offset);
  if (last - first > (axis.right - axis.left) / 2) {
    shade(pen, spans, [first, last], (at) => axis.x(at + part.offset), colorOf, y, height);
    return last - first;
  }
  // Neighbours of one colour that are too small to tell apart become one rectangle.
  let run = { color: null, left: 0, right: 0 };
  const flush = () => {
    pen.fillStyle = run.color;
    pen.fillRect(run.left, y, run.right - run.left, height);
  };
  eachVisible(axis, spans, lane, part.offset, (span, left, width) => {
    const block = spans.block[span];
    const color = colorOf(block);
    if (color === run.color && width < 3 && left - run.right < 0.3)
      return (run.right = left + width);
    flush();
    run = { color, left, right: left + width - (width >= 3 ? 0.7 : 0) };
    if (width < 34 || height < 10) return;
    flush();
    run.right = left;
    const ink = fades(block) ? surface.theme.muted : "#10151f";
    surface.text(part.blocks[block]?.name ?? "stitch", left + 4, y + height / 2 + 0.5, {
      color: ink,
      size: 9.5,
      room: width - 7,
    });
  });
  flush();
  return last - first;
}

export function drawGaps({ axis, surface }, { timeline: { gaps }, offset }, lane, y) {
  const paths = IDLE.map(() => []);
  eachVisible(
    axis,
    gaps,
    lane,
    offset,
    (gap, left, width) => width > 1 && paths[gaps.cause[gap]].push([left, left + width]),
  );
  IDLE.forEach(([color, dash], cause) => {
    surface.stroke(
      color,
      1,
      (pen) => paths[cause].forEach(([left, right]) => (pen.moveTo(left, y), pen.lineTo(right, y))),
      dash,
    );
  });
}
