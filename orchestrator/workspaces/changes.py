"""What a task's folder holds that its branch does not: changed files, stashes, and commits on other branches."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from tempfile import NamedTemporaryFile

from orchestrator.workspaces import history
from orchestrator.workspaces.exclusions import Exclusions, Reason, all_folders, folders_of
from orchestrator.workspaces.git import Git, nul_joined
from orchestrator.workspaces.sandboxed import open_unlinked
from orchestrator.workspaces.worktree import Worktree

GITLINK = "160000"
_MOST_NAMED_SINGLY = 5
_UNTRACKED = "? "


@dataclass(frozen=True)
class Entry:
    """One line of git's index."""

    name: str
    mode: str
    object_id: str
    is_unmerged: bool
    # Marked assume-unchanged or skip-worktree, so that git does not look at the file.
    is_hidden: bool


@dataclass
class Changes:
    index: list[Entry]
    # Files to commit as they are on disk: edited, new, or in conflict.
    written: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    # Changes that are in the index already, and need only the commit.
    staged: list[str] = field(default_factory=list)
    # The written files that are not in the index.
    untracked: list[str] = field(default_factory=list)
    # Folders that hold a repository of their own.
    nested: list[str] = field(default_factory=list)
    # The key is a file's name, or a folder's if all the files in that folder are left out.
    left_out: dict[str, Reason] = field(default_factory=dict)
    # New files that the worker staged, but that are to be left out.
    to_unstage: list[str] = field(default_factory=list)

    @property
    def uncommitted(self) -> list[str]:
        return sorted({*self.written, *self.deleted, *self.staged, *self.nested})

    @property
    def unmerged(self) -> list[str]:
        return sorted({entry.name for entry in self.index if entry.is_unmerged})


def read_index(git: Git) -> list[Entry]:
    return _entries(git.names("ls-files", "-z", "--stage", "-v"))


def _entries(lines: Iterable[str]) -> list[Entry]:
    entries = []
    for line in lines:
        details, name = line.split("\t", 1)
        tag, mode, object_id, stage = details.split()
        entries.append(Entry(name, mode, object_id, stage != "0", tag.islower() or tag == "S"))
    return entries


def unhide(git: Git, index: Iterable[Entry]) -> None:
    """Clears assume-unchanged and skip-worktree, so that git sees edits to those files.

    A file that is not on disk keeps its flags. A sparse checkout omitted it, and it must not count as deleted.
    """
    if hidden := _hidden_on_disk(git, index):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git("update-index", flag, "-z", "--stdin", stdin=nul_joined(hidden))


