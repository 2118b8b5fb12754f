// Keeps what is on screen current: every write to the board makes each view ask again.
import { effect, signal, useEffect, useRef, useState } from "../vendor/ui.js";
import { PREFIX, query, request, signedOut, token } from "./api.js";
import { boardSlug } from "./route.js";

const REST_MS = 60;
const RECONNECT_MS = 1500;
const listeners = new Set();

export const connected = signal(true);

// With `atOnce`, a view does not finish its rest first. That is for news that a person is waiting for.
export function refresh({ atOnce } = {}) {
  for (const listener of listeners) listener({ atOnce });
}

export const onRefresh = (listener) => listeners.add(listener);

export function stayCurrent() {
  const attempt = signal(0);
  effect(() => {
    if (signedOut.value || !token()) return;
    // The views fetch for themselves, so no event is wanted, only word of each write.
    const wanted = { board: boardSlug.value, token: token(), every_write: true, since: Number.MAX_SAFE_INTEGER };
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}${PREFIX}/events?${query(wanted)}`);
    const number = attempt.value;
    socket.onmessage = () => {
      connected.value = true;
      refresh();
    };
    socket.onclose = () => {
      connected.value = false;
      refresh();
      setTimeout(() => (attempt.value = number + 1), RECONNECT_MS);
    };
    return () => {
      socket.onclose = null;
      socket.close();
    };
  });
  document.addEventListener("visibilitychange", refresh);
}

// One run at a time, so that a burst of calls costs two and an old answer never replaces a newer one.
export function spaced(work, rest) {
  let [isBusy, isWanted, isUrgent, wake] = [false, false, false, () => {}];
  return async ({ atOnce } = {}) => {
    isWanted = true;
    isUrgent ||= atOnce;
    if (atOnce) wake();
    if (isBusy) return;
    isBusy = true;
    while (isWanted) {
      isWanted = isUrgent = false;
      await work();
      if (!isUrgent) await new Promise((done) => setTimeout((wake = done), rest));
    }
    isBusy = false;
  };
}

const keyOf = (path, params) => JSON.stringify([path, params]);
let askedAhead = new Map();

// For a view that is not on screen yet. It starts with this answer, and so is first drawn whole.
export async function askAhead(path, params = {}) {
  const data = await request("GET", path, { params });
  askedAhead?.set(keyOf(path, params), data);
  return data;
}

// Only the first drawing may use those answers, since nothing keeps them current.
export const forgetAskedAhead = () => (askedAhead = null);

// `every` is for what can change without a write to the board, such as a file. `rest` spaces out a costly request.
// While `isHeld`, writes do not make it ask again, but `every` does.
export function useResource(path, params = {}, { every, rest = REST_MS, isHeld } = {}) {
  const [state, setState] = useState(() => ({ data: askedAhead?.get(keyOf(path, params)) }));
  const reload = useRef(() => {});
  const hold = useRef({});
  hold.current.isOn = isHeld;
  useEffect(() => {
    if (!path) return setState({});
    let gone = false;
    let retry;
    const load = spaced(async () => {
      if (gone) return;
      const next = await request("GET", path, { params }).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (!gone) setState((old) => ({ ...old, ...next }));
      // No write will announce that the server, or its store, is back.
      if (next.error && !(next.error.status < 500)) {
        clearTimeout(retry);
        retry = setTimeout(whenSeen, RECONNECT_MS);
      }
    }, rest);
    const whenSeen = (how) => document.hidden || load(how);
    const onWrite = (how) => (hold.current.isOn ? (hold.current.hasMissed = true) : whenSeen(how));
    reload.current = whenSeen;
    listeners.add(onWrite);
    load();
    return () => {
      gone = true;
      listeners.delete(onWrite);
    };
  }, [path, JSON.stringify(params)]);
  useEffect(() => {
    const timer = every && setInterval(() => reload.current(), every);
    return () => clearInterval(timer);
  }, [every]);
  useEffect(() => {
    if (isHeld || !hold.current.hasMissed) return;
    hold.current.hasMissed = false;
    reload.current({ atOnce: true });
  }, [isHeld]);
  return state;
}
