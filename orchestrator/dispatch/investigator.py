"""The process of one investigation: it makes the copy, starts and supervises the run, and records the verdict.

It has a session of its own, so the run stays within its bounds and its result is kept if the command that asked for
it is killed. If this process is killed, a guard kills the agent. The next one for that card goes on from the board.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from orchestrator import config, processes
from orchestrator.board import create, holds, investigations, runs
from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board
from orchestrator.board.bounds import lineage
from orchestrator.board.holds import STOPS
from orchestrator.board.investigations import conclude, lock_of, unknown
from orchestrator.board.situation import Situation
from orchestrator.board.waits import first_wait
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.remote import guard
from orchestrator.dispatch.schedule import try_start
from orchestrator.dispatch.supervise import Supervisor, TickReport
from orchestrator.domain.investigation import Doubt, Investigation
from orchestrator.domain.problem import Conflict, Problem, StoreError, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Stop, StopCause, Worker
from orchestrator.domain.task import Move, Role, Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, PYTHON, Home
from orchestrator.processes import Child
from orchestrator.runs.lanes import Lane, lane_of
from orchestrator.runs.launch import launch
from orchestrator.runs.reproducing import Bench, verdict
from orchestrator.store.store import Store
from orchestrator.store.tasks import Descent
from prompts import overrides
from prompts.overrides import HomeFileError

_LOOK_SECONDS = 0.1
_LIMITS_ON_WORKERS = (WaitKind.NO_ROOM, WaitKind.BOARD_FULL, WaitKind.PROFILE_FULL)
_INTERRUPTED = Stop(StopCause.STOPPED, "it was interrupted")


@frozen
class Order:
    task_id: str
    profile: str
    base_commit: str
    author: str
    budget_usd: float
    seconds: int
    # The card's last investigation when this one was asked for. Another since then has been paid for already.
    after: int | None


def start(board: Board, order: Order) -> Child:
    """It prints only its error. SIGTERM stops its agent, but not the checks of a finished run."""
    argv = [*PYTHON, "orchestrator.dispatch.investigator", board.slug, json.dumps(asdict(order))]
    command = processes.Command("run", argv, Path("/"), board.home.environ)
    return processes.start(command, processes.PIPE, processes.PIPE, processes.STDOUT, leader=['exec "$@"'])


def why_no_room(board: Board, store: Store, settings: KanbanSettings, order: Order) -> Problem | None:
    """The limit on live workers for which the run has to wait, as any other would. It always has room alone."""
    situation = Situation(board, store)
    situation.settings = settings.model_copy(update={"max_spawn": max(1, settings.max_spawn)})
    as_queued = replace(store.tasks.get(order.task_id), status=Status.READY, assignee=order.profile)
    return wait.problem if (wait := first_wait(situation, as_queued, _LIMITS_ON_WORKERS)) else None


class _Investigator:
    def __init__(self, board: Board, store: Store, order: Order, is_stopped: threading.Event) -> None:
        self._board, self._store, self._order, self._is_stopped = board, store, order, is_stopped
        self._settings, self._pause = config.load(board.home).kanban, current_pause(board.home)
        # With several hosts, a dispatcher elsewhere must not take the worker for one of its own, and find it dead.
        self._runner = f"investigator of {order.task_id}" if board.backend.spans_hosts else None

    def run(self) -> None:
        store, order = self._store, self._order
        with store.transaction():
            found = store.investigations.latest(order.task_id)
            if found and found.outcome and found.id != order.after:
                return
            if found and not (found.outcome or found.by_task):
                found = conclude(store, found, **unknown(Doubt.STOPPED, "It was interrupted before its run began."))
            if not found or found.outcome:
                task = store.tasks.get(order.task_id)
                found = investigations.begin(store, task, order.base_commit, order.profile, order.author)
        bench = Bench.of(self._board, store, found.task_id, found.profile, found.base_commit)
        if not found.by_task:
            place = ExitStack()
            try:
                bench.make_copy()
                place.enter_context(self._free_place(found))
                lane, found = self._lane(), self._with_card(found, bench)
            except StoreError:
                raise
            except (TriagoError, HomeFileError, OSError) as error:
                place.close()
                bench.discard_copy()
                conclude(store, found, **unknown(Doubt.NOT_STARTED, f"No agent was started: {error}"))
                return
            with self._guarded() as board:
                with place:
                    self._launch(board, store.tasks.get(str(found.by_task)), lane)
                self._supervise(str(found.by_task))
        else:
            self._supervise(found.by_task)
        card = self._closed(str(found.by_task))
        conclude(store, found, **verdict(bench, store.runs.of(card.id)[0]))
        bench.discard_copy()

    def _turn(self) -> AbstractContextManager[bool]:
        """Whether no tick is running, which then cannot begin."""
        return nullcontext(True) if self._runner else self._board.backend.locked(self._board.tick_lock, wait=1)

    @contextmanager
    def _free_place(self, found: Investigation) -> Iterator[None]:
        """A dispatcher may have filled the place while the copy was made. It starts nothing inside this block."""
        board = self._board
        no_room = partial(why_no_room, board, self._store, self._settings, self._order)
        while True:
            self._check_is_wanted(found)
            if not no_room():
                with self._turn() as has_turn, board.backend.locked(board.home.spawn_lock, wait=1) as may_start:
                    if has_turn and may_start and not no_room():
                        yield
                        return
            time.sleep(_LOOK_SECONDS)

    def _check_is_wanted(self, found: Investigation) -> None:
        hold = self._store.holds.find(found.task_id)
        was_stopped = hold and hold.cause in STOPS and (hold.since or 0) >= found.created_at
        if self._is_stopped.is_set() or self._store.tasks.get(found.task_id).closed or was_stopped:
            raise Conflict("it was stopped.")
        if (pause := current_pause(self._board.home)) and pause != self._pause:
            raise Conflict(pause.problem)

    def _lane(self) -> Lane:
        if not isinstance(lane := lane_of(self._board.home, self._order.profile), Lane):
            raise Conflict(lane.problem)
        return lane

    def _with_card(self, found: Investigation, bench: Bench) -> Investigation:
        """Adds the card that holds the run, and claims it before any dispatcher can see it."""
        store, order = self._store, self._order
        with store.transaction():
            self._check_is_wanted(found)
            report = store.tasks.get(found.task_id)
            new = create.NewTask(
                f"Investigate {report.id}",
                assignee=order.profile,
                tenant=report.tenant,
                workspace=f"dir:{bench.copy.folder}",
                max_runtime_seconds=order.seconds,
                skills=report.skills,
                created_by="triago",
                role=Role.DERIVED if found.is_derived else Role.AGENT,
                budget_usd=order.budget_usd,
            )
            card = create.create(store, new)
            store.cards.update(card.id, may_have_network=store.cards.of(report.id).may_have_network)
            # The project's environment and sandbox follow from this.
            store.workspaces.update(card.id, repository=bench.project.repository)
            # So the report's budget, its cost and `stop` cover the run. The number 0 counts towards no limit on cards.
            above = lineage(store, report.id)
            store.descents.add(Descent(card.id, above.request_id, report.id, above.generation + 1, 0))
            card = runs.claim(store, card.id)
            if self._runner:
                store.workers.put(
                    Worker(card.current_run_id or 0, card.id, order.profile, 0, "", "", "", runner=self._runner)
                )
            return store.investigations.update(found, by_task=card.id)

    @contextmanager
    def _guarded(self) -> Iterator[Board]:
        """The board, with an environment whose processes are killed when the block or this process ends."""
        board, mark = self._board, f"investigator {os.getpid()} {time.time_ns()} "
        url_file = lock_of(board, self._order.task_id).with_suffix(".url")
        environ = {**board.home.environ, guard.MARK: mark}
        with guard.guarded(mark, url_file):
            if self._runner:
                url_file.parent.mkdir(parents=True, exist_ok=True)
                url_file.touch(mode=0o600)
                url_file.write_text(board.backend.runner_registry().credentials()[0])
                environ = {name: value for name, value in environ.items() if name not in (DATABASE_URL, "PGPASSWORD")}
                environ[DATABASE_URL_FILE] = str(url_file)
            yield replace(board, home=replace(board.home, environ=environ))

    def _launch(self, board: Board, card: Task, lane: Lane) -> None:
        store = self._store
        try_start(board, store, card, lambda: launch(board, store, card, lane, self._settings), 1, TickReport())

    def _supervise(self, card_id: str) -> None:
        """Until the worker is dead. A daemon may do the same, so both take the lock of a tick."""
        board, store = self._board, self._store
        limit = self._settings.daily_agent_usd
        supervisor = Supervisor(board, store, runner=self._runner, daily_agent_usd=limit)
        while run_id := next((one.run_id for one in store.workers.all() if one.task_id == card_id), None):
            with self._turn() as has_turn:
                if has_turn and (worker := store.workers.find(run_id)):
                    is_working = store.tasks.get(card_id).status == Status.RUNNING
                    if self._is_stopped.is_set() and is_working and not worker.stop:
                        worker = supervisor.stop(worker, _INTERRUPTED)
                    supervisor.watch(worker)
            time.sleep(_LOOK_SECONDS)
        if self._runner:
            with suppress(FileNotFoundError):
                log = board.log(card_id).read_bytes()
                store.logs.add(card_id, store.runs.of(card_id)[0].id, 0, log, len(log))

    def _closed(self, card_id: str) -> Task:
        """Hermes's own tools may have ended the run, or a kill may have come before its worker started."""
        store = self._store
        with store.transaction():
            if (card := store.tasks.get(card_id)).status == Status.RUNNING:
                runs.end_run_by_hand(store, card, _INTERRUPTED)
            elif card.status != Status.ARCHIVED:
                store.tasks.move(card, Move.ARCHIVE, completed_at=None, result=None)
                store.events.add(card.id, "archived")
            holds.release(store, card_id, "triago")
        return card


def main(slug: str, written_order: str) -> int:
    is_stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_stopped.set())
    order = Order(**json.loads(written_order))
    try:
        board = Board.locate(Home.locate(), slug)
        overrides.use(board.home.prompt_overrides)
        with board.backend.locked(lock_of(board, order.task_id), wait=1) as is_ours, board.write() as store:
            if not is_ours:
                raise Conflict(f"Another process is investigating {order.task_id}.")
            _Investigator(board, store, order, is_stopped).run()
    except (TriagoError, HomeFileError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
