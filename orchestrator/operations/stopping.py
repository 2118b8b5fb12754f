"""Ending workers' processes. Every operation that takes a task out of `running` comes through here.

The exception is a worker's own report. The dispatcher gives that worker two minutes to finish and exit.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from orchestrator.board.actor import Actor
from orchestrator.board.board import Board
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.dispatch.supervise import Supervisor

_LOCK_SECONDS = 30


@contextmanager
def stopping_ended_runs(
    board: Board, store: Store, actor: Actor, tasks: Collection[Task], reason: str
) -> Iterator[None]:
    """Afterwards, stops the worker of each of these tasks whose status the block has changed.

    It does so even if the block raises, since a failed check both ends a run and raises an error.
    """
    tasks = [task for task in tasks if task.id != actor.task_id]
    for task in tasks:
        if task.status == Status.RUNNING:
            # Another program's worker is known only by the pid on its task, which the change is about to clear.
            _supervisor(board, store).adopt(task)
    try:
        yield
    finally:
        before = {task.id: task for task in tasks}
        ended = [
            worker.run_id
            for worker in store.workers.all()
            if worker.task_id in before
            and (now := store.tasks.get(worker.task_id)).current_run_id != worker.run_id
            and now.status != before[now.id].status
        ]
        if ended:
            with _between_ticks(board):
                _stop_workers(board, store, ended, reason)


def stop_then(board: Board, store: Store, task_id: str, reason: str, change: Callable[[], object]) -> None:
    """Ends a task's run, if it has one, and changes the task before any dispatcher can start it again.

    The worker is stopped first, because the task goes back in the queue and must never have two workers.
    """
    from orchestrator.dispatch.supervise import reclaim_by_hand

    def end_run_and_change() -> None:
        if (task := store.tasks.get(task_id)).status == Status.RUNNING:
            reclaim_by_hand(store, task, reason)
        change()

    with _between_ticks(board):
        # A stopped worker cannot be brought back, so a dry run first finds out whether the change would be refused.
        with suppress(_RollBack), store.transaction():
            end_run_and_change()
            raise _RollBack
        _supervisor(board, store).adopt(store.tasks.get(task_id))
        _stop_workers(board, store, [one.run_id for one in store.workers.all() if one.task_id == task_id], reason)
        with store.transaction():
            end_run_and_change()


class _RollBack(Exception):
    pass


@contextmanager
def _between_ticks(board: Board) -> Iterator[None]:
    with board.backend.locked(board.tick_lock, wait=_LOCK_SECONDS) as acquired:
        if not acquired:
            raise Conflict(
                f"A dispatcher has been in one tick for {_LOCK_SECONDS} s, so no worker was stopped. Try again."
            )
        yield


def _supervisor(board: Board, store: Store) -> "Supervisor":
    from orchestrator.dispatch.report import TickReport
    from orchestrator.dispatch.supervise import Supervisor
    from orchestrator.processes import Groups

    # A run that a person ends is not a failure, so the limits are never used.
    return Supervisor(board, store, TickReport(), failure_limit=1, stale_seconds=0, groups=Groups())


def _stop_workers(board: Board, store: Store, run_ids: Collection[int], reason: str) -> None:
    from orchestrator.dispatch.supervise import BY_HAND, GRACE_SECONDS

    supervisor = _supervisor(board, store)
    for worker in filter(None, map(store.workers.find, run_ids)):
        supervisor.stop(worker, BY_HAND + reason)
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    while alive := [worker for worker in filter(None, map(store.workers.find, run_ids)) if supervisor.watch(worker)]:
        if time.monotonic() > deadline:
            raise Conflict(f"The worker of {alive[0].task_id} (pid {alive[0].pid}) does not end, so its claim stands.")
        time.sleep(0.02)
