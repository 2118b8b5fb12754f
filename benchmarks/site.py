"""One program on a scratch home, with a scripted model. It is driven from outside, so any revision can stand in it."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw
import httpx

from benchmarks import model
from benchmarks.inputs import Inputs
from benchmarks.programs import THIS, Program
from tests.support.scripted_server import serving

_OWN_VARIABLES = ("HERMES_", "TRIAGO_", "XDG_", "HF_", "GIT_", "PYTHON", "UV_", "NPM_", "npm_")


class WrongResult(Exception):
    """A step ended, but did not do its work."""


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongResult(otherwise)


class Site(ExitStack):
    def __init__(self, program: Program, inputs: Inputs, size: int) -> None:
        super().__init__()
        self.program, self.inputs, self.size, self.token = program, inputs, size, secrets.token_hex(16)
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.home, self.folder = self.scratch / "home", self.scratch / "project"
        self.model = self.enter_context(serving(model.reply))
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(_OWN_VARIABLES)}
        self.environment |= {
            "HOME": str(self.scratch),
            "HERMES_HOME": str(self.home),
            "HERMES_BIN": "none",
            "HERMES_DASHBOARD_SESSION_TOKEN": self.token,
            "PATH": f"{program.executable.parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.folder.mkdir()
        for name in model.WORK.values():
            (self.home / "profiles" / name).mkdir(parents=True)
            (self.home / "profiles" / name / "profile.yaml").write_text(f"description: Does {name} work\n")
        (self.home / "config.yaml").write_text(f"{self.model.config}kanban:\n  auto_decompose: false\n")
        (self.scratch / ".gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@localhost\n")

    def shell(self, *command: str | Path, timeout: float = 600) -> str:
        ended = subprocess.run(
            command, cwd=self.folder, env=self.environment, input="", capture_output=True, text=True, timeout=timeout
        )
        check(ended.returncode == 0, f"{command} gave {ended.returncode}: {ended.stderr[-600:]}{ended.stdout[-600:]}")
        return ended.stdout

    def run(self, *words: str | Path) -> str:
        verb = ["kanban"] * self.program.is_hermes
        return self.shell(self.program.executable, *verb, *words, timeout=self.program.patience)

    def timed(self, *words: str | Path) -> tuple[float, str]:
        started = time.perf_counter()
        said = self.run(*words)
        return time.perf_counter() - started, said

    @contextmanager
    def started(self, *words: str, talk: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
        stream = subprocess.PIPE if talk else subprocess.DEVNULL
        command = [str(self.program.executable), *words]
        with subprocess.Popen(command, cwd=self.folder, env=self.environment, stdin=stream, stdout=stream) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def server(self) -> Iterator[httpx.Client]:
        """Its REST API, once that answers."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        address, headers = f"http://127.0.0.1:{port}/api/plugins/kanban", {"Authorization": f"Bearer {self.token}"}
        with (
            httpx.Client(base_url=address, headers=headers, timeout=self.program.patience, trust_env=False) as client,
            self.started("dashboard", "--port", str(port), "--no-open") as process,
        ):

            def answers() -> bool:
                check(process.poll() is None, "The server has exited.")
                with suppress(httpx.TransportError):
                    return client.get("/config").raise_for_status().is_success
                return False

            self.until(answers)
            yield client

    @cached_property
    def api(self) -> httpx.Client:
        return self.enter_context(self.server())

    def ask(self, method: str, route: str, **body: object) -> Any:
        answer = self.api.request(method, route, json=body)
        check(answer.is_success, f"{method} {route}: {answer.text[:600]}")
        return answer.json()

    def add(self, title: str, **fields: object) -> str:
        return str(self.ask("POST", "/tasks", title=title, **fields)["task"]["id"])

    def value(self, query: str, **values: object) -> Any:
        """Read straight from the board's file, so that no program vouches for itself."""
        with closing(apsw.Connection(str(self.home / "kanban.db"))) as db:
            db.set_busy_timeout(10_000)
            return db.execute(query, values).get

    def until(self, holds: Callable[[], object], every: float = 0.01) -> None:
        deadline = time.monotonic() + self.program.patience
        while not holds():
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(every)

    def clone(self, repository: Path) -> None:
        self.shell("git", "clone", "-q", "--depth", "1", repository.as_uri(), ".")
        self.shell("git", "checkout", "-q", "-B", "main")
        self.shell("git", "remote", "remove", "origin")

    def make_project(self, *flags: str) -> None:
        self.run("--board", "default", "project", "--check", "true", *flags)

    def fill(self, cards: int, done_in_ten: int = 0) -> None:
        """Hermes has no import, so it gets a board that this checkout filled."""
        if self.program.is_hermes:
            with Site(THIS, self.inputs, cards) as other:
                other.fill(cards, done_in_ten)
                other.value("VACUUM INTO :path", path=str(self.home / "kanban.db"))
        else:
            backlog = self.inputs.write_backlog(self.scratch / "backlog.csv", cards, done_in_ten=done_in_ten)
            self.shell(self.program.executable, "import", backlog, "--include-closed")
        check(self.value("SELECT COUNT(*) FROM tasks") == cards, "The board was not filled.")

    def needs(self, tool: str) -> None:
        check(shutil.which(tool, path=self.environment["PATH"]), f"{tool} is not on PATH.")
