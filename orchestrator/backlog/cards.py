"""Puts a file's items on the board as cards, or updates those of an earlier import, and links them to other cards.

The board remembers each imported card's ids, and each id that a card referred to in vain. So a link is made by
whichever import brings its second end.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from orchestrator import limits
from orchestrator.backlog import sources
from orchestrator.backlog.item import (
    DETAILS_HEADING,
    WAITS_FOR,
    Added,
    Item,
    Options,
    Reference,
    Report,
    Updated,
    counted,
    located,
)
from orchestrator.backlog.links import Relations, TaskLink, add_links, links_to_add, never_made, normalized_name
from orchestrator.backlog.records import normalized
from orchestrator.backlog.sources import Said, SourceState
from orchestrator.board.create import NewTask, check, insert, parse_workspace, with_worktree
from orchestrator.domain.task import Author, Role, Status, Task
from orchestrator.store.store import Store


class Backlog:
    """A file's items, ready to be added.

    Creating one runs every check that needs no board, so a bad file is refused before a board is created.
    """

    def __init__(self, items: list[Item], options: Options, pattern: NewTask) -> None:
        """The open items get the workspace of `pattern`."""
        self._items, self._options = items, options
        self._workspace, self._worktree = parse_workspace(pattern.workspace, None), pattern.worktree
        self._wanted = [options.include_closed or not item.closed for item in items]
        self._relations = Relations(items, self._wanted)
        self._links = self._relations.links()
        for item, wanted in zip(items, self._wanted, strict=True):
            if wanted:
                _check(item)

    def write(self, store: Store, report: Report) -> dict[int, str]:
        """Returns the card of each item that was wanted, by the item's index."""
        origins = Origins(self._items, self._relations.parents, self._options)
        indexes = [index for index, wanted in enumerate(self._wanted) if wanted]
        known = origins.recognise(store, range(len(self._items)))
        for index, task_id in known.items():
            self._update(store, self._items[index], task_id, report)
        ids = {index: task_id for index, task_id in known.items() if self._wanted[index]}
        new_indexes = [index for index in indexes if index not in ids]
        report.already_there = len(known)
        report.closed_left_out = sum(not wanted and index not in known for index, wanted in enumerate(self._wanted))
        ids.update(zip(new_indexes, _unused_ids(store, len(new_indexes)), strict=True))
        new = {ids[index] for index in new_indexes}
        report.notes += [note for index, note in self._relations.notes if ids.get(index) in new]
        references = References(self._items, ids, new, self._options.tenant, report)
        across = references.links(store, self._relations.unresolved)
        links = list(dict.fromkeys([*((ids[first], ids[then]) for first, then in self._links), *across]))
        links = links_to_add(store, never_made(store, links, new), new, report)
        report.notes += [f"Linked across imports: {across[pair]}." for pair in links if pair in across]
        waits = defaultdict(list)
        for prerequisite, waiter in links:
            waits[waiter].append(prerequisite)
        for index in new_indexes:
            self._add(store, self._items[index], ids[index], waits.get(ids[index], []), report)
        for index in new_indexes:
            store.imports.add(ids[index], origins.current[index])
        add_links(store, links, new, report)
        return ids

    def _update(self, store: Store, item: Item, task_id: str, report: Report) -> None:
        source, project = store.sources.find(task_id), store.project.get()
        # The tracker itself is newer than any file. An agent could write a file that closes or rewords any card.
        is_followed = source and project and source.repository == project.tracked
        if is_followed or item.verbatim or self._options.by_agent:
            return
        _check(item)
        applied = sources.apply(store, task_id, self._said(item))
        said = [(one, self._role(item, one.role)) for one in item.source_comments if not one.is_note]
        if count := sum(sources.add_comment(store, task_id, *one) for one in said):
            applied.changes.append(f"has {counted(count, 'new comment')}")
        if source and source.body and self._note_new_details(store, item, task_id):
            applied.changes.append("has its changed fields as a note")
        if applied.changes:
            report.updated.append(Updated(task_id, applied.changes, applied.stop_reason))

    def _note_new_details(self, store: Store, item: Item, task_id: str) -> bool:
        """The fields that are kept as text may have changed too."""
        earlier = [one.body.strip() for one in store.comments.of(task_id) if one.body.startswith(DETAILS_HEADING)]
        if not (note := item.details_note()) or earlier[-1:] == [note.text.strip()]:
            return False
        store.comments.add(task_id, note.author, note.text, self._role(item, note.role), is_note=True)
        return True

    def _said(self, item: Item) -> Said:
        """A file may lack a column, so an empty value says nothing."""
        state = {Status.TRIAGE: SourceState.OPEN, Status.DONE: SourceState.DONE}.get(item.status, SourceState.CANCELLED)
        priority = item.priority if item.has_priority or item.priority else None
        return Said(state, item.title, item.body() or None, item.tags or None, priority, self._author(item))

    def _author(self, item: Item) -> Author:
        return replace(item.written_by(self._options.author), role=self._role(item, item.role))

    def _role(self, item: Item, shown: Role | None) -> Role:
        return Role.PERSON if self._options.trusted else item.role_given(shown)

    def _add(self, store: Store, item: Item, task_id: str, waits_for: list[str], report: Report) -> None:
        now, author = store.now(), self._options.author
        task = Task(
            id=task_id,
            title=item.title,
            body=item.body() or None,
            status=item.status,
            assignee=item.assignee,
            priority=item.priority,
            tenant=self._options.tenant or item.tenant,
            created_by=author,
            created_at=min(item.created_at or now, now),
            completed_at=_completed_at(item, now),
        )
        if not item.closed and self._workspace[0] != task.workspace_kind:
            task = replace(task, workspace_kind=self._workspace[0], workspace_path=self._workspace[1])
            task = with_worktree(store, task, self._worktree) if self._worktree else task
        origin = {"imported": report.format, "has_priority": item.has_priority}
        if item.has_id and not item.scope:
            origin |= {"tracker_id": item.label, "tracker_key": item.unique_key != item.label and item.unique_key}
        insert(store, task, self._author(item), [], item.tags, parents=waits_for, **origin)
        facts = replace(self._said(item), body=item.body()).facts()
        store.sources.update(task_id, **facts, has_closed_card=item.closed)
        for comment in item.comments():
            written, role = comment.created_at or now, self._role(item, comment.role)
            store.comments.add(task_id, comment.author, comment.text, role, created_at=written, is_note=comment.is_note)
        said = [item.role, *(comment.role for comment in item.source_comments if not comment.is_note)]
        report.from_outsiders += any(self._role(item, role).is_marked for role in said)
        if not item.closed and self._options.preview:
            store.planning.set_preview(task_id, True)
        if not item.closed and not self._options.plan:
            store.holds.put(task_id)
            store.events.add(task_id, "held", {"by": author})
            report.held += 1
        report.tasks.append(Added(task_id, task.title, task.status))


