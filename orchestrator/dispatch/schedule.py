"""Promotes the tasks that no longer wait, and starts ready tasks in order, within the limits."""

import heapq
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from typing import Any, Protocol

from orchestrator.board.board import Board
from orchestrator.board.bounds import hold_if_past_a_limit
from orchestrator.board.card import proposal_over
from orchestrator.board.completion import awaits_check
from orchestrator.board.dependencies import lacks_assignee, settle
from orchestrator.board.editing import assign
from orchestrator.board.holds import holder
from orchestrator.board.lifecycle import block
from orchestrator.board.profile_pauses import ProfilePause, paused_profiles
from orchestrator.board.runs import claim, end_run, not_started, respawn_guard, rounds_since_block
from orchestrator.board.spending import hold_for_budget, tightest_budget
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.lanes import CHECK, EMBEDDED, Lane, NoLane, judging_lane, lane_of
from orchestrator.dispatch.launch import launch
from orchestrator.dispatch.metering import METERED_LANES, may_be_billed
from orchestrator.dispatch.supervise import TickReport
from orchestrator.domain.problem import StoreError, TriagoError
from orchestrator.domain.run import RunOutcome, Worker
from orchestrator.domain.task import Status, Task
from orchestrator.hermes.completions import reopen_if_premature
from orchestrator.store.store import Store
from orchestrator.triage import lease
from orchestrator.triage.daily_limits import agents_problem
from orchestrator.workspaces.preparing import expected_folder, shares_busy_folder, worktree_waits_for
from prompts.overrides import HomeFileError

# A tick leaves an assignee's queue after finding this many tasks in it that cannot start.
_LOOK_AHEAD = 50
_LEAST_FREE_BYTES = 1_000_000


@dataclass(frozen=True)
class Placement:
    """The lane that a task would run in, and its runner if the board spans hosts."""

    lane: Lane
    runner: str | None = None


class Executor(Protocol):
    """Decides where tasks run, and starts them. An executor lasts for one tick.

    LocalExecutor starts processes on this host. AllHosts, in remote/scheduling.py, sends runs to runners. In every
    method, `workers` are the living workers of all boards.
    """

    def why_full(self, workers: Sequence[Worker]) -> str | None:
        """Why no more workers can start. None if there is room."""

    def is_busy(self, assignee: str, workers: Sequence[Worker]) -> bool:
        """Whether there is no room for this assignee's tasks, although another assignee's may still start."""

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane | None:
        """Where the task would run. NoLane means that it cannot run, and None that it only has to wait."""

    def workers_on_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        """The workers on the host where this placement would run."""

    def enqueue(self, store: Store, worker: Worker) -> None:
        """Store whatever must be committed together with the claim. Called inside the claim's transaction."""

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        """Start the worker. Called after the claim has been committed."""


class LocalExecutor:
    """The Executor of a board on one host. It starts each worker as a child process."""

    def __init__(self, board: Board, settings: KanbanSettings, children: list[subprocess.Popen[bytes]] | None) -> None:
        """Started processes are appended to `children`. For a dry run, pass None, and nothing is started."""
        self._board, self._settings, self._children = board, settings, children
        self._lane = cache(lambda assignee: lane_of(board.home, assignee))
        self._judging_lane = cache(lambda assignee: judging_lane(board.home, assignee, self._lane(assignee)))

    def why_full(self, workers: Sequence[Worker]) -> str | None:
        most = self._settings.max_spawn
        if len(workers) >= most:
            return f"kanban.max_spawn allows {most} workers"
        # Every start would fail, and a few seconds of that would use up each task's attempts.
        folder = self._board.path.parent
        return f"the disk of {folder} is full" if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES else None

    def is_busy(self, assignee: str, workers: Sequence[Worker]) -> bool:
        return False

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane:
        lane = Lane(CHECK) if awaits_check(store, task) else self._lane(task.assignee)
        if isinstance(lane, NoLane) and lane.lacks_agent and store.parts.subtasks(task.id):
            lane = self._judging_lane(task.assignee)
        return lane if isinstance(lane, NoLane) else Placement(lane)

    def workers_on_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        return workers

    def enqueue(self, store: Store, worker: Worker) -> None:
        """Nothing to do: `launch` records a local worker once its process has a pid."""

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        if self._children is not None:
            self._children.append(launch(self._board, store, task, placement.lane, self._settings))


