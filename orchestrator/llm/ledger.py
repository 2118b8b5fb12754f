"""The record of model calls, and what they cost. A price that genai-prices does not know is None, never zero.

A request is recorded before it is sent, so its spending is visible even if the process is killed. Its price is
recorded when it ends, so a report need not load the prices, which takes longer than all the rest.

genai-prices takes a third of a millisecond for each call. So it is asked only for a model's rates, which are then
applied here. A rate depends on the time of the call and on the length of its prompt.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator import agents
from orchestrator.domain.plan import Call
from orchestrator.domain.records import frozen
from orchestrator.limits import storable
from orchestrator.llm.transport import Message
from orchestrator.providers import CUSTOM, EMBEDDED, PROVIDERS, CallUsage
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

    from orchestrator.llm.endpoint import Endpoint

# Rates change only on the quarter hour, and are the same for all prompts up to this length. So calls that are alike in
# both ways can be added up before they are priced.
RATE_SECONDS = 900
FLAT_RATE_TOKENS = 32_000

_PRICED_AS = {
    "gemini": "google",
    "xai": "x-ai",
    "kimi-coding": "moonshotai",
    "kimi-coding-cn": "moonshotai",
    "minimax-cn": "minimax",
    "bedrock": "aws",
    "vertex": "google",
    "azure-foundry": "azure",
}
# With these outcomes, the server refused the request before doing any work.
_NOT_BILLED = ("auth", "billing", "busy", "no_model", "unreachable", "format_refused")


def price(
    model: str,
    outcome: str,
    at: int,
    prompt: int | None,
    cached: int | None,
    output: int | None,
    recorded: float | None = None,
    calls: int = 1,
    *,
    is_priced: bool = False,
    written: int | None = None,
) -> float | None:
    """The price of one call, or of several that have the same rates.

    `prompt` also counts the tokens that were read from a cache, and those that were `written` to one. `recorded` is the
    provider's own figure, or what was estimated when the call ended.
    """
    if is_priced or recorded is not None:
        return recorded
    if (not prompt and outcome in _NOT_BILLED) or model.startswith(f"{EMBEDDED}:"):
        return 0
    cached, written = cached or 0, written or 0
    if prompt is None or output is None or min(cached, written, output) < 0 or cached + written > prompt:
        return None
    if (tariff := _tariff(model, at // RATE_SECONDS)) is None:
        return None
    thresholds, tiers = tariff
    per_request, per_fresh, per_cached, per_written, per_output = tiers[bisect_left(thresholds, prompt / calls)]
    for_prompt = (prompt - cached - written) * per_fresh + cached * per_cached + written * per_written
    return calls * per_request + for_prompt + output * per_output


def _cost_of(call: Call) -> float | None:
    tokens = call.input_tokens, call.cached_tokens, call.output_tokens
    recorded = call.cost_usd if call.is_priced else call.billed_usd
    written = call.cache_write_tokens
    return price(
        call.model, call.outcome, call.created_at, *tokens, recorded, is_priced=call.is_priced, written=written
    )


# In dollars: for one request, and for one fresh, cached, written and output token.
_Rates = tuple[float, float, float, float, float]
# The lengths of prompt above which the rates change, and the rates below, between and above those.
_Tariff = tuple[list[int], list[_Rates]]
# By model and by the id of its prices, which are not hashable. genai-prices keeps those objects for good.
_tariffs: dict[tuple[str, int], _Tariff | None] = {}


@lru_cache(maxsize=4096)
def _tariff(model: str, period: int) -> _Tariff | None:
    if (info := _model_info(model)) is None:
        return None
    try:
        prices = info.get_prices(datetime.fromtimestamp(period * RATE_SECONDS, UTC))
        if (key := (model, id(prices))) not in _tariffs:
            _tariffs[key] = _tariff_of(prices)
    except (LookupError, ValueError, OverflowError, OSError):
        return None
    return _tariffs[key]


def _tariff_of(prices: "ModelPrice") -> _Tariff:
    from genai_prices import Usage
    from genai_prices.types import TieredPrices

    def rates(prompt: int) -> _Rates:
        """The rates for a prompt of this length, from what a little more or less would cost."""
        empty, plain, with_cached, with_written, with_output = (
            prices.calc_price(usage)["total_price"]
            for usage in (
                Usage(input_tokens=0, output_tokens=0),
                Usage(input_tokens=prompt, output_tokens=0),
                Usage(input_tokens=prompt, output_tokens=0, cache_read_tokens=1),
                Usage(input_tokens=prompt, output_tokens=0, cache_write_tokens=1),
                Usage(input_tokens=prompt, output_tokens=1),
            )
        )
        fresh = (plain - empty) / prompt
        cached, written = with_cached - plain + fresh, with_written - plain + fresh
        return float(empty), float(fresh), float(cached), float(written), float(with_output - plain)

    tiered = [one for one in vars(prices).values() if isinstance(one, TieredPrices)]
    thresholds = sorted({tier.start for one in tiered for tier in one.tiers})
    return thresholds, [rates(threshold + 1) for threshold in [0, *thresholds]]


@lru_cache(maxsize=1024)
def _model_info(label: str) -> "ModelInfo | None":
    provider, _, model = label.partition(":")
    # What an agent's call costs depends on how the agent signed in, which is known only when the call is made.
    if agents.planner(provider):
        return None
    is_listed = provider != CUSTOM and provider in PROVIDERS
    # A self-hosted model does not cost what its maker charges.
    if is_listed and PROVIDERS[provider].self_hosted:
        return None
    from genai_prices import Usage, calc_price

    seller = _PRICED_AS.get(provider, provider if is_listed else None)
    try:
        return calc_price(
            Usage(), model.removeprefix("google/") if provider == "vertex" else model, provider_id=seller
        ).model
    except (LookupError, ValueError):
        return None


@dataclass
class Ledger:
    store: Store
    purpose: str
    task_id: str | None = None
    profile: str | None = None
    # Called inside the transaction that records a request. If it raises, the request is not sent.
    guard: Callable[[], None] = lambda: None
    automatic: bool = False
    # Renews the card's lease, inside a transaction: before each request, and while one waits longer than its timeout.
    renew: Callable[[], None] = lambda: None
    _call_ids: list[int] = field(default_factory=list)
    _request: list[Message] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return [self.store.calls.get(call_id) for call_id in self._call_ids]

    def begin(self, endpoint: "Endpoint", messages: list[Message]) -> None:
        request = [message | {"content": storable(endpoint.redact(message["content"]))} for message in messages]
        with self.store.transaction():
            self.renew()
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
        self._request = request

    def note_tool_calls(self, calls: list[str]) -> None:
        """What a model read was sent to it too, so it is recorded with the request."""
        self._update(request=json.dumps([*self._request, {"role": "tools", "content": storable("\n".join(calls))}]))

    def keep_alive(self) -> None:
        with self.store.transaction():
            self.renew()

    def end(
        self, outcome: str, usage: CallUsage, seconds: float, *, reply: str | None, error: str | None = None
    ) -> None:
        self._update(outcome=outcome, error=error, reply=reply, milliseconds=round(seconds * 1000), **asdict(usage))
        # Only now, so that nothing comes between a reply that was paid for and its record.
        self._update(cost_usd=_cost_of(self.store.calls.get(self._call_ids[-1])), is_priced=1)

    def reject(self, outcome: str, error: str) -> None:
        self._update(outcome=outcome, error=error)

    def _update(self, **values: str | float | None) -> None:
        cleaned = {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}
        with self.store.transaction():
            self.store.calls.update(self._call_ids[-1], **cleaned)


@frozen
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
        tally.add(_cost_of(call), call.input_tokens, call.output_tokens)
    return Spending(**tally.json())
