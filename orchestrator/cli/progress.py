"""Shows on standard error what is being waited for: a live line on a terminal, occasional lines elsewhere."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from orchestrator.cli.output import inert, one_line, warn

_SPINNER = "|/-\\"
_FIRST_LINE_SECONDS = 2
_LINE_EVERY_SECONDS = 15


class Ticker:
    def __init__(self, total: int = 1) -> None:
        self._total = total
        self._finished = 0
        self._status = ""
        self._noticed: set[str] = set()
        self._on_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._clear()

    def update(self, status: str) -> None:
        with self._lock:
            self._status = status
            if not status:
                self._clear()

    def notice(self, text: str) -> None:
        with self._lock:
            if text not in self._noticed:
                self._noticed.add(text)
                self._clear()
                warn(text)

    def count(self, finished: int, total: int) -> None:
        self._finished, self._total = finished, total

    @contextmanager
    def finishing_one(self) -> Iterator[None]:
        """Keeps the live line out of the way while a result is printed."""
        with self._lock:
            self._finished += 1
            self._clear()
            yield

    def _tick(self) -> None:
        started = time.monotonic()
        next_line: float = _FIRST_LINE_SECONDS
        while not self._stop.wait(0.1):
            elapsed = time.monotonic() - started
            with self._lock:
                if not self._status:
                    continue
                count = f"{self._finished} of {self._total} done, " if self._total > 1 else ""
                line = inert(one_line(f"[{elapsed:.0f} s] {count}{self._status}"))
                if self._on_terminal:
                    line = f"{_SPINNER[int(elapsed * 8) % 4]} {line}"[: shutil.get_terminal_size().columns - 1]
                    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
                elif elapsed >= next_line:
                    next_line = elapsed + _LINE_EVERY_SECONDS
                    warn(line)

    def _clear(self) -> None:
        if self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
