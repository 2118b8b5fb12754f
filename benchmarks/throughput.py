"""Writes a second through each program's own library, at equal durability: WAL, and an fsync for every commit."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import apsw

_OPERATIONS = 1200
_ROUNDS = 3

_HERMES = """
import sqlite3
from hermes_cli import kanban_db
db = kanban_db.connect()
assert db.execute("PRAGMA synchronous").fetchone()[0] == 2
def committed(operation, *arguments, **named):
    # With several writers it raises this now and then, after a commit that did succeed.
    try:
        operation(db, *arguments, **named)
    except sqlite3.DatabaseError as error:
        assert "torn-extend" in str(error), error
make = lambda title: committed(kanban_db.create_task, title=title, assignee="default")
titled = lambda title: [row[0] for row in db.execute("SELECT id FROM tasks WHERE title = ?", [title])]
def cycle(task_id):
    committed(kanban_db.claim_task, task_id)
    committed(kanban_db.complete_task, task_id, summary="Done")
"""
_TRIAGO = """
from orchestrator.board import completion, create
from orchestrator.board import runs
from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.store.tasks import TaskFilter
opened = Board.locate(Home.locate()).write()
store = opened.__enter__()
make = lambda title: create.create(store, create.NewTask(title, assignee="default"))
titled = lambda title: [task.id for task in store.tasks.matching(TaskFilter()) if task.title == title]
def cycle(task_id):
    runs.claim(store, task_id)
    completion.complete(store, task_id, completion.Report(summary="Done"))
"""
_WITHOUT_FSYNC = 'store._db.rows("PRAGMA synchronous = OFF")\n'
# The processes start each phase together, on a word from us.
_PHASES = """
import os, sys, time
def phase(work, items):
    print(flush=True)
    input()
    began = time.time()
    for item in items:
        work(item)
    return began, time.time()
title = f"Task of {os.getpid()}"
creating = phase(make, [title] * int(sys.argv[1]))
print(*creating, *phase(cycle, titled(title)))
"""


def _rates(python: str, preamble: str, processes: int) -> list[float]:
    """Creates, and claim-and-complete cycles, a second."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"HERMES_HOME": scratch, "HOME": scratch}
        subprocess.run([python, "-P", "-c", preamble], env=environment, check=True)
        # Unless someone else keeps the board open, Hermes's writers lose each other's commits.
        observer = apsw.Connection(f"{scratch}/kanban.db")
        observer.execute("SELECT COUNT(*) FROM tasks").fetchall()
        command = [python, "-P", "-c", preamble + _PHASES, str(_OPERATIONS // processes)]
        pipe = subprocess.PIPE
        writers = [
            subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, bufsize=0) for _ in range(processes)
        ]
        for _ in range(2):
            if not all(writer.stdout and writer.stdout.readline() for writer in writers):
                raise SystemExit(f"A writer of {python} failed.")
            for writer in writers:
                assert writer.stdin
                writer.stdin.write(b"\n")
        moments = list(zip(*(map(float, writer.communicate()[0].split()) for writer in writers), strict=True))
        with closing(observer) as db:
            done = db.execute("SELECT COUNT(*) FROM tasks WHERE status = 'done'").get
    if done != _OPERATIONS:
        print(f"Only {done} of {_OPERATIONS} tasks were done with {processes} writers of {python}.", file=sys.stderr)
    return [_OPERATIONS / (max(moments[1]) - min(moments[0])), done / (max(moments[3]) - min(moments[2]))]


def _bare_commits() -> float:
    """One small row a commit, and no rule at all: what SQLite and this disk allow."""
    with tempfile.TemporaryDirectory() as scratch:
        db = apsw.Connection(f"{scratch}/bare.db")
        db.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)").fetchall()
        began = time.perf_counter()
        for number in range(_OPERATIONS):
            db.execute("INSERT INTO t VALUES (?)", [number])
        return _OPERATIONS / (time.perf_counter() - began)


def report() -> None:
    programs = [(str(Path(os.environ["HERMES_UNDER_TEST"]).with_name("python")), _HERMES), (sys.executable, _TRIAGO)]
    print("| A second | Processes | Hermes | Triago | Times as many |\n|---|---|---|---|---|")
    for processes in (1, 4):
        rounds = [[_rates(*program, processes) for program in programs] for _ in range(_ROUNDS)]
        for index, name in enumerate(("Creates", "Claim-and-complete cycles")):
            theirs, ours = (median(one[program][index] for one in rounds) for program in (0, 1))
            print(
                f"| {name} | {processes} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.1f} |",
                flush=True,
            )
    unsynced = [_rates(sys.executable, _TRIAGO + _WITHOUT_FSYNC, 1) for _ in range(_ROUNDS)]
    creates, cycles = map(median, zip(*unsynced, strict=True))
    print(f"\nTriago without fsync, one process: {creates:,.0f} creates and {cycles:,.0f} cycles a second.")
    print(
        f"A bare SQLite commit of one row, with fsync: {median(_bare_commits() for _ in range(_ROUNDS)):,.0f} a second."
    )
