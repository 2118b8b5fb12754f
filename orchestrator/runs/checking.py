"""Runs a task's set-up and checks in its workspace when they are due. If its base fails them too, the task waits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.board import checks, holds, runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.editing import note
from orchestrator.board.holds import HoldCause
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.run import CheckResult, RunOutcome
from orchestrator.domain.task import Actor, Task
from orchestrator.home import Home
from orchestrator.runs.copies import check_on
from orchestrator.runs.environment import home_of_run
from orchestrator.runs.fixing import fails_only_for_roots_test
from orchestrator.runs.proving import prove
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.runs.shell import Shell
from orchestrator.runs.trying import refusal_for
from orchestrator.store.store import Store
from orchestrator.workspaces import locating, preparing
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.branches import TaskBranch
from orchestrator.workspaces.changes import restore, survey
from orchestrator.workspaces.exclusions import note_check_output
from orchestrator.workspaces.merged import Results
from orchestrator.workspaces.merging import prerequisite_work
from orchestrator.workspaces.preparing import Prepared, make_folder


@dataclass(frozen=True)
class Failure:
    error: str
    output: str
    is_on_base_too: bool = False
    # Whether the base fails only in the sandbox.
    is_sandboxes: bool = False


def prepare(board: Board, store: Store, task: Task) -> Prepared:
    """Makes a task's folder, with its prerequisites' work. git is confined there first, if that work calls for it."""
    confine_git(board, store, task)
    return preparing.prepare(board, store, task)


def set_up(board: Board, store: Store, actor: Actor, task: Task, prepared: Prepared) -> Prepared:
    """Runs the project's set-up before a run. Raises WorkspaceError if it fails on the untouched base.

    On any other files, the work may be what broke it. The worker is then told, and can mend that.
    """
    branch = TaskBranch.of(board, store, task)
    if not (branch and store.project.of(branch.workspace) and branch.tree.has_its_git()):
        return prepared
    result = _shell(board, store, actor, task).set_up(branch.tree)
    if not (result and result.problem):
        return prepared
    failure = f"the project's set-up {result}:\n{result.output}"
    if branch.tree.head() == branch.workspace.base_commit and not survey(branch.tree).uncommitted:
        with store.transaction():
            # The next try takes the base branch as it is then, which may have been mended.
            store.workspaces.update(task.id, base_to_merge=branch.workspace.base_commit)
        raise WorkspaceError(failure)
    note(store, task.id, "workspace_incomplete", gap := f"The folder is not ready, because {failure}")
    return replace(prepared, gaps=[*prepared.gaps, gap])


def check_merged_work(board: Board, store: Store, actor: Actor, task: Task) -> None:
    """Runs the project's check on the work that a task is given, so that a judge or a reviewer knows the result.

    A plan's judge gets its proof too.
    """
    command, branch = checks.projects_check(store, task), TaskBranch.of(board, store, task)
    if not (command and branch and store.links.prerequisites(task.id)) or survey(branch.tree).uncommitted:
        return
    tree, base = branch.tree.git.trees_of("HEAD", str(branch.workspace.base_commit))
    if tree == base:
        return
    known = checks.result_for(store, task, command, tree)
    # A judge must act on a failure, so it gets a fresh one.
    if known is None or (known.problem and store.parts.subtasks(task.id)):
        try:
            _run(board, store, task, _shell(board, store, actor, task), command)
        finally:
            # What a formatter changed here is not the worker's work.
            restore(branch.tree, survey(branch.tree).uncommitted)
    if store.parts.subtasks(task.id):
        with suppress(WorkspaceError, OSError):
            prove(board, store, home_of_run(board, actor), task)


def checks_due(board: Board, store: Store, task: Task, commit: str | None) -> list[str] | None:
    """The checks to run on a task's collected work, after any set-up. None if not even set-up is called for.

    The project's check is left out if it could show nothing new.
    """
    own, workspace = list(filter(None, [store.checks.of(task.id)])), store.workspaces.of(task.id)
    if not (project := store.project.of(workspace)) or project.check in own or commit is None:
        return own or None
    git = (results := Results.of(board, store, workspace)).git
    # A root answers for all the work of its plan, even if it adds nothing to one subtask's.
    given = [] if store.parts.subtasks(task.id) else [one.commit for one in prerequisite_work(results, task)]
    tree, *before = git.trees_of(commit, *filter(None, [workspace.base_commit, *given]))
    known = checks.result_for(store, task, project.check, tree)
    if tree in before or (known and not known.problem):
        return own or None
    return [project.check, *own] if project.check else own


def first_failure(board: Board, store: Store, actor: Actor, task: Task, commands: list[str]) -> Failure | None:
    """Runs the checks in turn. None if all passed."""
    shell, branch = _shell(board, store, actor, task), TaskBranch.of(board, store, task)
    if branch and (result := shell.set_up(branch.tree)) and result.problem:
        return Failure(f"the project's set-up {result.problem}", result.output)
    for command in commands:
        if not (result := _run(board, store, task, shell, command)).problem:
            continue
        if command == store.checks.of(task.id):
            return Failure(f"its check {result.problem}", result.output)
        error, known = f"the project's check {result.problem}", store.workspaces.of(task.id)
        if branch and fails_only_for_roots_test(board, store, home_of_run(board, actor), task, branch.tree.head()):
            continue
        # A task that has waited for this base once, and was sent on, is there to mend it.
        if branch and known.separate_base_branch and known.red_base != (base := str(known.base_commit)):
            home = home_of_run(board, actor)
            if fails_on(board, store, home, task, base):
                if shell.policy and refusal_for(board, store, task, afresh=True):
                    return Failure(f"{error}, because of the sandbox", result.output, True, is_sandboxes=True)
                return Failure(f"{error}, and it fails on {known.base_branch} too", result.output, is_on_base_too=True)
        return Failure(error, result.output)
    return None


@contextmanager
def crediting_edits(board: Board, store: Store, task: Task, checked: str | None) -> Iterator[None]:
    """For committing what the checks themselves changed. Their results count for the version that they left."""
    branch = TaskBranch.of(board, store, task) if checked else None
    # A person may have committed while they ran.
    is_as_checked = branch and branch.tree.head() == checked
    yield
    if branch and is_as_checked and (edited := store.workspaces.of(task.id).head_commit) not in (None, checked):
        before, after = branch.tree.git.trees_of(str(checked), str(edited))
        with store.transaction():
            store.checks.set_version(task.id, before, after)


def fails_on(board: Board, store: Store, home: Home, task: Task, commit: str) -> bool:
    """Whether the project's set-up or check fails or hangs on a commit of the base. If neither can run, it does not."""
    project = store.project.of(store.workspaces.of(task.id))
    last = project and check_on(board, store, home, project, task, commit).last
    return bool(last and last.problem)


