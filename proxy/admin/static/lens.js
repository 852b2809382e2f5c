// A magnified stretch of the ring: real arcs, a key among them, and its step to its owner's point.

import { $, paint, svg } from "./dom.js";
import { shorten } from "./format.js";
import { along, at, band, polar } from "./geometry.js";

const RADIUS = 1400;
const INNER = RADIUS - 26;
const SWEEP = 0.057; // the turns of that circle that fill the picture's width
const LETTER_WIDTH = 7;

/** `stretch` is `{start, span, arcs}`. `key` is a position, counted as the arcs' ends are, or null. */
export function drawLens({ start, span, arcs }, key) {
  const turns = (position) => (Math.min((position - start) / span, 1) - 0.5) * SWEEP;
  const owning = key === null ? null : arcs.find((arc) => arc.end >= key);
  const shapes = [];
  const marks = [];
  let from = turns(start);
  for (const arc of arcs) {
    const to = turns(arc.end);
    const kind = owning && arc !== owning ? "owned passed" : "owned";
    const title = svg("title", {}, arc.node);
    shapes.push(paint(svg("path", { class: kind, d: band(from, to, INNER, RADIUS) }, title), arc.node));
    if (arc.end <= start + span) {
      marks.push(svg("path", { class: "point", d: `M${at(to, INNER)}L${at(to, RADIUS)}` }));
      marks.push(dot(to, arc.node));
    }
    const room = Math.floor(((to - from) * 2 * Math.PI * RADIUS - 6) / LETTER_WIDTH);
    if (room >= Math.min(arc.node.length, 7)) {
      const transform = along((from + to) / 2, (RADIUS + INNER) / 2);
      const ink = arc === owning || !owning ? "on-colour" : "on-tint";
      marks.push(svg("text", { class: ink, transform }, shorten(arc.node, room)));
    }
    from = to;
  }
  if (owning) marks.push(...step(turns(key), turns(owning.end), owning.node));
  const transform = `translate(260 ${RADIUS + 50})`;
  $("#lens").replaceChildren(svg("g", { transform }, ...shapes, ...marks));
}

function dot(turns, node) {
  const transform = `translate(${at(turns, RADIUS)})`;
  return paint(svg("circle", { class: "owned point", r: 4.5, transform }), node);
}

function step(key, point, owner) {
  const height = RADIUS + 24;
  const arrow = `M${at(key, height)}A${height} ${height} 0 0 1 ${at(point, height)}L${at(point, RADIUS + 8)}`;
  const head = { class: "pin", d: "M-5 -9L0 0L5 -9Z", transform: `translate(${at(point, RADIUS + 5)})` };
  const above = polar(key, height + 15);
  return [
    svg("path", { class: "needle", d: `M${at(key, RADIUS)}L${at(key, height)}` }),
    svg("path", { class: "step", d: arrow }),
    svg("path", head),
    dot(point, owner), // again, since a close neighbour may have covered it
    svg("circle", { class: "pin", r: 5, transform: `translate(${at(key, height)})` }),
    svg("text", { ...above, class: "quiet" }, "key"),
    svg("text", { ...polar(point, INNER - 13), class: "strong" }, shorten(owner, 24)),
  ];
}
