"""Works through each board's merge queue in a thread, so that a check of several minutes holds up no tick."""

import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from orchestrator.board.board import Board
from orchestrator.domain.records import frozen
from orchestrator.store.store import Store


@frozen
class Turn:
    """What automation did with one result."""

    board: str
    task_id: str | None
    # "merged", "pushed", "sent_back", "delayed", "left" to a person, or "failed". A dry run has "would_land".
    outcome: str
    detail: str

    def __str__(self) -> str:
        return f"{self.task_id or f'the merge queue of {self.board}'}: {self.detail}"


# Lands what may be landed on a board. The flag asks for a dry run.
Pass = Callable[[Board, bool], Iterable[Turn]]


class Lander:
    """A thread may die at any moment with its process. Each step is on the board, so the next goes on from there."""

    def __init__(self, land: Pass | None, *, dry_run: bool) -> None:
        self._land, self._dry_run = land, dry_run
        self._lock = threading.Lock()
        self._threads: dict[Board, threading.Thread] = {}
        # The boards that need a pass which has not begun, and each board's last event when it was last looked at.
        self._due: set[Board] = set()
        self._last_events: dict[Board, int] = {}
        self.finished: SimpleQueue[Turn] = SimpleQueue()

    def look(self, board: Board, store: Store, *, anyway: bool) -> None:
        """Asks for a pass if anything has happened on the board. A repository or a remote changes with no event."""
        if self._land is None or store.merge_queue.is_empty():
            return
        if (event := store.events.last_id()) == self._last_events.get(board) and not anyway:
            return
        self._last_events[board] = event
        with self._lock:
            self._due.add(board)
            if board not in self._threads:
                self._threads[board] = threading.Thread(target=self._passes, args=(self._land, board), daemon=True)
                self._threads[board].start()

    @property
    def is_busy(self) -> bool:
        return bool(self._threads)

    def wait(self) -> None:
        for thread in list(self._threads.values()):
            thread.join()

    def take_finished(self) -> list[Turn]:
        return [self.finished.get() for _ in range(self.finished.qsize())]

    def _passes(self, land: Pass, board: Board) -> None:
        while self._begin_pass(board):
            try:
                for turn in land(board, self._dry_run):
                    self.finished.put(turn)
            except Exception as error:
                # The daemon runs unattended, and the next pass may succeed.
                self.finished.put(Turn(board.slug, None, "failed", f"{type(error).__name__}: {error}"))

    def _begin_pass(self, board: Board) -> bool:
        with self._lock:
            if is_due := board in self._due:
                self._due.remove(board)
            else:
                del self._threads[board]
        return is_due
