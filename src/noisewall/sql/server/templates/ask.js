// All text reaches the page as text nodes, so none of it can become markup.
"use strict";

const MOST_ROWS = 2000;
const ENTRIES_AT_A_TIME = 10;
const VALUES_SHOWN = 8;
const BOUNDS = ["max_rows", "max_groups", "max_rows_per_group"];
const KEYWORDS = new RegExp(
  "^(all|and|any|as|asc|at|between|by|case|check|column|default|desc|distinct|else|end|false|for|" +
  "from|full|group|having|in|is|join|left|like|limit|not|null|offset|on|or|order|right|select|" +
  "table|then|to|true|union|using|when|where|window|with)$", "i");
const NO_REPLY =
  "The server did not reply. If it had charged you, your history will show that, and the same " +
  "request will not be charged again.";

const byId = (id) => document.getElementById(id);
const state = {
  token: "",
  account: null,
  entries: [],
  listed: ENTRIES_AT_A_TIME,
  shown: null, // the answer on the page: its id, its query, and its request if that is known
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Words

const digits = (value, most) => value.toLocaleString("en", { maximumSignificantDigits: most });
const percent = (share) => `${digits(100 * share, 3)}%`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
const when = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

function plain(value) {
  if (value === null) return "\u2013";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Math.abs(value) < 1e6 ? Number(value.toPrecision(6)) : Math.round(value));
}

// Digits far below the width of an interval are only noise.
function estimate(value, width) {
  if (value === null) return "\u2013";
  const places = width > 0 ? 2 - Math.floor(Math.log10(width)) : 6;
  return value.toLocaleString("en", { maximumFractionDigits: Math.min(Math.max(places, 0), 20) });
}

function cost(loss, share) {
  const units = ["rho", "epsilon", "delta"].filter((unit) => loss[unit]);
  const amounts = units.map((unit) => `${unit} = ${plain(loss[unit])}`).join(" and ");
  return share ? `${percent(share)} of your allowance (${amounts})` : amounts || "nothing";
}

function inSql(name) {
  const isPlain = /^[a-z_]\w*$/i.test(name) && !KEYWORDS.test(name);
  return isPlain ? name : `"${name.replaceAll('"', '""')}"`;
}

// The server

async function request(route, body) {
  const headers = { Authorization: `Bearer ${state.token}`, "Content-Type": "application/json" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`api/${route}`, options).catch(() => null);
  if (response?.ok) return response;
  throw new Error((await response?.json().catch(() => null))?.error ?? NO_REPLY);
}

const call = async (route, body) => (await request(route, body)).json();

// One action runs at a time, so a double click sends one request.
function action(work) {
  return async (event) => {
    event.preventDefault();
    if (document.body.ariaBusy === "true" || event.detail > 1) return;
    document.body.ariaBusy = "true";
    byId("error").hidden = true;
    try {
      await work(event);
    } catch (error) {
      byId("error").textContent = sentence(error.message);
      byId("error").hidden = false;
      byId("error").scrollIntoView({ block: "nearest" });
    }
    document.body.ariaBusy = "false";
  };
}

// The allowance, the tables and the history

async function refresh() {
  const [account, { entries }] = await Promise.all([call("account"), call("history")]);
  Object.assign(state, { account, entries });
  const { allowance, left } = account.additive;
  const share = allowance ? left / allowance : 0;
  byId("meter").value = share;
  byId("left").textContent = `${percent(share < 1 ? Math.min(share, 0.999) : 1)} left`;
  byId("account").textContent =
    `You have ${account.unit} = ${plain(account.left)} left of ${plain(account.allowance)}.`;
  showHistory();
}

function facts(column) {
  if ("low" in column || "high" in column) {
    return `${column.type}, ${plain(column.low ?? "any")} to ${plain(column.high ?? "any")}`;
  }
  const few = column.values?.length <= VALUES_SHOWN;
  return few ? column.values.map(plain).join(", ") : column.type;
}

function nameButton(name) {
  const onclick = () => {
    const box = byId("sql");
    box.setRangeText(inSql(name), box.selectionStart, box.selectionEnd, "end");
    box.focus();
  };
  return element("button", { className: "link", onclick }, element("code", {}, name));
}

