import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import httpx
import playwright.sync_api

from benchmarks import features
from benchmarks.doors import DOORS
from benchmarks.features import FEATURES, Feature
from benchmarks.inputs import Inputs
from benchmarks.programs import THIS, Program, at_revision, compile_sources
from benchmarks.site import Site, WrongResult
from benchmarks.workloads import WORKLOADS, Workload, duration

_HEADINGS = {"cli": "Command line", "rest": "REST", "mcp": "MCP", "page": "Page"}
_FAILED = "failed"
_ROWS: list[Feature | Workload] = [*FEATURES, *WORKLOADS]
# For each program, line and door, the figure at each size.
cells: dict[tuple[Program, str, str], list[str]] = defaultdict(list)


def _path(text: str) -> Path:
    return Path(os.environ.get("BENCHMARK_STARTED_IN", ""), text).resolve(strict=True)


def _arguments() -> argparse.Namespace:
    names = [row.name for row in _ROWS]
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description="Prints Markdown tables, and its progress on stderr."
    )
    add = parser.add_argument
    add("--issues", type=_path, nargs="+", required=True, metavar="JSONL", help="lines with title, body and label")
    add("--repositories", type=_path, nargs=2, required=True, metavar=("SMALL", "LARGE"), help="they are only cloned")
    add("--exports", type=_path, nargs="+", default=[], metavar="FILE", help="trackers' exports, for the row `formats`")
    add("--against", metavar="REV", help="also time this git revision")
    add("--rows", nargs="+", choices=names, metavar="ROW", help=f"of: {', '.join(names)}")
    add("--doors", nargs="+", choices=DOORS, default=list(DOORS), help="for the features")
    add("--size", choices=("small", "large"), help="by default both, and for the revision's features the large one")
    add("--rounds", type=int, default=3, help="a feature's figure is the median of these (default: 3)")
    add("--patience", type=float, default=45, metavar="SECONDS", help="for one step of the revision or Hermes")
    add("--no-hermes", action="store_true")
    return parser.parse_args()


def _record(program: Program, lines: Sequence[str], door: str, measure: Callable[[], Sequence[str]]) -> None:
    started, cause = time.monotonic(), ""
    try:
        figures = measure()
    except (TimeoutError, subprocess.TimeoutExpired, httpx.TimeoutException):
        figures = [_FAILED if program is THIS else f"over {program.patience:.0f} s"] * len(lines)
    except (WrongResult, playwright.sync_api.Error) as error:
        figures, cause = [_FAILED] * len(lines), f"\n    {error}"
    for line, figure in zip(lines, figures, strict=True):
        cells[program, line, door].append(figure)
    spent = time.monotonic() - started
    print(f"[{spent:5.1f} s] {program.name}, {door}, {lines[0]}: {'; '.join(figures)}{cause}", file=sys.stderr)


def _time_features(site: Site, chosen: list[Feature], door: str, rounds: int) -> None:
    offered = [one for one in chosen if getattr(one, door) and (door in one.hermes or not site.program.is_hermes)]
    if offered:
        with DOORS[door](site) as take:
            for feature in offered:
                seconds = partial(feature.seconds, site, door, take, rounds)
                _record(site.program, feature.lines, door, lambda: [duration(seconds())])  # noqa: B023


def _print_table(program: Program, hermes: Program | None, rows: list[Feature | Workload]) -> None:
    columns = {heading: (program, door) for door, heading in _HEADINGS.items()}
    if hermes:
        columns |= {"Hermes, command line": (hermes, "cli"), "Hermes, REST": (hermes, "rest")}
    print(f"\n| {program.name} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for line in (line for row in rows for line in row.lines):
        print(f"| {line} | {' | '.join(' / '.join(cells[who, line, door]) for who, door in columns.values())} |")


def main(scratch: Path) -> bool:
    args, started = _arguments(), time.monotonic()
    inputs = Inputs(args.issues, args.repositories, args.exports)
    rows = [row for row in _ROWS if (row.name in args.rows if args.rows else row.is_default)]
    part = {"small": slice(1), "large": slice(-1, None), None: slice(None)}[args.size]
    compile_sources()
    hermes = None if args.no_hermes else Program("Hermes", Path(os.environ["HERMES_UNDER_TEST"]), args.patience)
    revision = args.against and at_revision(args.against, scratch, args.patience)
    for program in filter(None, [THIS, hermes, revision]):
        chosen = [row for row in rows if isinstance(row, Feature) and (row.hermes or not program.is_hermes)]
        for size in features.CARDS[part][-1 if program is revision else 0 :] if chosen else ():
            with Site(program, inputs, size) as site:
                features.prepare(site)
                for door in args.doors:
                    _time_features(site, chosen, door, args.rounds)
    for workload in (row for row in rows if isinstance(row, Workload)):
        for program in filter(None, [THIS, workload.hermes and hermes, revision]):
            for size in workload.sizes[part][: None if program is THIS else workload.compared]:
                _record(program, workload.lines, "cli", partial(workload.figures, program, inputs, size))
    minutes = (time.monotonic() - started) / 60
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {minutes:.1f} minutes")
    _print_table(THIS, hermes, rows)
    if revision:
        _print_table(revision, None, rows)
    return not any(_FAILED in figures for (program, _, _), figures in cells.items() if program is THIS)


with tempfile.TemporaryDirectory() as folder:
    sys.exit(0 if main(Path(folder)) else 1)
