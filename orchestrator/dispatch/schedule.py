"""Promotes the tasks that no longer wait, and starts ready tasks in order, within the limits."""

import heapq
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, takewhile
from typing import Protocol

from orchestrator import agents
from orchestrator.board.amending import needs_no_agent
from orchestrator.board.board import Board
from orchestrator.board.bounds import hold_for_budget, hold_if_past_a_limit
from orchestrator.board.dependencies import lacks_assignee, settle
from orchestrator.board.editing import assign, block
from orchestrator.board.runs import claim, end_run, not_started
from orchestrator.board.situation import Situation, queue_of
from orchestrator.board.waits import BINDING, FOUND_BY_DISPATCHER, HOLDS, first_wait
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.supervise import TickReport
from orchestrator.domain.problem import Problem, Remedy, StoreError, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Worker
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import Wait, WaitKind
from orchestrator.planning.daily_limits import agents_problem
from orchestrator.processes import Child
from orchestrator.runs.confinement import network_gap
from orchestrator.runs.endings import reopen_if_premature
from orchestrator.runs.lanes import CHECK, EMBEDDED, Lane, NoLane, judging_lane, lane_of
from orchestrator.runs.launch import launch
from orchestrator.runs.metering import may_be_billed
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import expected_folder
from prompts.overrides import HomeFileError

# A tick leaves an assignee's queue after finding this many tasks in it that cannot start.
_LOOK_AHEAD = 50
# These keep all of an assignee's tasks waiting, so a tick leaves the queue at the first.
_FULL = (WaitKind.DISK_FULL, WaitKind.NO_WORKERS, WaitKind.NO_ROOM, WaitKind.BOARD_FULL)
# These are likely to hold for the assignee's other tasks too, and count towards the look-ahead.
_OF_THE_PROFILE = (
    *(WaitKind.NO_PROFILE, WaitKind.NO_LANE, WaitKind.PROFILE_PAUSED, WaitKind.DAILY_LIMIT),
    *(WaitKind.PROFILE_FULL, WaitKind.HOST_BUSY),
)
_NEED_NO_QUERY = (WaitKind.NO_PROFILE, WaitKind.PROFILE_FULL)
# The name of each respawn guard that applies to a whole profile.
_GUARDS = {WaitKind.PROFILE_PAUSED: "blocker_auth", WaitKind.DAILY_LIMIT: "daily_agent_usd"}


@frozen
class Placement:
    """The lane that a task would run in, and its runner if the board spans hosts."""

    lane: Lane
    runner: str | None = None
    # See `Dispatcher.network_gap`.
    network_gap: str = ""


class Executor(Protocol):
    """Decides where tasks run, and starts them. An executor lasts for one tick.

    LocalExecutor starts processes on this host. AllHosts, in remote/scheduling.py, sends runs to runners. In every
    method, `workers` are the living workers of all boards.
    """

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane | None:
        """Where the task would run. NoLane means that it cannot run, and None that it only has to wait."""

    def workers_on_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        """The workers on the host where this placement would run."""

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        """Start the worker. Called after the claim has been committed."""


class LocalExecutor:
    """The Executor of a board on one host. It starts each worker as a child process."""

    def __init__(self, board: Board, settings: KanbanSettings, children: list[Child] | None) -> None:
        """Started processes are appended to `children`. For a dry run, pass None, and nothing is started."""
        self._board, self._settings, self._children = board, settings, children
        self._lane = cache(lambda assignee: lane_of(board.home, assignee))
        self._network_gap = cache(lambda assignee: network_gap(board.home, assignee))
        self._judging_lane = cache(lambda assignee: judging_lane(board.home, assignee, self._lane(assignee)))

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane:
        lane = Lane(CHECK) if needs_no_agent(store, task) else self._lane(task.assignee)
        if isinstance(lane, NoLane) and lane.lacks_agent and store.parts.subtasks(task.id):
            lane = self._judging_lane(task.assignee)
        if isinstance(lane, NoLane):
            return lane
        return Placement(lane, network_gap=self._network_gap(task.assignee) if agents.in_lane(lane.name) else "")

    def workers_on_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        return workers

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        if self._children is not None:
            self._children.append(launch(self._board, store, task, placement.lane, self._settings))


