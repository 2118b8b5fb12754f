// A proposal's tasks as a tree: how they are named, known again in a later revision, taken out and put back.

// The proposal's tasks, and those that stay beside them. An outdated proposal has no graph.
export const nodesOf = ({ graph, tasks }) =>
  (graph?.nodes.slice(0, -1) ?? tasks).map(({ id, key, title, part_of }) => ({ id: id ?? key, title, part_of }));

// The epics above a node, nearest first.
export function epicsAbove(nodes, id) {
  const epic = nodes.find((node) => node.id === nodes.find((one) => one.id === id)?.part_of);
  return epic ? [epic, ...epicsAbove(nodes, epic.id)] : [];
}

export const under = (nodes, id) =>
  nodes.filter((node) => node.part_of === id).flatMap((node) => [node.id, ...under(nodes, node.id)]);

// Its title, with its epic's if another task has the same.
export function nameOf(nodes, id) {
  const { title } = nodes.find((node) => node.id === id);
  const [epic] = nodes.some((node) => node.title === title && node.id !== id) ? epicsAbove(nodes, id) : [];
  return epic ? `${title} (${epic.title})` : title;
}

const placeOf = (node, nodes) => [node, ...epicsAbove(nodes, node.id)].map(({ title }) => title);
// The surest first. A model gives keys anew in each revision, and titles repeat, so neither is enough.
const LIKENESSES = [
  (node, nodes) => [node.id, placeOf(node, nodes)],
  placeOf,
  (node) => [node.id, node.title],
  (node) => node.title,
];

// Maps the keys of an earlier revision to those of the same tasks now. A task that could be either of two is neither.
export function keysNow(then, now, likenesses = LIKENESSES) {
  const found = new Map();
  for (const likeness of likenesses) {
    const alike = (nodes, taken) =>
      Map.groupBy(
        nodes.filter(({ id }) => !taken.includes(id)),
        (node) => JSON.stringify(likeness(node, nodes)),
      );
    const candidates = alike(now, [...found.values()]);
    for (const [mark, [node, twin]] of alike(then, [...found.keys()]))
      if (!twin && candidates.get(mark)?.length === 1) found.set(node.id, candidates.get(mark)[0].id);
  }
  return found;
}

// An epic takes its tasks with it. What waited for any of them now waits for what they waited for.
export function without(proposal, key) {
  const { tasks } = proposal;
  const gone = [key, ...under(nodesOf(proposal), key)];
  const needsOf = (need) => (gone.includes(need) ? tasks.find((one) => one.key === need).needs.flatMap(needsOf) : need);
  const left = tasks.filter((one) => !gone.includes(one.key));
  return left.map((one) => ({ ...one, needs: [...new Set(one.needs.flatMap(needsOf))] }));
}

// The tasks of `proposal`, with what `without(earlier, key)` took out. Every other change since then stays.
export function withReturned(proposal, earlier, key) {
  const nodes = nodesOf(proposal);
  // A person's edit keeps a task's key, even if it changes the title.
  const likenesses = proposal.model === "a person" ? [...LIKENESSES, (node) => node.id] : LIKENESSES;
  const keys = keysNow(nodesOf(earlier), nodes, likenesses);
  const left = without(earlier, key);
  const missing = earlier.tasks.filter((one) => !keys.has(one.key) && !left.some((other) => other.key === one.key));
  for (const { key: old } of missing)
    keys.set(old, nodes.some(({ id }) => id === old) ? `${old}-${proposal.revision}` : old);
  const current = (olds) => olds.flatMap((old) => keys.get(old) ?? []);
  const rewired = proposal.tasks.map((one) => {
    const [had, got] = [earlier.tasks, left].map((all) => all.find((old) => keys.get(old.key) === one.key)?.needs);
    if (!got) return one;
    const inherited = current(got.filter((need) => !had.includes(need)));
    const lost = current(had.filter((need) => !got.includes(need)));
    return { ...one, needs: [...new Set([...one.needs.filter((need) => !inherited.includes(need)), ...lost])] };
  });
  const returned = missing.map((one) => ({
    ...one,
    key: keys.get(one.key),
    needs: current(one.needs),
    part_of: keys.get(one.part_of) ?? "",
  }));
  return rewired.toSpliced(earlier.tasks.indexOf(missing[0]), 0, ...returned);
}
