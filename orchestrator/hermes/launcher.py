"""What the `hermes` launcher runs: it hands each command to Triago or to the real Hermes.

Where there is no Hermes, `hermes gateway start`, `stop`, `status` and `run` control `triago serve`.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NoReturn

from orchestrator import processes
from orchestrator.agents.hermes_installation import real_hermes
from orchestrator.domain.problem import Remedy, TriagoError
from orchestrator.home import PYTHON, Home
from orchestrator.locks import locked, poll
from prompts.overrides import HomeFileError

# Port 0 takes any free port, which leaves the usual port to `hermes dashboard`.
_SERVE = [*PYTHON, "orchestrator", "serve", "--no-open", "--port", "0"]
_TIMEOUT_SECONDS = 30
# With this option the launcher prints Triago's version. `doctor` uses it to test that the launcher reaches Triago.
PROBE = "--triago-version"
_TRIAGO_COMMANDS = (["kanban", "decompose"], ["kanban", "specify"], ["profile", "describe"])
# Hermes accepts these before any command, so a shell alias may add them. They affect only its chat, so they are ignored
# in deciding who runs the command.
_CHAT_SWITCHES = frozenset(
    """--accept-hooks --cli --dev --ignore-rules --no-restore-cwd --pass-session-id --tui --worktree -w
    --yolo""".split()  # noqa: SIM905
)


def without_option(words: Sequence[str], *names: str) -> tuple[str | None, list[str]]:
    """Take an option out of a command line. Returns its value, or None, and the remaining words."""
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        if word == "--":
            break
        if word in names and index + 1 < len(words):
            return words[index + 1], [*words[:index], *words[index + 2 :]]
        if equals and name in names and name.startswith("--"):
            return value, [*words[:index], *words[index + 1 :]]
    return None, list(words)


def _launch(hermes_at_attach: str, *argv: str) -> NoReturn:
    profile, words = without_option(argv, "-p", "--profile")
    words = list(dropwhile(_CHAT_SWITCHES.__contains__, words))
    # A service or cron job may have a shorter PATH than the shell that attached.
    hermes = real_hermes(os.environ) or (hermes_at_attach if os.access(hermes_at_attach, os.X_OK) else None)
    is_for_triago = words == [PROBE] or without_option(words, "--board")[1][:2] in _TRIAGO_COMMANDS
    if hermes and not is_for_triago:
        if words[:1] in (["gateway"], ["dashboard"]) or os.environ.get("HERMES_KANBAN_TASK"):
            _attach_new_profiles()
        if words[:1] == ["profile"]:
            # Hermes writes the path of the first `hermes` on PATH into a profile's alias. That must be the real one, so
            # that the alias still works after `detach`.
            os.environ["PATH"] = os.pathsep.join([str(Path(hermes).parent), *os.get_exec_path()])
        os.execv(hermes, [hermes, *argv])
    if profile is not None:
        _act_as(profile)
    if words == [PROBE]:
        _triago("--version")
    if words[:1] in (["kanban"], ["profile"], ["dashboard"]):
        _triago(*words)
    if words[:1] == ["gateway"]:
        sys.exit(_control_gateway(Home.locate(), words[1:]))
    print(
        "hermes: Hermes Agent is not installed. This is Triago's launcher, which has only "
        "`hermes kanban`, `profile`, `dashboard` and `gateway`.",
        file=sys.stderr,
    )
    sys.exit(127)


def _attach_new_profiles() -> None:
    from orchestrator.hermes.attaching import attach_new_profiles

    try:
        for change in attach_new_profiles(Home.locate()):
            print(f"triago: {change}", file=sys.stderr)
    except (TriagoError, HomeFileError, OSError) as error:
        print(f"triago: {error}", file=sys.stderr)


def _act_as(profile: str) -> None:
    home = Home.locate()
    if (name := home.roster.find(profile)) is None:
        sys.exit(f"triago: There is no profile {profile!r}. {Remedy('profile list', purpose='To see them').advice}")
    os.environ["HERMES_HOME"] = str(home.root / "profiles" / name)


def _triago(*words: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-P", "-m", "orchestrator", *words])


def _control_gateway(home: Home, words: Sequence[str]) -> int:
    verb, *flags = words or ["run"]
    if verb == "run":
        os.execv(_SERVE[0], [*_SERVE, *flags])
    if verb not in ("start", "stop", "restart", "status") or {"-h", "--help"} & {*flags}:
        print("hermes: without Hermes Agent, `gateway` has start, stop, restart, status and run.", file=sys.stderr)
        return 2
    home.ensure()
    with locked(home.state_folder / "gateway.lock", wait=2 * _TIMEOUT_SECONDS):
        if verb in ("stop", "restart") and (pid := _running_pid(home)):
            os.kill(pid, signal.SIGTERM)
            poll(lambda: not _running_pid(home), _TIMEOUT_SECONDS, 0.05)
        if verb in ("start", "restart") and not _running_pid(home) and not _start(home, flags):
            print(_log(home).read_text(errors="replace").strip(), file=sys.stderr)
            return 1
    if pid := _running_pid(home):
        print(f"Triago's gateway is running, as process {pid}. Its output, with the dashboard's address: {_log(home)}")
    else:
        print("Triago's gateway is not running.")
    return 0


def _start(home: Home, flags: Sequence[str]) -> bool:
    # Only the user may read the log, because the dashboard's address in it includes the token.
    with os.fdopen(os.open(_log(home), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as log:
        command = [*_SERVE, *flags]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    _pid_file(home).write_text(f"{child.pid} {processes.fingerprint(child.pid)}")
    # `triago serve` prints its address, and then a line that says whether it dispatches. Wait for that line.
    poll(lambda: child.poll() is not None or b"dispatch" in _log(home).read_bytes(), _TIMEOUT_SECONDS, 0.05)
    return child.poll() is None


def _running_pid(home: Home) -> int | None:
    pid, _, fingerprint = _pid_file(home).read_text().partition(" ") if _pid_file(home).exists() else ("", "", "")
    return int(pid) if pid.isdigit() and processes.fingerprint(int(pid)) == fingerprint else None


def _pid_file(home: Home) -> Path:
    return home.state_folder / "gateway.pid"


def _log(home: Home) -> Path:
    return home.state_folder / "gateway.log"


if __name__ == "__main__":
    _launch(*sys.argv[1:])
