"""A board as the dashboard shows it: columns of tiles, and the inbox of cards that need a person."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from orchestrator.board.card import valid_lease
from orchestrator.board.details import row_json
from orchestrator.board.situation import Situation
from orchestrator.board.waits import BINDING, HOLDS, NEEDY, NEEDY_HOLDS, first_wait, waits_of
from orchestrator.domain.problem import Remedy
from orchestrator.domain.pull import PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import Ender, NeedKind, Wait, WaitKind
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.diagnostics import Diagnostic, Severity, ShownDiagnostic, by_task, diagnose, diagnose_each
from orchestrator.views.wording import LOOKS, Look, ShownProblem, shown

MAX_PER_KIND = 100
# How many cards of each queue the banner looks at.
_FIRST = 20
_NEED_CHARACTERS = 200
# The count of the tasks that a card holds up stops here, so that long chains cost little.
_MOST_HELD_UP = 200
# While a task is held or being planned, a later wait of it needs nobody yet.
_DECISIVE = NEEDY.union(BINDING) - {WaitKind.PAUSED, WaitKind.EMERGENCY_STOP}
_NEWER_THAN_FAILURE = {WaitKind.PROPOSAL, WaitKind.SUGGESTION, WaitKind.BEING_PLANNED, WaitKind.LIMIT}
_GENERAL = {
    *(WaitKind.NO_DISPATCHER, WaitKind.NO_PLANNER, WaitKind.PROFILE_PAUSED, WaitKind.DAILY_LIMIT),
    *(WaitKind.DISK_FULL, WaitKind.NO_WORKERS),
}
_NEEDY_PULLS = (PullRequestState.STALLED, PullRequestState.CLOSED, PullRequestState.FIXING)
_CANNOT_START = {kind for kind in NEEDY if kind.need in (NeedKind.ASSIGNEE, NeedKind.STUCK)} - {WaitKind.STRANDED}


@frozen
class Need:
    kind: NeedKind
    text: str
    since: int
    problem: ShownProblem
    look: Look
    # For a failure to plan: what was asked of the model.
    verb: str | None = None


@frozen
class ShownWait:
    kind: WaitKind
    ended_by: Ender
    # The card on which it is ended, if that is another one.
    card_id: str | None
    until: int | None
    problem: ShownProblem

    @classmethod
    def of(cls, wait: Wait) -> "ShownWait":
        return cls(wait.kind, wait.ended_by, wait.card_id, wait.until, shown(wait.problem))


@frozen
class Item:
    id: str
    title: str
    status: str
    need: Need
    # Its place in Needs you. See `order_of`.
    order: tuple[int, ...]


@frozen
class Mention:
    id: str
    title: str
    status: str

    @classmethod
    def of(cls, task: Task) -> "Mention":
        return cls(task.id, task.title, task.status)


@frozen
class Progress:
    done: int
    total: int


@frozen
class LinkCounts:
    parents: int
    children: int


@frozen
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


@frozen
class Column:
    name: str
    tasks: list[Tile]
    has_more: bool


@frozen
class FirstPages:
    columns: list[Column]
    tenants: list[str]
    assignees: list[str]
    latest_event_id: int
    now: int


def need_of(situation: Situation, task: Task) -> Need | None:
    """What the task needs from a person, if anything: its first wait, or a request for a plan that failed."""
    wait = first_wait(situation, task, _DECISIVE)
    is_plannable = task.status in (Status.TRIAGE, Status.TODO) and not (wait and wait.kind in _NEWER_THAN_FAILURE)
    if is_plannable and (planning := situation.store.planning.of(task.id)).failure:
        failure, read = planning.failure, Remedy("show", (task.id,))
        steps = wait.problem.remedies if wait and wait.kind == WaitKind.UNFINISHED_PLAN else (read, *failure.remedies)
        problem = shown(replace(failure, remedies=steps))
        look = LOOKS[NeedKind.FAILURE]
        return Need(NeedKind.FAILURE, failure.plain, planning.ended_at, problem, look, planning.failed_verb)
    if not (wait and wait.need):
        return None
    verb = "decompose" if wait.need == NeedKind.FAILURE and task.status == Status.TRIAGE else None
    text, since = wait.words or wait.problem.plain, wait.since or task.created_at
    return Need(wait.need, text, since, shown(wait.problem), LOOKS[wait.need], verb)


def order_of(store: Store, task: Task | None, look: Look, since: int) -> tuple[int, ...]:
    """The one order of Needs you, as a key to sort by: what holds up most tasks, then priority, kind, and the newest.

    Trouble that belongs to no card comes first. Work that only waits to be merged comes last.
    """
    if task is None:
        return 0, 0, 0, look.rank, -since
    held_up = set(store.links.held_up_by(task.id, _MOST_HELD_UP))
    held_up.update(one.id for one in store.parts.descendants(task.id) if not one.closed)
    return 2 if look is LOOKS["merge"] else 1, -min(len(held_up), _MOST_HELD_UP), -task.priority, look.rank, -since


def inbox(situation: Situation, most: int = MAX_PER_KIND) -> list[Item]:
    """The cards that need a person, the most important first. Each query below names up to `most` that may do so."""
    store = situation.store
    ids = [*store.plans.proposed_for()[:most], *(plan.task_id for plan in store.plans.unfinished(most))]
    ids += store.planning.failed(most) + store.assessments.awaiting_decision(most)
    ids += store.holds.with_cause(*NEEDY_HOLDS)[:most] + list(store.suspects.stranded())[:most]
    ids += [one.task_id for one in store.pulls.in_state(*_NEEDY_PULLS)[:most]]
    ids += store.sources.finished_unchanged()[:most] + store.editions.unplanned(most)
    ids += store.investigations.reopened_cards(most)
    tasks = [
        *filter(None, map(store.tasks.find, [*ids, *store.takeovers.all()])),
        *store.columns.parked(most),
        *store.columns.planned_for_nobody(most),
        *store.columns.newest(TaskFilter(status=Status.BLOCKED), most),
        *store.columns.newest(TaskFilter(status=Status.REVIEW), most),
        *(task for task in queued(store, most) if first_wait(situation, task, _CANNOT_START)),
    ]
    unique = {task.id: task for task in tasks}.values()
    items = [
        Item(task.id, task.title, task.status, need, order_of(store, task, need.look, need.since))
        for task in unique
        if (need := need_of(situation, task))
    ]
    return sorted(items, key=lambda item: item.order)


def queued(store: Store, most: int) -> Iterator[Task]:
    """The first ready tasks of each assignee."""
    for assignee in [None, *store.queue.ready_assignees()]:
        yield from islice(store.queue.ready(assignee), most)


def hindrances(situation: Situation, besides: Collection[WaitKind] = ()) -> Iterator[Wait]:
    """The waits of the whole home or a whole profile that hold up a card, for `status` and the page's banner."""
    store = situation.store
    for task in [*queued(store, _FIRST), *store.columns.newest(TaskFilter(status=Status.TRIAGE), _FIRST)]:
        # A pause has a notice of its own, and a card's edit window soon ends.
        wait = first_wait(situation, task, (NEEDY | BINDING | _GENERAL) - {WaitKind.EDITING})
        if not wait or wait.kind not in _GENERAL or wait.kind in besides:
            continue
        # The settings are asked last, since they are slow to load.
        if task.status != Status.TRIAGE or situation.settings.auto_decompose:
            yield wait


