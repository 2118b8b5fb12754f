"""Checks that tasks and their needs form a graph that can run, and reads the tree that epics make of them.

An epic waits for the tasks that are part of it, and those wait for whatever the epic needs.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Protocol, TypeVar


class Linked(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def needs(self) -> Sequence[str]: ...


class Nested(Linked, Protocol):
    @property
    def part_of(self) -> str:
        """The key of its epic. Empty at the top."""


class Node(Nested, Protocol):
    @property
    def title(self) -> str: ...


NestedT = TypeVar("NestedT", bound=Nested)


def faults(tasks: Sequence[Node], max_tasks: int, settled: Sequence[Node] = (), kept: Sequence[Node] = ()) -> list[str]:
    """Everything that is wrong with the graph, in words that a model can act on. Letter case is ignored.

    `settled` and `kept` hold tasks from an earlier plan, which these tasks may depend on. What the kept ones need must
    still be there.
    """
    levels = children(tasks)
    if (most := max(map(len, levels.values()), default=0)) > max_tasks:
        return [f"too many tasks: there are {most} and the limit is {max_tasks}, so merge some"]
    return (link_faults([*tasks, *kept], settled) or _tree_faults([*settled, *kept, *tasks])) + [
        f"duplicate task '{title}': drop the repeat, or give each its own title"
        for level in levels.values()
        for title in repeated(task.title for task in level)
    ]


def children(tasks: Iterable[NestedT]) -> dict[str, list[NestedT]]:
    """The tasks of each epic that has any. Those at the top are under the empty key."""
    found: dict[str, list[NestedT]] = {}
    for task in tasks:
        found.setdefault(task.part_of, []).append(task)
    return found


def ancestors(tasks: Sequence[Nested]) -> dict[str, list[str]]:
    """For each task, the keys of the epics above it that are among the tasks, nearest first."""
    epic_of, found = {task.key: task.part_of for task in tasks}, dict[str, list[str]]()
    for task in tasks:
        chain = [task.key]
        while (epic := epic_of[chain[-1]]) in epic_of and epic not in chain:
            chain.append(epic)
        found[task.key] = chain[1:]
    return found


def in_tree_order(tasks: Sequence[NestedT]) -> list[NestedT]:
    """The tasks, with each epic followed by its own."""
    above, position = ancestors(tasks), {task.key: index for index, task in enumerate(tasks)}
    return sorted(tasks, key=lambda task: [position[key] for key in [*reversed(above[task.key]), task.key]])


def inherited_needs(tasks: Sequence[Nested]) -> dict[str, list[str]]:
    """What each task needs, together with what the epics above it need."""
    own = {task.key: task.needs for task in tasks}
    return {
        key: list(dict.fromkeys(need for one in [key, *above] for need in own[one]))
        for key, above in ancestors(tasks).items()
    }


def waits(tasks: Sequence[Nested]) -> dict[str, list[str]]:
    """Everything that each task waits for."""
    parts = children(tasks)
    return {key: [*needs, *(task.key for task in parts.get(key, ()))] for key, needs in inherited_needs(tasks).items()}


@dataclass(frozen=True)
class _Folded:
    key: str
    needs: list[str]
    part_of: str


def _tree_faults(tasks: Sequence[Nested]) -> list[str]:
    folded = [_Folded(t.key.casefold(), [need.casefold() for need in t.needs], t.part_of.casefold()) for t in tasks]
    above = ancestors(folded)
    found = [f"task '{t.key}' is part of unknown key '{t.part_of}'" for t in folded if t.part_of not in ("", *above)]
    found += [
        f"task '{task.key}' needs '{need}', which it is a part of: an epic waits for its tasks, so drop that need"
        for task in folded
        for need in task.needs
        if need in above[task.key]
    ]
    found += [
        f"epic '{task.key}' needs its own task '{need}': it waits for that anyway, so drop that need"
        for task in folded
        for need in task.needs
        if task.key in above.get(need, ())
    ]
    if not found and (keys := cycle(waits(folded))):
        why = "an epic waits for its tasks, and they for what it needs"
        return [f"dependency cycle: {' waits for '.join(keys)} ({why})"]
    return found


def link_faults(tasks: Sequence[Linked], settled: Sequence[Linked] = ()) -> list[str]:
    found = [f"duplicate key '{key}'" for key in repeated(task.key for task in tasks)]
    needs = {task.key.casefold(): [need.casefold() for need in task.needs] for task in [*settled, *tasks]}
    found += [
        f"task '{task.key}' needs unknown key '{need}' (the keys are {', '.join(needs)})"
        for task in tasks
        for need in task.needs
        if need.casefold() not in needs
    ]
    if keys := cycle(needs):
        found.append(f"dependency cycle: {' needs '.join(keys)}")
    return found


def cycle(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """One cycle, such as [a, b, a], in which each key needs the next. Empty if there is none."""
    try:
        stages(needs)
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def needs_first(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """The keys in their given order, except that whatever a key needs is brought before it. A cycle is cut."""
    placed: dict[str, None] = {}
    seen: set[str] = set()
    stack = list(reversed(list(needs)))
    while stack:
        if (key := stack[-1]) in seen:
            placed.setdefault(stack.pop())
        else:
            seen.add(key)
            stack += [need for need in reversed(needs[key]) if need not in seen]
    return list(placed)


def stages(needs: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """Group the keys into stages, so that each key needs only keys in earlier stages. A stage keeps the given order."""
    position = {key: index for index, key in enumerate(needs)}
    sorter = TopologicalSorter({key: [need for need in needs[key] if need in position] for key in needs})
    sorter.prepare()
    grouped = []
    while ready := sorter.get_ready():
        grouped.append(sorted(ready, key=position.__getitem__))
        sorter.done(*ready)
    return grouped


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]
