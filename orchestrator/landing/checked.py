"""What is known of the checks on the present version of some work. Nothing here runs a check, or writes."""

from collections.abc import Sequence
from contextlib import suppress

from orchestrator.board import checks
from orchestrator.board.board import Board
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.run import CheckStanding
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import Results


def checks_on(results: Results, task: Task, commit: str | None = None) -> list[CheckStanding]:
    """For this commit of the task's work, or else its last."""
    store = results.store
    if not (checks.checks_of(store, task) or store.checks.results(task.id)):
        return []
    commit = commit or results.tip(store.workspaces.of(task.id))
    return checks.standings(store, task, results.git.tree_of(commit) if commit else None)


def checks_on_parts(results: Results, parts: Sequence[Task]) -> list[tuple[Task, CheckStanding]]:
    """What the checks gave on each of these tasks' own work, which says nothing of the whole that has it."""
    store = results.store
    known = {one: store.workspaces.of(one.id) for one in parts if store.checks.results(one.id)}
    tips = {one: results.branch_tip(its) or its.head_commit for one, its in known.items() if results.is_here(its)}
    commits = results.git.existing(tips.values())
    trees: dict[str | None, str] = dict(zip(commits, results.git.trees_of(*commits), strict=True)) if commits else {}
    return [
        (one, standing)
        for one in known
        for standing in checks.standings(store, one, trees.get(tips.get(one)))
        if standing.has_run or standing.earlier
    ]


def checks_for_brief(board: Board, store: Store, earlier: Sequence[Task]) -> list[tuple[Task, CheckStanding]]:
    """The same for the tasks that another is built on, at least one of which has a worktree."""
    known = (store.workspaces.of(one.id) for one in reversed(earlier))
    # A repository that cannot be read stops the task's start elsewhere, with the cause.
    with suppress(WorkspaceError):
        if here := next((one for one in known if one.base_commit and not locating.is_elsewhere(board, one)), None):
            return checks_on_parts(Results.of(board, store, here), earlier)
    return [(one, found) for one in earlier for found in checks.standings(store, one, None) if found.has_run]
