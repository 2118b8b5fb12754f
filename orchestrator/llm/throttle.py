"""Limits how many requests are open at once, and narrows the limit when a server makes them queue.

A server does not say how many requests it can serve together, so that is read from when the answers come.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.llm.transport import Failure

_KEEP_ALIVE_SECONDS = 20


@dataclass(eq=False)
class Turn:
    """One open request."""

    began: float
    # When the server was last seen to be busy with another request, so that this one may only then have started.
    served_from: float
    answers_meanwhile: int = 0
    had_company: bool = False


class Throttle:
    def __init__(self, widest: int, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.width = self.widest = widest
        self._timeout = timeout
        self._clock = clock
        self._changed = threading.Condition()
        self._open: list[Turn] = []
        # The last request that timed out had the server to itself, so queueing is not the cause.
        self._is_hung = False
        self._is_closed = False

    @contextmanager
    def turn(self, keep_alive: Callable[[], None]) -> Iterator[Turn]:
        """Wait until a request may be sent. `keep_alive` is called now and then during a long wait."""
        while not (turn := self._enter()):
            keep_alive()
        try:
            yield turn
        finally:
            with self._changed:
                self._open.remove(turn)
                self._changed.notify_all()

    def _enter(self) -> Turn | None:
        def has_room() -> bool:
            return self._is_closed or len(self._open) < self.width

        with self._changed:
            if not self._changed.wait_for(has_room, _KEEP_ALIVE_SECONDS):
                return None
            if self._is_closed:
                raise Failure("error", "the command was interrupted")
            now = self._clock()
            self._open.append(turn := Turn(now, now))
            for one in self._open:
                one.had_company |= len(self._open) > 1
            return turn

    def answered(self, turn: Turn) -> None:
        with self._changed:
            now, self._is_hung = self._clock(), False
            for other in self._open:
                # No more than this can have been ahead of it. Past that, it is hung, however well the others do.
                if other is not turn and other.answers_meanwhile < self.widest - 1:
                    other.answers_meanwhile += 1
                    other.served_from = now
            if turn.answers_meanwhile and now - turn.began > self._timeout / 2:
                self.width = min(self.width, (turn.answers_meanwhile + 1) // 2)
            elif now - turn.began < self._timeout / 4:
                self.width = min(self.width + 1, self.widest)

    def may_be_queued(self, turn: Turn) -> bool:
        """Whether an older request is still open, and the server has had less than a whole timeout to answer it."""
        with self._changed:
            return self._open[0] is not turn and self._clock() - turn.served_from < self._timeout

    def timed_out(self, turn: Turn) -> bool:
        """Note a timeout. Returns whether to send the request again, because it may do better alone.

        A server that shares one processor among its requests can be too slow for all of them together.
        """
        with self._changed:
            if not turn.had_company:
                self._is_hung, self.width = True, self.widest
            elif not self._is_hung:
                self.width = max(1, self.width // 2) if turn.answers_meanwhile else 1
            return not self._is_hung

    @property
    def is_hung(self) -> bool:
        return self._is_hung

    def close(self) -> None:
        """Refuse the requests that still wait, so that an interrupted command spends nothing more."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
