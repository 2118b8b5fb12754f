"""The links between a file's items, as pairs of places in its list: (prerequisite, waiter)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from unicodedata import normalize

from orchestrator.errors import InvalidInput
from orchestrator.transfer.cycles import first_cycle, on_cycles
from orchestrator.transfer.item import Item

Link = tuple[int, int]

_NOTHING = {"", "-", "\u2013", "\u2014", "none", "n/a", "[]"}
_SHOWN_OF_A_CYCLE = 10


def _plain(name: str) -> str:
    """A spreadsheet may have written the id 12 as 12.0."""
    return " ".join(normalize("NFKC", name).split()).removeprefix("#").removesuffix(".0").casefold()


class Relations:
    """Finds the links, and writes on each item what it belongs to and what could not be linked."""

    def __init__(self, items: list[Item], wanted: list[bool]) -> None:
        self._items, self._wanted = items, wanted
        # By item, so that one which is already on the board is not reported again.
        self.notes: list[tuple[int, str]] = []
        self._keys: dict[tuple[str, str], int] = {}
        self._titles: dict[tuple[str, str], int] = {}
        for place, item in enumerate(items):
            for index, names in ((self._keys, item.keys), (self._titles, [item.title])):
                for name in names:
                    # -1 marks a name that several items have.
                    if index.setdefault((item.scope, _plain(name)), place) != place:
                        index[item.scope, _plain(name)] = -1
        self.parents = {place: p for place in range(len(items)) if (p := self._parent(place)) is not None}

    def links(self) -> list[Link]:
        stated = list(dict.fromkeys(self._stated()))
        if cycle := first_cycle(stated):
            names = [self._items[place].label for place in cycle[:_SHOWN_OF_A_CYCLE]]
            path = " waits for ".join(names) + (" and so on" if len(cycle) > len(names) else "")
            raise InvalidInput(f"The dependencies form a cycle at {self._items[cycle[0]].where}: {path}. Remove one.")
        # What a family implies gives way to what the file states.
        family = [
            (child, parent) for child, parent in self.parents.items() if self._wanted[child] and self._wanted[parent]
        ]
        if not family:
            return stated
        circular = on_cycles(stated + family)
        for child, parent in sorted(circular.intersection(family)):
            told = f"{self._items[parent].label} does not wait for its part {self._items[child].label}"
            self.notes.append((child, f"{told}: that would be a cycle."))
        family = [link for link in family if link not in circular]
        inherited = list(self._inherited(stated, family))
        circular = on_cycles(stated + family + inherited) if inherited else set()
        return list(dict.fromkeys([*stated, *family, *(link for link in inherited if link not in circular)]))

    def _find(self, item: Item, name: str) -> int | None:
        return self._keys.get((item.scope, _plain(name)), self._titles.get((item.scope, _plain(name))))

    def _parent(self, place: int) -> int | None:
        item = self._items[place]
        if item.parent is None or _plain(item.parent) in _NOTHING:
            return None
        found = self._find(item, item.parent)
        if found is None or found < 0:
            item.details.append(("Part of", item.parent))
            self._unlinked(place, "is part of", item.parent, found)
            return None
        parent = self._items[found]
        item.details.append(("Part of", parent.title + ("" if parent.label[0] == "'" else f" ({parent.label})")))
        return found

    def _stated(self) -> Iterator[Link]:
        for place, item in enumerate(self._items):
            for verb, cells in (("waits for", item.needs), ("blocks", item.blocks)):
                for name in (name for cell in cells if self._wanted[place] for name in self._names(item, cell)):
                    other = self._find(item, name)
                    if other is not None and other >= 0 and self._wanted[other]:
                        yield (place, other) if verb == "blocks" else (other, place)
                    else:
                        item.details.append((f"{verb.capitalize()} (not linked)", name))
                        self._unlinked(place, verb, name, other)

    def _names(self, item: Item, cell: str) -> Iterator[str]:
        """A cell names one item, whose title may have a comma in it, or several."""
        for part in [cell] if self._find(item, cell) is not None else re.split(r"[,;|\n]", cell):
            words = part.split()
            are_keys = self._find(item, part) is None and all(re.search(r"\d", word) for word in words)
            yield from (name for name in (words if are_keys else [part.strip()]) if _plain(name) not in _NOTHING)

    def _unlinked(self, place: int, verb: str, name: str, found: int | None) -> None:
        why = "is not in the file" if found is None else "names several items" if found < 0 else "is closed"
        self.notes.append((place, f"Not linked: {self._items[place].label} {verb} {name}, which {why}."))

    def _inherited(self, stated: list[Link], family: list[Link]) -> Iterator[Link]:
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
