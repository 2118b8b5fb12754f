"""The verb `sync`."""

import argparse

from orchestrator.cli.arguments import Verbs, actor, board_of, interruptible, warn_of
from orchestrator.cli.output import ProgressLine, say, say_json

_MAX_LISTED = 20


def register(verbs: Verbs) -> None:
    sync = verbs.add("sync", _sync, "bring the board up to date with the project's tracker")
    sync.add_argument("--full", action="store_true", help="also look for deleted and transferred issues now")


def _sync(args: argparse.Namespace) -> int:
    from orchestrator.operations import syncing

    with interruptible(), ProgressLine() as progress:
        done = syncing.sync(board_of(args), actor(), thorough=args.full, progress=progress.update)
    if args.json:
        say_json(done.json())
    else:
        if left_out := len(done.news[:-_MAX_LISTED]):
            say(f"{left_out:,} earlier lines are left out; --json prints them all.")
        for line in done.news[-_MAX_LISTED:] or ([] if done.problems else ["Nothing has changed."]):
            say(line)
    warn_of(done.problems)
    return int(bool(done.problems))
