import argparse
import os
import platform

from benchmarks import commands, dashboard, dispatcher, transfer

PARTS = {
    "commands": commands.report,
    "dispatcher": dispatcher.report,
    "transfer": transfer.report,
    "dashboard": dashboard.report,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark")
parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all of them")
chosen = parser.parse_args().part
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in [chosen] if chosen else PARTS:
    print()
    PARTS[name]()
