"""Turns an expected failure into a message and an exit status."""

from collections.abc import Callable

from orchestrator.cli.output import warn
from orchestrator.errors import TriagoError, UsageError
from prompts.overrides import HomeFileError


def attempt(step: Callable[[], int | None]) -> int:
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
