"""What one dispatcher watches: which boards need a tick and which are kept open, and the home's own files.

A board with nothing to do is passed over until it changes. An open SQLite board takes file descriptors, so only as many
are kept open as the process can afford, and the others are watched through their files' times.
"""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import count

from orchestrator.board.automation import hermes_pause, pause_file, pauses_file, state_file
from orchestrator.board.board import Board, all_boards, board_details
from orchestrator.domain.problem import ConfigError, StoreError
from orchestrator.domain.task import Status
from orchestrator.home import Home
from orchestrator.store import backend_of
from orchestrator.store.store import Store

# A board's file, its log, its shared memory and its tick lock, with one to spare.
_DESCRIPTORS_PER_BOARD = 5
_RESERVED_DESCRIPTORS = 128
_FEWEST_OPEN = 4
# Two writes this close together may leave a file with the same time.
_RECENT_SECONDS = 1

_SETTINGS = ("config.yaml", ".env", "profile.yaml", "active_profile")
# A file that was written this recently may be only half written.
_SETTLING_SECONDS = 0.1
_LONGEST_SAVE_SECONDS = 10


@dataclass
class _Served:
    store: Store | None = None
    closing: ExitStack = field(default_factory=ExitStack)
    identity: int | None = None
    # The board's version at the start of its last tick.
    version: object = None
    # Whether it has changed, or has not been looked at since the settings did.
    is_unseen: bool = True
    # Whether it has work that may go on without a change to the board.
    is_active: bool = True
    workers: int = 0
    last_turn: int = 0


