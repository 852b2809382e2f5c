// Which pool the page is about, and the links to the others. A link loads the page afresh, so
// nothing that was read from one pool can be shown under another's name.

import { $, html, setText } from "./dom.js";

const list = $("#pools");
const links = new Map();

/** Once chosen it never changes, so a change cannot go to a pool other than the one on show. */
export let pool = new URLSearchParams(location.search).get("pool") || null;
export let hasSeveral = false;

export class NoSuchPool extends Error {}

/** Takes the answer of `GET /pools`. Throws if the page's pool is not among them. */
export function showPools(pools) {
  const names = pools.map(({ name }) => name);
  pool ??= names.includes("default") ? "default" : names[0];
  hasSeveral = names.length > 1;
  const exists = names.includes(pool);
  if (hasSeveral) keepInUrl();
  document.title = hasSeveral ? `${pool} · ringproxy` : "ringproxy";
  list.hidden = exists && !hasSeveral;

  // Links are updated in place, so that focus and clicks survive a refresh.
  const isNewList = names.join() !== [...links.keys()].join();
  if (isNewList) {
    links.clear();
    for (const name of names) links.set(name, new Link(name));
    list.replaceChildren(...[...links.values()].map(({ element }) => element));
  }
  for (const status of pools) links.get(status.name).update(status);
  if (!exists) {
    throw new NoSuchPool(`There is no pool named “${pool}”. It may have been removed. Choose one above.`);
  }
  if (isNewList) links.get(pool).element.scrollIntoView({ block: "nearest" });
}

function keepInUrl() {
  const url = new URL(location);
  if (url.searchParams.get("pool") === pool) return;
  url.searchParams.set("pool", pool);
  history.replaceState(null, "", url);
}

function toneOf({ nodes, serving, reason }) {
  if (reason) return "bad";
  return serving < nodes ? "warn" : "good";
}

class Link {
  health = html("span", {});

  constructor(name) {
    const href = `?${new URLSearchParams({ pool: name })}`;
    this.element = html("a", { href }, html("b", { class: "clip" }, name), " ", this.health);
    if (name === pool) this.element.setAttribute("aria-current", "page");
  }

  update(status) {
    const { name, backend, nodes, serving, transition, reason } = status;
    const brief = nodes ? `${serving}/${nodes}` : "no nodes";
    setText(this.health, `●\u00a0${brief}${transition ? ", moving" : ""}`);
    this.health.className = toneOf(status);
    this.element.title = `${name} (${backend}): ${reason ?? `${serving} of ${nodes} nodes serving`}`;
  }
}
