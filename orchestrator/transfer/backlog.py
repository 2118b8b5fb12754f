"""Putting a file's items on the board as cards."""

import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import replace

from orchestrator import limits
from orchestrator.board.create import NewTask, check, insert, parse_workspace, with_worktree
from orchestrator.domain import Status, Task
from orchestrator.store.store import Store
from orchestrator.transfer.item import Added, Item, Options, Report, located
from orchestrator.transfer.links import Relations, add_links, links_to_add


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

    def write(self, store: Store, report: Report) -> None:
        origins = self._origins()
        # Looking them up in sorted order keeps a large import within the database's page cache.
        asked = sorted(origins, key=origins.__getitem__)
        ids = {index: found for index in asked if (found := self._existing(store, index, origins[index]))}
        new_indexes = [index for index in origins if index not in ids]
        report.already_there = len(ids)
        report.closed_left_out = self._wanted.count(False)
        ids.update(zip(new_indexes, _unused_ids(store, len(new_indexes)), strict=True))
        new = {ids[index] for index in new_indexes}
        report.notes += [note for index, note in self._relations.notes if ids.get(index) in new]
        links = links_to_add(store, [(ids[first], ids[then]) for first, then in self._links], new, report)
        waits = defaultdict(list)
        for prerequisite, waiter in links:
            waits[waiter].append(prerequisite)
        for index in new_indexes:
            self._add(store, self._items[index], ids[index], waits.get(ids[index], []), report)
        for index in new_indexes:
            store.imports.add(ids[index], origins[index])
        add_links(store, links, new, report)

    def _origins(self) -> dict[int, str]:
        """A fingerprint for each item, by which a later import recognises it.

        An id such as 1 occurs in every project's file, so the title is part of the fingerprint too.
        """
        seen: Counter[str] = Counter()
        origins = {}
        for index, item in enumerate(self._items):
            if item.unique_key:
                identity = [item.unique_key]
            elif item.keys and item.label == item.keys[0]:
                identity = [item.scope, item.label.removesuffix(".0"), item.title]
            else:
                parent = self._relations.parents.get(index)
                identity = ["" if parent is None else self._items[parent].title, item.title, item.description, ""]
            words = [self._options.tenant, *(text.casefold().split() for text in identity)]
            digest = hashlib.sha256(json.dumps(words).encode()).hexdigest()[:24]
            seen[digest] += 1
            if self._wanted[index]:
                origins[index] = f"{digest}-{seen[digest]}"
        return origins

    def _existing(self, store: Store, index: int, origin: str) -> str | None:
        item = self._items[index]
        # A row of Triago's own CSV export may be imported into the board that it came from.
        if item.verbatim and item.unique_key and store.tasks.find(item.unique_key):
            return item.unique_key
        return store.imports.task_from(origin)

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
        insert(store, task, [], item.tags, parents=waits_for, imported=report.format)
        for comment in item.comments():
            store.comments.add(task_id, comment.author, comment.text, created_at=comment.created_at or now)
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
