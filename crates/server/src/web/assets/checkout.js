// The checkout page. The server sends the whole invoice at each change.

import { btc, byId, count, write } from "./text.js";

const RETRY_MS = 3000;

let invoice, deadline, source, retry;
let isLive = false;

const short = (sat) => btc(sat).replace(/\.?0+$/, "");
const money = (sat) => `${short(sat)} BTC`;
const secondsLeft = () => Math.max(0, Math.ceil((deadline - Date.now()) / 1000));

function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours >= 48) return count(Math.floor(hours / 24), "day");
  return hours > 0 ? `${hours} h ${minutes} min` : `${minutes}:${String(seconds % 60).padStart(2, "0")}`;
}

/** The state's name, its headline, and what the payer should know. */
function describe() {
  const { status, request, loss, amount_sat: amount, paid_sat: paid, confirmations } = invoice;
  const surplus = paid > amount ? ` You sent ${money(paid - amount)} more than was asked.` : "";
  if (status === "settled") return [status, "Paid", `The payment is confirmed. Thank you.${surplus}`];
  if (status === "processing") {
    const progress = confirmations ? `It has ${count(confirmations, "confirmation")} so far` : "It is waiting to be confirmed";
    return [status, "Payment received", `${progress}. You can close this page.${surplus}`];
  }
  if (status === "expired") {
    const arrived = invoice.late ? `${money(paid)} arrived, but not in time` : `Only ${money(paid)} arrived`;
    return [status, "Expired", paid ? `${arrived}. Please contact the shop.` : "Do not pay this invoice. Ask the shop for a new one."];
  }
  if (!secondsLeft()) return ["closing", "Time is up", "Send nothing more. Checking whether a payment arrived in time."];
  if (!request || !isLive) return ["closing", "Checking for payments", "If you have paid, do not pay again. If not, please wait."];
  const rest = `Please send ${money(request.amount_sat)}`;
  if (loss === "dropped") {
    return [status, "A payment is missing", `It may still confirm, so check your wallet first. Only if it was cancelled there, send ${money(request.amount_sat)}.`];
  }
  if (loss === "cancelled") return [status, "A payment was cancelled", `It no longer counts. ${rest}.`];
  return paid ? [status, "Partly paid", `${money(paid)} has arrived. ${rest} more.`] : [status, "Waiting for payment", ""];
}

function showState() {
  if (!invoice) return;
  const [state, headline, detail] = describe();
  byId("checkout").dataset.state = state;
  byId("state").hidden = false;
  byId("request").hidden = state !== "new";
  write("headline", headline);
  write("detail", detail);
  write("time-left", clock(secondsLeft()));
  document.title = `${headline} · ${money(invoice.amount_sat)}`;
}

function show(news) {
  isLive = true;
  invoice = news;
  deadline = Date.now() + 1000 * news.seconds_left;
  write("label", news.label ?? "Pay with Bitcoin");
  write("amount", money(news.amount_sat));
  write("network", `${news.network} coins only`);
  byId("network").hidden = news.network === "mainnet";
  if (news.request) {
    const { amount_sat, uri, qr } = news.request;
    write("due", short(amount_sat));
    write("address", news.address);
    byId("open").href = uri;
    // A scanner needs a margin of four modules.
    byId("qr").setAttribute("viewBox", `-4 -4 ${qr.width + 8} ${qr.width + 8}`);
    byId("modules").setAttribute("d", qr.path);
  }
  showState();
}

function connect() {
  clearTimeout(retry);
  source?.close();
  isLive = false;
  showState();
  // A browser allows a site only six connections, so a hidden tab gives its own up.
  if (document.hidden && invoice) return;
  source = new EventSource(`${location.pathname}/events`);
  source.onmessage = ({ data }) => {
    byId("offline").hidden = true;
    show(JSON.parse(data));
  };
  // A browser would not try again by itself after a proxy's error page.
  source.onerror = () => {
    source.close();
    isLive = false;
    showState();
    byId("offline").hidden = false;
    retry = setTimeout(connect, RETRY_MS);
    // A stream does not say why it failed. If the invoice is gone, the server has a page for that.
    fetch(location.pathname, { method: "HEAD" }).then(({ status }) => status === 404 && location.reload(), () => {});
  };
}

async function copy({ currentTarget: button }) {
  const field = byId(button.dataset.copies);
  // Only HTTPS and localhost have the clipboard API.
  const written = await navigator.clipboard?.writeText(field.textContent).then(() => true, () => false);
  if (!written) getSelection().selectAllChildren(field);
  button.textContent = written || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const button of document.querySelectorAll("[data-copies]")) button.addEventListener("click", copy);
document.addEventListener("visibilitychange", connect);
setInterval(showState, 250);
connect();