@dataclass
class Scheduler:
    """Starts one board's ready tasks, for one tick."""

    board: Board
    store: Store
    settings: KanbanSettings
    failure_limit: int
    report: TickReport
    # The living workers of all boards. Each worker that is started is appended.
    workers: list[Worker]
    executor: Executor
    # What agents have been billed today on all boards. It is read only if a task is about to start.
    billed_today: Callable[[], float]
    # This board's tasks that have a worker, or that this tick has already tried to start.
    _busy_task_ids: set[str] = field(default_factory=set)

    def run(self, most: int | None) -> None:
        self._assign_the_unassigned()
        running = len(self.store.queue.running())
        self._busy_task_ids = {worker.task_id for worker in self.store.workers.all()}
        queues = [self._startable(assignee) for assignee in self.store.queue.ready_assignees()]
        for task in heapq.merge(*queues, key=lambda task: (-task.priority, task.created_at)):
            count = len(self.report.spawned)
            if why_full := self.executor.why_full(self.workers):
                self.report.is_full = self.settings.max_spawn > 0
                self.report.notice(f"ready tasks wait: {why_full}")
                return
            if (limit := self.settings.max_in_progress) is not None and running + count >= limit:
                self.report.notice(f"ready tasks wait: kanban.max_in_progress allows {limit} running tasks")
                return
            if most is not None and count >= most:
                return
            # Ask for a placement again, because a task that was started meanwhile may have taken the free slot.
            placement = self.executor.placement_for(self.store, task, self.workers)
            if isinstance(placement, Placement) and not (self._is_capped(task) or self._must_wait(task, placement)):
                self._claim_and_start(task, placement)

    def _assign_the_unassigned(self) -> None:
        default = team(self.board.home).find(named) if (named := self.settings.default_assignee) else None
        for task in list(islice(self.store.queue.ready(None), _LOOK_AHEAD)):
            if default is None:
                self.report.skipped_unassigned.append(task.id)
            elif not holder(self.store, task.id):
                with self.store.transaction():
                    if self.store.tasks.find(task.id) == task:
                        assign(self.store, task.id, default)
                        self.report.auto_assigned_default.append(task.id)

    def _startable(self, assignee: str) -> Iterator[Task]:
        skipped = 0
        for task in self.store.queue.ready(assignee):
            if self.executor.is_busy(assignee, self.workers):
                return
            chosen = self.executor.placement_for(self.store, task, self.workers)
            if isinstance(chosen, NoLane):
                self.report.skipped_nonspawnable.append(task.id)
                self.report.notice(f"tasks of {assignee} cannot start: {chosen.problem}")
                self._note_once(task, "skipped_nonspawnable", {"assignee": assignee, "remedy": str(chosen.problem)})
            elif chosen and (guard := self._guard_on_profile(assignee, chosen.lane.name)):
                self.report.respawn_guarded.append(task.id)
                self.report.notice(guard["remedy"])
                self._note_once(task, "respawn_guarded", guard)
            elif chosen and not self._is_capped(task):
                yield task
                continue
            if (skipped := skipped + 1) >= _LOOK_AHEAD:
                return

    def _guard_on_profile(self, assignee: str, lane: str) -> dict[str, str] | None:
        """Why none of a profile's tasks can start in this lane, as an event's payload."""
        if lane != CHECK and (pause := self._pauses.get(assignee.lower())):
            return {"reason": "blocker_auth", "remedy": pause.notice}
        problem = lane in METERED_LANES and agents_problem(self.billed_today(), self.settings.daily_agent_usd)
        if problem and may_be_billed(self.store, assignee, lane):
            return {
                "reason": "daily_agent_usd",
                "remedy": f"{problem}, so work that may be billed waits until midnight",
            }
        return None

    @cached_property
    def _pauses(self) -> dict[str, ProfilePause]:
        return paused_profiles(self.board.home, self.store.clock())

    def _is_capped(self, task: Task) -> bool:
        limit = self.settings.max_in_progress_per_profile
        capped = limit is not None and sum(worker.profile == task.assignee for worker in self.workers) >= limit
        if capped:
            self.report.skipped_per_profile_capped.append(task.id)
        return capped

    def _must_wait(self, task: Task, placement: Placement) -> bool:
        store, on_host = self.store, self.executor.workers_on_host(placement, self.workers)
        # The worker of the task's previous run may still be exiting. And a host runs only one embedded model at a time,
        # because each takes most of the memory.
        if task.id in self._busy_task_ids or (
            placement.lane.name == EMBEDDED and any(w.lane == EMBEDDED for w in on_host)
        ):
            return True
        if holder(store, task.id) or shares_busy_folder(self.board, store, task, on_host):
            return True
        if worktree_waits_for(store, task, self._busy_task_ids):
            return True
        # A plan that is being made or awaits approval may change this task. Starting the task would outdate that plan.
        if proposal_over(store, task.id) or lease.is_taken(store, task.id):
            return True
        if reason := respawn_guard(store, task):
            self.report.respawn_guarded.append(task.id)
            self._note_once(task, "respawn_guarded", {"reason": reason})
            return True
        if hold_if_past_a_limit(store, task, self.settings) or self._has_spent_its_budget(task, placement):
            self.report.notice(f"{task.id} has passed a limit, and is held for you. See `triago diagnostics`")
            return True
        return self._has_used_its_rounds(task)

    def _has_spent_its_budget(self, task: Task, placement: Placement) -> bool:
        budget = tightest_budget(self.store, task)
        if not (budget and budget.left <= 0 and may_be_billed(self.store, str(task.assignee), placement.lane.name)):
            return False
        hold_for_budget(self.store, task, budget)
        return True

    def _has_used_its_rounds(self, task: Task) -> bool:
        """Block a root whose judge has asked for more work too often. Returns True if the root must not start."""
        store, limit = self.store, self.settings.max_judge_rounds
        if rounds_since_block(store, task.id, RunOutcome.DELEGATED) <= limit:
            return False
        with store.transaction():
            if store.tasks.find(task.id) == task:
                reason = f"its judge asked for more work {limit + 1} times, and kanban.max_judge_rounds is {limit}"
                block(store, task.id, f"{reason}. Complete it yourself, or unblock it to go on.")
                self.report.auto_blocked.append(task.id)
        return True

    def _claim_and_start(self, task: Task, placement: Placement) -> None:
        store = self.store
        with store.transaction():
            # Since this tick looked, a Hermes worker may have completed a prerequisite without its check.
            for worker in store.workers.all():
                if worker.runner is None:
                    reopen_if_premature(store, worker)
            # The task may have been reassigned, linked or held since it was read.
            if store.tasks.find(task.id) != task or holder(store, task.id) or settle(store, task) != task:
                return
            task = claim(store, task.id)
            run_id, folder = task.current_run_id or 0, str(expected_folder(self.board, store, task))
            worker = Worker(
                run_id, task.id, task.assignee or "", 0, "", folder, placement.lane.name, runner=placement.runner
            )
            self.executor.enqueue(store, worker)
        if not try_start(
            self.board,
            store,
            task,
            lambda: self.executor.start(store, task, placement),
            self.failure_limit,
            self.report,
        ):
            self._busy_task_ids.add(task.id)
            return
        self.workers.append(worker := store.workers.find(run_id) or worker)
        self._busy_task_ids.add(task.id)
        # A runner decides for itself where a new folder goes.
        where = (
            {"workspace": task.workspace_path or "", "station": placement.runner}
            if placement.runner
            else {"workspace": worker.folder}
        )
        self.report.spawned.append({"task_id": task.id, "assignee": task.assignee or "", **where})

    def _note_once(self, task: Task, kind: str, payload: dict[str, Any]) -> None:
        """Add an event unless it repeats the task's latest, so that a waiting task does not gain one at every tick."""
        last = self.store.events.latest(task.id)
        if last is None or (last.kind, last.payload) != (kind, payload):
            with self.store.transaction():
                self.store.events.add(task.id, kind, payload)


