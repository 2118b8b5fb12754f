"""Import and export: time and peak memory of the whole command, and how they grow with the file."""

import csv
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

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


def _run(home: Path, *words: object, status: int = 0, stdin: IO[bytes] | None = None) -> tuple[float, float]:
    """Seconds and megabytes."""
    command = [sys.executable, "-P", "-m", "orchestrator", *map(str, words)]
    return timed(command, os.environ | {"HERMES_HOME": str(home)}, status, stdin)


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


def refusals() -> None:
    """Files that are over a limit, each by name and through a pipe."""
    # A file's start, the piece that it repeats, and how many million times.
    files = {
        "3 million bullets": (b"", b"- An idea\n", 3),
        "3 million rows of CSV": (b"Title,Body\n", b"An idea,Its body\n", 3),
        "3 million items of JSON": (b"[", b'{"title": "An idea"},', 3),
        "2 GB of text": (b"", b"word " * 400, 1),
        "A 2 GB export": (b'{"format": "triago", "tables": {"tasks": [', b'{"title": "%b"},' % (b"word " * 400), 1),
    }
    print("| Refusing | From a file | From a pipe |\n|---|---|---|")
    for name, (start, piece, millions) in files.items():
        with tempfile.TemporaryDirectory() as scratch:
            with (path := Path(scratch, "backlog")).open("wb") as file:
                file.write(start)
                file.writelines(piece * 1000 for _ in range(millions * 1000))
            figures = [_run(Path(scratch, "home"), "import", path, status=1)]
            with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
                figures.append(_run(Path(scratch, "home"), "import", "-", status=1, stdin=pipe.stdout))
        print(f"| {name} | {' | '.join(f'{seconds:.1f} s, {megabytes:.0f} MB' for seconds, megabytes in figures)} |")


def report() -> None:
    growth()
    print()
    refusals()


def growth() -> None:
    small, large = map(_measure, _SIZES)
    print(f"| Command | {_SIZES[0]:,} rows | {_SIZES[1]:,} rows | Growth |\n|---|---|---|---|")
    for name in small:
        cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (small[name], large[name])]
        ratios = ", ".join(f"{after / before:.1f}x" for before, after in zip(small[name], large[name], strict=True))
        print(f"| {name} | {' | '.join(cells)} | {ratios} |")
