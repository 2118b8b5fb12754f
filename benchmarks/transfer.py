"""Import and export: time and peak memory of the whole command, and how they grow with the file."""

import csv
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import timed

_SIZES = (10_000, 100_000)
_BODY = "Customers ask for this in support tickets.\nIt should work on a phone, and be covered by a test. " * 3
# The row that each row waits for.
_SHAPES: dict[str, Callable[[int], int | None]] = {
    "no links": lambda number: None,
    "one chain, first step first": lambda number: number - 1,
    "one chain, last step first": lambda number: number + 1,
}


def _write(path: Path, size: int, prerequisite: Callable[[int], int | None]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["Issue key", "Summary", "Description", "Status", "Priority", "Labels", "Created", "Blocked by"]
        )
        for number in range(size):
            other = prerequisite(number)
            needs = f"APP-{other}" if other is not None and 0 <= other < size else ""
            writer.writerow([f"APP-{number}", f"Step {number}", _BODY, "To Do", "High", "web", "25/Mar/26", needs])


def _run(home: Path, *words: object) -> tuple[float, float]:
    """Seconds and megabytes."""
    command = [sys.executable, "-P", "-m", "orchestrator", *map(str, words)]
    return timed(command, os.environ | {"HERMES_HOME": str(home)})


def _measure(size: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        backlog, export = Path(scratch, "backlog.csv"), Path(scratch, "export.json")
        figures = {}
        for shape, prerequisite in _SHAPES.items():
            _write(backlog, size, prerequisite)
            home = Path(scratch, shape)
            figures[f"Import CSV, {shape}"] = _run(home, "import", backlog)
        figures["The same file again"] = _run(home, "import", backlog)
        figures["Export that board as JSON"] = _run(home, "export", export)
        figures["Import that export"] = _run(Path(scratch, "restored"), "import", export)
        return figures


def report() -> None:
    small, large = map(_measure, _SIZES)
    print(f"| Command | {_SIZES[0]:,} rows | {_SIZES[1]:,} rows | Growth |\n|---|---|---|---|")
    for name in small:
        cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (small[name], large[name])]
        growth = ", ".join(f"{after / before:.1f}x" for before, after in zip(small[name], large[name], strict=True))
        print(f"| {name} | {' | '.join(cells)} | {growth} |")
