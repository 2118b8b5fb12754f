"""What a worktree holds beyond its last commit, and which new files Triago's commits leave out."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from orchestrator.credentials import SECRET_FILE
from orchestrator.workspaces import included
from orchestrator.workspaces.git import Git, has_lfs, nul_joined
from orchestrator.workspaces.worktree import Worktree

GITLINK = "160000"
_LARGE_BYTES = 50 * 1000 * 1000
# More ignored files than this in a new folder are named by the folder.
_MOST_IGNORED_NAMED = 10

_TEMPLATE = re.compile(r"[._-](example|sample|template|dist|defaults|pub)(\.\w+)?$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb'(\A\s*|\A\s*\{.*"private_key"\s*:\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.DOTALL)
# What a package manager, a test run or a file browser makes again by itself.
_REMADE = re.compile(
    r"node_modules|bower_components|site-packages|\.venv|\.pnpm-store|.+\.egg-info|\.eggs|__pycache__|.+\.py[co]"
    r"|\.(pytest|mypy|ruff)_cache|\.tox|\.nox|\.hypothesis|\.coverage|\.gradle|\.next|\.nuxt|\.turbo|\.parcel-cache"
    r"|\.eslintcache|\.DS_Store"
)
_VENV_PARTS = re.compile(r"bin|lib|lib64|include|share|etc|pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG")
_PERSONAL = re.compile(r"(^|/)(\.idea/.+|\.[^/]+\.sw[op]|[^/]+~|\.claude/settings\.local\.json|CLAUDE\.local\.md)$")


class Reason(StrEnum):
    """Why a new file is left out. Cards show the value."""

    SECRET = "look like secrets"
    LARGE = "larger than 50 MB"
    REMADE = "dependencies and caches"
    IGNORED = "ignored by .gitignore"
    PERSONAL = "an editor's or agent's own"
    COPIED = "copied in by .worktreeinclude"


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
    # Folders that hold a repository of their own.
    nested: list[str] = field(default_factory=list)
    # By the name of the file, or of the folder that stands for its files.
    left_out: dict[str, Reason] = field(default_factory=dict)
    # Files in the index that are left out all the same.
    to_unstage: list[str] = field(default_factory=list)

    @property
    def uncommitted(self) -> list[str]:
        return sorted({*self.written, *self.deleted, *self.staged, *self.nested})

    @property
    def unmerged(self) -> list[str]:
        return sorted({entry.name for entry in self.index if entry.is_unmerged})


def read_index(git: Git) -> list[Entry]:
    entries = []
    for line in git.names("ls-files", "-z", "--stage", "-v"):
        details, name = line.split("\t", 1)
        tag, mode, object_id, stage = details.split()
        entries.append(Entry(name, mode, object_id, stage != "0", tag.islower() or tag == "S"))
    return entries


def unhide(git: Git, index: Iterable[Entry]) -> None:
    """A hidden file that is not on disk stays hidden: a sparse checkout has not deleted it."""
    if hidden := _hidden_on_disk(git, index):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git("update-index", flag, "-z", "--stdin", stdin=nul_joined(hidden))


def _hidden_on_disk(git: Git, index: Iterable[Entry]) -> list[str]:
    return [entry.name for entry in index if entry.is_hidden and os.path.lexists(git.folder / entry.name)]


def survey(tree: Worktree) -> Changes:
    """It writes nothing in the worktree or the repository."""
    git, changes = tree.git, Changes(read_index(tree.git))
    gitlinks = {entry.name for entry in changes.index if entry.mode == GITLINK}
    unmerged, added = set(changes.unmerged), []
    with _seeing_all(tree, changes.index) as seeing:
        lines = seeing.names("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=dirty")
    for line in lines:
        in_index, on_disk, name = line[0], line[1], line[3:]
        if name in gitlinks:
            # The submodules module decides whether one that has moved on disk is to be staged.
            changes.staged += [name] if in_index != " " else []
        elif on_disk == "D" and name not in unmerged:
            changes.deleted.append(name)
        elif "A" in (in_index, on_disk) and name not in unmerged:
            added.append(name)
        else:
            (changes.staged if on_disk == " " else changes.written).append(name)
    # Only the repository's own .gitignore files count. The user's global and local ignore lists do not.
    visible = set(git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"))
    untracked = git.names("ls-files", "-z", "--others")
    sorter = _Sorter(tree, [line[3:] for line in lines if "D" in line[:2]])
    for name in added:
        if found := sorter.reason_to_leave_out(name):
            changes.left_out[found[0]] = found[1]
            changes.to_unstage.append(name)
        else:
            changes.written.append(name)
    for name in untracked:
        if found := sorter.reason_to_leave_out(name, is_ignored=name not in visible):
            changes.left_out[found[0]] = found[1]
        else:
            (changes.nested if name.endswith("/") else changes.written).append(name)
    _name_ignored_by_folder(changes)
    return changes


@contextmanager
def _seeing_all(tree: Worktree, index: list[Entry]) -> Iterator[Git]:
    """git with a copy of the index in which no file is hidden, if any is."""
    if not _hidden_on_disk(tree.git, index):
        yield tree.git
        return
    with TemporaryDirectory() as folder:
        git = tree.git.with_variables(GIT_INDEX_FILE=str(shutil.copy2(tree.git_dir / "index", folder)))
        unhide(git.with_settings({"core.splitIndex": "false"}), index)
        yield git


def _name_ignored_by_folder(changes: Changes) -> None:
    ignored = [name for name, reason in changes.left_out.items() if reason is Reason.IGNORED]
    if len(ignored) <= _MOST_IGNORED_NAMED:
        return
    in_use = _folders([*(entry.name for entry in changes.index), *changes.written])
    outermost = {name: next((one for one in _folders_of(name) if one not in in_use), name) for name in ignored}
    counts = Counter(outermost.values())
    for name, folder in outermost.items():
        if counts[folder] > _MOST_IGNORED_NAMED:
            changes.left_out[folder] = changes.left_out.pop(name)


def _folders_of(name: str) -> list[str]:
    """For a/b/c, that is a/ and a/b/."""
    return [name[: position + 1] for position, letter in enumerate(name) if letter == "/"]


def _folders(names: Iterable[str]) -> set[str]:
    return {folder for name in names for folder in _folders_of(name)}


def has_secret_name(name: str) -> bool:
    last = PurePosixPath(name).name
    return bool(SECRET_FILE.fullmatch(last)) and not _TEMPLATE.search(last)


def is_remade(name: str) -> bool:
    """Judged by the name alone."""
    return any(map(_REMADE.fullmatch, name.split("/")))


class _Sorter:
    """Decides about the files of one worktree that are not in its last commit."""

    def __init__(self, tree: Worktree, deleted: list[str]) -> None:
        self._tree, self._deleted = tree, deleted
        self._copied = included.copied(tree)
        self._remade_folders: dict[str, str | None] = {"": None}

    def reason_to_leave_out(self, name: str, *, is_ignored: bool = False) -> tuple[str, Reason] | None:
        """With the name under which the card lists it."""
        if name in self._copied:
            return name, Reason.COPIED
        if remade := self._remade(name):
            return remade, Reason.REMADE
        if is_ignored:
            return name, Reason.IGNORED
        if _PERSONAL.search(name):
            return None if name in self._committed else (name, Reason.PERSONAL)
        reason = self._by_content(name)
        return None if reason is None or name in self._committed or self._was_moved(name) else (name, reason)

    def _remade(self, name: str) -> str | None:
        """The outermost dependency folder or cache that holds it, or that it is. One that is committed is work."""
        if name in self._remade_folders:
            return self._remade_folders[name]
        parent, slash, last = name.removesuffix("/").rpartition("/")
        found = self._remade(parent + slash)
        if not found and self._is_remade(name, parent, last) and name not in self._committed:
            found = name
        if name.endswith("/"):
            self._remade_folders[name] = found
        return found

    def _is_remade(self, name: str, parent: str, last: str) -> bool:
        folder = self._tree.folder
        if _REMADE.fullmatch(last):
            return True
        # Source files may lie beside the parts of a virtual environment, as after `python -m venv .`
        if _VENV_PARTS.fullmatch(last) and (folder / parent / "pyvenv.cfg").exists():
            return True
        is_tagged = name.endswith("/") and (folder / name / "CACHEDIR.TAG").exists()
        return is_tagged and not (folder / name / "pyvenv.cfg").exists()

    def _by_content(self, name: str) -> Reason | None:
        path = self._tree.folder / name
        if path.is_symlink() or not path.is_file():
            return None
        if has_secret_name(name) or _holds_private_key(path):
            return Reason.SECRET
        if path.stat().st_size <= _LARGE_BYTES:
            return None
        return None if has_lfs() and self._tree.git.attribute("filter", [name])[name] == "lfs" else Reason.LARGE

    def _was_moved(self, name: str) -> bool:
        """A committed file that only changed its name must not drop off the branch."""
        gone = {self._committed_files.get(old) for old in self._deleted}
        return bool(gone) and self._tree.git("hash-object", "--", name) in gone

    @cached_property
    def _committed_files(self) -> dict[str, str]:
        """Each one's object id, in the last commit or in the one that is being merged."""
        git = self._tree.git
        commits = filter(None, map(git.commit_of, ["HEAD", "MERGE_HEAD"]))
        lines = (line.split("\t", 1) for commit in commits for line in git.names("ls-tree", "-r", "-z", commit))
        return {name: details.split()[2] for details, name in lines}

    @cached_property
    def _committed(self) -> set[str]:
        return {*self._committed_files, *_folders(self._committed_files)}


def _holds_private_key(path: Path) -> bool:
    """A key file or a service account's JSON. Source code that merely quotes a key is work."""
    with path.open("rb") as file:
        return bool(_PRIVATE_KEY.match(file.read(2000)))
