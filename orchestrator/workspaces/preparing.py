"""Makes the folder in which a task is worked. Nothing here runs inside a transaction, since git can be slow."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from orchestrator.board.board import Board, folder_name
from orchestrator.board.editing import note
from orchestrator.domain import Task, Worker, Workspace, WorktreeState
from orchestrator.errors import WorkspaceError
from orchestrator.locks import locked
from orchestrator.store.store import Store
from orchestrator.workspaces import exclusions, locating, submodules
from orchestrator.workspaces.branches import TaskBranch, collect_prerequisites
from orchestrator.workspaces.merging import MergeConflict
from orchestrator.workspaces.worktree import Repository, Worktree, exclusive_lock


@dataclass(frozen=True)
class Prepared:
    path: Path
    # What the worker has to mend before the task can be done.
    conflict: MergeConflict | None = None
    obstacle: str | None = None
    # A sentence about each thing that the folder lacks, such as a submodule that could not be fetched.
    gaps: list[str] = field(default_factory=list)


def expected_folder(board: Board, store: Store, task: Task) -> Path:
    """Where the task will run, without making anything."""
    named = store.workspaces.of(task.id).path if task.workspace_kind == "worktree" else task.workspace_path
    # Unlike pathlib, os.path does not raise an error for an unknown ~user or a loop of symbolic links.
    return Path(os.path.realpath(os.path.expanduser(named))) if named else _own_folder(board, task)  # noqa: PTH111


def shares_busy_folder(board: Board, store: Store, task: Task, workers: Sequence[Worker]) -> bool:
    """Whether the task must wait, because another task is working in its folder.

    Tasks of a plan inherit one folder, so they take turns. Unrelated tasks may share a folder, since a person chose
    that.
    """
    folder = str(expected_folder(board, store, task))
    occupants = [worker.task_id for worker in workers if worker.folder == folder]
    return bool(occupants) and any(store.parts.root(i) or store.parts.subtasks(i) for i in [task.id, *occupants])


def worktree_waits_for(store: Store, task: Task, with_worker: Collection[str]) -> str | None:
    """Why a worktree task has to wait, or None. `with_worker` holds the ids of tasks whose workers may be alive."""
    if task.workspace_kind != "worktree":
        return None
    for other in [*store.links.prerequisites(task.id), store.parts.root(task.id)]:
        # A worker may still write files after its report, so wait until its process has ended.
        if other and other.id in with_worker:
            return f"it builds on the work of {other.id}, whose worker has not ended yet"
    own = store.workspaces.of(task.id)
    for sharer in store.workspaces.on_same_branch(own):
        holds_branch = sharer.state == WorktreeState.MADE and own.state != WorktreeState.MADE
        if sharer.task_id in with_worker or (
            holds_branch and (other := store.tasks.find(sharer.task_id)) and not other.closed
        ):
            return f"{sharer.task_id} is working on the same branch, {own.branch}"
    return None


def prepare(board: Board, store: Store, task: Task) -> Prepared:
    """Makes the folder for a worker that is about to start. A worktree also gets its prerequisites' work."""
    folder = make_folder(board, store, task)
    if (branch := TaskBranch.of(board, store, store.tasks.get(task.id))) is None:
        return Prepared(folder)
    collect_prerequisites(board, store, task)
    conflict, obstacle = branch.prepare_for_run()
    with branch.tree.lock():
        gaps = submodules.fill(branch.tree)
    if gaps:
        note(store, task.id, "workspace_incomplete", "\n".join(gaps))
    return Prepared(folder, conflict, obstacle, gaps)


def make_folder(board: Board, store: Store, task: Task) -> Path:
    """Makes the task's folder if it is missing, and records the path on the card."""
    task = _on_this_host(board, store, task)
    if task.workspace_kind == "worktree" and not locating.resolve(board, store, task).state:
        with store.transaction():
            task = store.tasks.update(task, workspace_kind="scratch")
            note(store, task.id, "workspace_incomplete", f"{locating.NO_REPOSITORY}.")
    makers = {"worktree": _worktree, "scratch": _scratch, "dir": _existing}
    if task.workspace_kind not in makers:
        raise WorkspaceError(f"'{task.workspace_kind}' is not a kind of workspace")
    folder = makers[task.workspace_kind](board, store, task)
    on_card, branch = store.tasks.get(task.id), store.workspaces.of(task.id).branch or task.branch_name
    if (on_card.workspace_path, on_card.branch_name) != (str(folder), branch):
        with store.transaction():
            store.tasks.update(on_card, workspace_path=str(folder), branch_name=branch)
    return folder


@contextmanager
def temporary_worktree(board: Board, repository: Repository, commit: str) -> Iterator[Worktree]:
    """A worktree on no branch, for trying commands on a commit. A board has one at a time."""
    discard_left_trials(board, repository)
    with exclusive_lock((parent := _trials(board)) / "lock", parent):
        folder = Path(mkdtemp(prefix="trial-", dir=parent))
        try:
            tree = repository.add_worktree(folder, commit)
            tree.git("reset", "--hard", "--quiet")
            exclusions.copy_in(tree)
            yield tree
        finally:
            _discard(repository, folder)


def discard_left_trials(board: Board, repository: Repository) -> None:
    """Deletes the temporary worktrees that an interrupted process has left."""
    with locked(_trials(board) / "lock", wait=0) as is_unused:
        for left in _trials(board).glob("trial-*") if is_unused else ():
            _discard(repository, left)


def _trials(board: Board) -> Path:
    (folder := board.workspaces.resolve() / ".trials").mkdir(parents=True, exist_ok=True)
    return folder


