"""A card's requirements, and which tasks have them now.

Coverage is not stored, so it follows every edit. `show` and `status` ask about every card, so the reader of
documents and pydantic are imported only for a card that may be one.
"""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator.board.outsiders import displayed
from orchestrator.domain.plan import PlanState
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.task import Revision, Task
from orchestrator.store.store import Store
from specifier import names_requirements

if TYPE_CHECKING:
    from decomposer.plan import Coverage, PlanTask
    from specifier.document import Document


def is_document(store: Store, task: Task) -> bool:
    """Whether the card is a requirements document. Whoever plans one, it may have epics, and its plan waits."""
    if store.cards.of(task.id).document:
        return True
    if not names_requirements(task.body or "") or store.parts.root(task.id):
        return False
    return bool(_own_document(store, task).requirements)


def earlier_editions(store: Store, task: Task) -> list[Revision]:
    """The texts of the card's document that later editions have replaced, oldest first."""
    author = store.authors.of(task).least_trusted
    return [Revision(one.name or task.title, one.text, author) for one in store.editions.of(task.id)[:-1]]


def unplanned_edits(store: Store, task: Task) -> list[str]:
    """How the card's document has been edited since the card last got a plan."""
    from specifier.changes import Change

    changes = [Change(**json.loads(one)) for one in store.editions.differences(task.id, only_unplanned=True)]
    return [line for change in changes for line in replace(change, moved=()).listed()]


def document_of(store: Store, task: Task) -> "Document":
    """The requirements that a task's plan must cover: those of its own document, or its share of its root's."""
    return _source(store, task)[1]


def coverage_now(store: Store, task: Task) -> "list[Coverage]":
    """Each requirement of a root or an epic, with the ids of its tasks. Empty if it has no document or no subtasks."""
    if not store.parts.subtasks(task.id):
        return []
    cards = (task, _top(store, task))
    if not any(store.cards.of(one.id).document or names_requirements(one.body or "") for one in cards):
        return []
    from decomposer.coverage import coverage

    # An epic's requirement may have gone to a task of another epic, so the whole tree is looked at.
    root, document = _source(store, task)
    tasks, finished = _tasks_under(store, root), finished_before(store, root)
    return coverage(document.requirements, tasks, finished, set_aside_under(store, root), document.edited)


def set_aside_under(store: Store, root: Task) -> list[str]:
    """The quotes of the requirements that a card's plan takes to ask for no work."""
    return [quote for plan in plans_in_force(store, root) for quote in plan.get("set_aside", ())]


def plans_in_force(store: Store, task: Task) -> list[dict[str, Any]]:
    """The content of the card's live plan, and of each change that has been made to it since."""
    plans = store.plans.of(task.id, PlanState.LIVE, PlanState.APPLIED)
    since = max((one.id for one in plans if one.state == PlanState.LIVE), default=0)
    return [json.loads(one.content) for one in plans if one.id >= since]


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
    from specifier.document import Document

    top = _top(store, task)
    if top.id != task.id and (given := quoted_in(task.body or "", _own_document(store, top).requirements)):
        return top, Document(tuple(given))
    return task, _own_document(store, task)


def _own_document(store: Store, task: Task) -> "Document":
    from specifier.document import Document, is_pasted_document, read_document

    body = displayed(task.body or "", store.authors.of(task).body)
    document = read_document(body) if store.cards.of(task.id).document or is_pasted_document(body) else Document()
    differences = store.editions.differences(task.id)
    return _with_history(document, differences) if differences else document


def _with_history(document: "Document", differences: list[str]) -> "Document":
    """The document, with how its earlier editions put things. Tasks that were planned from those still quote them."""
    former: dict[str, tuple[str, ...]] = {}
    withdrawn: dict[str, str] = {}
    edited: set[str] = set()
    for change in map(json.loads, differences):
        edited.update(change["added"], dict(change["reworded"]).values())
        gone = dict.fromkeys(change["removed"], "") | dict(change["reworded"])
        renamed = gone | dict(change["moved"])
        withdrawn = {old: renamed.get(now, now) for old, now in withdrawn.items()}
        withdrawn |= {quote: now for old, now in gone.items() for quote in (old, *former.get(old, ()))}
        former |= {new: (old, *former.get(old, ())) for old, new in change["moved"]}
    requirements = tuple(replace(one, former_quotes=former.get(one.quote, ())) for one in document.requirements)
    asked = {quote for one in requirements for quote in (one.quote, *one.former_quotes)}
    withdrawn = {old: now for old, now in withdrawn.items() if old not in asked}
    return replace(document, requirements=requirements, withdrawn=withdrawn, edited=frozenset(edited))


def _top(store: Store, task: Task) -> Task:
    return [task, *store.parts.ancestors(task.id)][-1]


def _tasks_under(store: Store, root: Task) -> "list[PlanTask]":
    return [_as_planned(task, above) for above, tasks in store.parts.tree(root.id).items() for task in tasks]


def _as_planned(task: Task, part_of: str) -> "PlanTask":
    from decomposer.plan import PlanTask

    # A cancelled task covers nothing. It is still listed, or its epic could pass for a task that does the work itself.
    title, body = ("", "") if task.closed and not task.finished else (task.title, task.body or "")
    return PlanTask(key=task.id, title=title, body=body, assignee=None, part_of=part_of)
