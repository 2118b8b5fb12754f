"""A task as it appears in a column: everything but its long text."""

from dataclasses import dataclass, replace

from orchestrator.board.diagnostics import Severity, diagnose_each
from orchestrator.board.holds import holder
from orchestrator.domain import Status, Task
from orchestrator.overview.needs import Need, need_of
from orchestrator.store.store import Store
from orchestrator.triage import lease

_NEED_CHARACTERS = 200


@dataclass(frozen=True)
class Mention:
    id: str
    title: str
    status: str

    @classmethod
    def of(cls, task: Task) -> "Mention":
        return cls(task.id, task.title, task.status)


@dataclass(frozen=True)
class Progress:
    done: int
    total: int


@dataclass(frozen=True)
class LinkCounts:
    parents: int
    children: int


@dataclass(frozen=True)
class Tile:
    id: str
    title: str
    status: str
    assignee: str | None
    priority: int
    tenant: str | None
    created_at: int
    tags: list[str]
    comment_count: int
    link_counts: LinkCounts
    # Of its subtasks, or else of the tasks that wait for it.
    progress: Progress | None
    is_root: bool
    root: Mention | None
    waits_for: list[Mention]
    stuck_subtasks: list[Mention]
    held_by: str | None
    grace_ends_at: int | None
    is_being_planned: bool
    need: Need | None
    worst_diagnostic: Severity | None


def progress_of(tasks: list[Task]) -> Progress | None:
    """Cancelled work counts neither way."""
    counted = [task for task in tasks if task.finished or not task.closed]
    return Progress(sum(task.finished for task in counted), len(counted)) if counted else None


def tile(store: Store, task: Task) -> Tile:
    prerequisites, dependants = store.links.prerequisites(task.id), store.links.dependants(task.id)
    subtasks, root, need = store.parts.subtasks(task.id), store.parts.root(task.id), need_of(store, task)
    own = {subtask.id for subtask in subtasks}
    unfinished = [] if task.closed else [other for other in prerequisites if not other.finished]
    return Tile(
        id=task.id,
        title=task.title,
        status=task.status,
        assignee=task.assignee,
        priority=task.priority,
        tenant=task.tenant,
        created_at=task.created_at,
        tags=store.tasks.tags(task.id),
        comment_count=store.comments.count(task.id),
        link_counts=LinkCounts(len(prerequisites), len(dependants)),
        progress=progress_of(subtasks or dependants),
        is_root=bool(subtasks),
        root=Mention.of(root) if root else None,
        waits_for=[Mention.of(other) for other in unfinished],
        stuck_subtasks=[Mention.of(t) for t in unfinished if t.id in own and (t.closed or t.status == Status.BLOCKED)],
        held_by=None if task.closed else holder(store, task.id),
        grace_ends_at=store.edit_windows.end_of(task.id) if task.status == Status.TRIAGE else None,
        is_being_planned=lease.is_taken(store, task.id),
        need=need and replace(need, text=_opening(need.text)),
        worst_diagnostic=next((found.severity for found in diagnose_each(store, [task])), None),
    )


def _opening(text: str) -> str:
    return text if len(text) <= _NEED_CHARACTERS else f"{text[:_NEED_CHARACTERS]}…"
