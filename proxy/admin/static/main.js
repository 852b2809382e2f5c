// The ring page: reads the admin API over and over, and hands what it gets to each part.

import { get, getPools } from "./api.js";
import { $, hueOf, setText } from "./dom.js";
import { count, duration, percent, rate } from "./format.js";
import { showHotKeys } from "./hot-keys.js";
import { onNewHealth, onNewRing } from "./locate.js";
import { byName, showNodes } from "./nodes.js";
import { NoSuchPool, showPools } from "./pools.js";
import { drawRim, drawWedges } from "./ring.js";
import { hitRatio, ratesAfter } from "./traffic.js";

// A reading's cost to the supervisor grows with the nodes, so the pause between two does too.
const MIN_PAUSE_MS = 1000;
const PAUSE_MS_PER_NODE = 5;

let ring = null;
let nodeCount = 0;
let isDue = false;
let wake = () => {};

async function refresh() {
  showPools(await getPools());
  const { version, nodes, transition } = await get("nodes");
  const [traffic, hot] = await Promise.all([get("traffic"), get("hot-keys")]);
  nodeCount = nodes.length;
  // Colours are given out in order of name, whichever part is drawn first.
  for (const { name } of nodes.sort(byName)) hueOf(name);
  if (version !== ring?.version) {
    const [described, arcs] = await Promise.all([get("ring"), get("ring/arcs", { limit: 240 })]);
    ring = { ...described, version };
    drawRim(arcs);
    onNewRing(ring);
  }
  const rates = ratesAfter(traffic);
  showFigures(nodes, rates);
  showTransition(transition);
  showNodes(nodes, rates);
  drawWedges(nodes, rates);
  showHotKeys(hot.keys);
  onNewHealth(nodes);
  return rates !== null;
}

function showFigures(nodes, rates) {
  const { version, placement, points, fingerprint, peak_to_mean } = ring;
  const facts = [`version ${version}`, `${count(points)} points`, `${placement} placement`];
  setText($("#identity"), [...facts, `fingerprint ${fingerprint}`].join(" · "));
  const serving = nodes.filter((node) => node.reason === null).length;
  setText($("#serving"), `${serving}/${nodes.length}`);
  $("#serving").classList.toggle("bad", nodes.some((node) => !node.healthy));
  setText($("#rate"), rate(rates?.total.requests));
  setText($("#hits"), percent(hitRatio(rates?.total)));
  setText($("#failures"), rate(rates?.failures));
  $("#failures").classList.toggle("bad", rates?.failures > 0);
  setText($("#balance"), nodes.length ? peak_to_mean.toFixed(3) : "–");
}

function showTransition(transition) {
  $("#transition").hidden = !transition;
  if (!transition) return;
  const { progress, warm, ramp, seconds_left, keys_found, keys_moved, held_up } = transition;
  $("#transition progress").value = progress;
  const facts = [
    keys_found === null ? warm && "new owners fill from previous ones" : null,
    keys_found !== null && `${count(keys_moved)} of ${count(keys_found)} keys moved`,
    ramp !== null && `ramp at ${percent(ramp)}`,
    seconds_left !== null && `${duration(seconds_left)} left`,
    held_up && `held up: ${held_up}`,
  ];
  setText($("#remainder"), facts.filter(Boolean).join(" · "));
}

function showTrouble(error) {
  if (error instanceof NoSuchPool) {
    $("main").hidden = true;
    $("#change").close();
    setText($("#identity"), "");
    setText($("#trouble"), error.message);
  } else {
    $("main").classList.add("stale");
    setText($("#trouble"), `Not up to date: ${error.message}. Trying again.`);
  }
}

function refreshNow() {
  isDue = true;
  wake();
}

document.addEventListener("membership", refreshNow);
document.addEventListener("visibilitychange", refreshNow);

for (;;) {
  let pause = MIN_PAUSE_MS;
  isDue = false;
  try {
    if (!document.hidden) {
      const hasRates = await refresh();
      if (hasRates) pause = Math.max(pause, nodeCount * PAUSE_MS_PER_NODE);
      $("main").hidden = false;
      $("main").classList.remove("stale");
      setText($("#trouble"), "");
    }
  } catch (error) {
    ring = null; // The proxy may come back with another ring under the same version.
    showTrouble(error);
  }
  if (isDue) continue;
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, pause);
  });
}
