"""What every protocol provides, and the pipes to the agent's process."""

import asyncio
import json
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import field
from typing import Any, Self
from uuid import uuid4

from orchestrator import processes
from orchestrator.agents.programs import Job, Program
from orchestrator.agents.reading import Record
from orchestrator.domain.records import frozen

# One record may hold a whole file, or an image.
_LONGEST_LINE_BYTES = 128 * 1024 * 1024
# A process that the agent left running may keep its output open.
_LAST_OUTPUT_SECONDS = 1
_SERVER_EXIT_SECONDS = 10


@frozen
class Agent:
    program: Program
    job: Job
    # The job's invocation, with its confinement.
    command: processes.Command


async def _nothing() -> None:
    pass


@frozen
class Message:
    text: str
    # Called once the text is in the model's context, so that whatever the agent does next is done in view of it.
    on_shown: Callable[[], Awaitable[None]] = _nothing
    id: str = field(default_factory=lambda: str(uuid4()))


class Conversation(ABC):
    # Whether `steer` can succeed.
    can_steer = False

    @abstractmethod
    async def turn(self, message: Message) -> bool:
        """Sends the message, and waits until the agent has finished. False if it failed, or cannot go on.

        The first turn starts the program, and resumes the job's conversation if it names one.
        """

    async def steer(self, message: Message) -> bool:
        """Adds a message to the turn that is under way. False if there is none."""
        return False

    @abstractmethod
    async def end(self) -> int:
        """Waits for the program to exit, and returns the run's exit status."""


class Pipes:
    """A process that reads and prints a JSON object on each line. Its standard error goes straight to the log."""

    def __init__(self, process: processes.Child, stdin: asyncio.WriteTransport) -> None:
        self._process, self._stdin = process, stdin
        self._lines = asyncio.StreamReader(_LONGEST_LINE_BYTES)
        self._status = asyncio.Future[int]()
        # The line that `receive` last returned, as it was printed.
        self.line = b""

    @classmethod
    async def start(cls, command: processes.Command) -> Self:
        loop, process = asyncio.get_running_loop(), processes.start(command, processes.PIPE, processes.PIPE)
        pipes = cls(process, (await loop.connect_write_pipe(asyncio.Protocol, process.stdin))[0])
        stdout, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(pipes._lines), process.stdout)
        pipes._status.add_done_callback(lambda _: loop.call_later(_LAST_OUTPUT_SECONDS, stdout.close))
        # Not `to_thread`, which would keep a driver that has failed from exiting.
        threading.Thread(target=pipes._await_exit, args=(loop,), daemon=True).start()
        return pipes

    def _await_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._status.set_result, status if status >= 0 else 128 - status)

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def send(self, message: Record) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Record | None:
        """None at the end of the output. Lines that are not JSON objects go to the log."""
        while True:
            try:
                self.line = await self._lines.readline()
            except ValueError:
                continue
            if not self.line:
                return None
            with suppress(ValueError, RecursionError):
                if isinstance(record := json.loads(self.line), dict):
                    return record
            log_line(self.line)

    async def close(self) -> None:
        """Ends the process's input, once all of it is written."""
        self._stdin.close()

    async def status(self) -> int:
        return await self._status

    async def dismiss(self) -> int:
        """Ends a server, which has no work of its own to finish. Returns 0 if it had to be killed for that."""
        await self.close()
        if (await asyncio.wait([self._status], timeout=_SERVER_EXIT_SECONDS))[0]:
            return self._status.result()
        await asyncio.to_thread(processes.kill_with_children, self._process)
        return 0


def log_line(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


def log(kind: str, /, **fields: Any) -> None:
    # Not escaped to ASCII, so that the log's writer recognises any secret in it.
    text = json.dumps({"type": kind, **fields}, ensure_ascii=False, separators=(",", ":"))
    log_line(f"{text}\n".encode(errors="replace"))
