"""The board's invariants, under random operations and under kill -9."""

import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from orchestrator.board.board import Board
from orchestrator.board.completion import Report, complete
from orchestrator.board.create import NewTask, create, insert_subtask, subtask_of
from orchestrator.board.dependencies import link
from orchestrator.board.editing import archive, block, unblock
from orchestrator.board.runs import RunEnd, claim, end_run
from orchestrator.domain.problem import Conflict
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Actor, Author
from orchestrator.home import Home
from orchestrator.operations import completing, runs
from orchestrator.operations import tasks as task_operations
from orchestrator.store.sqlite import in_memory
from orchestrator.store.tasks import TaskFilter

LIMIT = 2


class InMemoryBoard(Board):
    def exists(self):
        return True


class Lifecycle(RuleBasedStateMachine):
    tasks = Bundle("tasks")

    def __init__(self):
        super().__init__()
        self.opened = in_memory()
        self.store = self.opened.__enter__()
        self.board = InMemoryBoard(Home.locate(), "default", Path("unused"), self.store)
        self.workers, self.seen = [], {}

    def teardown(self):
        self.opened.__exit__(None, None, None)

    def all(self):
        return self.store.tasks.matching(TaskFilter(include_archived=True))

    @rule(target=tasks, parents=st.lists(tasks, max_size=2), with_subtask=st.booleans())
    def create(self, parents, with_subtask):
        task = create(self.store, NewTask("x", assignee="a", parents=parents))
        if with_subtask:
            with self.store.transaction():
                done = subtask_of(self.store, task, "part", None, "a", "user")
                insert_subtask(self.store, task, done, Author(), [])
                complete(self.store, done.id)
        return task.id

    @rule(task_id=tasks)
    def claim(self, task_id):
        with suppress(Conflict):
            task = claim(self.store, task_id)
            assert all(other.finished for other in self.store.links.prerequisites(task_id))
            self.workers.append(Actor("a", task_id, str(task.current_run_id)))

    @rule(pick=st.integers(0, 9), action=st.sampled_from(["complete", "block", "heartbeat", "create", "crash"]))
    def worker_acts(self, pick, action):
        if not self.workers:
            return
        worker = self.workers[-1 - pick % len(self.workers)]
        store, before = self.store, self.all()
        task = store.tasks.get(worker.task_id)
        is_current = str(task.current_run_id) == worker.run_id
        with suppress(Conflict), store.transaction():
            if action == "complete":
                completing.complete(self.board, worker, task.id, Report(summary="x"))
            elif action == "block":
                runs.block(self.board, worker, task.id, "x")
            elif action == "heartbeat":
                runs.heartbeat(self.board, worker, task.id)
            elif action == "create":
                task_operations.create(self.board, worker, NewTask("more"))
            elif is_current:
                end_run(store, task, RunEnd(RunOutcome.CRASHED, "x"), LIMIT)
        assert is_current or self.all() == before

    @rule(task_id=tasks, action=st.sampled_from([complete, archive, unblock, lambda store, i: block(store, i, "x")]))
    def person_acts(self, task_id, action):
        with suppress(Conflict):
            action(self.store, task_id)

    @rule(earlier=tasks, later=tasks)
    def link(self, earlier, later):
        with suppress(Conflict):
            link(self.store, earlier, later)

    @invariant()
    def hold(self):
        for task in self.all():
            open_runs = [run.id for run in self.store.runs.of(task.id) if run.ended_at is None]
            assert open_runs == ([task.current_run_id] if task.status == "running" else [])
            assert (task.status == "running") == bool(task.claim_lock) == bool(task.current_run_id)
            assert task.status != "ready" or (
                not self.store.links.is_waiting(task.id) and task.consecutive_failures < LIMIT
            )
            status, events = self.seen.get(task.id, (None, 0))
            self.seen[task.id] = task.status, len(self.store.events.of(task.id))
            assert task.status == status or self.seen[task.id][1] > events, "a change of status left no event"
            assert status not in ("done", "archived") or task.status in (status, "archived")


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=60, stateful_step_count=40)

# Prints each write only once it has been acknowledged.
WRITER = """
import os
from orchestrator.board.board import Board
from orchestrator.board.runs import claim
from orchestrator.board.completion import Report, complete
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home
while True:
    with Board.locate(Home.locate()).write() as store:
        task = create(store, NewTask("x", "y" * 3000))
        os.write(1, f"created {task.id}\\n".encode())
        claim(store, task.id)
        complete(store, task.id, Report(summary="z"))
        os.write(1, f"done {task.id}\\n".encode())
"""


@pytest.mark.slow
def test_no_acknowledged_write_is_lost_when_writers_are_killed(triago, database):
    triago("init")
    chance, acknowledged = random.Random(3), []

    def start():
        return subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE, bufsize=0)

    writers = [start() for _ in range(4)]
    for remaining in range(16, 0, -1):
        victim = writers.pop(chance.randrange(len(writers)))
        acknowledged += [victim.stdout.readline() for _ in range(chance.randint(1, 4))]
        victim.kill()
        acknowledged += victim.communicate()[0].splitlines()
        assert victim.returncode == -9
        writers += [start()] if remaining > 4 else []
    statuses = dict(triago.sql("SELECT id, status FROM tasks"))
    for what, task_id in (line.decode().split() for line in acknowledged):
        assert statuses[task_id] == "done" if what == "done" else task_id in statuses
    assert database or triago.sql("PRAGMA integrity_check") == [("ok",)]
    halves = """SELECT id FROM tasks t WHERE (status = 'done')
                <> EXISTS (SELECT 1 FROM task_events WHERE task_id = t.id AND kind = 'completed')"""
    assert triago.sql(halves) == []
