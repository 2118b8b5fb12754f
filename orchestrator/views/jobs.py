"""The long work of the dashboard's server, as a person is shown it."""

import json
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from orchestrator.board.board import Board, folder_name
from orchestrator.board.checks import commands_of
from orchestrator.domain.job import SHOWN_SECONDS, Job, JobState
from orchestrator.domain.problem import Problem
from orchestrator.store.store import Store
from orchestrator.views.wording import shown

_INTERRUPTED = Problem("interrupted", "The server stopped during this work. What it had finished by then is kept.")


@dataclass(frozen=True)
class Waiting:
    cause: str
    # The time of the next try.
    until: float


@dataclass(frozen=True)
class ShownJob:
    id: str
    kind: str
    task_id: str | None
    title: str | None
    state: str
    request: dict[str, Any]
    started_at: int
    ended_at: int | None
    answer: dict[str, Any] | None
    problem: dict[str, Any] | None
    # Whether its card has moved on since it ended.
    is_outdated: bool
    # Only the server that does the work knows the rest.
    status: str = "working"
    notices: list[str] = field(default_factory=list)
    waiting: Waiting | None = None
    can_cancel: bool = False
    is_cancelling: bool = False


def lock_of(board: Board, subject: str) -> Path:
    """Held while the job runs. A server that is killed lets go of it, on whichever host it was."""
    return board.home.board_folder(board.slug) / "jobs" / f"{folder_name(subject)}.lock"


def basis_of(store: Store, job: Job) -> str | None:
    """It changes when the card moves, finishes again, gets another plan or check, or is merged or pushed."""
    if not (task := store.tasks.find(job.subject)):
        return None
    landings = sorted((one.tip, one.state, one.pushed or "") for one in store.landings.of(task.id))
    plans = [(one.id, one.state) for one in store.plans.of(task.id)[-1:]]
    pull = store.pulls.find(task.id)
    facts = [task.status, task.completed_at, landings, plans, pull and pull.state, commands_of(store, task)]
    # A check's command may hold a secret.
    return sha256(json.dumps(facts).encode()).hexdigest()


def is_current(store: Store, job: Job) -> bool:
    """Whether it is still worth telling. A failure is, for as long as its card stands as it did."""
    if job.ended_at is None or job.ended_at > store.now() - SHOWN_SECONDS:
        return True
    return job.state == JobState.FAILED and job.basis == basis_of(store, job)


def failure_of(store: Store, subject: str) -> Job | None:
    """The subject's last job, if it failed and nobody has dealt with that."""
    job = store.jobs.find(subject)
    return job if job and job.state == JobState.FAILED and job.basis == basis_of(store, job) else None


def recorded_jobs(board: Board) -> list[ShownJob]:
    with board.read() as store:
        running = [job for job in store.jobs.all() if job.state == JobState.RUNNING]
    # A job records its end before it lets go of its lock. So one that still runs in the second reading has died.
    unlocked = {job.job_id for job in running if not board.backend.is_taken(lock_of(board, job.subject))}
    with board.read() as store:
        jobs = [
            job.failed(_INTERRUPTED) if job.job_id in unlocked and not job.ended_at else job for job in store.jobs.all()
        ]
        return [shown_job(store, job) for job in jobs if is_current(store, job)]


def shown_job(store: Store, job: Job) -> ShownJob:
    task, problem = store.tasks.find(job.subject), job.problem
    return ShownJob(
        id=job.job_id,
        kind=job.kind,
        task_id=job.task_id,
        title=task.title if task else None,
        state=job.state,
        request=json.loads(job.request),
        started_at=job.started_at,
        ended_at=job.ended_at,
        answer=json.loads(job.answer or "null"),
        problem=asdict(shown(problem)) | json.loads(job.details or "{}") if problem else None,
        is_outdated=job.state != JobState.RUNNING and job.basis != basis_of(store, job),
    )