class OpenBoards:
    def __init__(self, home: Home, only: Board | None, clock: Callable[[], float], *, dry_run: bool) -> None:
        self._home, self._only, self._clock, self._dry_run = home, only, clock, dry_run
        self._served: dict[Board, _Served] = {}
        self._turns = count(1)
        # The turns at which this tick began, and at which any board was last found to have changed.
        self._tick_began = self._last_change = 0
        self._due: list[Board] = []
        # A server's boards share connections, and a dry run's are copies in memory.
        self.most = sys.maxsize if dry_run or backend_of(home).spans_hosts else _affordable()

    def __len__(self) -> int:
        """How many boards exist and are not archived, as far as is known."""
        return sum(served.identity is not None for served in self._served.values())

    @property
    def workers(self) -> int:
        return sum(served.workers for served in self._served.values())

    @property
    def has_unseen(self) -> bool:
        return any(served.is_unseen for served in self._served.values())

    @property
    def has_missed_a_change(self) -> bool:
        """Whether a due board has had no tick since any board changed. Another's change may have freed a slot."""
        return any(self._served[board].last_turn < self._last_change for board in self._due)

    def store_of(self, board: Board) -> Store | None:
        return self._served[board].store if board in self._served else None

    def has_changed(self) -> bool:
        return any(_version(board, served) != served.version for board, served in self._served.items())

    def due(self, *, everything: bool) -> Iterator[Board]:
        """The boards that need a tick. Those with workers come first, and then those that have waited longest."""
        self._tick_began = next(self._turns)
        listed = [self._only] if self._only else all_boards(self._home)
        for board in self._served.keys() - set(listed):
            self._served.pop(board).closing.close()
        for board in listed:
            served = self._served.setdefault(board, _Served())
            if everything or _version(board, served) != served.version:
                served.is_unseen, self._last_change = True, self._tick_began
        due = [board for board in listed if self._served[board].is_unseen or self._served[board].is_active]
        due.sort(key=lambda board: self._served[board].last_turn)
        with_workers = [board for board in due if self._served[board].workers][: self.most // 2]
        self._due = list(dict.fromkeys([*with_workers, *due]))
        return iter(self._due)

    def open(self, board: Board) -> Store | None:
        """Open a board for this tick. None if it does not exist or is archived."""
        served = self._served[board]
        served.is_unseen, served.is_active, served.last_turn = False, True, next(self._turns)
        served.version = _version(board, served)
        identity = board.storage.identity()
        if identity is not None and not self._only and board_details(board)["archived"]:
            identity = None
        # The file may have been restored from a backup.
        if identity != served.identity:
            self.close(board)
            served.identity, served.workers = identity, 0
        if identity is not None and served.store is None:
            self._make_room()
            opening = board.storage.rehearsing(self._clock) if self._dry_run else board.write(self._clock)
            served.store = served.closing.enter_context(opening)
        # Read before the tick, so that a change made during the tick causes another tick.
        served.version = _version(board, served)
        if served.store:
            served.store.check_format()
        return served.store

    def note_state(self, board: Board, store: Store) -> None:
        """Record, at the end of a board's tick, whether it needs the next."""
        served = self._served[board]
        served.workers = len(store.workers.all())
        has_work = store.hidden.any_in_sight([Status.TRIAGE, Status.READY, Status.RUNNING])
        served.is_active = bool(served.workers or has_work or store.hidden.next_end())

    def close(self, board: Board) -> None:
        served = self._served[board]
        served.version, served.store = _file_version(board), None
        served.closing.close()

    def close_all(self) -> None:
        for board in self._served:
            self.close(board)

    def _make_room(self) -> None:
        opened = [board for board, served in self._served.items() if served.store]
        if len(opened) >= self.most:
            # Close the board that will be needed last.
            places = {board: place for place, board in enumerate(self._due)}
            unused = (board for board in opened if self._served[board].last_turn < self._tick_began)
            board = max(unused, key=lambda board: places.get(board, len(places)))
            served, files = self._served[board], _file_version(board)
            served.is_unseen |= _version(board, served) != served.version
            self.close(board)
            served.version = files


def _affordable() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(_FEWEST_OPEN, (limit - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_BOARD)


def _version(board: Board, served: _Served) -> object:
    return served.store.outside_changes() if served.store else _file_version(board)


def _file_version(board: Board) -> object:
    found = []
    for suffix in ("", "-wal"):
        with suppress(OSError):
            # A reader makes an empty log, which is no change.
            if (stat := os.stat(f"{board.path}{suffix}")).st_size:  # noqa: PTH116
                found.append((stat.st_mtime_ns, stat.st_size, time.time() - stat.st_mtime < _RECENT_SECONDS))
    return found


def stamps(home: Home) -> list[object]:
    """A value that changes when a setting, a profile, the pause, the set of boards or the state of Hermes changes."""
    shared = (state_file(home), pause_file(home), pauses_file(home), home.gateway_lock, home.plugin_marker)
    # Hermes's stop may expire with no change to its file.
    found: list[object] = [hermes_pause(home), *home.roster.names()]
    found += [(path, stat.st_mtime_ns) for path, stat in _stats([*_setting_files(home), *map(str, shared)])]
    with suppress(OSError, StoreError):
        boards = all_boards(home)
        found += [board.slug for board in boards]
        # The default board is listed before it exists. A file may be replaced by a backup.
        found += [boards[0].exists(), *(stat.st_ino for _, stat in _stats([str(board.path) for board in boards]))]
    return found


def await_saves(home: Home) -> None:
    """Give an editor a moment to finish a file. Raises ConfigError while it has a profile's file emptied."""
    files = _setting_files(home)
    ages = [time.time() - stat.st_mtime for _, stat in _stats(files)]
    if recent := [age for age in ages if 0 <= age < _SETTLING_SECONDS]:
        time.sleep(_SETTLING_SECONDS - min(recent))
    for path, stat in _stats(files):
        # With an empty file, the profile's tasks would go to the default agent.
        is_new = abs(time.time() - stat.st_mtime) < _LONGEST_SAVE_SECONDS
        if path.endswith("profile.yaml") and is_new and not stat.st_size:
            raise ConfigError(f"{path} has just been emptied, as by an editor that is saving it.")


def _setting_files(home: Home) -> list[str]:
    return [f"{folder}/{name}" for folder in map(home.roster.folder, home.roster.names()) for name in _SETTINGS]


def _stats(paths: list[str]) -> list[tuple[str, os.stat_result]]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, os.stat(path)))  # noqa: PTH116
    return found
