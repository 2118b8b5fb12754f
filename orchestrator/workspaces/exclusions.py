"""Decides which new files Triago's commits leave out, and why.

This module also copies in the files that `.worktreeinclude` names, since those must never be committed.
"""

import csv
import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath

from orchestrator.credentials import SECRET_FILE
from orchestrator.workspaces.git import Git, as_utf8, has_lfs, nul_joined
from orchestrator.workspaces.sandboxed import is_unlinked
from orchestrator.workspaces.worktree import Worktree

_LARGE_BYTES = 50 * 1000 * 1000
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist|defaults|pub)(\.\w+)?$|\.d\.ts$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb'(\A\s*|\A\s*\{.*"private_key"\s*:\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.DOTALL)
# What a package manager, a test run or a file browser makes again by itself.
_REGENERABLE = re.compile(
    r"node_modules|bower_components|site-packages|\.venv|\.pnpm-store|.+\.egg-info|\.eggs|__pycache__|.+\.py[co]"
    r"|\.(pytest|mypy|ruff)_cache|\.tox|\.nox|\.hypothesis|\.coverage|\.gradle|\.next|\.nuxt|\.turbo|\.parcel-cache"
    r"|\.eslintcache|\.DS_Store|\.nyc_output"
)
# A package or a fixture may also be named `coverage`. So these names count only at the top of the worktree, and only if
# git ignores them.
_COVERAGE_REPORT = re.compile(r"(coverage|htmlcov)/|(coverage\.(xml|json|out)|lcov\.info)$")
# What `python -m venv` and its like put in the folder. What was installed later is in the packages' RECORD files.
_VENV_PARTS = re.compile(
    r"pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG|lib64|(lib|lib64|include)/(python|pypy)[\d.t]+/"
    r"|bin/((de)?activate(_this\.py|\.\w+)?|Activate\.ps1|pydoc\.bat|(python|pypy|pip-?)[\d.t]*)"
)
_CHECK_OUTPUT_RECORD, _GENERATED_RECORD = "triago-check-output", "triago-generated"
_PERSONAL = re.compile(r"(^|/)(\.idea/.+|\.[^/]+\.sw[op]|[^/]+~|\.claude/settings\.local\.json|CLAUDE\.local\.md)$")
_INCLUDED_RECORD = "triago-included"


class Reason(StrEnum):
    """Why a new file is left out. Cards show the value."""

    SECRET = "look like secrets"
    LARGE = "larger than 50 MB"
    REGENERABLE = "dependencies and caches"
    IGNORED = "ignored by .gitignore"
    PERSONAL = "an editor's or agent's own"
    CHECKS = "written by its check"
    COPIED = "copied in by .worktreeinclude"
    GENERATED = "written by the project's commands"


