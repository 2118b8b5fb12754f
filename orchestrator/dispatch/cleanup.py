"""`triago gc`. It deletes only folders that Triago made, under its own root, and nobody's work."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import git
from orchestrator.board.board import Board
from orchestrator.board.views import asks_for_review
from orchestrator.domain import Task, Workspace
from orchestrator.store.store import Store

_DAY = 24 * 3600


@dataclass
class Collected:
    workspaces: list[str] = field(default_factory=list)
    # Folders of closed tasks that stay, and why.
    kept: dict[str, str] = field(default_factory=dict)
    events: int = 0
    logs: int = 0


def collect(board: Board, store: Store, *, event_days: int, log_days: int) -> Collected:
    collected = Collected()
    busy = {worker.task_id for worker in store.workers.all()}
    for workspace in store.workspaces.made():
        task, folder = store.tasks.find(workspace.task_id), Path(str(workspace.path))
        is_here = not board.is_shared or workspace.host in (None, board.home.host)
        if task and task.closed and task.id not in busy and is_here and folder.exists():
            try:
                if not (reason := _reason_to_keep(board, store, task, workspace, folder)):
                    _remove(store, workspace, folder)
            except (git.WorkspaceError, OSError) as error:
                reason = str(error)
            if reason:
                collected.kept[str(folder)] = reason
            else:
                collected.workspaces.append(str(folder))
    with store.transaction():
        collected.events = store.events.forget_before(store.now() - event_days * _DAY)
        if board.is_shared:
            collected.logs = store.logs.forget_before(store.now() - log_days * _DAY)
    for log in board.log("any").parent.glob("*.log*"):
        owner = store.tasks.find(log.name.partition(".")[0])
        if owner and owner.closed and owner.id not in busy and log.stat().st_mtime < store.clock() - log_days * _DAY:
            log.unlink()
            collected.logs += not board.is_shared
    return collected


def _reason_to_keep(board: Board, store: Store, task: Task, workspace: Workspace, folder: Path) -> str | None:
    if folder.is_symlink() or folder.resolve().parent not in (
        board.workspaces.resolve(),
        board.checked_workspaces.resolve(),
    ):
        return "it is outside Triago's own folder"
    if any(not other.closed for other in store.links.dependants(task.id)):
        return "an open task may need it"
    if store.tasks.any_open_in(str(folder)):
        return "an open task works there"
    if workspace.branch and workspace.repository:
        if git.git(folder, "status", "--porcelain", "--ignored"):
            return "it has files that are not committed"
        head = git.git(folder, "rev-parse", "HEAD")
        merged = git.succeeds(Path(workspace.repository), "merge-base", "--is-ancestor", head, "HEAD")
        return None if merged else f"its branch {workspace.branch} is not merged"
    has_delivered = task.finished or any(asks_for_review(run.summary or "") for run in store.runs.of(task.id))
    if has_delivered and any(folder.iterdir()):
        return "it holds what the task delivered"
    return "it holds a git repository" if next(folder.rglob(".git"), None) else None


def _remove(store: Store, workspace: Workspace, folder: Path) -> None:
    if workspace.branch and workspace.repository:
        git.git(Path(workspace.repository), "worktree", "remove", str(folder))
    else:
        shutil.rmtree(folder)
    with store.transaction():
        store.workspaces.put(replace(workspace, path=None))
