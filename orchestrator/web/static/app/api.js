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
const ASK_AGAIN_MS = 1000;
// A person repeats one of these only because it seems to have failed, so it keeps its key until it is answered.
// Any other write is meant anew each time, for the state that is then on screen.
const ADDS_WORDS = /^\/tasks(\/[^/]+\/(comments|request-changes|unblock))?$/;
const KEY_MS = 24 * 3600 * 1000;

// How many writes are on their way.
const unanswered = signal(0);
// How many of those wait for the server to come back, and say whether they were done.
export const inDoubt = signal(0);
// Each is given a write's key and body before it is sent.
export const beforeWrite = new Set();
addEventListener("beforeunload", (event) => unanswered.peek() > 0 && event.preventDefault());

// What the last write that succeeded was about. An error's `about` is of the same kind: cards' ids, or else a path.
export const lastWritten = signal([]);

// A write whose reply is lost ends only when the server has said how it went, so its caller goes on as after any other.
// An error has `isUnknown` if not even the server can say.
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
  // The page renews a card's grace by itself, which mends nothing, and the next renewal replaces one that is lost.
  if (path.endsWith("/grace")) return answerOf(await exchange(url, init), {});
  const answer = answerOf(await writeOnce(url, init, body, ADDS_WORDS.test(path)), { about, isWrite: true });
  lastWritten.value = about;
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

const pause = (ms) => new Promise((later) => setTimeout(later, ms));

async function writeOnce(url, init, body, keepsKey) {
  const content = keepsKey && url + init.body;
  const key = keptKeys()[content]?.key ?? crypto.getRandomValues(new BigUint64Array(2)).join("-");
  init.headers["Idempotency-Key"] = key;
  keepKey(content, { key, until: Date.now() + KEY_MS });
  for (const listener of beforeWrite) listener(key, body);
  unanswered.value++;
  let reply = await exchange(url, init);
  for (const ms of RESEND_MS) {
    if (reply) break;
    await pause(ms);
    reply = await exchange(url, init);
  }
  // A restarted server has another token, and tells nothing of the write until the page has signed in again.
  if (reply && reply.status !== 401) keepKey(content, undefined);
  reply ??= await replyTo(key);
  unanswered.value--;
  return reply;
}

// What the server answered to a write. It is only asked, since a write that never arrived may not be wanted by now.
export async function replyTo(key) {
  const ask = () => exchange(`${PREFIX}/replies/${key}`, { headers: { Authorization: `Bearer ${token()}` } });
  let reply = await ask();
  if (!reply) {
    inDoubt.value++;
    while (!(reply = await ask())) await pause(ASK_AGAIN_MS);
    inDoubt.value--;
  }
  if (reply.status < 300) keepKey(Object.entries(keptKeys()).find(([, kept]) => kept.key === key)?.[0], undefined);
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
  if (!reply) throw Object.assign(new Error("The server cannot be reached."), { isCutOff: true });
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
