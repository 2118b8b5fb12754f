"""Decides when a task's set-up and checks have to run, and runs them in its workspace."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.board import checks
from orchestrator.board.board import Board
from orchestrator.board.checks import Result
from orchestrator.board.editing import note
from orchestrator.dispatch.run_variables import home_of_run
from orchestrator.dispatch.shell import Shell
from orchestrator.dispatch.supervise import CHECKING
from orchestrator.domain import Actor, Task
from orchestrator.errors import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.branches import TaskBranch, prerequisite_work
from orchestrator.workspaces.changes import restore, survey
from orchestrator.workspaces.exclusions import note_check_output
from orchestrator.workspaces.preparing import Prepared, make_folder


def set_up(board: Board, store: Store, actor: Actor, task: Task, prepared: Prepared) -> Prepared:
    """Runs the project's set-up before a run. Raises WorkspaceError if it fails on the untouched base.

    On any other files, the work may be what broke it. The worker is then told, and can mend that.
    """
    branch = TaskBranch.of(board, store, task)
    if not (branch and store.project.of(branch.workspace)):
        return prepared
    result = _shell(board, store, actor, task).set_up(branch.tree)
    if not (result and result.problem):
        return prepared
    failure = f"the project's set-up {result}:\n{result.output}"
    if branch.tree.head() == branch.workspace.base_commit and not survey(branch.tree).uncommitted:
        raise WorkspaceError(failure)
    note(store, task.id, "workspace_incomplete", gap := f"The folder is not ready, because {failure}")
    return replace(prepared, gaps=[*prepared.gaps, gap])


def check_merged_work(board: Board, store: Store, actor: Actor, task: Task) -> None:
    """Runs the project's check on the work that a task is given, so that a judge or a reviewer knows the result."""
    command, branch = checks.projects_check(store, task), TaskBranch.of(board, store, task)
    if not (command and branch and store.links.prerequisites(task.id)) or survey(branch.tree).uncommitted:
        return
    git = branch.tree.git
    if (tree := git.tree_of("HEAD")) == git.tree_of(str(branch.workspace.base_commit)):
        return
    known = checks.result_for(store, task, command, tree)
    # A judge must act on a failure, so it gets a fresh one.
    if known is None or (known.problem and store.parts.subtasks(task.id)):
        try:
            _run(board, store, task, _shell(board, store, actor, task), command)
        finally:
            # What a formatter changed here is not the worker's work.
            restore(branch.tree, survey(branch.tree).uncommitted)


def checks_due(board: Board, store: Store, task: Task, commit: str | None) -> list[str] | None:
    """The checks to run on a task's collected work, after any set-up. None if not even set-up is called for.

    The project's check is left out if it could show nothing new.
    """
    own, workspace = list(filter(None, [store.checks.of(task.id)])), store.workspaces.of(task.id)
    if not (project := store.project.of(workspace)) or project.check in own or commit is None:
        return own or None
    git = locating.repository_of(board, workspace).git
    # A root answers for all the work of its plan, even if it adds nothing to one subtask's.
    given = [] if store.parts.subtasks(task.id) else [one.commit for one in prerequisite_work(board, store, task)]
    tree = git.tree_of(commit)
    known = checks.result_for(store, task, project.check, tree)
    if tree in map(git.tree_of, filter(None, [workspace.base_commit, *given])) or (known and not known.problem):
        return own or None
    return [project.check, *own] if project.check else own


def first_failure(board: Board, store: Store, actor: Actor, task: Task, commands: list[str]) -> tuple[str, str] | None:
    """Runs the checks in turn. Returns how the first failure came about and its output, or None if all passed."""
    shell, branch = _shell(board, store, actor, task), TaskBranch.of(board, store, task)
    if branch and (result := shell.set_up(branch.tree)) and result.problem:
        return f"the project's set-up {result.problem}", result.output
    for command in commands:
        if (result := _run(board, store, task, shell, command)).problem:
            whose = "its" if command == store.checks.of(task.id) else "the project's"
            return f"{whose} check {result.problem}", result.output
    return None


def set_check_output_aside(board: Board, store: Store, task: Task) -> None:
    """Keep the files that a check created out of later commits.

    The work was committed just before the check, so any untracked file now comes from the check.
    """
    with suppress(WorkspaceError, OSError):
        if branch := TaskBranch.of(board, store, task):
            note_check_output(branch.tree, survey(branch.tree).untracked)


def _shell(board: Board, store: Store, actor: Actor, task: Task) -> Shell:
    folder = make_folder(board, store, store.tasks.get(task.id))
    return Shell.of(board, home_of_run(board, actor), folder, store.project.of(store.workspaces.of(task.id)), task)


def _run(board: Board, store: Store, task: Task, shell: Shell, command: str) -> Result:
    if (branch := TaskBranch.of(board, store, task)) is None:
        checks.record(store, task, result := shell.check(command), None)
        return result
    marker = board.run_folder(task.id, task.current_run_id or 0) / CHECKING
    if marker.parent.exists():
        marker.touch()
    tree = branch.tree.git.tree_of("HEAD")
    try:
        result = shell.check(command, branch.tree)
    finally:
        set_check_output_aside(board, store, task)
        marker.unlink(missing_ok=True)
    checks.record(store, task, result, tree)
    return result
