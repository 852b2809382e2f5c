// The box that says where a key lands.

import { get } from "./api.js";
import { $, html } from "./dom.js";
import { count, shorten } from "./format.js";
import { drawLens } from "./lens.js";
import { drawPin } from "./ring.js";

const ARCS_IN_VIEW = 9;
const TYPING_PAUSE_MS = 120;

let points = 0;
let nodes = [];
let located = null;
let latest = 0;
let timer;

$("#key").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(locate, TYPING_PAUSE_MS);
};
$("#locate").onsubmit = (event) => {
  event.preventDefault();
  locate();
};

export function locateKey(key) {
  $("#key").value = key;
  locate();
}

export function onNewRing(ring) {
  points = ring.points;
  locate();
}

export function onNewHealth(latestNodes) {
  nodes = latestNodes;
  if (located) describe(located);
}

async function locate() {
  const turn = ++latest;
  const key = $("#key").value;
  $("#lens-box").hidden = !points;
  try {
    const location = key && points ? await get("locate", { key }) : null;
    const stretch = await stretchAround(location?.position ?? 0);
    if (turn !== latest) return;
    located = location;
    drawPin(location);
    drawLens(stretch, location && stretch.centre);
    $("#lens-caption").textContent =
      `The real arcs at ${location ? "the key" : "the top"}: ` +
      `1/${count(1 / stretch.span)} of the ring, clockwise from left to right.`;
    if (location) describe(location);
    else $("#location").textContent = "Type a key, or pick a hot one.";
  } catch (error) {
    if (turn !== latest) return;
    located = null;
    drawPin(null);
    $("#lens").replaceChildren();
    $("#location").textContent = `Cannot locate the key: ${error.message}.`;
  }
}

async function stretchAround(position, span = Math.min(1, ARCS_IN_VIEW / points)) {
  const start = (position - span / 2 + 1) % 1;
  const centre = position + (position < start ? 1 : 0);
  const { arcs } = await get("ring/arcs", { start, span });
  // Now and then the step to the owner is too long for the usual magnification.
  const isCutOff = arcs.find((arc) => arc.end >= centre)?.end > start + 0.9 * span;
  if (isCutOff && span < 1) return stretchAround(position, Math.min(1, 2 * span));
  return { start, span, centre, arcs };
}

function describe({ key, position, node, preference }) {
  const reason = nodes.find(({ name }) => name === node)?.reason;
  const next = preference.slice(1, 3).map((name) => shorten(name, 40));
  const sentence = html(
    "span",
    {},
    html("code", {}, shorten(key, 60)),
    ` lands at ${position.toFixed(6)} and belongs to `,
    html("b", {}, node),
    reason ? html("span", { class: "bad" }, `, which gets no traffic: ${reason}.`) : ".",
    next.length ? html("small", {}, `Next clockwise: ${next.join(", ")}.`) : "",
  );
  // A screen reader would repeat the sentence each time that it was replaced.
  if (sentence.textContent !== $("#location").textContent) $("#location").replaceChildren(sentence);
}
