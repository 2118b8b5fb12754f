"""A board as the dashboard shows it: columns of tiles, and the inbox of cards that need a person."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from orchestrator.board.card import current_retry_state
from orchestrator.board.dependencies import lacks_assignee
from orchestrator.board.details import asks_for_review, row_json
from orchestrator.board.holds import HoldCause, hold_reason, holder
from orchestrator.board.review_requests import standing_request
from orchestrator.board.reviews import last_verdict
from orchestrator.domain.task import Event, Status, Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.triage import lease
from orchestrator.triage.assessment import awaits_decision
from orchestrator.views.diagnostics import Diagnostic, Severity, ShownDiagnostic, diagnose, diagnose_each
from orchestrator.views.wording import plain

Kind = Literal["proposal", "question", "review", "failure", "blocked", "assignee", "held", "suggestion"]
_HELD_FOR_A_PERSON = (HoldCause.LIMIT, HoldCause.APPROVAL, HoldCause.RED_BASE)
MAX_PER_KIND = 100
_NEED_CHARACTERS = 200
_QUESTION = re.compile(r"[?\uff1f\u061f](?:\s|$)")


@dataclass(frozen=True)
class Need:
    kind: Kind
    text: str
    since: int
    # For a failure to plan: what was asked of the model.
    verb: str | None = None


@dataclass(frozen=True)
class Item:
    id: str
    title: str
    status: str
    need: Need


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
    # Counts the task's subtasks or, if it has none, the tasks that wait for it.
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


@dataclass(frozen=True)
class Column:
    name: str
    tasks: list[Tile]
    has_more: bool


@dataclass(frozen=True)
class FirstPages:
    columns: list[Column]
    tenants: list[str]
    assignees: list[str]
    latest_event_id: int
    now: int


def need_of(store: Store, task: Task) -> Need | None:
    """What the task needs from a person, if anything."""
    if task.closed:
        return None
    if proposal := store.plans.proposal(task.id):
        return Need("proposal", proposal.waits_because or "", proposal.created_at)
    if task.status == Status.BLOCKED:
        return _blocked(store, task)
    if store.holds.cause_of(task.id) in _HELD_FOR_A_PERSON:
        since = (store.events.latest(task.id, "held") or task).created_at
        return Need("held", f"{hold_reason(store, task.id)}.", since)
    if found := awaits_decision(store, task):
        since = (store.events.latest(task.id, "assessed") or task).created_at
        advice = "It seems to be a duplicate." if found.duplicate_of else "Triage would decline it."
        return Need("suggestion", f"{advice} {found.reason}", since)
    if task.status == Status.REVIEW:
        since = (standing_request(store, task) or task).created_at
        return Need("review", store.runs.latest_summary(task.id) or "It is in review.", since)
    if task.status == Status.TODO and lacks_assignee(store, task):
        return Need("assignee", "It is specified, and starts once it has an assignee.", task.created_at)
    if task.status not in (Status.TRIAGE, Status.TODO) or lease.is_taken(store, task.id):
        return None
    retry_state = current_retry_state(store, task) if task.status == Status.TRIAGE else None
    planning = store.planning.of(task.id)
    if planning.failure:
        return Need("failure", plain(store, str(planning.failure)), planning.ended_at, planning.failed_verb)
    if retry_state is None or retry_state.next_at is not None:
        return None
    if planning.questions and not retry_state.failures:
        return Need("question", "\n".join(planning.questions), retry_state.last_at)
    return Need("failure", plain(store, retry_state.reason), retry_state.last_at, "decompose")


def inbox(store: Store) -> list[Item]:
    """The cards that need a person, newest first. Each query below contributes at most MAX_PER_KIND."""
    ids = [*(plan.task_id for plan in store.plans.waiting(MAX_PER_KIND)), *store.planning.failed(MAX_PER_KIND)]
    ids += store.assessments.awaiting_decision(MAX_PER_KIND)
    ids += store.holds.with_cause(*_HELD_FOR_A_PERSON)[:MAX_PER_KIND]
    tasks = [
        *filter(None, map(store.tasks.find, ids)),
        *store.columns.parked(MAX_PER_KIND),
        *store.columns.planned_for_nobody(MAX_PER_KIND),
        *store.columns.newest(TaskFilter(status=Status.BLOCKED), MAX_PER_KIND),
        *store.columns.newest(TaskFilter(status=Status.REVIEW), MAX_PER_KIND),
    ]
    unique = {task.id: task for task in tasks}.values()
    items = [Item(task.id, task.title, task.status, need) for task in unique if (need := need_of(store, task))]
    return sorted(items, key=lambda item: item.need.since, reverse=True)


def progress_of(tasks: list[Task]) -> Progress | None:
    """Cancelled tasks count neither as done nor towards the total."""
    counted = [task for task in tasks if task.finished or not task.closed]
    return Progress(sum(task.finished for task in counted), len(counted)) if counted else None


def tile(store: Store, task: Task) -> Tile:
    return _tile(store, task, diagnose_each(store, [task]))


def _tile(store: Store, task: Task, diagnostics: Sequence[Diagnostic]) -> Tile:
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
        progress=progress_of(store.parts.descendants(task.id) if subtasks else dependants),
        is_root=bool(subtasks),
        root=Mention.of(root) if root else None,
        waits_for=[Mention.of(other) for other in unfinished],
        stuck_subtasks=[Mention.of(t) for t in unfinished if t.id in own and (t.closed or t.status == Status.BLOCKED)],
        held_by=None if task.closed else holder(store, task.id),
        grace_ends_at=store.edit_windows.end_of(task.id) if task.status == Status.TRIAGE else None,
        is_being_planned=lease.is_taken(store, task.id),
        need=need and replace(need, text=_truncated(need.text)),
        worst_diagnostic=diagnostics[0].severity if diagnostics else None,
    )


def column(store: Store, name: Status, wanted: TaskFilter, offset: int, limit: int) -> Column:
    tasks = store.columns.page(name, replace(wanted, include_archived=True), offset, limit + 1)
    found = _by_task(diagnose_each(store, tasks[:limit]))
    return Column(name, [_tile(store, task, found.get(task.id, ())) for task in tasks[:limit]], len(tasks) > limit)


def first_pages(store: Store, wanted: TaskFilter, limit: int) -> FirstPages:
    return FirstPages([column(store, name, wanted, 0, limit) for name in _names(wanted)], **board_summary(store))


def counts(store: Store, wanted: TaskFilter) -> dict[str, int]:
    """Each column's size.

    It is fetched apart from the pages, since counting is the one read that grows with the board.
    """
    anywhere = replace(wanted, include_archived=True)
    return {name: store.columns.count(name, anywhere) for name in _names(wanted)}


def whole_columns(store: Store, wanted: TaskFilter) -> Iterator[tuple[str, Iterator[dict[str, Any]]]]:
    """Each column's name and all its cards in Hermes's shape, which are read as they are needed."""
    anywhere, found = replace(wanted, include_archived=True), _by_task(diagnose(store))

    def cards(name: Status) -> Iterator[dict[str, Any]]:
        for task in store.columns.whole(name, anywhere):
            # The diagnostics of a whole board leave archived tasks out.
            yield _card(store, task, diagnose_each(store, [task]) if name == Status.ARCHIVED else found.get(task.id))

    return ((name, cards(name)) for name in _names(wanted))


def _blocked(store: Store, task: Task) -> Need:
    event = store.events.latest(task.id, "blocked", "gave_up")
    if event and event.kind == "gave_up":
        return Need(
            "failure", plain(store, f"It gave up: {event.text('error')}") + _error_line(store, event), event.created_at
        )
    reason = (event and event.text("reason")) or task.last_failure_error or "No reason was given."
    is_question = task.block_kind == "needs_input" or (_QUESTION.search(reason) and last_verdict(store, task) != "fail")
    kind: Kind = "review" if asks_for_review(reason) else "question" if is_question else "blocked"
    return Need(kind, reason, (event or task).created_at)


def _error_line(store: Store, gave_up: Event) -> str:
    """The last line of output that the failed run stored below its error, as a failed check does."""
    run = store.runs.find(gave_up.run_id)
    output = (run.error or "").removeprefix(gave_up.text("error")).strip() if run else ""
    return f"\n{output.splitlines()[-1]}" if output else ""


def outage_of(store: Store, task: Task) -> str | None:
    """While a card is being planned: the provider's error, if the request is being tried again because of one."""
    last = next((call for call in reversed(store.calls.of(task.id)) if call.outcome != "sent"), None)
    if not (last and last.outcome in ("busy", "unreachable") and lease.is_taken(store, task.id)):
        return None
    return None if store.planning.of(task.id).ended_at > last.created_at else last.error