def set_check_output_aside(board: Board, store: Store, task: Task) -> None:
    """Keep the files that a check created out of later commits.

    The work was committed just before the check, so any untracked file now comes from the check.
    """
    with suppress(WorkspaceError, OSError):
        if branch := TaskBranch.of(board, store, task):
            note_check_output(branch.tree, survey(branch.tree).untracked)


def _shell(board: Board, store: Store, actor: Actor, task: Task) -> Shell:
    folder = make_folder(board, store, store.tasks.get(task.id))
    project, policy = store.project.of(store.workspaces.of(task.id)), confine_git(board, store, task, folder)
    return Shell.of(board, store, home_of_run(board, actor), folder, project, task, policy)


def _run(board: Board, store: Store, task: Task, shell: Shell, command: str) -> CheckResult:
    if (branch := TaskBranch.of(board, store, task)) is None:
        checks.record(store, task, result := shell.check(command), None)
        return result
    store.runs.record(task.id, task.current_run_id, check_is_writing=True)
    tree = branch.tree.git.tree_of("HEAD")
    try:
        result = shell.check(command, branch.tree)
    finally:
        set_check_output_aside(board, store, task)
        store.runs.record(task.id, task.current_run_id, check_is_writing=False)
    checks.record(store, task, result, tree)
    return result


def wait_for_base(store: Store, task: Task, report: Report, failed: Failure) -> None:
    """Ends the run with no failure counted, and holds the task. Call inside a transaction."""
    workspace, error, output = store.workspaces.of(task.id), failed.error, failed.output
    if failed.is_sandboxes:
        # The task waits for the setting, and its next run repeats the report.
        runs.end_run(store, task, runs.RunEnd(RunOutcome.UNCHECKED, error, report=report.on_run, output=output))
        return
    runs.end_run(store, task, runs.RunEnd(RunOutcome.BASE_FAILED, error, report=report.on_run, output=output))
    store.workspaces.update(task.id, red_base=workspace.base_commit)
    base = workspace.base_branch
    reason = f"the project's check fails on {base} too. It goes on by itself once {base} is mended"
    holds.hold(store, task.id, "triago", HoldCause.RED_BASE, reason)


def release_mended(board: Board, store: Store) -> bool:
    """Sends on the tasks whose base branch has changed. Returns whether any task still waits."""

    @cache
    def has_changed(repository: str, branch: str, red: str) -> bool:
        found = locating.repository_at(board, repository)
        with suppress(WorkspaceError):
            base = Base.of(found, branch)
            return bool(base and base.tip != red and found.git.changed_between(red, base.tip))
        return False

    waiting = [store.workspaces.of(task_id) for task_id in store.holds.with_cause(HoldCause.RED_BASE)]
    here = [one for one in waiting if not locating.is_elsewhere(board, one)]
    mended = [one for one in here if has_changed(one.repository, one.base_branch, one.red_base)]
    for one in mended:
        stop_waiting_for_base(store, one.task_id)
    return len(mended) < len(here)


def stop_waiting_for_base(store: Store, task_id: str) -> None:
    """The next run takes in the base as it is now, and repeats the worker's report. No agent is started for that."""
    with store.transaction():
        if store.holds.cause_of(task_id) == HoldCause.RED_BASE:
            holds.release(store, task_id, "triago")
            if (last := store.runs.of(task_id)[-1]).outcome == RunOutcome.BASE_FAILED:
                store.runs.update(last.id, outcome=RunOutcome.UNCHECKED)
