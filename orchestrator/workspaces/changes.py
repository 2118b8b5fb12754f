"""What a worktree holds beyond its last commit, and which new files Triago's commits leave out."""

import csv
import json
import os
import re
import shutil
from collections import defaultdict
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
_MOST_NAMED_SINGLY = 5

_TEMPLATE = re.compile(r"[._-](example|sample|template|dist|defaults|pub)(\.\w+)?$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb'(\A\s*|\A\s*\{.*"private_key"\s*:\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.DOTALL)
# What a package manager, a test run or a file browser makes again by itself.
_REMADE = re.compile(
    r"node_modules|bower_components|site-packages|\.venv|\.pnpm-store|.+\.egg-info|\.eggs|__pycache__|.+\.py[co]"
    r"|\.(pytest|mypy|ruff)_cache|\.tox|\.nox|\.hypothesis|\.coverage|\.gradle|\.next|\.nuxt|\.turbo|\.parcel-cache"
    r"|\.eslintcache|\.DS_Store"
)
# What `python -m venv` and its like put in the folder. What was installed later is in the packages' RECORD files.
_VENV_PARTS = re.compile(
    r"pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG|lib64|(lib|lib64|include)/(python|pypy)[\d.t]+/"
    r"|bin/((de)?activate(_this\.py|\.\w+)?|Activate\.ps1|pydoc\.bat|(python|pypy|pip-?)[\d.t]*)"
)
_CHECK_OUTPUT = "triago-check-output"
_PERSONAL = re.compile(r"(^|/)(\.idea/.+|\.[^/]+\.sw[op]|[^/]+~|\.claude/settings\.local\.json|CLAUDE\.local\.md)$")


class Reason(StrEnum):
    """Why a new file is left out. Cards show the value."""

    SECRET = "look like secrets"
    LARGE = "larger than 50 MB"
    REMADE = "dependencies and caches"
    IGNORED = "ignored by .gitignore"
    PERSONAL = "an editor's or agent's own"
    CHECKS = "written by its check"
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
    # Those of the written files that git has not heard of.
    untracked: list[str] = field(default_factory=list)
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
            (changes.nested if name.endswith("/") else changes.untracked).append(name)
    changes.written += changes.untracked
    _name_by_folder(changes)
    return changes


def note_check_output(tree: Worktree) -> None:
    """The files that are new now are left out from then on, unless someone writes them again."""
    stamps = {name: (tree.folder / name).lstat().st_mtime_ns for name in survey(tree).untracked}
    (draft := tree.git_dir / f"{_CHECK_OUTPUT}.new").write_text(json.dumps(_check_output(tree) | stamps))
    draft.rename(tree.git_dir / _CHECK_OUTPUT)


def _check_output(tree: Worktree) -> dict[str, int]:
    record = tree.git_dir / _CHECK_OUTPUT
    return dict(json.loads(record.read_text())) if record.exists() else {}


def unwanted_among(tree: Worktree, committed: list[str]) -> set[str]:
    """Those of these committed files that Triago itself would have left out as secrets, dependencies or too large."""
    found = set(filter(has_secret_name, committed))
    found.update(next(filter(is_remade, [*_folders_of(name), name])) for name in committed if is_remade(name))
    return found.union(name for name in committed if _is_large(tree, name))


def _is_large(tree: Worktree, name: str) -> bool:
    path = tree.folder / name
    if path.is_symlink() or not path.is_file() or path.stat().st_size <= _LARGE_BYTES:
        return False
    return not (has_lfs() and tree.git.attribute("filter", [name])[name] == "lfs")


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


def _name_by_folder(changes: Changes) -> None:
    """A new folder stands for its files, if they are many and all are left out for one reason."""
    if len(changes.left_out) <= _MOST_NAMED_SINGLY:
        return
    in_use = _folders([*(entry.name for entry in changes.index), *changes.written, *changes.nested])
    inside: dict[str, list[str]] = defaultdict(list)
    for name in changes.left_out:
        inside[next((folder for folder in _folders_of(name) if folder not in in_use), name)].append(name)
    for folder, names in inside.items():
        reasons = {changes.left_out[name] for name in names}
        # Build output often has caches in it, and gc keeps a folder that is named as ignored.
        reason = Reason.IGNORED if Reason.IGNORED in reasons else Reason.REMADE
        if len(names) > _MOST_NAMED_SINGLY and reasons <= {Reason.IGNORED, Reason.REMADE}:
            for name in names:
                del changes.left_out[name]
            changes.left_out[folder] = reason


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
        self._copied, self._by_check = included.copied(tree), _check_output(tree)
        self._installed: dict[str, set[str] | None] = {}
        self._remade_folders: dict[str, str | None] = {"": None}

    def reason_to_leave_out(self, name: str, *, is_ignored: bool = False) -> tuple[str, Reason] | None:
        """With the name under which the card lists it."""
        if name in self._copied:
            return name, Reason.COPIED
        if remade := self._remade(name):
            return remade, Reason.REMADE
        if is_ignored:
            return name, Reason.IGNORED
        if name in self._by_check and self._by_check[name] == (self._tree.folder / name).lstat().st_mtime_ns:
            return name, Reason.CHECKS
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
        if not found and self._is_remade(name, last) and name not in self._committed:
            found = name
        if name.endswith("/"):
            self._remade_folders[name] = found
        return found

    def _is_remade(self, name: str, last: str) -> bool:
        if _REMADE.fullmatch(last):
            return True
        # A virtual environment is judged file by file, since work may lie in its bin/ after `python -m venv .`
        for folder in ["", *_folders_of(name)]:
            if (installed := self._installed_in(folder)) is not None:
                return bool(_VENV_PARTS.fullmatch(name.removeprefix(folder))) or name in installed
        return name.endswith("/") and (self._tree.folder / name / "CACHEDIR.TAG").exists()

    def _installed_in(self, folder: str) -> set[str] | None:
        """The files that packages have put in a virtual environment, outside its site-packages. None if it is none."""
        top = self._tree.folder
        if folder not in self._installed:
            self._installed[folder] = None
            if (top / folder / "pyvenv.cfg").exists():
                self._installed[folder] = {
                    os.path.relpath(record.parent.parent / row[0], top)
                    for record in (top / folder).glob("lib/*/site-packages/*.dist-info/RECORD")
                    for row in csv.reader(record.read_text(errors="replace").splitlines())
                    if row and row[0].startswith("..")
                }
        return self._installed[folder]

    def _by_content(self, name: str) -> Reason | None:
        path = self._tree.folder / name
        if path.is_symlink() or not path.is_file():
            return None
        if has_secret_name(name) or _holds_private_key(path):
            return Reason.SECRET
        return Reason.LARGE if _is_large(self._tree, name) else None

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
