"""Makes the folder in which a task is worked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import git
from orchestrator.board.board import Board, folder_name
from orchestrator.board.boards import details
from orchestrator.board.create import repository_around
from orchestrator.domain import Task, Worker, Workspace
from orchestrator.git import WorkspaceError
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Prepared:
    path: Path
    branch: str | None = None
    # Prerequisites' branches that conflict, and are left for the worker to merge.
    unmerged: list[str] = field(default_factory=list)


def expected_folder(board: Board, task: Task) -> Path:
    """Where the task will probably run, without making anything."""
    if task.workspace_path and task.workspace_kind != "worktree":
        # Unlike pathlib's, these do not raise for an unknown user or a loop of links.
        return Path(os.path.realpath(os.path.expanduser(task.workspace_path)))  # noqa: PTH111
    return board.workspaces / folder_name(task.id)


def shares_busy_folder(board: Board, store: Store, task: Task, workers: Sequence[Worker]) -> bool:
    """Tasks of a plan take turns in a folder. Unrelated ones may share it, as their author arranged."""
    folder = str(expected_folder(board, task))
    occupants = [worker.task_id for worker in workers if worker.folder == folder]
    return bool(occupants) and any(store.parts.root(i) or store.parts.subtasks(i) for i in [task.id, *occupants])


def prepare(board: Board, store: Store, task: Task) -> Prepared:
    """Outside any transaction, since git can be slow."""
    if not board.is_shared:
        return _prepare(board, store, task)
    known = store.workspaces.of(task.id)
    has_moved = known.host not in (None, board.home.host) and bool(known.path or task.workspace_kind == "scratch")
    if has_moved:
        # What was made for it stays on the other host.
        with store.transaction():
            store.workspaces.put(replace(known, path=None, host=None))
            task = store.tasks.update(task, workspace_path=None)
    prepared = _prepare(board, store, task)
    with store.transaction():
        known = store.workspaces.of(task.id)
        # It may have come back to a folder that was made for it earlier.
        path = str(prepared.path) if has_moved else known.path
        store.workspaces.put(replace(known, path=path, host=board.home.host))
    return prepared


def needs_repository(task: Task, known: Workspace) -> bool:
    """With neither a branch nor a path, the spec falls back to scratch, and a second run must not undo that."""
    return task.workspace_kind == "worktree" and bool(task.branch_name or (task.workspace_path and not known.path))


def repository_candidates(board: Board, task: Task, known: Workspace) -> list[str]:
    """The first of these that lies in a repository is meant."""
    named = [known.path and known.repository, task.workspace_path, details(board)["default_workdir"], known.repository]
    return [str(candidate) for candidate in named if candidate]


def _prepare(board: Board, store: Store, task: Task) -> Prepared:
    if needs_repository(task, store.workspaces.of(task.id)):
        return _worktree(board, store, task)
    if task.workspace_kind in ("scratch", "worktree"):
        return Prepared(_scratch(board, store, task))
    if task.workspace_kind != "dir":
        raise WorkspaceError(f"'{task.workspace_kind}' is not a kind of workspace")
    folder = Path(task.workspace_path or "").expanduser()
    if not (folder.is_absolute() and folder.is_dir()):
        raise WorkspaceError(f"the workspace {folder} is not an existing folder")
    return Prepared(folder.resolve())


def _scratch(board: Board, store: Store, task: Task) -> Path:
    folder = Path(task.workspace_path or board.workspaces / folder_name(task.id))
    if not folder.is_dir():
        folder.mkdir(parents=True)
        with store.transaction():
            store.workspaces.put(Workspace(task.id, str(folder)))
    return folder


def _worktree(board: Board, store: Store, task: Task) -> Prepared:
    known, root = store.workspaces.of(task.id), store.parts.root(task.id)
    named = Path(task.workspace_path).expanduser() if task.workspace_path else None
    branch = known.branch or task.branch_name or f"triago/{folder_name(task.id)}"
    if known.path:
        folder = Path(known.path)
    elif named and not root and not (named / ".git").is_dir():
        folder = named
    else:
        # A repository's own checkout is never worked in, and subtasks cannot share their root's worktree.
        folder = board.workspaces / folder_name(task.id)
    if (folder / ".git").is_file():
        branch = git.git(folder, "branch", "--show-current") or branch
    else:
        repository = _repository(board, task, known)
        has_base = root and root.branch_name and git.has_branch(repository, root.branch_name)
        git.add_worktree(repository, folder, branch, f"refs/heads/{root.branch_name}" if root and has_base else "HEAD")
        with store.transaction():
            store.workspaces.put(Workspace(task.id, str(folder), str(repository), branch))
    earlier = (_finished_branch(store, other, folder) for other in store.links.prerequisites(task.id))
    return Prepared(folder, branch, [other for other in earlier if other and not git.merge(folder, other)])


def _repository(board: Board, task: Task, known: Workspace) -> Path:
    for candidate in [*repository_candidates(board, task, known), str(Path.cwd())]:
        if repository := repository_around(Path(candidate).expanduser()):
            return repository
    raise WorkspaceError(
        "no git repository is known for this worktree. Create the task with --workspace worktree:REPOSITORY"
    )


def _finished_branch(store: Store, task: Task, here: Path) -> str | None:
    """A prerequisite's branch in this repository, with what its worker left uncommitted."""
    if task.workspace_kind != "worktree" or not task.branch_name or not git.has_branch(here, task.branch_name):
        return None
    made = store.workspaces.of(task.id).path
    if not (made and Path(made, ".git").is_file()):
        return task.branch_name
    git.commit_leftovers(Path(made), f"{' '.join(task.title.split())} ({task.id})")
    # Its worker may have moved to a branch of its own, or to none.
    return git.git(Path(made), "branch", "--show-current") or git.git(Path(made), "rev-parse", "HEAD")
