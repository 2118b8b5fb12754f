"""The one change that Triago makes to a person's own branch and checkout: moving the base to a merge's result."""

import os
from pathlib import Path

from orchestrator.errors import WorkspaceError
from orchestrator.workspaces import merging
from orchestrator.workspaces.changes import read_index
from orchestrator.workspaces.committing import Committer, identity
from orchestrator.workspaces.git import Git, listed
from orchestrator.workspaces.landing import FinishedWork
from orchestrator.workspaces.worktree import Worktree

_MOST_NAMED = 10


class BaseConflict(WorkspaceError):
    """The work and its base branch have changed the same lines."""


def merge_elsewhere(tree: Worktree, work: FinishedWork, *, squash: bool) -> str:
    """Merges the work into a temporary worktree that is on the base's tip, and returns the resulting commit."""
    base, task = tree.head(), work.task
    if not squash and tree.git.is_ancestor(base, work.commit):
        tree.git("reset", "--hard", "--quiet", work.commit)
        return work.commit
    committer = Committer(tree, task.id, task.title, identity(tree.git) or work.workspace.author, base, 0)
    git = committer.git
    try:
        git("merge", *merging.OPTIONS, "--strategy=ort", work.commit)
    except WorkspaceError:
        if files := {entry.name for entry in read_index(git) if entry.is_unmerged}:
            raise BaseConflict(f"it conflicts with {work.base} in {listed(files, _MOST_NAMED)}") from None
        raise
    subject = task.title if squash else f"Merge {work.workspace.branch}: {task.title}"
    result = committer.commit_object(git("write-tree"), subject, [base] if squash else [base, work.commit])
    git("reset", "--quiet", result)
    return result


def check_can_move(work: FinishedWork, old: str, new: str) -> None:
    """Refuses if the move would disturb what a person is doing on the base branch."""
    repository, ref = work.repository, f"refs/heads/{work.base}"
    if repository.git.tip_of(work.base) != old:
        raise WorkspaceError(f"{work.base} has moved meanwhile. Merge again")
    # During a rebase, git shows the branch as checked out nowhere.
    for own in [repository.git_dir, *repository.git_dir.glob("worktrees/*")]:
        if any(os.fsdecode(name.read_bytes()).strip() == ref for name in own.glob("rebase-*/head-name")):
            raise WorkspaceError(f"{work.base} is being rebased. Finish that first")
    changed = set(repository.git.changed_between(old, new))
    added = repository.git.changed_between(old, new, "--diff-filter=A")
    for folder in repository.checkouts_of(work.base):
        listing = _in_checkout(folder).names("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        if files := changed.intersection(line[3:] for line in listing):
            raise WorkspaceError(
                f"it would overwrite your uncommitted changes to {listed(files, _MOST_NAMED)} in {folder}. "
                "Commit or stash them"
            )
        # A file that the merge deletes may differ from an added one only in case, on a disk that ignores case.
        going = {name.casefold() for name in changed.difference(added)}
        if files := {name for name in added if (folder / name).is_file() and name.casefold() not in going}:
            raise WorkspaceError(
                f"it would overwrite your untracked {listed(files, _MOST_NAMED)} in {folder}. Move that away"
            )


def move(work: FinishedWork, old: str, new: str) -> None:
    """Fast-forwards the base branch, and the files of the checkout that is on it. git refuses to overwrite any file."""
    check_can_move(work, old, new)
    action = f"triago merge {work.task.id}"
    if folders := work.repository.checkouts_of(work.base):
        git = _in_checkout(folders[0]).with_settings({f"branch.{work.base}.mergeOptions": ""})
        safely = ("--ff-only", "--no-squash", "--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore")
        # The strategy is named because `pull.twohead = ours` would drop the work, even with --ff-only.
        git.with_variables(GIT_REFLOG_ACTION=action).to_the_end("merge", "--quiet", "--strategy=ort", *safely, new)
    else:
        work.repository.git("update-ref", "-m", action, f"refs/heads/{work.base}", new, old)


def _in_checkout(folder: Path) -> Git:
    """These two settings decide how a person's files are written, so theirs stand."""
    return Git.at(folder).with_settings({"core.sparseCheckout": None, "core.attributesFile": None})
