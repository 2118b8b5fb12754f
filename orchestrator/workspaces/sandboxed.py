"""A folder that holds a sandboxed agent's work: the policy for git there, and touching its files from outside.

Through its attributes, its submodules and the links in its `.git`, such a folder could make git run, read or write
anything. So git runs in the agent's sandbox, and Triago's own code follows no link there.
"""

import errno
import os
import shutil
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO
from uuid import uuid4

from orchestrator.sandbox.policy import Policy

_POLICY_FILE = "policy.json"


def save_policy(state: Path, policy: Policy | None) -> None:
    """`state` holds Triago's files for the folder. The policy holds for every process, until another is saved."""
    if policy is None:
        (state / _POLICY_FILE).unlink(missing_ok=True)
    elif policy != saved_policy(state):
        state.mkdir(parents=True, exist_ok=True)
        write_unlinked(state.resolve() / _POLICY_FILE, policy.dumps().encode())


def saved_policy(state: Path) -> Policy | None:
    try:
        return _parsed((state / _POLICY_FILE).read_text())
    except FileNotFoundError:
        return None


_parsed = lru_cache(maxsize=16)(Policy.loads)


def is_unlinked(path: Path) -> bool:
    return os.path.realpath(path) == str(path)


def open_unlinked(path: Path) -> IO[bytes]:
    """Opens a plain file to read. Raises OSError if a link leads to it."""
    return os.fdopen(_opened(path, stat.S_IFREG), "rb")


def write_unlinked(path: Path, content: bytes) -> None:
    """Replaces whatever is at `path`, a link too. Raises OSError if a link leads to its folder."""
    folder, draft = _opened(path.parent, stat.S_IFDIR), f"{path.name}.{uuid4().hex}"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)
        os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(folder)


def remove_temporary(folder: Path) -> None:
    """Also removes the read-only folders that tools such as Go leave, which only root could delete as they are."""
    with suppress(OSError):
        for _, names, _, above in os.fwalk(folder):
            for name in names:
                # Linux refuses this for a link, with one of these errors.
                with suppress(OSError, NotImplementedError, ValueError):
                    os.chmod(name, 0o700, dir_fd=above, follow_symlinks=False)
    shutil.rmtree(folder, ignore_errors=True)


def _opened(path: Path, kind: int) -> int:
    """Opens each part of the path in turn, since a living agent could swap one for a link after any check."""
    # O_PATH needs no right to list a folder. A pipe would wait for a writer without O_NONBLOCK.
    passing, descriptor = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY, os.open("/", os.O_RDONLY)
    for left, part in zip(range(len(path.parts) - 2, -1, -1), path.parts[1:], strict=True):
        try:
            flags = (passing if left else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK
            inner = os.open(part, flags, dir_fd=descriptor)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            os.close(descriptor)
        descriptor = inner
    if stat.S_IFMT(os.fstat(descriptor).st_mode) != kind:
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is the wrong kind of file", str(path))
    return descriptor
