"""What a plan is made for: a card in triage, a subtask that has not started, or a root that is replanned."""

import json
from dataclasses import replace
from functools import cached_property
from hashlib import sha256

from decomposer.decompose import NOBODY, SubtaskState
from decomposer.graph import in_tree_order
from decomposer.plan import PlanTask
from orchestrator.board.card import CardChanged, basis, is_plannable, plannable, read_card
from orchestrator.board.details import Step, handoff, tree_of
from orchestrator.board.outsiders import Reader, displayed, source_of
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.planning.documents import set_aside_under
from orchestrator.store.store import Store
from specifier.card import Card, Sibling
from specifier.shares import request_for_part

# Beyond this many, a subtask's siblings are shown by their titles alone.
_MOST_SIBLINGS_IN_FULL = 12


@frozen
class Subject:
    task: Task
    card: Card
    # A digest of what the model is shown. If it changes, the plan no longer fits.
    basis: str
    # For a replan: each subtask at any level, under its key in the plan.
    subtasks: dict[str, Task]
    # For a replan: each subtask, as it is described to the model.
    subtask_states: tuple[SubtaskState, ...] = ()

    @property
    def fixed(self) -> list[PlanTask]:
        """The subtasks that stay beside those of a replan."""
        return [task.as_planned for task in self.subtask_states if task.is_fixed]

    @cached_property
    def open_tasks(self) -> dict[str, Task]:
        """The subtasks that a replan may change or cancel, by their keys."""
        return {task.key: self.subtasks[task.key] for task in self.subtask_states if not task.is_fixed}


def read_subject(store: Store, task_id: str, verb: str) -> Subject:
    if verb != "replan":
        card = read_card(store, task := plannable(store, task_id, verb))
        return Subject(task, card, basis(card), {})
    root = store.tasks.get(task_id)
    parts = tree_of(store, root.id)
    if not parts:
        above = store.parts.root(root.id)
        raise Conflict(
            f"it has no subtasks{f'. Its root is {above.id}' if above else ', so there is no plan to change'}"
        )
    if root.closed or root.status == Status.RUNNING:
        raise Conflict(f"its status is {root.status}")
    subtasks, standing = _standing(store, parts)
    card = read_card(store, root, without={step.task.id for step in parts})
    epics = {task.part_of for task in standing}
    open_part = [_in_basis(task, epics) for task in standing]
    return Subject(root, card, sha256(json.dumps([basis(card), open_part]).encode()).hexdigest(), subtasks, standing)


def unchanged(store: Store, task_id: str, verb: str, expected_basis: str) -> Subject:
    """The subject as it is now, provided that a plan made from `expected_basis` still fits it."""
    if verb != "replan" and not is_plannable(store, task := store.tasks.get(task_id), verb):
        if verb == "decompose" and store.parts.root(task.id):
            raise Conflict(f"the subtask has moved on: its status is {task.status}")
        raise Conflict("task moved out of triage before decomposition")
    subject = read_subject(store, task_id, verb)
    if subject.basis != expected_basis:
        raise CardChanged("the card changed while the model was working, so its reply was not used. Run it again")
    return subject


def with_plan_around(store: Store, task: Task, card: Card) -> Card:
    """A subtask's card, with the requests above it and its siblings.

    They are no part of the basis, for the reason that handoffs are not: a change to them reaches the workers anyway.
    """
    if not (above := store.parts.ancestors(task.id)):
        return card
    beside = [one for one in store.parts.subtasks(above[0].id) if one.finished or not one.closed]
    top, *between = (read_card(store, root) for root in reversed(above))
    quotes = [one.quote for one in card.requirements]
    request = request_for_part(top, quotes, quotes, set_aside_under(store, above[-1]))
    # The siblings' bodies quote all that was cut from a long document.
    in_full = len(beside) <= _MOST_SIBLINGS_IN_FULL and request == (top.fenced.request,)
    reader = Reader.for_task(store, task)
    siblings = tuple(
        Sibling(one.title, is_own=True)
        if one.id == task.id
        else Sibling(one.title, (one.body or "") if in_full else "", one.status)
        for one in map(reader.task, beside)
    )
    wholes = (*request, *(one.fenced.request for one in between))
    return replace(card, wholes=wholes, siblings=siblings)


