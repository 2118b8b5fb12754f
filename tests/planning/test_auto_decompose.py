import json
import threading

import pytest

from orchestrator.board.automation import State
from orchestrator.board.create import NewTask, create
from tests.conftest import KEY
from tests.support.replies import PLAN, error, plan
from tests.support.workers import COMPLETES, until


def poisoned(reply):
    return lambda request: reply if "poison" in request["messages"][1]["content"] else PLAN


def test_three_in_an_interval_over_all_dispatchers(triago, crew, model):
    cards = [triago.card(f"Card {number}") for number in range(7)]
    assert sorted(outcome["task_id"] for outcome in crew.dispatch()["auto_decomposed"]) == sorted(cards[:3])
    assert triago.show(cards[0])["comments"][0]["author"] == "auto-decomposer"
    assert "3 cards in 60 s" in triago("dispatch").err
    assert [len(crew.later(seconds).auto.started) for seconds in (30, 31, 61)] == [0, 3, 1]


def test_boards_take_turns(triago, crew, model):
    triago("config", "set", "kanban.auto_decompose_per_tick", "1")
    triago("init", "other")
    here, there = ([triago.card("x", "--board", slug) for _ in range(2)] for slug in ("default", "other"))
    assert [crew.later(61).auto.started[0] for _ in range(4)] == [here[0], there[0], here[1], there[1]]


def test_it_can_be_turned_off(triago, crew, model):
    triago("config", "set", "kanban.auto_decompose", "false")
    card = triago.card()
    crew.dispatch()
    assert (model.requests, "auto_decompose is off" in triago.show(card)["not_running"]) == ([], True)


def test_a_key_alone_is_not_consent_until_it_is_used_by_hand(triago, crew, model, home, monkeypatch):
    (home / "config.yaml").unlink()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    card = triago.card()
    assert "triago config set model openai:" in triago("dispatch").err
    assert (model.requests, "not chosen a model" in triago("show", card).out) == ([], True)
    triago("plan", "By hand")
    assert crew.dispatch()["auto_decomposed"][0]["task_id"] == card


@pytest.mark.parametrize("revival", ["retry", "comment", "another program's edit"])
@pytest.mark.one_quick_case
def test_a_failing_card_backs_off_and_is_parked_until_touched(triago, crew, model, revival):
    model.says(error(400, "Bad card"))
    card = triago.card()
    assert [len(crew.later(seconds).auto.started) for seconds in (0, 40, 21, 100, 21, 86400)] == [1, 0, 1, 0, 1, 0]
    assert "parked" in triago.show(card)["not_running"]
    assert "Bad card" in triago("diagnostics", "--json").json[0]["message"]
    if revival == "another program's edit":
        triago.sql("UPDATE tasks SET body = 'better'")
    else:
        triago(revival, card, *["better"] * (revival == "comment"))
    assert crew.later(0).auto.started == (card,)


def test_bad_cards_starve_no_others(triago, crew, model):
    model.says(poisoned(error(400, "Bad card")))
    for _ in range(3):
        triago.card("poison", "--priority", "3")
    good = triago.card()
    crew.later(0)
    assert crew.later(62).auto.started[0] == good


@pytest.mark.parametrize("failure", [error(401, "Bad key"), error(402, "No credit"), error(503, "Down")])
def test_a_providers_failure_pauses_the_slot_and_costs_cards_nothing(triago, crew, model, waits, failure):
    model.says(failure)
    cards = [triago.card(f"Card {number}") for number in range(4)]
    assert [len(crew.later(seconds).auto.started) for seconds in (0, 61, 61, 61, *[3601] * 10)] == [3, 1, 0, *[1] * 11]
    assert "paused until" in triago.show(cards[0])["not_running"]
    model.says(PLAN)
    assert [len(crew.later(3601).auto.started) for _ in range(2)] == [1, 3]


def test_a_pause_that_has_run_out_is_not_reported():
    assert [State(paused_until=end, notice="paused").outage for end in (1, 2**40)] == [None, "paused"]


@pytest.mark.one_quick_case
def test_a_new_key_ends_the_pause(triago, crew, model):
    model.says(error(401, "Bad key"), PLAN)
    card = triago.card()
    crew.later(0)
    assert crew.later(0).auto.started == ()
    triago("config", "set", "model.api_key", "sk-another-key")
    assert crew.later(0).auto.started == (card,)


def test_a_card_that_alone_breaks_the_server_is_parked_too(triago, crew, model, waits):
    model.says(poisoned(error(500, "Crashed")))
    card = triago.card("poison")
    for _ in range(12):
        triago.card()
        crew.later(3601)
    assert "parked" in triago.show(card)["not_running"]


def test_questions_wait_for_an_answer_at_no_cost(triago, crew, model):
    model.says(plan(questions=["Which page?"]), PLAN)
    card = triago.card()
    assert [len(crew.later(3601).auto.started) for _ in range(3)] == [1, 0, 0]
    triago("comment", card, "Invoices")
    crew.later(0)
    assert triago.status(card) == "todo"


def test_a_hung_model_delays_no_worker(triago, crew, serve, daemon):
    release = threading.Event()
    server = serve(lambda _: release.wait(100) and json.dumps(PLAN))
    crew.hire(COMPLETES)
    daemon()
    card = triago.card()
    until(lambda: server.requests)
    task = crew.task()
    until(lambda: triago.status(task) == "done")
    assert triago.show(card)["not_running"] == "it is being planned"
    release.set()


def test_a_card_is_found_behind_a_large_held_backlog(triago, board):
    with board.write() as store:
        held = [create(store, NewTask("Held", triage=True, hold=True)).id for _ in range(150)]
        assert list(store.queue.untried_triage()) == list(store.queue.untried_triage()) == []
        triago("release", held[70])
        assert [task.id for task in store.queue.untried_triage()] == [held[70]]
        triago("hold", held[70])
        assert list(store.queue.untried_triage()) == []
        triago.sql("INSERT INTO tasks (id, title, status, created_at) VALUES ('t_theirs', 'x', 'triage', 1)")
        assert [task.id for task in store.queue.untried_triage()] == ["t_theirs"]


def test_an_answered_card_is_no_longer_called_parked(triago, model):
    model.says({"rationale": "Unclear.", "tasks": [], "questions": ["Which format?"]})
    card = triago.card()
    triago("decompose", card, status=1)
    assert "parked" in triago("diagnostics", status=None).out
    triago("comment", card, "CSV")
    assert "parked" not in triago("diagnostics", status=None).out