def _discard(repository: Repository, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(WorkspaceError):
        repository.forget_worktree(folder)


def _own_folder(board: Board, task: Task) -> Path:
    return board.workspaces / folder_name(task.id)


def _on_this_host(board: Board, store: Store, task: Task) -> Task:
    """Records that the task now runs on this host. A folder that another host made for it is forgotten."""
    known = store.workspaces.of(task.id)
    if known.host == board.backend.host:
        return task
    with store.transaction():
        if known.host and task.workspace_kind != "dir":
            state = WorktreeState.PLANNED if known.state else None
            store.workspaces.update(task.id, path=None, state=state, branch=state and known.branch)
            path = known.repository if task.workspace_kind == "worktree" else None
            task = store.tasks.update(task, workspace_path=path)
        store.workspaces.update(task.id, host=board.home.host)
    return task


def _existing(board: Board, store: Store, task: Task) -> Path:
    folder = Path(task.workspace_path or "").expanduser()
    if not (folder.is_absolute() and folder.is_dir()):
        raise WorkspaceError(f"the workspace {folder} is not an existing folder")
    return folder.resolve()


def _scratch(board: Board, store: Store, task: Task) -> Path:
    folder = Path(task.workspace_path or _own_folder(board, task))
    is_managed = folder.parent in (board.workspaces, board.checked_workspaces)
    is_recorded = store.workspaces.of(task.id).path == str(folder)
    if not (is_managed or is_recorded) and (checkout := locating.checkout_around(folder)):
        raise WorkspaceError(
            f"its scratch folder {folder} is in the repository {checkout.repository}. Only a dir: workspace may be"
        )
    if not is_recorded and (is_managed or not folder.is_dir()):
        with store.transaction():
            store.workspaces.update(task.id, path=str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _worktree(board: Board, store: Store, task: Task) -> Path:
    workspace = locating.pin_base(board, store, task)
    # git records a worktree's path with symbolic links resolved, so resolve them here too.
    own = _own_folder(board, task).resolve()
    folder = Path(workspace.path or own)
    if locating.worktree_of(board, workspace):
        return folder
    repository, branch = locating.repository_of(board, workspace), str(workspace.branch)
    if workspace.state == WorktreeState.MADE:
        lost = f"{folder} had been deleted, with anything in it that was not committed. It is made again from {branch}."
        note(store, task.id, "workspace_incomplete", lost)
    if workspace.state != WorktreeState.MAKING and not locating.is_vacant(folder):
        # With several hosts, a task may come back to the worktree that it had on this host.
        if folder != own or not repository.worktree_at(folder, branch):
            raise WorkspaceError(f"{folder} is not empty, so its worktree cannot be made there. Move that folder away")
    else:
        _free_branch(board, store, repository, branch, folder)
        if repository.git.tip_of(branch) is None:
            repository.git("update-ref", f"refs/heads/{branch}", _start(board, store, task, workspace), "")
        with store.transaction():
            store.workspaces.update(task.id, path=str(folder), state=WorktreeState.MAKING)
        _check_out(repository, folder, branch)
    with store.transaction():
        store.workspaces.update(task.id, path=str(folder), state=WorktreeState.MADE)
    return folder


def _check_out(repository: Repository, folder: Path, branch: str) -> None:
    """Adds the worktree and checks out its files. This is safe to repeat after a kill, since no worker has run yet."""
    tree: Worktree | None = repository.worktree_at(folder, branch)
    if not (tree and tree.is_linked() and tree.git.current_branch() == branch):
        if [path.name for path in folder.glob("*")] == [".git"] and (folder / ".git").is_file():
            (folder / ".git").unlink()
        tree = repository.add_worktree(folder, branch)
    with tree.lock():
        tree.clear_stale_locks()
        # git locks a worktree while adding it. If a kill left that lock behind, gc could never free the worktree.
        (tree.git_dir / "locked").unlink(missing_ok=True)
        tree.git("reset", "--hard", "--quiet")
        exclusions.copy_in(tree)


def _free_branch(board: Board, store: Store, repository: Repository, branch: str, own: Path) -> None:
    """Detaches a closed task's worktree from `branch`, so that a new card with the same --branch can check it out."""
    for folder in repository.checkouts_of(branch):
        if folder == own.resolve():
            continue
        users = list(filter(None, map(store.tasks.find, store.workspaces.at(str(folder)))))
        busy = {worker.task_id for worker in store.workers.all()}
        if not users or any(not user.closed or user.id in busy for user in users):
            whose = f", where {users[0].id} works" if users else ""
            raise WorkspaceError(
                f"its branch {branch} is checked out in {folder}{whose}. Switch that folder to another branch"
            )
        if earlier := TaskBranch.of(board, store, users[0]):
            earlier.release_branch()


def _start(board: Board, store: Store, task: Task, workspace: Workspace) -> str:
    """The commit at which the task's branch begins. A task that a judge adds starts from the root's merged branch."""
    git = locating.repository_of(board, workspace).git
    if workspace.head_commit and git.commit_of(workspace.head_commit):
        return workspace.head_commit
    seen = {task.id}
    while (root := store.parts.root(task.id)) and root.id not in seen and root.workspace_kind == "worktree":
        root_workspace, task = locating.resolve(board, store, root), root
        is_begun = root_workspace.state == WorktreeState.MADE and root_workspace.repository == workspace.repository
        if is_begun and (tip := git.tip_of(str(root_workspace.branch))):
            return tip
        seen.add(root.id)
    if git.commit_of(str(workspace.base_commit)) is None:
        raise WorkspaceError(f"its base commit {workspace.base_commit} is not in {workspace.repository}. Fetch it")
    return str(workspace.base_commit)
