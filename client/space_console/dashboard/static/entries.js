// The two panels that show entries: the query box, and the dead.

import { ask } from "./api.js";
import { $, agreed, counted, empty, h, onSubmit, show, table, toast, whole } from "./dom.js";

let type = null;
let deadFilter = "";
let deadAskedAt = null; // The count of dead entries when they were last listed.
let listed = null; // The list on show, with the request that gave it.
const turns = { results: 0, dead: 0 };

const value = ([style, text]) => h("span", { class: `value ${style}`, title: text.length > 40 ? text : "" }, text);

// Shows what `load` gives, unless a later load has begun. Says whether it got an answer from the space.
async function into(id, load, draw) {
  const turn = ++turns[id];
  $(id).setAttribute("aria-busy", true);
  const [reply, error] = await load().then((reply) => [reply], (error) => [null, error]);
  if (turn !== turns[id]) return true;
  $(id).removeAttribute("aria-busy");
  if (error) $(id).replaceChildren(h("pre", { class: "error", role: "alert" }, error.message));
  else draw(reply);
  return !error || error.status === 400;
}

// Called after each refresh, with the figures of the type on show, if there is one.
export function follow(figures) {
  if ((figures?.name ?? null) !== type) {
    type = figures?.name ?? null;
    deadFilter = $("dead-filter").value = $("query").value = "";
    deadAskedAt = listed = null;
    for (const id of Object.keys(turns)) {
      turns[id]++;
      $(id).replaceChildren();
      $(id).removeAttribute("aria-busy");
    }
    if (figures) runQuery();
  }
  // A filter may have to read every dead entry, so it runs only when asked to.
  if (figures && figures.dead !== deadAskedAt && !deadFilter && !$("dead").hasAttribute("aria-busy")) {
    deadAskedAt = figures.dead;
    listDead();
  }
}

function runQuery() {
  const request = { type, query: $("query").value, state: $("state").value }, began = performance.now();
  into("results", () => ask("query", request), ({ plan, columns, hidden_columns, rows, states, more }) => {
    const anyState = request.state === "any";
    const cells = rows.map((row, at) => [
      ...(anyState ? [[h("i", { class: `dot ${states[at]}` }), states[at]]] : []),
      ...row.map((cell) => cell && value(cell)),
    ]);
    const figures = [...columns.keys()].filter((at) => rows.some((row) => row[at]?.[0] === "number"));
    const found = more ? `The first ${rows.length} matches` : counted(rows.length, "match", "matches");
    const hidden = hidden_columns ? `, without ${counted(hidden_columns, "further field")}` : "";
    $("results").replaceChildren(
      h("div", { class: "plan" }, h("b", {}, request.state === "ready" ? "Plan" : "Plan if ready"), h("pre", {}, plan)),
      h("p", { class: "muted found" }, `${found}${hidden} · ${whole(performance.now() - began)} ms`),
      rows.length
        ? h("div", { class: "scroll" }, table([...(anyState ? ["State"] : []), ...columns], cells, figures.map((at) => at + anyState)))
        : "",
    );
  });
}

async function listDead() {
  const request = { type, query: deadFilter };
  const answered = await into("dead", () => ask("dead", request).catch(unlist), (reply) => {
    const { total, entries } = (listed = { ...reply, request });
    const opened = new Set([...$("dead").querySelectorAll("[open]")].map((row) => row.dataset.fingerprint));
    $("dead-card").classList.toggle("none", !total);
    $("dead-card").classList.toggle("filtered", Boolean(request.query));
    $("dead-summary").textContent = total > entries.length ? `the first ${entries.length} of ${whole(total)}` : total || "";
    $("revive-all").textContent = request.query ? "Revive matches" : "Revive all";
    $("clear-all").textContent = request.query ? "Clear matches" : "Clear all";
    const rows = entries.map((entry) => deadRow(entry, opened.has(entry.fingerprint)));
    show($("dead"), ...(rows.length ? rows : [empty(request.query ? "No dead entry matches." : "No entry is dead.")]));
  });
  if (!answered) deadAskedAt = null;

  function unlist(error) {
    $("dead-card").classList.add("none", "filtered");
    $("dead-summary").textContent = "";
    throw error;
  }
}

function deadRow({ fingerprint, fields, attempts, reason }, open) {
  const pairs = () => fields.map(([name, cell]) => h("span", { class: "field" }, h("span", { class: "muted" }, name), value(cell)));
  const button = (verb, style) => h("button", { class: style, "data-changes": "", "data-verb": verb }, verb);
  return h("details", { "data-fingerprint": fingerprint, ...(open && { open: "" }) },
    h("summary", {},
      h("span", { class: "gist" }, h("span", { class: "cause" }, reason.trim().split("\n").at(-1)), h("span", {}, pairs())),
      h("span", { class: "muted" }, counted(attempts, "attempt")), button("Revive", ""), button("Clear", "danger")),
    h("pre", { class: "traceback" }, reason),
    h("div", { class: "fields" }, pairs()));
}

async function act(verb, fingerprint = null) {
  const { request, total, has_id } = listed, entries = (count) => counted(count, "dead entry", "dead entries");
  const which = fingerprint
    ? `this dead entry${has_id ? "" : ", and any that is identical to it"}`
    : `every dead entry of ${request.type}${request.query && ` that matches ${request.query}`} (${whole(total)} when last counted)`;
  const warning = verb === "Clear" ? " This cannot be undone." : "";
  if ((warning || !fingerprint) && !(await agreed(`${verb} ${which}?${warning}`, verb))) return;
  try {
    const { count } = await ask(verb.toLowerCase(), { ...request, fingerprint });
    toast(`${verb === "Clear" ? "Cleared" : "Revived"} ${entries(count)}.`);
  } catch (error) {
    toast(error.message, true);
  }
  if (type !== null) listDead();
}

onSubmit("query-form", runQuery);
$("state").addEventListener("change", runQuery);
onSubmit("dead-form", () => {
  deadFilter = $("dead-filter").value.trim();
  listDead();
});
$("revive-all").addEventListener("click", () => listed && act("Revive"));
$("clear-all").addEventListener("click", () => listed && act("Clear"));
$("dead").addEventListener("click", ({ target }) => {
  if (target.dataset.verb) act(target.dataset.verb, target.closest("details").dataset.fingerprint);
});
