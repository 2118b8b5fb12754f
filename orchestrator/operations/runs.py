"""Starting a run by hand, keeping it alive, and ending it: block, reclaim and archive.

Every operation that takes a task out of `running` stops its worker here. The exception is a worker's own report, after
which the dispatcher gives that worker two minutes to exit.
"""

import heapq
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from orchestrator import limits
from orchestrator.board import delivery, editing, runs
from orchestrator.board.board import Board
from orchestrator.board.outsiders import role_of
from orchestrator.board.situation import Situation
from orchestrator.board.waits import BINDING, first_wait
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Stop, StopCause
from orchestrator.domain.task import PERSON, Actor, Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.operations import comments
from orchestrator.operations.permissions import (
    masks_workers_text,
    opened,
    require_current_run,
    require_own_task,
    require_person,
)
from orchestrator.operations.tasks import Changed, check_assignee
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.dispatch.supervise import Supervisor
    from orchestrator.workspaces.preparing import Prepared

_LOCK_SECONDS = 30
_UNFINISHED = (WaitKind.PREREQUISITES, WaitKind.STRANDED)


@frozen
class Claimed:
    task: Task
    # None unless it is a worktree task.
    worktree: "Prepared | None"


def claim(board: Board, actor: Actor, task_id: str, seconds: int = runs.CLAIM_SECONDS) -> Claimed:
    require_person(actor, "claim a task")
    with opened(board, actor, task_id) as (store, _):
        with store.transaction():
            task = store.tasks.get(task_id)
            if actor.is_agent and (wait := first_wait(Situation(board, store), task, BINDING)):
                raise Conflict("Cannot claim ", task, ": ", wait.problem, code=wait.kind)
            task = runs.claim(store, task_id, seconds)
            delivery.record(store, task, delivery.comments_for(store, task))
        return Claimed(task, make_folder_for_claim(board, store, task))


def next_task(board: Board, assignee: str | None) -> Task | None:
    """The ready task that the dispatcher would start first, of one profile or of any."""
    with board.read() as store:
        names = [editing.assignee_name(assignee)] if assignee else [None, *store.queue.ready_assignees()]
        queue = heapq.merge(*map(store.queue.ready, names), key=lambda task: (-task.priority, task.created_at))
        situation = Situation(board, store)
        return next((task for task in queue if not first_wait(situation, task, {*BINDING, *_UNFINISHED})), None)


def make_folder_for_claim(board: Board, store: Store, task: Task) -> "Prepared | None":
    """A person who takes a worktree task gets its worktree, as a worker would, unless that is on another host."""
    if task.workspace_kind != "worktree" or store.workspaces.of(task.id).host not in (None, board.home.host):
        return None
    from orchestrator.runs.checking import prepare, set_up
    from orchestrator.runs.fixing import give_test

    try:
        prepared = set_up(board, store, PERSON, task, prepare(board, store, task))
        if not (prepared.conflict or prepared.obstacle):
            give_test(board, store, store.tasks.get(task.id))
        return prepared
    except WorkspaceError as error:
        raise Conflict(task, " is claimed, but has no worktree to work in: ", error.problem.ended()) from None


@masks_workers_text
def heartbeat(board: Board, actor: Actor, task_id: str, note: str | None = None) -> str:
    """Returns the run's new comments, as text for its worker."""
    with opened(board, actor, task_id) as (store, task):
        require_own_task(actor, task, "send a heartbeat for")
        with store.transaction():
            require_current_run(store, actor)
            runs.heartbeat(store, task.id, note)
        return comments.with_heartbeat(board, store, actor, task)


@masks_workers_text
def block(board: Board, actor: Actor, task_id: str, reason: str | None) -> None:
    with opened(board, actor, task_id) as (store, task):
        require_own_task(actor, task, "block")
        reason = reason if reason and reason.strip() else "no reason was given"
        with (
            stopping_ended_runs(board, store, actor, [task], "blocked"),
            comments.accepting(board, store, actor, task, {"summary": reason}),
        ):
            editing.block(store, task.id, reason)


