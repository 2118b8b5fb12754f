"""Two daemons and three worker hosts get through a backlog while each kind of fault strikes, in a seeded order."""

import json
import os
import random
import shlex
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path

from benchmarks.faults.network import SERVER, Host, make_bridge, remove_bridge, until
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.board.holds import release
from orchestrator.domain.run import Worker
from orchestrator.home import Home
from orchestrator.store.postgres.connections import forget_idle
from tests.support.postgres import PASSWORD, Cluster, as_another_program, running_cluster

# Each sign of life goes into one file for all hosts. A task with a gate works until the gate is removed.
_WORK = """
note() { echo "$1 $HERMES_KANBAN_TASK $HERMES_KANBAN_RUN_ID" >> "$0/ledger"; }
note works
while [ -e "$0/gate-$HERMES_KANBAN_TASK" ]; do note works; sleep 0.2; done
triago complete --summary "$TRIAGO_HOST" && note acknowledged
"""


class _Trial:
    def __init__(self, scratch: Path, cluster: Cluster, seed: int, outage: float, patience: int) -> None:
        self.scratch, self.cluster, self.chance, self.outage = scratch, cluster, random.Random(seed), outage
        self.worker_words = ("worker", "--concurrency", "2", "--patience", str(patience))
        own = {"HERMES_HOME": str(scratch / "observer"), "TRIAGO_DATABASE_URL": cluster.url()}
        self.board = Board.locate(Home.locate(os.environ | own))
        self.workers: dict[str, Host] = {}
        self.daemons: list[Host] = []

    def set_up(self, stack: ExitStack) -> None:
        for number, name in enumerate(["daemon1", "daemon2", "worker1", "worker2", "worker3"], 2):
            host = Host(name, number, self.scratch, self.cluster.url())
            (folder := host.home / "profiles/backend").mkdir(parents=True)
            command = shlex.join(["sh", "-c", _WORK, str(self.scratch)])
            (folder / "profile.yaml").write_text(json.dumps({"command": command}))
            if name.startswith("daemon"):
                self.daemons.append(host)
                host.start("daemon")
            else:
                self.workers[name] = host
                host.start(*self.worker_words)
            stack.callback(host.remove)

    def add_backlog(self, tasks: int) -> None:
        with self.board.write() as store, store.transaction():
            for _ in range(-(-tasks // 2)):
                create(
                    store,
                    NewTask(
                        "Second", assignee="backend", parents=[create(store, NewTask("First", assignee="backend")).id]
                    ),
                )

    def sql(self, statement: str) -> list[tuple[object, ...]]:
        return as_another_program(self.cluster.url(), statement)

    def run_of(self, task_id: str, other_than: Worker | None = None) -> Worker:
        def find() -> list[Worker]:
            with self.board.read() as store:
                return [w for w in store.workers.all() if w.task_id == task_id and w.pid and w != other_than]

        run = until(find, f"a run of {task_id}")[0]
        until(lambda: f"works {task_id} {run.run_id}\n" in self.ledger(), f"the first step of {task_id}")
        return run

    def ledger(self) -> str:
        return (self.scratch / "ledger").read_text() if (self.scratch / "ledger").exists() else ""

    @contextmanager
    def long_run(self, *, survives: bool) -> Iterator[tuple[Worker, Host]]:
        """A run that is under way when the fault strikes. Afterwards its task has to finish."""
        with self.board.write() as store:
            task = create(store, NewTask("Long", assignee="backend", priority=9, hold=True))
            (gate := self.scratch / f"gate-{task.id}").touch()
            release(store, task.id, "user")
        run = self.run_of(task.id)
        yield run, self.workers[str(run.runner).partition("/")[0]]
        gate.unlink()
        until(lambda: f"acknowledged {task.id}" in self.ledger(), f"the end of {task.id}")
        assert (f"acknowledged {task.id} {run.run_id}\n" in self.ledger()) == survives

    def kill_a_host(self) -> None:
        with self.long_run(survives=False) as (run, host):
            host.crash()
            assert self.run_of(run.task_id, other_than=run).runner != run.runner
            host.start(*self.worker_words)

    def kill_a_worker_alone(self) -> None:
        with self.long_run(survives=False) as (_, host):
            host.program.kill()
            until(lambda: not host.processes(), "the end of its orphans", 20)
            host.crash()
            host.start(*self.worker_words)

    def kill_the_daemons(self) -> None:
        with self.long_run(survives=True):
            for host in self.daemons:
                time.sleep(self.chance.random())
                host.crash()
            for host in self.daemons:
                host.start("daemon")

    def kill_the_server(self, seconds: float = 0) -> None:
        with self.long_run(survives=True):
            self.cluster.kill()
            time.sleep(seconds)
            self.cluster.start()

    def have_an_outage(self) -> None:
        self.kill_the_server(self.outage)

    def cut_a_host_off(self) -> None:
        with self.long_run(survives=False) as (run, host):
            host.connect(False)
            assert self.run_of(run.task_id, other_than=run).runner != run.runner
            stale = [one for one in host.processes("TRIAGO_BRIEF") if one.pid == run.pid]
            assert stale, "a partition should pause a run, not end it"
            host.connect(True)
            until(lambda: not stale[0].is_running(), "the end of the outdated run", 60)

    def verify(self) -> str:
        until(
            lambda: self.sql("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE status <> 'done')"),
            "every task done",
            1800,
        )
        until(lambda: not self.sql("SELECT 1 FROM triago_workers"), "every run off the record", 60)
        until(lambda: not any(host.processes("TRIAGO_BRIEF") for host in self.workers.values()), "no orphan", 30)
        once = """SELECT id FROM tasks t WHERE 1 <> ALL (ARRAY[
            (SELECT COUNT(*) FROM task_events WHERE task_id = t.id AND kind = 'completed'),
            (SELECT COUNT(*) FROM task_runs WHERE task_id = t.id AND outcome = 'completed')])"""
        assert self.sql(once) == self.sql("SELECT id FROM task_runs WHERE ended_at IS NULL") == []
        assert not self.sql("""SELECT 1 FROM task_links
                               JOIN task_events a ON a.task_id = parent_id AND a.kind = 'completed'
                               JOIN task_events b ON b.task_id = child_id AND b.kind = 'claimed' WHERE b.id < a.id""")
        notes: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for what, task_id, run_id in map(str.split, self.ledger().splitlines()):
            notes[what][task_id].append(int(run_id))
        assert all(len(runs) == 1 for runs in notes["acknowledged"].values()), "a task was acknowledged twice"
        turns = {task_id: [run for run, _ in groupby(runs)] for task_id, runs in notes["works"].items()}
        assert all(runs == sorted(runs) for runs in turns.values()), "a run went on beside its successor"
        assert not any(PASSWORD in path.read_text() for path in self.scratch.rglob("*.log")), "the password is in a log"
        outcomes = Counter(outcome for (outcome,) in self.sql("SELECT outcome FROM task_runs"))
        assert outcomes["completed"] == len(turns)
        return f"{len(turns):,} tasks done once each; runs: {dict(outcomes)}"


def run(tasks: int, seed: int, *, outage: float, patience: int) -> str:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="triago-faults-")))
        make_bridge()
        stack.callback(remove_bridge)
        stack.callback(forget_idle)
        trial = _Trial(scratch, stack.enter_context(running_cluster(SERVER, durable=True)), seed, outage, patience)
        trial.set_up(stack)
        faults = [trial.kill_a_host, trial.kill_a_worker_alone, trial.kill_the_daemons, trial.kill_the_server]
        faults += [trial.have_an_outage, trial.cut_a_host_off]
        trial.chance.shuffle(faults)
        try:
            for fault in faults:
                # A share before each, so that every fault strikes a busy board.
                trial.add_backlog(-(-tasks // len(faults)))
                time.sleep(1 + 2 * trial.chance.random())
                print(f"{time.strftime('%H:%M:%S')}  {fault.__name__.replace('_', ' ')}", flush=True)
                fault()
            return trial.verify()
        except AssertionError:
            for log in sorted(scratch.glob("*/output.log")):
                print(f"\n{log.parent.name}:", *log.read_text().splitlines()[-20:], sep="\n")
            raise
