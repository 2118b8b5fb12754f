"""A task whose work fails the project's check waits if its base fails that check too, since that is not its fault."""

from contextlib import suppress
from functools import cache

from orchestrator.board import holds, runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.holds import HoldCause
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.base_branch import Base


def wait(store: Store, task: Task, report: Report, error: str, output: str) -> None:
    """Ends the run with no failure counted, and holds the task. Call inside a transaction."""
    workspace = store.workspaces.of(task.id)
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
        go_on(store, one.task_id)
    return len(mended) < len(here)


def go_on(store: Store, task_id: str) -> None:
    """The next run takes in the base as it is now, and repeats the worker's report. No agent is started for that."""
    with store.transaction():
        if store.holds.cause_of(task_id) == HoldCause.RED_BASE:
            holds.release(store, task_id, "triago")
            if (last := store.runs.of(task_id)[-1]).outcome == RunOutcome.BASE_FAILED:
                store.runs.update(last.id, outcome=RunOutcome.UNCHECKED)
