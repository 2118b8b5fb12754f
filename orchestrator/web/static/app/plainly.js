// The server words a refusal for every front door. On the page, its ids and commands would only be in the way.
import { capital } from "./format.js";

export function plainly(text, ownId) {
  const told = text
    .replace(/ ?(?:To|First) [^.:\n]*: triago [^\n]*/g, "")
    .replace(/ \(t_[0-9a-f]{8}\)/g, "")
    .replace(/\bt_[0-9a-f]{8} \(([^)]*)\)/g, "“$1”")
    .replace(/unknown task id \S+/, "this board has no such card")
    .replace(/\bt_[0-9a-f]{8}\b/g, (id) => (id === ownId ? "this card" : "another card"));
  return capital(told);
}
