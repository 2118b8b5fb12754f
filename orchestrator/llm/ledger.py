"""The record of model calls, and what they cost.

A request is recorded before it is sent, so its spending is visible even if the process is killed.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from orchestrator.domain.plan import Call
from orchestrator.llm.prices import price
from orchestrator.llm.transport import Message
from orchestrator.providers import CallUsage
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.llm.endpoint import Endpoint


@dataclass
class Ledger:
    store: Store
    purpose: str
    task_id: str | None = None
    profile: str | None = None
    # Called inside the transaction that records a request. If it raises, the request is not sent.
    guard: Callable[[], None] = lambda: None
    automatic: bool = False
    # Called inside a transaction while a request waits for longer than its timeout, to renew the card's lease.
    renew: Callable[[], None] = lambda: None
    _call_ids: list[int] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return [self.store.calls.get(call_id) for call_id in self._call_ids]

    def begin(self, endpoint: "Endpoint", messages: list[Message]) -> None:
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

    def keep_alive(self) -> None:
        with self.store.transaction():
            self.renew()

    def end(
        self, outcome: str, usage: CallUsage, seconds: float, *, reply: str | None, error: str | None = None
    ) -> None:
        self._update(outcome=outcome, error=error, reply=reply, milliseconds=round(seconds * 1000), **asdict(usage))

    def reject(self, outcome: str, error: str) -> None:
        self._update(outcome=outcome, error=error)

    def _update(self, **values: str | float | None) -> None:
        cleaned = {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}
        with self.store.transaction():
            self.store.calls.update(self._call_ids[-1], **cleaned)


def storable(text: str) -> str:
    """Escape NULs and lone surrogates, which a server may send and the database would refuse."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


@dataclass(frozen=True)
class Spending:
    calls: int
    input_tokens: int
    output_tokens: int
    # None if the only calls that were not free have no known price.
    cost_usd: float | None
    unpriced_calls: int


@dataclass(slots=True)
class Tally:
    """Spending, while it is being added up."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_usd: float = 0
    unpriced_calls: int = 0

    def add(self, amount: float | None, input_tokens: int | None, output_tokens: int | None, calls: int = 1) -> None:
        self.calls += calls
        self.input_tokens += input_tokens or 0
        self.output_tokens += output_tokens or 0
        if amount is None:
            self.unpriced_calls += calls
        else:
            self.known_usd += amount

    def include(self, other: "Tally") -> None:
        self.add(other.known_usd, other.input_tokens, other.output_tokens, other.calls)
        self.unpriced_calls += other.unpriced_calls

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced_calls and not self.known_usd else round(self.known_usd, 8)

    def json(self) -> dict[str, Any]:
        """The fields of Spending."""
        return {
            "calls": self.calls,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": self.cost_usd,
            "unpriced_calls": self.unpriced_calls,
        }


def spending(calls: Sequence[Call]) -> Spending:
    tally = Tally()
    for call in calls:
        usage = call.input_tokens, call.cached_tokens, call.output_tokens, call.billed_usd
        tally.add(price(call.model, call.outcome, call.created_at, *usage), call.input_tokens, call.output_tokens)
    return Spending(**tally.json())
