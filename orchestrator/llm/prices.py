"""What calls cost, by genai-prices. A price that it does not know stays unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from orchestrator.domain import Call
from orchestrator.providers import CUSTOM, EMBEDDED, PROVIDERS

_PRICED_AS = {"gemini": "google", "xai": "x-ai", "kimi-coding": "moonshotai"}
# The server turned these away before any work.
_NOT_BILLED = ("auth", "billing", "busy", "no_model", "unreachable", "format_refused")


@dataclass(frozen=True)
class Spending:
    calls: int
    input_tokens: int
    output_tokens: int
    # None if there were calls that cost something, and none of them has a price.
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
    # A known model's name on one's own machine does not have its maker's price.
    runs_at_home = provider != CUSTOM and provider in PROVIDERS and PROVIDERS[provider].self_hosted
    if call.input_tokens is None or call.output_tokens is None or runs_at_home:
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=call.input_tokens, cache_read_tokens=call.cached_tokens or 0, output_tokens=call.output_tokens
    )
    seller = _PRICED_AS.get(provider, provider) if provider in PROVIDERS and provider != CUSTOM else None
    try:
        moment = datetime.fromtimestamp(call.created_at, UTC)
        return float(calc_price(usage, model, provider_id=seller, genai_request_timestamp=moment).total_price)
    except (LookupError, ValueError):
        return None