def reclaim(board: Board, actor: Actor, task_id: str, reason: str = "", *, reassign_to: str | None = None) -> Changed:
    """Stops a task's worker and puts the task back in the queue, for another profile if one is given."""
    require_person(actor, "reclaim a task")
    limits.check_text("reason", reason)
    with opened(board, actor, task_id) as (store, task):
        warnings = check_assignee(board, actor, reassign_to)
        if task.status != Status.RUNNING and reassign_to is None:
            raise Conflict(
                "Cannot reclaim ",
                task,
                f": its status is {task.status}, so it has no run to stop.",
                Remedy("show", (task.id,), purpose="To see why"),
            )

        def reassign() -> None:
            if task.status != Status.RUNNING and reason.strip():
                # There is no run to carry the reason.
                editing.comment(store, task.id, actor.name, reason, role_of(store, actor))
            if reassign_to is not None:
                editing.assign(store, task.id, reassign_to)

        stop_run_and_change(board, store, task.id, reason, reassign)
        return Changed(store.tasks.get(task.id), warnings)


def archive(board: Board, actor: Actor, task_id: str) -> editing.Archival:
    """Archives a task with its unfinished subtasks."""
    require_person(actor, "archive a task")
    with (
        opened(board, actor, task_id) as (store, task),
        stopping_ended_runs(board, store, actor, [task, *store.parts.descendants(task.id)], "archived"),
    ):
        return editing.archive(store, task.id)


@contextmanager
def stopping_ended_runs(
    board: Board, store: Store, actor: Actor, tasks: Collection[Task], reason: str
) -> Iterator[None]:
    """Afterwards, stops the worker of each of these tasks whose status the block has changed.

    It does so even if the block raises, since a failed check both ends a run and raises an error.
    """
    running = [task for task in tasks if task.status == Status.RUNNING]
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
            _stop_after_change(board, store, ended, Stop(StopCause.RECLAIMED, reason))
        _fetch_branches(board, store, running)


def _fetch_branches(board: Board, store: Store, tasks: Iterable[Task]) -> None:
    """A run that was claimed by hand has no process of Triago's that would fetch its commits as it ends."""
    for task in tasks:
        if task.workspace_kind == "worktree" and store.tasks.get(task.id).status != Status.RUNNING:
            from orchestrator.runs.collecting import fetch_after_run

            fetch_after_run(board, store, task.id, wait=False)


def _stop_after_change(board: Board, store: Store, run_ids: Collection[int], stop: Stop) -> None:
    # Recorded first. If a long tick keeps this process from stopping the workers, the dispatcher does so instead.
    with store.transaction():
        for run_id in run_ids:
            store.workers.ask_to_stop(run_id, stop)
    with board.backend.locked(board.tick_lock, wait=_LOCK_SECONDS) as acquired:
        if acquired:
            _stop_workers(board, store, run_ids, stop)


def stop_run_and_change(board: Board, store: Store, task_id: str, reason: str, change: Callable[[], object]) -> None:
    """Ends a task's run, if it has one, and changes the task before any dispatcher can start it again.

    The worker is stopped first, because the task goes back in the queue and must never have two workers.
    """
    stop = Stop(StopCause.RECLAIMED, reason)

    def end_run_and_change() -> None:
        if (task := store.tasks.get(task_id)).status == Status.RUNNING:
            runs.end_run_by_hand(store, task, stop)
        change()

    with _between_ticks(board):
        # A stopped worker cannot be brought back, so a dry run first finds out whether the change would be refused.
        with suppress(_RollBack), store.transaction():
            end_run_and_change()
            raise _RollBack
        _supervisor(board, store).adopt(store.tasks.get(task_id))
        _stop_workers(board, store, [one.run_id for one in store.workers.all() if one.task_id == task_id], stop)
        with store.transaction():
            end_run_and_change()
    _fetch_branches(board, store, [store.tasks.get(task_id)])