def _completed_at(item: Item, now: int) -> int | None:
    """An archived task releases its dependants only if it has a completion time.

    A cancelled item blocks nothing in a tracker, so it gets one. A row from Triago's own CSV keeps what it had.
    """
    if item.verbatim and item.status == Status.ARCHIVED:
        return item.closed_at
    return (item.closed_at or now) if item.closed else None


def _check(item: Item) -> None:
    with located(item.where):
        check(NewTask(item.title, item.body(), tenant=item.tenant, priority=item.priority, tags=item.tags))
        for comment in item.comments():
            limits.check_name("comment's author", comment.author)
            limits.check_text("comment", comment.text)


def _unused_ids(store: Store, count: int) -> list[str]:
    ids: set[str] = set()
    while len(ids) < count:
        ids.add(store.tasks.unused_id())
    # With sorted ids, the database fills its indexes page by page, which is faster than at random.
    return sorted(ids)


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

    def recognise(self, store: Store, indexes: Sequence[int]) -> dict[int, str]:
        """As `find`, and a card that was known by a former origin gets its present one."""
        ids, by_former = self._match(store, indexes)
        # The former origin is vaguer, and could match another item later. But under a mapping it is also what the
        # same file gives without one.
        for index in () if self._options.mapping else by_former:
            store.imports.replace_origin(ids[index], self.current[index])
        return ids

    def find(self, store: Store, indexes: Sequence[int]) -> dict[int, str]:
        """The card of each of these items that has one."""
        return self._match(store, indexes)[0]

    def _match(self, store: Store, indexes: Sequence[int]) -> tuple[dict[int, str], list[int]]:
        cards = store.imports.tasks_from([one for i in indexes for one in (self.current[i], *self._former[i])])
        ids, by_former = {}, []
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
                by_former.append(index)
        return ids, by_former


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
        # All tables share their numbers, as when a sheet is saved as CSV.
        within = "csv" if format in ("table", "xlsx") else format
    return hashlib.sha256(json.dumps([tenant, scope, within, name]).encode()).hexdigest()[:24]


def _link(task_id: str, relation: str, other: str) -> TaskLink:
    return (other, task_id) if relation == WAITS_FOR else (task_id, other)
