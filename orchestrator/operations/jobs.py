"""Recording the long work that a server does for a person who does not wait for it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.domain.job import Job
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Actor
from orchestrator.operations.permissions import require_no_agent
from orchestrator.views.jobs import basis_of, is_current, lock_of

# A reader holds the lock for a moment, to see whether it is taken.
_LOCK_SECONDS = 0.5


def begin(board: Board, actor: Actor, job: Job) -> Callable[[Job], None]:
    """Records that the job runs. Call the result with the job as it has ended, from any thread."""
    require_no_agent(actor, "start work in the background")
    if job.task_id:
        board.with_task(job.task_id)
    with ExitStack() as stack:
        with board.write() as store:
            if not stack.enter_context(board.backend.locked(lock_of(board, job.subject), wait=_LOCK_SECONDS)):
                raise _busy()
            with store.transaction():
                for old in store.jobs.all():
                    if not is_current(store, old):
                        store.jobs.remove(old)
                store.jobs.put(replace(job, basis=basis_of(store, job)))
        lock = stack.pop_all()

    def end(ended: Job) -> None:
        with lock, board.write() as store, store.transaction():
            store.jobs.put(replace(ended, ended_at=store.now(), basis=basis_of(store, ended)))

    return end


def dismiss(board: Board, actor: Actor, job_id: str) -> None:
    """Forgets a job that has ended. One that is forgotten already is no error."""
    require_no_agent(actor, "dismiss a job")
    with board.read() as store:
        job = next((one for one in store.jobs.all() if one.job_id == job_id), None)
    if job and not job.ended_at and board.backend.is_taken(lock_of(board, job.subject)):
        raise _busy()
    if job:
        with board.write() as store, store.transaction():
            store.jobs.remove(job)


def _busy() -> Conflict:
    return Conflict("The server is still working on that. Wait until it has ended.", code="job_running")
