"""One request to a model and its answer, whichever API carries it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from orchestrator.domain.problem import ModelError, Remedy
from orchestrator.providers import CallUsage

Format = Literal["json_schema", "json_object", "text"]
Message = dict[str, str]
FailureKind = Literal[
    "auth", "billing", "busy", "no_model", "unreachable", "timeout", "format_refused", "too_long", "refused", "error"
]


class Progress(Protocol):
    def update(self, status: str) -> None:
        """Say what is being waited for. An empty status clears the line for another progress bar."""

    def notice(self, text: str) -> None:
        """Say something that should stay on the screen."""


class Silent:
    def update(self, status: str) -> None:
        pass

    def notice(self, text: str) -> None:
        pass


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    schema_name: str
    schema: dict[str, Any]
    format: Format
    max_tokens: int | None
    # Call it again when that time is up: a request that was queued behind others is given more.
    seconds_left: Callable[[], float]
    is_repair: bool

    @property
    def small_models_temperature(self) -> float:
        # At 0, a small model would repeat the reply that was just rejected.
        return 0.5 if self.is_repair else 0


@dataclass(frozen=True)
class Answer:
    text: str
    truncated: bool
    usage: CallUsage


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


class Transport(Protocol):
    @property
    def formats(self) -> tuple[Format, ...]:
        """The ways of asking for JSON, strictest first."""

    def context_window(self) -> int | None:
        """The model's context in tokens, if the transport itself can tell."""

    def prepare(self, progress: Progress) -> None:
        """Download and load whatever is needed. This time does not count against the deadline."""

    def send(self, request: Request, progress: Progress) -> Answer:
        """Make exactly one request, ending when `request.seconds_left()` does, or raise Failure."""

    def close(self) -> None: ...
