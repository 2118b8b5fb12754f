"""What a run's output says, and the reader that each program's own reader extends."""

import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from typing import Any, Self, TypeVar

from orchestrator.agents.records import LARGEST_NUMBER, Record, is_cut_record, printable, split
from orchestrator.agents.trouble import Trouble, reset_time

# A longer line is a tool's input or result, which a reader can do without.
_LONGEST_LINE_BYTES = 4 * 1024 * 1024
_LAST_LINES, _LINE_LENGTH, _ERROR_LENGTH = 8, 400, 1000
# An id is later put on a command line and in a file's name.
_CONVERSATION_ID = re.compile(r"\w[\w-]{0,127}", re.ASCII)
_Number = TypeVar("_Number", int, float)


class Billing(StrEnum):
    BILLED = "billed"
    SUBSCRIPTION = "subscription"


@dataclass(frozen=True)
class Usage:
    """None is unknown. The three counts do not overlap."""

    # With the tokens that were written to the cache.
    input_tokens: int | None = None
    # Those that were read from the cache.
    cached_tokens: int | None = None
    # With thinking.
    output_tokens: int | None = None
    # On a subscription, this is what the same use would have cost.
    usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(total, astuple(self), astuple(other)))

    def __sub__(self, earlier: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(earlier), strict=True)
        return Usage(*(None if now is None else max(0, now - (before or 0)) for now, before in pairs))

    def __bool__(self) -> bool:
        return self != Usage()

    def __str__(self) -> str:
        counts = {"input": self.input_tokens, "cached": self.cached_tokens, "output": self.output_tokens}
        tokens = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count is not None)
        parts = [tokens and f"{tokens} tokens", "" if self.usd is None else f"${self.usd:.4f}"]
        return ", ".join(filter(None, parts)) or "unknown"


def total(*numbers: _Number | None) -> _Number | None:
    known = [number for number in numbers if number is not None]
    # A worker can print any number of reports, and the board cannot store every sum.
    return min(sum(known), LARGEST_NUMBER) if known else None


@dataclass(frozen=True)
class Reading:
    """What is known of one run. `dataclasses.asdict` makes it JSON, and `from_json` brings it back."""

    conversation: str | None = None
    model: str | None = None
    # This run's alone, even if it resumed a conversation.
    usage: Usage = Usage()
    billing: Billing | None = None
    # The program's own last error, unless it went on working afterwards.
    error: str | None = None
    trouble: Trouble | None = None
    resets_at: int | None = None
    # Whether the program has not given up after that error, and is waiting to try again.
    is_retrying: bool = False
    # The end of the output that is not JSON.
    last_lines: str | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        reading = cls(**data)
        return replace(
            reading,
            usage=Usage(**data["usage"]),
            billing=reading.billing and Billing(reading.billing),
            trouble=reading.trouble and Trouble(reading.trouble),
        )


class Reader:
    """Reads a run's output as it arrives, in bounded memory. No output makes it raise."""

    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        # What `start_of_run` returned.
        self._start = start or {}
        self._known = Reading()
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._line = bytearray()
        self._is_skipping = False

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        """What the reader must know from before the run, as JSON."""
        return {"resume": resume}

    def feed(self, output: bytes) -> None:
        *whole, unfinished = output.split(b"\n")
        for piece in whole:
            self._extend_line(piece)
            self._end_line()
        self._extend_line(unfinished)

    def result(self, now: float) -> Reading:
        """What the whole lines so far say. `now` dates a reset such as "in 3 hours"."""
        known = self._conclusion()
        if known.trouble and known.trouble.is_the_accounts and not known.resets_at:
            known = replace(known, resets_at=reset_time(known.error or "", now))
        return replace(known, last_lines="\n".join(self._last_lines) or None)

    def finish(self, now: float) -> Reading:
        """The result once the output has ended, with what the program's own files add."""
        self._end_line()
        self._read_saved_state()
        return self.result(now)

    @staticmethod
    def owns(record: Record) -> bool:
        """Whether the record has this program's shape."""
        return False

    def take_record(self, record: Record) -> None:
        """Note what a record that it owns says."""

    def take_text(self, line: str) -> None:
        """Note what a line that is not JSON says."""

    def describe(self, record: Record) -> list[str]:
        """A transcript's lines for a record that it owns."""
        return []

    def _conclusion(self) -> Reading:
        return self._known

    def _read_saved_state(self) -> None:
        """Add what the program keeps in its files, and leaves out of its output."""

    def _note(self, **facts: Any) -> None:
        self._known = replace(self._known, **facts)

    def _note_conversation(self, found: str) -> None:
        if _CONVERSATION_ID.fullmatch(found):
            self._note(conversation=found)

    def _note_model(self, found: str) -> None:
        if found:
            self._note(model=printable(found[:_LINE_LENGTH]))

    def _note_error(
        self, error: str, trouble: Trouble | None, resets_at: int | None = None, *, is_retrying: bool = False
    ) -> None:
        text = printable(error[:_ERROR_LENGTH]).strip() or None
        self._note(error=text, trouble=trouble, resets_at=resets_at, is_retrying=is_retrying)

    def _note_recovery(self) -> None:
        self._note_error("", None)

    def _extend_line(self, piece: bytes) -> None:
        self._is_skipping |= len(self._line) + len(piece) > _LONGEST_LINE_BYTES
        if self._is_skipping:
            self._line.clear()
        else:
            self._line += piece

    def _end_line(self) -> None:
        line = self._line.decode(errors="replace")
        self._line.clear()
        self._is_skipping = False
        # An exception here would end the log writer, and the worker with it.
        with suppress(Exception):
            record, text = split(line)
            if record is not None and self.owns(record):
                self.take_record(record)
            elif record is not None:
                text = line
            # A progress bar redraws its line, so only the last drawing counts.
            text = text.rstrip().rpartition("\r")[2]
            if text and not is_cut_record(text) and (text := printable(text[:_ERROR_LENGTH])).strip():
                self._last_lines.append(text[:_LINE_LENGTH])
                self.take_text(text)
