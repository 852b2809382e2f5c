// The table of nodes. Rows are updated in place, so that focus and clicks survive a refresh.

import { proposeCancelDrain, proposeDrain, proposeRemove } from "./changes.js";
import { $, html, nodeLabel, paint, setText } from "./dom.js";
import { percent, rate } from "./format.js";
import { focusOn } from "./ring.js";
import { hitRatio } from "./traffic.js";

const body = $("#nodes tbody");
const rows = new Map();
const naturally = new Intl.Collator("en", { numeric: true }).compare;
let shown = [[], null];

$("#filter").oninput = () => showNodes(...shown);

export function byName(a, b) {
  return naturally(a.name, b.name);
}

export function showNodes(nodes, rates) {
  shown = [nodes, rates];
  const filter = $("#filter").value.trim().toLowerCase();
  const matches = (node) =>
    `${node.name} ${node.address} ${standing(node).word}`.toLowerCase().includes(filter);
  const listed = nodes.filter(matches).sort((a, b) => standing(a).rank - standing(b).rank);
  const names = new Set(listed.map((node) => node.name));
  for (const [name, row] of rows) {
    if (names.has(name)) continue;
    row.element.remove();
    rows.delete(name);
  }

  const ratesOf = (node) => rates?.nodes.get(node.name);
  const replicas = nodes.reduce((sum, node) => sum + node.share, 0) || 1;
  const fair = (node) => (node.share / replicas) * (rates?.total.requests ?? 0);
  const scale = Math.max(...nodes.map((node) => Math.max(ratesOf(node)?.requests ?? 0, fair(node))));
  let next = body.firstChild;
  for (const node of listed) {
    if (!rows.has(node.name)) rows.set(node.name, new Row(node.name));
    const row = rows.get(node.name);
    row.update(node, ratesOf(node), fair(node), scale || 1);
    if (row.element === next) next = next.nextSibling;
    else body.insertBefore(row.element, next);
  }
  const why = nodes.length ? "No node matches the filter." : "There are no nodes yet. Add one.";
  setText($("#no-nodes"), listed.length ? "" : why);
}

/** Nodes that need attention rank first, or among hundreds nobody would see them. */
function standing({ state, healthy, reason, warning }) {
  const also = state === "active" ? "" : `, ${state}`;
  if (state === "disabled") return { word: "disabled", tone: "quiet", rank: 2 };
  if (warning) return { word: `failing${also}`, tone: "bad", rank: 0 };
  if (!healthy) return { word: `down${also}`, tone: "bad", rank: 0 };
  if (reason) return { word: `waiting${also}`, tone: "warn", rank: 1 };
  if (state !== "active") return { word: state, tone: "warn", rank: 3 };
  return { word: "up", tone: "good", rank: 4 };
}

class Row {
  address = html("small", { class: "clip" });
  health = html("span", {});
  reason = html("small", {});
  share = html("td", { class: "number" });
  bar = html("div", { class: "bar" });
  requests = html("td", { class: "number" });
  hits = html("td", { class: "number" });
  drain = html("button", {});

  constructor(name) {
    const remove = html("button", {}, "Remove");
    remove.onclick = () => proposeRemove(name);
    this.element = html(
      "tr",
      {},
      html("td", {}, nodeLabel(name), this.address),
      html("td", {}, this.health, this.reason),
      this.share,
      html("td", {}, paint(this.bar, name)),
      this.requests,
      this.hits,
      html("td", { class: "actions" }, this.drain, remove),
    );
    this.element.onpointerenter = () => focusOn(name);
    this.element.onpointerleave = () => focusOn(null);
  }

  update(node, rates, fair, scale) {
    const { word, tone } = standing(node);
    const isDraining = node.state === "draining";
    setText(this.address, node.address + (node.weight === 1 ? "" : ` · weight ${node.weight}`));
    setText(this.health, `●\u00a0${word}`);
    this.health.className = tone;
    setText(this.reason, node.reason ?? node.warning ?? (rates?.errors ? `${rate(rates.errors)} errors/s` : ""));
    setText(this.share, percent(node.share));
    this.bar.style.setProperty("--value", (rates?.requests ?? 0) / scale);
    this.bar.style.setProperty("--mark", fair / scale);
    setText(this.requests, rate(rates?.requests));
    setText(this.hits, percent(hitRatio(rates)));
    setText(this.drain, isDraining ? "Keep" : "Drain");
    this.drain.onclick = () => (isDraining ? proposeCancelDrain : proposeDrain)(node.name);
  }
}
