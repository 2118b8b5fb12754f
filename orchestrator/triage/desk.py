"""A person's requests to the models, inside a process that lives on and serves several at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

from orchestrator import config, limits
from orchestrator.board.board import Board
from orchestrator.config import Slot
from orchestrator.errors import TriagoError
from orchestrator.triage import lease
from orchestrator.triage.outcome import Outcome, Verb
from orchestrator.triage.proposals import waiting
from orchestrator.triage.subject import read_subject
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.llm.connection import Connection
    from orchestrator.triage.describe import Described

_KEEP_WARM_SECONDS = 300


@dataclass
class Job:
    """What a request is waiting for, in words."""

    status: str = "starting"
    notices: list[str] = field(default_factory=list)

    def update(self, status: str) -> None:
        self.status = status or self.status

    def notice(self, text: str) -> None:
        self.notices.append(text)


class Desk:
    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        # The embedded model fills the machine, and is slow to load: there is one, and it is kept for a while.
        self._embedded: Connection | None = None
        self._turn = threading.Lock()
        self._unloading: threading.Timer | None = None

    def plan(
        self, board: Board, verb: Verb, task_id: str, author: str | None, *, preview: bool = False, feedback: str = ""
    ) -> Outcome:
        """Every expected failure is an outcome."""
        try:
            limits.check_name("author", author)
            limits.check_text("feedback", feedback)
            with board.read() as store:
                if store.tasks.find(task_id) is None:
                    return Outcome(verb, task_id, False, "unknown task id")
                read_subject(store, task_id, verb)
        except TriagoError as error:
            return Outcome(verb, task_id, False, str(error))
        try:
            with (
                lease.reserved(board, [task_id], lease.overrides_automation(verb, preview)),
                self._listed(board, task_id) as job,
            ):
                from orchestrator.triage.planner import SLOT_OF, Planner

                with self._connected(board, SLOT_OF[verb], job) as connection:
                    planner = Planner.of(board, config.load(board.home), verb, connection, author)
                    return replace(planner, preview=preview, feedback=feedback).plan(task_id, job)
        except (TriagoError, HomeFileError) as error:
            # No request was made, but the reason has to outlast the page that asked.
            with suppress(TriagoError), board.write() as store, store.transaction():
                store.events.add(task_id, f"{verb}_failed", {"reason": str(error), "by": author})
            return Outcome(verb, task_id, False, str(error))

    def revise(self, board: Board, task_id: str, author: str | None, feedback: str) -> Outcome:
        with board.read() as store:
            verb = cast("Verb", waiting(store, task_id).verb)
        return self.plan(board, verb, task_id, author, preview=True, feedback=feedback)

    def describe(self, board: Board, name: str, *, overwrite: bool) -> "Described":
        from orchestrator.triage.describe import Described, describe_auto

        try:
            with self._connected(board, "profile_describer", job := Job()) as connection:
                return describe_auto(board, connection, name, overwrite=overwrite, progress=job)
        except (TriagoError, HomeFileError) as error:
            return Described(name, False, str(error))

    def close(self) -> None:
        if self._embedded:
            self._embedded.transport.close()

    @contextmanager
    def _listed(self, board: Board, task_id: str) -> Iterator[Job]:
        job = Job()
        is_first = self.jobs.setdefault((board.slug, task_id), job) is job
        try:
            yield job
        finally:
            if is_first:
                del self.jobs[board.slug, task_id]

    @contextmanager
    def _connected(self, board: Board, slot: Slot, job: Job) -> Iterator["Connection"]:
        from orchestrator.triage.models import connect

        connection = connect(board.home, config.load(board.home), slot, None)
        if connection.endpoint.api != "embedded":
            with connection:
                yield connection
            return
        job.update("waiting for the embedded model")
        with self._turn:
            if self._embedded and self._embedded.endpoint.model == connection.endpoint.model:
                connection.transport = self._embedded.transport
            else:
                self.close()
            self._embedded = connection
            try:
                yield connection
            finally:
                self._unload_later()

    def _unload_later(self) -> None:
        def unload() -> None:
            with self._turn:
                if self._unloading is threading.current_thread():
                    self.close()

        if self._unloading:
            self._unloading.cancel()
        self._unloading = threading.Timer(_KEEP_WARM_SECONDS, unload)
        self._unloading.daemon = True
        self._unloading.start()