function columnItem(column) {
  const item = element("li", {}, nameButton(column.name));
  if (!(column.values?.length > VALUES_SHOWN)) {
    item.append(element("small", {}, facts(column)));
    return item;
  }
  const [values, sought] = [column.values.map(plain).join(", "), byId("find-column").value];
  const open = Boolean(sought) && values.toLowerCase().includes(sought.toLowerCase());
  const summary = element("summary", {}, `${column.values.length} values`);
  item.append(element("details", { className: "hint", open }, summary, values));
  return item;
}

function showTables() {
  const sought = byId("find-column").value.toLowerCase();
  const matches = (column) =>
    [column.name, ...(column.values ?? [])].join("\n").toLowerCase().includes(sought);
  const parts = state.account.tables.flatMap(({ name, key, columns }) => {
    if (!columns.some(matches)) return [];
    const note = key ? [element("small", {}, `Each ${key} may have several rows.`)] : [];
    const list = element("ul", {}, ...columns.filter(matches).map(columnItem));
    return [element("h3", {}, "Table ", nameButton(name)), ...note, list];
  });
  byId("columns").replaceChildren(...(parts.length ? parts : ["No column matches."]));
}

function showExamples() {
  const { columns } = state.account.tables[0];
  const group = columns.find((column) => column.values?.length > 1);
  const spread = (column) => column.high - column.low || 0;
  const number = columns.filter(spread).sort((a, b) => spread(b) - spread(a))[0];
  const by = (aggregate) =>
    `SELECT ${inSql(group.name)}, ${aggregate}\nFROM data\nGROUP BY ${inSql(group.name)}`;
  const examples = [
    ["Count all rows", "SELECT COUNT(*) AS n FROM data"],
    group && [`Count by ${group.name}`, by("COUNT(*) AS n")],
    group && number &&
      [`Average ${number.name} by ${group.name}`, by(`AVG(${inSql(number.name)}) AS mean`)],
  ];
  const button = ([label, sql]) =>
    element("button", { type: "button", className: "link", onclick: () => edit({ sql }) }, label);
  byId("examples").replaceChildren("Examples:", ...examples.filter(Boolean).map(button));
}

function historyItem(entry) {
  const again = () => edit(entry.request ?? { sql: entry.query });
  const [title, label, work] = {
    answered: [`Answer ${entry.id}`, "Open", () => reopen(entry)],
    unfinished: entry.request
      ? ["Paid for, but not finished", "Finish", () => finish(entry)]
      : ["Paid for, but not finished: run it again with the same spending", "Edit", again],
    missing: ["The answer is not kept here", "Edit", again],
  }[entry.status];
  const about = [title, when(entry.time), cost(entry, entry.share)].join(" \u00b7 ");
  const ariaLabel = entry.id ? `Open answer ${entry.id}` : `${label}: ${entry.query}`;
  return element("li", {},
    element("div", {}, element("code", {}, entry.query), element("small", {}, about)),
    element("button", { className: "quiet", ariaLabel, onclick: action(work) }, label));
}

function showHistory() {
  const sought = byId("find-query").value.toLowerCase();
  const found = state.entries.filter((entry) => entry.query.toLowerCase().includes(sought));
  byId("history").replaceChildren(...found.slice(0, state.listed).map(historyItem));
  byId("more").hidden = found.length <= state.listed;
  byId("find-query").hidden = !state.entries.length;
  const empty = sought ? "No query matches." : "Your answers will be kept here. Only you see them.";
  byId("history-note").textContent = found.length ? "" : empty;
}

// Results

function announce(text, isStored = false) {
  byId("status").textContent = text;
  byId("status").className = isStored ? "stored" : "";
}