def ask_runs_to_stop(board: Board, store: Store, tasks: Collection[Task], reason: str) -> list[Task]:
    """The first half of `stop`: tells these tasks' workers to end. Returns the tasks that have a run or a worker.

    The request is stored, so a dispatcher or runner carries it out if this process does not get to the second half.
    """
    supervisor, by_id = _supervisor(board, store), {task.id: task for task in tasks}
    for task in by_id.values():
        supervisor.adopt(task)
    with store.transaction():
        workers = [worker for worker in store.workers.all() if worker.task_id in by_id]
        for worker in workers:
            store.workers.ask_to_stop(worker.run_id, Stop(StopCause.STOPPED, reason))
    with board.backend.locked(board.tick_lock, wait=1) if workers else nullcontext(False) as acquired:
        for worker in store.workers.all() if acquired else ():
            if worker.task_id in by_id:
                supervisor.watch(worker)
    busy = {worker.task_id for worker in workers}
    return [task for task in by_id.values() if task.id in busy or task.status == Status.RUNNING]


def await_stopped_runs(board: Board, store: Store, tasks: Collection[Task], reason: str) -> None:
    """The second half of `stop`: waits until the workers are dead, and queues their tasks again."""
    ids = {task.id for task in tasks}
    with _between_ticks(board) if ids else nullcontext():
        for task in store.queue.running():
            if task.id in ids:
                _supervisor(board, store).adopt(task)
        run_ids = [worker.run_id for worker in store.workers.all() if worker.task_id in ids]
        _stop_workers(board, store, run_ids, Stop(StopCause.STOPPED, reason))
        with store.transaction():
            # These were claimed by hand, or their worker has not started.
            for task in store.queue.running():
                if task.id in ids:
                    runs.end_run_by_hand(store, task, Stop(StopCause.STOPPED, reason))
    _fetch_branches(board, store, tasks)


def finish_stopping(board: Board, store: Store, task_id: str, reason: str) -> None:
    """Ends the runs of a card that was stopped inside a transaction, with those of its subtasks."""
    tasks = [store.tasks.get(task_id), *store.parts.descendants(task_id)]
    # The request is stored, so a worker that does not end now is ended by a dispatcher or its runner.
    with suppress(Conflict):
        await_stopped_runs(board, store, ask_runs_to_stop(board, store, tasks, reason), reason)


def await_exit(board: Board, store: Store, tasks: Collection[Task], on_wait: Callable[[str], None]) -> None:
    """Waits until the workers of these finished tasks have ended, since one may still write after its report."""
    from orchestrator.dispatch.supervise import EXIT_AFTER_REPORT_SECONDS, KILL_AFTER_SECONDS

    ids, supervisor = {task.id for task in tasks}, _supervisor(board, store)
    deadline = time.monotonic() + EXIT_AFTER_REPORT_SECONDS + 2 * KILL_AFTER_SECONDS
    while workers := [worker for worker in store.workers.all() if worker.task_id in ids]:
        if time.monotonic() > deadline:
            raise Conflict(f"The worker of {workers[0].task_id} has not ended, and may still write. Try again.")
        on_wait(f"waiting for the worker of {workers[0].task_id} to end")
        # There may be no dispatcher to notice that it has.
        with _between_ticks(board):
            for worker in filter(None, (store.workers.find(worker.run_id) for worker in workers)):
                supervisor.watch(worker)
        time.sleep(0.1)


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
    from orchestrator.dispatch.supervise import Supervisor, TickReport
    from orchestrator.processes import ProcessGroups

    # A run that a person ends is not a failure, so the limits are never used.
    return Supervisor(board, store, TickReport(), failure_limit=1, stale_seconds=0, groups=ProcessGroups())


def _stop_workers(board: Board, store: Store, run_ids: Collection[int], stop: Stop) -> None:
    from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS

    supervisor = _supervisor(board, store)
    for worker in filter(None, map(store.workers.find, run_ids)):
        if worker.stop_sent_at is None or worker.stop != stop:
            supervisor.stop(worker, stop)
    deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
    while alive := [worker for worker in filter(None, map(store.workers.find, run_ids)) if supervisor.watch(worker)]:
        if time.monotonic() > deadline:
            if runner := alive[0].runner:
                raise Conflict(f"{runner} does not answer. It stops the worker of {alive[0].task_id} when it does.")
            raise Conflict(f"The worker of {alive[0].task_id} (pid {alive[0].pid}) does not end, so its claim stands.")
        time.sleep(0.02)
