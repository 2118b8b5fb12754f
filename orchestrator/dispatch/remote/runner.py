"""`triago worker`: tells the board what this host can run, and runs what it is sent.

A runner that loses contact with the server cannot tell whether the server is down or only this host is cut off. In the
second case a dispatcher will give its runs to another host. So the guard process pauses the runner's workers before
that can happen. When contact returns, the runner kills the workers whose runs were given away and resumes the others.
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
from orchestrator.board.board import Board, all_boards
from orchestrator.dispatch.lanes import Lane, NoLane, judging_lane, lane_of
from orchestrator.dispatch.remote import guard
from orchestrator.dispatch.remote.runs import Runs
from orchestrator.dispatch.remote.scheduling import REPOSITORY
from orchestrator.domain import Offer, Runner
from orchestrator.errors import Conflict, TriagoError
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.locks import locked
from orchestrator.store.backend import backend_of
from orchestrator.store.postgres.deliveries import Receiver
from profiles.profile import DEFAULT
from profiles.starters import is_starter
from profiles.yaml_file import replace_text

_POLL_SECONDS = 0.02
_LOOK_SECONDS = 0.4
_OFFER_SECONDS = 1.5


@dataclass(frozen=True)
class Terms:
    # Empty means every profile in the home.
    profiles: Sequence[str]
    slots: int
    # Seconds that the runner may be silent before its runs go to other runners.
    patience: float


def serve_runs(
    home: Home, terms: Terms, drain: threading.Event, quit: threading.Event, tell: Callable[[str], None]
) -> None:
    """Once `drain` is set, take no more runs and return after the last. Once `quit` is set, give the runs back."""
    home.ensure()
    url, password = backend_of(home).runner_registry().credentials()
    with _own_name(home) as (name, url_file):
        guard.signal_marked(f"{name} ", signal.SIGKILL)
        # The mark includes the pid, so that the guard of a dying runner does not kill its successor's workers.
        mark = f"{name} {os.getpid()} "
        url_file = url_file.with_suffix(f".{os.getpid()}.url")
        with guard.guarded(mark, url_file) as allow_until:
            replace_text(url_file, url)
            inherited = {key: value for key, value in home.environ.items() if key not in (DATABASE_URL, "PGPASSWORD")}
            for_runs = replace(home, environ=inherited | {DATABASE_URL_FILE: str(url_file), guard.MARK: mark})
            runs = Runs(for_runs, name, terms.patience, password, tell)
            _Service(for_runs, name, allow_until, terms, runs, drain, quit, tell).run()


def offered_profiles(home: Home, chosen: Sequence[str]) -> dict[str, Offer]:
    """The chosen profiles. If none was chosen, every profile except the starter profiles that have no agent."""
    found = {}
    for profile in home.roster.all():
        if chosen and profile.name not in chosen:
            continue
        own = lane_of(home, profile.name)
        judging = judging_lane(home, profile.name, own)
        is_idle = not chosen and isinstance(own, NoLane) and own.lacks_agent and is_starter(profile)
        # The default profile judges most roots, which the model lane can do without an agent.
        if not is_idle or profile.name == DEFAULT:
            found[profile.name] = Offer(
                profile.description,
                profile.description_auto,
                routable=profile.routable and not is_idle,
                lane=own.name if isinstance(own, Lane) else "",
                judging_lane=judging.name if isinstance(judging, Lane) else "",
                remedy=own.remedy if isinstance(own, NoLane) else "",
            )
    return found


class _Service:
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
        self._registry = backend_of(home).runner_registry()
        self._receiver = Receiver(self._registry.server, name, terms.slots, terms.patience, runs.start)
        self._over = threading.Event()
        self._published: tuple[Runner, int | None] | None = None
        self._offers, self._offered_at = offered_profiles(home, terms.profiles), time.monotonic()
        self._in_touch_at = guard.clock()
        # What is going wrong at present, by activity.
        self._troubles: dict[object, str] = {}

    def run(self) -> None:
        runnable = ", ".join(name for name, offer in self._offers.items() if offer.lane)
        self._tell(f"{self._name} runs {runnable or 'nothing yet'}, {self._terms.slots} at once")
        for name, offer in self._offers.items():
            if not offer.lane:
                self._tell(f"tasks of {name} cannot start here: {offer.remedy}")
        jobs = (lambda: self._receiver.run(self._over), self._keep_in_touch, self._supervise)
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        self._keep_the_guard_told()
        self._over.set()
        # Let the receiver remove its heartbeat, so that dispatchers stop sending runs at once.
        threads[0].join(2)

    def _keep_the_guard_told(self) -> None:
        """Keep moving the guard's deadline. This thread must never wait on the network."""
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
                self._offers = offered_profiles(self._home, self._terms.profiles)
            self._offered_at = time.monotonic()
        slots = 0 if self._drain.is_set() else self._terms.slots
        folders = {question: _is_here(question) for question in self._registry.questions()}
        now = Runner(self._name, self._home.host, slots, self._offers, folders, True, False), self._receiver.worker_id
        if now != self._published or not is_listed:
            self._registry.publish(*now, self._terms.patience)
            self._published = now

    def _supervise(self) -> None:
        while not self._over.is_set():
            with self._carrying_on("boards"):
                self._runs.read_settings()
                takes_no_more, on_record = self._published and self._published[0].slots == 0, 0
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
        """Report a failure once and carry on: the runner is unattended, and the next try may succeed."""
        try:
            yield
            self._troubles.pop(activity, None)
        except Exception as error:
            trouble = str(error) if isinstance(error, TriagoError) else f"{type(error).__name__}: {error}"
            if trouble not in list(self._troubles.values()):
                self._tell(trouble)
            self._troubles[activity] = trouble


@contextmanager
def _own_name(home: Home) -> Iterator[tuple[str, Path]]:
    """A name that survives a restart of the runner, and is unique even among cloned machines. Also its lock file."""
    digest = zlib.crc32(f"{processes.boot()} {home.root}".encode())
    for number in count(1):
        with locked(path := home.state_folder / "stations" / f"{digest:08x}-{number}.lock", wait=0) as had:
            if had:
                yield f"{home.host[:100]}/{path.stem}", path
                return


def _is_here(question: str) -> bool:
    """Answer a dispatcher's question whether this host has a folder, or a repository around a folder."""
    folder = Path(os.path.expanduser(question.removeprefix(REPOSITORY)))  # noqa: PTH111
    try:
        if question.startswith(REPOSITORY):
            is_bare = (folder / "objects").is_dir()
            return folder.is_absolute() and (
                is_bare or any((one / ".git").exists() for one in [folder, *folder.parents])
            )
        return folder.is_absolute() and folder.is_dir()
    except OSError:
        return False
