"""Promotes what is free to go, and starts ready tasks in order, within the limits."""

import heapq
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from orchestrator.board.assignment import assign
from orchestrator.board.blocking import block
from orchestrator.board.board import Board
from orchestrator.board.claims import claim
from orchestrator.board.failures import RunFailure, fail, rounds_since_block
from orchestrator.board.holds import holder
from orchestrator.board.readiness import lacks_assignee, settle
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.checks import awaits_check
from orchestrator.dispatch.guards import respawn_guard
from orchestrator.dispatch.lanes import CHECK, EMBEDDED, Lane, NoLane, lane_of, model_lane
from orchestrator.dispatch.outside import review_completion
from orchestrator.dispatch.report import TickReport
from orchestrator.dispatch.workspaces import expected_folder, shares_busy_folder
from orchestrator.domain import Status, Task, Worker
from orchestrator.errors import StoreError, TriagoError
from orchestrator.store.store import Store
from prompts.overrides import HomeFileError

# How far down the queue of an assignee who cannot run a tick looks.
_LOOK_AHEAD = 50

# Starts a claimed task's worker.
Start = Callable[[Task, Lane], None]


def promote(store: Store, report: TickReport, *, thorough: bool) -> None:
    for task_id in store.queue.unblocked_todo(thorough=thorough):
        if not lacks_assignee(store, store.tasks.get(task_id)):
            with store.transaction():
                task = store.tasks.get(task_id)
                report.promoted += task.status == Status.TODO and settle(store, task).status == Status.READY


