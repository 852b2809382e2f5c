// Calling the admin API. Paths are relative, so the page also works under a prefix.

import { $ } from "./dom.js";
import { pool } from "./pools.js";

const TOKEN = "ringproxy-token";
let asking = null;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function get(path, query = {}) {
  return (await call("GET", path, { query })).answer;
}

export async function getPools() {
  return (await send("GET", "pools")).answer.pools;
}

/** A call about the page's pool. Resolves to `{answer, etag}`. */
export function call(method, path, options = {}) {
  return send(method, path, { ...options, query: { ...options.query, pool } });
}

/** If the token is needed, it is asked for until it is right. */
async function send(method, path, { query = {}, body, ifMatch } = {}) {
  const search = new URLSearchParams(query).toString();
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const response = await fetch(search ? `${path}?${search}` : path, {
      method,
      body: body && JSON.stringify(body),
      headers: {
        ...(token && { Authorization: `Bearer ${token}` }),
        ...(body && { "Content-Type": "application/json" }),
        ...(ifMatch && { "If-Match": ifMatch }),
      },
      signal: AbortSignal.timeout(method === "GET" ? 10_000 : 60_000),
    }).catch(() => {
      throw new Refusal(0, "the proxy does not answer");
    });
    const answer = await response.json().catch(() => null);
    if (response.ok && answer) return { answer, etag: response.headers.get("ETag") };
    if (response.status !== 401) {
      throw new Refusal(response.status, answer?.detail ?? `unexpected answer (${response.status})`);
    }
    // Another call may have been given a new token while this one was on its way.
    if (token === sessionStorage.getItem(TOKEN)) await (asking ??= askForToken(token !== null));
  }
}

function askForToken(wasWrong) {
  const dialog = $("#login");
  $("#login-error").textContent = wasWrong ? "That is not the token." : "";
  dialog.showModal();
  dialog.onclose = () => asking && !dialog.open && dialog.showModal();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN, $("#token").value.trim());
      event.target.reset();
      asking = null;
      dialog.close();
      resolve();
    };
  });
}
