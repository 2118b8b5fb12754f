"""Printing. Users' and models' text must not drive the terminal, so control characters are spelt out."""

import json
import re
import sys
import time
from contextlib import suppress
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_CONTROL_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def warn(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def log(line: str) -> None:
    # A closed terminal or a full disk must not stop the work.
    with suppress(OSError):
        say(f"{time.strftime('%H:%M:%S')}  {line}")


def say_json(value: Any, *, one_line: bool = False) -> None:
    in_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
    text = json.dumps(value, ensure_ascii=not in_utf8, indent=None if one_line else 2, default=str)
    print(_CONTROL_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def one_line(text: str) -> str:
    return " ".join(text.split())


def moment(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    except (TypeError, ValueError, OverflowError, OSError):
        return str(seconds)


def table(rows: list[list[str]]) -> str:
    """Columns aligned, except the last, which may be long."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip() for row in cells)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no tasks"
