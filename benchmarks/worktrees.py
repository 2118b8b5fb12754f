"""What git adds to a task in repositories of 1,000 and 10,000 files, and to landing a plan of 20 or 200 tasks."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.measuring import timed

_SIZES = (1000, 10_000)
_PLANS = (20, 200)
_ROUNDS = 5
_TRIAGO = str(Path(sys.executable).with_name("triago"))


@dataclass(frozen=True)
class _Checkout:
    home: Path
    environment: dict[str, str]

    def run(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.home / "project", env=self.environment, text=True)

    def create(self, *flags: str) -> str:
        where = [] if "--part-of" in flags else ["--workspace", "worktree:."]
        return self.run(_TRIAGO, "create", "Work", *where, *flags).split()[1]

    def edit(self, task_id: str) -> None:
        (self.home / "kanban/workspaces" / task_id / f"{task_id}.py").write_text("new = True\n")


@contextmanager
def _checkout(files: int) -> Iterator[_Checkout]:
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(files):
            path = Path(scratch, "project", f"package{number % 100}", f"module{number}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n" * 200)
        checkout = _Checkout(Path(scratch), os.environ | {"HERMES_HOME": scratch, "HOME": scratch})
        identity = "-c user.name=Benchmark -c user.email=benchmark@localhost -c gc.auto=0"
        checkout.run("sh", "-ec", f"git init -q -b main; git add .; git {identity} commit -qm Start")
        yield checkout


def _steps(size: int) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    with _checkout(size) as checkout:
        earlier: list[str] = []
        for _ in range(_ROUNDS):
            task_id = checkout.create(*earlier)
            for verb in ("claim", "show", "complete"):
                if verb == "show":
                    checkout.edit(task_id)
                found.setdefault(verb, []).append(timed([_TRIAGO, verb, task_id], checkout.environment)[0])
            earlier = ["--parent", task_id]
    return {verb: median(seconds) for verb, seconds in found.items()}


def _landing(tasks: int) -> list[str]:
    with _checkout(100) as checkout:
        root, chain = checkout.create(), list[str]()
        for _ in range(tasks):
            chain.append(checkout.create("--part-of", root, *(["--parent", chain[-1]] if chain else [])))
        for task_id in [*chain, root]:
            checkout.run(_TRIAGO, "claim", task_id)
            checkout.edit(task_id)
            checkout.run(_TRIAGO, "complete", task_id)
        cells = []
        for words in (["status"], ["diff", root], ["merge", root]):
            trace = checkout.home / f"{words[0]}.trace"
            seconds = timed([_TRIAGO, *words], checkout.environment | {"GIT_TRACE": str(trace)})[0]
            cells.append(f"{seconds:.2f} s, {trace.read_text().count('built-in: git'):,}")
    return cells


def report() -> None:
    print("| Files | `claim`, which makes the worktree | `show` | `complete` |\n|---|---|---|---|")
    for size in _SIZES:
        print(f"| {size:,} | {' | '.join(f'{seconds:.2f} s' for seconds in _steps(size).values())} |", flush=True)
    print("\n| Tasks in the plan | `status`: time, calls of git | `diff` | `merge` |\n|---|---|---|---|")
    for tasks in _PLANS:
        print(f"| {tasks} | {' | '.join(_landing(tasks))} |", flush=True)
