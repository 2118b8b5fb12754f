"""Real worker processes for the dispatcher's tests, and ways to wait for them."""

import os
import shlex
import signal
import time
from contextlib import suppress

from orchestrator import processes
from orchestrator.board.board import Board, all_boards
from orchestrator.dispatch.remote.runner import offered_profiles
from orchestrator.dispatch.tick import Dispatcher, Options
from orchestrator.home import Home
from orchestrator.store import backend_of

COMPLETES = "triago complete --summary done"
SLEEPS = "sleep 300"


def until(condition, seconds=60):
    """The limit only ends a test that would hang."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "it never happened"
        # Looking takes processor time from whatever is awaited.
        time.sleep(min(0.01 + waited / 10, 0.1))
    return result


def is_alive(pid):
    return processes.fingerprint(int(pid)) is not None


def is_listening(board, task_id):
    """Whether the task's run has a driver that would pass a comment on at once."""
    with board.read() as store:
        return store.runs.facts(store.tasks.get(task_id).current_run_id).is_listening


class Crew:
    """Profiles that run shell scripts, and a dispatcher whose clock can be moved on."""

    def __init__(self, triago):
        self._triago = triago
        self.ahead = 0
        self._dispatchers = []

    def hire(self, script, name="backend"):
        self._triago("profile", "set", name, "--command", shlex.join(["sh", "-c", script]))

    def get_ready(self):
        """The dispatcher itself starts them, so there is nothing to wait for."""

    def task(self, *flags, title="A task", assignee="backend"):
        return self._triago.create(title, "--assignee", assignee, *flags)

    def dispatch(self, *flags, status=0):
        return self._triago("dispatch", "--json", *flags, status=status).json

    def started(self, *flags):
        return [one["task_id"] for one in self.dispatch(*flags)["spawned"]]

    def run(self, *flags):
        """One tick, and then the end of the workers that it started."""
        report = self.dispatch(*flags)
        while living := list(filter(is_alive, self.pids())):
            until(lambda: not any(map(is_alive, living)))
        return report

    def later(self, seconds):
        """One tick of a new dispatcher, that much further on, with auto-decompose seen to its end."""
        self.ahead += seconds
        dispatcher = Dispatcher(Home.locate(), Options(), lambda: time.time() + self.ahead)
        self._dispatchers.append(dispatcher)
        tick = dispatcher.tick()
        dispatcher.auto.wait()
        dispatcher.close()
        return tick

    def pids(self):
        home = Home.locate()
        found = []
        for slug in backend_of(home).board_slugs():
            with suppress(Exception), Board.named(home, slug).read() as store:
                found += [worker.pid for worker in store.workers.all() if worker.pid]
        return found

    def dismiss(self):
        for pid in self.pids():
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)


class RemoteCrew(Crew):
    """The same on PostgreSQL, where a `triago worker` starts the processes and sees them end."""

    def __init__(self, triago):
        super().__init__(triago)
        self._runner = None

    def get_ready(self):
        self._runner = self._runner or self._triago.start("worker")
        offered = offered_profiles(Home.locate(), [])
        until(lambda: any(one.is_alive and one.offers == offered for one in self._runners()))

    def dispatch(self, *flags, status=0):
        self.get_ready()
        report = super().dispatch(*flags, status=status)
        until(lambda: all(worker.pid for worker in self._workers()))
        return report

    def run(self, *flags):
        report = self.dispatch(*flags)
        until(lambda: not self._workers())
        return report

    def _runners(self):
        return backend_of(Home.locate()).runners()

    def _workers(self):
        found = []
        for board in all_boards(Home.locate()):
            with board.read() as store:
                found += store.workers.all()
        return found

    def dismiss(self):
        if self._runner:
            self._runner.kill()
            self._runner.communicate()
