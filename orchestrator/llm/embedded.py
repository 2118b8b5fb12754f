"""The embedded model. It lives in a child process, which a deadline can stop and lack of memory can kill."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from orchestrator.llm import weights
from orchestrator.llm.budget import too_long
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import Answer, Failure, Format, Progress, Request, Usage
from orchestrator.providers import EMBEDDED_MODEL

SMALL_MODEL_NOTICE = (
    "The embedded model is small (1.7B), so check what it writes. For a stronger one, set a key such as "
    "ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --model PROVIDER:NAME."
)


class _Runtime:
    """The child process: one JSON line in, JSON lines out."""

    def __init__(self, folder: Path) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="triago-model-")
        self._log = Path(self._scratch.name, "log")
        # -P keeps the working directory, which may hold another prompts.py, off the import path.
        command = [sys.executable, "-P", "-m", "orchestrator.llm.embedded_runtime", str(folder), self._scratch.name]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")

    def write(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        # If the child is gone, the next read says why.
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def read(self, deadline: float | None) -> dict[str, Any]:
        try:
            line = self._lines.get(timeout=deadline and max(0, deadline - time.monotonic()))
        except queue.Empty:
            raise Failure("timeout", "no answer came") from None
        if not line:
            status = self._process.wait()
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = "it was killed, most likely for lack of memory" if status == -9 else last_words[:300]
            raise Failure("error", f"the embedded model stopped: {cause}")
        message: dict[str, Any] = json.loads(line)
        return message

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._scratch.cleanup()


class Embedded:
    formats: tuple[Format, ...] = ("json_schema",)

    def __init__(self, endpoint: Endpoint) -> None:
        weights.require_runtime()
        self._name = endpoint.model
        self._runtime: _Runtime | None = None
        self._needs_restart = False
        self._window: int | None = None

    def context_window(self) -> int | None:
        folder = weights.on_disk(self._name)
        return weights.context_window(folder) if folder else None

    def prepare(self, progress: Progress) -> None:
        if self._runtime and not self._needs_restart:
            return
        self.close()
        folder = weights.fetch(self._name, progress)
        if self._name == EMBEDDED_MODEL:
            progress.notice(SMALL_MODEL_NOTICE)
        progress.update(f"loading {self._name}")
        self._window = weights.context_window(folder)
        self._runtime = _Runtime(folder)
        try:
            self._runtime.read(None)
        except BaseException:
            self.close()
            raise

    def send(self, request: Request, progress: Progress) -> Answer:
        assert self._runtime
        deadline = time.monotonic() + request.seconds
        self._runtime.write(
            {
                "messages": request.messages,
                "schema": request.schema,
                "max_tokens": request.max_tokens,
                "window": self._window,
                # Greedy decoding would repeat the reply that was just rejected.
                "temperature": 0.5 if request.is_repair else 0,
            }
        )
        try:
            while "status" in (message := self._runtime.read(deadline)):
                progress.update(message["status"])
        except BaseException:
            self.close()
            raise
        if "too_long" in message:
            raise too_long(message["too_long"], self._window or 0)
        self._needs_restart = message["needs_restart"]
        return Answer(message["text"], message["truncated"], Usage(message["input"], None, message["output"]))

    def close(self) -> None:
        if self._runtime:
            self._runtime.stop()
            self._runtime, self._needs_restart = None, False