def _truncated(text: str) -> str:
    return text if len(text) <= _NEED_CHARACTERS else f"{text[:_NEED_CHARACTERS]}…"


def _names(wanted: TaskFilter) -> list[Status]:
    return [status for status in Status if status != Status.ARCHIVED or wanted.include_archived]


def _by_task(diagnostics: list[Diagnostic]) -> dict[str, list[Diagnostic]]:
    grouped = defaultdict(list)
    for diagnostic in diagnostics:
        grouped[diagnostic.task_id].append(diagnostic)
    return grouped


def board_summary(store: Store) -> dict[str, Any]:
    return {
        "tenants": store.columns.values_of("tenant"),
        "assignees": store.columns.values_of("assignee"),
        "latest_event_id": store.events.last_id(),
        "now": store.now(),
    }


def _card(store: Store, task: Task, found: list[Diagnostic] | None) -> dict[str, Any]:
    dependants = store.links.dependants(task.id)
    card = row_json(task, store.runs.latest_summary(task.id), store.now()) | {
        "link_counts": LinkCounts(len(store.links.prerequisites(task.id)), len(dependants)),
        "comment_count": store.comments.count(task.id),
        "progress": progress_of(store.parts.descendants(task.id) or dependants),
    }
    return card | {"diagnostics": list(map(ShownDiagnostic.of, found)), "warnings": _warnings(found)} if found else card


def _warnings(found: list[Diagnostic]) -> dict[str, Any]:
    return {"count": len(found), "kinds": Counter(one.code for one in found), "highest_severity": found[0].severity}
