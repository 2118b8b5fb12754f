"""Promotes what is free to go, and starts ready tasks in order, within the limits."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.dependencies import lacks_assignee, settle
from orchestrator.board.editing import assign
from orchestrator.board.holds import holder
from orchestrator.board.lifecycle import block
from orchestrator.board.runs import claim, rounds_since_block
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.executor import Executor, Placement, started
from orchestrator.dispatch.guards import respawn_guard
from orchestrator.dispatch.lanes import EMBEDDED, NoLane
from orchestrator.dispatch.report import TickReport
from orchestrator.domain import Status, Task, Worker
from orchestrator.hermes.completions import review_completion
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import expected_folder, shares_busy_folder, worktree_waits_for

# How far down the queue of an assignee who cannot run a tick looks.
_LOOK_AHEAD = 50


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
    # Every live worker, whatever its board. It grows as we start more.
    workers: list[Worker]
    executor: Executor
    # This board's tasks that have a worker, or had their try in this tick.
    _own: set[str] = field(default_factory=set)

    def run(self, most: int | None) -> None:
        self._assign_the_unassigned()
        running = len(self.store.queue.running())
        self._own = {worker.task_id for worker in self.store.workers.all()}
        queues = [self._startable(assignee) for assignee in self.store.queue.ready_assignees()]
        for task in heapq.merge(*queues, key=lambda task: (-task.priority, task.created_at)):
            count = len(self.report.spawned)
            if fullness := self.executor.fullness(self.workers):
                self.report.is_full = self.settings.max_spawn > 0
                self.report.notice(f"ready tasks wait: {fullness}")
                return
            if (limit := self.settings.max_in_progress) is not None and running + count >= limit:
                self.report.notice(f"ready tasks wait: kanban.max_in_progress allows {limit} running tasks")
                return
            if most is not None and count >= most:
                return
            # Again, since what was started meanwhile may have taken its place.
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
                self.report.notice(f"tasks of {assignee} cannot start: {chosen.remedy}")
                self._note_once(task, "skipped_nonspawnable", {"assignee": assignee, "remedy": chosen.remedy})
            elif chosen and not self._is_capped(task):
                yield task
                continue
            if (skipped := skipped + 1) >= _LOOK_AHEAD:
                return

    def _is_capped(self, task: Task) -> bool:
        limit = self.settings.max_in_progress_per_profile
        capped = limit is not None and sum(worker.profile == task.assignee for worker in self.workers) >= limit
        if capped:
            self.report.skipped_per_profile_capped.append(task.id)
        return capped

    def _must_wait(self, task: Task, placement: Placement) -> bool:
        store, beside = self.store, self.executor.on_its_host(placement, self.workers)
        # An earlier run's worker may still be winding down, and each embedded model takes most of the memory.
        if task.id in self._own or (placement.lane.name == EMBEDDED and any(w.lane == EMBEDDED for w in beside)):
            return True
        if holder(store, task.id) or shares_busy_folder(self.board, store, task, beside):
            return True
        if worktree_waits_for(store, task, self._own):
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

    def _claim_and_start(self, task: Task, placement: Placement) -> None:
        store = self.store
        with store.transaction():
            # A prerequisite may have been completed around its check since this tick looked.
            for worker in store.workers.all():
                if worker.runner is None:
                    review_completion(store, worker)
            # It may have been reassigned, linked or held since it was read.
            if store.tasks.find(task.id) != task or holder(store, task.id) or settle(store, task) != task:
                return
            task = claim(store, task.id)
            run_id, folder = task.current_run_id or 0, str(expected_folder(self.board, store, task))
            worker = Worker(
                run_id, task.id, task.assignee or "", 0, "", folder, placement.lane.name, runner=placement.runner
            )
            self.executor.hand_over(store, worker)
        if not started(
            self.board,
            store,
            task,
            lambda: self.executor.start(store, task, placement),
            self.failure_limit,
            self.report,
        ):
            self._own.add(task.id)
            return
        self.workers.append(worker := store.workers.find(run_id) or worker)
        self._own.add(task.id)
        # A runner decides for itself where a new folder goes.
        where = (
            {"workspace": task.workspace_path or "", "station": placement.runner}
            if placement.runner
            else {"workspace": worker.folder}
        )
        self.report.spawned.append({"task_id": task.id, "assignee": task.assignee or "", **where})

    def _note_once(self, task: Task, kind: str, payload: dict[str, Any]) -> None:
        """Not again until something else has happened to the task."""
        last = self.store.events.latest(task.id)
        if last is None or (last.kind, last.payload) != (kind, payload):
            with self.store.transaction():
                self.store.events.add(task.id, kind, payload)
