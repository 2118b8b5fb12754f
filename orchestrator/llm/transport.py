"""One request to a model, whichever API carries it: its answer, or what kind of failure the provider's error is."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from orchestrator.domain.problem import ModelError, Remedy
from orchestrator.domain.records import frozen
from orchestrator.providers import CallUsage

Format = Literal["json_schema", "json_object", "text"]
Message = dict[str, str]
FailureKind = Literal[
    "auth", "billing", "busy", "no_model", "unreachable", "timeout", "format_refused", "too_long", "refused", "error"
]

_NAMES_THE_FORMAT = re.compile(
    r"response[_ ]?(format|schema|mime)|json[_ ]?(schema|object|mode)"
    r"|output_(config\.)?format|output_config(?!\.effort)|structured[_ ]output",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient_(quota|balance|credits)|credit[_ ]balance|(usage|spend)_limit_(exceeded|reached)|API usage limits"
    # Gemini suggests a short wait even if the quota is zero, or is used up for the day.
    r'|Quota exceeded for metric: \S+ limit: 0\b|"quotaId":\s*"\w+PerDay',
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|(incorrect|invalid)[_ ]api[_ ]key", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded|maximum context length|prompt is too long", re.IGNORECASE
)
_NAMES_THE_LIMIT = re.compile(r"(?<!Unsupported parameter: ')max_?(completion_|output_?|new_)?tokens", re.IGNORECASE)
_USUAL_LIMITS = (32_000, 16384, 8192, 4096)
# Older models, which also take no high limit.
_DOES_NOT_THINK = re.compile(r"(^|/)(claude-3|gpt-3|gpt-4|gemini-1|gemini-2\.0|deepseek-chat)")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(\.\d+)?)s"')


class Progress(Protocol):
    def update(self, status: str) -> None:
        """Say what is being waited for. An empty status clears the line for another progress bar."""

    def notice(self, text: str) -> None:
        """Say something that should stay on the screen."""

    def wait(self, seconds: float, cause: str) -> None:
        """Pause before another try, and say why."""


class Silent:
    def update(self, status: str) -> None:
        pass

    def notice(self, text: str) -> None:
        pass

    def wait(self, seconds: float, cause: str) -> None:
        time.sleep(seconds)


@frozen
class Request:
    messages: list[Message]
    schema_name: str
    schema: dict[str, Any]
    format: Format
    max_tokens: int | None
    # Call it again when that time is up: a request that was queued behind others is given more.
    seconds_left: Callable[[], float]
    is_repair: bool
    # A folder that the model may read before it answers.
    repository: Path | None = None
    # Is told what the model asked its tools for, also if no answer comes.
    note_tool_calls: Callable[[list[str]], None] = lambda calls: None
    # A start of the first turn that the next requests repeat.
    shared_start: str = ""

    @property
    def small_models_temperature(self) -> float:
        # At 0, a small model would repeat the reply that was just rejected.
        return 0.5 if self.is_repair else 0


@frozen
class Answer:
    text: str
    truncated: bool
    usage: CallUsage
    # Whether the provider gave up on making the reply fit the schema. The text is then of no use.
    missed_schema: bool = False


class Failure(ModelError):
    """A request that produced no answer. It may still have used tokens."""

    def __init__(
        self,
        kind: FailureKind,
        sentence: str,
        *remedies: Remedy,
        retry_after: float = 0,
        usage: CallUsage | None = None,
    ) -> None:
        super().__init__(sentence, *remedies, code=f"model_{kind}")
        self.kind = kind
        self.retry_after = retry_after
        self.usage = usage or CallUsage()


class Transport(ABC):
    # The ways of asking for JSON, strictest first.
    formats: tuple[Format, ...] = ("json_schema",)
    # Whether it can let the model read one folder, and nothing else.
    can_read: bool = False

    def context_window(self) -> int | None:
        """The model's context in tokens, if the transport itself can tell."""
        return None

    def prepare(self, progress: Progress) -> None:
        """Download and load whatever is needed. This time does not count against the deadline."""
        return

    @abstractmethod
    def send(self, request: Request, progress: Progress) -> Answer:
        """Make exactly one request, ending when `request.seconds_left()` does, or raise Failure."""

    def close(self) -> None:
        return


def reply_limits(model: str) -> list[int]:
    """The token limits to try in turn. Most models think inside the limit, and OpenAI advises 25,000 for that."""
    return [8192, 16384] if _DOES_NOT_THINK.search(model) else [32_000, 64_000]


def lower_limit(failure: Failure, limit: int | None) -> int | None:
    """The token limit to try next, if the provider's error is about this one."""
    said = failure.problem.sentence
    is_about_it = _NAMES_THE_LIMIT.search(said) or re.search(rf"\b{limit} in the (completion|output)", said)
    if not (limit and is_about_it and failure.kind in ("error", "too_long", "billing")):
        return None
    return next((lower for lower in _USUAL_LIMITS if lower < limit), None)


def too_long(tokens: int, window: int) -> Failure:
    return Failure(
        "too_long",
        f"the request takes about {tokens:,} tokens, and the model's context holds {window:,}, reply included. "
        "Shorten the card, or use a model with a larger context",
    )


def kind_of(status: int, body: str) -> FailureKind:
    if status == 402 or (status in (400, 403, 429) and _OUT_OF_CREDIT.search(body)):
        return "billing"
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
        return "auth"
    if status in (400, 413) and _TOO_LONG.search(body):
        return "too_long"
    if status in (400, 404, 415, 422, 500, 501) and _NAMES_THE_FORMAT.search(error_message(body)):
        return "format_refused"
    if status in (408, 429) or status >= 500:
        return "busy"
    return "no_model" if status == 404 or status < 400 else "error"


def error_message(body: str) -> str:
    """The error message in a response, wherever the provider nests it. Any echo of our request is left out."""

    def words(found: Any) -> Iterator[str]:
        if isinstance(found, dict):
            found = [
                found.get(name) for name in ("error", "message", "detail", "msg", "metadata", "raw", "param", "loc")
            ]
        if isinstance(found, list):
            for item in found:
                yield from words(item)
        elif isinstance(found, str):
            yield found

    try:
        return " | ".join(dict.fromkeys(words(json.loads(body)))) or body
    except (ValueError, RecursionError):
        return body


def retry_after(headers: Mapping[str, str], body: str = "") -> float:
    """The seconds to wait. Gemini gives them in the body, and the others in a header."""
    from email.utils import parsedate_to_datetime

    delay = _RETRY_DELAY.search(body)
    value = headers.get("retry-after") or (delay[1] if delay else "")
    try:
        if re.fullmatch(r"[\d.]+", value):
            return float(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
