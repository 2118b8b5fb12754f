"""A person's repository, and a task's folder in relation to it. Nothing here knows of the board.

A folder that Triago makes is a repository of its own: see `own_repository`. One that Hermes or an older Triago made
is a linked worktree, which shares the person's branches and stash.
"""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.domain.problem import WorkspaceError
from orchestrator.home import LENDER_FILE
from orchestrator.locks import is_held, locked, poll
from orchestrator.sandbox.policy import Policy
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.sandboxed import is_unlinked, saved_policy

# For each folder, a ref here is at the commit on which it and the person's repository last agreed.
FETCHED = "refs/triago/fetched/"
_LOCK_WAIT_SECONDS = 1800
# How long to wait for git's own locks to go. An editor's `git status` locks the index for a moment.
_GIT_LOCK_WAIT_SECONDS = 1
# The folders named `.git` that git has accepted as repositories in this process.
_opened: set[Path] = set()


@dataclass(frozen=True)
class Repository:
    # The main checkout, or the repository itself if it is bare.
    path: Path
    # Triago's folder for what it keeps about repositories, such as the locks by which its processes take turns.
    state: Path
    # While it is off, the folders' saved policies are kept and not used.
    is_sandbox_on: Callable[[], bool] = field(default=lambda: True, compare=False)

    @cached_property
    def git(self) -> Git:
        return Git.at(self.path.resolve())

    @cached_property
    def git_dir(self) -> Path:
        if (usual := self.git.folder / ".git") in _opened and (usual / "HEAD").exists():
            return usual
        try:
            found = Path(self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))
        except WorkspaceError as error:
            moved = f"If it has moved, make a link to it: ln -s NEW_PLACE {self.path}"
            cause = str(error) if self.path.exists() else f"{self.path} is not there. {moved}"
            raise WorkspaceError(f"its repository cannot be opened: {cause}") from None
        _opened.add(found)
        return found

    def is_same_as(self, other: "Repository") -> bool:
        with suppress(WorkspaceError):
            return self.path == other.path or self.git_dir == other.git_dir
        return False

    @contextmanager
    def scratch(self) -> Iterator[Git]:
        """A Git whose new objects are thrown away, so that a question leaves nothing in the repository."""
        with TemporaryDirectory() as objects:
            borrow_objects(Path(objects), self)
            yield self.git.with_variables(GIT_OBJECT_DIRECTORY=objects)

    def checkouts(self) -> dict[str, list[Path]]:
        """The folders in which each branch is checked out."""
        found: dict[str, list[Path]] = {}
        for entry in self.git("worktree", "list", "--porcelain", "-z").split("\0\0"):
            facts = dict(line.partition(" ")[::2] for line in entry.split("\0"))
            if "branch" in facts and (folder := Path(facts["worktree"])).exists():
                found.setdefault(facts["branch"].removeprefix("refs/heads/"), []).append(folder)
        return found

    def checkouts_of(self, branch: str) -> list[Path]:
        return self.checkouts().get(branch, [])

    def worktree_at(self, folder: Path, branch: str) -> "Worktree | None":
        """The linked worktree at `folder`, if any.

        The repository's records are read, since a worker may have damaged `.git`.
        """
        records, link = self.git_dir / "worktrees", Path(os.path.realpath(folder), ".git")
        for git_dir in chain([records / folder.name], records.glob("*")):
            with suppress(OSError):
                recorded = os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
                if Path(os.path.normpath(git_dir / recorded)) == link:
                    return Worktree(self, link.parent, git_dir, branch)
        return None

    def lock(self, purpose: str) -> AbstractContextManager[None]:
        return exclusive_lock(self.state / f"{digest(self.git_dir)}.{purpose}.lock", self.path)


