"""Putting a file's items on the board as cards."""

from collections import defaultdict
from dataclasses import replace

from orchestrator import limits
from orchestrator.board.create import NewTask, check, insert, parse_workspace, with_worktree
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store
from orchestrator.transfer.item import Added, Item, Options, Report, located
from orchestrator.transfer.links import Relations, add_links, links_to_add, never_made
from orchestrator.transfer.origins import Origins
from orchestrator.transfer.references import References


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
        origins = Origins(self._items, self._relations.parents, self._options)
        indexes = [index for index, wanted in enumerate(self._wanted) if wanted]
        ids = origins.recognise(store, indexes)
        new_indexes = [index for index in indexes if index not in ids]
        report.already_there = len(ids)
        report.closed_left_out = self._wanted.count(False)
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
        insert(store, task, [], item.tags, parents=waits_for, **origin)
        for comment in item.comments():
            written = comment.created_at or now
            store.comments.add(task_id, comment.author, comment.text, created_at=written, is_note=comment.is_note)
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
