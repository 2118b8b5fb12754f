"""Frees the folders of closed tasks. It deletes nothing that git, or a package manager, cannot give back."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.board.create import is_named_for
from orchestrator.domain.landing import Workspace, WorktreeState
from orchestrator.domain.problem import Remedy, WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.landing.finished import FinishedWork
from orchestrator.store.store import Store
from orchestrator.workspaces import exclusions, locating, submodules
from orchestrator.workspaces.changes import Changes, left_behind, read_index, stashes, survey
from orchestrator.workspaces.exclusions import Reason, is_regenerable
from orchestrator.workspaces.git import Git, listed
from orchestrator.workspaces.merged import KEPT, Results
from orchestrator.workspaces.own_repository import BranchPair, forget_folders
from orchestrator.workspaces.worktree import Worktree

_MOST_NAMED = 5
_MANIFESTS = {"node_modules": "package.json", "bower_components": "bower.json", "site-packages": "../../pyvenv.cfg"}
# A folder is renamed with this suffix before it is deleted. Otherwise a kill could leave half a worktree, whose missing
# files would look like edits.
_TRASH_SUFFIX = ".deleting"


def free_folders(board: Board, store: Store, only: Collection[str] | None = None) -> tuple[list[str], dict[str, str]]:
    """Returns the folders that were deleted, and those of closed tasks that stay, each with the reason.

    With `only`, it looks at the tasks that have those ids.
    """
    deleted, kept, gone = [], {}, dict[str | None, list[Path]]()
    busy = {worker.task_id for worker in store.workers.all()}

    @cache
    def results_in(repository: str | None) -> Results:
        return Results.of(board, store, Workspace("", repository=repository))

    for workspace in store.workspaces.made() if only is None else map(store.workspaces.of, only):
        if not workspace.path:
            continue
        task, folder = store.tasks.find(workspace.task_id), Path(str(workspace.path))
        if not (task and task.closed) or task.id in busy or locating.is_elsewhere(board, workspace):
            continue
        try:
            is_in_trash = _is_managed(board, folder) and _trash_path(folder).exists()
            if folder.exists() and not is_in_trash:
                if reason := _is_in_use(board, store, task, folder) or _discard(board, store, task, folder, results_in):
                    kept[str(folder)] = reason
                    continue
                is_in_trash = True
            if is_in_trash:
                shutil.rmtree(_trash_path(folder))
                deleted.append(str(folder))
            elif not workspace.state or _is_awaited(store, task):
                continue
            if not folder.exists():
                _forget(store, results_in(workspace.repository), task, folder)
                gone.setdefault(workspace.repository, []).append(folder)
        except (WorkspaceError, OSError) as error:
            kept[str(folder)] = str(error)
    gone.pop(None, None)
    for repository, folders in gone.items():
        with suppress(WorkspaceError):
            forget_folders(results_in(repository).repository, folders)
    return deleted, kept


def free_branches(store: Store, work: FinishedWork, tasks: Iterable[Task]) -> list[str]:
    """Deletes the branches of these tasks that merged `work` holds, if Triago named them. Returns their names."""
    git, deleted = work.repository.git, {}
    branches, checked_out = git.refs("refs/heads"), work.repository.checkouts()
    # This keeps the commits of every branch that is deleted, even if the merge is undone.
    is_squashed = not git.is_ancestor(work.commit, f"refs/heads/{work.base.name}")
    git("update-ref", KEPT[is_squashed] + work.commit[:12], work.commit)
    for task in tasks:
        known = store.workspaces.of(task.id)
        is_ours = known.repository == work.workspace.repository and is_named_for(known.branch, task.id)
        if not (is_ours and task.closed and (tip := branches.get(f"refs/heads/{known.branch}"))):
            continue
        is_in_use = known.branch in checked_out or (known.path and Path(known.path).exists())
        is_held = task.id == work.task.id or work.results.holds(work.workspace, work.commit, task.id, tip)
        if _is_awaited(store, task) or is_in_use or not git.is_ancestor(tip, work.commit):
            continue
        if is_held or tip == known.base_commit or work.results.landing_of(known, tip):
            with store.transaction():
                store.workspaces.update(task.id, head_commit=tip if task.finished else known.head_commit)
            deleted[str(known.branch)] = tip
    git.update_refs(f"delete refs/heads/{branch} {tip}" for branch, tip in deleted.items())
    return list(deleted)


def _is_managed(board: Board, folder: Path) -> bool:
    managed = (board.workspaces.resolve(), board.checked_workspaces.resolve())
    return not folder.is_symlink() and folder.resolve().parent in managed


def _is_awaited(store: Store, task: Task) -> bool:
    return any(not other.closed for other in store.links.dependants(task.id))


def _is_in_use(board: Board, store: Store, task: Task, folder: Path) -> str | None:
    if not _is_managed(board, folder):
        return "it is outside Triago's own folder"
    if store.takeovers.find(task.id):
        return f"you have it open. {Remedy('resume', (task.id,), purpose='To hand it back').advice}"
    if _is_awaited(store, task):
        return "an open task may need it"
    return "an open task works there" if store.tasks.any_open_in(str(folder)) else None


def _discard(
    board: Board, store: Store, task: Task, folder: Path, results_in: Callable[[str | None], Results]
) -> str | None:
    """Moves the folder to the trash, or returns the reason not to."""
    workspace = locating.resolve(board, store, task) if task.workspace_kind == "worktree" else Workspace(task.id)
    results = results_in(workspace.repository)
    if tree := locating.worktree_of(board, workspace, results.repository):
        with tree.lock():
            if reason := _only_copy_in(tree) or _unmerged(results, workspace, tree):
                return reason
            folder.rename(_trash_path(folder))
    elif files := [name for name in _files_in(folder) if not _is_disposable(folder, name)]:
        return f"it holds files that are in no repository: {listed(files, _MOST_NAMED)}"
    else:
        folder.rename(_trash_path(folder))
    return None


def _is_disposable(folder: Path, name: str) -> bool:
    return is_regenerable(name) and Path(name).name != ".git" and not _may_be_handwritten(folder, name)


def _trash_path(folder: Path) -> Path:
    return folder.with_name(folder.name + _TRASH_SUFFIX)


def _forget(store: Store, results: Results, task: Task, folder: Path) -> None:
    """Records that the folder is gone, whoever deleted it."""
    workspace, repository = store.workspaces.of(task.id), results.repository
    with suppress(WorkspaceError):
        if workspace.state and repository.worktree_at(folder, str(workspace.branch)):
            repository.git("worktree", "remove", "--force", str(folder))
    with store.transaction():
        store.workspaces.update(task.id, path=None, state=workspace.state and WorktreeState.REMOVED)


def _files_in(folder: Path, inside: str = "") -> Iterator[str]:
    """Yields every file under the folder. An unreadable subfolder raises an error, where os.walk would skip it."""
    with os.scandir(folder / inside) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                yield from _files_in(folder, f"{inside}{entry.name}/")
            else:
                yield inside + entry.name


def _only_copy_in(tree: Worktree) -> str | None:
    """Why deleting the worktree would lose something, or None if it would not."""
    if (tree.git_dir / "locked").exists():
        return "it is locked, by `git worktree lock`"
    changes = survey(tree)
    if files := [*changes.uncommitted, *_unrecoverable_files(tree, changes), *_unseen_by_git(tree, changes)]:
        return f"it has files that are not committed: {listed(set(files), _MOST_NAMED)}"
    if inside := submodules.work_inside(tree.git, changes.index):
        return inside[0]
    if any((tree.git_dir / name).exists() for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
        return "a merge or rebase in it is unfinished"
    if stashed := stashes(tree, refs := tree.git.refs()):
        return f"it has a stash, with changes to {listed(stashed[0].files, _MOST_NAMED)}"
    pair = BranchPair.of(tree)
    own = [tree.head(), *left_behind(tree), *([] if tree.shares_refs else refs.values())]
    if unfetched := tree.git.commits(own, [pair.theirs, pair.agreed, *tree.lent(refs)]):
        return f"only this worktree leads to the commit {unfetched[0][:12]}"
    if not tree.shares_refs and any((tree.git_dir / "worktrees").glob("*")):
        return "it has worktrees of its own"
    return None


def _unrecoverable_files(tree: Worktree, changes: Changes) -> list[str]:
    return [name for name, reason in changes.left_out.items() if not _is_recoverable(tree, name, reason)]


def _is_recoverable(tree: Worktree, name: str, reason: Reason) -> bool:
    if reason is Reason.GENERATED:
        return True
    if reason is Reason.COPIED:
        return exclusions.is_same_as_source(tree, name)
    return reason is Reason.REGENERABLE and not _may_be_handwritten(tree.folder, name)


def _may_be_handwritten(folder: Path, name: str) -> bool:
    """Whether a folder that is named like dependencies may be a test's fixture, written by hand.

    For example, tests/data/node_modules is not at the top, and has no package.json beside it.
    """
    parts = Path(name).parts
    position = next((at for at, part in enumerate(parts) if is_regenerable(part)), 0)
    manifest = _MANIFESTS.get(parts[position]) if position else None
    return manifest is not None and not folder.joinpath(*parts[:position], manifest).exists()


def _unseen_by_git(tree: Worktree, changes: Changes) -> list[str]:
    """What `git status` does not list: a repository made inside a tracked folder, and a submodule's ignored files."""
    repositories = [name for name in _files_in(tree.folder) if name.endswith("/.git")]
    return [*(name for name in repositories if (tree.folder / name).is_dir()), *_ignored_in_submodules(tree.git, "")]


def _ignored_in_submodules(git: Git, prefix: str) -> Iterator[str]:
    for module in submodules.submodules_in(git, read_index(git)):
        if module.is_checked_out:
            inside = f"{prefix}{module.path}/"
            yield from (
                inside + name for name in module.git.names("ls-files", "-z", "--others") if not is_regenerable(name)
            )
            yield from _ignored_in_submodules(module.git, inside)


def _unmerged(results: Results, workspace: Workspace, tree: Worktree) -> str | None:
    """The reason to keep a worktree whose work is not merged yet, since a person may want to look at it."""
    store, git, tip = results.store, results.git, results.tip(workspace) or tree.head()
    if tip == workspace.base_commit or results.landing_of(workspace, tip):
        return None
    # The branch that a person is on counts too, unless they are only trying a task's.
    current = replace(workspace, branch=git.current_branch(), task_id="")
    is_theirs = current.branch and not store.workspaces.on_same_branch(current)
    if is_theirs and (head := git.commit_of("HEAD")) and results.at(head).landing_of(workspace.task_id, tip):
        return None
    return f"its branch {tree.branch} is not merged"
