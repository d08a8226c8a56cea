// All text reaches the page through textContent, so none of it can become markup.
"use strict";

const MOST_ROWS = 2000;
const byId = (id) => document.getElementById(id);
let token = "";

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function shown(value) {
  if (value === null) return "\u2013";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Math.abs(value) < 1e6 ? Number(value.toPrecision(6)) : Math.round(value));
}

function show(notes, header, rows) {
  if (rows.length > MOST_ROWS) notes = [...notes, `Only the first ${MOST_ROWS} rows are shown.`];
  byId("notes").replaceChildren(...notes.map((note) => element("li", note)));
  const table = byId("answer");
  table.replaceChildren();
  table.insertRow().append(...header.map((name) => element("th", name)));
  for (const row of rows.slice(0, MOST_ROWS)) {
    table.insertRow().append(...row.map((value) => element("td", shown(value))));
  }
}

async function call(route, body) {
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

function described(table, column) {
  const range = "low" in column || "high" in column;
  const values = range ? [`${column.low ?? "any"} to ${column.high ?? "any"}`] : column.values;
  return `${table.name}.${column.name}: ${[column.type, ...(values ?? []).map(shown)].join(", ")}`;
}

async function showAccount() {
  const account = await call("account");
  byId("account").textContent =
    `${account.analyst}, you have ${account.unit} = ${shown(account.left)} left of ` +
    `${shown(account.allowance)} for ${account.name}.`;
  const columns = account.tables.flatMap((table) => table.columns.map((c) => described(table, c)));
  byId("columns").replaceChildren(...columns.map((text) => element("li", text)));
  return account;
}

async function signIn() {
  token = byId("token").value.trim();
  const account = await showAccount();
  byId("unit").value = account.unit;
  byId("amount").value = Number((account.allowance / 100).toPrecision(1));
  byId("checking").hidden = !account.synthetic;
  byId("sign-in").hidden = true;
  byId("ask").hidden = false;
}

function cost(privacy) {
  if (privacy.repeat) return "nothing, as it is a repeat";
  const units = ["rho", "epsilon", "delta"].filter((unit) => privacy[unit]);
  return units.map((unit) => `${unit} = ${shown(privacy[unit])}`).join(" and ");
}

function showDryRun({ privacy, notes }) {
  show(
    [`The answer would cost ${cost(privacy)}.`, ...notes],
    ["measurement", "noise", "within, 9 times in 10"],
    privacy.measurements.map((entry) => [entry.of, entry.noise, entry.margin]),
  );
}

function showAnswer({ columns, rows, privacy, notes, checks = [] }) {
  const cells = rows.map((row) => columns.map((name) => row[name]));
  for (const check of checks) cells[check.row].push(check.synthetic, check.verdict);
  const checked = checks.filter((check) => check.row === 0).map((check) => check.column);
  show(
    [`The answer cost ${cost(privacy)}. Intervals hold 9 times in 10.`, ...notes],
    [...columns, ...checked.flatMap((name) => [`synthetic ${name}`, "verdict"])],
    cells,
  );
}

async function ask(event) {
  const body = { sql: byId("sql").value, [byId("unit").value]: byId("amount").valueAsNumber };
  if (event.submitter.id === "dry-run") {
    showDryRun(await call("query", { ...body, dry_run: true }));
  } else if (event.submitter.id === "check") {
    const relative = Number(byId("percent").value) / 100;
    showAnswer(await call("check", { ...body, relative, absolute: Number(byId("absolute").value) }));
  } else {
    showAnswer(await call("query", body));
  }
  await showAccount();
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", async (event) => {
    event.preventDefault();
    if (document.body.ariaBusy === "true") return;
    document.body.ariaBusy = "true";
    byId("error").hidden = true;
    show([], [], []);
    try {
      await action(event);
    } catch (error) {
      byId("error").textContent = error.message;
      byId("error").hidden = false;
    }
    document.body.ariaBusy = "false";
  });
}

onSubmit("sign-in", signIn);
onSubmit("ask", ask);
