import argparse
import os
import platform
import sys
import tempfile
import time
from functools import partial
from itertools import groupby
from pathlib import Path

from benchmarks import features
from benchmarks.doors import DOORS
from benchmarks.features import FEATURES, Feature
from benchmarks.inputs import Inputs
from benchmarks.programs import THIS, Program, at_revision, compile_sources
from benchmarks.site import Site
from benchmarks.table import Table
from benchmarks.workloads import WORKLOADS, Workload

_ROWS: list[Feature | Workload] = [*FEATURES, *WORKLOADS]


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
    add("--size", choices=("small", "large"), help="by default both, and for the revision the small one")
    add("--rounds", type=int, default=2, help="a feature's figure is the fastest of these (default: 2)")
    add("--patience", type=float, default=45, metavar="SECONDS", help="for one step of the revision or Hermes")
    add("--no-hermes", action="store_true")
    return parser.parse_args()


def _time_features(table: Table, site: Site, chosen: list[Feature], doors: list[str], rounds: int) -> None:
    features.prepare(site)
    for _, group in groupby(chosen, lambda one: one.grows_the_board):
        together = list(group)
        for door in doors:
            if offered := [one for one in together if one.is_offered(site.program, door)]:
                with DOORS[door](site) as take:
                    for one in offered:
                        table.record(site.program, one.lines, door, partial(one.figures, site, door, take, rounds))


def main(scratch: Path) -> int:
    args, started, table = _arguments(), time.monotonic(), Table()
    inputs = Inputs(args.issues, args.repositories, args.exports)
    rows = [row for row in _ROWS if (row.name in args.rows if args.rows else row.is_default)]
    part = {"small": slice(1), "large": slice(-1, None), None: slice(None)}[args.size]
    compile_sources()
    hermes = None if args.no_hermes else Program("Hermes", Path(os.environ["HERMES_UNDER_TEST"]), args.patience)
    revision = at_revision(args.against, scratch, args.patience) if args.against else None

    def sizes(both: tuple[int, ...], program: Program) -> tuple[int, ...]:
        return both[part][: 1 if program is revision else None]

    try:
        for program in filter(None, [THIS, hermes, revision]):
            chosen = [row for row in rows if isinstance(row, Feature) and (row.hermes or not program.is_hermes)]
            for size in sizes(features.CARDS, program) if chosen else ():
                with Site(program, inputs, size) as site:
                    _time_features(table, site, chosen, args.doors, args.rounds)
        for workload in (row for row in rows if isinstance(row, Workload)):
            for program in filter(None, [THIS, hermes if workload.hermes else None, revision]):
                for size in sizes(workload.sizes, program):
                    table.record(program, workload.lines, "cli", partial(workload.figures, program, inputs, size))
    finally:
        lines, minutes = [line for row in rows for line in row.lines], (time.monotonic() - started) / 60
        print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {minutes:.1f} min")
        print(f"\n{table.markdown(THIS, lines, hermes)}")
        if revision:
            print(f"\n{table.markdown(revision, lines)}")
    return int(table.has_failure)


with tempfile.TemporaryDirectory() as folder:
    sys.exit(main(Path(folder)))