@dataclass
class Scheduler:
    """Starts one board's ready tasks, for one tick. It decides nothing itself: a task starts if it has no wait."""

    board: Board
    store: Store
    settings: KanbanSettings
    failure_limit: int
    report: TickReport
    # The living workers of all boards. Each worker that is started is appended.
    workers: list[Worker]
    executor: Executor
    billed_today: Callable[[], float]

    def __post_init__(self) -> None:
        store = self.store
        self._situation = situation = Situation(self.board, store, self)
        situation.settings, situation.workers = self.settings, self.workers
        situation.running = len(store.queue.running())
        situation.with_worker = {worker.task_id for worker in store.workers.all()}
        self._placement = cache(lambda task: self.executor.placement_for(store, task, self.workers))
        self._passed_over: Counter[str | None] = Counter()
        self._findings: dict[str, tuple[Task, Wait]] = {}

    def run(self, most: int | None, *, dry_run: bool) -> set[int]:
        """Returns the moments at which waits end by themselves."""
        ends: set[int] = set()
        self._assign_the_unassigned()
        queues = map(self._queue, self.store.queue.ready_assignees())
        for task in heapq.merge(*queues, key=lambda task: (-task.priority, task.created_at)):
            # Where a queue's first task waited for its profile, those few rules most likely answer for the rest.
            kinds = _NEED_NO_QUERY if self._passed_over[task.assignee] else ()
            if wait := first_wait(self._situation, task, kinds) or first_wait(self._situation, task):
                self._leave_waiting(task, wait)
                ends.update(filter(None, [wait.until]))
            elif most is not None and len(self.report.spawned) >= most:
                break
            # This also counts a card that a worker added through Hermes.
            elif not hold_if_past_a_limit(self.store, task, self.settings):
                self._claim_and_start(task, self._placed(task))
        if not dry_run:
            self._situation.record_findings(self._findings)
        return ends

    def why_no_lane(self, task: Task) -> Problem | None:
        return found.problem if isinstance(found := self._placement(task), NoLane) else None

    def network_gap(self, task: Task) -> str:
        return found.network_gap if isinstance(found := self._placement(task), Placement) else ""

    def why_host_busy(self, task: Task) -> Problem | None:
        if not isinstance(placement := self._placement(task), Placement):
            host = self.store.workspaces.of(task.id).host
            return Problem("", f"it waits for a free place{f' on {host}, which has its files' if host else ''}")
        # Each embedded model takes most of a host's memory.
        is_loaded = placement.lane.name == EMBEDDED and any(one.lane == EMBEDDED for one in self.neighbours(task))
        return Problem("", "another task is using the embedded model") if is_loaded else None

    def neighbours(self, task: Task) -> Sequence[Worker]:
        return self.executor.workers_on_host(self._placed(task), self.workers)

    def may_be_billed(self, task: Task) -> bool:
        placement = self._placement(task)
        return isinstance(placement, Placement) and may_be_billed(self.store, str(task.assignee), placement.lane.name)

    def why_no_money_today(self) -> str | None:
        return agents_problem(self.billed_today(), self.settings.daily_agent_usd)

    def _placed(self, task: Task) -> Placement:
        """For a task that has passed the rules about its lane and its host."""
        placement = self._placement(task)
        assert isinstance(placement, Placement)
        return placement

    def _queue(self, assignee: str) -> Iterator[Task]:
        return takewhile(lambda _: self._passed_over[assignee] < _LOOK_AHEAD, self.store.queue.ready(assignee))

    def _assign_the_unassigned(self) -> None:
        default = self._situation.team.find(named) if (named := self.settings.default_assignee) else None
        for task in list(islice(self.store.queue.ready(None), _LOOK_AHEAD)):
            if default is None:
                self.report.skipped_unassigned.append(task.id)
            elif not first_wait(self._situation, task, HOLDS):
                with self.store.transaction():
                    if self.store.tasks.find(task.id) == task:
                        assign(self.store, task.id, default)
                        self.report.auto_assigned_default.append(task.id)

    def _leave_waiting(self, task: Task, wait: Wait) -> None:
        """Report a wait. A limit that has been passed becomes a hold or a block, which a person must end."""
        store, report, problem = self.store, self.report, wait.problem
        self._passed_over[task.assignee] += _LOOK_AHEAD if wait.kind in _FULL else wait.kind in _OF_THE_PROFILE
        if wait.kind in FOUND_BY_DISPATCHER:
            is_last = self._passed_over[task.assignee] >= _LOOK_AHEAD
            self._findings[queue_of(task) if is_last else task.id] = task, wait
        match wait.kind:
            case kind if kind in _FULL:
                report.is_full |= kind in (WaitKind.DISK_FULL, WaitKind.NO_ROOM)
                report.notice(f"ready tasks wait: {problem}")
            case WaitKind.OUTSIDERS_TEXT:
                report.notice(f"{task.id} does not start: {problem}")
            case WaitKind.SANDBOX_REFUSES:
                report.notice(f"sandboxed tasks do not start: {problem.general()}")
            case WaitKind.PROFILE_FULL:
                report.skipped_per_profile_capped.append(task.id)
            case WaitKind.NO_PROFILE | WaitKind.NO_LANE:
                report.skipped_nonspawnable.append(task.id)
                report.notice(f"tasks of {task.assignee} cannot start: {problem.general()}")
                store.events.add_once(
                    task.id, "skipped_nonspawnable", {"assignee": task.assignee, "remedy": str(problem)}
                )
            case WaitKind.PROFILE_PAUSED | WaitKind.DAILY_LIMIT:
                report.respawn_guarded.append(task.id)
                report.notice(str(problem))
                store.events.add_once(
                    task.id, "respawn_guarded", {"reason": _GUARDS[wait.kind], "remedy": str(problem)}
                )
            case WaitKind.GUARDED:
                report.respawn_guarded.append(task.id)
                store.events.add_once(task.id, "respawn_guarded", {"reason": problem.code})
            case WaitKind.AT_LIMIT | WaitKind.OUT_OF_BUDGET:
                if wait.kind == WaitKind.AT_LIMIT:
                    hold_if_past_a_limit(store, task, self.settings)
                else:
                    hold_for_budget(store, task, str(wait.card_id), problem.sentence)
                report.notice(
                    str(Problem.of("", task, " has passed a limit, and is held for you", Remedy("diagnostics")))
                )
            case WaitKind.OUT_OF_ROUNDS:
                with store.transaction():
                    if store.tasks.find(task.id) == task:
                        block(store, task.id, f"{problem.sentence}. Complete it yourself, or unblock it to go on.")
                        report.auto_blocked.append(task.id)
            case WaitKind.PREREQUISITES | WaitKind.STRANDED:
                # Another program linked it, or made it ready.
                with store.transaction():
                    settle(store, store.tasks.get(task.id))

    def _claim_and_start(self, task: Task, placement: Placement) -> None:
        store, situation = self.store, self._situation
        with store.transaction():
            # Since this tick looked, a Hermes worker may have completed a prerequisite without its check.
            for worker in store.workers.all():
                if worker.runner is None:
                    reopen_if_premature(store, worker)
            # The task may have been reassigned, linked or held since it was read.
            if store.tasks.find(task.id) != task or first_wait(situation, task, BINDING) or settle(store, task) != task:
                return
            task = claim(store, task.id)
            run_id, folder = task.current_run_id or 0, str(expected_folder(self.board, store, task))
            worker = Worker(
                run_id, task.id, task.assignee or "", 0, "", folder, placement.lane.name, runner=placement.runner
            )
            # A local worker is recorded by `launch`, once its process has a pid.
            if placement.runner:
                store.workers.put(worker)
                store.deliver(placement.runner, run_id)
        situation.with_worker.add(task.id)
        start = partial(self.executor.start, store, task, placement)
        if not try_start(self.board, store, task, start, self.failure_limit, self.report):
            return
        self.workers.append(worker := store.workers.find(run_id) or worker)
        situation.running += 1
        # A runner decides for itself where a new folder goes.
        where = (
            {"workspace": task.workspace_path or "", "station": placement.runner}
            if placement.runner
            else {"workspace": worker.folder}
        )
        self.report.spawned.append({"task_id": task.id, "assignee": task.assignee or "", **where})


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
