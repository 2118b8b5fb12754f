"""The `triago` command. Exit status: 0 done, 1 failed, 2 wrong usage."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from orchestrator.cli.failures import attempt
from orchestrator.cli.output import warn
from orchestrator.cli.parser import build_parser, without_kanban_prefix
from orchestrator.home import Home
from prompts import overrides


def main(argv: Sequence[str]) -> int:
    def step() -> int:
        args = build_parser().parse_args(without_kanban_prefix(argv))
        overrides.use(Home.locate().own_prompts)
        return int(args.handler(args) or 0)

    return attempt(step)


def run() -> NoReturn:
    # Importing the SDKs makes many objects and no garbage; collecting rarely saves a third of that time.
    gc.set_threshold(500_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    except OSError as error:
        warn(f"triago: cannot write the output: {error.strerror}")
        status = 1
    # Everything is committed and closed. Unloading the SDKs is slow, and after Ctrl-C requests may be in flight.
    os._exit(status)
