"""Keeps large boards' search indexes up to date in a daemon, so that a search finds little or nothing left to index.

No answer depends on it: a search still has the index catch up first. It takes no lock that a board's writers need.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue

from orchestrator.board.board import Board
from orchestrator.domain.problem import TriagoError

# A busy board's changes are gathered for this long.
_REST_SECONDS = 3
_SHUTDOWN_SECONDS = 5


class Indexer:
    def __init__(self) -> None:
        self._due: SimpleQueue[Board] = SimpleQueue()
        self._woken, self._stop = threading.Event(), threading.Event()

    @contextmanager
    def running(self) -> Iterator["Indexer"]:
        thread = threading.Thread(target=self._keep_up, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            self._woken.set()
            thread.join(_SHUTDOWN_SECONDS)

    def wake(self, boards: Iterable[Board]) -> None:
        """These boards may have changed."""
        for board in boards:
            self._due.put(board)
            self._woken.set()

    def _keep_up(self) -> None:
        while self._woken.wait() and not self._stop.wait(_REST_SECONDS):
            self._woken.clear()
            for board in dict.fromkeys(self._due.get() for _ in range(self._due.qsize())):
                # The tick reports a board that cannot be read, and a search replaces an index that cannot be used.
                with suppress(TriagoError, OSError):
                    self._index(board)
            if self._stop.is_set():
                return

    def _index(self, board: Board) -> None:
        if self._stop.is_set():
            return
        # The board is not kept open, since a long snapshot would keep its log from being emptied.
        with board.read() as store:
            index = store.search.stored_index()
        if index:
            with closing(index):
                began = time.thread_time()
                for _ in index.catching_up_early():
                    # Python runs one thread at a time, so the ticks get at least as much of it.
                    if self._stop.wait(time.thread_time() - began):
                        return
                    began = time.thread_time()