class Exclusions:
    """Decides about the files of one worktree that are not in its last commit."""

    def __init__(self, tree: Worktree, deleted: list[str]) -> None:
        self._tree, self._deleted = tree, deleted
        self._copied, self._by_check = copied(tree), _stamps(tree, _CHECK_OUTPUT_RECORD)
        self._generated = generated(tree)
        self._installed: dict[str, set[str] | None] = {}
        self._regenerable_folders: dict[str, str | None] = {"": None}

    def reason_to_leave_out(
        self, name: str, *, is_ignored: bool = False, is_staged: bool = False
    ) -> tuple[str, Reason] | None:
        """Returns the name to list on the card, which may be a folder's, and the reason. None means commit the file."""
        if name in self._copied:
            return name, Reason.COPIED
        if part := self._regenerable_part(name):
            return part, Reason.REGENERABLE
        if name in self._generated and not is_staged:
            return name, Reason.GENERATED
        if is_ignored:
            return (
                (report[0], Reason.REGENERABLE) if (report := _COVERAGE_REPORT.match(name)) else (name, Reason.IGNORED)
            )
        if name in self._by_check and self._by_check[name] == (self._tree.folder / name).lstat().st_mtime_ns:
            return name, Reason.CHECKS
        if _PERSONAL.search(name):
            return None if name in self._committed else (name, Reason.PERSONAL)
        reason = self._by_content(name)
        return None if reason is None or name in self._committed or self._was_moved(name) else (name, reason)

    def _regenerable_part(self, name: str) -> str | None:
        """The outermost dependency folder or cache on the path `name`. One that is already committed does not count."""
        if name in self._regenerable_folders:
            return self._regenerable_folders[name]
        parent, slash, last = name.removesuffix("/").rpartition("/")
        found = self._regenerable_part(parent + slash)
        if not found and self._is_regenerable(name, last) and name not in self._committed:
            found = name
        if name.endswith("/"):
            self._regenerable_folders[name] = found
        return found

    def _is_regenerable(self, name: str, last: str) -> bool:
        if _REGENERABLE.fullmatch(last):
            return True
        # A virtual environment is judged file by file, since work may lie in its bin/ after `python -m venv .`
        for folder in ["", *folders_of(name)]:
            if (installed := self._installed_in(folder)) is not None:
                return bool(_VENV_PARTS.fullmatch(name.removeprefix(folder))) or name in installed
        return name.endswith("/") and (self._tree.folder / name / "CACHEDIR.TAG").exists()

    def _installed_in(self, folder: str) -> set[str] | None:
        """The files that packages installed in a virtual environment, outside its site-packages.

        None if `folder` is not a virtual environment.
        """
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
        """Whether a new file is a committed file under a new name. Leaving it out would delete it from the branch."""
        gone = {self._committed_files.get(old) for old in self._deleted}
        return bool(gone) and self._tree.git("hash-object", "--", name) in gone

    @cached_property
    def _committed_files(self) -> dict[str, str]:
        """The object id of each file in the last commit, or in the commit that is being merged."""
        git = self._tree.git
        commits = filter(None, map(git.commit_of, ["HEAD", "MERGE_HEAD"]))
        lines = (line.split("\t", 1) for commit in commits for line in git.names("ls-tree", "-r", "-z", commit))
        return {name: details.split()[2] for details, name in lines}

    @cached_property
    def _committed(self) -> set[str]:
        return {*self._committed_files, *all_folders(self._committed_files)}


def folders_of(name: str) -> list[str]:
    """For a/b/c, that is a/ and a/b/."""
    return [name[: position + 1] for position, letter in enumerate(name) if letter == "/"]


def all_folders(names: Iterable[str]) -> set[str]:
    return {folder for name in names for folder in folders_of(name)}


def is_regenerable(name: str) -> bool:
    """Whether a path is in a dependency folder or a cache, judging by its name alone."""
    return any(map(_REGENERABLE.fullmatch, name.split("/")))


def note_check_output(tree: Worktree, names: Iterable[str]) -> None:
    """Records files that the task's check wrote. Commits leave them out, unless someone writes them again."""
    _add_stamps(tree, _CHECK_OUTPUT_RECORD, names)


@contextmanager
def noting_generated(tree: Worktree, *, only_ignored: bool = False) -> Iterator[None]:
    """Records the files that a project's command adds during the block. The command can always write them again.

    Unless someone changes such a file, commits leave it out, and it does not keep the worktree from being freed.
    """

    def untracked(*options: str) -> set[str]:
        return {name for name in tree.git.names("ls-files", "-z", "--others", *options) if not is_regenerable(name)}

    before = untracked() - generated(tree)
    try:
        yield
    finally:
        after = untracked("--ignored", "--exclude-per-directory=.gitignore") if only_ignored else untracked()
        _add_stamps(tree, _GENERATED_RECORD, after - before)


def generated(tree: Worktree) -> set[str]:
    """The files that are still as a project's command wrote them."""
    return {name for name, stamp in _stamps(tree, _GENERATED_RECORD).items() if stamp == _stamp(tree.folder / name)}


