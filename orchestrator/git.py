"""The git commands that workspaces and the repository digest need."""

import os
import re
import subprocess
from pathlib import Path

from orchestrator.credentials import SECRET_NAME
from orchestrator.errors import TriagoError

_TIMEOUT_SECONDS = 120
# Our commits are bookkeeping: they need no identity, signature or hook of the user's.
_AS_TRIAGO = ("user.name=Triago", "user.email=triago@localhost", "commit.gpgsign=false", f"core.hooksPath={os.devnull}")
# If we were started from a hook, its variables point at another repository.
_ANOTHER_REPOSITORYS = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE)")


class WorkspaceError(TriagoError):
    pass


def _is_withheld(name: str) -> bool:
    """A repository's hooks get no keys."""
    return bool(_ANOTHER_REPOSITORYS.fullmatch(name) if name.startswith("GIT_") else SECRET_NAME.search(name))


def git(folder: Path, *words: str, as_triago: bool = False) -> str:
    settings = [word for setting in _AS_TRIAGO * as_triago for word in ("-c", setting)]
    environment = {name: value for name, value in os.environ.items() if not _is_withheld(name)}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *settings, *words],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise WorkspaceError(f"cannot run git: {error}") from None
    if done.returncode:
        raise WorkspaceError(f"git {words[0]} failed in {folder}: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout.strip()


def succeeds(folder: Path, *words: str) -> bool:
    try:
        git(folder, *words)
    except WorkspaceError:
        return False
    return True


def has_branch(repository: Path, branch: str) -> bool:
    return succeeds(repository, "show-ref", "--verify", "--quiet", f"refs/heads/{branch}")


def add_worktree(repository: Path, path: Path, branch: str, start: str) -> None:
    git(repository, "check-ref-format", "--branch", branch)
    # --force only takes over our own path, if its folder was deleted by hand.
    force = ["--force"] * (f"worktree {path}\n" in git(repository, "worktree", "list", "--porcelain") + "\n")
    target = [str(path), branch] if has_branch(repository, branch) else ["-b", branch, str(path), start]
    git(repository, "worktree", "add", *force, *target)


def commit_leftovers(worktree: Path, message: str) -> None:
    if conflicted := git(worktree, "diff", "--name-only", "--diff-filter=U"):
        raise WorkspaceError(
            f"a prerequisite left conflicts unresolved in {worktree}: {', '.join(conflicted.splitlines())}"
        )
    if git(worktree, "status", "--porcelain"):
        git(worktree, "add", "--all")
        git(worktree, "commit", "--message", message, as_triago=True)


def merge(worktree: Path, branch: str) -> bool:
    """False if it does not go cleanly, in which case the worktree is as it was."""
    if succeeds(worktree, "rev-parse", "--verify", "--quiet", "MERGE_HEAD"):
        # A merge that an earlier worker began is not ours to abort.
        return False
    try:
        git(
            worktree,
            "merge",
            "--no-edit",
            "--ff",
            f"refs/heads/{branch}" if has_branch(worktree, branch) else branch,
            as_triago=True,
        )
    except WorkspaceError:
        succeeds(worktree, "merge", "--abort")
        return False
    return True
