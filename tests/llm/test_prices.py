"""Triago applies a model's rates itself, and must get what genai-prices gets."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from genai_prices.types import TieredPrices, TimeOfDateConstraint

from orchestrator.llm.ledger import FLAT_RATE_TOKENS, RATE_SECONDS, price

OFF_PEAK_STARTS = int(datetime(2025, 6, 1, 16, 30, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "seller, model",
    [("openai", "gpt-6-luna"), ("anthropic", "claude-sonnet-4-5"), ("deepseek", "deepseek-chat"), (None, "sonar")],
)
@pytest.mark.parametrize("prompt, cached", [(0, 0), (1000, 400), (200_000, 0), (200_001, 5), (900_000, 900_000)])
def test_a_price_is_the_librarys(seller, model, prompt, cached):
    written = (prompt - cached) // 3
    usage = Usage(input_tokens=prompt, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=70)
    for at in (OFF_PEAK_STARTS - 1, OFF_PEAK_STARTS, 1_800_000_000):
        found = price(f"{seller or 'custom'}:{model}", "ok", at, prompt, cached, 70, written=written)
        try:
            moment = datetime.fromtimestamp(at, UTC)
            expected = float(calc_price(usage, model, provider_id=seller, genai_request_timestamp=moment).total_price)
        except LookupError:
            expected = None
        assert found == pytest.approx(expected)


def test_no_rate_changes_inside_a_group_of_calls():
    for model in (model for provider in providers for model in provider.models):
        conditions = model.prices if isinstance(model.prices, list) else []
        for prices in [one.prices for one in conditions] or [model.prices]:
            tiers = [tier for one in vars(prices).values() if isinstance(one, TieredPrices) for tier in one.tiers]
            assert all(tier.start >= FLAT_RATE_TOKENS for tier in tiers)
        for hours in (one.constraint for one in conditions if isinstance(one.constraint, TimeOfDateConstraint)):
            assert all((at.minute * 60 + at.second) % RATE_SECONDS == 0 for at in (hours.start_time, hours.end_time))


def test_todays_sum_is_that_of_the_single_calls(triago, board):
    usages = [(None, None, None), (0, 0, 0), (10, 20, 5), (30_000, 100, 9), (150_000, None, 9), (250_000, 7, 9)]
    with board.write() as store, store.transaction():
        for prompt, cached, output in usages * 9:
            model = "anthropic:claude-sonnet-4-5"
            call = store.calls.begin(task_id=None, profile=None, purpose="x", model=model, request=[], automatic=True)
            store.calls.update(call, outcome="ok", input_tokens=prompt, cached_tokens=cached, output_tokens=output)
    cost = triago("cost", "--json").json
    assert (cost["today"]["spent_usd"], cost["today"]["automatic_calls"]) == (pytest.approx(cost["cost_usd"]), 54)
    assert cost["unpriced_calls"] == 18
