"""`hermes gateway start`, `stop`, `status` and `run` where there is no Hermes: they control `triago serve`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator import processes
from orchestrator.dispatch.presets import PYTHON
from orchestrator.home import Home
from orchestrator.locks import locked

# A free port leaves the usual one to `hermes dashboard`.
_SERVE = [*PYTHON, "orchestrator", "serve", "--no-open", "--port", "0"]
_PATIENCE_SECONDS = 30


def control(home: Home, words: Sequence[str]) -> int:
    verb, *flags = words or ["run"]
    if verb == "run":
        os.execv(_SERVE[0], [*_SERVE, *flags])
    if verb not in ("start", "stop", "restart", "status") or {"-h", "--help"} & {*flags}:
        print("hermes: without Hermes Agent, `gateway` has start, stop, restart, status and run.", file=sys.stderr)
        return 2
    home.ensure()
    with locked(home.state_folder / "gateway.lock", wait=2 * _PATIENCE_SECONDS):
        if verb in ("stop", "restart") and (pid := _running(home)):
            os.kill(pid, signal.SIGTERM)
            _until(lambda: not _running(home))
        if verb in ("start", "restart") and not _running(home) and not _start(home, flags):
            print(_log(home).read_text(errors="replace").strip(), file=sys.stderr)
            return 1
    if pid := _running(home):
        print(f"Triago's gateway is running, as process {pid}. Its output, with the dashboard's address: {_log(home)}")
    else:
        print("Triago's gateway is not running.")
    return 0


def _start(home: Home, flags: Sequence[str]) -> bool:
    # The dashboard's address holds its token.
    with os.fdopen(os.open(_log(home), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as log:
        command = [*_SERVE, *flags]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    _record(home).write_text(f"{child.pid} {processes.fingerprint(child.pid)}")
    # Its first line is the address, and its second says whether it dispatches.
    _until(lambda: child.poll() is not None or b"dispatch" in _log(home).read_bytes())
    return child.poll() is None


def _running(home: Home) -> int | None:
    pid, _, fingerprint = _record(home).read_text().partition(" ") if _record(home).exists() else ("", "", "")
    return int(pid) if pid.isdigit() and processes.fingerprint(int(pid)) == fingerprint else None


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def _record(home: Home) -> Path:
    return home.state_folder / "gateway.pid"


def _log(home: Home) -> Path:
    return home.state_folder / "gateway.log"
