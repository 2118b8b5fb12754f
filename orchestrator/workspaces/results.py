"""A task's result in git: what it changed against its base, and whether that is merged. No checkout is touched."""

from dataclasses import dataclass, field

from orchestrator.board.board import Board
from orchestrator.domain import Task, Workspace
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating
from orchestrator.workspaces.git import Git, printable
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
    # One for a task or a finished plan. A plan under way has one for each branch that no other has taken in yet.
    branches: list[BranchDiff] = field(default_factory=list)
    # By task: changed files that are on no branch yet.
    uncommitted: dict[str, str] = field(default_factory=dict)


def diff_of(board: Board, store: Store, task: Task, *, with_patch: bool = True) -> TaskDiff:
    known = locating.lookup(board, store, task) if task.workspace_kind == "worktree" else None
    if known is None or not known.repository:
        folder = f" Its files are in {task.workspace_path}" if task.workspace_path else ""
        raise Conflict(f"{task.id} has no git worktree, so there is no diff.{folder}")
    if locating.is_elsewhere(board, known):
        raise Conflict(f"The branch of {task.id} is on {known.host}. Run this there.")
    git, diff = locating.repository_of(board, known).git, TaskDiff(known.repository)
    # This fails with the cause if the repository is gone, which must not look like a task that changed nothing.
    git("rev-parse", "--git-dir")
    tips: dict[str, tuple[Task, Workspace]] = {}
    for one in [task, *store.parts.descendants(task.id)]:
        own = known if one is task else store.workspaces.of(one.id)
        if own.repository != known.repository or (one is not task and one.closed and not one.finished):
            continue
        if own.base_commit and (tip := result_commit(git, own)):
            tips.setdefault(tip, (one, own))
        elif own.head_commit:
            raise Conflict(f"{known.repository} no longer has the branch {own.branch}, or its last commit.")
        if not one.closed and (status := worktree_status(board, store, one)) and status.uncommitted:
            diff.uncommitted[one.id] = status.uncommitted_line
    independent = git("merge-base", "--independent", *tips).split() if tips else []
    for tip, (one, own) in tips.items():
        if tip in independent and (files := _changes(git, base := _base_of(git, own, tip), tip)):
            patch = git(*_DIFF, "--patch", base, tip) + "\n" if with_patch else ""
            diff.branches.append(BranchDiff(one.id, one.title, str(own.branch), base, tip, files, patch))
    return diff


def result_commit(git: Git, workspace: Workspace) -> str | None:
    """The tip of the task's branch. If the branch has been deleted, its last known commit, while git has that."""
    tip = git.tip_of(workspace.branch) if workspace.branch else None
    return tip or (git.commit_of(workspace.head_commit) if workspace.head_commit else None)


def merge_targets(git: Git, workspace: Workspace, *, with_head: bool = True) -> set[str]:
    """The commits in which work counts as merged: the base branch, its upstream, and the repository's HEAD."""
    base = workspace.base_branch if workspace.base_branch != workspace.branch else None
    names = [*(["HEAD"] if with_head else []), *([f"refs/heads/{base}", f"{base}@{{upstream}}"] if base else [])]
    return set(filter(None, map(git.commit_of, names)))


def is_unmerged(git: Git, workspace: Workspace) -> bool:
    """Whether the task's branch exists, and has changes that are not merged."""
    tip = git.tip_of(workspace.branch) if workspace.branch else None
    if not (tip and workspace.base_commit and git.changed_between(workspace.base_commit, tip)):
        return False
    # A person who has checked the work out to try it has not merged it.
    targets = merge_targets(git, workspace, with_head=git.current_branch() not in (None, workspace.branch))
    return not any(history.is_merged(git, tip, target) for target in targets)


def _base_of(git: Git, workspace: Workspace, tip: str) -> str:
    """The base commit, or a later commit of the base branch that has been merged into the work."""
    base = str(workspace.base_commit)
    moved = git.tip_of(str(workspace.base_branch)) if workspace.base_branch not in (None, workspace.branch) else None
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
