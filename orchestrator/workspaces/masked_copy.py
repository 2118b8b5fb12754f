"""A copy of a repository's tracked files that a model may read: plain text files only, with their secrets masked.

A copy is named by what it holds, so the cards of one commit share it. It never changes once it has its name. The copy
of a later commit links to its unchanged files, and masks only the others.
"""

import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from orchestrator.domain.problem import WorkspaceError
from orchestrator.home import Home
from orchestrator.secrecy.gate import Gate
from orchestrator.workspaces.tracked import TrackedFiles

MOST_FILES = 20_000
_FILES, _VERSIONS = "files", "versions.json"
# Longer than any card is planned for.
_UNUSED_SECONDS = 24 * 3600
_FILES_BETWEEN_SIGNS_OF_LIFE = 200
# Cards that are planned together wait for one copy.
_copying = threading.Lock()


def masked_copy(home: Home, tracked: TrackedFiles, gate: Gate, keep_alive: Callable[[], None]) -> Path:
    """The folder of the copy, or WorkspaceError. `keep_alive` is called now and then while it is being made."""
    # Git's own commands make no such path, but a commit can hold one.
    versions = {
        path: version
        for path, version in tracked.readable.items()
        if {"", "..", ".git"}.isdisjoint(path.casefold().split("/"))
    }
    if len(versions) > MOST_FILES:
        raise WorkspaceError(f"the repository has {len(versions):,} files, and the limit is {MOST_FILES:,}")
    # Slow to import, and `gc` does not need it.
    from importlib import metadata

    # A copy is of no use once another secret is known, or the rules for spotting one may have changed.
    family = _digest([tracked.origin, gate.fingerprint, metadata.version("triago")])
    copy = _folder(home) / f"{family}-{_digest(versions)}"
    while not _copying.acquire(timeout=10):
        keep_alive()
    try:
        if not copy.exists():
            earlier = max(copy.parent.glob(f"{family}-*"), key=os.path.getmtime, default=None)
            _make(copy, earlier, versions, tracked, gate, keep_alive)
        os.utime(copy)
        delete_unused_copies(home)
    except OSError as error:
        raise WorkspaceError(f"it could not be copied: {error.strerror}") from None
    finally:
        _copying.release()
    return copy / _FILES


def delete_unused_copies(home: Home) -> None:
    """This also takes what a killed process left half made."""
    for copy in _folder(home).glob("*"):
        with suppress(OSError):
            if copy.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                # A copy that has lost some of its files must not keep its name.
                shutil.rmtree(copy.rename(copy.with_name(f"unused-{copy.name[-40:]}")))


def _folder(home: Home) -> Path:
    return home.state_folder / "code-copies"


def _digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:16]


def _make(
    copy: Path,
    earlier: Path | None,
    versions: dict[str, str],
    tracked: TrackedFiles,
    gate: Gate,
    keep_alive: Callable[[], None],
) -> None:
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=copy.parent, ignore_cleanup_errors=True) as scratch:
        new = Path(scratch, "copy")
        for folder in {"", *(path.rpartition("/")[0] for path in versions)}:
            (new / _FILES / folder).mkdir(parents=True, exist_ok=True)
        linked = _link_unchanged(earlier, new, versions) if earlier else set()
        for number, (path, text) in enumerate(tracked.texts([one for one in versions if one not in linked], gate), 1):
            if text is not None:
                # Where letter case does not count, two paths may be one file, which may be an earlier copy's too.
                with suppress(FileExistsError), (new / _FILES / path).open("x", encoding="utf-8") as file:
                    file.write(text)
            if number % _FILES_BETWEEN_SIGNS_OF_LIFE == 0:
                keep_alive()
        (new / _VERSIONS).write_text(json.dumps(versions))
        try:
            new.rename(copy)
        except OSError:
            # Another process may have made the same copy meanwhile.
            if not copy.exists():
                raise


def _link_unchanged(earlier: Path, new: Path, versions: dict[str, str]) -> set[str]:
    """Returns the paths that it could link."""
    linked = set()
    with suppress(OSError, ValueError):
        for path, _ in json.loads((earlier / _VERSIONS).read_text()).items() & versions.items():
            with suppress(OSError):
                os.link(f"{earlier}/{_FILES}/{path}", f"{new}/{_FILES}/{path}")
                linked.add(path)
    return linked
