"""What becomes of a board's cards when its project gets another base branch."""

from collections import defaultdict

from orchestrator.board.board import Board
from orchestrator.domain.landing import FROM_PROJECT, Project, Workspace, WorktreeState
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.base_branch import Base


def follow(board: Board, store: Store, project: Project) -> list[Task]:
    """Gives the project's base to the cards that took theirs from it and have no work. Call inside a transaction.

    Those with work follow too if their base is gone, as after a rename, and the new one has all that they took from it.
    A plan moves as a whole or not at all, since its tasks share one base. Returns the cards and plans that stay.
    """
    plans: dict[str, list[tuple[Task, Workspace]]] = defaultdict(list)
    for known in store.workspaces.on_other_base(project):
        if task := store.tasks.find(known.task_id):
            plans[store.parts.top(task.id)].append((task, known))
    staying = []
    movable = _movable_with_work(board, project, [known for family in plans.values() for _, known in family])
    for top, family in plans.items():
        has_begun = any(_has_begun(task, known) for task, known in family)
        if any(known.base_from != FROM_PROJECT or (has_begun and known not in movable) for _, known in family):
            staying += [task for task, _ in family if task.id == top]
            continue
        for task, _ in family:
            store.workspaces.update(task.id, base_branch=project.base)
            if not has_begun:
                # A plan may have pinned a commit of the old base, which the new one need not have.
                store.workspaces.update(task.id, base_commit=None, base_to_merge=None)
            if not (has_begun and task.closed):
                store.events.add(task.id, "edited", {"fields": ["workspace"]})
    return staying


def _movable_with_work(board: Board, project: Project, workspaces: list[Workspace]) -> set[Workspace]:
    """Those whose base is gone, and which would bring only their own work into the project's."""
    if not (here := [one for one in workspaces if not locating.is_elsewhere(board, one)]):
        return set()
    repository = locating.repository_of(board, here[0])
    git, base = repository.git, Base.of(repository, project.base)
    gone = {name for name in {one.base_branch for one in here} if not git.tip_of(str(name))}
    stranded = [one for one in here if one.base_branch in gone and one.branch != project.base]
    taken = {one: set(filter(None, [one.base_commit, one.base_to_merge])) for one in stranded}
    if not (base and taken):
        return set()
    commits = git.existing({commit for its in taken.values() for commit in its})
    contained = set(commits).difference(git.commits(commits, [base.tip]) if commits else ())
    return {one for one, its in taken.items() if its <= contained}


def _has_begun(task: Task, known: Workspace) -> bool:
    """A task that has moved to another host has no folder yet, but has its commits."""
    return task.status == Status.RUNNING or known.state != WorktreeState.PLANNED or bool(known.head_commit)
