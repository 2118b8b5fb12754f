"""A person's ways of ending a run: reclaim, reassign, block, archive and undo."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from orchestrator import limits
from orchestrator.board.actor import Actor
from orchestrator.board.archiving import Archival, archive
from orchestrator.board.assignment import assign, assignee_name
from orchestrator.board.blocking import block
from orchestrator.board.board import Board
from orchestrator.dispatch.report import TickReport
from orchestrator.dispatch.supervise import BY_HAND, GRACE_SECONDS, Supervisor, reclaim_by_hand
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.processes import Groups
from orchestrator.store.store import Store
from orchestrator.triage.undo import Undone, undo

_LOCK_SECONDS = 30


def reclaim(
    board: Board, store: Store, task_id: str, reason: str, actor: Actor, *, reassign_to: str | None = None
) -> Task:
    """Stop a task's worker and put the task back in the queue, for another profile if one is given."""
    limits.check_text("reason", reason)
    assignee_name(reassign_to)
    task = store.tasks.get(task_id)
    actor.check_may_change(task)
    if task.status != Status.RUNNING and reassign_to is None:
        raise Conflict(f"Cannot reclaim {task.id}: its status is {task.status}.")
    stop_then(board, store, task_id, reason, lambda: reassign_to is None or assign(store, task_id, reassign_to))
    return store.tasks.get(task_id)


def stop_then(board: Board, store: Store, task_id: str, reason: str, change: Callable[[], object]) -> None:
    """End a task's run, if it has one, and change the task before any dispatcher can start it again."""

    def end_run_and_change() -> None:
        if (task := store.tasks.get(task_id)).status == Status.RUNNING:
            reclaim_by_hand(store, task, reason)
        change()

    with _between_ticks(board):
        # A worker cannot be brought back, so a refusal has to come before it is stopped.
        with suppress(_Rehearsed), store.transaction():
            end_run_and_change()
            raise _Rehearsed
        _end_workers(board, store, [store.tasks.get(task_id)], reason)
        with store.transaction():
            end_run_and_change()


class _Rehearsed(Exception):
    """Rolls a transaction back."""


def archive_and_stop(board: Board, store: Store, task_id: str, actor: Actor) -> Archival:
    task = store.tasks.get(task_id)
    actor.check_may_change(task)
    _supervisor(board, store).adopt(task)
    done = archive(store, task_id)
    ended = [task, *done.cancelled]
    if {worker.task_id for worker in store.workers.all()} & {task.id for task in ended}:
        with _between_ticks(board):
            _end_workers(board, store, [store.tasks.get(task.id) for task in ended], "archived")
    return done


def block_and_stop(board: Board, store: Store, task_id: str, reason: str, actor: Actor) -> None:
    """A worker that blocks its own task is left to wind down."""
    task = store.tasks.get(task_id)
    has_worker = not actor.task_id and _supervisor(board, store).adopt(task)
    block(store, task_id, reason, actor)
    if has_worker:
        with _between_ticks(board):
            _end_workers(board, store, [store.tasks.get(task_id)], "blocked")


def undo_and_stop(board: Board, store: Store, task_id: str, actor: Actor, *, force: bool) -> Undone:
    actor.check_is_person("undo a plan")
    with _between_ticks(board):
        for task in [store.tasks.get(task_id), *store.parts.subtasks(task_id)] if force else ():
            _supervisor(board, store).adopt(task)
        done = undo(store, task_id, actor.name, force=force)
        _end_workers(board, store, [store.tasks.get(task.id) for task in [done.card, *done.cancelled]], "undone")
        return done


@contextmanager
def _between_ticks(board: Board) -> Iterator[None]:
    with board.backend.locked(board.tick_lock, wait=_LOCK_SECONDS) as had:
        if not had:
            raise Conflict(
                f"A dispatcher has been in one tick for {_LOCK_SECONDS} s, so no worker was stopped. Try again."
            )
        yield


def _supervisor(board: Board, store: Store) -> Supervisor:
    # A run that a person ends is no failure, so the limits do not come into it.
    return Supervisor(board, store, TickReport(), failure_limit=1, stale_seconds=0, groups=Groups())


def _end_workers(board: Board, store: Store, tasks: Collection[Task], reason: str) -> None:
    supervisor, ids = _supervisor(board, store), {task.id for task in tasks}
    for task in tasks:
        supervisor.adopt(task)
    for worker in store.workers.all():
        if worker.task_id in ids:
            supervisor.stop(worker, BY_HAND + reason)
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    while alive := [worker for worker in store.workers.all() if worker.task_id in ids and supervisor.watch(worker)]:
        if time.monotonic() > deadline:
            raise Conflict(f"The worker of {alive[0].task_id} (pid {alive[0].pid}) does not end, so its claim stands.")
        time.sleep(0.02)
