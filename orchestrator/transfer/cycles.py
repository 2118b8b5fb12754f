"""Cycles among many links, found in one pass. Checking each link as it is added would take quadratic time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def first_cycle(links: Iterable[tuple[Node, Node]]) -> list[Node]:
    """Each waits for the next, and the last is the first again. Empty if there is no cycle."""
    sorter: TopologicalSorter[Node] = TopologicalSorter()
    for prerequisite, waiter in links:
        sorter.add(waiter, prerequisite)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def on_cycles(links: list[tuple[Node, Node]]) -> set[tuple[Node, Node]]:
    """The links that lie on some cycle, by Kosaraju's strongly connected components."""
    later, earlier = defaultdict(list), defaultdict(list)
    for prerequisite, waiter in links:
        later[prerequisite].append(waiter)
        earlier[waiter].append(prerequisite)
    finished: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in later]
    while stack:
        node, leaving = stack.pop()
        if leaving:
            finished.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((waiter, False) for waiter in later[node])]
    component: dict[Node, Node] = {}
    for start in reversed(finished):
        reached = [start]
        while reached:
            if (node := reached.pop()) not in component:
                component[node] = start
                reached += earlier[node]
    return {link for link in links if component[link[0]] == component[link[1]]}
