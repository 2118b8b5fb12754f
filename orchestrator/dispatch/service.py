"""A home's `triago serve` as a service of the person's login: a systemd user unit, or a launchd agent."""

import json
import plistlib
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from hashlib import sha256
from os import getuid
from pathlib import Path

from orchestrator.domain.problem import Conflict, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.home import Home, real_path
from orchestrator.locks import is_held, locked, poll
from profiles.yaml_file import replace_text

_COMMAND_SECONDS = 120
_RESTART_SECONDS = 10
_LOG_BYTES = 5_000_000


class ManagerError(TriagoError):
    """The service manager is missing, does not answer, or refused."""


@frozen
class Page:
    """Where the service's dashboard is. The token is kept here and not in the log, and outlasts a restart."""

    address: str
    token: str
    pid: int


@frozen
class Service:
    """What a running service keeps in its home, whichever manager started it."""

    home: Home

    @property
    def name(self) -> str:
        root = real_path(self.home.root)
        return "triago" if root == real_path("~/.hermes") else f"triago-{sha256(bytes(root)).hexdigest()[:8]}"

    @property
    def log(self) -> Path:
        return self.home.state_folder / "service.log"

    @property
    def _page_file(self) -> Path:
        return self.home.state_folder / "service.json"

    @property
    def _lock(self) -> Path:
        return self.home.state_folder / "service.lock"

    def last_page(self) -> Page | None:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return Page(**json.loads(self._page_file.read_bytes()))
        return None

    def page(self) -> Page | None:
        """None unless the service is running."""
        return self.last_page() if is_held(self._lock) else None

    @contextmanager
    def showing(self, page: Page) -> Iterator[None]:
        """For the service's own process."""
        self._page_file.parent.mkdir(parents=True, exist_ok=True)
        # Written before the lock is taken, so that nobody reads the last process's page as this one's.
        if not is_held(self._lock):
            replace_text(self._page_file, json.dumps(asdict(page)))
        with locked(self._lock, wait=5) as is_ours:
            if not is_ours:
                raise Conflict(f"The service of {self.home.root} is running already.")
            yield

    def prepare_log(self) -> Path:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        if self.log.exists() and self.log.stat().st_size > _LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))
        self.log.touch(0o600)
        return self.log

    def forget_page(self) -> None:
        self._page_file.unlink(missing_ok=True)


@frozen
class Systemd:
    service: Service
    label = "systemd"

    @property
    def file(self) -> Path:
        folder = self.service.home.environ.get("XDG_CONFIG_HOME") or "~/.config"
        return Path(folder).expanduser() / "systemd" / "user" / f"{self.service.name}.service"

    @property
    def _link(self) -> Path:
        return self.file.parent / "default.target.wants" / self.file.name

    @property
    def where_to_look(self) -> str:
        return f"{self.service.log}, and: journalctl --user -u {self.service.name}"

    def write(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        # systemd refuses a program whose path has a quote or a backslash, but takes any argument.
        words = " ".join(_quoted(word).replace("$", "$$") for word in ["-c", 'exec "$@"', "triago", *command])
        lines = [
            "# Written by `triago serve --install`, which replaces it.",
            "[Unit]",
            "Description=Triago's dispatcher and dashboard",
            "StartLimitIntervalSec=900",
            "StartLimitBurst=30",
            "",
            "[Service]",
            f"ExecStart=/bin/sh {words}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
            "SyslogIdentifier=triago",
            "Restart=on-failure",
            f"RestartSec={_RESTART_SECONDS}",
            "# Workers outlive the dispatcher, and it outlives a worker that runs out of memory.",
            "KillMode=process",
            "OOMPolicy=continue",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        self._link.parent.mkdir(parents=True, exist_ok=True)
        replace_text(self.file, "\n".join(lines) + "\n")
        # This is all that `systemctl enable` does, and it needs no running manager.
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(self.file)

    def validate(self) -> str | None:
        """Returns what has accepted the file. None if there is nothing to ask."""
        if not shutil.which("systemd-analyze"):
            return None
        # Its --user needs a login's runtime folder. The unit has nothing that only a user's manager would read.
        _run("systemd-analyze", "verify", "--man=no", str(self.file))
        return "systemd-analyze"

    def given_variables(self) -> set[str]:
        return {line.partition("=")[0] for line in _run("systemctl", "--user", "show-environment").splitlines()}

    def restart(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        with suppress(ManagerError):
            _run("systemctl", "--user", "reset-failed", self.file.name)
        _run("systemctl", "--user", "restart", self.file.name)

    def stop(self) -> None:
        _run("systemctl", "--user", "stop", self.file.name)

    def remove(self) -> None:
        self._link.unlink(missing_ok=True)
        self.file.unlink()
        with suppress(ManagerError):
            _run("systemctl", "--user", "daemon-reload")


def _quoted(text: str) -> str:
    """One word of a unit file, in which % begins a specifier."""
    escaped = "".join(f"\\x{ord(one):02x}" if one < " " or one in '\\"\x7f' else one for one in text)
    return f'"{escaped.replace("%", "%%")}"'


@frozen
class Launchd:
    service: Service
    label = "launchd"

    @property
    def file(self) -> Path:
        return Path("~/Library/LaunchAgents").expanduser() / f"{self.service.name}.plist"

    @property
    def _target(self) -> str:
        return f"gui/{getuid()}/{self.service.name}"

    @property
    def where_to_look(self) -> str:
        return f"{self.service.log}, and: launchctl print {self._target}"

    def write(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        agent = {
            "Label": self.service.name,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": _RESTART_SECONDS,
            # Workers outlive the dispatcher.
            "AbandonProcessGroup": True,
            # launchd would otherwise slow it down, with its workers and their checks.
            "ProcessType": "Interactive",
            "StandardErrorPath": str(self.service.log),
        }
        try:
            text = plistlib.dumps(agent).decode()
        except ValueError:
            raise TriagoError("launchd cannot be given a path or a variable that has a control character.") from None
        self.file.parent.mkdir(parents=True, exist_ok=True)
        replace_text(self.file, text)

    def validate(self) -> str | None:
        plistlib.loads(self.file.read_bytes())
        return "plistlib"

    def given_variables(self) -> set[str]:
        # macOS gives each process of a login its own ssh-agent.
        return {"SSH_AUTH_SOCK"}

    def restart(self) -> None:
        self.stop()
        _run("launchctl", "enable", self._target)
        _run("launchctl", "bootstrap", f"gui/{getuid()}", str(self.file))

    def stop(self) -> None:
        if self._is_loaded():
            _run("launchctl", "bootout", self._target)
            # It may return while the process is still ending, and until then the agent cannot be loaded again.
            poll(lambda: not self._is_loaded(), _COMMAND_SECONDS, pause=0.2)

    def _is_loaded(self) -> bool:
        with suppress(ManagerError):
            _run("launchctl", "print", self._target)
            return True
        return False

    def remove(self) -> None:
        self.file.unlink()


def manager_of(service: Service) -> Systemd | Launchd:
    return Launchd(service) if sys.platform == "darwin" else Systemd(service)


def _run(*words: str) -> str:
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise ManagerError(f"{words[0]} is not installed") from None
    except subprocess.TimeoutExpired:
        raise ManagerError(f"{words[0]} did not answer in {_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise ManagerError(f"{words[0]} said: {' '.join(done.stderr.split()) or f'status {done.returncode}'}")
    return done.stdout
