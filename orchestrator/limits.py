"""The documented limits on users' input. Input that is over a limit is refused, never cut short."""

import json

from orchestrator.domain.problem import InvalidInput
from specifier import MAX_TITLE_CHARACTERS

MAX_TEXT_BYTES = 1024 * 1024
MAX_NAME_CHARACTERS = 200
MAX_METADATA_LEVELS = 100
# For a project's set-up, and for a check whose task has no time limit.
COMMAND_SECONDS = 1800
MAX_NUMBER = 2**31 - 1
# The levels of a plan.
DEFAULT_DEPTH, MAX_DEPTH = 2, 5


def check_text(what: str, text: str | None) -> None:
    if text is None:
        return
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} is not UTF-8 text.") from None
    if size > MAX_TEXT_BYTES:
        raise InvalidInput(f"The {what} is longer than the limit of 1 MB ({MAX_TEXT_BYTES:,} bytes).")
    if "\0" in text:
        raise InvalidInput(f"The {what} contains a NUL byte, so it is not UTF-8 text.")


def storable(text: str) -> str:
    """For words that must never be refused. What a board cannot hold is written as an escape, such as `\\x00`."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def check_metadata(metadata: object) -> None:
    if is_deeper(metadata, MAX_METADATA_LEVELS):
        raise InvalidInput(f"The metadata is nested deeper than the limit of {MAX_METADATA_LEVELS} levels.")
    check_text("metadata", json.dumps(metadata, ensure_ascii=False))


def check_filled(what: str, text: str) -> None:
    check_text(what, text)
    if not text.strip():
        raise InvalidInput(f"The {what} is empty.")


def check_title(title: str) -> None:
    if len(title) > MAX_TITLE_CHARACTERS:
        raise InvalidInput(
            f"The title has {len(title):,} characters, and the limit is {MAX_TITLE_CHARACTERS}. "
            "Put the rest in the body."
        )
    check_filled("title", title)


def check_name(what: str, name: str | None) -> None:
    if name is None:
        return
    check_filled(what, name)
    if len(name) > MAX_NAME_CHARACTERS or not name.isprintable():
        raise InvalidInput(f"The {what} must be one line of at most {MAX_NAME_CHARACTERS} characters.")


def check_budget(usd: float | None) -> None:
    if usd is not None and not 0 <= usd <= MAX_NUMBER:
        raise InvalidInput(f"The budget must be between 0 and {MAX_NUMBER:,} dollars.")


def check_model(name: str | None) -> None:
    """A model's name becomes an argument of an agent's command, where it must not pass for a flag."""
    check_name("model", name or None)
    if name and name.strip().startswith("-"):
        raise InvalidInput(f"'{name}' is not a model's name.")


def check_number(what: str, number: int | None, least: int) -> None:
    if number is not None and not least <= number <= MAX_NUMBER:
        raise InvalidInput(f"The {what} must be between {least:,} and {MAX_NUMBER:,}.")


def is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_deeper(one, levels - 1) for one in inner)
