"""How long this host has been awake, so that a laptop's sleep does not count against its workers' time limits.

The board's times are by the wall clock, which goes on during sleep. The monotonic clock does not. So a dispatcher sees
a sleep as a jump in the difference between the two, even if it was not running then. The sleeps are kept in a file,
for the next dispatcher.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator import processes
from orchestrator.board.board import folder_name
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from profiles.yaml_file import replace_text

# A smaller jump may only be a busy machine, or a clock that was corrected.
_SHORTEST_SLEEP_SECONDS = 2
_MOST_SLEEPS = 1000


@frozen
class Sleeps:
    # When each began and ended, by the wall clock. They are in order, and do not overlap.
    periods: Sequence[tuple[float, float]] = ()
    # When they were read. No later time is counted, because the host may have slept again since.
    known_until: float = math.inf

    def awake_between(self, start: int, end: int) -> int:
        end = int(min(end, self.known_until))
        asleep = sum(max(0, min(end, woke) - max(start, slept)) for slept, woke in self.periods)
        return end - start - round(asleep)


def sleeps_of(
    home: Home, *, clock: Callable[[], float] = time.time, standstill: float = 0, save: bool = True
) -> Sleeps:
    """This host's sleeps, including one that has not been noticed before.

    `standstill` is the length of a sleep that has just ended, and that the clocks do not show. The workers of a frozen
    virtual machine have one, and so do those that a runner has paused.
    """
    path, known_until, now = _file(home), clock(), time.time()
    # On Linux and macOS, every process shares the monotonic clock.
    offset, known, periods = now - time.monotonic(), None, []
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        if stored["boot"] == processes.boot():
            known, periods = float(stored["offset"]), [(float(start), float(end)) for start, end in stored["sleeps"]]
    if known is not None and abs(offset - known) < _SHORTEST_SLEEP_SECONDS and not standstill:
        return Sleeps(periods, known_until)
    # The sleep may have ended earlier than now. Placing it last errs towards giving a worker more time.
    if (length := max(standstill, 0 if known is None else offset - known)) > 0:
        overlapping = [start for start, end in periods if end >= now - length]
        periods = [*periods[: len(periods) - len(overlapping)], (min([now - length, *overlapping]), now)]
    # A full disk must not stop supervision. The sleep is then noticed again next time.
    with suppress(OSError):
        if save and home.root.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_text(
                path, json.dumps({"boot": processes.boot(), "offset": offset, "sleeps": periods[-_MOST_SLEEPS:]})
            )
    return Sleeps(periods, known_until)


@contextmanager
def noting_standstills(home: Home) -> Iterator[Callable[[], None]]:
    """Record as a sleep any time for which this process does not run. Yields a function that checks at once."""
    lock, stop, last = threading.Lock(), threading.Event(), time.monotonic()

    def check() -> None:
        nonlocal last
        with lock:
            if (gap := time.monotonic() - last) > _SHORTEST_SLEEP_SECONDS:
                sleeps_of(home, standstill=gap)
            last = time.monotonic()

    def keep_checking() -> None:
        while not stop.wait(_SHORTEST_SLEEP_SECONDS / 4):
            check()

    threading.Thread(target=keep_checking, daemon=True).start()
    try:
        yield check
    finally:
        stop.set()


def _file(home: Home) -> Path:
    return home.state_folder / "sleeps" / f"{folder_name(home.host)}.json"
