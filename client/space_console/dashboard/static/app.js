// Asks for the figures every second, and decides which screen is on show.

import { ask, token } from "./api.js";
import { $, onSubmit, toast } from "./dom.js";
import { follow } from "./entries.js";
import { drawFigures, forget, remember } from "./figures.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 8000;

let stats = null;
let statsAt = null;
let timer;
let turn = 0;

const linked = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const chosenType = () => stats.types.find((type) => type.name === linked("type"));

function draw() {
  if (linked("key")) {
    token.set(linked("key"));
    const type = linked("type");
    history.replaceState(null, "", location.pathname + (type ? `#${new URLSearchParams({ type })}` : ""));
    refresh();
  }
  if (!stats) return;
  const type = chosenType();
  document.title = type ? `${type.name} · spacegrid` : "spacegrid";
  document.body.classList.toggle("read-only", stats.read_only);
  $("title").textContent = type?.name ?? "Overview";
  $("pause").textContent = pausesItself(type) ? "Resume" : "Pause";
  const by = type?.paused_by.filter((name) => name !== type.name) ?? [];
  $("paused").textContent = `Paused${by.length ? ` by ${by.join(", ")}` : ""}: nothing is handed out`;
  $("read-only").hidden = !stats.read_only;
  $("paused").hidden = !type?.paused;
  $("detail").hidden = $("pause").hidden = !type;
  $("overview").hidden = Boolean(type);
  drawFigures(stats, type);
  follow(type);
}

// A base's pause holds its subclasses too, and is ended on the base's page.
function pausesItself(type) {
  return type?.paused_by.includes(type.name);
}

function enter(state) {
  const [words, style] = { live: ["Live", "good"], away: ["Away", "bad"], locked: ["Locked", ""] }[state];
  document.body.classList.toggle("away", state === "away");
  if ($("link").textContent !== words) Object.assign($("link"), { textContent: words, className: `badge ${style}` });
  $("away").hidden = state !== "away";
  $("sign-in").hidden = state !== "locked";
  $("sign-out").hidden = state === "locked" || !token.get();
  $("board").hidden = !stats;
}

function lock() {
  $("sign-in-error").textContent = token.get() ? "The space refused that token." : "";
  token.set("");
  stats = statsAt = null;
  forget();
  follow(undefined);
  $("address").textContent = $("totals").textContent = "";
  $("read-only").hidden = $("trouble").hidden = true;
  enter("locked");
  $("token").focus();
}

function sayAway(error) {
  const slow = error.name === "TimeoutError";
  const since = statsAt ? ` The figures are from ${statsAt.toLocaleTimeString()}.` : "";
  $("away-title").textContent = `${error.status || slow ? "The space is away." : "“space ui” has stopped."}${since} Trying again…`;
  $("away-cause").textContent = error.status ? error.message : slow ? `No answer within ${PATIENCE_MS / 1000} seconds.` : "";
  enter("away");
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const [reply, error] = await ask("stats", {}, AbortSignal.timeout(PATIENCE_MS)).then((reply) => [reply], (error) => [null, error]);
  if (mine !== turn) return;
  if (error?.status === 401) return lock();
  timer = setTimeout(refresh, REFRESH_MS);
  if (error) return sayAway(error);
  [stats, statsAt] = [reply, new Date()];
  remember(stats);
  enter("live");
  draw();
}

onSubmit("sign-in", () => {
  token.set($("token").value.trim());
  $("token").value = "";
  refresh();
});
$("sign-out").addEventListener("click", () => {
  token.set("");
  location.reload();
});
$("pause").addEventListener("click", async () => {
  const type = chosenType();
  await ask(pausesItself(type) ? "resume" : "pause", { type: type.name }).catch((error) => toast(error.message, true));
  refresh();
});
addEventListener("hashchange", draw);
addEventListener("resize", draw);
if (linked("key")) draw();
else refresh();
