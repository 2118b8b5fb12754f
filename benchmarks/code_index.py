"""What the search for a card's files costs on Django's wheel, and on ten copies of it."""

import os
import resource
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home
from orchestrator.search.code import relevant_files
from orchestrator.workspaces.locating import located

_ROUNDS = 5
_CHANGED = 10
_TITLE = "Ordering by an annotation fails after values() is called"
_BODY = "Book.objects.annotate(total=Sum('price')).values('title').order_by('total') raises a FieldError on SQLite."
_COMMIT = "git add -A; git -c user.name=Benchmark -c user.email=benchmark@localhost -c gc.auto=0 commit -qm Change"


def _seconds(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and of CPU time, git's included."""

    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - started, cpu() - used


def _row(wheel: Path, copies: int, scratch: Path) -> list[str]:
    repository = scratch / "project"

    def commit(sources: list[Path]) -> None:
        # The comment makes each copy a blob of its own.
        for path in sources:
            path.write_bytes(path.read_bytes() + f"# {path}\n".encode())
        subprocess.run(["sh", "-ec", f"git init -q; {_COMMIT}"], cwd=repository, check=True)

    with zipfile.ZipFile(wheel) as archive:
        for number in range(copies):
            archive.extractall(repository / f"copy{number}")
        count = copies * len(archive.namelist())
    commit(sorted(repository.rglob("*.py")))
    board = Board.locate(Home(scratch / "home"))
    new = located(board, NewTask(_TITLE, _BODY, triage=True, workspace=f"worktree:{repository}"))
    with board.write() as store:
        task = create(store, new)

        def ask() -> None:
            assert relevant_files(board, store, task)

        first, later, changed = [_seconds(ask)], [_seconds(ask) for _ in range(_ROUNDS)], []
        size = sum(path.stat().st_size for path in (board.home.state_folder / "code-index").iterdir())
        for _ in range(_ROUNDS):
            commit(sorted(repository.glob("copy0/django/db/models/*.py"))[:_CHANGED])
            changed.append(_seconds(ask))
    times = ["{:.2f} s ({:.2f} s)".format(*map(median, zip(*runs, strict=True))) for runs in (first, later, changed)]
    return [f"{count:,}", *times, f"{size / 1e6:.0f} MB"]


def report() -> None:
    print(f"| Files | The first index | A later question | After a commit of {_CHANGED} files | The index |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for copies in (1, 10):
            row = _row(Path(os.environ["WHEEL_UNDER_TEST"]), copies, Path(scratch, str(copies)))
            print(f"| {' | '.join(row)} |", flush=True)
