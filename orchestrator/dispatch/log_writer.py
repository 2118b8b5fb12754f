"""The process that copies a worker's or a check's output to a file, masking secrets and keeping the file bounded.

It lives in a session of its own, until the last process that can write the output has ended. So it outlives the
dispatcher, saves the last words of a worker that is killed, and serves any process that the worker left running.

Standard input is the output, and standard output is the file. The arguments are the descriptor of a socket, and the
length of the settings that arrive there as JSON. A newline after them asks for all output so far to be saved. The
answer is the number of bytes that it came to.

For a run, it also reads what the worker says of its use and its errors. The log cannot serve for that, since its middle
may be cut out.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.secrecy.masking import Mask, MaskedStream
from orchestrator.store.log_file import READING_FILE, START_FILE, BoundedLog

if TYPE_CHECKING:
    from orchestrator.agents.reading import Reader

_READING_SECONDS = 1
_OUTPUT, _FILE, _ERRORS = 0, 1, 2
# No pipe holds more than this, so one read empties it.
_PIPE_BYTES = 1024 * 1024


class _Meter:
    """Keeps the reading file in a run's folder up to date."""

    def __init__(self, folder: str) -> None:
        self._folder, self._saved = folder, ""
        self._reader: Reader | None = None
        # When the file is next to be written. None while it is up to date.
        self.due_at: float | None = None

    def feed(self, output: bytes) -> None:
        if reader := self._started():
            reader.feed(output)
            self.due_at = self.due_at or time.monotonic() + _READING_SECONDS

    def save(self, *, has_ended: bool = False) -> None:
        self.due_at = None
        # Most workers that print nothing are quick ones, which should not wait for the readers to be imported.
        if (reader := self._reader) is None:
            return
        from dataclasses import asdict

        text = json.dumps(asdict((reader.finish if has_ended else reader.result)(time.time())))
        with suppress(OSError):
            if text != self._saved:
                with open(draft := f"{self._folder}/{READING_FILE}.new", "w") as file:  # noqa: PTH123
                    file.write(text)
                os.rename(draft, f"{self._folder}/{READING_FILE}")  # noqa: PTH104
                self._saved = text

    def _started(self) -> "Reader | None":
        """In a worktree, the start file is written only once the folder is ready."""
        if self._reader is None and self._folder:
            with suppress(OSError, ValueError), open(f"{self._folder}/{START_FILE}") as file:  # noqa: PTH123
                from orchestrator.agents.programs import reader_for

                self._reader = reader_for(*json.load(file))
        return self._reader


class _Writer:
    def __init__(self, control: int, secrets: dict[str, str], limit: int, run_folder: str) -> None:
        self._meter = _Meter(run_folder)
        self._control, self._open = control, {_OUTPUT, control}
        self._stream, self._log = MaskedStream(Mask(secrets)), BoundedLog(_FILE, limit)
        # Unlike select, poll takes the high descriptor that a busy dispatcher may have passed.
        self._poll = select.poll()
        for descriptor in self._open:
            self._poll.register(descriptor, select.POLLIN)

    def run(self) -> None:
        while self._open:
            due_at = self._meter.due_at
            ready = dict(self._poll.poll(due_at and max(0, 1000 * (due_at - time.monotonic()))))
            if due_at and time.monotonic() >= due_at:
                self._meter.save()
            if self._control in ready:
                self._answer()
            elif ready:
                self._copy()

    def _copy(self) -> None:
        if piece := os.read(_OUTPUT, _PIPE_BYTES):
            self._save(self._stream.feed(piece))
            return
        self._save(self._stream.flush())
        self._meter.save(has_ended=True)
        self._forget(_OUTPUT)
        # This releases the log's lock for the task's next run.
        os.close(_FILE)
        os.close(_ERRORS)

    def _answer(self) -> None:
        self._forget(self._control)
        with suppress(OSError):
            if not os.read(self._control, 1):
                return
            # One read for what is in the pipe, and one for its end. A process that was left running may never stop.
            for _ in range(2):
                if self._poll.poll(0):
                    self._copy()
            self._save(self._stream.flush())
            if _OUTPUT in self._open:
                self._meter.save(has_ended=True)
            os.write(self._control, b"%d\n" % self._log.total)

    def _save(self, output: bytes) -> None:
        if output:
            # On a full disk the output is lost, but the work goes on.
            with suppress(OSError):
                self._log.write(output)
            self._meter.feed(output)

    def _forget(self, descriptor: int) -> None:
        self._open.remove(descriptor)
        self._poll.unregister(descriptor)


def main(control: int, length: int) -> None:
    # A service manager sends SIGTERM to every process of the service, and workers still write as they stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings = b""
    while len(settings) < length:
        if not (piece := os.read(control, length - len(settings))):
            return
        settings += piece
    _Writer(control, **json.loads(settings)).run()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
