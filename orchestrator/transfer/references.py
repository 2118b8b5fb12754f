"""Links between the cards of different imports.

The board remembers each imported card's ids, and each id that a card referred to in vain. So a link is made by
whichever import brings its second end.
"""

import hashlib
import json
import re
from collections import defaultdict

from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.transfer.item import WAITS_FOR, Item, Reference, Report
from orchestrator.transfer.links import TaskLink, normalized_name

_IS = "is"
_SHOWN = 5
_ISSUE_URL = re.compile(r"(https?://\S+)/(?:issues|pull)/\d+")


class References:
    """`ids` holds the card of each item that has one, by the item's index. `new` holds the cards being created."""

    def __init__(self, items: list[Item], ids: dict[int, str], new: set[str], tenant: str | None, report: Report):
        self._items, self._ids, self._new, self._tenant, self._report = items, ids, new, tenant, report

    def links(self, store: Store, unresolved: list[tuple[int, Reference]]) -> dict[TaskLink, str]:
        """Remember the file's ids and unresolved references. Returns the links to other imports, each described."""
        own = {
            (index, self._name(item, key)): key
            for index in self._ids
            if (item := self._items[index]).has_id
            for key in item.keys
            if key != item.where
        }
        asked = [(index, self._name(self._items[index], one.name), one) for index, one in dict.fromkeys(unresolved)]
        named: dict[str, set[str]] = defaultdict(set)
        referring = defaultdict(list)
        names = [name for _, name in own] + [name for _, name, _ in asked]
        for task_id, name, relation in store.imports.references(names):
            if relation == _IS:
                named[name].add(task_id)
            else:
                referring[name].append((task_id, relation))
        # If an earlier card has the id of one of these items, the ids may be another project's.
        clashes = {(index, name): min(cards) for index, name in own if (cards := named[name] - {self._ids[index]})}
        ids_clash = bool(clashes)
        if reused := [f"{own[one]} ({card})" for one, card in clashes.items() if self._ids[one[0]] in self._new]:
            shown = ", ".join(reused[:_SHOWN]) + (f" and {len(reused) - _SHOWN:,} more" if reused[_SHOWN:] else "")
            self._report.notes.append(
                f"Added, although an earlier card has the same id: {shown}. If a task was only reworded or "
                "renumbered, archive one of its cards."
            )
        for index, name in own:
            named[name].add(self._ids[index])
        links = {}
        for (index, name), key in own.items():
            for other, relation in referring.get(name, ()):
                if len(named[name]) == 1 and (self._items[index].unique_key or not ids_clash):
                    links[_link(other, relation, self._ids[index])] = f"{other} {relation} {key}"
                elif self._ids[index] in self._new:
                    self._report.notes.append(f"Not linked: {other} {relation} {key}, which may be another project's.")
        for index, name, (relation, written) in asked:
            item, cards = self._items[index], named[name]
            told = f"{item.label} {relation} {written}"
            if len(cards) == 1 and (item.unique_key or not ids_clash):
                links[_link(self._ids[index], relation, min(cards))] = f"{told} ({min(cards)})"
            elif self._ids[index] in self._new:
                why = "may be another project's" if cards else "is not in the file"
                self._report.notes.append(f"Not linked: {told}, which {why}.")
        rows = [(self._ids[index], name, _IS) for index, name in own]
        store.imports.add_references(rows + [(self._ids[index], name, one.relation) for index, name, one in asked])
        return links

    def _name(self, item: Item, written: str) -> str:
        url = _ISSUE_URL.fullmatch(item.unique_key or "")
        return _digest(written, self._tenant, item.scope, url[1] if url else None, self._report.format)


def imported_as(store: Store, task: Task, written: str) -> str | None:
    """The card that an id from another tracker means, such as "#6" in the text of `task`.

    A card that was not imported is taken to speak of the board's last import.
    """
    source = task.id if store.imports.has(task.id) else store.imports.newest()
    if source is None:
        return None
    facts = store.cards.of(source)
    url = _ISSUE_URL.fullmatch(facts.tracker_key or "")
    repository, (other, _, number) = url[1] if url else None, written.rpartition("#")
    if other and repository:
        repository = f"{repository.rsplit('/', 2)[0]}/{other}"
    names = [_digest(number, tenant, "", repository, facts.imported or "") for tenant in (task.tenant, None)]
    cards = {task_id for task_id, _, relation in store.imports.references(names) if relation == _IS}
    return cards.pop() if len(cards) == 1 and (repository or not other) else None


def tracker_id(store: Store, task: Task) -> str:
    """What its tracker called an imported card, such as "#6" or "SHOP-6". Empty for any other card."""
    written = store.cards.of(task.id).tracker_id or ""
    return f"#{written}" if written.isdigit() else written


def _digest(written: str, tenant: str | None, scope: str, repository: str | None, format: str) -> str:
    """A digest of an id and of where it holds. A bare number holds in one repository, or else in one format."""
    name, within = normalized_name(written), ""
    if name.isdigit() and repository:
        name = normalized_name(f"{repository}/issues/{name}")
    elif name.isdigit():
        within = format
    return hashlib.sha256(json.dumps([tenant, scope, within, name]).encode()).hexdigest()[:24]


def _link(task_id: str, relation: str, other: str) -> TaskLink:
    return (other, task_id) if relation == WAITS_FOR else (task_id, other)
