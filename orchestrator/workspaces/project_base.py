"""What becomes of a board's cards when its project gets another base branch."""

from collections import defaultdict

from orchestrator.domain.landing import FROM_PROJECT, Project, Workspace, WorktreeState
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store


def follow(store: Store, project: Project) -> list[Task]:
    """Gives the project's base to the cards that took theirs from it and have no work. Call inside a transaction.

    A plan moves as a whole or not at all, since its tasks share one base. Returns the cards and plans that stay.
    """
    plans: dict[str, list[tuple[Task, Workspace]]] = defaultdict(list)
    for known in store.workspaces.on_other_base(project):
        if task := store.tasks.find(known.task_id):
            plans[store.parts.top(task.id)].append((task, known))
    staying = []
    for top, family in plans.items():
        if any(known.base_from != FROM_PROJECT or _has_begun(task, known) for task, known in family):
            staying += [task for task, _ in family if task.id == top]
            continue
        for task, _ in family:
            # A plan may have pinned a commit of the old base, which the new one need not have.
            store.workspaces.update(task.id, base_branch=project.base, base_commit=None, base_to_merge=None)
            store.events.add(task.id, "edited", {"fields": ["workspace"]})
    return staying


def _has_begun(task: Task, known: Workspace) -> bool:
    """A task that has moved to another host has no folder yet, but has its commits."""
    return task.status == Status.RUNNING or known.state != WorktreeState.PLANNED or bool(known.head_commit)
