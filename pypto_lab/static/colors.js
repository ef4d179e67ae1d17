// Colours that carry data. Python gives each block its own; the theme's are in workbench.css.

const TIME = [
  [68, 57, 131],
  [49, 104, 142],
  [33, 145, 140],
  [94, 201, 98],
  [243, 226, 60],
];
const SIGNED = [
  [38, 96, 190],
  [140, 180, 232],
  [244, 243, 240],
  [242, 160, 120],
  [190, 48, 44],
];

export const NEUTRAL = "#98a2b3";

export const coreColor = (lane) =>
  `oklch(${lane % 2 ? 0.84 : 0.77} 0.1 ${(lane * 53 + 250) % 360})`;

function along(stops, position) {
  const at = Math.max(0, Math.min(position, 0.9999)) * (stops.length - 1);
  const [low, high] = [stops[Math.floor(at)], stops[Math.floor(at) + 1]];
  return low.map((channel, i) => Math.round(channel + (high[i] - channel) * (at % 1)));
}

/** A function from a value in `low..high` to `[r, g, b]`, centred on zero if that is inside. */
export function ramp(low, high) {
  const reach = Math.max(-low, high);
  if (low < 0 && high > 0)
    return (value) => along(SIGNED, 0.5 + (Math.sign(value) * Math.abs(value / reach) ** 0.7) / 2);
  return (value) => along(TIME, high > low ? (value - low) / (high - low) : 0.5);
}

export const css = (rgb) => `rgb(${rgb})`;
export const isDark = ([r, g, b]) => 0.3 * r + 0.59 * g + 0.11 * b < 128;
