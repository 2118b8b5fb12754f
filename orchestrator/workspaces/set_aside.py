"""The work in a task's folder that is not on its branch: stashes, and commits on other branches or on none."""

from dataclasses import dataclass
from itertools import pairwise

from orchestrator.workspaces import history
from orchestrator.workspaces.worktree import Worktree

_SWITCH = "checkout: moving from "


@dataclass(frozen=True)
class SideWork:
    # The work is the range `start..commit`.
    start: str
    commit: str
    # None if it is on no branch of the folder's own.
    branch: str | None
    files: list[str]


@dataclass(frozen=True)
class Stash:
    name: str
    commit: str
    files: list[str]


def side_work(tree: Worktree) -> list[SideWork]:
    """The commits that were made in the folder, and whose changes its HEAD lacks."""
    git, head = tree.git, tree.head()
    branches = {} if tree.shares_refs else {commit: name for name, commit in git.refs("refs/heads").items()}
    lent = tree.lent()
    candidates = set(left_behind(tree)).union(branches).difference(lent, [head])
    found = []
    for commit in git.newest(sorted(candidates)):
        own = git.commits([commit], [head, *lent], "--first-parent")
        start = git.commit_of(f"{own[-1]}^") if own else None
        if start and not history.compare(git, start, commit, head).arrival:
            branch = branches[commit].removeprefix("refs/heads/") if commit in branches else None
            found.append(SideWork(start, commit, branch, git.changed_between(start, commit)))
    return found


def left_behind(tree: Worktree) -> list[str]:
    """The commits that HEAD was at, on no branch, when it was switched away. Only its reflog still leads to them."""
    lines = (tree.git.ask("log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--") or "").split("\n")
    entries = [line.partition(" ")[::2] for line in lines]
    return [before for (_, action), (before, _) in pairwise(entries) if action.startswith(f"{_SWITCH}{before} ")]


def stashes(tree: Worktree) -> list[Stash]:
    """A linked worktree shares the person's list, so there only the entries that name the task's branch count."""
    git, found = tree.git, []
    listing = git.ask("log", "--walk-reflogs", "--format=%H %ct %gs", "refs/stash", "--") or ""
    for number, line in enumerate(filter(None, listing.split("\n"))):
        commit, made_at, subject = line.split(" ", 2)
        if tree.shares_refs:
            is_older = int(made_at) < int((tree.git_dir / "commondir").stat().st_mtime)
            if is_older or not subject.startswith((f"WIP on {tree.branch}:", f"On {tree.branch}:")):
                continue
        files = git.changed_between(f"{commit}^", commit)
        if untracked := git.commit_of(f"{commit}^3"):
            files += git.names("ls-tree", "-r", "-z", "--name-only", untracked)
        found.append(Stash(f"stash@{{{number}}}", commit, files))
    return found
