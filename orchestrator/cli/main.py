"""The `triago` command. Exit status: 0 done, 1 failed, 2 wrong usage."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from orchestrator.cli.output import warn
from orchestrator.domain.problem import TriagoError, UsageError
from prompts import overrides
from prompts.overrides import HomeFileError


def main(argv: Sequence[str]) -> int:
    # These imports fail on Windows. They are made here, so that `run` can first tell the user to use WSL.
    from orchestrator.cli.parser import build_parser, without_kanban_prefix
    from orchestrator.home import Home

    def step() -> int:
        # A chat's message is parsed without these, so it never reads a file.
        local = argparse.Namespace(attempt=attempt, may_read_files=True)
        args = build_parser().parse_args(without_kanban_prefix(argv or ["status"]), local)
        overrides.use(Home.locate().prompt_overrides)
        return int(args.handler(args) or 0)

    return attempt(step)


def attempt(step: Callable[[], int | None]) -> int:
    """Runs a step, prints its expected failure if it has one, and returns the exit status."""
    try:
        return int(step() or 0)
    except SystemExit as stop:
        return int(stop.code or 0)
    except (TriagoError, HomeFileError) as error:
        warn(f"triago: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        return 1
    except UnicodeEncodeError:
        warn("triago: an argument is not UTF-8 text.")
        return 1
    except OSError as error:
        warn(f"triago: {error.strerror}: {error.filename}" if error.filename else f"triago: {error}")
        return 1
    except KeyboardInterrupt:
        warn("triago: interrupted.")
        return 130


def run() -> NoReturn:
    """The entry point of the `triago` command."""
    if sys.platform == "win32":
        sys.exit("triago: Windows is not supported. Install and run Triago inside WSL (wsl --install).")
    # Importing the model SDKs makes many objects and no garbage. Collecting less often saves a third of the time.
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
    # Exit without Python's clean-up, since everything is committed and closed. Unloading the SDKs is slow, and after
    # Ctrl-C other threads may still be waiting for a model.
    os._exit(status)
