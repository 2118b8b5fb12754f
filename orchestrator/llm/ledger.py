"""Records each request before it is sent, so that even a killed process leaves no unseen spending."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from orchestrator.domain import Call
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import Message, Usage
from orchestrator.store.store import Store


@dataclass
class Ledger:
    store: Store
    purpose: str
    task_id: str | None = None
    profile: str | None = None
    # Runs in the transaction that records a request. By raising, it stops the request.
    guard: Callable[[], None] = lambda: None
    automatic: bool = False
    _call_ids: list[int] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return [self.store.calls.get(call_id) for call_id in self._call_ids]

    def begin(self, endpoint: Endpoint, messages: list[Message]) -> None:
        request = [message | {"content": storable(endpoint.redact(message["content"]))} for message in messages]
        with self.store.transaction():
            self.guard()
            call_id = self.store.calls.begin(
                task_id=self.task_id,
                profile=self.profile,
                purpose=self.purpose,
                model=endpoint.label,
                request=request,
                automatic=self.automatic,
            )
        self._call_ids.append(call_id)

    def end(self, outcome: str, usage: Usage, seconds: float, *, reply: str | None, error: str | None = None) -> None:
        self._update(outcome=outcome, error=error, reply=reply, milliseconds=round(seconds * 1000), **asdict(usage))

    def reject(self, outcome: str, error: str) -> None:
        self._update(outcome=outcome, error=error)

    def _update(self, **values: str | int | None) -> None:
        cleaned = {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}
        with self.store.transaction():
            self.store.calls.update(self._call_ids[-1], **cleaned)


def storable(text: str) -> str:
    """A server can send NULs and lone surrogates, which no store takes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
