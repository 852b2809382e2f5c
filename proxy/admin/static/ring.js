// The whole ring. Its rim shows who owns each position. Since a node's arcs are far too many and
// too thin to compare, they are also gathered into one wedge, which fills with its traffic.

import { $, paint, svg } from "./dom.js";
import { count, percent, rate, shorten } from "./format.js";
import { along, at, band, polar } from "./geometry.js";

const RIM = [178, 206];
const HUB = 84;
const FAIR = 140; // how far a wedge fills when its node's traffic matches its share
const FULL = 168;

const rim = svg("g", {});
const wedges = svg("g", {});
const hub = svg("g", {});
const pin = svg("g", {});
$("#ring").append(svg("path", { class: "track", d: band(0, 1, ...RIM) }), rim, wedges, hub, pin);

let shown = { nodes: [], rates: null };
let focused = null;

$("#ring").onpointerover = (event) => focusOn(event.target.dataset.node ?? null);
$("#ring").onpointerleave = () => focusOn(null);

export function drawRim({ arcs, exact }) {
  const paths = new Map();
  let from = 0;
  for (const { end, node } of arcs) {
    const to = Math.min(end, 1);
    paths.set(node, (paths.get(node) ?? "") + band(from, to - gap(to - from, 0.18), ...RIM));
    from = to;
  }
  rim.replaceChildren(...[...paths].map(([name, d]) => owned(name, d)));
  const owners = exact ? "every arc" : `the owners of ${count(arcs.length)} evenly spaced positions`;
  $("#ring-caption").textContent = arcs.length
    ? `Rim: ${owners}. Wedges: each node's arcs put together, filled by its traffic; ` +
      "the dotted line is an even load."
    : "";
}

export function drawWedges(nodes, rates) {
  shown = { nodes, rates };
  const shapes = [];
  const labels = [];
  let from = 0;
  const replicas = Math.round(nodes.reduce((sum, node) => sum + node.share, 0));
  for (const { name, share: held, healthy } of nodes.filter((node) => node.share > 0)) {
    const share = held / replicas;
    const to = from + share - (share < 1 ? gap(share, 0.15) : 0);
    const middle = (from + to) / 2;
    const load = (rates?.nodes.get(name)?.requests ?? 0) / (rates?.total.requests * share) || 0;
    const reach = Math.min(FULL, HUB + load * (FAIR - HUB));
    const wedge = owned(name, band(from, to, HUB, FULL), healthy ? "share" : "share out");
    shapes.push(svg("g", { "data-of": name }, wedge, owned(name, band(from, to, HUB, reach))));
    if (share > 0.11) {
      const ink = load > 0.55 ? "on-colour strong" : "on-tint strong";
      const transform = along(middle, HUB + 20);
      labels.push(svg("text", { transform, class: ink }, shorten(name, share > 0.2 ? 13 : 9)));
    }
    if (!healthy) labels.push(svg("text", { ...polar(middle, FULL - 11), class: "down" }, "✕"));
    from += share;
  }
  wedges.replaceChildren(...shapes, svg("circle", { class: "fair", r: FAIR }), ...labels);
  const out = new Set(nodes.filter((node) => node.reason).map((node) => node.name));
  for (const path of rim.children) path.classList.toggle("out", out.has(path.dataset.node));
  focusOn(focused);
}

/** The pin has its owner's colour, and hides the rim's slice, which may well be another node's. */
export function drawPin(location) {
  if (!location) return pin.replaceChildren();
  const { position, node } = location;
  const stem = band(position - 0.0035, position + 0.0035, RIM[0] - 3, RIM[1] + 8);
  const head = { class: "owned located", r: 7, transform: `translate(${at(position, RIM[1] + 12)})` };
  pin.replaceChildren(owned(node, stem, "located"), paint(svg("circle", head), node));
}

/** Pick out one node's arcs, or with null show them all. */
export function focusOn(name) {
  const { nodes, rates } = shown;
  const node = nodes.find((each) => each.name === name);
  focused = node ? name : null;
  for (const shape of [...rim.children, ...wedges.querySelectorAll("g")]) {
    const owner = shape.dataset.node ?? shape.dataset.of;
    shape.classList.toggle("dim", focused !== null && owner !== focused);
  }
  const requests = (node ? rates?.nodes.get(name) : rates?.total)?.requests;
  const all = `${count(nodes.length)} ${nodes.length === 1 ? "node" : "nodes"}`;
  hub.replaceChildren(
    svg("text", { y: -10, class: node ? "strong" : "large" }, node ? shorten(name, 19) : all),
    svg("text", { y: 14, class: "quiet" }, `${rate(requests)} requests/s`),
    svg("text", { y: 31, class: "quiet" }, node ? `${percent(node.share)} of keys` : ""),
  );
}

function owned(name, d, kind = "") {
  return paint(svg("path", { d, class: `owned ${kind}`, "data-node": name }), name);
}

function gap(width, fraction) {
  return Math.min(0.004, width * fraction);
}
