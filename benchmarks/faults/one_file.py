"""Faults of a SQLite board: a disk that fills, and writers that are killed."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.faults.network import until
from orchestrator.board.board import Board
from orchestrator.board.completion import complete
from orchestrator.board.create import NewTask, create
from orchestrator.board.runs import claim
from orchestrator.domain.problem import StoreError
from orchestrator.domain.task import Status
from orchestrator.home import Home
from orchestrator.store.tasks import TaskFilter

_TRIAGO = [sys.executable, "-P", "-m", "orchestrator"]
_WRITERS = 8


def _board(folder: str) -> Board:
    return Board.locate(
        Home.locate(os.environ | {"HERMES_HOME": f"{folder}/home", "TRIAGO_DATABASE_URL": "", "HERMES_BIN": "none"})
    )


def _verify(board: Board, created: set[str], completed: set[str]) -> None:
    with board.read() as store:
        store.check_integrity()
        tasks = {task.id: task for task in store.tasks.matching(TaskFilter())}
        assert created <= tasks.keys(), "an acknowledged task is lost"
        assert all(tasks[task_id].finished for task_id in completed), "an acknowledged completion is lost"
        for task in tasks.values():
            kinds = [event.kind for event in store.events.of(task.id)]
            assert (kinds.count("created"), kinds.count("completed")) == (1, task.finished), "half a change was kept"
            assert sum(run.ended_at is None for run in store.runs.of(task.id)) == (task.status == Status.RUNNING)


def full_disk(seconds: float = 5) -> str:
    """The disk fills under a daemon with work in hand, and is freed again."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], check=True)
        try:
            return _fill_and_free(_board(folder), Path(folder, "ballast"), seconds)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def _fill_and_free(board: Board, ballast: Path, seconds: float) -> str:
    board.home.ensure()
    board.home.roster.update("backend", command="triago complete")
    environment, created = board.home.environ, set()

    def count(status: str) -> int:
        with board.read() as store:
            return store.tasks.count_by_status().get(status, 0)

    with (
        board.write() as store,
        subprocess.Popen([*_TRIAGO, "daemon"], env=environment, stdout=subprocess.DEVNULL) as daemon,
    ):
        try:
            created = {create(store, NewTask("Work", assignee="backend")).id for _ in range(40)}
            until(lambda: count("done"), "a first completion")
            subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=4k"], check=False, capture_output=True)
            # The file may still have room of its own.
            try:
                while True:
                    created.add(create(store, NewTask("More", "x" * 100_000, assignee="backend")).id)
            except StoreError as error:
                assert "full" in str(error), error
            refused = subprocess.run(
                [*_TRIAGO, "create", "x", "--body", "x" * 100_000],
                env=environment,
                capture_output=True,
                text=True,
                check=False,
            )
            assert (refused.returncode, "full" in refused.stderr, "Traceback" in refused.stderr) == (1, True, False)
            time.sleep(seconds)
            ballast.unlink()
            until(lambda: count("done") == len(created), "every task done, with no help", 120)
        finally:
            daemon.terminate()
    _verify(board, created, created)
    return f"{len(created)} tasks done once each"


def _write_for_ever() -> None:
    with Board.locate(Home.locate()).write() as store:
        while True:
            task = create(store, NewTask("x", "y" * 3000))
            os.write(1, f"created {task.id}\n".encode())
            claim(store, task.id)
            complete(store, task.id)
            os.write(1, f"completed {task.id}\n".encode())


def killed_writers(tasks: int, seed: int) -> str:
    chance, kills = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as folder, Path(folder, "acknowledged").open("ab") as ledger:
        board = _board(folder)

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen([sys.executable, "-m", __name__], env=board.home.environ, stdout=ledger)

        def acknowledged(what: str) -> set[str]:
            lines = Path(ledger.name).read_text().splitlines()
            return {line.split()[1] for line in lines if line.startswith(what)}

        writers = [start() for _ in range(_WRITERS)]
        until(lambda: acknowledged("completed"), "a first completion")
        while writers:
            time.sleep(chance.random() / 5)
            victim = writers.pop(chance.randrange(len(writers)))
            victim.kill()
            assert victim.wait() == -9, "a writer failed by itself"
            kills += 1
            if len(acknowledged("completed")) < tasks or kills < tasks // 20:
                writers.append(start())
        _verify(board, acknowledged("created"), acknowledged("completed"))
        return f"{len(acknowledged('created')):,} acknowledged tasks kept through {kills} kills of {_WRITERS} writers"


if __name__ == "__main__":
    _write_for_ever()
