"""Taking back a specify or a decompose."""

import json
from dataclasses import dataclass

from orchestrator.board.dependencies import settle
from orchestrator.board.holds import hold
from orchestrator.board.lifecycle import archive
from orchestrator.board.runs import UNCLAIMED
from orchestrator.board.subtasks import dissolve
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move
from orchestrator.triage.apply import keep_persons_words


@dataclass(frozen=True)
class Undone:
    card: Task
    cancelled: list[Task]
    # Finished subtasks stay, as prerequisites that the next plan is shown.
    kept: list[Task]


def undo(store: Store, task_id: str, by: str, *, force: bool) -> Undone:
    """The caller stops the workers of whatever was running."""
    with store.transaction():
        card, subtasks = store.tasks.get(task_id), store.parts.subtasks(task_id)
        live = store.plans.in_state(card.id, "live")
        if not (live or subtasks):
            waits = store.plans.in_state(card.id, "waiting")
            raise Conflict(
                f"{card.id} has no plan to undo.{f' To drop its proposal: triago reject {card.id}' if waits else ''}"
            )
        started = [
            task
            for task in [card, *store.parts.descendants(card.id)]
            if task.started_at or task.finished or task.status == Status.RUNNING
        ]
        if started and not force:
            listed = ", ".join(f"{task.title} ({task.id}, {task.status})" for task in started)
            raise Conflict(
                f"Work has started on {listed}. With --force, what runs is stopped, and what is finished is kept."
            )
        moved = store.tasks.move(card, Move.UNDO, completed_at=None, **UNCLAIMED)
        if card.current_run_id:
            store.runs.close(card.current_run_id, "reclaimed")
        cancelled = [
            gone for task in subtasks if not task.closed for gone in [task, *archive(store, task.id).cancelled]
        ]
        for task in subtasks:
            if task.finished:
                store.parts.detach(task.id)
            else:
                dissolve(store, moved, task)
        if live and live.replaced:
            moved = _restore(
                store, moved, json.loads(live.replaced), was_rewritten=len(json.loads(live.content)["tasks"]) == 1
            )
        store.plans.mark_undone(card.id)
        store.events.add(
            card.id, "undone", {"revision": live and live.revision, "cancelled": [t.id for t in cancelled], "by": by}
        )
        hold(store, card.id, by)
        for waiter in store.links.dependants(card.id):
            settle(store, waiter)
        return Undone(moved, cancelled, [task for task in subtasks if task.finished])


def _restore(store: Store, card: Task, before: dict[str, str | None], *, was_rewritten: bool) -> Task:
    if not was_rewritten:
        return store.tasks.update(card, assignee=before["assignee"])
    keep_persons_words(store, card, card.id)
    return store.tasks.update(card, **before)
