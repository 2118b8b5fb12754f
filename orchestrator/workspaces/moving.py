"""Gives a card another workspace, as long as that leaves no work behind."""

from dataclasses import replace
from pathlib import Path

from orchestrator.board.board import Board, folder_name
from orchestrator.board.create import NewTask, is_named_for, parse_workspace, with_worktree
from orchestrator.board.editing import note
from orchestrator.domain.landing import Workspace, WorktreeState
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store
from orchestrator.workspaces.locating import is_vacant


def move(board: Board, store: Store, task: Task, pattern: NewTask) -> bool:
    """Moves a card and its open subtasks to the pattern's workspace, inside the caller's transaction.

    Returns False if they have that workspace already.
    """
    family = [task, *(one for one in store.parts.descendants(task.id) if not one.closed)]
    if not (moving := [one for one in family if not _has(store, one, pattern)]):
        return False
    for one in moving:
        known = store.workspaces.of(one.id)
        if one.closed or one.status == Status.RUNNING:
            raise Conflict("The workspace of ", one, f" cannot change while its status is {one.status}.")
        if one.workspace_kind == "worktree" and (known.state or WorktreeState.PLANNED) != WorktreeState.PLANNED:
            raise Conflict(one, f" has begun its work on {known.branch}, so its workspace cannot change.")
    for one in moving:
        _move_one(board, store, one, pattern)
        if one is not task:
            store.events.add(one.id, "edited", {"fields": ["workspace"]})
    store.events.add(task.id, "edited", {"fields": ["workspace"]})
    return True


def _has(store: Store, task: Task, pattern: NewTask) -> bool:
    kind, path = parse_workspace(pattern.workspace, None)
    if (wanted := pattern.worktree) is None:
        return task.workspace_kind == kind and (kind == "scratch" or task.workspace_path == path)
    known = store.workspaces.of(task.id)
    is_same_place = (known.repository, known.base_branch) == (wanted.repository, wanted.base_branch)
    return task.workspace_kind == kind and is_same_place


def _move_one(board: Board, store: Store, task: Task, pattern: NewTask) -> None:
    kind, path = parse_workspace(pattern.workspace, None)
    worktree, old = pattern.worktree, store.workspaces.of(task.id).path
    store.workspaces.put(Workspace(task.id))
    if old and task.workspace_kind == "scratch" and not is_vacant(Path(old)):
        note(store, task.id, "workspace_changed", f"Its workspace was changed. The files of earlier runs are in {old}")
        # Those files are where the worktree would go.
        beside = board.workspaces.resolve() / f"{folder_name(task.id)}-worktree"
        worktree = worktree and replace(worktree, path=str(beside))
    is_chosen = kind == "worktree" and not is_named_for(task.branch_name, task.id)
    moved = replace(task, branch_name=task.branch_name if is_chosen else None)
    if worktree:
        moved = with_worktree(store, moved, worktree)
    store.tasks.update(task, workspace_kind=kind, workspace_path=path, branch_name=moved.branch_name)
