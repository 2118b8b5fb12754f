"""Recognises the items that an earlier import has already put on the board.

Each card keeps a fingerprint of its item, called its origin. Boards of format 6 made origins from a simpler reading of
some files, so an item also carries the identities that it had under that reading.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from orchestrator.store.store import Store
from orchestrator.transfer.columns import normalized
from orchestrator.transfer.item import Item, Options

# The columns that format 6 knew, best first. Origins on existing boards depend on them, so they must not change.
_FORMAT_6_COLUMNS = (
    "title summary tasktitle issuetitle taskname cardname subject task name item todo issue story userstory feature "
    "idea action actionitem workitem ticket titel titre titulo aufgabe",
    "description body carddescription taskdescription desc details notes note content text beschreibung descripcion",
    "issuekey key identifier number issuenumber # id taskid issueid cardid ticketid no nr ref",
    "parentkey parentid parent parentissue parenttask partof epiclink customfieldepiclink",
)


def former_identities(item: Item, names: tuple[str, ...], texts: Sequence[str]) -> list[list[str]]:
    """What format 6 would have known the item's record by, unless that was its URL or English Jira key, as now."""
    if item.unique_key and ("://" in item.unique_key or "issuekey" in map(normalized, names)):
        return []
    title, description, key, parent = (
        next((text for index in indexes if index < len(texts) and (text := texts[index].strip())), "")
        for indexes in _former_columns(names)
    )
    if key:
        return [["", key.removesuffix(".0"), title]]
    # A parent counted only if the file had an item with that title.
    return [[known, title, description, ""] for known in dict.fromkeys([parent, ""])]


@lru_cache(maxsize=256)
def _former_columns(names: tuple[str, ...]) -> tuple[list[int], ...]:
    words = list(map(normalized, names))
    titles, descriptions, keys, parents = (
        [index for known in usual.split() for index, word in enumerate(words) if word == known]
        for usual in _FORMAT_6_COLUMNS
    )
    if not titles:
        titles, descriptions = descriptions[:1], descriptions[1:]
    return titles[:1], descriptions[:1], keys, parents


def identity(item: Item, parent: Item | None) -> list[str]:
    """An id such as 1 occurs in every project's file, so the title is part of the identity too."""
    if item.unique_key:
        return [item.unique_key]
    if item.has_id:
        return [item.scope, item.label.removesuffix(".0"), item.title]
    return [parent.title if parent else "", item.title, item.description, ""]


class Origins:
    """The origins of a file's items, which are identified by their index."""

    def __init__(self, items: list[Item], parents: dict[int, int], options: Options) -> None:
        self._items, self._options = items, options
        seen: Counter[str] = Counter()
        seen_formerly: Counter[str] = Counter()
        self.current: list[str] = []
        self._former: list[list[str]] = []
        for index, item in enumerate(items):
            own = identity(item, items[parents[index]] if index in parents else None)
            self.current.append(self._origin(own, seen))
            self._former.append([self._origin(one, seen_formerly) for one in item.former_identities if one != own])

    def _origin(self, identity: list[str], seen: Counter[str]) -> str:
        words = [self._options.tenant, *(text.casefold().split() for text in identity)]
        digest = hashlib.sha256(json.dumps(words).encode()).hexdigest()[:24]
        seen[digest] += 1
        return f"{digest}-{seen[digest]}"

    def recognise(self, store: Store, indexes: list[int]) -> dict[int, str]:
        """The card of each of these items that has one."""
        cards = store.imports.tasks_from([one for i in indexes for one in (self.current[i], *self._former[i])])
        ids = {}
        for index in indexes:
            item = self._items[index]
            # A row of Triago's own CSV export may be imported into the board that it came from.
            if item.verbatim and item.unique_key and store.tasks.find(item.unique_key):
                ids[index] = item.unique_key
            elif self.current[index] in cards:
                ids[index] = cards.pop(self.current[index])
        for index in indexes:
            if index not in ids and (former := next((one for one in self._former[index] if one in cards), None)):
                ids[index] = cards.pop(former)
                # The former origin is vaguer, and could match another item later. But under a mapping it is also
                # what the same file gives without one.
                if not self._options.mapping:
                    store.imports.replace_origin(ids[index], self.current[index])
        return ids
