"""What the commands of one run may read, write and reach. `runs/confinement.py` works it out."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator.domain.records import frozen

Access = Literal["write", "read", "hidden"]

# Where each tool keeps its cache, under the project's. A cache that is shared with the person holds code that they
# would later run unconfined.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "PIP_CACHE_DIR": "pip",
    "POETRY_CACHE_DIR": "pypoetry",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm-store",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "CARGO_HOME": "cargo",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
}
# These lead to services that act as the person.
SERVICE_VARIABLES = ("SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "TMUX")


@frozen
class Policy:
    """A path has the access of the nearest listed path above it. With none, it can be read and not written.

    Every path is absolute, and has no link in it.
    """

    writable: tuple[Path, ...]
    # Read-only, although it lies in a hidden folder or a writable one.
    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    # These two are writable too.
    temporary: Path
    caches: Path
    # None is the whole network. Otherwise there is only the sandbox's own loopback, and these hosts.
    hosts: tuple[str, ...] | None = None
    # The Unix sockets outside to which a command may connect.
    sockets: tuple[Path, ...] = ()
    # The folders on the person's PATH that lie in the task's folder. They are on PATH only inside the sandbox.
    programs: tuple[Path, ...] = ()
    # The hidden folders that hold only the folders and attachments of tasks, perhaps thousands.
    shelves: tuple[Path, ...] = ()

    @cached_property
    def paths(self) -> dict[Path, Access]:
        """Every listed path, after those above it. One that is listed twice has the lesser access."""
        listed: dict[Path, Access] = dict.fromkeys((*self.writable, self.temporary, self.caches), "write")
        listed |= dict.fromkeys((*self.readable, *self.sockets), "read")
        listed |= dict.fromkeys(self.hidden, "hidden")
        # What lies in a hidden folder needs no entry to hide it.
        return {
            path: access
            for path, access in sorted(listed.items())
            if access != "hidden" or _nearest(listed, path.parent) != "hidden"
        }

    def access_to(self, path: Path) -> Access:
        return _nearest(self.paths, Path(os.path.realpath(path)))

    def hidden_around(self, opened: Collection[Path]) -> list[Path]:
        """The hidden paths, for rules that cannot open part of a hidden folder.

        A folder above one of `opened` gives way to the other entries that it has now. A shelf is left open.
        """
        leading = {above for path in opened for above in (path, *path.parents)}
        found, pending = set[Path](), list(self.hidden)
        while pending:
            if (path := pending.pop()) not in leading:
                found.add(path)
            elif path not in (*opened, *self.shelves):
                with suppress(OSError):
                    pending += [child for child in path.iterdir() if not child.is_symlink()]
        return sorted(path for path in found if found.isdisjoint(path.parents))

    @property
    def variables(self) -> dict[str, str]:
        """These send each tool to a folder that it can write."""
        folders = {name: str(self.caches / folder) for name, folder in _CACHES.items()}
        # A hard link cannot cross from one mount to another, and uv would warn of that at every install.
        return folders | {"TMPDIR": str(self.temporary), "UV_LINK_MODE": "copy"}

    def environment(self, outside: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in outside.items() if name not in SERVICE_VARIABLES}
        # npm reads its variables in either case.
        kept.pop("NPM_CONFIG_CACHE", None)
        entries = kept.get("PATH", os.defpath).split(os.pathsep)
        kept["PATH"] = os.pathsep.join([*(str(one) for one in self.programs if str(one) not in entries), *entries])
        # Playwright's browsers are an installation, although they lie among the person's caches.
        browsers = Path(kept.get("XDG_CACHE_HOME") or Path(kept.get("HOME", "/"), ".cache"), "ms-playwright")
        return ({"PLAYWRIGHT_BROWSERS_PATH": str(browsers)} if browsers.is_dir() else {}) | kept | self.variables

    def dumps(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def loads(cls, text: str) -> "Policy":
        fields = json.loads(text)
        hosts, temporary, caches = map(fields.pop, ("hosts", "temporary", "caches"))
        return cls(
            temporary=Path(temporary),
            caches=Path(caches),
            hosts=None if hosts is None else tuple(hosts),
            **{name: tuple(map(Path, paths)) for name, paths in fields.items()},
        )


def programs_in(folder: Path, environ: Mapping[str, str]) -> list[Path]:
    """The folders on PATH in which an agent could leave a `git` or a `node`."""
    # Whoever gives an agent their whole home folder has all their programs there.
    if Path(os.path.realpath(environ.get("HOME", "/"))).is_relative_to(folder := Path(os.path.realpath(folder))):
        return []
    entries = [Path(entry) for entry in environ.get("PATH", "").split(os.pathsep) if entry.startswith("/")]
    return [one for one in entries if any(Path(os.path.realpath(up)) == folder for up in (one, *one.parents))]


def outside(environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The environment for a program that stays outside the sandbox. Its PATH leads to nothing in the task's folder."""
    theirs, entries = programs_in(folder, environ), environ.get("PATH", os.defpath).split(os.pathsep)
    kept = [entry for entry in entries if entry.startswith("/") and Path(entry) not in theirs]
    return {**environ, "PATH": os.pathsep.join(kept)}


def _nearest(listed: Mapping[Path, Access], path: Path) -> Access:
    return next((listed[above] for above in (path, *path.parents) if above in listed), "read")
