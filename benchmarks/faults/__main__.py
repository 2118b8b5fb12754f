import argparse

from benchmarks.faults import hosts, one_file, soak

parser = argparse.ArgumentParser(prog="scripts/faults")
parser.add_argument("part", nargs="?", choices=["hosts", "sqlite", "soak"], help="by default, all of them")
parser.add_argument("--tasks", type=int, default=1000)
parser.add_argument("--runs", type=int, default=2000, help="the length of the soak")
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
if args.part in (None, "hosts"):
    print("PostgreSQL:", hosts.run(args.tasks, args.seed, outage=60, patience=30), flush=True)
if args.part in (None, "sqlite"):
    print("SQLite, a full disk:", one_file.full_disk(), flush=True)
    print("SQLite, killed writers:", one_file.killed_writers(args.tasks, args.seed), flush=True)
if args.part in (None, "soak"):
    print("Soak:", soak.run(args.runs, args.seed))
