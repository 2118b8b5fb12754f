"""Which tasks' folders hold a sandboxed agent's work, and so confine the checks, set-up and git that run there."""

from dataclasses import replace
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.domain.problem import Remedy, WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.runs import confinement
from orchestrator.sandbox.policy import Policy
from orchestrator.store.store import Store
from orchestrator.workspaces.locating import state_of
from orchestrator.workspaces.preparing import expected_folder
from orchestrator.workspaces.sandboxed import save_policy
from orchestrator.workspaces.worktree import folder_key


def policy_in(board: Board, store: Store, task: Task, folder: Path) -> Policy | None:
    """The policy for commands on the task's files, in its own folder or in a copy. None if they need no sandbox."""
    if _has_sandboxed_work(store, task):
        if not confinement.settings_of(board.home).enabled:
            return None
        if problem := confinement.obstacle():
            off = Remedy("sandbox", rest="--off", purpose="To run it with all your rights")
            raise WorkspaceError("it holds a sandboxed agent's work, and no sandbox can run here: ", problem, off)
    elif not confinement.is_sandboxed(board.home, task.assignee or ""):
        return None
    policy = confinement.policy_for(board, store, task, folder)
    if running := confinement.policy_of_run(board, task):
        # A living agent can swap any other path in its folder for a link, just as the sandbox mounts it.
        loose = {path for path in policy.readable if running.access_to(path.parent) == "write"} - {*running.readable}
        policy = replace(policy, readable=tuple(path for path in policy.readable if path not in loose))
    return policy


def confine_git(board: Board, store: Store, task: Task, folder: Path | None = None) -> Policy | None:
    """Call it before an agent's work comes into a worktree, by default the task's own. Returns the policy there."""
    folder = folder or expected_folder(board, store, task)
    policy = policy_in(board, store, task, folder)
    if task.workspace_kind == "worktree":
        # While the sandbox is off, a policy is still saved for when it is on again.
        is_for_later = policy is None and _has_sandboxed_work(store, task)
        saved = confinement.policy_for(board, store, task, folder) if is_for_later else policy
        save_policy(state_of(board.home) / folder_key(folder), saved)
    return policy


def _has_sandboxed_work(store: Store, task: Task) -> bool:
    """A branch takes in its prerequisites' work, and may start from its root's, or from an earlier card's."""
    if (is_known := bool(store.progress.of(task.id).has_sandboxed_work)) or task.workspace_kind == "scratch":
        return is_known
    sources = [one.id for one in store.parts.ancestors(task.id)]
    sources += [one.task_id for one in store.workspaces.on_same_branch(store.workspaces.of(task.id))]
    is_given = any(store.progress.of(one).has_sandboxed_work for one in sources)
    if not (is_given or store.progress.waits_for_sandboxed_work(task.id)):
        return False
    # The work stays on the branch, even if its task is later unlinked.
    with store.transaction():
        store.progress.record(task.id, has_sandboxed_work=True)
    return True
