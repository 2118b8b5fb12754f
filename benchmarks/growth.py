"""Time and peak memory of whole commands, at 10,000 and 100,000 tasks. Each program gets a copy of the same board."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import filled, timed
from orchestrator.store.tasks import TaskFilter

_SIZES = (10_000, 100_000)
_ROUNDS = 3


def report() -> None:
    programs = {"Hermes": os.environ["HERMES_UNDER_TEST"], "Triago": str(Path(sys.executable).with_name("triago"))}
    found: dict[str, dict[tuple[str, int], str]] = {}
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            board = filled(scratch, size)
            with board.read() as store:
                (task,) = store.tasks.matching(TaskFilter(status="todo", limit=1))
            (board.home.root / "config.yaml").write_text("kanban: {auto_decompose: false, max_spawn: 0}\n")
            commands = [["create", "A task"], ["show", task.id], ["stats"], ["dispatch", "--max", "0"], ["list"]]
            for name, executable in programs.items():
                home = shutil.copytree(board.home.root, Path(scratch, name))
                environment = os.environ | {"HERMES_HOME": str(home), "HOME": scratch}
                for words in commands:
                    runs = [timed([executable, "kanban", *words], environment) for _ in range(_ROUNDS)]
                    seconds, megabytes = map(median, zip(*runs, strict=True))
                    found.setdefault(words[0], {})[name, size] = f"{seconds:.2f} s, {megabytes:.0f} MB"
    columns = [(name, size) for name in programs for size in _SIZES]
    print(f"| Command | {' | '.join(f'{name}, {size:,}' for name, size in columns)} |\n|---|---|---|---|---|")
    for verb, figures in found.items():
        print(f"| `{verb}` | {' | '.join(figures[column] for column in columns)} |")