def promote(store: Store, report: TickReport, *, thorough: bool) -> None:
    """Move to `ready` the tasks that another program has freed. Unless `thorough`, only a sample is read."""
    for task_id in store.queue.unblocked_todo(thorough=thorough):
        if not lacks_assignee(store, store.tasks.get(task_id)):
            with store.transaction():
                task = store.tasks.get(task_id)
                if task.status == Status.TODO and settle(store, task).status == Status.READY:
                    report.promoted += 1


def try_start(
    board: Board, store: Store, claimed: Task, start: Callable[[], object], failure_limit: int, report: TickReport
) -> bool:
    """Call `start`, and return whether it worked. A failure ends the run, and counts against the task."""
    try:
        start()
        return True
    except StoreError:
        raise
    except (TriagoError, HomeFileError, OSError, ValueError, RuntimeError) as failure:
        error = str(failure)
    with store.transaction():
        store.workers.remove(claimed.current_run_id or 0)
        task = store.tasks.find(claimed.id)
        if task and task.current_run_id == claimed.current_run_id:
            report.spawn_failed.append(task.id)
            report.notice(f"{task.id} could not be started: {error}")
            if end_run(store, task, not_started(task, error), failure_limit).status == Status.BLOCKED:
                report.auto_blocked.append(task.id)
    # Last, because a full disk may refuse the transaction too. The folder then tells the next tick that the claim is a
    # dispatcher's, which it can free at once.
    shutil.rmtree(board.run_folder(claimed.id, claimed.current_run_id or 0), ignore_errors=True)
    return False
