"""Which files a person has changed in a task's folder, found by comparing two snapshots of it. Nothing here writes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from itertools import islice
from pathlib import Path

from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.exclusions import is_regenerable
from orchestrator.workspaces.git import printable
from orchestrator.workspaces.worktree import Worktree

# A snapshot is stored on the board, and a `dir:` workspace may be of any size.
_MOST_FILES = 5000


@frozen
class _Snapshot:
    # The commit that a worktree is at. None for any other folder.
    head: str | None
    # The size and time of each file that this commit does not account for. Empty for one that is deleted.
    stamps: dict[str, str]


def snapshot(folder: Path, tree: Worktree | None) -> str | None:
    """Text to give to `edited_since` later. None if the folder is too large, or cannot be read."""
    taken = _take(folder, tree)
    return json.dumps(astuple(taken)) if taken else None


def edited_since(stored: str | None, folder: Path, tree: Worktree | None) -> list[str] | None:
    """The names of the files that were added, changed or deleted, committed or not. None if that cannot be told."""
    with suppress(WorkspaceError, ValueError, TypeError):
        if stored and (now := _take(folder, tree)):
            then = _Snapshot(*json.loads(stored))
            committed = tree.git.changed_between(then.head, now.head) if tree and then.head and now.head else []
            names = {*then.stamps, *now.stamps, *committed}
            return sorted(printable(name) for name in names if then.stamps.get(name) != _stamp(folder / name))
    return None


def _take(folder: Path, tree: Worktree | None) -> _Snapshot | None:
    with suppress(WorkspaceError, OSError):
        if tree is None:
            names = list(islice(_files_in(folder), _MOST_FILES + 1))
        elif tree.has_its_git():
            names = list(survey(tree).uncommitted)
        else:
            return None
        if len(names) <= _MOST_FILES:
            return _Snapshot(tree.head() if tree else None, {name: _stamp(folder / name) for name in names})
    return None


def _files_in(folder: Path, inside: str = "") -> Iterator[str]:
    with os.scandir(folder / inside) as entries:
        for entry in (one for one in entries if one.name != ".git" and not is_regenerable(one.name)):
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(folder, f"{inside}{entry.name}/")
            else:
                yield inside + entry.name


def _stamp(path: Path) -> str:
    with suppress(OSError):
        found = path.lstat()
        return f"{found.st_size} {found.st_mode} {found.st_mtime_ns}"
    return ""
