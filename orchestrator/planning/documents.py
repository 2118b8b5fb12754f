"""A card's requirements, and which tasks have them now.

Nothing here is stored, so it follows every edit. `show` and `status` ask about every card, so the reader of
documents and pydantic are imported only for a card that may be one.
"""

import json
from typing import TYPE_CHECKING

from orchestrator.board.outsiders import displayed
from orchestrator.domain.plan import PlanState
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from specifier.card import NAMES_REQUIREMENTS

if TYPE_CHECKING:
    from decomposer.plan import Coverage, PlanTask
    from specifier.requirements import Document


def document_of(store: Store, task: Task) -> "Document":
    """The requirements that a task's plan must cover: those of its own document, or its share of its root's."""
    return _source(store, task)[1]


def coverage_now(store: Store, task: Task) -> "list[Coverage]":
    """Each requirement of a root or an epic, with the ids of its tasks. Empty if it has no document or no subtasks."""
    if not store.parts.subtasks(task.id):
        return []
    cards = (task, _top(store, task))
    if not any(store.cards.of(one.id).document or NAMES_REQUIREMENTS.search(one.body or "") for one in cards):
        return []
    from decomposer.coverage import coverage

    # An epic's requirement may have gone to a task of another epic, so the whole tree is looked at.
    root, document = _source(store, task)
    plans = store.plans.of(root.id)
    since = max((one.id for one in plans if one.state == PlanState.LIVE), default=0)
    in_force = [
        json.loads(one.content) for one in plans if one.id >= since and one.state in (PlanState.LIVE, PlanState.APPLIED)
    ]
    set_aside = [quote for plan in in_force for quote in plan.get("set_aside", ())]
    return coverage(document.requirements, _tasks_under(store, root), finished_before(store, root), set_aside)


def gaps_of(store: Store, task: Task) -> list[str]:
    """The requirements that no task has, each as a task would quote it."""
    return [one.text for one in coverage_now(store, task) if one.status == "gap"]


def gap_count(gaps: list[str]) -> str:
    return "1 requirement has no task" if len(gaps) == 1 else f"{len(gaps):,} requirements have no task"


def gap_notes(store: Store, task: Task) -> list[Problem]:
    """A sentence for whoever is about to merge a root's work, if it has gaps."""
    gaps = gaps_of(store, task)
    listing = Remedy("show", (task.id,), purpose="To list the gaps")
    return [Problem.of("gaps", f"{gap_count(gaps)}.", listing)] if gaps else []


def finished_before(store: Store, task: Task) -> "list[PlanTask]":
    """The finished work that a card builds on and that is in no plan, such as what `undo` kept."""
    return [
        planned
        for other in store.links.prerequisites(task.id)
        if other.finished and not store.parts.root(other.id)
        for planned in [_as_planned(other, ""), *_tasks_under(store, other)]
    ]


def _source(store: Store, task: Task) -> "tuple[Task, Document]":
    """The card that holds a task's requirements, and those requirements."""
    from decomposer.coverage import quoted_in
    from specifier.requirements import Document

    top = _top(store, task)
    if top.id != task.id and (given := quoted_in(task.body or "", _own_document(store, top).requirements)):
        return top, Document(tuple(given))
    return task, _own_document(store, task)


def _own_document(store: Store, task: Task) -> "Document":
    from specifier.requirements import pasted_document, read_document

    body = displayed(task.body or "", store.authors.of(task).body)
    return (read_document if store.cards.of(task.id).document else pasted_document)(body)


def _top(store: Store, task: Task) -> Task:
    return [task, *store.parts.ancestors(task.id)][-1]


def _tasks_under(store: Store, root: Task) -> "list[PlanTask]":
    return [_as_planned(task, above) for above, tasks in store.parts.tree(root.id).items() for task in tasks]


def _as_planned(task: Task, part_of: str) -> "PlanTask":
    from decomposer.plan import PlanTask

    # A cancelled task covers nothing. It is still listed, or its epic could pass for a task that does the work itself.
    title, body = ("", "") if task.closed and not task.finished else (task.title, task.body or "")
    return PlanTask(key=task.id, title=title, body=body, assignee=None, part_of=part_of)
