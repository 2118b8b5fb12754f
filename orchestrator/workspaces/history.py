"""Merges that touch no checkout, and what they prove about which changes a commit has."""

from collections.abc import Iterable, Sequence
from functools import reduce

from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.workspaces.git import Git, as_utf8, check_version

# How many of the base's commits are tried as the one that brought some work, and by how many files they are chosen.
_MOST_TRIED, _MOST_PATHS = 30, 200


@frozen
class Merge:
    tree: str
    is_clean: bool
    conflicts: list[str]


@frozen
class Comparison:
    """Some changes, held against a commit."""

    # The commit in its history that has all of the changes. None if they are not there.
    arrival: str | None
    # The files in which merging them would conflict.
    conflicts: Sequence[str] = ()


def stand_in(git: Git, files: str, parents: Sequence[str], subject: str = "Stand-in") -> str:
    """A commit with the files of the commit or tree `files`. Its parents decide what git merges it from.

    The same files and parents always give the same commit. It has its newest parent's time, since git's walks of a
    history count on no commit being older than its parents.
    """
    times = git("log", "--no-walk", "--format=%ct", *parents, "--").split() if parents else []
    return _commit(git, files, parents, subject, max(map(int, times), default=0))


def fork_point(git: Git, one: str, *others: str) -> list[str]:
    """The newest commits that `one` shares with any of the others. If there are none, a commit with no files."""
    found = git.ask("merge-base", "--all", one, *others)
    return found.split() if found else [stand_in(git, git("mktree"), [])]


def three_way(git: Git, start: str, ours: str, theirs: str) -> Merge:
    """Gives `ours` the changes from `start` to `theirs`, whatever the histories of the three have in common."""
    return merge(git, _commit(git, ours, [start]), _commit(git, theirs, [start]))


def combined(git: Git, commits: Sequence[str]) -> str:
    """One commit that holds all of these. Where they conflict, its files have markers."""
    return reduce(lambda one, other: stand_in(git, merge(git, one, other).tree, [one, other]), commits)


def compare(git: Git, start: str, tip: str, into: str) -> Comparison:
    """Proves that `into` has the changes from `start` to `tip`: merging them again changes nothing.

    Later commits may have edited the same lines. So the proof may also hold at the commit that brought the changes, as
    long as they have not all been taken back since.
    """
    if into == start:
        return Comparison(None if git.changed_between(start, tip) else into)
    if _changes_nothing(git, again := three_way(git, start, into, tip), into):
        return Comparison(into)
    later = _later_commits(git, start, tip, into)
    is_partly_there = later and not _changes_nothing(git, three_way(git, tip, into, start), into)
    found = arrival(git, start, tip, into) if is_partly_there else None
    return Comparison(found, () if found else again.conflicts)


def arrival(git: Git, start: str, tip: str, into: str) -> str | None:
    """The first commit in the history of `into` that had all the changes from `start` to `tip`."""
    tried = _later_commits(git, start, tip, into)[:_MOST_TRIED]
    return next((one for one in tried if _changes_nothing(git, three_way(git, start, one, tip), one)), None)


def never_arrived(git: Git, start: str, tip: str, into: str, built_on_it: Iterable[str]) -> set[str]:
    """Those of the commits that were built on `tip` whose changes since `start` are plainly not in `into`.

    They keep a change to one of the files of `tip`, which `into` has never touched.
    """
    literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
    path = min(set(git.changed_between(start, tip)).difference(git.changed_between(start, into)), default=None)
    if path is None or literal("rev-list", "-1", "--full-history", "--no-merges", into, f"^{start}", "--", path):
        return set()
    pairs = "".join(f"{commit} {into}\n" for commit in git.existing(built_on_it))
    return set(literal("diff-tree", "--stdin", "-r", "--no-patch", "--", path, stdin=pairs).split())


def versions_made(git: Git, start: str, tip: str) -> set[str]:
    """The contents, by object id, that files have at `tip` and not at `start`. An empty file says nothing."""
    changes = [entry.split() for entry in git.names("diff-tree", "-r", "-z", "--no-renames", start, tip)[::2]]
    empty = git("hash-object", "--stdin")
    return {new for *_, new, kind in changes if kind != "D" and new != empty}


def merge(git: Git, ours: str, theirs: str) -> Merge:
    options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
    try:
        is_clean, output = git.verdict("merge-tree", *options, ours, theirs)
    except WorkspaceError:
        check_version()
        raise
    tree, *conflicts = filter(None, output.split("\0"))
    return Merge(tree, is_clean, conflicts)


def _changes_nothing(git: Git, result: Merge, commit: str) -> bool:
    return result.is_clean and result.tree == git.tree_of(commit)


def _later_commits(git: Git, start: str, tip: str, into: str) -> list[str]:
    """The commits of `into` that were made after `tip` and touch its files, oldest first."""
    paths, made_at = git.changed_between(start, tip)[:_MOST_PATHS], git("log", "-1", "--format=%ct", tip, "--")
    literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
    return literal("rev-list", "--reverse", f"--max-age={made_at}", into, f"^{start}", "--", *paths).split()


def _commit(git: Git, files: str, parents: Sequence[str], subject: str = "Stand-in", time: int = 0) -> str:
    facts = {"NAME": "Triago", "EMAIL": "triago@localhost", "DATE": f"@{time} +0000"}
    fixed = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in facts.items()}
    options = ["--no-gpg-sign", *(word for parent in dict.fromkeys(parents) for word in ("-p", parent))]
    return git.with_variables(**fixed)("commit-tree", *options, f"{files}^{{tree}}", stdin=as_utf8(f"{subject}\n"))
