"""Checks that tasks and their needs form a graph that can run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Protocol


class Linked(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def needs(self) -> Sequence[str]: ...


class Node(Linked, Protocol):
    @property
    def title(self) -> str: ...


def faults(tasks: Sequence[Node], max_tasks: int, settled: Sequence[Node] = ()) -> list[str]:
    """Everything that is wrong with the graph, in words that a model can act on. Letter case is ignored.

    `settled` holds tasks from an earlier plan, which these tasks may depend on.
    """
    if len(tasks) > max_tasks:
        return [f"too many tasks: there are {len(tasks)} and the limit is {max_tasks}, so merge some"]
    return link_faults(tasks, settled) + [
        f"duplicate task '{title}': drop the repeat, or give each its own title"
        for title in repeated(task.title for task in tasks)
    ]


def link_faults(tasks: Sequence[Linked], settled: Sequence[Linked] = ()) -> list[str]:
    found = [f"duplicate key '{key}'" for key in repeated(task.key for task in tasks)]
    needs = {task.key.casefold(): [need.casefold() for need in task.needs] for task in [*settled, *tasks]}
    found += [
        f"task '{task.key}' needs unknown key '{need}' (the keys are {', '.join(needs)})"
        for task in tasks
        for need in task.needs
        if need.casefold() not in needs
    ]
    try:
        stages(needs)
    except CycleError as error:
        found.append(f"dependency cycle: {' needs '.join(reversed(error.args[1]))}")
    return found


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
