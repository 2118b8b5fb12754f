"""Where a person can move a card, why not, and what else the move would do. operations/patching.py makes the move."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from orchestrator.board.completion import has_new_subtasks
from orchestrator.board.dependencies import lacks_assignee, prerequisites_first
from orchestrator.board.editing import archived_with
from orchestrator.board.holds import is_held_for_good
from orchestrator.board.runs import CLAIM_SECONDS
from orchestrator.domain.task import TRANSITIONS, Move, Status, Task
from orchestrator.store.store import Store

TARGETS = [status for status in Status if status not in (Status.SCHEDULED, Status.REVIEW)]
_MOST_NAMED = 5


@dataclass(frozen=True)
class Option:
    status: str
    # Why the card cannot go there. None if it can.
    refusal: str | None
    # What a person should know first, a sentence each.
    effects: list[str]
    # Whether the card has to be held, to stay there.
    holds: bool


def options_of(store: Store, task: Task) -> list[Option]:
    return [_option(store, task, status, {}) for status in TARGETS if status != task.status]


def options_together(store: Store, ids: Iterable[str], status: Status) -> dict[str, Option]:
    """Each card's option, if all are moved at once. Moving a prerequisite changes what its dependants can do."""
    options, finished = dict[str, Option](), dict[str, bool]()
    for task in filter(None, map(store.tasks.find, prerequisites_first(store, ids))):
        if task.status != status:
            options[task.id] = option = _option(store, task, status, finished)
            if not option.refusal and status != Status.ARCHIVED:
                finished[task.id] = status == Status.DONE
    return options


def _option(store: Store, task: Task, status: Status, finished: Mapping[str, bool]) -> Option:
    waits_for = [other for other in store.links.prerequisites(task.id) if not finished.get(other.id, other.finished)]
    wait = f"It waits for {_named(waits_for)}" if waits_for else None
    if not wait and status != Status.DONE and lacks_assignee(store, task):
        wait = "It needs an assignee"
    if refusal := _refusal(store, task, status, wait):
        return Option(status, refusal, [], holds=False)
    holds = status == Status.TODO and not wait and not is_held_for_good(store, task.id)
    effects = list(_effects(store, task, status))
    if holds:
        effects.insert(0, "It waits for nothing, so it is held there until you move or release it.")
    elif status == Status.READY and wait:
        effects.insert(0, f"{wait}, so it goes to Todo for now.")
    return Option(status, None, effects, holds)


def _refusal(store: Store, task: Task, status: Status, wait: str | None) -> str | None:
    if status not in TARGETS:
        return f"Only Hermes puts a card in {status.title()}."
    if task.status not in set(Status) and status != Status.ARCHIVED:
        return f"Another program gave it the status '{task.status}', so it can only be archived."
    if status == Status.BLOCKED and task.status not in TRANSITIONS[Move.BLOCK][0]:
        return "It is closed, so there is nothing to block." if task.closed else "It is in Triage. Hold it instead."
    if status == Status.DONE and task.status == Status.ARCHIVED:
        return None if task.finished else "It was archived before it was finished. Move it to Todo first."
    needs_to_be_free = (
        status == Status.RUNNING
        or (status == Status.READY and task.status in (Status.TODO, Status.RUNNING))
        or (status == Status.DONE and not has_new_subtasks(store, task))
    )
    return f"{wait}." if wait and needs_to_be_free else None


def _effects(store: Store, task: Task, status: Status) -> Iterator[str]:
    if task.status == Status.RUNNING:
        yield "Its run is stopped."
    if status == Status.RUNNING:
        yield f"No agent is started. After {CLAIM_SECONDS // 60} minutes it returns to the queue."
    elif status == Status.BLOCKED:
        yield "It waits until you unblock it."
    elif status == Status.ARCHIVED and store.parts.open_subtasks(task.id):
        yield "Its unfinished subtasks are archived too."
    elif status == Status.DONE and not task.finished and store.links.dependants(task.id):
        yield "Tasks that wait for it may start."
    elif status == Status.TRIAGE and task.finished:
        yield "It is finished. In Triage, it may be planned and done again."
    if status in (Status.TODO, Status.READY) and archived_with(store, task):
        yield "The subtasks that were archived with it return, and may start."
    proposal = store.plans.proposal(task.id)
    is_reopened = task.status in TRANSITIONS[Move.REOPEN][0] and status not in (Status.TRIAGE, Status.ARCHIVED)
    if proposal and proposal.verb != "replan" and (is_reopened or status == Status.DONE):
        yield "Its proposal is dropped, and it goes on as it is written."


def _named(tasks: list[Task]) -> str:
    more = f" and {len(tasks) - _MOST_NAMED} more" if len(tasks) > _MOST_NAMED else ""
    return ", ".join(f"“{task.title}”" for task in tasks[:_MOST_NAMED]) + more
