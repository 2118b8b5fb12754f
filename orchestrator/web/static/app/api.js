import { effect, signal } from "../vendor/ui.js";
import { boardSlug, go, route } from "./route.js";

export const PREFIX = "/api/plugins/kanban";
export const signedOut = signal(false);

// Not a cookie, which a browser would also send to every other port of this machine.
export const token = () => localStorage.getItem("token") ?? "";

export async function signIn() {
  const offered = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!offered) return;
  history.replaceState(null, "", location.pathname + location.search);
  const response = await fetch(`${PREFIX}/session`, { headers: { Authorization: `Bearer ${offered}` } });
  if (!response.ok) return;
  const wanted = JSON.parse(localStorage.getItem("wanted"));
  localStorage.removeItem("wanted");
  localStorage.setItem("token", (await response.json()).token);
  const { task, view, board } = route.peek();
  if (wanted && !task && !view && (!board || board === wanted.board)) go(wanted, { replace: true });
}

// The link that signs in names no card, so the one that was asked for is kept for it.
effect(() => signedOut.value && localStorage.setItem("wanted", JSON.stringify(route.peek())));

export function query(params) {
  const given = Object.entries({ board: boardSlug.peek(), ...params }).filter(([, value]) => value);
  return new URLSearchParams(given.flatMap(([name, values]) => [values].flat().map((value) => [name, value])));
}

// The pauses before a write is sent again, when no reply has come.
const RESEND_MS = [300, 1200];
// A person repeats one of these only because it seems to have failed, so it keeps its key until it is answered.
// Any other write is meant anew each time, for the state that is then on screen.
const ADDS_WORDS = /^\/tasks(\/[^/]+\/(comments|request-changes|unblock))?$/;
const KEY_MS = 24 * 3600 * 1000;

// How many writes are on their way.
export const unanswered = signal(0);
addEventListener("beforeunload", (event) => unanswered.peek() > 0 && event.preventDefault());

// What the last write that succeeded was about. An error's `about` is of the same kind: cards' ids, or else a path.
export const lastWritten = signal([]);

// An error has `isUnknown` if the write may have been done all the same.
export async function request(method, path, { body, params, headers, keepalive } = {}) {
  const url = `${PREFIX}${path}?${query(params)}`;
  const init = {
    method,
    keepalive,
    headers: { Authorization: `Bearer ${token()}`, ...(body && { "Content-Type": "application/json" }), ...headers },
    body: body instanceof Blob ? body : body && JSON.stringify(body),
  };
  if (method === "GET") return answerOf(await exchange(url, init), {});
  const about = body?.ids ?? [decodeURIComponent(path.match(/^\/tasks\/([^/]+)/)?.[1] ?? path)];
  const answer = answerOf(await writeOnce(url, init, ADDS_WORDS.test(path)), { about, isWrite: true });
  // The page renews a card's grace by itself, which mends nothing.
  if (!path.endsWith("/grace")) lastWritten.value = about;
  return answer;
}

// Null if no whole reply came. A proxy answers 502 or 504 when it has lost the server.
async function exchange(url, init) {
  try {
    const response = await fetch(url, init);
    if ([502, 504].includes(response.status)) return null;
    return {
      status: response.status,
      answer: await (response.ok ? response.json() : response.json().catch(() => null)),
    };
  } catch {
    return null;
  }
}

async function writeOnce(url, init, keepsKey) {
  const content = keepsKey && url + init.body;
  const key = keptKeys()[content]?.key ?? crypto.getRandomValues(new BigUint64Array(2)).join("-");
  init.headers["Idempotency-Key"] = key;
  keepKey(content, { key, until: Date.now() + KEY_MS });
  unanswered.value++;
  let reply = await exchange(url, init);
  for (const pause of RESEND_MS) {
    if (reply) break;
    await new Promise((later) => setTimeout(later, pause));
    reply = await exchange(url, init);
  }
  unanswered.value--;
  // A restarted server has another token, and tells nothing of the write until the page has signed in again.
  if (reply && reply.status !== 401) keepKey(content, undefined);
  return reply;
}

function keptKeys() {
  const all = Object.entries(JSON.parse(localStorage.getItem("unanswered")) ?? {});
  return Object.fromEntries(all.filter(([, { until }]) => until > Date.now()));
}

function keepKey(content, kept) {
  try {
    if (content) localStorage.setItem("unanswered", JSON.stringify({ ...keptKeys(), [content]: kept }));
  } catch {
    // The browser's storage is full. The key lasts for this request's own repeats.
  }
}

function answerOf(reply, { about, isWrite }) {
  if (!reply) {
    const message = `The server cannot be reached${isWrite ? ", so it is not known whether this was done" : ""}.`;
    throw Object.assign(new Error(message), { about, isCutOff: true, isUnknown: isWrite });
  }
  const { status, answer } = reply;
  signedOut.value = status === 401;
  if (status < 300) return answer;
  const isUnknown = isWrite && (status === 500 || answer?.code === "outcome_unknown");
  // Where the page shows only an error's message, the commands that have no button go with it.
  const commands = answer?.remedies?.filter((one) => one.command && !one.button) ?? [];
  const steps = commands.map(({ purpose, command }) => `${purpose || "Run"}: ${command}`);
  const bare = `The server answered ${status}${isUnknown ? ", so it is not known whether this was done" : ""}.`;
  throw Object.assign(new Error([answer?.plain ?? bare, ...steps].join("\n")), { status, answer, about, isUnknown });
}

export const taskPath = (id, rest = "") => `/tasks/${encodeURIComponent(id)}${rest}`;
