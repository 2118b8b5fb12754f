"""Reading a worker's output: what it says of a run, why the agent could not work, and the reader that each extends."""

import json
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum
from typing import Any, ClassVar, Self, TypeVar

from orchestrator.domain.records import frozen


class Trouble(StrEnum):
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    NO_LOGIN = "no_login"
    # The provider has no capacity.
    OVERLOADED = "overloaded"
    # A service of the agent's own was restarted under the run.
    INTERRUPTED = "interrupted"
    BUDGET = "budget"
    NO_CONVERSATION = "no_conversation"

    @property
    def is_the_accounts(self) -> bool:
        """Whether any other task on the same account would meet it too."""
        return self in (Trouble.USAGE_LIMIT, Trouble.NO_CREDIT, Trouble.NO_LOGIN, Trouble.OVERLOADED)


_BY_STATUS = {401: Trouble.NO_LOGIN, 402: Trouble.NO_CREDIT, 429: Trouble.USAGE_LIMIT}
_BY_STATUS |= dict.fromkeys((503, 529), Trouble.OVERLOADED)
# Any program may print these words of something else, so they count only in a provider's error.
OVERLOADED_WORDS = r"overloaded|at capacity|high demand|capacity (?:is )?unavailable"
# Credit comes first, because OpenAI reports it with status 429.
_BY_WORDS = {
    Trouble.NO_CREDIT: r"credit balance is too low|insufficient[ _](?:quota|credits?|balance)|credits exhausted"
    r"|out of (?:usage |extra )?(?:credits|usage)|(?:quota exceeded|current quota)\W+(?:please )?check your plan"
    r"|hit your spend cap|with your ChatGPT plan, upgrade|can.t use your Claude subscription|account is on hold",
    Trouble.USAGE_LIMIT: r"you.ve (?:hit|reached) your [^.]{0,40}limit|too many requests|\brate.limited\b"
    r"|\b(?:usage|rate|hourly|\d-hour|daily|weekly|monthly|spend(?:ing)?)[ _]limit[ _](?:\w+ ){0,2}(?:reached|exceeded)"
    r"|exceed \w+ \w+.s rate limit|(?<!disk )quota (?:exceeded|exhausted)|\b(?:HTTP|status):? 429\b",
    Trouble.NO_LOGIN: r"not (?:logged|signed) in|run /login|(?:log|sign) in again|no \w+ credentials stored"
    r"|(?:invalid|incorrect|missing|no) (?:x-)?api.key|api.key is missing|token (?:has|is) expired",
}
_STATUS = r"\b(?:HTTP|status):? (\d{3})\b"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_RESETS = r"\b(?:resets?|try again|retry)\b"
_AMOUNT = r"(\d+(?:\.\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![a-z])"
_MOMENT = (
    rf"{_RESETS}(?: at| on)?"
    rf"(?: (?P<weekday>{'|'.join(_WEEKDAYS)})(?:[a-z]*day)?\b,?)?"
    rf"(?: (?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,?(?: (?P<year>\d{{4}}),?)?)?"
    r"(?:(?: at)? (?P<hour>\d\d?)(?=:\d\d| ?[ap]m)(?::(?P<minute>\d\d))? ?(?P<half>[ap]m)?)?"
    r"(?: ?\(?(?P<zone>UTC|(?<=\()\w+/[\w/+-]+))?"
)
# A stated time has no seconds, and is read a little after it was written. One that has only just passed is today's.
_JUST_PASSED = timedelta(minutes=10)


def trouble_in_words(text: str) -> Trouble | None:
    return next((trouble for trouble, words in _BY_WORDS.items() if re.search(words, text, re.IGNORECASE)), None)


def trouble_of_error(text: str, status: int | None = None) -> Trouble | None:
    """For an error that is known to come from the model's provider, where an HTTP status alone is enough."""
    stated = re.search(_STATUS, text)
    known = trouble_in_words(text) or _BY_STATUS.get(status or (int(stated[1]) if stated else 0))
    return known or (Trouble.OVERLOADED if re.search(OVERLOADED_WORDS, text, re.IGNORECASE) else None)


def reset_time(text: str, now: float) -> int | None:
    """When the text says that a limit ends, in Unix seconds. A time with no zone is this machine's."""
    try:
        if match := re.search(r"resets_at\W+(\d{10})\b", text):
            return int(match[1])
        if match := re.search(rf"{_RESETS} (?:in|after) ((?:{_AMOUNT}(?:,| and)? ?)+)", text, re.IGNORECASE):
            amounts = re.findall(_AMOUNT, match[1].lower())
            return round(now + sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in amounts))
        if match := re.search(rf"{_RESETS}\D{{1,5}}(\d{{4}}-\d\d-\d\d[T ][\d:]+\d(?:Z|[+-]\d\d:\d\d)?)", text):
            return int(datetime.fromisoformat(match[1]).timestamp())
        for match in re.finditer(_MOMENT, text, re.IGNORECASE):
            if match["weekday"] or match["month"] or match["hour"]:
                return int(_next_moment(match, now).timestamp())
    except (ValueError, OverflowError, LookupError, OSError):
        pass
    return None


