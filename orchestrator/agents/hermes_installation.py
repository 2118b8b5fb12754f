"""The Hermes on this machine: its real executable, the code behind that, and what Triago has put in its profiles.

Nothing here starts Hermes, which takes seconds. Its version would not settle much, since most install it from git.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.domain.records import frozen

LAUNCHER_MARK = "# Written by `triago attach`. `triago detach` removes it."
# Triago's name as a plugin and as an MCP server, and the file that marks the plugin's folder as Triago's.
PLUGIN_NAME, PLUGIN_SETTINGS = "triago", "triago.json"
# It names the file from which the MCP server reads which run it serves.
RUN_VARIABLE = "TRIAGO_RUN"
# How long Hermes waits for an MCP server to start before it goes on without one. Its default is only 1.5 s.
_START_SECONDS = 30
_PACKAGE, _CLIENT = "hermes_cli", "kanban_worker_client"
# These keep a workspace's files, and the dispatcher's PYTHONPATH, from shadowing Hermes's modules.
_OWN_MODULES_ONLY = ("-E", "-P")
_PRINT_FOLDER = f"import importlib.util as u; print(u.find_spec('{_PACKAGE}').submodule_search_locations[0])"
_MOST_WRAPPERS = 5
_SCRIPT_BYTES = 16_384
_PROBE_SECONDS = 10


def is_launcher(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return LAUNCHER_MARK.encode() in file.read(200)
    except OSError:
        return False


def real_hermes(environ: Mapping[str, str]) -> str | None:
    """The path of Hermes's own executable, passing over Triago's launcher of the same name."""
    named = environ.get("HERMES_BIN") or "hermes"
    name = "hermes" if is_launcher(Path(named)) else named
    for folder in os.get_exec_path(environ):
        if (found := shutil.which(name, path=folder)) and not is_launcher(Path(found)):
            return found
    return None


@frozen
class Code:
    # The folder of Hermes's package. It is read at each question, because `hermes update` changes it in place.
    package: Path
    # The start of a command that runs one of Hermes's modules.
    run_module: tuple[str, ...]

    @property
    def worker_client(self) -> list[str] | None:
        """The command that hands a claimed task to the profile's gateway, if this Hermes runs its workers so."""
        return [*self.run_module, f"{_PACKAGE}.{_CLIENT}"] if (self.package / f"{_CLIENT}.py").is_file() else None

    def lacks_flag(self, flag: str) -> bool:
        """False if it cannot be told."""
        try:
            return f'"{flag}"'.encode() not in (self.package / "_parser.py").read_bytes()
        except OSError:
            return False


def code_behind(executable: str) -> Code | None:
    """Follow links and wrapper scripts to Hermes's code. None if they lead elsewhere, as to a container."""
    path = Path(executable)
    with suppress(OSError, ValueError, RuntimeError, subprocess.SubprocessError):
        for _ in range(_MOST_WRAPPERS):
            # A virtual environment's Python is itself a link, and would leave the environment if it were resolved.
            if path.name.startswith("python"):
                return _in_environment_of(path, path.lstat().st_mtime_ns)
            with (path := path.resolve()).open("rb") as file:
                script = os.fsdecode(file.read(_SCRIPT_BYTES))
            # Hermes's own package manager writes this launcher into the checkout. Its Python has no packages.
            if path.parent.parts[-2:] == (".hermes", "bin") and "--run-module" in script:
                return Code(path.parents[2] / _PACKAGE, (str(path), "--run-module"))
            if (path.parent.parent / "pyvenv.cfg").is_file():
                path = path.with_name("python")
            elif started := shutil.which(_started_by(script)):
                path = Path(started)
            else:
                break
    return None


def _started_by(script: str) -> str:
    """The Python that a script's first line names, else the program of its last `exec`, else an empty string."""
    if not script.startswith("#!"):
        return ""
    first, *lines = script[2:].splitlines() or [""]
    if python := next((word for word in first.split() if Path(word).name.startswith("python")), None):
        return python
    commands = [shlex.split(line) for line in lines if line.lstrip(" \t'").startswith("exec")]
    started = next((words[1] for words in reversed(commands) if words[1:] and words[0] == "exec"), "")
    return os.path.expandvars(started)


@lru_cache(maxsize=8)
def _in_environment_of(python: Path, _made_at: int) -> Code:
    """Ask the interpreter, which imports nothing of Hermes. Only it can follow an editable install."""
    command = [str(python), *_OWN_MODULES_ONLY]
    found = subprocess.run(
        [*command, "-c", _PRINT_FOLDER],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=_PROBE_SECONDS,
    )
    return Code(Path(os.fsdecode(found.stdout).strip()), (*command, "-m"))


def plugin_folder(profile_folder: Path) -> Path:
    return profile_folder / "plugins" / PLUGIN_NAME


def has_plugin(profile_folder: Path) -> bool:
    return (plugin_folder(profile_folder) / PLUGIN_SETTINGS).exists()


def is_connected(profile_folder: Path) -> bool:
    from profiles import yaml_file
    from profiles.profile import ProfileError

    try:
        servers = yaml_file.read(profile_folder / "config.yaml").get("mcp_servers")
    except ProfileError:
        return False
    return isinstance(servers, dict) and PLUGIN_NAME in servers


def connect(profile_folder: Path) -> Path:
    """Add Triago's MCP server to a profile's config, and return the config's path."""
    from profiles import yaml_file

    # Hermes passes a server only the variables that its entry names.
    args = ["-P", "-m", "orchestrator.mcp.for_run"]
    server = {"command": sys.executable, "args": args, "env": {RUN_VARIABLE: f"${{{RUN_VARIABLE}}}"}}
    with yaml_file.edit(path := profile_folder / "config.yaml") as data:
        data["mcp_servers"] = data.get("mcp_servers") or {}
        # Completing a task runs its checks, which have limits of their own. Hermes would wait only five minutes.
        data["mcp_servers"][PLUGIN_NAME] = server | {"timeout": 24 * 3600}
        data["mcp_discovery_timeout"] = max(_START_SECONDS, data.get("mcp_discovery_timeout") or 0)
    return path
