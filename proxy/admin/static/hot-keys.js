// The busiest keys. Picking one locates it.

import { $, html, nodeLabel, paint, setText } from "./dom.js";
import { count } from "./format.js";
import { locateKey } from "./locate.js";

const ROWS = 10;

export function showHotKeys(keys) {
  const body = $("#hot-keys tbody");
  if (body.querySelector(":active")) return; // Replacing a button that is pressed loses the click.
  const focusedKey = body.querySelector(":focus")?.textContent;
  body.replaceChildren(...keys.slice(0, ROWS).map((hot) => row(hot, keys[0].requests)));
  const buttons = [...body.querySelectorAll("button")];
  buttons.find((button) => button.textContent === focusedKey)?.focus({ preventScroll: true });
  setText($("#no-keys"), keys.length ? "" : "No requests in the last minute.");
}

function row({ key, node, requests }, most) {
  const button = html("button", { class: "key clip", title: key }, key);
  button.onclick = () => locateKey(key);
  const bar = paint(html("div", { class: "bar" }), node);
  bar.style.setProperty("--value", requests / most);
  return html(
    "tr",
    {},
    html("td", {}, button),
    html("td", {}, nodeLabel(node)),
    html("td", {}, bar),
    html("td", { class: "number" }, count(requests)),
  );
}
