"""Limits that make unattended work end: on the runs of a task, and on the cards that workers add.

A request is a card that a person made. A card that a worker adds descends from the request of that worker's task, one
generation further down. Work that passes a limit is held, and a person who releases it starts the count again.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from orchestrator.board.holds import HoldCause, hold
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Event, Status, Task
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.config import KanbanSettings

LIMIT_REACHED = "limit_reached"
_DESCENDED, _DESCENDANT_ADDED = "descended", "descendant_added"
# Cards past the limit are kept, on hold. At this multiple of the limit they are refused, or a worker in a loop would
# fill the disk.
_REFUSED_AT = 10


@dataclass(frozen=True)
class Lineage:
    request_id: str
    generation: int


def hold_if_past_a_limit(store: Store, task: Task, settings: "KanbanSettings") -> bool:
    """Hold a task that automation is about to start or plan, if it has passed a limit. Returns whether it did."""
    if not (_unrecorded_creator(store, task) or _past_run_limit(store, task, settings)):
        return False
    with store.transaction():
        # Another dispatcher may have come first.
        creator_id = _unrecorded_creator(store, task)
        reason = _descend(store, task, creator_id, settings) if creator_id else _past_run_limit(store, task, settings)
        if reason:
            hold_at_limit(store, task, reason)
    return bool(reason)


def record_descent(store: Store, task: Task, creator_id: str, settings: "KanbanSettings") -> str | None:
    """Count a card that a worker has just added, in the same transaction. Returns why it is held, if it is."""
    request_id = lineage(store, creator_id).request_id
    if (count := _descendants(store, request_id)) >= _REFUSED_AT * max(1, settings.max_descendants):
        raise Conflict(
            f"Workers have added {count} cards for {request_id}, and kanban.max_descendants is "
            f"{settings.max_descendants}. Add no more. Say in your report what is left to do."
        )
    if reason := _descend(store, task, creator_id, settings):
        hold_at_limit(store, task, reason)
    return reason


def lineage(store: Store, task_id: str) -> Lineage:
    """A planned subtask has the lineage of its root. A card that a person released from a limit is a new request."""
    seen = set()
    while task_id not in seen:
        seen.add(task_id)
        if event := store.events.latest(task_id, _DESCENDED):
            if store.events.latest(task_id, "released") and any(map(_ends_limit_hold, store.events.of(task_id))):
                break
            return Lineage(event.text("request"), int(event.text("generation")))
        if root := store.parts.root(task_id):
            task_id = root.id
    return Lineage(task_id, 0)


def added_below(store: Store, task_id: str) -> list[Task]:
    """The open cards that the workers of this task or its subtasks added, and those that descend from them.

    Subtasks are left out, because whatever holds their root holds them.
    """
    return [task for task in map(store.tasks.find, _family(store, task_id)[1]) if task and not task.closed]


def family_of(store: Store, task_id: str) -> set[str]:
    """The ids of a task, its subtasks, the cards that their workers added, and so on."""
    return _family(store, task_id)[0]


def ancestry_of(store: Store, task_id: str) -> list[str]:
    """The ids of the tasks whose family this task is in, itself first."""
    found = [task_id]
    for one in found:
        root, descended = store.parts.root(one), store.events.latest(one, _DESCENDED)
        above = [root.id if root else "", descended.text("by_task") if descended else ""]
        found += [other for other in dict.fromkeys(above) if other and other not in found]
    return found


def _family(store: Store, task_id: str) -> tuple[set[str], list[str]]:
    """The whole family, and those of its cards that workers added outside a plan."""
    family, added = {task_id, *(task.id for task in store.parts.descendants(task_id))}, []
    for event in store.events.of(lineage(store, task_id).request_id):
        if event.kind == _DESCENDANT_ADDED and event.text("by_task") in family and event.text("task") not in family:
            family |= {event.text("task"), *(task.id for task in store.parts.descendants(event.text("task")))}
            added.append(event.text("task"))
    return family, added


def _descend(store: Store, task: Task, creator_id: str, settings: "KanbanSettings") -> str | None:
    above = lineage(store, creator_id)
    request_id, generation = above.request_id, above.generation + 1
    number = _descendants(store, request_id) + 1
    store.events.add(task.id, _DESCENDED, {"request": request_id, "generation": generation, "by_task": creator_id})
    store.events.add(request_id, _DESCENDANT_ADDED, {"task": task.id, "number": number, "by_task": creator_id})
    if generation > settings.max_generations:
        limit = f"kanban.max_generations is {settings.max_generations}"
        return f"it is generation {generation} of the cards that workers added for {request_id}, and {limit}"
    if number > settings.max_descendants:
        limit = f"kanban.max_descendants is {settings.max_descendants}"
        return f"it is card {number} that workers added for {request_id}, and {limit}"
    return None


def _descendants(store: Store, request_id: str) -> int:
    last = store.events.latest(request_id, _DESCENDANT_ADDED)
    return int(last.text("number")) if last else 0


def _unrecorded_creator(store: Store, task: Task) -> str | None:
    """The task whose worker added this card through another program, if the card has not been counted yet.

    Hermes's own tool records only the worker's profile. So the creator is taken to be the task that this profile was
    running at that moment.
    """
    if task.started_at or not task.created_by:
        return None
    created = store.events.latest(task.id, "created", _DESCENDED, "released")
    if created is None or created.kind != "created" or created.text("from_decompose_of") or created.text("outside_run"):
        return None
    return store.runs.task_run_by(task.created_by, task.created_at)


def _past_run_limit(store: Store, task: Task, settings: "KanbanSettings") -> str | None:
    # A person who allows more failures or more rounds of judging means those runs to happen.
    limit = max(settings.max_runs, task.max_retries or settings.failures_allowed, settings.max_judge_rounds + 1)
    if not task.started_at or len(runs := store.runs.of(task.id)) < limit:
        return None
    # A completion that was taken back, because its check had not run, leaves its run with another outcome.
    completed = {run.id for run in runs if run.outcome == "completed"}
    events = reversed(store.events.of(task.id))
    since = list(takewhile(lambda event: not (_restarts_count(event) or event.run_id in completed), events))
    count = sum(event.kind == "claimed" for event in since) - sum(map(_is_free_run, since))
    if count < limit:
        return None
    last = f"The last run ended as {runs[-1].outcome}" + (f": {runs[-1].error}" if runs[-1].error else "")
    return f"it has run {count} times without finishing, and kanban.max_runs allows {limit}. {last.splitlines()[0]}"


def _is_free_run(event: Event) -> bool:
    """Whether the event ends a run that says nothing about its task, such as one that met a usage limit."""
    return event.kind == "stopped" or bool(event.text("free_run"))


def _restarts_count(event: Event) -> bool:
    """Whether someone has looked at the task and sent it on."""
    is_by_hand = event.kind == "reclaimed" and event.text("manual")
    is_moved = event.kind == "status" and event.text("status") != Status.TODO
    return bool(is_by_hand) or is_moved or event.kind == "unblocked" or _ends_limit_hold(event)


def _ends_limit_hold(event: Event) -> bool:
    return event.kind == "released" and event.text("cause") == HoldCause.LIMIT


def hold_at_limit(store: Store, task: Task, reason: str) -> None:
    hold(store, task.id, "triago", HoldCause.LIMIT, reason)
    store.events.add(task.id, LIMIT_REACHED, {"reason": reason})
    # The people who follow the request must hear of it too.
    store.tasks.copy_subscriptions(lineage(store, task.id).request_id, task.id)