@dataclass(frozen=True)
class Worktree:
    """A task's folder. This class is for a linked worktree, and OwnRepository overrides what differs."""

    repository: Repository
    folder: Path
    # Has the folder's index, HEAD and submodules.
    git_dir: Path
    # The task's branch. A worker may have switched the folder to another.
    branch: str
    # True while the folder has only the person's own files, so that git needs no sandbox there.
    is_persons: bool = False

    @property
    def shares_refs(self) -> bool:
        return True

    @cached_property
    def git(self) -> Git:
        located = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.folder)}
        # A file system without an executable bit shows every file as executable, even git's own HEAD.
        has_modes = not (self.git_dir / "HEAD").stat().st_mode & stat.S_IXUSR
        return Git(self.folder, located, {"core.fileMode": str(has_modes).lower()}, self.policy)

    def policy(self) -> Policy | None:
        """The sandbox for git, if the folder holds a sandboxed agent's work."""
        if self.is_persons or not (policy := saved_policy(self.state)) or not self.repository.is_sandbox_on():
            return None
        # git writes any file that a merge brings, also one that the agent itself may only read.
        inputs = [path for path in policy.readable if not path.is_relative_to(self.folder)]
        lender = self.repository.git_dir.resolve()
        own = lender if self.shares_refs else self.git_dir
        kept = [own / name for name in ("config", "hooks", "commondir", LENDER_FILE)]
        given = [] if self.shares_refs else [lender, self.state.resolve()]
        # It gets none of the listed hosts, since letting them through takes a second sandbox program.
        hosts = policy.hosts and ()
        return replace(policy, writable=(*policy.writable, own), readable=(*inputs, *kept, *given), hosts=hosts)

    def record(self, name: str) -> Path:
        """A file in which Triago notes something about the folder's files."""
        return self.git_dir / name

    @cached_property
    def key(self) -> str:
        return folder_key(self.folder)

    @property
    def state(self) -> Path:
        """Triago's files for this folder, which are out of the worker's hands."""
        return self.repository.state / self.key

    def lock(self) -> AbstractContextManager[None]:
        """Locks the folder, so that only one Triago process changes it at a time."""
        return exclusive_lock(self.state / "turn.lock", self.folder)

    def is_locked(self) -> bool:
        return is_held(self.state / "turn.lock")

    def head(self) -> str:
        if (commit := self.git.commit_of("HEAD")) is None:
            raise WorkspaceError(f"the folder is on a branch with no commit. Switch back to {self.branch}")
        return commit

    def tip(self) -> str | None:
        """Where the task's branch is in the folder."""
        return self.git.tip_of(self.branch)

    def current_branch(self) -> str | None:
        return self.git.current_branch()

    def merging(self) -> str | None:
        """The commit of a merge that is not concluded."""
        return self.git.commit_of("MERGE_HEAD") if os.path.lexists(self.git_dir / "MERGE_HEAD") else None

    def lent(self, refs: Mapping[str, str]) -> list[str]:
        """The commits and tags that the folder has from elsewhere, and so are not its worker's. `refs` are all its."""
        theirs = (name for name in refs if name.startswith(("refs/heads/", "refs/remotes/", "refs/tags/")))
        return [refs[name] for name in theirs if name != f"refs/heads/{self.branch}"]

    def lend(self, *commits: str) -> None:
        """Brings the folder's view of the person's refs up to date. A linked worktree shares them."""

    def hand_over(self, commit: str) -> None:
        """Copies a commit's objects to the person's repository. A linked worktree writes them there itself."""

    def mend_git(self) -> None:
        """Puts back a `.git` that was deleted. Without it, a worker's git would find an enclosing repository."""
        if not os.path.lexists(link := self.folder / ".git"):
            link.write_bytes(b"gitdir: " + bytes(self.git_dir) + b"\n")

    def has_its_git(self) -> bool:
        found = Git.at(self.folder).ask("rev-parse", "--absolute-git-dir")
        return found is not None and Path(found).samefile(self.git_dir)

    def lingering_locks(self) -> list[Path]:
        """git's lock files on the index, HEAD and branch that are still there after a short wait."""
        return [] if poll(lambda: not self._locks(), _GIT_LOCK_WAIT_SECONDS, 0.05) else self._locks()

    def clear_stale_locks(self) -> None:
        """Deletes the lock files that a killed git left behind, unless a git is running in the folder."""
        if (found := self._locks()) and not self._is_git_running():
            for lock in found:
                lock.unlink(missing_ok=True)

    def _locks(self) -> list[Path]:
        refs = (self.repository.git_dir if self.shares_refs else self.git_dir) / "refs"
        return [
            lock
            for lock in [*self.git_dir.glob("*.lock"), refs / "heads" / f"{self.branch}.lock"]
            if lock.exists() and (self.shares_refs or is_unlinked(lock.parent))
        ]

    def _is_git_running(self) -> bool:
        import psutil

        return any(
            process.info["name"] == "git" and Path(process.info["cwd"] or "/").is_relative_to(self.folder)
            for process in psutil.process_iter(["name", "cwd"])
        )


def digest(path: Path) -> str:
    return sha256(bytes(path)).hexdigest()[:16]


def folder_key(folder: Path) -> str:
    """Names a task's folder in refs and in Triago's own files."""
    return digest(Path(os.path.realpath(folder)))


def borrow_objects(objects: Path, lender: Repository) -> None:
    (objects / "info").mkdir(parents=True, exist_ok=True)
    (objects / "info/alternates").write_bytes(bytes(lender.git_dir / "objects") + b"\n")


@contextmanager
def exclusive_lock(lock: Path, subject: Path) -> Iterator[None]:
    with locked(lock, wait=_LOCK_WAIT_SECONDS) as acquired:
        if not acquired:
            raise WorkspaceError(f"another process of Triago's has been busy in {subject} for {_LOCK_WAIT_SECONDS} s")
        yield
