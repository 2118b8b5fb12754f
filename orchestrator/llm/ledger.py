"""The record of model calls, and what they cost.

A request is recorded before it is sent, so its spending is visible even if the process is killed. Prices come from
genai-prices. A price that it does not know is reported as unknown, never as zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from orchestrator.domain import Call
from orchestrator.llm.transport import Message, Usage
from orchestrator.providers import CUSTOM, EMBEDDED, PROVIDERS
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.llm.endpoint import Endpoint

_PRICED_AS = {"gemini": "google", "xai": "x-ai", "kimi-coding": "moonshotai"}
# With these outcomes, the server refused the request before doing any work.
_NOT_BILLED = ("auth", "billing", "busy", "no_model", "unreachable", "format_refused")


@dataclass
class Ledger:
    store: Store
    purpose: str
    task_id: str | None = None
    profile: str | None = None
    # Called inside the transaction that records a request. If it raises, the request is not sent.
    guard: Callable[[], None] = lambda: None
    automatic: bool = False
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

    def end(self, outcome: str, usage: Usage, seconds: float, *, reply: str | None, error: str | None = None) -> None:
        self._update(outcome=outcome, error=error, reply=reply, milliseconds=round(seconds * 1000), **asdict(usage))

    def reject(self, outcome: str, error: str) -> None:
        self._update(outcome=outcome, error=error)

    def _update(self, **values: str | int | None) -> None:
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


def spending(calls: Sequence[Call]) -> Spending:
    prices = [price(call) for call in calls]
    known = [amount for amount in prices if amount is not None]
    unpriced = len(prices) - len(known)
    return Spending(
        len(calls),
        sum(call.input_tokens or 0 for call in calls),
        sum(call.output_tokens or 0 for call in calls),
        None if unpriced and not any(known) else round(sum(known), 8),
        unpriced,
    )


@lru_cache(maxsize=10_000)
def price(call: Call) -> float | None:
    provider, _, model = call.model.partition(":")
    if provider == EMBEDDED or (call.outcome in _NOT_BILLED and not call.input_tokens):
        return 0
    # A self-hosted model does not cost what its maker charges.
    is_self_hosted = provider != CUSTOM and provider in PROVIDERS and PROVIDERS[provider].self_hosted
    if call.input_tokens is None or call.output_tokens is None or is_self_hosted:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=call.input_tokens, cache_read_tokens=call.cached_tokens or 0, output_tokens=call.output_tokens
    )
    seller = _PRICED_AS.get(provider, provider) if provider in PROVIDERS and provider != CUSTOM else None
    try:
        moment = datetime.fromtimestamp(call.created_at, UTC)
        priced = genai_prices.calc_price(usage, model, provider_id=seller, genai_request_timestamp=moment)
        return float(priced.total_price)
    except (LookupError, ValueError):
        return None
