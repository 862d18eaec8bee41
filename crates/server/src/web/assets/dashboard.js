// The dashboard. It asks for the status every two seconds, and for the rest when that has changed.

import { drawChart } from "./chart.js";
import { btc, byId, count, date, element, write } from "./text.js";

const POLL_MS = 2000;
/** For the filters, which take every watched script to work out, and for changes that are no event. */
const RELOAD_MS = 60_000;
const PAGE = 10;

class Refused extends Error {}

async function get(path) {
  const headers = { authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(path, { headers, cache: "no-store" });
  if (response.status === 401) throw new Refused();
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { code: body.code });
  return body;
}

const number = (value) => value.toLocaleString("en");
const rate = (share) => (share > 0 ? `1 in ${number(Number((1 / share).toPrecision(2)))}` : "none");
const status = (name, text = name) => element("span", `status ${name}`, text);
const titled = (title, subtitle) =>
  element("div", "", element("bdi", "", title), element("div", "caption", element("bdi", "", subtitle ?? "")));

/** Fills the table of a section, unless it already shows the same, which keeps the focus. */
function fill(id, items, cellsOf) {
  const [table, shown] = [byId(id).querySelector("table"), JSON.stringify(items)];
  if (table.shown === shown) return;
  const headings = table.tHead.rows[0].cells;
  const cell = (content, column) => {
    const made = element("td", headings[column].className, content);
    made.dataset.heading = headings[column].textContent;
    return made;
  };
  table.tBodies[0].replaceChildren(...items.map((item, row) => element("tr", "", ...cellsOf(item, row).map(cell))));
  Object.assign(table, { shown, hidden: items.length === 0 });
}

/** A table that shows a list of the API a page at a time. Returns what reloads it. */
function paged(id, path, keyOf, cellsOf) {
  const [newer, older] = byId(id).querySelectorAll("nav button");
  const starts = [];
  let next;
  async function load() {
    const after = starts.length ? `&after=${starts.at(-1)}` : "";
    let items;
    try {
      items = await get(`${path}limit=${PAGE + 1}${after}`);
    } catch (error) {
      // The entry before this page is gone, so show the page that it was on.
      if (error.code === "store_unknown_cursor" && starts.pop()) return load();
      throw error;
    }
    next = items.length > PAGE ? keyOf(items[PAGE - 1]) : null;
    fill(id, items.slice(0, PAGE), cellsOf);
    // Unlike `disabled`, this lets a button keep the focus.
    [newer.ariaDisabled, older.ariaDisabled] = [!starts.length, !next];
    newer.parentElement.hidden = !starts.length && !next;
  }
  newer.addEventListener("click", () => starts.pop() && load().catch(fail));
  older.addEventListener("click", () => next && starts.at(-1) !== next && starts.push(next) && load().catch(fail));
  return load;
}

const loadInvoices = paged("invoices", "invoices?", ({ id }) => id, (invoice) => {
  const { id, order, label, late } = invoice;
  const paid = invoice.received_sat + invoice.pending_sat;
  const link = Object.assign(element("a", "", label ?? order ?? id), { href: `.${invoice.checkout_path}` });
  return [
    titled(link, order && `Order ${order}`),
    status(invoice.status, late ? "paid late" : invoice.status),
    date(invoice.created_at),
    paid ? btc(paid) : "",
    btc(invoice.amount_sat),
  ];
});

const loadHistory = paged("history", "history?all=true&", ({ txid }) => txid, (entry) => [
  titled(entry.label ?? (entry.net_sat < 0 ? "Sent" : "Received"), element("code", "id", entry.txid)),
  status(entry.status, entry.queued ? "queued" : entry.height ? count(entry.confirmations, "confirmation") : entry.status),
  entry.time ? date(entry.time) : "",
  `${entry.net_sat > 0 ? "+" : ""}${btc(entry.net_sat)}`,
]);

