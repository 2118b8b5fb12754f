"""The process that copies a worker's or a check's output to a file, masking secrets and keeping the file bounded.

It lives in a session of its own, until the last process that can write the output has ended. So it outlives the
dispatcher, saves the last words of a worker that is killed, and serves any process that the worker left running.

Standard input is the output, and standard output is the file. The arguments are the descriptor of a socket, and the
length of the settings that arrive there as JSON. A newline after them asks for all output so far to be saved. The
answer is the number of bytes that it came to.
"""

import json
import os
import select
import signal
import sys
from contextlib import suppress

from orchestrator.secrecy.masking import Mask, MaskedStream
from orchestrator.store.log_file import BoundedLog

_OUTPUT, _FILE, _ERRORS = 0, 1, 2
# No pipe holds more than this, so one read empties it.
_PIPE_BYTES = 1024 * 1024


class _Writer:
    def __init__(self, control: int, secrets: dict[str, str], limit: int) -> None:
        self._control, self._open = control, {_OUTPUT, control}
        self._stream, self._log = MaskedStream(Mask(secrets)), BoundedLog(_FILE, limit)
        # Unlike select, poll takes the high descriptor that a busy dispatcher may have passed.
        self._poll = select.poll()
        for descriptor in self._open:
            self._poll.register(descriptor, select.POLLIN)

    def run(self) -> None:
        while self._open:
            if self._control in dict(self._poll.poll()):
                self._answer()
            else:
                self._copy()

    def _copy(self) -> None:
        if piece := os.read(_OUTPUT, _PIPE_BYTES):
            self._save(self._stream.feed(piece))
            return
        self._save(self._stream.flush())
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
            os.write(self._control, b"%d\n" % self._log.total)

    def _save(self, output: bytes) -> None:
        # On a full disk the output is lost, but the work goes on.
        with suppress(OSError):
            if output:
                self._log.write(output)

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
