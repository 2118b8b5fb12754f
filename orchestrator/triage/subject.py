"""What a plan is made for: a card in triage, or for a replan, a root with its subtasks."""

import json
from dataclasses import dataclass
from hashlib import sha256

from decomposer.decompose import SubtaskState
from orchestrator.board.card import CardChanged, basis, plannable, read_card
from orchestrator.board.details import handoff
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from specifier.card import Card


@dataclass(frozen=True)
class Subject:
    task: Task
    card: Card
    # A digest of what the model is shown. If it changes, the plan no longer fits.
    basis: str
    # For a replan: each subtask, under its key in the plan.
    subtasks: dict[str, Task]
    # For a replan: each subtask, as it is described to the model.
    subtask_states: tuple[SubtaskState, ...] = ()


def read_subject(store: Store, task_id: str, verb: str) -> Subject:
    if verb != "replan":
        card = read_card(store, task := plannable(store, task_id))
        return Subject(task, card, basis(card), {})
    root = store.tasks.get(task_id)
    parts = store.parts.subtasks(root.id)
    if not parts:
        above = store.parts.root(root.id)
        raise Conflict(
            f"it has no subtasks{f'. Its root is {above.id}' if above else ', so there is no plan to change'}"
        )
    if root.closed or root.status == Status.RUNNING:
        raise Conflict(f"its status is {root.status}")
    subtasks = keyed(store, [task for task in parts if task.finished or not task.closed])
    standing = tuple(_subtask_state(store, key, subtasks) for key in subtasks)
    card = read_card(store, root, without={task.id for task in parts})
    # A fixed subtask is one that is running or finished, and its progress does not outdate the replan. Every other
    # subtask must stay as the model saw it.
    open_part = [
        t.key if t.is_fixed else (t.key, t.title, t.body, t.assignee, t.needs, t.status == Status.BLOCKED)
        for t in standing
    ]
    return Subject(root, card, sha256(json.dumps([basis(card), open_part]).encode()).hexdigest(), subtasks, standing)


def unchanged(store: Store, task_id: str, verb: str, expected_basis: str) -> Subject:
    """The subject as it is now, provided that a plan made from `expected_basis` still fits it."""
    if verb != "replan" and store.tasks.get(task_id).status != Status.TRIAGE:
        raise Conflict("task moved out of triage before decomposition")
    subject = read_subject(store, task_id, verb)
    if subject.basis != expected_basis:
        raise CardChanged
    return subject


def keyed(store: Store, subtasks: list[Task]) -> dict[str, Task]:
    """Subtasks by their keys in the plan. The id stands in if a subtask has no key, or if its key is already taken."""
    found: dict[str, Task] = {}
    for task in subtasks:
        source = store.parts.plan_key(task.id)
        found[source[1] if source and source[1].casefold() not in map(str.casefold, found) else task.id] = task
    return found


def _subtask_state(store: Store, key: str, subtasks: dict[str, Task]) -> SubtaskState:
    task = subtasks[key]
    waits_for = {other.id for other in store.links.prerequisites(task.id)}
    failures = [
        f"Attempt {number}, {run.outcome}: {' '.join(filter(None, [run.summary, run.error]))}"
        for number, run in enumerate(store.runs.of(task.id), 1)
        if run.outcome
    ]
    comments = [f"{comment.author}: {comment.body}" for comment in store.comments.without_notes(task.id)]
    return SubtaskState(
        key,
        task.title,
        task.body or "",
        task.assignee or "nobody",
        tuple(name for name, other in subtasks.items() if other.id in waits_for),
        task.status,
        is_fixed=any(one.finished or one.status == Status.RUNNING for one in [task, *store.parts.descendants(task.id)]),
        report=handoff(store, task) if task.finished else "\n".join([*failures, *comments]),
    )
