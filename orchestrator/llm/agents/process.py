"""What the agents share: running a program in an empty folder until a deadline, and reporting its errors."""

import json
import re
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.failures import error_message, kind_of, quoted, retry_after
from orchestrator.llm.transport import Answer, Failure, FailureKind, Format, Progress, Request, Usage

# The programs' own words, for errors that come with no HTTP status or with a misleading one.
_KINDS: dict[FailureKind, str] = {
    "billing": r"(hit|reached) your [\w' -]*limit|usage limit|out of (extra usage|credits)|credit balance",
    "auth": r"not logged in|run /login|(log|sign) in again|no API key was found|no LLM provider configured",
    "unreachable": r"connection (error|failed|refused)|unable to connect|error sending request",
    "busy": r"high demand|overloaded|at capacity",
}


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    err: str

    @property
    def events(self) -> list[dict[str, Any]]:
        """The lines of its output that are JSON objects."""
        found = []
        # Not splitlines(), which would also split at a separator character inside a JSON string.
        for line in self.out.split("\n"):
            with suppress(ValueError):
                found += [json.loads(line)] if line.startswith("{") else []
        return found

    @property
    def last_words(self) -> str:
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return f"it exited with status {self.status}: {' '.join(lines[-3:])[-500:] or '(it printed nothing)'}"


class AgentProcess(ABC):
    formats: tuple[Format, ...] = ("json_schema",)
    how_to_sign_in: str

    def __init__(self, endpoint: Endpoint) -> None:
        assert endpoint.program
        self._endpoint = endpoint
        self._program = endpoint.program
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._scratch: set[tempfile.TemporaryDirectory[str]] = set()

    @abstractmethod
    def _ask(self, request: Request, files: Path) -> Answer:
        """`files` is a private folder for what the program must be given as a file."""

    def context_window(self) -> int | None:
        return None

    def prepare(self, progress: Progress) -> None:
        return

    def send(self, request: Request, progress: Progress) -> Answer:
        scratch = tempfile.TemporaryDirectory(prefix="triago-agent-", ignore_cleanup_errors=True)
        self._scratch.add(scratch)
        try:
            return self._ask(request, Path(scratch.name))
        except OSError as error:
            raise Failure("error", f"{self._program.argv[0]} could not be run: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Failure("error", "its output was not understood. Update the program and Triago") from None
        finally:
            scratch.cleanup()
            self._scratch.discard(scratch)

    def close(self) -> None:
        """After Ctrl-C, the threads that wait for the programs get no chance to clean up."""
        with self._lock:
            for process in self._running:
                _kill(process)
        for scratch in list(self._scratch):
            scratch.cleanup()

    def _run(
        self,
        request: Request,
        files: Path,
        args: list[str],
        given: str = "",
        variables: Mapping[str, str] | None = None,
    ) -> Finished:
        folder, stdin, stdout, stderr = (files / name for name in ("empty", "stdin", "stdout", "stderr"))
        folder.mkdir(exist_ok=True)
        stdin.write_text(given, encoding="utf-8")
        environment = {**self._program.environment, **(variables or {}), "PWD": str(folder)}
        # It stays in our process group, so that whatever ends the group, such as a closed terminal, ends it too.
        with self._lock, stdin.open("rb") as source, stdout.open("wb") as out, stderr.open("wb") as err:
            process = subprocess.Popen(
                [*self._program.argv, *args], cwd=folder, env=environment, stdin=source, stdout=out, stderr=err
            )
            self._running.add(process)
        try:
            while process.poll() is None:
                if (seconds := request.seconds_left()) <= 0:
                    raise Failure("timeout", "no answer came")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
        finally:
            with self._lock:
                _kill(process)
                self._running.remove(process)
        return Finished(process.returncode, *(path.read_text("utf-8", "replace") for path in (stdout, stderr)))

    def _failure(self, said: str, status: int | None = None, usage: Usage | None = None) -> Failure:
        by_words = (kind for kind, pattern in _KINDS.items() if re.search(pattern, said, re.IGNORECASE))
        kind = next(by_words, kind_of(status, said) if status else "error")
        remedy = {
            "auth": f". {self.how_to_sign_in}. A key in the environment is passed on only if key_env names it",
            "billing": ". Wait until the limit resets, or use another model",
            "no_model": ". Check the model's name",
        }.get(kind, "")
        words = quoted(self._endpoint, error_message(said))
        return Failure(kind, words + remedy, retry_after=retry_after({}, said), usage=usage)


def system_and_request(request: Request) -> tuple[str, str]:
    system, *turns = (message["content"] for message in request.messages)
    return system, "\n\n".join(turns)


def saved(path: Path, text: str) -> str:
    """Write a file for a program, and return the argument that names it."""
    path.write_text(text, encoding="utf-8")
    return str(path)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a program with its children. Codex's command, for one, is only a script that starts the real program."""
    if process.poll() is not None:
        return
    children: list[psutil.Process] = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    process.wait()
