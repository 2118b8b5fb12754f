"""The tracked files of a task's repository: at a worktree's base commit, or in a `dir:` folder as they are now."""

import math
import os
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.credentials import SECRET_FILE
from orchestrator.domain.landing import Workspace
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Task
from orchestrator.secrecy.gate import SHAPES_ONLY, Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.git import NO_TRANSPORT, Git
from orchestrator.workspaces.locating import lookup
from orchestrator.workspaces.sandboxed import open_unlinked

_LARGEST_READ = 1_000_000
_BATCH_BYTES = 8_000_000
_BINARY_SAMPLE = 8000


class TrackedFiles(ABC):
    """Any method may raise WorkspaceError."""

    # Names the repository or folder, whatever the commit.
    origin: str
    # None for a folder, which is read as it is.
    commit: str | None = None

    def __init__(self, git: Git) -> None:
        self._git = git

    @property
    @abstractmethod
    def entries(self) -> dict[str, str | None]:
        """Every tracked path, with a version that changes when its content does.

        The version is None for what is never read: a submodule, or a symbolic link, which could lead to any file.
        """

    @abstractmethod
    def _contents(self, paths: Sequence[str], largest: int) -> Iterator[tuple[str, bytes]]: ...

    @cached_property
    def shown(self) -> dict[str, str | None]:
        """The entries that a model may be told of: all but the ignored, and those that are named like secrets."""
        ignored = self._ignored()
        secret = set(filter(SECRET_FILE.fullmatch, {part for path in self.entries for part in path.split("/")}))
        return {
            path: version
            for path, version in self.entries.items()
            if path not in ignored and secret.isdisjoint(path.split("/"))
        }

    @cached_property
    def readable(self) -> dict[str, str]:
        return {path: version for path, version in self.shown.items() if version}

    def texts(
        self, paths: Sequence[str], gate: Gate = SHAPES_ONLY, largest: int = _LARGEST_READ
    ) -> Iterator[tuple[str, str | None]]:
        """Each readable file's text, with its secrets masked, or None if it is binary.

        A file that is over `largest` bytes, or cannot be read, is passed over.
        """
        for path, content in self._contents([path for path in paths if path in self.readable], largest):
            is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
            if not is_wide and b"\0" in content[:_BINARY_SAMPLE]:
                yield path, None
            else:
                text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
                yield path, gate.mask(text.replace("\0", "").replace("\r\n", "\n"), path)

    def marked_foreign(self, paths: Sequence[str]) -> set[str]:
        """The paths that .gitattributes marks as generated or vendored."""
        return {
            path
            for attribute in ("linguist-generated", "linguist-vendored")
            for path, value in self._git.attribute(attribute, paths).items()
            if value in ("set", "true")
        }

    def _ignored(self, *options: str) -> set[str]:
        listed = self._git.ask("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *options)
        return set((listed or "").split("\0"))


class _InCommit(TrackedFiles):
    def __init__(self, repository: str, commit: str) -> None:
        # A partial clone would otherwise download each file that it lacks.
        super().__init__(Git.at(Path(repository)).with_variables(GIT_NO_LAZY_FETCH="1"))
        self.origin, self.commit = repository, commit

    @cached_property
    def entries(self) -> dict[str, str | None]:
        lines = (line.split("\t", 1) for line in self._git.names("ls-tree", "-r", "-z", str(self.commit)))
        return {path: details.split()[2] if details.startswith("100") else None for details, path in lines}

    def _ignored(self, *options: str) -> set[str]:
        return super()._ignored(f"--with-tree={self.commit}", *options)

    def _contents(self, paths: Sequence[str], largest: int) -> Iterator[tuple[str, bytes]]:
        by_blob: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            by_blob[str(self.entries[path])].append(path)
        return ((path, content) for blob, content in objects(self._git, by_blob, largest) for path in by_blob[blob])


class _InFolder(TrackedFiles):
    def __init__(self, folder: str) -> None:
        super().__init__(Git(Path(os.path.realpath(folder)), NO_TRANSPORT))
        self.origin = f"dir:{self._git.folder}"

    @cached_property
    def entries(self) -> dict[str, str | None]:
        paths, top = self._git.names("ls-files", "-z"), self._git.folder
        # A folder may have been replaced by a link since git last looked.
        real = {
            one for one in {path.rpartition("/")[0] for path in paths} if os.path.realpath(top / one) == str(top / one)
        }
        found: dict[str, str | None] = {}
        for path in paths:
            with suppress(OSError):
                facts = os.lstat(f"{top}/{path}")
                is_plain = stat.S_ISREG(facts.st_mode) and path.rpartition("/")[0] in real
                found[path] = f"{facts.st_size}:{facts.st_mtime_ns}:{facts.st_ctime_ns}" if is_plain else None
        return found

    def _contents(self, paths: Sequence[str], largest: int) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            with suppress(OSError), open_unlinked(self._git.folder / path) as file:
                if len(content := file.read(largest + 1)) <= largest:
                    yield path, content


def objects(git: Git, ids: Collection[str], largest: float = math.inf) -> Iterator[tuple[str, bytes]]:
    """The content of each object that git has and that is not over `largest` bytes. Few are in memory at once."""
    if not ids:
        return
    answers = git("cat-file", "--batch-check=%(objectsize)", stdin="\n".join([*ids, ""])).split("\n")
    sizes = {one: int(size) for one, size in zip(ids, answers, strict=True) if size.isdigit()}
    total, batch_of = 0, {}
    for one, size in sizes.items():
        if size <= largest:
            batch_of[one] = (total := total + size) // _BATCH_BYTES
    for _, grouped in groupby(batch_of, batch_of.get):
        batch, end = list(grouped), -1
        output = os.fsencode(git("cat-file", "--batch", stdin="\n".join([*batch, ""])))
        for one in batch:
            # Each object comes after a line about it, and before a newline.
            start = output.index(b"\n", end + 1) + 1
            yield one, output[start : (end := start + sizes[one])]


def tracked_at(task: Task, base: Workspace | None) -> TrackedFiles | None:
    """The files at a worktree task's `base`, or in the folder of a `dir:` task."""
    if base:
        return _InCommit(str(base.repository), str(base.base_commit))
    return _InFolder(task.workspace_path) if task.workspace_kind == "dir" and task.workspace_path else None


def tracked_for(board: Board, store: Store, task: Task) -> TrackedFiles | None:
    """The files that the task starts from, or would if it started now. This writes nothing."""
    if task.workspace_kind != "worktree":
        return tracked_at(task, None)
    try:
        workspace = lookup(board, store, task)
        if not (workspace.state and workspace.repository):
            return None
        commit = workspace.base_commit
        if not commit and (root := store.parts.root(task.id)):
            shared = store.workspaces.of(root.id)
            if (shared.repository, shared.base_branch) == (workspace.repository, workspace.base_branch):
                commit = shared.base_commit
        commit = commit or Git.at(Path(workspace.repository)).tip_of(str(workspace.base_branch))
    except WorkspaceError:
        return None
    return _InCommit(workspace.repository, commit) if commit else None
