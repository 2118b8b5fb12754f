"""`triago worker`: tells the board what this host can run, and runs what it is sent.

A station that loses touch cannot tell an outage from being cut off alone. So its guard pauses its processes before any
dispatcher may give their runs to another host. Back in touch, it kills those given away, and resumes the rest.
"""

import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.board.boards import all_boards
from orchestrator.dispatch.remote import guard, offering
from orchestrator.dispatch.remote.registry import registry, server_of
from orchestrator.dispatch.remote.runs import Runs
from orchestrator.domain import Station
from orchestrator.errors import Conflict, TriagoError
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.locks import locked
from orchestrator.store.postgres.connections import credentials
from orchestrator.store.postgres.deliveries import Receiver
from profiles.yaml_file import replace_text

_POLL_SECONDS = 0.02
_LOOK_SECONDS = 0.4
_OFFER_SECONDS = 1.5


@dataclass(frozen=True)
class Terms:
    # Empty means all that the home has.
    profiles: Sequence[str]
    places: int
    # How long it may be silent before its runs go to others.
    patience: float


def run_station(
    home: Home, terms: Terms, drain: threading.Event, quit: threading.Event, tell: Callable[[str], None]
) -> None:
    """After `drain` it takes no more, and ends with its last run. After `quit` it gives its runs back."""
    home.ensure()
    url, password = credentials(server_of(home))
    with _own_name(home) as (name, url_file):
        guard.signal_marked(f"{name} ", signal.SIGKILL)
        # The pid keeps a dying station's guard from its successor's processes.
        mark = f"{name} {os.getpid()} "
        url_file = url_file.with_suffix(f".{os.getpid()}.url")
        with guard.guarded(mark, url_file) as allow_until:
            replace_text(url_file, url)
            inherited = {key: value for key, value in home.environ.items() if key not in (DATABASE_URL, "PGPASSWORD")}
            for_runs = replace(home, environ=inherited | {DATABASE_URL_FILE: str(url_file), guard.MARK: mark})
            runs = Runs(for_runs, name, terms.patience, password, tell)
            _Station(for_runs, name, allow_until, terms, runs, drain, quit, tell).run()


@contextmanager
def _own_name(home: Home) -> Iterator[tuple[str, Path]]:
    """The same after a restart, and unlike any other's, even on a machine that is a copy of this one."""
    digest = zlib.crc32(f"{processes.boot()} {home.root}".encode())
    for slot in count(1):
        with locked(path := home.state_folder / "stations" / f"{digest:08x}-{slot}.lock", wait=0) as had:
            if had:
                yield f"{home.host[:100]}/{path.stem}", path
                return


class _Station:
    def __init__(
        self,
        home: Home,
        name: str,
        allow_until: Callable[[float], object],
        terms: Terms,
        runs: Runs,
        drain: threading.Event,
        quit: threading.Event,
        tell: Callable[[str], None],
    ) -> None:
        self._home, self._name, self._allow_until, self._terms, self._runs = home, name, allow_until, terms, runs
        self._drain, self._quit, self._tell = drain, quit, tell
        self._registry = registry(home)
        self._receiver = Receiver(server_of(home), name, terms.places, terms.patience, runs.start)
        self._over = threading.Event()
        self._published: tuple[Station, int | None] | None = None
        self._offers, self._offered_at = offering.offers(home, terms.profiles), time.monotonic()
        self._in_touch_at = guard.clock()
        # What is going wrong at present, by activity.
        self._troubles: dict[object, str] = {}

    def run(self) -> None:
        runnable = ", ".join(name for name, offer in self._offers.items() if offer.lane)
        self._tell(f"{self._name} runs {runnable or 'nothing yet'}, {self._terms.places} at once")
        for name, offer in self._offers.items():
            if not offer.lane:
                self._tell(f"tasks of {name} cannot start here: {offer.remedy}")
        jobs = (lambda: self._receiver.run(self._over), self._keep_in_touch, self._supervise)
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        self._keep_the_guard_told()
        self._over.set()
        # The receiver takes its heartbeat away as it ends.
        threads[0].join(2)

    def _keep_the_guard_told(self) -> None:
        """This thread never waits on the network."""
        was_cut_off = is_draining = False
        told = None
        while not self._over.is_set():
            if (deadline := self._in_touch_at + self._terms.patience / 2) != told:
                try:
                    self._allow_until(told := deadline)
                except BrokenPipeError:
                    guard.signal_marked(self._home.environ[guard.MARK], signal.SIGKILL)
                    raise Conflict("The worker's guard process has died, so its runs were killed.") from None
            if self._drain.is_set() and not is_draining:
                self._tell("taking no more runs, and waiting for those under way. A second signal gives them back")
                is_draining = True
            is_cut_off = guard.clock() > deadline
            if is_cut_off and self._quit.is_set():
                return
            if is_cut_off != was_cut_off:
                self._tell("out of touch with the board, so the runs are paused" if is_cut_off else "in touch again")
            was_cut_off = is_cut_off
            time.sleep(0.05)

    def _keep_in_touch(self) -> None:
        while not self._over.is_set():
            is_listed = True
            with self._carrying_on("touch"):
                began, seen = guard.clock(), self._registry.find(self._name)
                is_listed = seen is not None
                if seen and seen.is_alive:
                    self._runs.kill_those_given_away()
                    self._in_touch_at = began
            with self._carrying_on("offer"):
                self._publish(is_listed=is_listed)
            self._over.wait(_LOOK_SECONDS if self._published and self._published[1] else _LOOK_SECONDS / 8)

    def _publish(self, *, is_listed: bool) -> None:
        if time.monotonic() - self._offered_at > _OFFER_SECONDS:
            with self._carrying_on("profiles"):
                self._offers = offering.offers(self._home, self._terms.profiles)
            self._offered_at = time.monotonic()
        places = 0 if self._drain.is_set() else self._terms.places
        folders = offering.answers(self._registry.questions())
        now = Station(self._name, self._home.host, places, self._offers, folders, True, False), self._receiver.worker_id
        if now != self._published or not is_listed:
            self._registry.publish(*now, self._terms.patience)
            self._published = now

    def _supervise(self) -> None:
        while not self._over.is_set():
            with self._carrying_on("boards"):
                self._runs.read_settings()
                takes_no_more, on_record = self._published and self._published[0].places == 0, 0
                for board in filter(Board.exists, all_boards(self._home)):
                    with self._carrying_on(board):
                        on_record += self._runs.supervise(board, giving_up=self._quit.is_set())
                if takes_no_more and not on_record and self._runs.is_idle():
                    self._over.set()
            due = time.monotonic() + _LOOK_SECONDS
            while not self._over.wait(_POLL_SECONDS) and time.monotonic() < due:
                if self._runs.any_has_exited() and not self._troubles:
                    break

    @contextmanager
    def _carrying_on(self, activity: object) -> Iterator[None]:
        """Nobody is there to restart us, and the next try may go well. One activity's trouble stops no other."""
        try:
            yield
            self._troubles.pop(activity, None)
        except Exception as error:
            trouble = str(error) if isinstance(error, TriagoError) else f"{type(error).__name__}: {error}"
            if trouble not in list(self._troubles.values()):
                self._tell(trouble)
            self._troubles[activity] = trouble
