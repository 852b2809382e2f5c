// Changing the membership: a dry run shows what would move, and only that change can be confirmed.

import { call, get } from "./api.js";
import { $, html, nodeLabel } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { hasSeveral, pool } from "./pools.js";

const ROWS = 6;

const dialog = $("#change");
const form = dialog.querySelector("form");
const inputs = [...form.querySelectorAll("input")];

let change = null;
let rehearsed = null; // the body and ETag of the dry run that is on show
let latest = 0; // Answers to anything earlier, such as a form since edited, are dropped.

const pathOf = (name) => `nodes/${encodeURIComponent(name)}`;

$("#add").onclick = () =>
  propose({
    verb: "Add",
    title: "Add a node",
    about: "Its name, not its address, decides which keys it owns.",
    method: "POST",
    path: "nodes",
    hasForm: true,
  });

export function proposeDrain(name) {
  const about = "The node hands its keys over, and is then removed.";
  propose({ verb: "Drain", name, about, method: "POST", path: `${pathOf(name)}/drain` });
}

export function proposeCancelDrain(name) {
  const about = "The drain stops, and the node gets its keys back.";
  propose({ verb: "Keep", name, about, method: "DELETE", path: `${pathOf(name)}/drain` });
}

export function proposeRemove(name) {
  const about = "A cache leaves at once. A store that answers hands its keys over first.";
  propose({ verb: "Remove", name, about, method: "DELETE", path: pathOf(name) });
}

$("#cancel").onclick = () => dialog.close();
form.oninput = forget;
form.onsubmit = (event) => {
  event.preventDefault();
  attempt(rehearsed ? commit : rehearse);
};

function propose(proposed) {
  change = proposed;
  form.reset();
  forget();
  $("#change-title").textContent = change.title ?? `${change.verb} ${change.name}?`;
  $("#change-pool").textContent = hasSeveral ? `Pool ${pool}` : "";
  $("#change-about").textContent = change.about;
  const fieldset = form.querySelector("fieldset");
  fieldset.hidden = fieldset.disabled = !change.hasForm;
  dialog.showModal();
  if (!change.hasForm) attempt(rehearse);
}

function forget() {
  latest += 1;
  rehearsed = null;
  $("#preview").replaceChildren();
  $("#change-error").textContent = "";
  $("#confirm").textContent = "Preview";
  $("#confirm").disabled = false;
  $("#confirm").classList.remove("danger");
}

async function attempt(action) {
  const turn = latest;
  $("#confirm").disabled = true;
  try {
    await action(() => turn === latest);
    if (turn === latest) $("#confirm").disabled = false;
  } catch (error) {
    if (turn !== latest) return;
    forget();
    const isStale = error.status === 412;
    $("#change-error").textContent = isStale
      ? "The nodes have changed meanwhile, so nothing was done. This is what would move now."
      : error.message;
    if (isStale) attempt(rehearse);
  }
}

async function rehearse(isWanted) {
  const filled = inputs.map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value);
  const body = change.hasForm ? Object.fromEntries(filled) : undefined;
  const { method, path } = change;
  const before = await get("nodes");
  const query = { dry_run: true };
  const { answer, etag } = await call(method, path, { body, query, ifMatch: `"${before.version}"` });
  if (!isWanted()) return;
  rehearsed = { body, ifMatch: etag };
  $("#preview").replaceChildren(...preview(before.nodes, answer));
  $("#confirm").textContent = change.verb;
  $("#confirm").classList.toggle("danger", change.verb === "Remove");
}

async function commit(isWanted) {
  await call(change.method, change.path, rehearsed);
  if (isWanted()) dialog.close();
  document.dispatchEvent(new Event("membership"));
}

function preview(before, { moved, nodes, transition, keys_to_delete: doomed }) {
  const shares = new Map(before.map(({ name, share }) => [name, { name, was: share, is: 0 }]));
  for (const { name, share } of nodes) shares.set(name, { was: 0, ...shares.get(name), name, is: share });
  const size = ({ was, is }) => Math.abs(is - was);
  const changed = [...shares.values()].filter(size).sort((a, b) => size(b) - size(a));
  const rows = changed.slice(0, ROWS).map(({ name, was, is }) => {
    const shift = html("td", { class: "number" }, `${percent(was)} → ${percent(is)}`);
    return html("tr", {}, html("td", {}, nodeLabel(name)), shift);
  });
  const more = changed.length > ROWS ? `${count(changed.length - ROWS)} more shares change. ` : "";
  const loss = doomed ? ` ${count(doomed)} stored keys would be deleted.` : "";
  return [
    html("p", {}, html("strong", {}, percent(moved)), " of keys would change owner."),
    html("table", {}, ...rows),
    html("p", { class: "quiet" }, more, consequence(moved, nodes, transition), loss),
  ];
}

function consequence(moved, nodes, transition) {
  if (!nodes.length) return "No node would be left, so every request would get 503.";
  if (!moved) return "";
  const goesAtOnce = change.verb === "Remove" && !nodes.some(({ name }) => name === change.name);
  if (goesAtOnce || !transition?.warm) return "Their new owners would start without them.";
  const time = transition.seconds_left === null ? "" : `, for ${duration(transition.seconds_left)}`;
  return `New owners would get them from the previous ones${time}.`;
}
