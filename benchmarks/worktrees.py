"""What git adds to a task, in repositories of 1,000 and 10,000 files."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import timed

_SIZES = (1000, 10_000)
_ROUNDS = 5
_TRIAGO = str(Path(sys.executable).with_name("triago"))


def _steps(size: int) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        repository, environment = Path(scratch, "project"), os.environ | {"HERMES_HOME": scratch, "HOME": scratch}
        for number in range(size):
            (path := repository / f"package{number % 100}" / f"module{number}.py").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(f"value = {number}\n" * 200)

        def run(*command: str) -> str:
            return subprocess.check_output(command, cwd=repository, env=environment, text=True)

        identity = "-c user.name=Benchmark -c user.email=benchmark@localhost -c gc.auto=0"
        run("sh", "-ec", f"git init -q -b main; git add .; git {identity} commit -qm Start")
        earlier: list[str] = []
        for _ in range(_ROUNDS):
            task_id = run(_TRIAGO, "create", "Work", "--workspace", "worktree:.", *earlier).split()[1]
            for verb in ("claim", "show", "complete"):
                if verb == "show":
                    Path(scratch, "kanban/workspaces", task_id, f"{task_id}.py").write_text("new = True\n")
                found.setdefault(verb, []).append(timed([_TRIAGO, verb, task_id], environment)[0])
            earlier = ["--parent", task_id]
    return {verb: median(seconds) for verb, seconds in found.items()}


def report() -> None:
    print("| Files | `claim`, which makes the worktree | `show` | `complete` |\n|---|---|---|---|")
    for size in _SIZES:
        print(f"| {size:,} | {' | '.join(f'{seconds:.2f} s' for seconds in _steps(size).values())} |", flush=True)
