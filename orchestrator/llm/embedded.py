"""The embedded model: finding or downloading its weights, and talking to the child process that runs it.

A child process can be stopped at a deadline, and if it runs out of memory, Triago itself survives.
"""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from orchestrator.agents import offer_logins
from orchestrator.domain.problem import ConfigError, Problem
from orchestrator.home import Home
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import Answer, Failure, Progress, Request, Transport, too_long
from orchestrator.providers import EMBEDDED_MODEL, CallUsage

SMALL_MODEL_NOTICE = (
    "The embedded model is small (1.7B), so check what it writes. For a stronger one, set a key such as "
    "ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --model PROVIDER:NAME."
)

_WANTED = ["*.json", "*.safetensors", "*.jinja"]
# Repositories keep other runtimes' copies in subfolders.
_UNWANTED = ["*/*"]


class Embedded(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        require_runtime()
        self._name = endpoint.model
        self._runtime: _Runtime | None = None
        self._needs_restart = False
        self._window: int | None = None

    def context_window(self) -> int | None:
        folder = on_disk(self._name)
        return _context_window_of(folder) if folder else None

    def prepare(self, progress: Progress) -> None:
        if self._runtime and not self._needs_restart:
            return
        self.close()
        folder = fetch(self._name, progress)
        if self._name == EMBEDDED_MODEL:
            progress.notice(str(Problem("small_model", SMALL_MODEL_NOTICE, offer_logins(Home.locate().environ))))
        progress.update(f"loading {self._name}")
        self._window = _context_window_of(folder)
        self._runtime = _Runtime(folder)
        try:
            self._runtime.read(None)
        except BaseException:
            self.close()
            raise

    def send(self, request: Request, progress: Progress) -> Answer:
        assert self._runtime
        deadline = time.monotonic() + request.seconds_left()
        self._runtime.write(
            {
                "messages": request.messages,
                "schema": request.schema,
                "max_tokens": request.max_tokens,
                "window": self._window,
                "temperature": request.small_models_temperature,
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
        return Answer(message["text"], message["truncated"], CallUsage(message["input"], None, message["output"]))

    def close(self) -> None:
        if self._runtime:
            self._runtime.stop()
            self._runtime, self._needs_restart = None, False


class _Runtime:
    """The child process. It is sent one line of JSON for each request, and answers with lines of JSON."""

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
        # If the child has died, the next read reports why.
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
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = "it was killed, most likely for lack of memory" if status == -9 else last_line[:300]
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


def require_runtime() -> None:
    if not all(map(find_spec, ["mistralrs", "huggingface_hub", "lingua"])):
        raise ConfigError(
            "No model is available. Set a provider's key, such as OPENAI_API_KEY or ANTHROPIC_API_KEY, or install the "
            "embedded model with `uv tool install '.[local]'` in Triago's source folder.",
            *offer_logins(Home.locate().environ),
        )


def on_disk(name: str) -> Path | None:
    """The folder of a complete model, without touching the network."""
    require_runtime()
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith(("/", ".", "~")):
        if not _complete(folder):
            raise Failure("error", f"{folder} is not a folder with config.json, tokenizer.json and safetensors weights")
        return folder.absolute()
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        raise Failure("error", f"'{name}' is neither a folder nor a name on Hugging Face") from None
    return Path(config).parent if isinstance(config, str) and _complete(Path(config).parent) else None


def fetch(name: str, progress: Progress) -> Path:
    if folder := on_disk(name):
        return folder
    from huggingface_hub import snapshot_download

    progress.notice(f"Downloading {name} from Hugging Face. This happens once.")
    progress.update("")
    try:
        folder = Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
    except Exception as error:
        # The hub's client raises its own errors, its HTTP library's and the file system's.
        raise Failure("unreachable", f"the download failed ({' '.join(str(error).split())[:300]})") from None
    if not _complete(folder):
        raise Failure("error", f"{name} has no config.json, tokenizer.json and safetensors weights")
    return folder


def _context_window_of(folder: Path) -> int | None:
    try:
        return int(json.loads((folder / "config.json").read_bytes())["max_position_embeddings"])
    except (ValueError, KeyError, TypeError):
        return None


def _complete(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all(
        (folder / name).exists() for name in ["config.json", "tokenizer.json", "tokenizer_config.json", *weights]
    )