// Each column has a name, a function that gives a row's text, and perhaps the mark `isText`.
function showResult(title, query, columns, rows, notes) {
  const cell = (tag, column, text) =>
    element(tag, { className: column.isText ? "words" : "number" }, text);
  const line = (row, n) => element("tr", {}, ...columns.map((c) => cell("td", c, c.text(row, n))));
  byId("answer").replaceChildren(
    element("thead", {}, element("tr", {}, ...columns.map((c) => cell("th", c, c.name)))),
    element("tbody", {}, ...rows.slice(0, MOST_ROWS).map(line)));
  if (rows.length > MOST_ROWS) {
    notes = [`Only the first ${MOST_ROWS} rows are shown. A download has them all.`, ...notes];
  }
  byId("notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  byId("result-title").textContent = title;
  byId("asked").textContent = query;
  byId("actions").hidden = !state.shown?.id;
  byId("result").hidden = false;
  byId("result-title").focus({ preventScroll: true });
  byId("status").scrollIntoView({ block: "nearest" });
  byId("result").scrollIntoView({ block: "nearest" });
}

const refusal = (notes) => notes.find((note) => note.startsWith("The ledger would refuse"));

function showPreview({ privacy, notes, share }) {
  state.shown = null;
  const price = `Running this would cost ${cost(privacy, share)}.`;
  if (privacy.repeat) announce("You have this answer already, so running it is free.", true);
  else announce(`${price} ${refusal(notes) ?? "Nothing was spent."}`, Boolean(refusal(notes)));
  const margin = (row) =>
    row.margin === null ? "depends on the records" : `\u00b1 ${digits(row.margin, 3)}`;
  const columns = [
    { name: "what is measured", isText: true, text: (row) => row.of },
    { name: "noise, 9 times in 10", text: margin },
  ];
  const hints = [
    "Each group gets this much noise, so large groups are more accurate than small ones.",
    ...(privacy.measurements.some((row) => row.of.startsWith("centred"))
      ? ["The noise in an average is about that in its sum, divided by the size of the group."]
      : []),
  ];
  const others = notes.filter((note) => note !== refusal(notes));
  showResult("Preview", privacy.query, columns, privacy.measurements, [...hints, ...others]);
}

function answerColumns({ columns, checks = [] }) {
  const hasInterval = (name) => ["low", "high"].every((end) => columns.includes(`${name}_${end}`));
  const isEnd = (name) => /_(low|high)$/.test(name) && hasInterval(name.replace(/_[a-z]+$/, ""));
  return columns.filter((name) => !isEnd(name)).flatMap((name) => {
    if (!hasInterval(name)) return [{ name, isText: true, text: (row) => plain(row[name]) }];
    const ends = (row) => [row[`${name}_low`], row[`${name}_high`]];
    const width = (row) => (ends(row).includes(null) ? 0 : ends(row)[1] - ends(row)[0]);
    const rounded = (row, value) => estimate(value, width(row));
    const range = (row) =>
      ends(row).map((end) => (end === null ? "any" : rounded(row, end))).join(" to ");
    const own = checks.filter((check) => check.column === name);
    return [
      { name, text: (row) => rounded(row, row[name]) },
      { name: `likely range of ${name}`, text: range },
      ...(own.length ? [
        { name: `synthetic ${name}`, text: (row, n) => rounded(row, own[n].synthetic) },
        { name: "verdict", isText: true, text: (row, n) => own[n].verdict },
      ] : []),
    ];
  });
}

function showAnswer(answer) {
  const { id, privacy, rows, notes } = answer;
  const entry = id && state.entries.find((own) => own.id === id);
  state.shown = { id, query: privacy.query, request: entry?.request };
  if (privacy.repeat) {
    const time = when(privacy.answered);
    announce(`This is your stored answer from ${time}. It cost nothing this time.`, true);
  } else {
    announce(`This new answer cost ${cost(privacy, entry?.share)}.`);
  }
  byId("fresh").hidden = !state.shown.request;
  const size = rows.length === 1 ? "1 row" : `${rows.length.toLocaleString("en")} rows`;
  const hint = `The answer has ${size}. Its numbers have random noise: a likely range holds ` +
    "the value without noise 9 times in 10.";
  const others = notes.filter((note) => !note.includes("stored answer"));
  const title = id ? `Answer ${id}` : "Answer";
  showResult(title, privacy.query, answerColumns(answer), rows, [hint, ...others]);
}

// What the analyst does

async function signIn() {
  state.token = byId("token").value.replace(/[^!-~]/g, "");
  await refresh();
  const { name, analyst, synthetic, tables } = state.account;
  byId("token").value = "";
  byId("title").textContent = `Ask about ${name}`;
  byId("analyst").textContent = analyst;
  byId("checking").hidden = !synthetic;
  byId("bounds").hidden = !tables[0].key;
  showTables();
  showExamples();
  byId("sign-in").hidden = true;
  byId("desk").hidden = byId("signed-in").hidden = false;
  byId("ask").after(byId("error"));
  byId("sql").focus();
}

function question() {
  let [unit, amount] = [byId("unit").value, byId("amount").valueAsNumber];
  if (unit === "percent") {
    const { additive } = state.account;
    if (!additive.allowance) throw new Error("You have no allowance.\nAsk the steward for one.");
    [unit, amount] = [additive.unit, Number(((additive.allowance * amount) / 100).toPrecision(12))];
  }
  if (!(amount > 0)) throw new Error("An answer cannot be had for nothing.\nSpend more than 0.");
  const bounds = BOUNDS.filter((id) => byId(id).value).map((id) => [id, byId(id).valueAsNumber]);
  return { sql: byId("sql").value, [unit]: amount, ...Object.fromEntries(bounds) };
}

function edit(asked) {
  byId("sql").value = asked.sql;
  const unit = ["rho", "epsilon"].find((name) => asked[name]);
  if (unit) {
    [byId("unit").value, byId("amount").value] = [unit, asked[unit]];
    for (const id of BOUNDS) byId(id).value = asked[id] ?? "";
    byId("bounds").open = BOUNDS.some((id) => asked[id]);
  }
  byId("sql").focus();
}

// What is on the page is cleared first, so that it is never taken for the new result.
async function awaited(route, body) {
  byId("result").hidden = true;
  announce("Working\u2026");
  try {
    return await call(route, body);
  } finally {
    announce("");
  }
}

async function pay(route, body) {
  const update = () => refresh().catch(() => null); // A paid answer is shown even if this fails.
  showAnswer(await awaited(route, body).finally(update));
}

async function ask({ submitter }) {
  if (submitter.id === "run") return pay("query", question());
  if (submitter.id === "dry-run") {
    return showPreview(await awaited("query", { ...question(), dry_run: true }));
  }
  const relative = Number(byId("percent").value) / 100;
  const absolute = Number(byId("absolute").value);
  return pay("check", { ...question(), relative, absolute });
}

async function finish(entry) {
  const before = state.account;
  await pay("query", entry.request);
  if (state.account !== before && state.account.spent <= before.spent) {
    announce("This answer was paid for earlier, so it cost nothing now.");
  }
}

async function reopen(entry) {
  showAnswer(await awaited(`history/${entry.id}`));
}

// With `replaces`, the server makes one charge however often this is sent.
const freshRequest = () => ({ ...state.shown.request, fresh: true, replaces: state.shown.id });

async function offerFresh() {
  const { privacy, notes, share } = await call("query", { ...freshRequest(), dry_run: true });
  if (privacy.repeat) {
    throw new Error("You already have a newer answer to this query.\nOpen it from your history.");
  }
  if (refusal(notes)) throw new Error(refusal(notes));
  byId("confirm-cost").textContent = `It costs ${cost(privacy, share)}.`;
  byId("confirm").showModal();
}

async function buyFresh() {
  byId("confirm").close();
  await pay("query", freshRequest());
}

async function download({ target }) {
  const [id, format] = [state.shown.id, target.dataset.format];
  const file = await (await request(`history/${id}/download?format=${format}`)).blob();
  const href = URL.createObjectURL(file);
  element("a", { href, download: `answer-${id}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

byId("sign-in").onsubmit = action(signIn);
byId("sign-out").onclick = () => location.replace(location.pathname);
byId("ask").onsubmit = action(ask);
byId("edit").onclick = () => edit(state.shown.request ?? { sql: state.shown.query });
byId("fresh").onclick = action(offerFresh);
byId("buy").onclick = action(buyFresh);
byId("cancel").onclick = () => byId("confirm").close();
byId("find-column").oninput = showTables;
byId("find-query").oninput = showHistory;
byId("more").onclick = () => {
  state.listed += 5 * ENTRIES_AT_A_TIME;
  showHistory();
};
for (const button of document.querySelectorAll("[data-format]")) button.onclick = action(download);
