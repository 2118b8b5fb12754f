import argparse
import os
import platform

from benchmarks import (
    boards,
    code_index,
    commands,
    dashboard,
    dispatcher,
    growth,
    hosts,
    logs,
    search,
    throughput,
    transfer,
    worktrees,
)

_MODULES = (
    commands,
    throughput,
    growth,
    dispatcher,
    boards,
    logs,
    worktrees,
    code_index,
    dashboard,
    search,
    transfer,
    hosts,
)
PARTS = {module.__name__.removeprefix("benchmarks."): module.report for module in _MODULES}

parser = argparse.ArgumentParser(prog="scripts/benchmark")
parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all of them")
chosen = parser.parse_args().part
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in [chosen] if chosen else PARTS:
    print()
    PARTS[name]()