def progress_of(tasks: list[Task]) -> Progress | None:
    """Cancelled tasks count neither as done nor towards the total."""
    counted = [task for task in tasks if task.finished or not task.closed]
    return Progress(sum(task.finished for task in counted), len(counted)) if counted else None


def tile(situation: Situation, task: Task, diagnostics: Sequence[Diagnostic]) -> Tile:
    store = situation.store
    waits = {wait.kind: wait for wait in waits_of(situation, task, {*HOLDS, WaitKind.EDITING, WaitKind.BEING_PLANNED})}
    hold = next((waits[kind] for kind in HOLDS if kind in waits), None)
    prerequisites, dependants = store.links.prerequisites(task.id), store.links.dependants(task.id)
    subtasks, root, need = store.parts.subtasks(task.id), store.parts.root(task.id), need_of(situation, task)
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
        held_by=(hold.card_id or task.id) if hold else None,
        grace_ends_at=waits[WaitKind.EDITING].until if WaitKind.EDITING in waits else None,
        is_being_planned=WaitKind.BEING_PLANNED in waits,
        need=need and replace(need, text=_truncated(need.text)),
        worst_diagnostic=diagnostics[0].severity if diagnostics else None,
    )


def column(situation: Situation, name: Status, wanted: TaskFilter, offset: int, limit: int) -> Column:
    tasks = situation.store.columns.page(name, replace(wanted, include_archived=True), offset, limit + 1)
    found = by_task(diagnose_each(situation, tasks[:limit]))
    return Column(name, [tile(situation, task, found[task.id]) for task in tasks[:limit]], len(tasks) > limit)