let charted;
async function loadBalance() {
  const { confirmed_sat, pending_sat, immature_sat } = await get("balance?all=true");
  write("confirmed", `${btc(confirmed_sat)} BTC`);
  write("unconfirmed", `${btc(pending_sat)} pending${immature_sat ? ` · ${btc(immature_sat)} immature` : ""}`);
  if (charted !== confirmed_sat + immature_sat) drawChart(await get("dashboard/balances"));
  charted = confirmed_sat + immature_sat;
}

async function loadFilters({ scan, observed_fp_rate: observed }) {
  const filters = scan === "compact" ? [] : (await get("dashboard/filters")).each;
  fill("filters", filters, (filter, row) => [
    `Filter ${row + 1}`,
    number(filter.elements),
    number(filter.hash_functions),
    count(filter.bytes, "byte"),
    rate(filter.expected_fp_rate),
  ]);
  const seen = observed === null ? "" : ` Of other people’s transactions, ${rate(observed)} matched in this run.`;
  byId("filters").querySelector(".note").textContent =
    filters.length ? `The rate is for one element in a fresh filter.${seen}` : "Peers are given no Bloom filter.";
}

function warn(...warnings) {
  const texts = warnings.filter(Boolean);
  if (byId("warnings").textContent === texts.join("")) return;
  byId("warnings").replaceChildren(...texts.map((text) => element("p", "notice", text)));
}

function showStatus(node) {
  write("network", node.network);
  const scanned = number(node.scanned_height);
  write("sync", node.synced ? `Synced to ${scanned}` : `Scanned ${scanned} of ${number(node.target_height)}`);
  byId("sync").className = `status ${node.synced ? "confirmed" : "pending"}`;
  warn(
    node.waiting && `Not synced: ${node.waiting}`,
    node.webhook_error && `The webhook is ${count(node.webhook_backlog, "event")} behind: ${node.webhook_error}`,
    node.restore_gap && `A restore from the descriptor alone needs --gap ${node.restore_gap}.`,
    node.pending_quota_full && "The quota of unconfirmed payments is full. More show once they are mined.",
  );
  fill("peers", node.peer_details, (peer) => [
    titled(peer.address, `${peer.named ? "Named" : "Discovered"}${peer.encrypted ? ", encrypted" : ""}`),
    peer.state,
    peer.user_agent,
    number(peer.height),
  ]);
}

function showLocked(isLocked) {
  [byId("locked").hidden, byId("dashboard").hidden] = [!isLocked, isLocked];
  if (isLocked) byId("token").focus();
}

function fail(error) {
  const isRefused = error instanceof Refused;
  if (isRefused) delete sessionStorage.token;
  byId("refused").hidden = !isRefused;
  showLocked(isRefused);
  write("sync", "Out of date");
  byId("sync").className = "status dropped";
  warn(`Cannot read from Bloomlight: ${error.message}`);
}

let loaded, timer;
let reloadDue = 0;
async function refresh() {
  const node = await get("dashboard/status");
  showStatus(node);
  const version = `${node.last_event} ${node.best_block} ${node.scanned_height}`;
  const isDue = Date.now() >= reloadDue;
  if (isDue || version !== loaded) await Promise.all([loadBalance(), loadInvoices(), loadHistory()]);
  loaded = version;
  showLocked(false);
  if (!isDue) return;
  await loadFilters(node);
  reloadDue = Date.now() + RELOAD_MS;
}

async function poll() {
  if (!sessionStorage.token) return showLocked(true);
  if (!document.hidden) await refresh().catch(fail);
  clearTimeout(timer);
  if (sessionStorage.token) timer = setTimeout(poll, POLL_MS);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  // No token has other characters, and a header could not carry them.
  sessionStorage.token = byId("token").value.trim().replace(/[^ -~]/g, "?");
  event.target.reset();
  poll();
});
byId("lock").addEventListener("click", () => {
  delete sessionStorage.token;
  location.reload();
});
poll();
