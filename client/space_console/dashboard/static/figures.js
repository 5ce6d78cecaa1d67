// Draws what `stats` says, for one type or for them all, and remembers it for the charts.

import { drawChart, HISTORY_SECONDS } from "./chart.js";
import { $, compact, counted, duration, empty, h, rate, show, size, table, whole } from "./dom.js";

const STATES = ["ready", "delayed", "held", "dead", "done"];
const SUMMED = [...STATES, "waiters", "written_per_second", "taken_per_second"];
const history = new Map(); // By a type's name; null stands for all types.

const capital = (word) => word[0].toUpperCase() + word.slice(1);
const linkTo = (name) => `#${new URLSearchParams({ type: name })}`;
const typeLink = (type) => h("a", { href: linkTo(type.name) }, type.name);
const count = (number, style = "") => h("span", { class: number ? style : "muted" }, whole(number));

function total(types) {
  const ages = types.map((type) => type.oldest_ready_seconds).filter((age) => age !== null);
  const sums = SUMMED.map((key) => [key, types.reduce((sum, type) => sum + type[key], 0)]);
  return { ...Object.fromEntries(sums), name: null, oldest_ready_seconds: ages.length ? Math.max(...ages) : null };
}

export function remember(stats) {
  const at = Date.now() / 1000;
  for (const type of [total(stats.types), ...stats.types]) {
    const { name, ready, delayed, held, dead, written_per_second: written, taken_per_second: taken } = type;
    if (!history.has(name)) history.set(name, []);
    history.get(name).push({ at, ready, delayed, held, dead, written, taken });
  }
  for (const [name, samples] of history) {
    while (samples.length && samples[0].at < at - HISTORY_SECONDS) samples.shift();
    if (!samples.length) history.delete(name);
  }
}

export const forget = () => history.clear();

export function drawFigures(stats, type) {
  const figures = type ?? total(stats.types);
  const samples = history.get(figures.name);
  drawHeader(stats);
  drawLinks(stats.types, type);
  drawTiles(figures);
  drawChart($("throughput"), samples, ["written", "taken"]);
  drawChart($("backlog"), samples, ["ready", "delayed", "held", "dead"]);
  if (type) drawType(type);
  else drawOverview(stats);
}

function drawHeader(stats) {
  const ceiling = stats.memory_ceiling ? ` of ${size(stats.memory_ceiling)}` : "";
  $("address").textContent = stats.address;
  $("totals").textContent = `${counted(stats.clients, "client")} · ${size(stats.memory_bytes)}${ceiling} in memory`;
  const full = stats.disk_full ? "disk" : ceiling && stats.memory_bytes >= stats.memory_ceiling && "memory";
  $("trouble").hidden = !full;
  if (full) $("trouble").textContent = `The space's ${full} is full, so writes are refused. Take or clear entries.`;
}

function drawLinks(types, current) {
  $("all-types").setAttribute("aria-current", !current);
  const links = types.map((type) =>
    h("a", { href: linkTo(type.name), title: type.name, "aria-current": type === current },
      h("span", { class: "name" }, type.name),
      type.paused && h("span", { class: "badge warning" }, "paused"),
      type.dead > 0 && h("i", { class: "dot dead", title: "It has dead entries" }),
      h("span", { class: "muted", title: "Ready entries" }, compact(type.ready))));
  show($("type-links"), ...links);
}

function drawTiles(figures) {
  const tile = (id, label, value, alarm = false) =>
    h("div", { id: `tile-${id}`, class: alarm ? "card tile alarm" : "card tile" },
      h("span", {}, STATES.includes(id) && h("i", { class: `dot ${id}` }), label), h("b", {}, value));
  const states = STATES.filter((state) => state !== "done" || figures.done);
  show(
    $("tiles"),
    ...states.map((state) => tile(state, capital(state), whole(figures[state]), state === "dead" && figures.dead > 0)),
    tile("oldest", "Oldest ready", duration(figures.oldest_ready_seconds)),
    tile("waiters", "Waiting calls", whole(figures.waiters)),
  );
}

function waiting(types, named) {
  const rows = types.flatMap((type) => type.waiting.map((group) => ({ type, ...group })));
  if (!rows.length) return empty("No call is waiting for an entry.");
  const cells = rows.sort((a, b) => b.waiters - a.waiters).slice(0, 100).map((row) =>
    [...(named ? [typeLink(row.type)] : []), h("code", {}, row.query), whole(row.waiters)]);
  return table([...(named ? ["Type"] : []), "Query", "Calls"], cells, [named ? 2 : 1]);
}

function drawType(type) {
  const chip = (name, value) => h("span", { class: "chip" }, h("span", { class: "muted" }, name), value);
  show($("waiting"), waiting([type], false));
  show(
    $("rules"),
    ...type.rules.map(([name, value]) => chip(name, value)),
    ...type.indexes.map((index) => chip("index", index)),
    chip("size", size(type.bytes)),
    ...(type.unreadable ? [chip("unreadable to a client", counted(type.unreadable, "time"))] : []),
  );
}

function drawOverview({ types, collections, collection_count, partitions = [] }) {
  const rows = types.map((type) => [
    [typeLink(type), type.paused && h("span", { class: "badge warning" }, "paused")],
    ...STATES.map((state) => count(type[state], state === "dead" ? "error" : "")),
    rate(type.written_per_second), rate(type.taken_per_second), duration(type.oldest_ready_seconds), count(type.waiters),
  ]);
  const headings = ["Type", ...STATES.map(capital), "Written/s", "Taken/s", "Oldest ready", "Waiting"];
  const none = empty("The space has no types yet. One appears here when a program first uses it.");
  show($("types"), rows.length ? table(headings, rows, [...headings.keys()].slice(1)) : none);
  show($("all-waiting"), waiting(types, true));

  const cut = collection_count > collections.length ? `: the ${collections.length} longest of ${whole(collection_count)}` : "";
  $("collections-title").textContent = `Collections${cut}`;
  showIfAny("collections", ["Name", "Kind", "Length", "Waiting", "Expires in"], [2, 3, 4], collections.map((each) =>
    [each.name, each.kind?.replace("_", " ") ?? "–", count(each.length), count(each.waiters), duration(each.ttl)]));
  showIfAny("partitions", ["Partition", "Owner", "Entries", "Memory"], [2, 3], partitions.map((each, number) =>
    [number, each.owner, count(each.entries), size(each.memory_bytes)]));
}

function showIfAny(id, headings, figures, rows) {
  $(id).parentElement.hidden = !rows.length;
  show($(id), table(headings, rows, figures));
}
