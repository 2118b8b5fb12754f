"""Questions about commits: whether work has reached a branch, and what a worker left in stashes or side branches."""

from dataclasses import dataclass
from itertools import pairwise, takewhile

from orchestrator.workspaces.git import Git
from orchestrator.workspaces.worktree import Worktree

_SWITCH = "checkout: moving from "
_PATCH = ("-r", "--patch", "--unified=0", "--no-renames", "--full-index")


@dataclass(frozen=True)
class SideWork:
    """Commits that were made in a worktree, and left behind when it switched to something else."""

    # The work is the range `start..commit`.
    start: str
    commit: str
    # The branches that hold `commit`. If there are none, only the worktree's reflog keeps it.
    branches: list[str]
    files: list[str]


@dataclass(frozen=True)
class Stash:
    name: str
    commit: str
    files: list[str]


def is_merged(git: Git, commit: str, into: str, start: str | None = None) -> bool:
    """Whether `into` has the work of `commit`. A squash or a rebase counts, since it keeps the changes.

    With `start`, only the changes since that commit are looked for.
    """
    if git.is_ancestor(commit, into):
        return True
    if (fork := start or git.ask("merge-base", commit, into)) is None:
        return False
    changed = git.changed_between(fork, commit)
    if set(changed).isdisjoint(git.changed_between(commit, into)):
        return True
    # Others have changed the same files since, so look for the commits that brought the change.
    literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
    candidates = literal("rev-list", "--no-merges", "--full-history", f"{fork}..{into}", "--", changed[0])
    theirs = _patch_ids(git, git("diff-tree", *_PATCH, "--stdin", stdin=f"{candidates}\n")) if candidates else set()
    if theirs & _patch_ids(git, git("diff-tree", *_PATCH, fork, commit)):
        return True
    return not git("rev-list", "--cherry-pick", "--right-only", f"{into}...{commit}", f"^{fork}")


def reflog(git: Git, ref: str) -> list[tuple[str, str]]:
    """Each commit that the ref has been at, oldest first, with the action that put it there."""
    lines = (git.ask("log", "--walk-reflogs", "--format=%H %gs", ref, "--") or "").split("\n")
    return [line.partition(" ")[::2] for line in reversed(lines)]


def fork_point(git: Git, branch: str) -> str | None:
    """The commit at which a branch was created. If its reflog no longer says, the merge base with HEAD."""
    commit, action = reflog(git, f"refs/heads/{branch}")[0]
    return commit if action.startswith("branch: Created") else git.ask("merge-base", "HEAD", f"refs/heads/{branch}")


def side_work(tree: Worktree) -> list[SideWork]:
    git, head, log = tree.git, tree.head(), reflog(tree.git, "HEAD")
    made_here = {commit for commit, action in log if action.startswith(("commit", "cherry-pick", "revert"))}
    left = {}
    for (commit, _), (_, action) in pairwise(log):
        if commit in made_here and action.startswith(_SWITCH):
            left[commit] = action.split()[3]
    found = []
    for commit, source in left.items():
        holders = git("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit, "refs/heads").split()
        # Deleting or rewriting the branch is how a worker says that these commits are not wanted.
        if source not in holders and source != commit:
            continue
        own = list(takewhile(made_here.__contains__, git("rev-list", "--first-parent", commit, f"^{head}").split()))
        start = git.commit_of(f"{own[-1]}^") if own else None
        if start and not is_merged(git, commit, head, start):
            found.append(SideWork(start, commit, holders, git.changed_between(start, commit)))
    return found


def has_switched_to_others_work(tree: Worktree, tip: str) -> bool:
    """Whether the worker switched to commits beyond `tip` that it did not make, such as a person's own branch."""
    git, log = tree.git, reflog(tree.git, "HEAD")
    made_here = {commit for commit, action in log if not action.startswith(_SWITCH)}
    visited = {commit for commit, _ in log} - made_here
    return not visited.isdisjoint(git("rev-list", "HEAD", f"^{tip}").split())


def stashes(tree: Worktree, since: int) -> list[Stash]:
    """The stashes made in this worktree since the given time.

    git does not record a stash's worktree, so that is inferred from the stash's branch and parent commit.
    """
    git, found = tree.git, []
    if not (listing := git.ask("log", "--walk-reflogs", "--format=%H %ct %gs", "refs/stash", "--")):
        return []
    log = reflog(git, "HEAD")
    targets = {action.split()[-1] for _, action in log if action.startswith(_SWITCH)}
    branches = {name if git.tip_of(name) else "(no branch)" for name in targets} | targets | {tree.branch}
    subjects = tuple(f"{start} {branch}:" for branch in branches for start in ("WIP on", "On"))
    for number, line in enumerate(listing.split("\n")):
        commit, made_at, subject = line.split(" ", 2)
        if int(made_at) < since or not subject.startswith(subjects):
            continue
        if f" {tree.branch}:" in subject or git.commit_of(f"{commit}^") in dict(log):
            files = git.changed_between(f"{commit}^", commit)
            if untracked := git.commit_of(f"{commit}^3"):
                files += git.names("ls-tree", "-r", "-z", "--name-only", untracked)
            found.append(Stash(f"stash@{{{number}}}", commit, files))
    return found


def _patch_ids(git: Git, patches: str) -> set[str]:
    return {line.split()[0] for line in git("patch-id", "--stable", stdin=f"{patches}\n").splitlines()}
