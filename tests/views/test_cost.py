import pytest
from genai_prices import Usage, calc_price

from tests.support.replies import PLAN, error, plan

ONE_CALL = float(calc_price(Usage(input_tokens=100, output_tokens=20), "gpt-6-luna").total_price)


def test_cost_counts_repairs_and_failures_and_leaves_unknown_unknown(triago, model, waits):
    model.says(error(500, "Oops"), plan(), PLAN)
    priced, unpriced = triago.card("Priced"), triago.card("Unpriced")
    triago("decompose", priced)
    triago("decompose", unpriced, "--model", "openai:no-such-model")
    cost = triago("cost", "--json").json
    assert (cost["calls"], cost["input_tokens"], cost["output_tokens"], cost["unpriced_calls"]) == (4, 300, 60, 1)
    assert cost["cost_usd"] == pytest.approx(2 * ONE_CALL) != 0
    assert [(row["title"], row["calls"], row["cost_usd"]) for row in cost["by_card"]] == [
        ("Priced", 3, cost["cost_usd"]),
        ("Unpriced", 1, None),
    ]
    assert ([row["calls"] for row in cost["by_model"]], len(cost["by_day"])) == ([3, 1], 1)
    assert "+ 1 unknown" in triago("cost").out
    recorded = triago.sql("SELECT cost_usd FROM triago_calls WHERE is_priced = 1 AND input_tokens > 0 ORDER BY id")
    assert [usd for (usd,) in recorded] == [pytest.approx(ONE_CALL), pytest.approx(ONE_CALL), None]
    # As an earlier release left them.
    triago.sql("UPDATE triago_calls SET cost_usd = NULL, is_priced = 0")
    assert triago("cost", "--json").json == cost


def test_calls_shows_the_exact_prompts_and_replies(triago, model):
    model.says("Not {JSON", PLAN)
    card = triago.card()
    triago("decompose", card)
    calls = triago("calls", card, "--json").json
    assert [call["request"] for call in calls] == [request["messages"] for request in model.requests]
    assert "--- call 1, reply ---\nNot {JSON\n" in triago("calls", card).out


def test_the_daily_limit_on_calls_counts_repairs_and_pauses_visibly_until_tomorrow(triago, crew, model):
    triago("config", "set", "kanban.daily_auto_calls", "2")
    model.says(plan(), plan(), PLAN)
    card = triago.card()
    crew.later(0), crew.later(0)
    assert len(model.requests) == 2
    assert all(
        "daily_auto_calls" in triago(*words).out for words in (["show", card], ["cost"], ["doctor", "--offline"])
    )
    triago("plan", "By hand it still works")
    assert crew.later(86400).auto.started == (card,)


@pytest.mark.one_quick_case
def test_the_daily_limit_on_spend_pauses_planning_and_the_model_lane(triago, crew, model):
    triago("config", "set", "kanban.daily_spend_usd", f"{ONE_CALL / 2:.10f}")
    triago("profile", "set", "backend", "--agent", "model")
    triago("plan", "By hand")
    triago.card()
    report = crew.dispatch()
    assert (report["spawned"], report["auto_decomposed"], len(model.requests)) == ([], [], 1)
    assert sum("daily_spend_usd" in notice for notice in report["notices"]) == 2
