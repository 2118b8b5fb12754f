"""Finds the code behind a `hermes` command, to tell what that Hermes can do without starting it.

Starting Hermes takes seconds. Its version would not settle much either, since most people install it from git.
"""

import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

_PACKAGE, _CLIENT = "hermes_cli", "kanban_worker_client"
# These keep a workspace's files, and the dispatcher's PYTHONPATH, from shadowing Hermes's modules.
_OWN_MODULES_ONLY = ("-E", "-P")
_PRINT_FOLDER = f"import importlib.util as u; print(u.find_spec('{_PACKAGE}').submodule_search_locations[0])"
_MOST_WRAPPERS = 5
_SCRIPT_BYTES = 16_384
_PROBE_SECONDS = 10


@dataclass(frozen=True)
class Program:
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


def program_behind(executable: str) -> Program | None:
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
                return Program(path.parents[2] / _PACKAGE, (str(path), "--run-module"))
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
def _in_environment_of(python: Path, _made_at: int) -> Program:
    """Ask the interpreter, which imports nothing of Hermes. Only it can follow an editable install."""
    command = [str(python), *_OWN_MODULES_ONLY]
    found = subprocess.run(
        [*command, "-c", _PRINT_FOLDER],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=_PROBE_SECONDS,
    )
    return Program(Path(os.fsdecode(found.stdout).strip()), (*command, "-m"))
