"""Commenting on a task, and getting the comment to its worker before any report of that worker is accepted.

A run's driver passes a comment on at once, if its program allows: see runs/driver.py. Here are the other two ways, the
answer to a heartbeat and the refusal of a report.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator import agents
from orchestrator.board import delivery, editing, runs
from orchestrator.board.board import Board
from orchestrator.board.outsiders import role_of
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Arrival
from orchestrator.domain.task import Actor, Comment, Role, Status, Task
from orchestrator.operations.permissions import masks_workers_text, opened, require_current_run, require_own_name
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.agents.programs import Program

# How long `comment` waits for a driver to say that its agent has the comment.
_DELIVERY_SECONDS = 3
_ARRIVALS = {
    Arrival.NOW: "delivered to the agent of {}, which reads it after its current step",
    Arrival.NEXT_REPORT: "not delivered yet: the worker of {} gets it with its next heartbeat or report",
    Arrival.NEXT_RUN: "not delivered: the worker of {} reads it in its next run",
}


@frozen
class Commented:
    # By id, for the task if it is running, and for its running subtasks.
    arrivals: dict[str, Arrival]

    @property
    def sentences(self) -> list[str]:
        return [_ARRIVALS[arrival].format(task_id) for task_id, arrival in self.arrivals.items()]

    def json(self) -> dict[str, Any]:
        return {"delivered": set(self.arrivals.values()) == {Arrival.NOW}, "arrives": self.arrivals}


@masks_workers_text
def comment(board: Board, actor: Actor, task_id: str, body: str, author: str | None = None) -> Commented:
    require_own_name(actor, author)
    with opened(board, actor, task_id) as (store, task):
        with store.transaction():
            require_current_run(store, actor)
            editing.comment(store, task.id, author or actor.name, body, role_of(store, actor))
            added = store.comments.of(task.id)[-1]
            family = [store.tasks.get(task.id), *store.parts.descendants(task.id)]
        running = [one for one in family if one.status == Status.RUNNING and one.id != actor.task_id]
        deadline = time.monotonic() + _DELIVERY_SECONDS
        return Commented({one.id: _arrival(store, one, added, deadline) for one in running})


def _arrival(store: Store, task: Task, added: Comment, deadline: float) -> Arrival:
    run_id = task.current_run_id
    if added not in delivery.comments_for(store, task) or _is_deaf(store, task):
        return Arrival.NEXT_RUN
    while not any(one.comment_id == added.id for one in store.deliveries.to_run(run_id)):
        if time.monotonic() > deadline or not store.runs.facts(run_id).is_listening:
            return Arrival.NEXT_REPORT
        time.sleep(0.05)
    return Arrival.NOW


def with_heartbeat(board: Board, store: Store, actor: Actor, task: Task) -> str:
    """The run's new comments, as text for its worker."""
    if not (new := _new_for(store, actor, task)):
        return ""
    text, program = _text(board, store, task, new), program_of(store, task)
    # A script may throw this answer away, so it is shown them again with its report.
    delivery.record(store, task, new, is_shown=actor.is_orchestrator or bool(program and program.reads_answers))
    return text


def require_seen(board: Board, store: Store, actor: Actor, task: Task, report: dict[str, Any]) -> None:
    """For the start of a report, so that one which is refused costs no commit and no check."""
    if new := _new_for(store, actor, task):
        raise _refusal(board, store, actor, task, new, report)
    if actor.is_worker and store.runs.facts(task.current_run_id).returned_as:
        store.runs.record(task.id, task.current_run_id, returned_as=None, returned_because=None)


@contextmanager
def accepting(board: Board, store: Store, actor: Actor, task: Task, report: dict[str, Any]) -> Iterator[None]:
    """The transaction in which a report ends its run. `report` holds the columns that the run keeps of it."""
    with store.transaction():
        require_current_run(store, actor)
        if not (new := _new_for(store, actor, task)):
            yield
            return
    raise _refusal(board, store, actor, task, new, report)


def has_claimed(store: Store, actor: Actor, task: Task) -> bool:
    """Whether the actor is an agent that does the task itself, with no dispatcher."""
    return actor.is_orchestrator and task.status == Status.RUNNING and not store.workers.find(task.current_run_id or 0)


def program_of(store: Store, task: Task) -> "Program | None":
    worker = store.workers.find(task.current_run_id or 0)
    return agents.in_lane(worker.lane) if worker else None


def _is_deaf(store: Store, task: Task) -> bool:
    """Whether the worker is Triago's own code, which reports once and then exits."""
    return bool(store.runs.facts(task.current_run_id).phase) and program_of(store, task) is None


def _new_for(store: Store, actor: Actor, task: Task) -> list[Comment]:
    if task.status != Status.RUNNING or not (actor.is_worker or has_claimed(store, actor, task)):
        return []
    new = delivery.unseen(store, task, task.current_run_id)
    return [one for one in new if one.role == Role.PERSON or one.author != actor.name]


def _refusal(
    board: Board, store: Store, actor: Actor, task: Task, new: list[Comment], report: dict[str, Any]
) -> Conflict:
    text = _text(board, store, task, new)
    with store.transaction():
        require_current_run(store, actor)
        if not _is_deaf(store, task):
            delivery.record(store, task, new)
        runs.return_report(store, task, replace(runs.COMMENTED, report=report))
    return Conflict(
        "The report on ", task, f" is not accepted yet. Act on this, and report again.\n\n{text}", code="new_comments"
    )


def _text(board: Board, store: Store, task: Task, new: list[Comment]) -> str:
    # Imported here, so that a run with no new comment stays quick.
    from orchestrator.runs.brief import new_comments

    return new_comments(board, store, task, new)
