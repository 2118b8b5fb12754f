"""What a card needs from a person, and the inbox of all such cards."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.board.card import current_retry_state
from orchestrator.board.dependencies import lacks_assignee
from orchestrator.board.details import asks_for_review
from orchestrator.domain import Status, Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.triage import lease

Kind = Literal["proposal", "question", "review", "failure", "blocked", "assignee"]
MOST_OF_A_KIND = 100
_RECENT_EVENTS = 2000
_FAILED = ("decompose_failed", "specify_failed", "replan_failed")
# After any of these, a failure to plan is no longer the card's last word.
_MOVED_ON = (
    "specified",
    "decomposed",
    "replanned",
    "proposed",
    "questions_asked",
    "retried",
    "held",
    "edited",
    "status",
)


@dataclass(frozen=True)
class Need:
    kind: Kind
    text: str
    since: int


@dataclass(frozen=True)
class Item:
    id: str
    title: str
    status: str
    need: Need


def need_of(store: Store, task: Task) -> Need | None:
    if task.closed:
        return None
    if proposal := store.plans.in_state(task.id, "waiting"):
        return Need("proposal", proposal.waits_because or "", proposal.created_at)
    if task.status == Status.BLOCKED:
        return _blocked(store, task)
    if task.status == Status.REVIEW:
        return Need("review", store.runs.latest_summary(task.id) or "It is in review.", task.created_at)
    if task.status == Status.TODO and lacks_assignee(store, task):
        return Need("assignee", "It is specified, and starts once it has an assignee.", task.created_at)
    if task.status not in (Status.TRIAGE, Status.TODO) or lease.is_taken(store, task.id):
        return None
    retry_state = current_retry_state(store, task) if task.status == Status.TRIAGE else None
    last = store.events.latest(task.id, *_FAILED, *_MOVED_ON)
    if last and last.kind in _FAILED:
        return Need("failure", last.text("reason"), last.created_at)
    if retry_state is None or retry_state.next_at is not None:
        return None
    asked = None if retry_state.failures else store.events.latest(task.id, "questions_asked")
    if asked:
        return Need("question", "\n".join(asked.payload["questions"]), asked.created_at)
    return Need("failure", retry_state.reason, retry_state.last_at)


def _blocked(store: Store, task: Task) -> Need:
    event = store.events.latest(task.id, "blocked", "gave_up")
    if event and event.kind == "gave_up":
        return Need("failure", f"It gave up: {event.text('error')}", event.created_at)
    reason = (event and event.text("reason")) or task.last_failure_error or "No reason was given."
    return Need("review" if asks_for_review(reason) else "blocked", reason, (event or task).created_at)


def inbox(store: Store) -> list[Item]:
    """Newest first, and at most MOST_OF_A_KIND from each source."""
    failed = list(dict.fromkeys(event.task_id for event in store.events.recent(_RECENT_EVENTS, *_FAILED)))
    ids = [*(plan.task_id for plan in store.plans.waiting(MOST_OF_A_KIND)), *failed[:MOST_OF_A_KIND]]
    tasks = [
        *filter(None, map(store.tasks.find, ids)),
        *store.columns.parked(MOST_OF_A_KIND),
        *store.columns.planned_for_nobody(MOST_OF_A_KIND),
        *store.columns.newest(TaskFilter(status=Status.BLOCKED), MOST_OF_A_KIND),
        *store.columns.newest(TaskFilter(status=Status.REVIEW), MOST_OF_A_KIND),
    ]
    unique = {task.id: task for task in tasks}.values()
    items = [Item(task.id, task.title, task.status, need) for task in unique if (need := need_of(store, task))]
    return sorted(items, key=lambda item: str(item.need.since).zfill(20), reverse=True)