def first_pages(situation: Situation, wanted: TaskFilter, limit: int) -> FirstPages:
    return FirstPages(
        [column(situation, name, wanted, 0, limit) for name in _names(wanted)], **board_summary(situation.store)
    )


def counts(store: Store, wanted: TaskFilter) -> dict[str, int]:
    """Each column's size.

    It is fetched apart from the pages, since counting is the one read that grows with the board.
    """
    anywhere = replace(wanted, include_archived=True)
    return {name: store.columns.count(name, anywhere) for name in _names(wanted)}


def whole_columns(situation: Situation, wanted: TaskFilter) -> Iterator[tuple[str, Iterator[dict[str, Any]]]]:
    """Each column's name and all its cards in Hermes's shape, which are read as they are needed."""
    store, anywhere, found = situation.store, replace(wanted, include_archived=True), by_task(diagnose(situation))

    def cards(name: Status) -> Iterator[dict[str, Any]]:
        for task in store.columns.whole(name, anywhere):
            # The diagnostics of a whole board leave archived tasks out.
            yield _card(store, task, diagnose_each(situation, [task]) if name == Status.ARCHIVED else found[task.id])

    return ((name, cards(name)) for name in _names(wanted))


def outage_of(store: Store, task: Task) -> str | None:
    """While a card is being planned: the provider's error, if the request is being tried again because of one."""
    last = next((call for call in reversed(store.calls.of(task.id)) if call.outcome != "sent"), None)
    if not (last and last.outcome in ("busy", "unreachable") and valid_lease(store, task.id)):
        return None
    return None if store.planning.of(task.id).ended_at > last.created_at else last.error


def _truncated(text: str) -> str:
    return text if len(text) <= _NEED_CHARACTERS else f"{text[:_NEED_CHARACTERS]}…"


def _names(wanted: TaskFilter) -> list[Status]:
    return [status for status in Status if status != Status.ARCHIVED or wanted.include_archived]


def board_summary(store: Store) -> dict[str, Any]:
    return {
        "tenants": store.columns.values_of("tenant"),
        "assignees": store.columns.values_of("assignee"),
        "latest_event_id": store.events.last_id(),
        "now": store.now(),
    }


def _card(store: Store, task: Task, found: list[Diagnostic]) -> dict[str, Any]:
    dependants = store.links.dependants(task.id)
    card = row_json(task, store.runs.latest_summary(task.id), store.now()) | {
        "link_counts": LinkCounts(len(store.links.prerequisites(task.id)), len(dependants)),
        "comment_count": store.comments.count(task.id),
        "progress": progress_of(store.parts.descendants(task.id) or dependants),
    }
    return card | {"diagnostics": list(map(ShownDiagnostic.of, found)), "warnings": _warnings(found)} if found else card


def _warnings(found: list[Diagnostic]) -> dict[str, Any]:
    return {"count": len(found), "kinds": Counter(one.code for one in found), "highest_severity": found[0].severity}