def survey(tree: Worktree) -> Changes:
    """Finds what a commit would take and what it would leave out. Changes no file, index or ref."""
    git, listing = tree.git, tree.git.names("ls-files", "-z", "--stage", "-v", "--others")
    changes = Changes(_entries(line for line in listing if not line.startswith(_UNTRACKED)))
    untracked = [line.removeprefix(_UNTRACKED) for line in listing if line.startswith(_UNTRACKED)]
    gitlinks = {entry.name for entry in changes.index if entry.mode == GITLINK}
    unmerged, added = set(changes.unmerged), []
    with _git_seeing_hidden(tree, changes.index) as unhidden:
        lines = unhidden.names("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=dirty")
    for line in lines:
        in_index, on_disk, name = line[0], line[1], line[3:]
        if name in gitlinks:
            # `submodules.stage_moves` decides whether to stage a submodule that is on another commit.
            changes.staged += [name] if in_index != " " else []
        elif on_disk == "D" and name not in unmerged:
            changes.deleted.append(name)
        elif "A" in (in_index, on_disk) and name not in unmerged:
            added.append(name)
        else:
            (changes.staged if on_disk == " " else changes.written).append(name)
    # Only the repository's own .gitignore files count. The user's global and local ignore lists do not.
    ignored = set(untracked)
    if ignored:
        ignored.difference_update(git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"))
    exclusions = Exclusions(tree, [line[3:] for line in lines if "D" in line[:2]])
    for name in added:
        if found := exclusions.reason_to_leave_out(name, is_staged=True):
            changes.left_out[found[0]] = found[1]
            changes.to_unstage.append(name)
        else:
            changes.written.append(name)
    for name in untracked:
        if found := exclusions.reason_to_leave_out(name, is_ignored=name in ignored):
            changes.left_out[found[0]] = found[1]
        else:
            (changes.nested if name.endswith("/") else changes.untracked).append(name)
    changes.written += changes.untracked
    _name_by_folder(changes)
    return changes


def restore(tree: Worktree, names: Iterable[str]) -> None:
    """Undoes the edits to those of these files that git tracks."""
    if (given := set(names)) and (tracked := given.intersection(entry.name for entry in read_index(tree.git))):
        tree.git("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(tracked))


def _hidden_on_disk(git: Git, index: Iterable[Entry]) -> list[str]:
    return [entry.name for entry in index if entry.is_hidden and os.path.lexists(git.folder / entry.name)]


@contextmanager
def _git_seeing_hidden(tree: Worktree, index: list[Entry]) -> Iterator[Git]:
    """Yields a Git that sees hidden files too. It uses a copy of the index, so that the real one stays unchanged."""
    if not _hidden_on_disk(tree.git, index):
        yield tree.git
        return
    # Beside the index, since git may be in a sandbox.
    with open_unlinked(tree.git_dir.resolve() / "index") as real, NamedTemporaryFile(dir=tree.git_dir) as copy:
        shutil.copyfileobj(real, copy)
        copy.flush()
        # git looks again at any file that is as new as its index.
        os.utime(copy.fileno(), ns=(0, os.fstat(real.fileno()).st_mtime_ns))
        git = tree.git.with_variables(GIT_INDEX_FILE=copy.name)
        unhide(git.with_settings({"core.splitIndex": "false"}), index)
        yield git


def _name_by_folder(changes: Changes) -> None:
    """Lists a new folder in place of its files, if there are many and all are ignored files or caches."""
    if len(changes.left_out) <= _MOST_NAMED_SINGLY:
        return
    in_use = all_folders([*(entry.name for entry in changes.index), *changes.written, *changes.nested])
    inside: dict[str, list[str]] = defaultdict(list)
    for name in changes.left_out:
        inside[next((folder for folder in folders_of(name) if folder not in in_use), name)].append(name)
    for folder, names in inside.items():
        reasons = {changes.left_out[name] for name in names}
        # Build output often has caches in it. A mixed folder counts as ignored, so that gc does not delete it.
        reason = Reason.IGNORED if Reason.IGNORED in reasons else Reason.REGENERABLE
        if len(names) > _MOST_NAMED_SINGLY and reasons <= {Reason.IGNORED, Reason.REGENERABLE}:
            for name in names:
                del changes.left_out[name]
            changes.left_out[folder] = reason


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


@dataclass(frozen=True)
class SetAside:
    """The work in a folder that `head` lacks, other than its changed files."""

    head: str
    side_work: list[SideWork]
    stashes: list[Stash]

    @classmethod
    def of(cls, tree: Worktree) -> "SetAside":
        head, refs = tree.head(), tree.git.refs()
        return cls(head, _side_work(tree, head, refs), stashes(tree, refs))


def _side_work(tree: Worktree, head: str, refs: Mapping[str, str]) -> list[SideWork]:
    """The commits that were made in the folder, and whose changes its HEAD lacks."""
    git, lent = tree.git, tree.lent(refs)
    branches = {} if tree.shares_refs else {one: name for name, one in refs.items() if name.startswith("refs/heads/")}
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


def stashes(tree: Worktree, refs: Mapping[str, str]) -> list[Stash]:
    """A linked worktree shares the person's list, so there only the entries that name the task's branch count."""
    if "refs/stash" not in refs:
        return []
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
