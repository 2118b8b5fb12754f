"""Printing: text, tables, colour and the progress line.

Text from users and models must not control the terminal, so control characters are printed as escapes.
"""

import json
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from orchestrator.domain.plan import Call
    from orchestrator.domain.task import Task

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_CONTROL_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    "triage": "magenta",
    "ready": "yellow",
    "running": "blue",
    "review": "yellow",
    "blocked": "red",
    "done": "green",
    "archived": "dark_grey",
    "ok": "green",
    "warning": "yellow",
    "error": "red",
    "critical": "red",
}
_TASK_ID = r"\bt_[0-9a-f]{8,}\b"
# In a card or a plan: an id, a status as in "[backend, ready]" or "status  ready", and a heading.
_HIGHLIGHTED = (
    rf"(?P<id>{_TASK_ID})|(?P<before>, (?=\w+\]$)|^  status +|^(?=\w+  \w+  ))(?P<status>\w+)"
    r"|^(?P<heading>Step \d.*|(?:Body|Original words|Subtasks|Proposal|Result|Comments|Runs|Events)(?: \(.*\))?)$"
)
_JSON_BATCH = 200
_SPINNER = "|/-\\"
_FIRST_LINE_SECONDS = 2
_LINE_EVERY_SECONDS = 15


class ProgressLine:
    """Shows progress on stderr: a spinner on a terminal, and otherwise a line every 15 seconds."""

    def __init__(self, total: int = 1) -> None:
        self._total = total
        self._finished = 0
        self._status = ""
        self._noticed: set[str] = set()
        self._on_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._clear()

    def update(self, status: str) -> None:
        with self._lock:
            self._status = status
            if not status:
                self._clear()

    def notice(self, text: str) -> None:
        with self._lock:
            if text not in self._noticed:
                self._noticed.add(text)
                self._clear()
                warn(text)

    def wait(self, seconds: float, cause: str) -> None:
        self.update(f"waiting {seconds:.0f} s after {cause}")
        time.sleep(seconds)

    def count(self, finished: int, total: int) -> None:
        self._finished, self._total = finished, total

    @contextmanager
    def finishing_one(self) -> Iterator[None]:
        """Counts one item as finished, and hides the progress line while the caller prints its result."""
        with self._lock:
            self._finished += 1
            self._clear()
            yield

    def _tick(self) -> None:
        started = time.monotonic()
        next_line: float = _FIRST_LINE_SECONDS
        while not self._stop.wait(0.1):
            elapsed = time.monotonic() - started
            with self._lock:
                if not self._status:
                    continue
                count = f"{self._finished} of {self._total} done, " if self._total > 1 else ""
                line = escape_controls(one_line(f"[{elapsed:.0f} s] {count}{self._status}"))
                if self._on_terminal:
                    line = f"{_SPINNER[int(elapsed * 8) % 4]} {line}"[: shutil.get_terminal_size().columns - 1]
                    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
                elif elapsed >= next_line:
                    next_line = elapsed + _LINE_EVERY_SECONDS
                    warn(line)

    def _clear(self) -> None:
        if self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    print(escape_controls(text), flush=True)


def say_card(text: str) -> None:
    """On a terminal, ids, statuses and headings get colour. termcolor adds none if NO_COLOR is set."""
    if not sys.stdout.isatty():
        say(text)
        return
    from termcolor import colored

    def highlighted(match: re.Match[str]) -> str:
        if match["status"]:
            return match["before"] + _coloured_status(match["status"])
        return colored(match[0], "cyan") if match["id"] else colored(match[0], attrs=["bold"])

    # Colour is added after escaping, so that its sequences are the only ones that reach the terminal.
    print(re.sub(_HIGHLIGHTED, highlighted, escape_controls(text), flags=re.MULTILINE), flush=True)


def say_table(rows: list[list[str]], *, status_column: int) -> None:
    """On a terminal, one column gets the colour of the status that each cell begins with."""
    if not sys.stdout.isatty():
        say(table(rows))
        return
    lines = _aligned([[escape_controls(cell) for cell in row] for row in rows])
    for cells in lines:
        cells[status_column] = _coloured_status(cells[status_column])
    print("\n".join("  ".join(cells).rstrip() for cells in lines), flush=True)


def warn(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


def log(line: str) -> None:
    # A closed terminal or a full disk must not stop the work.
    with suppress(OSError):
        say(f"{time.strftime('%H:%M:%S')}  {line}")


def say_json(value: Any, *, one_line: bool = False) -> None:
    print(_json_text(value, None if one_line else 2), flush=True)


def say_json_list(items: Iterable[Any]) -> None:
    """Prints what `say_json` would for the list, without holding all of it."""
    remaining, opening = iter(items), "["
    while batch := list(islice(remaining, _JSON_BATCH)):
        print(opening, _json_text(batch, 2).removeprefix("[").removesuffix("\n]"), sep="", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]", flush=True)


def say_large_json(value: Any) -> None:
    """Like `say_json`, for plain data. Python's own encoder is slow when it indents, and pydantic's is slow to load."""
    from pydantic_core import to_json

    print(_safe_json(to_json(value, indent=2, ensure_ascii=not _is_utf8()).decode()), flush=True)


def _json_text(value: Any, indent: int | None) -> str:
    return _safe_json(json.dumps(value, ensure_ascii=not _is_utf8(), indent=indent, default=str))


def _is_utf8() -> bool:
    return (sys.stdout.encoding or "").lower() == "utf-8"


def _safe_json(text: str) -> str:
    if text.isascii() and "\x7f" not in text:
        return text
    return _CONTROL_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def moment(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    except (TypeError, ValueError, OverflowError, OSError):
        return str(seconds)


def table(rows: list[list[str]]) -> str:
    """Aligns every column except the last, which may be long."""
    return "\n".join("  ".join(cells).rstrip() for cells in _aligned(rows))


def ask(question: str) -> str:
    try:
        return input(question).strip()
    except EOFError:
        return ""


def money(amount: float | None, unpriced: int = 0) -> str:
    return "unknown" if amount is None else f"${amount:,.4f}{f' + {unpriced} unknown' if unpriced else ''}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no tasks"


def named(task: "Task") -> str:
    return f"{one_line(task.title)} ({task.id})"


def spent(calls: "Sequence[Call]") -> str:
    """A line such as "2 calls to MODEL: 1,200 tokens in, 300 out"."""
    models = ", ".join(dict.fromkeys(call.model for call in calls))
    read, written = (sum(getattr(call, name) or 0 for call in calls) for name in ("input_tokens", "output_tokens"))
    unknown = sum(call.input_tokens is None for call in calls)
    tokens = "tokens not reported" if unknown == len(calls) else f"{read:,} tokens in, {written:,} out"
    gap = f" ({unknown} reported none)" if 0 < unknown < len(calls) else ""
    return f"{counted(len(calls), 'call')} to {models}: {tokens}{gap}"


def _coloured_status(status: str) -> str:
    from termcolor import colored

    colour = _COLOURS.get(status.partition(" ")[0])
    return colored(status, colour) if colour else status


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    width_of = _columns_taken if sys.stdout.isatty() else len
    widths = [max(map(width_of, column)) for column in list(zip(*cells, strict=True))[:-1]]
    return [
        [*(cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=False)), row[-1]]
        for row in cells
    ]


def _columns_taken(text: str) -> int:
    """On a terminal, a Chinese character or an emoji takes two columns."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(escape_controls(text))
