const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
];
const TITLE_CHARACTERS = 200;

// A card's id is typed and searched for as it is.
export const capital = (text) => (text.startsWith("t_") ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
let dates;
// A page's first date format is slow to make, so it is not made before it is needed.
const dateFormat = () => (dates ??= new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" }));
// Another program may have written a time as text, or one that no date can hold.
export const moment = (seconds) =>
  Number.isFinite(seconds) && new Date(seconds * 1000).toJSON()
    ? dateFormat().format(seconds * 1000)
    : String(seconds ?? "");

// A model reads characters that a browser draws as nothing, or that make it draw their neighbours backwards.
const MASKED = /\p{Default_Ignorable_Code_Point}{3,}|[\u202d\u202e\u{e0000}-\u{e007f}]/gu;
export const unmasked = (text) => text.replace(MASKED, (run) => `⟦${counted([...run].length, "invisible character")}⟧`);

export function span(seconds) {
  const [unit, size] = UNITS.find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / size)) || 0}${unit}`;
}

export function money(dollars) {
  if (dollars === null) return "unknown";
  return `$${dollars.toFixed(dollars > 0 && dollars < 0.01 ? 4 : 2)}`;
}

export function modelSpending({ calls, cost_usd: cost, unpriced_calls: unpriced }) {
  const unknown = unpriced ? `, and ${unpriced} with no known price` : "";
  return `${counted(calls, "call")}, ${cost === null ? "price unknown" : money(cost) + unknown}`;
}

export function agentSpending({ runs, billed_usd: billed, unknown_runs: unknown, subscription_runs: covered }) {
  return [
    runs > covered + unknown && `${money(billed)} billed`,
    covered > 0 && `${counted(covered, "run")} on a subscription`,
    unknown > 0 && `${counted(unknown, "run")} of unknown cost`,
  ]
    .filter(Boolean)
    .join("; ");
}

// The first line is the title. If that is a whole paragraph, the body keeps all of it.
export function titleAndBody(written) {
  const text = written.trim();
  const [first, ...rest] = text.split("\n");
  const letters = [...first];
  if (letters.length <= TITLE_CHARACTERS) return { title: first, body: rest.join("\n").replace(/^\n+/, "") || null };
  return {
    title: `${letters
      .slice(0, TITLE_CHARACTERS / 2)
      .join("")
      .trimEnd()}…`,
    body: text,
  };
}

export const words = (text) =>
  text
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);
