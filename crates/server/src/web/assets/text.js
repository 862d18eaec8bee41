// What both pages need to put values into words, and words into the page.

export const byId = (id) => document.getElementById(id);

/** Writes only what has changed, which keeps a selection and spares a screen reader. */
export function write(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** A new element. Strings among its children become text, never markup. */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** Satoshis as bitcoins with all eight decimals, worked out on the digits. */
export function btc(sat) {
  const digits = BigInt(Math.abs(sat)).toString().padStart(9, "0");
  return `${sat < 0 ? "−" : ""}${digits.slice(0, -8)}.${digits.slice(-8)}`;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const date = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
