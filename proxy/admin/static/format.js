// Numbers and names, for reading.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const count = whole.format;

export function rate(value) {
  if (value == null) return "–";
  return (value < 10 ? tenths : whole).format(value);
}

export function percent(fraction) {
  if (fraction == null) return "–";
  return `${(100 * fraction).toFixed(fraction > 0 && fraction < 0.01 ? 2 : 1)}%`;
}

export function duration(seconds) {
  return seconds < 120 ? `${Math.ceil(seconds)} s` : `${count(seconds / 60)} min`;
}

/** Cut out the middle, since names tend to differ at their ends. */
export function shorten(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const half = Math.floor((length - 1) / 2);
  return `${letters.slice(0, half).join("")}…${letters.slice(-half).join("")}`;
}
