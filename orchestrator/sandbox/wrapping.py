"""Turns a command and a policy into a command line of bubblewrap, or of sandbox-runtime.

bubblewrap is one small package, and starts at once. sandbox-runtime does the two things that it cannot: it runs on
macOS, and it lets only listed hosts through.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.domain.problem import ConfigError, Remedy
from orchestrator.sandbox.policy import Policy, outside

INSTALL_RUNTIME = "npm install -g @anthropic-ai/sandbox-runtime"
_IS_LINUX = sys.platform == "linux"
_TMP, _RUN = Path("/tmp"), Path("/run")
# What programs need from /run: the resolver's settings, and on NixOS and Guix the programs themselves.
_NEEDED_IN_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_IN_TMP = re.compile(r"""(?<![\w./-])/tmp/[^/\s:;'"]+""")


def wrapped(
    policy: Policy, argv: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment with which to run `argv` in `folder`, under the policy."""
    inside = policy.environment(variables)
    if _IS_LINUX and not (policy.hosts and can_filter_hosts()):
        # A socket's path may have only 107 bytes, so the temporary folder goes by its shorter name.
        short = {} if _TMP in policy.paths else {"TMPDIR": str(_TMP)}
        return [*_bubblewrap(policy, argv, folder, inside), "--", *argv], inside | short
    # It starts programs of its own outside the sandbox, and the worker's PATH would find those that the agent wrote.
    restored = ["env", f"PATH={inside.get('PATH', os.defpath)}", f"TMPDIR={policy.temporary}", *argv]
    return _runtime(policy, restored, folder), inside | {"PATH": outside(os.environ, folder)["PATH"]}


def can_filter_hosts() -> bool:
    """If not, a policy with hosts reaches none of them."""
    return all(map(_installed, ("srt", "node", *(["socat"] if _IS_LINUX else []))))


def with_sockets_hidden(policy: Policy) -> Policy:
    """On Linux, a socket in a read-only folder still takes connections. So those that are not allowed are hidden."""
    if not _IS_LINUX:
        return policy
    needed = [real for name in _NEEDED_IN_RUN if (real := Path(os.path.realpath(name))).is_relative_to(_RUN)]
    policy = replace(policy, hidden=(*policy.hidden, _RUN), readable=(*policy.readable, *needed))
    others = {one for one in _sockets() if one not in policy.sockets and policy.access_to(one) == "read"}
    return replace(policy, hidden=(*policy.hidden, *sorted(others)))


def _sockets() -> Iterator[Path]:
    names = [os.environ.get("SSH_AUTH_SOCK", "")]
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        names += [line.split(None, 7)[-1] for line in table.split("\n") if line.strip()]
    for name in names:
        with suppress(OSError):
            if name.startswith("/") and Path(name).is_socket():
                yield Path(os.path.realpath(name))


def _bubblewrap(policy: Policy, argv: Sequence[str], folder: Path, variables: Mapping[str, str]) -> list[str]:
    # Without its own processes, a command could read the dispatcher's environment and files through /proc.
    words = [_needed("bwrap", folder), "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    words += [] if policy.hosts is None else ["--unshare-net"]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", str(policy.temporary), str(_TMP)]
    kept = _named_in_tmp(policy, [*argv, *variables.values()])
    # The rest of /tmp is out of sight already.
    shown = replace(policy, readable=(*policy.readable, *kept), hidden=(*policy.hidden, _TMP))
    emptied = []
    for path, access in with_sockets_hidden(policy if _TMP in policy.paths else shown).paths.items():
        if not os.path.exists(path) or (path == _TMP and access == "hidden"):  # noqa: PTH110
            continue
        is_swappable = access != "hidden" and not set(policy.writable).isdisjoint(path.parents)
        if is_swappable and os.path.realpath(path) != str(path):
            # A link has come in its place since the policy was made, and mounting that could open a hidden folder.
            continue
        if access != "hidden":
            words += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
        elif path.is_dir():
            words += ["--tmpfs", str(path)]
            emptied.append(path)
        else:
            words += ["--ro-bind", os.devnull, str(path)]
    # Last, because the mounts inside an emptied folder need their mount points made first.
    return [*words, *(word for path in emptied for word in ("--remount-ro", str(path))), "--chdir", str(folder)]


def _named_in_tmp(policy: Policy, texts: Sequence[str]) -> set[Path]:
    """The run's temporary folder takes the place of /tmp. A program or a repository that lies there stays in sight."""
    named = [*texts, *map(str, policy.paths), sys.executable, __file__]
    named += [os.path.realpath(path) for text in texts for path in text.split(os.pathsep) if path.startswith("/")]
    found = {Path(name) for text in named for name in _IN_TMP.findall(text)}
    return {path for path in found - policy.paths.keys() if os.path.realpath(path) == str(path)}


def _runtime(policy: Policy, argv: Sequence[str], folder: Path) -> list[str]:
    paths = with_sockets_hidden(policy).paths
    writable = [path for path, access in paths.items() if access == "write"]
    opened = [path for path, access in paths.items() if access != "hidden"]
    settings = {
        "filesystem": {
            "allowWrite": writable,
            # Here a refusal outranks what is allowed beneath it, so it names only what lies in a writable folder.
            "denyWrite": [
                path
                for path, access in paths.items()
                if access != "write" and path.exists() and any(map(path.is_relative_to, writable))
            ],
            "denyRead": [path for path, access in paths.items() if access == "hidden"],
            "allowRead": opened,
            "allowGitConfig": True,
        },
        "network": {
            "allowedDomains": policy.hosts or [],
            "deniedDomains": [],
            "allowLocalBinding": True,
            "allowUnixSockets": [*policy.sockets, policy.temporary],
            # On Linux it allows all sockets or none.
            "allowAllUnixSockets": _IS_LINUX,
        },
        "allowPty": True,
        # On macOS, Go's programs cannot check a certificate without this.
        "enableWeakerNetworkIsolation": policy.hosts is None,
        # It would search its working folder with ripgrep, and is given an empty one.
        "ripgrep": {"command": "true"},
    }
    job = {
        "library": Path(_needed("srt", folder)).resolve().with_name("index.js").as_uri(),
        "settings": settings,
        "allowsAnyHost": policy.hosts is None,
        "folder": folder,
        "command": shlex.join(argv),
    }
    return [_needed("node", folder), str(Path(__file__).with_name("runtime.mjs")), json.dumps(job, default=str)]


def _installed(program: str, folder: Path | None = None) -> str | None:
    """Looks on Triago's own PATH, but not in the task's folder, where the agent could have left a program."""
    found = shutil.which(program, path=outside(os.environ, folder)["PATH"] if folder else None)
    return found and str(Path(found).absolute())


def _needed(program: str, folder: Path) -> str:
    if found := _installed(program, folder):
        return found
    advice = "Install the package bubblewrap" if program == "bwrap" else f"Install Node, and run `{INSTALL_RUNTIME}`"
    raise ConfigError(f"`{program}` is not on PATH", Remedy("", rest=advice), code="no_sandbox")
