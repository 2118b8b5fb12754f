import argparse

from benchmarks.faults import hosts, one_file

parser = argparse.ArgumentParser(prog="scripts/faults")
parser.add_argument("--tasks", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
print("PostgreSQL:", hosts.run(args.tasks, args.seed, outage=60, patience=30), flush=True)
print("SQLite, a full disk:", one_file.full_disk(), flush=True)
print("SQLite, killed writers:", one_file.killed_writers(args.tasks, args.seed))