def _standing(store: Store, steps: list[Step]) -> tuple[dict[str, Task], tuple[SubtaskState, ...]]:
    """The subtasks that are still part of the plan, by their keys, and as the model is shown them.

    The id stands in if a subtask has no key, or if its key is already taken.
    """
    # The finished tasks of a cancelled epic will pass to the epic above it.
    heirs: dict[str, str] = {}
    for step in steps:
        if step.task.closed and not step.task.finished:
            heirs[step.task.id] = heirs.get(step.part_of, step.part_of)
    steps = [replace(one, part_of=heirs.get(one.part_of, one.part_of)) if one.task.finished else one for one in steps]
    keys, taken = {"": ""}, set[str]()
    for step in steps:
        if step.part_of in keys and (step.task.finished or not step.task.closed):
            source = store.parts.plan_key(step.task.id)
            keys[step.task.id] = source[1] if source and source[1].casefold() not in taken else step.task.id
            taken.add(keys[step.task.id].casefold())
    fixed = {step.task.id for step in steps if step.task.finished or step.task.status == Status.RUNNING}
    for step in reversed(steps):
        if step.task.id in fixed:
            fixed.add(step.part_of)
    kept = in_tree_order([step for step in steps if step.task.id in keys])
    states = tuple(_subtask_state(store, step, keys, is_fixed=step.task.id in fixed) for step in kept)
    return {keys[step.task.id]: step.task for step in kept}, states


def _in_basis(task: SubtaskState, epics: set[str]) -> object:
    """A fixed subtask's progress does not outdate a replan, until an epic can take no more tasks.

    Every other subtask must stay as the model saw it.
    """
    if task.is_fixed:
        return (task.key, task.needs) if task.key in epics and task.takes_tasks else task.key
    seen = (task.key, task.title, task.body, task.assignee, task.needs, task.status == Status.BLOCKED)
    return (*seen, task.part_of) if task.part_of else seen


def _attempts(store: Store, task: Task) -> list[str]:
    """How each run ended. A report that repeats, such as a stack trace, is given once."""
    lines, first_with = [], dict[str, int]()
    for number, run in enumerate(store.runs.of(task.id), 1):
        if run.outcome:
            report = " ".join(filter(None, [run.summary, run.error]))
            if report and (first := first_with.setdefault(report, number)) != number:
                report = f"the same as attempt {first}"
            lines.append(f"Attempt {number}, {run.outcome}: {report}")
    return lines


def _subtask_state(store: Store, step: Step, keys: dict[str, str], *, is_fixed: bool) -> SubtaskState:
    task, waits_for = step.task, set(step.needs)
    reader, authors = Reader(store), store.authors.of(task)
    comments = [f"{one.author}: {one.body}" for one in map(reader.comment, store.comments.without_notes(task.id))]
    reports = [handoff(store, task)] if task.finished else _attempts(store, task)
    reports = [reader.report(task, text) for text in reports]
    return SubtaskState(
        key=keys[task.id],
        title=task.title,
        body=displayed(task.body or "", authors.body),
        source=source_of(authors.least_trusted),
        assignee=task.assignee or NOBODY,
        needs=tuple(key for task_id, key in keys.items() if task_id in waits_for),
        status=task.status,
        is_fixed=is_fixed,
        report="\n".join(reports if task.finished else [*reports, *comments]),
        part_of=keys[step.part_of],
        risk=step.planned.get("risk", ""),
        paths=step.planned.get("paths", ()),
        new_paths=step.planned.get("new_paths", ()),
    )
