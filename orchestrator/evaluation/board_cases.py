"""Cases from a board: the plans that a person approved, wrote or corrected."""

import json
from dataclasses import replace
from typing import Any

from decomposer.plan import Plan
from decomposer.routing import routable
from orchestrator.board.board import Board
from orchestrator.board.card import read_card
from orchestrator.board.team import team
from orchestrator.board.views import steps
from orchestrator.domain import StoredPlan
from orchestrator.evaluation.cases import Case, GoldTask
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from specifier.card import Card, Remark


def board_cases(board: Board) -> tuple[list[Case], list[str]]:
    """The cases, and the cards passed over because an assignee of theirs can no longer be chosen."""
    roster = tuple(team(board.home).all())
    names = routable(roster)
    cases, passed_over = [], []
    with board.read() as store:
        for task in store.tasks.matching(TaskFilter(include_archived=True)):
            stored = store.plans.in_state(task.id, "live")
            if not stored or stored.verb != "decompose":
                continue
            plan = Plan.model_validate_json(stored.content)
            planned = tuple(GoldTask(key=t.key, assignee=t.assignee or "nobody", needs=t.needs) for t in plan.tasks)
            gold = _as_corrected(store, stored) or planned
            if not _was_approved(stored) and _shape(gold) == _shape(planned):
                continue
            if all(one.assignee in names for one in gold):
                cases.append(Case(task.id, _card_then(store, stored), roster, gold, plan.owner))
            else:
                passed_over.append(task.id)
    return cases, passed_over


def _was_approved(stored: StoredPlan) -> bool:
    # Only an approval takes a plan that waited to the board.
    return stored.waits_because is not None


def _as_corrected(store: Store, stored: StoredPlan) -> tuple[GoldTask, ...]:
    """The plan's own subtasks as they now stand. Work added later rests on results that no planner could know."""
    if any(later.state == "applied" for later in store.plans.of(stored.task_id) if later.id > stored.id):
        return ()
    kept = [step for step in steps(store, stored.task_id) if step.task.finished or not step.task.closed]
    sources = {step.task.id: store.parts.plan_key(step.task.id) for step in kept}
    keys = {task_id: source[1] for task_id, source in sources.items() if source and source[0] == stored.id}
    # Archiving a root cancels what is unfinished, which says nothing about the plan.
    root = store.tasks.get(stored.task_id)
    return tuple(
        GoldTask(
            key=keys[step.task.id],
            assignee=step.task.assignee or "nobody",
            needs=tuple(keys[other.id] for other in step.waits_for if other.id in keys),
        )
        for step in kept
        if step.task.id in keys and (root.finished or not root.closed)
    )


def _shape(tasks: tuple[GoldTask, ...]) -> set[tuple[str, str, frozenset[str]]]:
    return {(task.key, task.assignee, frozenset(task.needs)) for task in tasks}


def _card_then(store: Store, stored: StoredPlan) -> Card:
    """The card as it was planned, before the plan rewrote it and work was done on it."""
    task = store.tasks.get(stored.task_id)
    before: dict[str, Any] = (
        json.loads(stored.replaced) if stored.replaced else {"title": task.title, "body": task.body}
    )
    now = read_card(store, task, without={part.id for part in store.parts.subtasks(task.id)})
    comments = [one for one in store.comments.without_notes(task.id) if one.created_at <= stored.created_at]
    return replace(
        now,
        title=before["title"],
        body=before["body"] or "",
        comments=tuple(Remark(comment.author, comment.body) for comment in comments),
        originals=(),
    )
