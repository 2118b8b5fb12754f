"""What calls to a model cost, by genai-prices. A price that it does not know is None, never zero.

genai-prices takes a third of a millisecond for each call. So it is asked only for a model's rates, which are then
applied here. A rate depends on the time of the call and on the length of its prompt.
"""

from bisect import bisect_left
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from orchestrator import agents
from orchestrator.providers import CUSTOM, EMBEDDED, PROVIDERS

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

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


class _Rates(NamedTuple):
    """In dollars, for one request and for one token of each kind."""

    request: float
    fresh: float
    cached: float
    output: float


def price(
    model: str,
    outcome: str,
    at: int,
    prompt: int | None,
    cached: int | None,
    output: int | None,
    billed: float | None = None,
    calls: int = 1,
) -> float | None:
    """The price of one call, or of several that have the same rates. `prompt` counts the cached tokens too.

    `billed` is the provider's own figure, which is better than any estimate.
    """
    if billed is not None:
        return billed
    if (not prompt and outcome in _NOT_BILLED) or model.startswith(f"{EMBEDDED}:"):
        return 0
    cached = cached or 0
    if prompt is None or output is None or not 0 <= cached <= prompt or output < 0:
        return None
    if (tariff := _tariff(model, at // RATE_SECONDS)) is None:
        return None
    thresholds, tiers = tariff
    per_request, per_fresh, per_cached, per_output = tiers[bisect_left(thresholds, prompt / calls)]
    return calls * per_request + (prompt - cached) * per_fresh + cached * per_cached + output * per_output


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
        empty, plain, with_cached, with_output = (
            prices.calc_price(Usage(input_tokens=tokens, cache_read_tokens=cached, output_tokens=output))["total_price"]
            for tokens, cached, output in ((0, 0, 0), (prompt, 0, 0), (prompt, 1, 0), (prompt, 0, 1))
        )
        fresh = (plain - empty) / prompt
        return _Rates(*map(float, (empty, fresh, with_cached - plain + fresh, with_output - plain)))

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
