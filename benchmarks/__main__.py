import argparse
import math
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
    add("--rounds", type=int, default=1, help="the fewest for a feature; its figure is the fastest round's")
    add("--minutes", type=float, default=math.inf, help="after these, the revision and Hermes start no further row")
    add("--patience", type=float, default=40, metavar="SECONDS", help="for one step of the revision or Hermes")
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
    args, started = _arguments(), time.monotonic()
    table = Table(deadline=started + args.minutes * 60)
    inputs = Inputs(args.issues, args.repositories, args.exports)
    rows = [row for row in _ROWS if (row.name in args.rows if args.rows else row.is_default)]
    part = {"small": slice(1), "large": slice(-1, None), None: slice(None)}[args.size]
    compile_sources()
    hermes = None if args.no_hermes else Program("Hermes", Path(os.environ["HERMES_UNDER_TEST"]), args.patience)
    revision = at_revision(args.against, scratch, args.patience) if args.against else None

    try:
        for program in filter(None, [THIS, hermes, revision]):
            theirs = [row for row in rows if row.hermes or not program.is_hermes]
            most = 1 if program is revision else None
            for row in (row for row in theirs if isinstance(row, Workload)):
                for size in row.sizes[part][:most]:
                    table.record(program, row.lines, "cli", partial(row.figures, program, inputs, size))
            chosen = [row for row in theirs if isinstance(row, Feature)]
            for size in features.CARDS[part][:most] if chosen and table.has_time_for(program) else ():
                with Site(program, inputs, size) as site:
                    _time_features(table, site, chosen, args.doors, args.rounds)
    finally:
        lines, minutes = [line for row in rows for line in row.lines], (time.monotonic() - started) / 60
        print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {minutes:.1f} min")
        print(f"\n{table.markdown(THIS, lines, hermes)}")
        if revision:
            print(f"\n{table.markdown(revision, lines)}")
    return int(table.has_failure)


with tempfile.TemporaryDirectory() as folder:
    sys.exit(main(Path(folder)))
