"""Outsiders' text: whose a text is, which tasks are given such text, and how a model is shown it.

An outsider's text is marked, and so is whatever an agent writes once it has been given marked text.
"""

from orchestrator.domain.task import Actor, Author, Role, Task
from orchestrator.store.store import Store

# An edit that keeps this many characters in a row has not replaced the text.
_KEPT_CHARACTERS = 20


def reads_outsiders(store: Store, task: Task) -> bool:
    """Whether the task's run is given marked text: its own, its roots' or its prerequisites', comments included.

    For a run that has begun, the answer is the one that was recorded at its claim, since its sandbox was made for that.
    """
    recorded = store.runs.facts(task.current_run_id).reads_outsiders if task.current_run_id else None
    if recorded is not None:
        return bool(recorded)
    cards = [task.id, *(root.id for root in store.parts.ancestors(task.id))]
    return bool(store.authors.marked_among(cards)) or store.authors.waits_for_marked(task.id)


def role_of(store: Store, actor: Actor) -> Role:
    """The role in which the actor writes now."""
    if own := store.tasks.find(actor.task_id) if actor.task_id else None:
        return role_of_worker(store, own)
    return Role.AGENT if actor.is_agent else Role.PERSON


def author_of(store: Store, actor: Actor) -> Author:
    return Author(actor.name, role_of(store, actor))


def role_of_worker(store: Store, task: Task) -> Role:
    return Role.DERIVED if reads_outsiders(store, task) else Role.AGENT


def role_of_planner(store: Store, task: Task) -> Role:
    """A planner that changes a plan also reads the subtasks, at every level."""
    below = [one.id for one in store.parts.descendants(task.id)]
    return Role.DERIVED if store.authors.marked_among(below) else role_of_worker(store, task)


def after_edit(author: Author, before: str, editor: Author, after: str) -> Author:
    """Whose an edited text is. Marked text stays its author's while any of it is left, so mending a typo frees none."""
    if not author.role.is_marked:
        return editor
    size = min(_KEPT_CHARACTERS, len(before) // 2 + 1)
    pieces = {before[start : start + size] for start in range(len(before) - size + 1)}
    return author if any(after[start : start + size] in pieces for start in range(len(after))) else editor
