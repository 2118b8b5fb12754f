"""Who takes the runs that a tick claims: this host's own processes, or on a board that spans hosts, the runners."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from orchestrator.board.board import Board
from orchestrator.board.completion import awaits_check
from orchestrator.board.runs import RunFailure, fail
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.lanes import CHECK, Lane, NoLane, judging_lane, lane_of
from orchestrator.dispatch.launch import launch
from orchestrator.dispatch.report import TickReport
from orchestrator.domain import Task, Worker
from orchestrator.errors import StoreError, TriagoError
from orchestrator.store.store import Store
from prompts.overrides import HomeFileError


@dataclass(frozen=True)
class Placement:
    """Where, and with what, one task would run."""

    lane: Lane
    runner: str | None = None


class Executor(Protocol):
    """For one tick. `workers` are all that live, on any board."""

    def fullness(self, workers: Sequence[Worker]) -> str | None:
        """Why nothing more can start, if that is so."""

    def is_busy(self, assignee: str, workers: Sequence[Worker]) -> bool:
        """Whether none of this assignee's tasks can start, although another's may."""

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane | None:
        """None if it only has to wait."""

    def on_its_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]: ...

    def hand_over(self, store: Store, worker: Worker) -> None:
        """Inside the claim's transaction."""

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        """After it."""


class LocalExecutor:
    def __init__(self, board: Board, settings: KanbanSettings, children: list[subprocess.Popen[bytes]] | None) -> None:
        """With no list for the children, none is started."""
        self._board, self._settings, self._children = board, settings, children
        self._lane = cache(lambda assignee: lane_of(board.home, assignee))
        self._judging_lane = cache(lambda assignee: judging_lane(board.home, assignee, self._lane(assignee)))

    def fullness(self, workers: Sequence[Worker]) -> str | None:
        most = self._settings.max_spawn
        return f"kanban.max_spawn allows {most} workers" if len(workers) >= most else None

    def is_busy(self, assignee: str, workers: Sequence[Worker]) -> bool:
        return False

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane:
        lane = Lane(CHECK) if awaits_check(store, task) else self._lane(task.assignee)
        if isinstance(lane, NoLane) and lane.lacks_agent and store.parts.subtasks(task.id):
            lane = self._judging_lane(task.assignee)
        return lane if isinstance(lane, NoLane) else Placement(lane)

    def on_its_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        return workers

    def hand_over(self, store: Store, worker: Worker) -> None:
        """It goes on record once it has a pid."""

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        if self._children is not None:
            self._children.append(launch(self._board, store, task, placement.lane, self._settings))


def started(
    board: Board, store: Store, claimed: Task, start: Callable[[], object], failure_limit: int, report: TickReport
) -> bool:
    """A start that fails ends the run, and counts against the task."""
    try:
        start()
        return True
    except StoreError:
        raise
    except (TriagoError, HomeFileError, OSError, ValueError, RuntimeError) as failure:
        error = str(failure)
    shutil.rmtree(board.run_folder(claimed.id, claimed.current_run_id or 0), ignore_errors=True)
    with store.transaction():
        store.workers.remove(claimed.current_run_id or 0)
        task = store.tasks.find(claimed.id)
        if task and task.current_run_id == claimed.current_run_id:
            payload = {"error": error, "failures": task.consecutive_failures + 1}
            report.spawn_failed.append(task.id)
            report.notice(f"{task.id} could not be started: {error}")
            if fail(store, task, RunFailure("spawn_failed", "spawn_failed", payload, error), failure_limit):
                report.auto_blocked.append(task.id)
    return False
