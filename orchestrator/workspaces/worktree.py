"""A repository and its linked worktrees, as they are on disk. Nothing here knows of tasks."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path

from orchestrator.errors import WorkspaceError
from orchestrator.locks import locked
from orchestrator.workspaces.git import Git

_LOCK_WAIT_SECONDS = 1800
# How long to wait for git's own locks to go. An editor's `git status` locks the index for a moment.
_GIT_LOCK_WAIT_SECONDS = 1


@dataclass(frozen=True)
class Repository:
    # The main checkout, or the repository itself if it is bare.
    path: Path
    # The folder for the lock files by which Triago's processes take turns in a repository.
    locks: Path

    @cached_property
    def git(self) -> Git:
        return Git.at(self.path.resolve())

    @cached_property
    def git_dir(self) -> Path:
        try:
            return Path(self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))
        except WorkspaceError as error:
            moved = f"If it has moved, make a link to it: ln -s NEW_PLACE {self.path}"
            cause = str(error) if self.path.exists() else f"{self.path} is not there. {moved}"
            raise WorkspaceError(f"its repository cannot be opened: {cause}") from None

    def is_same_as(self, other: "Repository") -> bool:
        with suppress(WorkspaceError):
            return self.path == other.path or self.git_dir == other.git_dir
        return False

    def checkouts_of(self, branch: str) -> list[Path]:
        """The folders in which the branch is checked out."""
        with self._lock():
            entries = [entry.split("\n") for entry in self.git("worktree", "list", "--porcelain").split("\n\n")]
        folders = [lines[0].removeprefix("worktree ") for lines in entries if f"branch refs/heads/{branch}" in lines]
        return list(filter(Path.exists, map(Path, folders)))

    def worktree_at(self, folder: Path, branch: str) -> "Worktree | None":
        """The worktree at `folder`, if any.

        The repository's records are read, since a worker may have damaged `.git`.
        """
        records, link = self.git_dir / "worktrees", Path(os.path.realpath(folder), ".git")
        for git_dir in chain([records / folder.name], records.glob("*")):
            with suppress(OSError):
                recorded = os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
                if Path(os.path.normpath(git_dir / recorded)) == link:
                    return Worktree(self, link.parent, git_dir, branch)
        return None

    def add_worktree(self, folder: Path, branch: str) -> "Worktree":
        """Adds a worktree on a branch that is checked out nowhere else.

        The caller checks out the files, so that a slow checkout does not hold the repository's lock.
        """
        with self._lock():
            # Forcing twice replaces the record of a folder that was deleted, or that a kill left half-made.
            self.git("worktree", "add", "--no-checkout", "--force", "--force", str(folder), branch)
        if (tree := self.worktree_at(folder, branch)) is None:
            raise WorkspaceError(f"git did not record the new worktree {folder}")
        return tree

    def forget_worktree(self, folder: Path) -> None:
        """Removes git's record of a worktree whose folder is gone."""
        with self._lock():
            self.git("worktree", "remove", "--force", str(folder))

    def _lock(self) -> AbstractContextManager[None]:
        """Locks the list of worktrees. git fails if it reads that list while another git is adding to it."""
        return exclusive_lock(self.locks / f"{sha256(bytes(self.git_dir)).hexdigest()[:16]}.lock", self.path)


@dataclass(frozen=True)
class Worktree:
    repository: Repository
    folder: Path
    # The worktree's own part of the repository: index, HEAD, submodules, and Triago's marker files.
    git_dir: Path
    # The task's branch. A worker may have switched the worktree to another.
    branch: str

    @cached_property
    def git(self) -> Git:
        located = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.folder)}
        # A file system without an executable bit shows every file as executable, even git's own `gitdir` file.
        has_modes = not (self.git_dir / "gitdir").stat().st_mode & stat.S_IXUSR
        return Git(self.folder, located, {"core.fileMode": str(has_modes).lower()})

    def lock(self) -> AbstractContextManager[None]:
        """Locks the worktree, so that only one Triago process changes it at a time."""
        return exclusive_lock(self.git_dir / "triago-turn", self.folder)

    def head(self) -> str:
        if (commit := self.git.commit_of("HEAD")) is None:
            raise WorkspaceError(f"the folder is on a branch with no commit. Switch back to {self.branch}")
        return commit

    def relink(self) -> None:
        """Puts back a `.git` that was deleted. Without it, a worker's git would find an enclosing repository."""
        if not os.path.lexists(link := self.folder / ".git"):
            link.write_bytes(b"gitdir: " + bytes(self.git_dir) + b"\n")

    def is_linked(self) -> bool:
        found = Git.at(self.folder).ask("rev-parse", "--absolute-git-dir")
        return found is not None and Path(found).samefile(self.git_dir)

    def lingering_locks(self) -> list[Path]:
        """git's lock files on the index, HEAD and branch that are still there after a short wait."""
        deadline = time.monotonic() + _GIT_LOCK_WAIT_SECONDS
        while (found := self._locks()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def clear_stale_locks(self) -> None:
        """Deletes the lock files that a killed git left behind, unless a git is running in the worktree."""
        if (found := self._locks()) and not self._is_git_running():
            for lock in found:
                lock.unlink(missing_ok=True)

    def _locks(self) -> list[Path]:
        on_branch = self.repository.git_dir / "refs" / "heads" / f"{self.branch}.lock"
        return [lock for lock in [*self.git_dir.glob("*.lock"), on_branch] if lock.exists()]

    def _is_git_running(self) -> bool:
        import psutil

        return any(
            process.info["name"] == "git" and Path(process.info["cwd"] or "/").is_relative_to(self.folder)
            for process in psutil.process_iter(["name", "cwd"])
        )


@contextmanager
def exclusive_lock(lock: Path, subject: Path) -> Iterator[None]:
    with locked(lock, wait=_LOCK_WAIT_SECONDS) as acquired:
        if not acquired:
            raise WorkspaceError(f"another process of Triago's has been busy in {subject} for {_LOCK_WAIT_SECONDS} s")
        yield
