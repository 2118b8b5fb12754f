"""Long work, such as a merge or a plan. It belongs to the server, so any page can see it and cancel it."""

import json
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response
from fastapi.encoders import jsonable_encoder
from pydantic import BaseModel

from orchestrator.board.board import Board
from orchestrator.domain.job import PLANNING, Job, JobKind, JobState
from orchestrator.domain.problem import Conflict, Problem, TriagoError, problem_of
from orchestrator.domain.task import PERSON
from orchestrator.operations import jobs as records
from orchestrator.operations import planning
from orchestrator.views.jobs import ShownJob, Waiting, recorded_jobs, shown_job
from orchestrator.web.context import TheBoard, details_of, in_own_thread
from prompts.overrides import HomeFileError

# For the routes that take `Prefer: respond-async`.
ACCEPTED: dict[int | str, dict[str, Any]] = {202: {"model": ShownJob, "description": "Started, as a job"}}


class Cancelled(KeyboardInterrupt):
    """Cancelling is the page's Ctrl-C, which every operation already leaves in good order."""


class Running:
    """A job in this process. Its work reports its progress here, and is interrupted here once it is cancelled."""

    def __init__(self, board: Board, job: Job) -> None:
        self.board, self.job = board, job
        # Records its end. None if the caller waits, and so is told.
        self.record: Callable[[Job], None] | None = None
        self.cancelled = threading.Event()
        self._status, self._notices = "starting", list[str]()
        self._waiting: Waiting | None = None

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def update(self, status: str) -> None:
        self.check()
        self._status = status or self._status

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.append(text)

    def wait(self, seconds: float, cause: str) -> None:
        self._status = f"waiting {seconds:.0f} s after {cause}"
        self._waiting = waiting = Waiting(cause, time.time() + seconds)
        self.cancelled.wait(seconds)
        # Several requests may be waiting.
        if self._waiting is waiting:
            self._waiting = None
        self.check()

    def fail(self, problem: Problem) -> None:
        """For work that fails and still gives an answer."""
        self.job = self.job.failed(problem)

    @property
    def can_cancel(self) -> bool:
        # A push that was cut short would leave a branch with no pull request.
        return self.job.kind != JobKind.PR

    def shown(self) -> ShownJob:
        with self.board.read() as store:
            return replace(
                shown_job(store, self.job),
                state=JobState.RUNNING,
                status=self._status,
                notices=list(self._notices),
                waiting=self._waiting,
                can_cancel=self.can_cancel,
                is_cancelling=self.cancelled.is_set(),
            )


Work = Callable[[Running], Any]


class Jobs:
    """The jobs of one server."""

    def __init__(self) -> None:
        self.models = planning.CachedModels()
        self._running: dict[str, Running] = {}

    def running(self, board: Board) -> list[Running]:
        return [one for one in list(self._running.values()) if one.board.slug == board.slug]

    def of(self, board: Board, task_id: str) -> ShownJob | None:
        return next((one.shown() for one in reversed(self.running(board)) if one.job.subject == task_id), None)

    def listed(self, board: Board) -> list[ShownJob]:
        jobs = [one.shown() for one in self.running(board)]
        return list({job.task_id or job.kind: job for job in [*recorded_jobs(board), *jobs]}.values())

    def run(self, running: Running, work: Work) -> Any:
        self._running[running.job.job_id] = running
        try:
            return work(running)
        except Cancelled:
            raise Conflict("A person cancelled it.", code="cancelled") from None
        finally:
            self._running.pop(running.job.job_id, None)

    def start(self, running: Running, work: Work) -> ShownJob:
        running.record = records.begin(running.board, PERSON, running.job)
        self._running[running.job.job_id] = running
        threading.Thread(target=self._run_unwatched, args=(running, work), daemon=True).start()
        return running.shown()

    def _run_unwatched(self, running: Running, work: Work) -> None:
        job = running.job
        try:
            answer = json.dumps(jsonable_encoder(work(running)))
            job = replace(running.job, answer=answer, state=JobState.FAILED if running.job.failure else JobState.DONE)
        except Cancelled:
            job = replace(job, state=JobState.CANCELLED)
        except (TriagoError, HomeFileError, OSError) as error:
            job = job.failed(problem_of(error), **details_of(error))
        except Exception as error:
            job = job.failed(Problem("crashed", f"Triago failed with {error!r}. The server has printed more."))
            raise
        finally:
            self._end(running, job)

    def cancel(self, running: Running) -> None:
        if not running.can_cancel:
            raise Conflict("A push cannot be cancelled.")
        is_given_up = running.job.kind in PLANNING and planning.cancel(running.board, PERSON, running.job.subject)
        self._interrupt(running, at_once=is_given_up or running.job.kind == JobKind.ASSESS)

    def cancel_planning(self, board: Board, task_id: str) -> None:
        """Whichever process makes the plan. A caller who waits for it is told by the plan's own outcome."""
        is_given_up = planning.cancel(board, PERSON, task_id)
        for running in self.running(board):
            if running.record and running.job.subject == task_id and running.job.kind in PLANNING:
                self._interrupt(running, at_once=is_given_up)

    def _interrupt(self, running: Running, *, at_once: bool) -> None:
        """A request to a model cannot be called back, so its job may end `at_once`, before its thread does.

        Any other job ends as its work does, since the work may be done by now.
        """
        running.cancelled.set()
        if at_once:
            self._end(running, replace(running.job, state=JobState.CANCELLED))

    def _end(self, running: Running, job: Job) -> None:
        """Only the first call counts. A job whose end cannot be recorded reads as interrupted."""
        if self._running.pop(job.job_id, None) and running.record:
            with suppress(TriagoError, OSError):
                running.record(job)


async def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


TheJobs = Annotated[Jobs, Depends(_jobs)]
_Prefer = Annotated[str, Header(description="With `respond-async`, the answer is a job, at once. See `GET /jobs`.")]


@dataclass
class _Launcher:
    board: TheBoard
    jobs: TheJobs
    prefer: _Prefer = ""

    async def __call__(self, kind: JobKind, task_id: str | None, request: BaseModel, work: Work) -> Any:
        """Gives the work's answer, or else the job, as the caller prefers."""
        job = Job(task_id or kind, uuid.uuid4().hex, kind, json.dumps(request.model_dump()), int(time.time()))
        running = Running(self.board, job)
        if "respond-async" not in self.prefer.lower():
            return await in_own_thread(lambda: self.jobs.run(running, work))
        started = await in_own_thread(lambda: self.jobs.start(running, work))
        return Response(json.dumps(jsonable_encoder(started)), 202, media_type="application/json")


Launch = Annotated[_Launcher, Depends()]
