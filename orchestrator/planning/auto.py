"""Auto-decompose. Each attempt runs in a thread of its own, so that a hung model delays no worker."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from queue import SimpleQueue
from typing import TYPE_CHECKING

from orchestrator.board import automation
from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board
from orchestrator.board.bounds import hold_if_past_a_limit
from orchestrator.board.situation import Situation
from orchestrator.board.waits import first_wait
from orchestrator.config import Config
from orchestrator.credentials import Credentials
from orchestrator.domain.plan import AUTO_DECOMPOSER, RetryState
from orchestrator.domain.problem import Conflict, TriagoError
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.llm.endpoint import Endpoint, resolve
from orchestrator.llm.transport import Failure, Silent
from orchestrator.planning import attempts, daily_limits
from orchestrator.planning.attempts import Outcome
from orchestrator.store.store import Store
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.llm.connection import Connection
    from orchestrator.planning.planner import Planner

_PROVIDERS_FAULT = ("auth", "billing", "busy", "unreachable", "no_model", "timeout")
_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600
_SUCCESS_SLACK_SECONDS = 1


@dataclass(frozen=True)
class Launch:
    """What one pass did. `again_at` is when another card may become due, even if nothing changes."""

    started: tuple[str, ...] = ()
    notice: str = ""
    again_at: float | None = None


class AutoDecomposer:
    def __init__(self, home: Home, clock: Callable[[], float] = time.time) -> None:
        self._home = home
        self._clock = clock
        self._threads: list[threading.Thread] = []
        # An attempt is removed from here before its outcome wakes the daemon, so the next tick has room for another.
        self._under_way: set[RetryState] = set()
        self._connection: Connection | None = None
        self.finished: SimpleQueue[Outcome] = SimpleQueue()

    def warm_up(self, config: Config) -> None:
        """Import the SDK now, so that the first card does not wait for it."""
        try:
            endpoint = resolve(config, Credentials.load(self._home), "kanban_decomposer")
            if config.kanban.auto_decompose and not automation.lacking_consent(automation.read(self._home), endpoint):
                self._planner(Board.locate(self._home), config, endpoint).connection.warm_up()
                import_module("genai_prices.data")
        except (TriagoError, HomeFileError):
            return

    def launch(
        self, stores: Mapping[Board, Store], config: Config, *, dry_run: bool = False, only: str | None = None
    ) -> Launch:
        """Start attempts on the cards that are due, without waiting for them. `only` limits that to one card's id."""
        if pause := current_pause(self._home):
            return Launch(notice=str(pause.problem))
        if not config.kanban.auto_decompose:
            return self._skip_pass("" if dry_run else "kanban.auto_decompose is off", quiet=True)
        queues = {board: attempts.due(board, store, only) for board, store in stores.items()}
        heads = {board: task for board, queue in queues.items() if (task := next(queue, None))}
        if not heads:
            self._close_if_idle()
            return Launch(again_at=_next_retry(stores))
        try:
            endpoint = resolve(config, Credentials.load(self._home), "kanban_decomposer")
            state = automation.read(self._home)
            budget = daily_limits.today(self._home, config.kanban, self._clock())
            if problem := automation.lacking_consent(state, endpoint) or budget.problem:
                raise Conflict(problem)
            if dry_run:
                return self._start_due(state, endpoint, config, budget.calls_left, heads, queues, lambda *_: True)
            planners = {board: self._planner(board, config, endpoint) for board in heads}
        except (TriagoError, HomeFileError) as error:
            notice = f"auto-decompose is paused: {str(error).rstrip('.')}"
            return Launch(notice=notice) if dry_run else self._skip_pass(notice)
        with automation.changing(self._home) as state:

            def start(board: Board, task: Task) -> bool:
                return self._start(planners[board], stores[board], task)

            launch = self._start_due(state, endpoint, config, budget.calls_left, heads, queues, start)
        return replace(launch, again_at=launch.again_at or _next_retry(stores))

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()
        self._close_if_idle()

    def close(self) -> None:
        if self._connection:
            self._connection.transport.close()

    def _start_due(
        self,
        state: automation.State,
        endpoint: Endpoint,
        config: Config,
        calls_left: int,
        heads: dict[Board, Task],
        queues: Mapping[Board, Iterator[Task]],
        start: Callable[[Board, Task], bool],
    ) -> Launch:
        """Start as many attempts as the limits allow, with the boards taking turns.

        `heads` holds each board's next due card, and `queues` the cards after it.
        """
        now, settings = self._clock(), config.kanban
        if state.paused_access != endpoint.access:
            state.resume()
        if now < state.paused_until:
            return Launch(notice=state.notice, again_at=state.paused_until)
        state.notice = ""
        # Keep only the attempts of the current interval. `abs`, because another host's clock may be a little ahead.
        state.attempts = [moment for moment in state.attempts if abs(now - moment) < settings.dispatch_interval_seconds]
        # After an outage, try a single card first, to find out whether the provider is back.
        at_once = 1 if state.outages or endpoint.api == "embedded" else max(8, settings.auto_decompose_per_tick)
        at_once = min(at_once, calls_left)
        started: list[str] = []
        running = len(self._under_way)
        while heads and len(state.attempts) < settings.auto_decompose_per_tick and running + len(started) < at_once:
            board = min(heads, key=lambda board: (board.slug <= state.last_board, board.slug))
            task = heads.pop(board)
            if start(board, task):
                started.append(task.id)
                state.attempts.append(now)
                state.last_board = board.slug
            if following := next(queues[board], None):
                heads[board] = following
        if heads and len(state.attempts) >= settings.auto_decompose_per_tick:
            pace = f"{settings.auto_decompose_per_tick} cards in {settings.dispatch_interval_seconds:g} s"
            again_at = min(state.attempts, default=now) + settings.dispatch_interval_seconds
            return Launch(tuple(started), f"more cards wait in triage: auto-decompose takes {pace}", again_at)
        return Launch(tuple(started))

    def _start(self, planner: "Planner", store: Store, task: Task) -> bool:
        # A lease can expire while the machine sleeps, although its attempt is still under way.
        if any(attempt.task_id == task.id for attempt in list(self._under_way)):
            return False
        if hold_if_past_a_limit(store, task, planner.settings):
            return False
        with store.transaction():
            if first_wait(Situation(planner.board, store), task, attempts.OF_THE_CARD):
                return False
            attempts.reserve(store, task.id, automatic=True)
            before, charged = attempts.charge(store, task)
        thread = threading.Thread(target=self._attempt, args=(planner, before, charged), daemon=True)
        self._threads = [*(earlier for earlier in self._threads if earlier.is_alive()), thread]
        self._under_way.add(charged)
        thread.start()
        return True

    def _attempt(self, planner: "Planner", before: RetryState | None, charged: RetryState) -> None:
        outcome = planner.plan(charged.task_id, Silent())
        try:
            is_cards_fault = self._attribute_failure(outcome, planner.connection.endpoint, before)
            with planner.board.write(self._clock) as store, store.transaction():
                store.leases.release(charged.task_id, attempts.reservation(True))
                if outcome.error and store.tasks.find(charged.task_id):
                    (attempts.confirm if is_cards_fault else attempts.refund)(store, charged, outcome.reason)
        except (TriagoError, OSError):
            # The attempt stays counted as a failure. That is the safe side, since it limits what a card can cost.
            pass
        finally:
            self._under_way.discard(charged)
            self.finished.put(outcome)

    def _attribute_failure(self, outcome: Outcome, endpoint: Endpoint, before: RetryState | None) -> bool:
        """Return whether a failure counts against the card. If the provider failed instead, pause auto-decompose."""
        error = outcome.error
        if isinstance(error, (attempts.CardBusy, daily_limits.LimitReached)) or (
            not outcome.calls and isinstance(error, Conflict)
        ):
            return False
        with automation.changing(self._home) as state:
            now = self._clock()
            if not (isinstance(error, Failure) and error.kind in _PROVIDERS_FAULT):
                if outcome.calls:
                    state.resume()
                    state.last_success = now
                return True
            # If the provider has answered for other cards since this one last failed, there is no outage.
            worked_since = before and state.last_success >= before.last_at - _SUCCESS_SLACK_SECONDS
            if worked_since and error.kind in ("busy", "timeout") and not error.retry_after:
                return True
            if now >= state.paused_until:
                seconds = min(_FIRST_PAUSE_SECONDS * 2 ** min(state.outages, 10), _LONGEST_PAUSE_SECONDS)
                state.outages += 1
                state.paused_until = now + max(seconds, min(error.retry_after, _LONGEST_PAUSE_SECONDS))
                state.paused_access = endpoint.access
                until = time.strftime("%H:%M:%S", time.localtime(state.paused_until))
                state.notice = f"auto-decompose is paused until {until}: {outcome.reason}"
            return False

    def _planner(self, board: Board, config: Config, endpoint: Endpoint) -> "Planner":
        from orchestrator.llm.connection import Connection
        from orchestrator.planning.planner import Planner

        if self._connection is None or self._connection.endpoint != endpoint:
            self._close_if_idle()
            self._connection = Connection(endpoint)
        return Planner.of(board, config, "decompose", self._connection, AUTO_DECOMPOSER, automatic=True)

    def _close_if_idle(self) -> None:
        """Free the embedded model's memory while nothing is being planned."""
        if not self._under_way:
            self.close()

    def _skip_pass(self, notice: str, *, quiet: bool = False) -> Launch:
        """Start nothing, and store the reason where `triago show` finds it."""
        if notice and automation.read(self._home).notice != notice:
            with automation.changing(self._home) as state:
                state.notice = notice
        return Launch(notice="" if quiet else notice)


def _next_retry(stores: Mapping[Board, Store]) -> float | None:
    moments = [
        retry_state.next_at
        for store in stores.values()
        for task in store.queue.failed_triage()
        if (retry_state := store.retry_states.find(task.id))
        and retry_state.next_at
        and retry_state.next_at > store.now()
    ]
    return min(filter(None, [*moments, *(store.edit_windows.next_end() for store in stores.values())]), default=None)
