"""A soak: workers misbehave at random under a daemon that is paused, stopped, put to sleep and killed.

Nobody mends anything. The work must end by itself, with each task done or waiting for a person with a reason.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.faults.network import until
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.board.holds import holder
from orchestrator.board.situation import Situation
from orchestrator.board.waits import why_not_running
from orchestrator.domain.task import Status, Task
from orchestrator.home import Home
from orchestrator.store.events import BATCH
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.diagnostics import diagnose

_TRIAGO = [sys.executable, "-P", "-m", "orchestrator"]
_SECRET = "soak-secret-7f3a9c1e5b"
_LIMIT_SECONDS = 6
_SLEEP_SECONDS = _LIMIT_SECONDS + 2
_MAX_RUNS, _MAX_DESCENDANTS, _LOG_BYTES = 6, 12, 65536
_CONFIG = f"""kanban:
  max_spawn: 6
  max_runs: {_MAX_RUNS}
  max_descendants: {_MAX_DESCENDANTS}
  dispatch_stale_timeout_seconds: {_LIMIT_SECONDS}
  worker_log_rotate_bytes: {_LOG_BYTES}
"""
_ADD = 'triago create "$1" --assignee "$HERMES_PROFILE"'
# What a worker does, and how often the profile `fickle` chooses it. Each also has a profile that always does it.
_HABITS = {
    "completes": ("triago complete", 40),
    "crashes": ("exit 3", 20),
    "is-killed": ("kill -9 0", 10),
    "floods": ("head -c 3000000 /dev/zero | tr '\\0' x; exit 1", 5),
    "leaks": ('env; triago complete --summary "the key is $SOAK_TOKEN"', 4),
    "leaves-a-child": ("sleep 600 & exit 1", 5),
    "exits-silently": ("exit 0", 2),
    "blocks": ("triago block I need a person", 2),
    "hangs": ("sleep 600", 2),
    "ignores-sigterm": ("trap '' TERM; sleep 600", 1),
    "reclaims-itself": ('triago reclaim "$HERMES_KANBAN_TASK"', 2),
    "files-a-successor": (f"set -- Next; {_ADD}; triago complete", 4),
    "files-three": (f"set -- More; {_ADD}; {_ADD}; {_ADD}; triago complete", 1),
    "waits-for-more": (f'set -- First; triago link $({_ADD} | cut -d" " -f2) $HERMES_KANBAN_TASK; triago complete', 2),
}


def run(runs: int, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        variables = {"HERMES_HOME": f"{folder}/home", "TRIAGO_DATABASE_URL": "", "HERMES_BIN": "none"}
        board = Board.locate(Home.locate(os.environ | variables | {"DB_PASS": f"withheld-{_SECRET}"}))
        _hire(board.home, seed)
        with board.write() as store:
            soak = _Soak(board, store, random.Random(seed))
            try:
                return soak.run(runs)
            finally:
                soak.clean_up()


def _hire(home: Home, seed: int) -> None:
    home.ensure()
    (home.root / "config.yaml").write_text(_CONFIG)
    for name, (script, _) in _HABITS.items():
        (home.root / f"{name}.sh").write_text(script)
    # The run's id picks a line, so that a seed gives the same sequence of habits.
    habits = random.Random(seed).choices(list(_HABITS), [weight for _, weight in _HABITS.values()], k=10_007)
    (home.root / "habits").write_text("\n".join(habits))
    choose = f'$(sed -n "$((HERMES_KANBAN_RUN_ID % {len(habits)} + 1))p" {home.root}/habits)'
    (home.root / "fickle.sh").write_text(f". {home.root}/{choose}.sh")
    # It needs a second of its own time, however long the machine sleeps.
    (home.root / "healthy.sh").write_text("for _ in 1 2 3 4 5; do sleep 0.2; done; triago complete")
    for name in [*_HABITS, "fickle", "healthy"]:
        home.roster.create(name)
        home.roster.update(name, command=f"sh {home.root}/{name}.sh")
        (home.roster.folder(name) / ".env").write_text(f"SOAK_TOKEN={_SECRET}\n")


class _Soak:
    def __init__(self, board: Board, store: Store, chance: random.Random) -> None:
        self._board, self._store, self._chance = board, store, chance
        self._daemon = self._start_daemon()
        self._struck: Counter[str] = Counter()

    def run(self, runs: int) -> str:
        for name in _HABITS:
            self._add(name)
        memory = []
        # A restart would hide a leak, so the second half has none.
        for strikes, until_run in (((self._restart,), runs // 2), ((), runs)):
            cycle = [self._pause, self._stop_all, self._stop_one, self._sleep, *strikes]
            while self._runs() < until_run:
                for strike in self._chance.sample(cycle, len(cycle)):
                    self._work(max(1, runs // 40))
                    strike()
                    self._struck[strike.__name__.strip("_").replace("_", " ")] += 1
                    if not strikes:
                        memory.append(self._resources())
        until(self._has_ended, "the work to end by itself", 900)
        memory.append(self._resources())
        waiting = self._verify()
        (first, first_files), (last, last_files) = memory[0], memory[-1]
        assert last - first < 5 and last_files <= first_files + 8, f"the daemon grew: {memory}"
        statuses = self._store.tasks.count_by_status()
        return (
            f"{self._runs():,} runs ended by themselves: {statuses.get('done', 0):,} tasks done, and "
            f"{', '.join(f'{count} {why}' for why, count in sorted(waiting.items()))}. "
            f"Struck with {', '.join(f'{count} x {name}' for name, count in sorted(self._struck.items()))}. "
            f"The daemon went from {first:.1f} MB to {last:.1f} MB in the second half"
        )

    def clean_up(self) -> None:
        self._daemon.kill()
        self._daemon.wait()
        for process in self._processes():
            with suppress(psutil.Error):
                process.kill()

    def _work(self, runs: int) -> None:
        """Keep the queue filled until that many more runs have begun."""
        goal = self._runs() + runs

        def is_reached() -> bool:
            if sum(1 for _ in self._store.queue.ready("fickle")) < 6:
                self._add("fickle")
            return self._runs() >= goal

        until(is_reached, "more runs", 300)

    def _pause(self) -> None:
        self._triago("pause")
        self._assert_nothing_starts()
        self._triago("resume")

    def _stop_all(self) -> None:
        self._triago("stop", "--all")
        assert not self._processes() and not self._store.queue.running(), "something outlived `stop --all`"
        self._assert_nothing_starts()
        self._triago("resume")

    def _stop_one(self) -> None:
        task = self._start("hangs")
        self._triago("stop", task.id)
        assert self._store.tasks.get(task.id).consecutive_failures == 0
        assert all(worker.task_id != task.id for worker in self._store.workers.all())
        self._triago("assign", task.id, "completes")
        self._triago("resume", task.id)

    def _sleep(self) -> None:
        """Freeze the daemon and the workers for longer than any run may take."""
        task = self._start("healthy")
        self._daemon.send_signal(signal.SIGSTOP)
        frozen: set[psutil.Process] = set()
        while more := set(self._processes()) - frozen:
            _signal(more, signal.SIGSTOP)
            frozen |= more
        time.sleep(_SLEEP_SECONDS)
        _signal(frozen, signal.SIGCONT)
        self._daemon.send_signal(signal.SIGCONT)
        until(lambda: self._store.runs.of(task.id)[0].outcome, "the healthy worker's end")
        assert self._store.runs.of(task.id)[0].outcome == "completed", "a sleep cost a healthy worker its run"

    def _restart(self) -> None:
        self._daemon.kill()
        self._daemon.wait()
        time.sleep(self._chance.random())
        self._daemon = self._start_daemon()

    def _assert_nothing_starts(self) -> None:
        before = self._runs()
        time.sleep(1.5)
        assert self._runs() == before, "a run started during a pause"

    def _has_ended(self) -> bool:
        with self._store.snapshot():
            tasks = self._store.tasks.matching(TaskFilter(Status.READY))
            is_busy = self._store.workers.all() or self._store.queue.running()
            return not is_busy and all(holder(self._store, task.id) for task in tasks)

    def _verify(self) -> Counter[str]:
        store, waiting = self._store, Counter[str]()
        diagnosed = {one.task_id for one in diagnose(Situation(self._board, store)) if one.code == "limit_reached"}
        for task in store.tasks.matching(TaskFilter()):
            runs = store.runs.of(task.id)
            assert all(run.ended_at for run in runs), f"{task.id} has an open run"
            assert sum(run.outcome != "stopped" for run in runs) <= _MAX_RUNS, f"{task.id} ran too often"
            assert sum(run.outcome == "completed" for run in runs) == task.finished
            if task.finished:
                continue
            assert why_not_running(Situation(self._board, store), task), f"{task.id} waits with no reason"
            if holder(store, task.id):
                assert task.id in diagnosed, f"`diagnostics` is silent about {task.id}"
                waiting["held at a limit"] += 1
            elif task.status == Status.BLOCKED:
                waiting["blocked"] += 1
            else:
                assert store.links.is_waiting(task.id), f"{task.id} is {task.status}, and nothing will move it"
                waiting["waiting for those"] += 1
        assert not self._processes(), "a process was left"
        for log in self._board.log("any").parent.iterdir():
            assert log.stat().st_size < 4 * _LOG_BYTES, f"{log} is not bounded"
            assert _SECRET.encode() not in log.read_bytes(), f"{log} has a secret"
        assert _SECRET not in self._triago("export"), "the board has a secret"
        return waiting

    def _add(self, assignee: str, priority: int = 0) -> Task:
        # Without a limit of its own, a run that hangs ends as stale, which counts as no failure.
        limit = _LIMIT_SECONDS - 1 if assignee == "healthy" or self._chance.random() < 0.5 else None
        new = NewTask("Work", assignee=assignee, priority=priority, max_runtime_seconds=limit)
        return create(self._store, new)

    def _start(self, assignee: str) -> Task:
        task = self._add(assignee, priority=1)
        until(lambda: self._store.tasks.get(task.id).worker_pid, f"a worker of {assignee}")
        return task

    def _runs(self) -> int:
        events = self._store.events
        claims = [one for one in events.after(events.last_id() - BATCH) if one.kind == "claimed"]
        return (claims[-1].run_id or 0) if claims else 0

    def _resources(self) -> tuple[float, int]:
        daemon = psutil.Process(self._daemon.pid)
        return daemon.memory_info().rss / 1e6, daemon.num_fds()

    def _processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.environ().get("TRIAGO_BRIEF", "")).is_relative_to(self._board.home.root):
                    found.append(process)
        return found

    def _start_daemon(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen([*_TRIAGO, "daemon"], env=self._board.home.environ, stdout=subprocess.DEVNULL)

    def _triago(self, *words: str) -> str:
        return subprocess.check_output([*_TRIAGO, *words], env=self._board.home.environ, text=True)


def _signal(processes: set[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
