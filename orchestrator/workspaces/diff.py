"""What a task or a whole plan changed against its base. Nothing here writes."""

from dataclasses import dataclass, field

from orchestrator.board.board import Board
from orchestrator.board.details import left_out_of
from orchestrator.domain import Task, Workspace
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.git import Git, printable
from orchestrator.workspaces.landing import merge_advice
from orchestrator.workspaces.status import worktree_status

# A plumbing command, so that none of the user's settings for `git diff` changes the output or runs a program.
_DIFF = ("diff-tree", "-r", "-M", "--ignore-submodules=none")


@dataclass(frozen=True)
class FileChange:
    path: str
    # Set if the file was renamed.
    old_path: str | None
    # Lines. None for a binary file.
    added: int | None
    removed: int | None


@dataclass(frozen=True)
class BranchDiff:
    task_id: str
    title: str
    branch: str
    base_commit: str
    commit: str
    files: list[FileChange]
    # As git wrote it. Bytes that are not UTF-8 are kept as surrogates.
    patch: str


@dataclass
class TaskDiff:
    repository: str
    status: str
    # One for a task or a finished plan. A plan under way has one for each branch that no other has taken in yet.
    branches: list[BranchDiff] = field(default_factory=list)
    # What the diff does not show, and whether and how to merge it.
    notes: list[str] = field(default_factory=list)


def diff_of(board: Board, store: Store, task: Task, *, with_patch: bool = True) -> TaskDiff:
    known = locating.lookup(board, store, task) if task.workspace_kind == "worktree" else None
    if known is None or not known.repository:
        folder = f" Its files are in {task.workspace_path}" if task.workspace_path else ""
        raise Conflict(f"{task.id} has no git worktree, so there is no diff.{folder}")
    if locating.is_elsewhere(board, known):
        raise Conflict(f"The branch of {task.id} is on {known.host}. Run this there.")
    git, diff = locating.repository_of(board, known).git, TaskDiff(known.repository, task.status)
    # This fails with the cause if the repository is gone, which must not look like a task that changed nothing.
    git("rev-parse", "--git-dir")
    tips: dict[str, tuple[Task, Workspace]] = {}
    for one in [task, *store.parts.descendants(task.id)]:
        own = known if one is task else store.workspaces.of(one.id)
        if own.repository != known.repository or (one is not task and one.closed and not one.finished):
            continue
        if own.base_commit and (tip := _last_commit(git, own)):
            tips.setdefault(tip, (one, own))
        elif own.head_commit:
            raise Conflict(f"{known.repository} no longer has the branch {own.branch}, or its last commit.")
        if not one.closed and (status := worktree_status(board, store, one)) and status.uncommitted:
            diff.notes.append(
                f"Not shown, as {one.id} has not committed them in {status.folder}: {status.uncommitted_line}"
            )
        diff.notes += [f"Left out by {one.id}: {names} ({reason})" for reason, names in left_out_of(own).items()]
    independent = git("merge-base", "--independent", *tips).split() if tips else []
    for tip, (one, own) in tips.items():
        if tip in independent and (files := _changes(git, base := _base_of(git, own, tip), tip)):
            patch = git(*_DIFF, "--patch", base, tip) + "\n" if with_patch else ""
            diff.branches.append(BranchDiff(one.id, one.title, str(own.branch), base, tip, files, patch))
    if not diff.branches:
        diff.notes.append(f"{task.id} has committed no change.")
    elif not task.finished:
        diff.notes.append(f"{task.id} is not done.")
    elif later := [branch.task_id for branch in diff.branches if branch.task_id != task.id]:
        diff.notes.append(f"The branch of {task.id} lacks later work of {', '.join(later)}.")
    else:
        diff.notes += merge_advice(store, git, task, known, diff.branches[0].commit)
    return diff


def _last_commit(git: Git, workspace: Workspace) -> str | None:
    """The tip of the task's branch. If the branch has been deleted, its last known commit, while git has that."""
    tip = git.tip_of(workspace.branch) if workspace.branch else None
    return tip or (git.commit_of(workspace.head_commit) if workspace.head_commit else None)


def _base_of(git: Git, workspace: Workspace, tip: str) -> str:
    """The base commit, or a later commit of the base branch that has been merged into the work."""
    base = str(workspace.base_commit)
    moved = git.tip_of(branch) if (branch := workspace.separate_base_branch) else None
    common = git.ask("merge-base", moved, tip) if moved else None
    return common if common and common != tip and git.is_ancestor(base, common) else base


def _changes(git: Git, base: str, tip: str) -> list[FileChange]:
    fields, changes = iter(git.names(*_DIFF, "-z", "--numstat", base, tip)), []
    for line in fields:
        added, removed, path = line.split("\t", 2)
        old_path, path = (None, path) if path else (printable(next(fields)), next(fields))
        lines = (None, None) if added == "-" else (int(added), int(removed))
        changes.append(FileChange(printable(path), old_path, *lines))
    return changes
