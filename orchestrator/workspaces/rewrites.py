"""Repairs a branch's history after a worker amends, squashes or rebases commits that the branch was given.

After such a rewrite, git no longer knows that the branch has had those commits. Merging them again would undo the
worker's changes: a file that the worker deleted or moved would come back.
"""

from itertools import pairwise

from orchestrator.workspaces import history
from orchestrator.workspaces.committing import Committer
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.worktree import Worktree


def dropped(tree: Worktree, commit: str) -> list[str]:
    """The newest commits in the history of `commit` that the worktree once had, and has no longer."""
    git, head = tree.git, tree.head()
    if git.is_ancestor(commit, head):
        return []
    visited = {visited for visited, _ in history.reflog(git, "HEAD") if visited}
    had = git.ask("merge-base", "--all", commit, head, *visited) or ""
    return [one for one in had.split() if not git.is_ancestor(one, head)]


def rejoin(committer: Committer, commit: str) -> None:
    """Puts rewritten commits back into the branch's history, and changes no file. The work must be committed."""
    tree = committer.tree
    for original in dropped(tree, commit):
        if _was_carried_over(tree, original):
            subject = f"Record that {original[:12]} is in the rewritten history"
            committer.commit(tree.git("rev-parse", "HEAD^{tree}"), subject, merging=original)


def _was_carried_over(tree: Worktree, commit: str) -> bool:
    """Whether the history proves that a rewrite kept this commit's work.

    False after `git reset --hard`, for example.
    """
    git, head = tree.git, tree.head()
    return any(
        history.is_merged(git, version, head) or _was_replayed(git, version, head) for version in _versions(git, commit)
    )


def _versions(git: Git, commit: str) -> list[str]:
    """The commit, and the commits that replaced it through an amend, a squash or a rebase in this worktree."""
    versions, contents = [commit], set()
    for (before, _), (after, action) in pairwise(history.reflog(git, "HEAD")):
        if had_commit := any(git.is_ancestor(version, before) for version in versions):
            contents.add(git("rev-parse", f"{before}^{{tree}}"))
        is_amend = had_commit and action.startswith("commit (amend)")
        is_rebase = "(finish)" in action and any(_was_replayed(git, version, after) for version in versions)
        is_rewrite = is_amend or is_rebase or git("rev-parse", f"{after}^{{tree}}") in contents
        if is_rewrite and not any(git.is_ancestor(version, after) for version in versions):
            versions.append(after)
    return versions


def _was_replayed(git: Git, commit: str, head: str) -> bool:
    """Whether a rebase copied the commits into `head`.

    They are matched by author, date and message, which a rebase keeps even where a conflict changes the patch.
    """

    def described(commits: str) -> set[str]:
        return set(git.names("log", "-z", "--no-merges", "--format=%at %ae %B", commits, "--"))

    originals = described(f"{head}..{commit}")
    return bool(originals) and originals <= described(f"{commit}..{head}")
