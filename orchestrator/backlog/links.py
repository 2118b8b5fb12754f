"""The dependencies in an import: resolving the file's names to items, finding cycles, and writing the links.

A link is a pair: (prerequisite, the one that waits for it). Cycles are found in one pass over all the links, because
checking each link as it is added would take quadratic time.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar
from unicodedata import normalize

from orchestrator.backlog.item import BLOCKS, PART_OF, WAITS_FOR, Comment, Item, Reference, Report
from orchestrator.board.dependencies import link
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status
from orchestrator.store.store import Store

ItemLink = tuple[int, int]
_NOTHING = {"", "-", "\u2013", "\u2014", "none", "n/a", "[]"}
_SHOWN_OF_A_CYCLE = 10

TaskLink = tuple[str, str]

Node = TypeVar("Node", bound=Hashable)


def normalized_name(name: str) -> str:
    """A spreadsheet may have written the id 12 as 12.0. GitHub numbers issues and pull requests together."""
    name = " ".join(normalize("NFKC", name).split()).replace("/pull/", "/issues/")
    return name.removeprefix("#").removesuffix(".0").casefold()


class Relations:
    """Resolves the names in a file to links between its items, which are identified by their index.

    An item's parent is added to its comments, and any name that could not be resolved to its details.
    """

    def __init__(self, items: list[Item], wanted: list[bool]) -> None:
        self._items, self._wanted = items, wanted
        # Each note carries its item's index, so that notes about items imported earlier can be left out.
        self.notes: list[tuple[int, str]] = []
        # References to items that are not in the file. Another import may have them.
        self.unresolved: list[tuple[int, Reference]] = []
        self._keys: dict[tuple[str, str], int] = {}
        self._titles: dict[tuple[str, str], int] = {}
        for index, item in enumerate(items):
            for lookup, names in ((self._keys, item.keys), (self._titles, [item.title])):
                for name in names:
                    # -1 marks a name that several items have.
                    if lookup.setdefault((item.scope, normalized_name(name)), index) != index:
                        lookup[item.scope, normalized_name(name)] = -1
        self.parents = {index: p for index in range(len(items)) if (p := self._parent(index)) is not None}

    def links(self) -> list[ItemLink]:
        stated = list(dict.fromkeys(self._resolved(self._stated)))
        if cycle := first_cycle(stated):
            names = [self._items[index].label for index in cycle[:_SHOWN_OF_A_CYCLE]]
            path = " waits for ".join(names) + (" and so on" if len(cycle) > len(names) else "")
            raise InvalidInput(f"The dependencies form a cycle at {self._items[cycle[0]].where}: {path}. Remove one.")
        mentioned = self._resolved(lambda item: item.mentions)
        stated += self._without_cycles(stated, mentioned, "its text says so")
        # A parent waits for its parts, unless that would form a cycle with a dependency that the file states.
        family = [
            (child, parent)
            for child, parent in self.parents.items()
            if self._wanted[child] and self._wanted[parent] and not self._items[child].is_optional
        ]
        circular = on_cycles(stated + family) if family else set()
        for child, parent in sorted(circular.intersection(family)):
            told = f"{self._items[parent].label} does not wait for its part {self._items[child].label}"
            self.notes.append((child, f"{told}: that would be a cycle."))
        family = [link for link in family if link not in circular]
        inherited = list(self._inherited(stated, family))
        circular = on_cycles(stated + family + inherited) if inherited else set()
        links = [*stated, *family, *(link for link in inherited if link not in circular)]
        ordered = self._resolved(lambda item: [Reference(WAITS_FOR, name) for name in item.follows])
        return list(dict.fromkeys(links + self._without_cycles(links, ordered, "it comes later in the file")))

    def _without_cycles(self, firm: list[ItemLink], weak: Iterable[ItemLink], reason: str) -> list[ItemLink]:
        known = set(firm)
        links = [link for link in dict.fromkeys(weak) if link not in known]
        circular = on_cycles(firm + links) if links else set()
        for first, then in sorted(circular.intersection(links)):
            told = f"{self._items[then].label} does not wait for {self._items[first].label}"
            self.notes.append((then, f"{told}, although {reason}: that would be a cycle."))
        return [link for link in links if link not in circular]

    def _find(self, item: Item, name: str) -> int | None:
        key = item.scope, normalized_name(name)
        return self._keys.get(key, self._titles.get(key))

    def _parent(self, index: int) -> int | None:
        item = self._items[index]
        if item.parent is None or normalized_name(item.parent) in _NOTHING:
            return None
        found = self._find(item, item.parent)
        if found is None or found < 0:
            self._unlinked(index, Reference(PART_OF, item.parent), found)
            return None
        parent = self._items[found]
        # An ordinary comment and not a note, because a part's own words often make no sense without it.
        named = parent.title + (f" ({parent.label})" if parent.has_id and parent.label not in parent.title else "")
        item.source_comments.append(Comment("import", f"Part of: {named}", role=parent.role))
        return found

    def _stated(self, item: Item) -> Iterator[Reference]:
        for relation, cells in ((WAITS_FOR, item.needs), (BLOCKS, item.blocks)):
            yield from (Reference(relation, name) for cell in cells for name in self._names(item, cell))

    def _resolved(self, references_of: Callable[[Item], Iterable[Reference]]) -> Iterator[ItemLink]:
        for index, item in enumerate(self._items):
            for reference in references_of(item) if self._wanted[index] else ():
                other = self._find(item, reference.name)
                if other is not None and other >= 0 and self._wanted[other]:
                    yield (index, other) if reference.relation == BLOCKS else (other, index)
                else:
                    self._unlinked(index, reference, other)

    def _names(self, item: Item, cell: str) -> Iterator[str]:
        """Split a cell into names. The whole cell is tried first, because a title may contain a comma."""
        for part in [cell] if self._find(item, cell) is not None else re.split(r"[,;|\n]", cell):
            words = part.split()
            are_keys = self._find(item, part) is None and all(re.search(r"\d", word) for word in words)
            yield from (
                name for name in (words if are_keys else [part.strip()]) if normalized_name(name) not in _NOTHING
            )

    def _unlinked(self, index: int, reference: Reference, found: int | None) -> None:
        item, (relation, name) = self._items[index], reference
        item.details.append((relation.removeprefix("is ").capitalize(), name))
        if found is not None:
            why = "names several items" if found < 0 else "is closed"
            self.notes.append((index, f"Not linked: {item.label} {relation} {name}, which {why}."))
        elif self._wanted[index]:
            self.unresolved.append((index, reference))

    def _inherited(self, stated: list[ItemLink], family: list[ItemLink]) -> Iterator[ItemLink]:
        """A part waits for what its parent waits for, unless it already does through a sibling."""
        needs, children = defaultdict(list), defaultdict(list)
        for prerequisite, waiter in stated:
            needs[waiter].append(prerequisite)
        for child, parent in family:
            children[parent].append(child)
        parts = {child for child, _ in family}
        pending = [(parent, needs[parent]) for parent in children if parent not in parts]
        while pending:
            parent, waits = pending.pop()
            waits = [other for other in waits if self.parents.get(other) != parent and not self._items[other].closed]
            for child in children.get(parent, ()):
                follows = any(self.parents.get(n) == parent and not self._items[n].closed for n in needs[child])
                gained = [] if follows or self._items[child].closed else waits
                yield from ((other, child) for other in gained)
                pending.append((child, needs[child] + gained))


def never_made(store: Store, links: list[TaskLink], new: Container[str]) -> list[TaskLink]:
    """Leave out each link that the board has, or had until a person removed it, or whose waiter is closed by now."""

    @cache
    def past(waiter: str) -> set[str] | None:
        return None if store.tasks.get(waiter).closed else store.imports.prerequisites_ever(waiter)

    def is_missing(prerequisite: str, waiter: str) -> bool:
        return prerequisite in new or waiter in new or ((had := past(waiter)) is not None and prerequisite not in had)

    return [pair for pair in links if is_missing(*pair)]


def links_to_add(store: Store, links: list[TaskLink], new: Container[str], report: Report) -> list[TaskLink]:
    """Skip and report each link that would close a cycle on the board. `new` holds the tasks being created."""
    if all(waiter in new for _, waiter in links):
        return links
    circular = {pair for pair in on_cycles(store.imports.links() + links).intersection(links) if pair[1] not in new}
    for prerequisite, waiter in sorted(circular):
        report.notes.append(f"Not linked: {waiter} waiting for {prerequisite} would close a cycle on the board.")
    return [pair for pair in links if pair not in circular]


def add_links(store: Store, links: list[TaskLink], new: Container[str], report: Report) -> None:
    for prerequisite, waiter in links:
        if waiter in new:
            store.imports.link(prerequisite, waiter)
        elif store.tasks.get(waiter).status == Status.TRIAGE:
            store.imports.link(prerequisite, waiter)
            store.events.add(waiter, "linked", {"parent": prerequisite, "child": waiter})
        else:
            # The waiting task may have to leave `ready`, or may have subtasks that must wait too.
            link(store, prerequisite, waiter)
    report.links = len(links)


def first_cycle(links: Iterable[tuple[Node, Node]]) -> list[Node]:
    """One cycle, such as [a, b, a], in which each node waits for the next. Empty if there is none."""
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
