"""Runs the project's set-up and check on a commit in a throwaway copy, confined as a task's check is."""

from collections.abc import Callable

from orchestrator.board.board import Board
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckResult, TimedOut
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.runs.shell import Shell
from orchestrator.sandbox.policy import Policy
from orchestrator.store.store import Store
from orchestrator.workspaces import locating, submodules
from orchestrator.workspaces.preparing import check_out, fetch_as_person, trial_of
from orchestrator.workspaces.worktree import Worktree


@frozen
class Checked:
    # None is unknown: no copy could be made, the set-up failed, or the check ran out of time.
    passed: bool | None
    # Why it failed or is unknown, such as "`make test` exited with status 2".
    reason: str = ""
    # The last command that ran, with its output. None if none could.
    last: CheckResult | None = None


def check_on(
    board: Board,
    store: Store,
    home: Home,
    project: Project,
    task: Task,
    base: str,
    *,
    change: Callable[[Worktree], None] = lambda _: None,
    confine: Callable[[Worktree], Policy | None] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Checked:
    """Checks a copy of `base`, which must be a person's commit. It waits its turn, and records nothing.

    `change` brings any other files into the copy, such as an agent's. It is called once git is confined there.
    `confine` saves and returns the copy's policy, if that is not the one for the task's own work.
    """
    if not project.check:
        return Checked(None, "the project has no check")
    try:
        with trial_of(board, locating.repository_at(board, project.repository), base, with_files=False) as trial:
            policy = confine(trial) if confine else confine_git(board, store, task, trial.folder)
            fetch_as_person(trial, base)
            check_out(trial, base)
            change(trial)
            submodules.fill(trial)
            shell = Shell.of(board, store, home, trial.folder, project, task, policy)
            results = shell.set_up_and_check(trial, [project.check], progress)
    except (WorkspaceError, OSError) as error:
        return Checked(None, f"no copy could be checked: {error}")
    if not (last := results[-1]).problem:
        return Checked(True, last=last)
    is_set_up = bool(project.setup) and len(results) == 1
    return Checked(None if is_set_up or isinstance(last, TimedOut) else False, str(last), last)
