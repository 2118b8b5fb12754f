"""What the rules in waits.py look at besides the task: its board, the home's settings, and the work under way.

A view and the scheduler put the same questions to a Situation. Only a dispatcher knows what it can run, since that
depends on its own PATH and environment. So it records those findings, and a view reads the record.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from orchestrator.board import automation, sandbox_trials
from orchestrator.board.automation import Pause, ProfilePause, config_problem, hermes_pause, own_pause, paused_profiles
from orchestrator.board.board import Board, all_boards
from orchestrator.board.sandbox_trials import Trial, commands_of, settings_digest
from orchestrator.board.team import Team, team
from orchestrator.domain.digests import digest_of
from orchestrator.domain.problem import ConfigError, Problem, Remedy, TriagoError
from orchestrator.domain.run import Runner, Worker
from orchestrator.domain.task import Task
from orchestrator.domain.wait import Wait, WaitKind
from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store import backend_of
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.config import KanbanSettings
    from profiles.roster import Roster


class Dispatcher(Protocol):
    """What only a dispatcher knows of a ready task."""

    def why_no_lane(self, task: Task) -> Problem | None: ...

    def network_gap(self, task: Task) -> str:
        """Why its worker could not be held to the listed hosts, although it is meant to be. Empty if it could."""

    def why_host_busy(self, task: Task) -> Problem | None: ...

    def neighbours(self, task: Task) -> Sequence[Worker]:
        """The workers on the host where the task would run."""

    def may_be_billed(self, task: Task) -> bool: ...

    def why_no_money_today(self) -> str | None: ...


@dataclass
class Situation:
    """One moment of a board. Each fact is read at most once, and only if a rule asks for it."""

    board: Board
    store: Store
    dispatcher: Dispatcher | None = None
    _bases: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Home:
        return self.board.home

    @cached_property
    def settings(self) -> "KanbanSettings":
        """Loading these takes longer than the rest of `show`, so a rule asks for them last."""
        from orchestrator import config

        try:
            return config.load(self.home).kanban
        except ConfigError:
            return config.KanbanSettings()

    @cached_property
    def pause(self) -> Pause | None:
        return own_pause(self.home)

    @cached_property
    def emergency_stop(self) -> Pause | None:
        return hermes_pause(self.home)

    @cached_property
    def config_problem(self) -> Problem | None:
        return None if self.dispatcher else config_problem(self.home)

    @cached_property
    def no_dispatcher(self) -> Problem | None:
        return None if self.dispatcher else no_dispatcher(self.home)

    @cached_property
    def planners_notice(self) -> str:
        return automation.read(self.home).notice

    @cached_property
    def paused_profiles(self) -> dict[str, ProfilePause]:
        return paused_profiles(self.home, self.store.clock())

    @cached_property
    def team(self) -> "Roster | Team":
        return team(self.home)

    @cached_property
    def profile_names(self) -> set[str]:
        return set(self.team.names())

    @cached_property
    def runners(self) -> list[Runner]:
        return self.board.backend.runners()

    def runners_for(self, task: Task) -> list[Runner]:
        return [runner for runner in self.runners if runner.is_alive and str(task.assignee).lower() in runner.offers]

    @cached_property
    def sandbox_refusals(self) -> list[Trial]:
        """Those for which neither the project's commands nor their host's settings have changed."""
        if not (project := self.store.project.get()):
            return []
        found = [one for one in sandbox_trials.read(self.board) if one.refusal and one.commands == commands_of(project)]
        if not (found and self.board.backend.spans_hosts):
            return [one for one in found if one.settings == settings_digest(self.home)]
        living = [runner for runner in self.runners if runner.is_alive]
        now = {(runner.host, offer.sandbox_settings) for runner in living for offer in runner.offers.values()}
        return [one for one in found if (one.host, one.settings) in now]

    @cached_property
    def running(self) -> int:
        return len(self.store.queue.running())

    @cached_property
    def with_worker(self) -> set[str]:
        """This board's tasks whose worker is alive."""
        return {worker.task_id for worker in _living(self.store)}

    @property
    def is_at_work(self) -> bool:
        """Whether a limit on workers can be what keeps a task waiting."""
        return bool(not self.no_dispatcher or self.running or self.with_worker)

    @cached_property
    def workers(self) -> list[Worker]:
        """The living workers of all boards."""
        if not self.is_at_work:
            return []
        return _living(self.store) + workers_elsewhere(self.home, [self.board])

    def finding(self, task: Task) -> Wait | None:
        """What the last tick found that only a dispatcher can know, unless the task's profile has changed since."""
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            basis, kind, until, problem = self._findings.get(task.id) or self._findings[queue_of(task)]
            if basis == self._basis(task):
                return Wait(WaitKind(kind), Problem.stored(problem), until=until)
        return None

    def record_findings(self, found: Mapping[str, tuple[Task, Wait]]) -> None:
        """`found` is by a task's id, or by its queue.

        They are kept beside the board, since a write to the board would wake every other dispatcher.
        """
        rows = {key: (self._basis(task), w.kind, w.until, astuple(w.problem)) for key, (task, w) in found.items()}
        if json.loads(text := json.dumps(rows)) != self._findings:
            self.board.backend.write(self._findings_file, text)

    def _basis(self, task: Task) -> str:
        assignee = task.assignee or ""
        if assignee not in self._bases:
            profile = self.team.get(name) if (name := self.team.find(assignee)) else None
            facts = repr([profile, [runner.name for runner in self.runners_for(task)]])
            self._bases[assignee] = digest_of(facts)[:16]
        return self._bases[assignee]

    @property
    def _findings_file(self) -> Path:
        return self.home.state_folder / f"findings-{self.board.slug}.json"

    @cached_property
    def _findings(self) -> Any:
        try:
            return json.loads(self.board.backend.read(self._findings_file) or b"{}")
        except ValueError:
            # The next tick writes them again.
            return None


def queue_of(task: Task) -> str:
    """The key of a finding that holds for the tasks of an assignee's queue that a tick did not reach."""
    return f"queue of {task.assignee}"


def workers_elsewhere(
    home: Home, besides: Iterable[Board], kept_open: Callable[[Board], Store | None] = lambda _: None
) -> list[Worker]:
    """The living workers of the home's other boards."""
    workers, paths = [], {board.path for board in besides}
    for other in all_boards(home):
        if other.path not in paths and ((opened := kept_open(other)) or other.exists()):
            with suppress(TriagoError), nullcontext(opened) if opened else other.read() as store:
                workers += _living(store)
    return workers


def _living(store: Store) -> list[Worker]:
    if not (workers := store.workers.all()):
        return []
    from orchestrator.processes import ProcessGroups

    return [one for one in workers if one.runner or ProcessGroups().any_lives(one.pid, one.fingerprint)]


def gateway_dispatches(home: Home) -> bool:
    """Whether a Hermes gateway is dispatching these boards. It never is on PostgreSQL, which Hermes cannot open."""
    return backend_of(home).hermes_can_open and is_held(home.gateway_lock)


def no_runner(profile: str) -> Problem:
    start = Remedy("worker", purpose="On a host that has it")
    return Problem("no_runner", f"no live runner has the profile '{profile.lower()}'", (start,))


def no_dispatcher(home: Home) -> Problem | None:
    """Why Triago is not dispatching, or None if its daemon is."""
    if gateway_dispatches(home):
        return Problem("gateway_dispatches", "dispatching is left to a running Hermes gateway")
    if backend_of(home).is_taken(home.daemon_lock):
        return None
    return Problem("no_dispatcher", "no dispatcher is running", (Remedy("daemon", purpose="To start one"),))