@dataclass
class Scheduler:
    board: Board
    store: Store
    settings: KanbanSettings
    failure_limit: int
    report: TickReport
    # Every live worker on this host, whatever its board. It grows as we start more.
    workers: list[Worker]
    start: Start
    # This board's tasks that have a worker, or had their try in this tick.
    _own: set[str] = field(default_factory=set)

    def run(self, most: int | None) -> None:
        self._assign_the_unassigned()
        running = len(self.store.queue.running())
        self._own = {worker.task_id for worker in self.store.workers.all()}
        queues = [self._startable(assignee) for assignee in self.store.queue.ready_assignees()]
        for task, lane in heapq.merge(*queues, key=lambda entry: (-entry[0].priority, entry[0].created_at)):
            started = len(self.report.spawned)
            if len(self.workers) >= self.settings.max_spawn:
                self.report.is_full = self.settings.max_spawn > 0
                self.report.notice(f"ready tasks wait: kanban.max_spawn allows {self.settings.max_spawn} workers")
                return
            if (limit := self.settings.max_in_progress) is not None and running + started >= limit:
                self.report.notice(f"ready tasks wait: kanban.max_in_progress allows {limit} running tasks")
                return
            if most is not None and started >= most:
                return
            if not (self._is_capped(task) or self._must_wait(task, lane)):
                self._claim_and_start(task, lane)

    def _assign_the_unassigned(self) -> None:
        default = self.board.home.roster.find(self.settings.default_assignee)
        for task in list(islice(self.store.queue.ready(None), _LOOK_AHEAD)):
            if default is None:
                self.report.skipped_unassigned.append(task.id)
            elif not holder(self.store, task.id):
                with self.store.transaction():
                    if self.store.tasks.find(task.id) == task:
                        assign(self.store, task.id, default)
                        self.report.auto_assigned_default.append(task.id)

    def _startable(self, assignee: str) -> Iterator[tuple[Task, Lane]]:
        lane, skipped = lane_of(self.board.home, assignee), 0
        for task in self.store.queue.ready(assignee):
            chosen = Lane(CHECK) if awaits_check(self.store, task) else lane
            if isinstance(chosen, NoLane) and chosen.lacks_agent and self.store.parts.subtasks(task.id):
                chosen = model_lane(self.board.home, assignee)
            if isinstance(chosen, NoLane):
                self.report.skipped_nonspawnable.append(task.id)
                self.report.notice(f"tasks of {assignee} cannot start: {chosen.remedy}")
                self._note_once(task, "skipped_nonspawnable", {"assignee": assignee, "remedy": chosen.remedy})
            elif not self._is_capped(task):
                yield task, chosen
                continue
            if (skipped := skipped + 1) >= _LOOK_AHEAD:
                return

    def _is_capped(self, task: Task) -> bool:
        limit = self.settings.max_in_progress_per_profile
        capped = limit is not None and sum(worker.profile == task.assignee for worker in self.workers) >= limit
        if capped:
            self.report.skipped_per_profile_capped.append(task.id)
        return capped

    def _must_wait(self, task: Task, lane: Lane) -> bool:
        store = self.store
        # An earlier run's worker may still be winding down, and each embedded model takes most of the memory.
        if task.id in self._own or (lane.name == EMBEDDED and any(w.lane == EMBEDDED for w in self.workers)):
            return True
        if holder(store, task.id) or shares_busy_folder(self.board, store, task, self.workers):
            return True
        # A prerequisite's worker may still be committing after its report.
        if task.workspace_kind == "worktree" and any(
            other.id in self._own for other in store.links.prerequisites(task.id)
        ):
            return True
        # Starting what a waiting replan would change would only outdate it.
        if any(store.plans.in_state(one.id, "waiting") for one in (task, store.parts.root(task.id)) if one):
            return True
        if reason := respawn_guard(store, task):
            self.report.respawn_guarded.append(task.id)
            self._note_once(task, "respawn_guarded", {"reason": reason})
            return True
        return self._has_used_its_rounds(task)

    def _has_used_its_rounds(self, task: Task) -> bool:
        store, limit = self.store, self.settings.max_judge_rounds
        if rounds_since_block(store, task.id, "delegated") <= limit:
            return False
        with store.transaction():
            if store.tasks.find(task.id) == task:
                reason = f"its judge asked for more work {limit + 1} times, and kanban.max_judge_rounds is {limit}"
                block(store, task.id, f"{reason}. Complete it yourself, or unblock it to go on.")
                self.report.auto_blocked.append(task.id)
        return True

    def _claim_and_start(self, task: Task, lane: Lane) -> None:
        store = self.store
        with store.transaction():
            # A prerequisite may have been completed around its check since this tick looked.
            for worker in store.workers.all():
                review_completion(store, worker)
            # It may have been reassigned, linked or held since it was read.
            if store.tasks.find(task.id) != task or holder(store, task.id) or settle(store, task) != task:
                return
            task = claim(store, task.id)
        try:
            self.start(task, lane)
        except StoreError:
            raise
        except (TriagoError, HomeFileError, OSError, ValueError, RuntimeError) as error:
            self._spawn_failed(task, str(error))
            return
        started = next((worker for worker in store.workers.all() if worker.run_id == task.current_run_id), None)
        folder = started.folder if started else str(expected_folder(self.board, task))
        self.workers.append(Worker(task.current_run_id or 0, task.id, task.assignee or "", 0, "", folder, lane.name))
        self._own.add(task.id)
        self.report.spawned.append({"task_id": task.id, "assignee": task.assignee or "", "workspace": folder})

    def _spawn_failed(self, claimed: Task, error: str) -> None:
        self._own.add(claimed.id)
        shutil.rmtree(self.board.run_folder(claimed.id, claimed.current_run_id or 0), ignore_errors=True)
        with self.store.transaction():
            task = self.store.tasks.find(claimed.id)
            if task and task.current_run_id == claimed.current_run_id:
                payload = {"error": error, "failures": task.consecutive_failures + 1}
                self.report.spawn_failed.append(task.id)
                self.report.notice(f"{task.id} could not be started: {error}")
                if fail(
                    self.store, task, RunFailure("spawn_failed", "spawn_failed", payload, error), self.failure_limit
                ):
                    self.report.auto_blocked.append(task.id)

    def _note_once(self, task: Task, kind: str, payload: dict[str, Any]) -> None:
        """Not again until something else has happened to the task."""
        last = self.store.events.latest(task.id)
        if last is None or (last.kind, last.payload) != (kind, payload):
            with self.store.transaction():
                self.store.events.add(task.id, kind, payload)
