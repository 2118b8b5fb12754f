"""A task's log file: opening it for a new run, and keeping one run's output within a limit.

Every run starts a process that imports this module, so it uses only the quickest parts of the standard library.
"""

import fcntl
import os
import time

# A limit below this would leave too little of a run to read.
_LEAST_KEPT_BYTES = 32 * 1024
# A cut moves this far at most, to fall between two lines.
_LONGEST_LINE_BYTES = 1000
_WRITER_EXIT_SECONDS = 0.5


class BoundedLog:
    """Appends one run's output to a log, and cuts out the middle of it when it has grown to twice `limit`.

    The first and the last half of `limit` are always kept. Earlier runs' output is never changed.
    """

    def __init__(self, descriptor: int, limit: int) -> None:
        self._descriptor, self._kept = descriptor, max(limit // 2, _LEAST_KEPT_BYTES)
        self._start = os.fstat(descriptor).st_size
        # The number of bytes at the start that stay, once the first cut has settled it.
        self._head = 0
        self.total = 0

    def write(self, output: bytes) -> None:
        self.total += len(output)
        size = os.fstat(self._descriptor).st_size
        if size - self._start + len(output) > 4 * self._kept:
            output = self._cut(size, output)
        self._append(output)

    def _cut(self, size: int, output: bytes) -> bytes:
        """Shorten the file to its head, and return what should follow that."""
        if not self._head:
            missing = max(0, self._start + self._kept - size)
            self._append(output[:missing])
            size, output = size + missing, output[missing:]
            self._head = len(whole_first_lines(os.pread(self._descriptor, self._kept, self._start)))
        from_file = max(0, self._kept - len(output))
        tail = whole_last_lines(os.pread(self._descriptor, from_file, max(0, size - from_file)) + output[-self._kept :])
        os.ftruncate(self._descriptor, self._start + self._head)
        return gap(self.total - self._head - len(tail)) + tail

    def _append(self, output: bytes) -> None:
        while output:
            output = output[os.write(self._descriptor, output) :]


def gap(left_out: int) -> bytes:
    return f"\n[triago: {left_out:,} bytes of output are left out here]\n".encode()


def whole_first_lines(head: bytes) -> bytes:
    end = head.rfind(b"\n", -_LONGEST_LINE_BYTES)
    return head[:end] if end > 0 else head


def whole_last_lines(tail: bytes) -> bytes:
    return tail[tail.find(b"\n", 0, _LONGEST_LINE_BYTES) + 1 :]


def abridged(descriptor: int, head_bytes: int, tail_bytes: int, total: int | None = None) -> bytes:
    """A file's start and end. `total` is the size of the output, if the file has already lost its middle."""
    size = os.fstat(descriptor).st_size
    if size <= head_bytes + tail_bytes:
        return os.pread(descriptor, size, 0)
    head, tail = os.pread(descriptor, head_bytes, 0), os.pread(descriptor, tail_bytes, size - tail_bytes)
    return head + gap((total or size) - head_bytes - tail_bytes) + tail


def wait_for_writer(descriptor: int) -> None:
    if lock(descriptor):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def lock(descriptor: int) -> bool:
    """Take the lock that a log's writer holds, allowing a writer a moment to finish. False if it goes on writing."""
    deadline = time.monotonic() + _WRITER_EXIT_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        else:
            return True


START_FILE, READING_FILE = "agent-start.json", "agent-reading.json"
