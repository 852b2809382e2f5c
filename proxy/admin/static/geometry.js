// Shapes round the origin. Angles are in turns, clockwise from the top, like positions on the ring.

export function polar(turns, radius) {
  const angle = 2 * Math.PI * turns;
  return { x: radius * Math.sin(angle), y: -radius * Math.cos(angle) };
}

export function at(turns, radius) {
  const { x, y } = polar(turns, radius);
  return `${x.toFixed(2)} ${y.toFixed(2)}`;
}

/** The transform that lays text along a circle, never upside down. */
export function along(turns, radius) {
  const isBelow = Math.cos(2 * Math.PI * turns) < 0;
  return `translate(${at(turns, radius)}) rotate(${360 * turns + (isBelow ? 180 : 0)})`;
}

/** The path of a curved band. Each edge is two arcs, since one cannot make a full circle. */
export function band(from, to, inner, outer) {
  const middle = (from + to) / 2;
  const arc = (end, radius, sweep) => `A${radius} ${radius} 0 0 ${sweep} ${at(end, radius)}`;
  return (
    `M${at(from, outer)}${arc(middle, outer, 1)}${arc(to, outer, 1)}` +
    `L${at(to, inner)}${arc(middle, inner, 0)}${arc(from, inner, 0)}Z`
  );
}
