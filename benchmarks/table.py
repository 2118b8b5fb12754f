"""The figures of a run, and the Markdown tables that are made of them."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import httpx

from benchmarks.programs import THIS, Program

_HEADINGS = {"cli": "Command line", "rest": "REST", "mcp": "MCP", "page": "Page"}
_FAILED = "failed"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


class Table:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        # For each program, line and door, the figure at each size.
        self._cells: dict[tuple[Program, str, str], list[str]] = defaultdict(list)

    @property
    def has_failure(self) -> bool:
        """Of this checkout. An earlier revision may simply lack a feature."""
        return any(_FAILED in figures for (program, _, _), figures in self._cells.items() if program is THIS)

    def has_time_for(self, program: Program) -> bool:
        return program is THIS or time.monotonic() < self._deadline

    def record(self, program: Program, lines: Sequence[str], door: str, measure: Callable[[], Sequence[str]]) -> None:
        """A failure fills its cells, and the run goes on."""
        started, cause = time.monotonic(), ""
        try:
            figures = measure() if self.has_time_for(program) else ["not run"] * len(lines)
        except (TimeoutError, subprocess.TimeoutExpired, httpx.TimeoutException):
            figures = [_FAILED if program is THIS else f"over {program.patience:.0f} s"] * len(lines)
        except Exception as error:
            figures, cause = [_FAILED] * len(lines), f"\n    {error!r}"
        for line, figure in zip(lines, figures, strict=True):
            self._cells[program, line, door].append(figure)
        spent = time.monotonic() - started
        print(f"[{spent:5.1f} s] {program.name}, {door}, {lines[0]}: {'; '.join(figures)}{cause}", file=sys.stderr)

    def markdown(self, program: Program, lines: Sequence[str], hermes: Program | None = None) -> str:
        columns = {heading: (program, door) for door, heading in _HEADINGS.items()}
        if hermes:
            columns |= {"Hermes, command line": (hermes, "cli"), "Hermes, REST": (hermes, "rest")}
        rows = [[program.name, *columns], ["---"] * (1 + len(columns))]
        rows += [
            [line, *(" / ".join(self._cells[who, line, door]) for who, door in columns.values())] for line in lines
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
