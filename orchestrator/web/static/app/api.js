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

export async function request(method, path, { body, params } = {}) {
  const response = await fetch(`${PREFIX}${path}?${query(params)}`, {
    method,
    headers: { Authorization: `Bearer ${token()}`, ...(body && { "Content-Type": "application/json" }) },
    body: body instanceof Blob ? body : body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  signedOut.value = response.status === 401;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer !== null) return answer;
  // Where the page shows only an error's message, the commands that have no button go with it.
  const commands = answer?.remedies?.filter((one) => one.command && !one.button) ?? [];
  const steps = commands.map(({ purpose, command }) => `${purpose || "Run"}: ${command}`);
  const message = [answer?.plain ?? `The server answered ${response.status}.`, ...steps].join("\n");
  throw Object.assign(new Error(message), { status: response.status, answer });
}

export const taskPath = (id, rest = "") => `/tasks/${encodeURIComponent(id)}${rest}`;