def _next_moment(stated: re.Match[str], now: float) -> datetime:
    present = datetime.fromtimestamp(now, _zone(stated["zone"]))
    hour = int(stated["hour"] or 0)
    if stated["half"]:
        hour = hour % 12 + 12 * (stated["half"].lower() == "pm")
    moment = present.replace(hour=hour, minute=int(stated["minute"] or 0), second=0, microsecond=0)
    if stated["month"]:
        month, day = _MONTHS.index(stated["month"].lower()) + 1, int(stated["day"])
        return moment.replace(year=int(stated["year"] or present.year + (month < present.month)), month=month, day=day)
    if stated["weekday"]:
        moment += timedelta(days=(_WEEKDAYS.index(stated["weekday"].lower()) - present.weekday()) % 7)
    if moment < present - _JUST_PASSED:
        moment += timedelta(days=7 if stated["weekday"] else 1)
    return moment


def _zone(name: str | None) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name) if name else None


Record = dict[str, Any]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# No count or price comes near this, and SQLite cannot store every larger integer.
_LARGEST_NUMBER = 10**15
_SHOWN_LENGTH = 200
_RESULT_LINES = 3
# The argument that says most about a call, under each of the names that the agents' tools give it.
_MAIN_ARGUMENTS = ("command", "file_path", "filePath", "pattern", "path", "url", "query", "summary", "reason")
# A longer line is a tool's input or result, which a reader can do without.
_LONGEST_LINE_BYTES = 4 * 1024 * 1024
_LAST_LINES, _LINE_LENGTH, _ERROR_LENGTH = 8, 400, 1000
# An id is later put on a command line and in a file's name.
_CONVERSATION_ID = re.compile(r"\w[\w-]{0,127}", re.ASCII)
_Number = TypeVar("_Number", int, float)


class Billing(StrEnum):
    BILLED = "billed"
    SUBSCRIPTION = "subscription"


@frozen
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
    return min(sum(known), _LARGEST_NUMBER) if known else None


@frozen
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

    # A pattern for the first or the last part of one of the program's records. Empty if it prints none.
    cut_record: ClassVar[str] = ""
    # How the lines of the program's own log begin.
    log_prefixes: ClassVar[tuple[str, ...]] = ()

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
            if text and not _is_cut_record(text) and (text := printable(text[:_ERROR_LENGTH])).strip():
                self._last_lines.append(text[:_LINE_LENGTH])
                self.take_text(text)


def split(line: str) -> tuple[Record | None, str]:
    """The record in a line, and the text beside it. Standard error shares the pipe, so a line can hold both."""
    start = 0 if line.startswith("{") else line.find('{"type":')
    if start < 0:
        return None, line
    try:
        record, end = json.JSONDecoder().raw_decode(line, start)
    except (ValueError, RecursionError):
        return None, line
    rest = line[:start] + line[end:]
    # With JSON around it, the object is only a part of a record that was cut.
    return (None, line) if _is_cut_record(rest) else (record, rest)


def _is_cut_record(line: str) -> bool:
    return line.startswith('{"') or re.search(r'","\w+":|"[}\]]*}\s*$|^[}\]]+\s*$', line) is not None


def at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: object, *keys: str) -> str:
    return found if isinstance(found := at(value, *keys), str) else ""


def list_at(value: object, *keys: str) -> list[object]:
    return found if isinstance(found := at(value, *keys), list) else []


def number_at(value: object, *keys: str) -> float | None:
    found = at(value, *keys)
    if isinstance(found, bool) or not isinstance(found, int | float):
        return None
    return found if 0 <= found < _LARGEST_NUMBER else None


def count_at(value: object, *keys: str) -> int | None:
    return None if (found := number_at(value, *keys)) is None else int(found)


def text_of_content(content: object) -> str:
    """The text of a tool's result, which is a string or a list of blocks."""
    return text_at(content) or "\n".join(text_at(block, "text") for block in list_at(content))


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return _ESCAPES.sub("", text)


def one_line(text: str) -> str:
    words = " ".join(text[: 10 * _SHOWN_LENGTH].split())
    return words if len(words) <= _SHOWN_LENGTH else words[: _SHOWN_LENGTH - 1] + "…"


def call_line(tool: str, arguments: object) -> str:
    main = next(filter(None, (text_at(arguments, name) for name in _MAIN_ARGUMENTS)), text_at(arguments))
    return one_line(f"> {tool} {main or (json.dumps(arguments, ensure_ascii=False) if arguments else '')}")


def result_lines(text: str, *, failed: bool = False) -> list[str]:
    """The end of a tool's result, which is where a command puts its verdict."""
    lines = [line for line in text.splitlines() if line.strip()] or (["(failed)"] if failed else [])
    left_out = [f"({len(lines) - _RESULT_LINES} more lines)"] if len(lines) > _RESULT_LINES + 1 else []
    shown = [*left_out, *lines[-_RESULT_LINES:]] if left_out else lines
    return [f"  {'!' if failed else '|'} {one_line(line)}" for line in shown]