def make_way_for(tree: Worktree, commit: str) -> None:
    """Deletes the generated files that merging `commit` would overwrite, such as a lock file that it tracks."""
    if names := generated(tree):
        for name in names.intersection(tree.git.changed_between(tree.head(), commit, "--diff-filter=A")):
            if is_unlinked((path := tree.folder / name).parent):
                path.unlink()


def unwanted_among(tree: Worktree, committed: list[str]) -> set[str]:
    """The files in `committed` that Triago would have left out, as secrets, dependencies or too large."""
    found = set(filter(has_secret_name, committed))
    found.update(next(filter(is_regenerable, [*folders_of(name), name])) for name in committed if is_regenerable(name))
    return found.union(name for name in committed if _is_large(tree, name))


def copy_in(tree: Worktree) -> None:
    """Copies the ignored files that `.worktreeinclude` names from the main checkout into the worktree.

    The list is read from the main checkout too, so that a worker's edit of it has no effect.
    """
    git, source = tree.repository.git, tree.repository.path
    if not (named := named_by_worktreeinclude(git, source)):
        return
    ignored = set(git.names("ls-files", "-z", "--others", "--ignored", "--exclude-standard"))
    names = [name for name in named if name in ignored and (source / name).is_file() and _is_free(tree, name)]
    # Record the names before copying. Otherwise a kill could leave an unrecorded copy, which would be committed.
    tree.record(_INCLUDED_RECORD).write_bytes(os.fsencode(nul_joined({*copied(tree), *names})))
    for name in names:
        (tree.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, tree.folder / name)


def named_by_worktreeinclude(git: Git, top: Path) -> list[str]:
    """The untracked files of the checkout at `top` that its `.worktreeinclude` names."""
    if not (patterns := top / ".worktreeinclude").is_file():
        return []
    # The patterns are passed one by one, since git's --exclude-from would keep the spaces around them.
    lines = map(str.strip, patterns.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    wanted = [as_utf8(f"--exclude={line}") for line in lines if line and not line.startswith("#")]
    return git.names("ls-files", "-z", "--others", "--ignored", *wanted) if wanted else []


def copied(tree: Worktree) -> set[str]:
    with suppress(FileNotFoundError):
        return set(os.fsdecode(tree.record(_INCLUDED_RECORD).read_bytes()).split("\0")[:-1])
    return set()


def is_same_as_source(tree: Worktree, name: str) -> bool:
    with suppress(OSError):
        return filecmp.cmp(tree.repository.path / name, tree.folder / name, shallow=False)
    return False


def has_secret_name(name: str) -> bool:
    last = PurePosixPath(name).name
    return bool(SECRET_FILE.fullmatch(last)) and not _TEMPLATE.search(last)


def _holds_private_key(path: Path) -> bool:
    """Whether the file is a private key or a service account's JSON. Source code that quotes a key is neither."""
    with path.open("rb") as file:
        return bool(_PRIVATE_KEY.match(file.read(2000)))


def _stamps(tree: Worktree, record: str) -> dict[str, int]:
    path = tree.record(record)
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _add_stamps(tree: Worktree, record: str, names: Iterable[str]) -> None:
    stamps = {name: stamp for name in names if (stamp := _stamp(tree.folder / name)) is not None}
    (draft := tree.record(f"{record}.new")).write_text(json.dumps(_stamps(tree, record) | stamps))
    draft.rename(tree.record(record))


def _stamp(path: Path) -> int | None:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else None


def _is_large(tree: Worktree, name: str) -> bool:
    path = tree.folder / name
    if path.is_symlink() or not path.is_file() or path.stat().st_size <= _LARGE_BYTES:
        return False
    return not (has_lfs() and tree.git.attribute("filter", [name])[name] == "lfs")


def _is_free(tree: Worktree, name: str) -> bool:
    """Whether `name` is unused, with no symbolic link on its path. A link could lead out of the worktree."""
    target = tree.folder / name
    return not os.path.lexists(target) and target.resolve() == target
