"""Holds and proposals beside a Hermes that knows neither. tests/hermes/test_attached.py has the real one."""

import time

import pytest

from orchestrator.board.board import Board
from orchestrator.board.holds import open_edit_window
from orchestrator.hermes.attaching import record_plugin_health
from orchestrator.hermes.hiding import update_hidden
from orchestrator.home import Home
from orchestrator.locks import locked
from tests.support.replies import PLAN, error, plan

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def hermes_has_run(team):
    (team / "sessions").mkdir()


def hermes_sees(triago, *ids):
    return [triago.sql("SELECT status FROM tasks WHERE id = ?", task_id)[0][0] for task_id in ids]


def test_a_held_card_is_scheduled_to_hermes_and_in_triage_to_us(triago):
    card = triago.card("Idea", "--hold")
    assert (hermes_sees(triago, card), triago.status(card)) == (["scheduled"], "triage")
    assert [task["id"] for task in triago("list", "--status", "triage", "--json").json] == [card]
    assert triago("list", "--status", "scheduled", "--json").json == []
    assert triago("stats", "--json").json["by_status"] == {"triage": 1}
    triago("release", card)
    assert hermes_sees(triago, card) == ["triage"]


def test_a_card_that_triage_would_close_is_kept_until_a_person_decides(triago):
    words = ("Export fails on large boards", "--body", "The export of a board with many cards ends with an error.")
    triago.card(*words)
    copy = triago.card(*words)
    triago("triage", copy, "--no-model")
    assert hermes_sees(triago, copy) == ["scheduled"]
    assert [line["task_id"] for line in triago("status", "--json").json["needs_you"]] == [copy]
    triago("triage", "--dismiss", copy)
    assert hermes_sees(triago, copy) == ["triage"]
    triago("undo", copy)
    assert hermes_sees(triago, copy) == ["scheduled"]
    triago("triage", "--accept", copy)
    assert hermes_sees(triago, copy) == ["archived"]


def test_a_card_is_kept_while_it_is_planned_and_while_its_proposal_waits(triago, model):
    card, seen = triago.card(), []
    model.says(error(400, "no"), lambda _: seen.extend(hermes_sees(triago, card)) or PLAN)
    triago("decompose", card, status=1)
    assert hermes_sees(triago, card) == ["triage"]
    triago("decompose", card, "--preview")
    assert seen == hermes_sees(triago, card) == ["scheduled"]
    children = triago("approve", card, "--json").json["child_ids"]
    assert hermes_sees(triago, card, *children) == ["todo", "ready", "todo", "todo"]
    triago("undo", card)
    assert hermes_sees(triago, card, *children) == ["scheduled", "archived", "archived", "archived"]


def test_holding_a_root_keeps_its_subtasks_as_they_come_free(triago, model):
    outcome = triago("plan", "Export invoices", "--json").json
    first, second, _ = outcome["child_ids"]
    triago("hold", outcome["task_id"]), triago("complete", first)
    assert (hermes_sees(triago, first, second), triago.status(second)) == (["done", "scheduled"], "ready")
    triago("release", outcome["task_id"])
    assert hermes_sees(triago, outcome["task_id"], second) == ["todo", "ready"]


def test_what_a_person_did_in_hermes_stands(triago):
    task_id, parked = triago.create("Held", "--hold"), triago.create("Scheduled in Hermes")
    triago.sql("UPDATE tasks SET status = 'done' WHERE id = ?", task_id)
    triago.sql("UPDATE tasks SET status = 'scheduled' WHERE id = ?", parked)
    triago("hold", parked), triago("release", task_id, parked)
    assert hermes_sees(triago, task_id, parked) == ["done", "scheduled"]


def test_an_earlier_hold_is_kept_once_hermes_turns_up(triago, team, crew):
    (team / "sessions").rmdir()
    card = triago.card("Idea", "--hold")
    assert hermes_sees(triago, card) == ["triage"]
    (team / "sessions").mkdir()
    crew.dispatch()
    assert hermes_sees(triago, card) == ["scheduled"]


@pytest.mark.one_quick_case
def test_a_grace_is_kept_only_if_a_daemon_will_end_it(triago, board, crew):
    card = triago.card()
    with locked(board.home.gateway_lock, wait=0), board.write() as store:
        assert open_edit_window(store, card) is None
        with locked(board.home.daemon_lock, wait=0, shared=True):
            assert open_edit_window(store, card)
            assert hermes_sees(triago, card) == ["scheduled"]
            crew.later(31)
        assert hermes_sees(triago, card) == ["triage"]


def test_a_held_card_survives_export_to_a_home_without_hermes(triago, tmp_path, monkeypatch):
    card = triago.card("Idea", "--hold")
    triago("export", tmp_path / "board.json")
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "other"))
    triago("import", tmp_path / "board.json"), triago("release", card)
    with Board.locate(Home.locate()).read() as store:
        assert [task.id for task in store.queue.untried_triage()] == [card]


def test_our_dashboard_keeps_a_held_card_in_its_column(triago, api):
    card = triago.card("Idea", "--hold")
    columns = {column["name"]: [task["id"] for task in column["tasks"]] for column in api.get("/board")["columns"]}
    assert {name: ids for name, ids in columns.items() if ids} == {"triage": [card]}


@pytest.fixture
def asked(triago, model):
    card = triago.card()
    model.says(plan(questions=["Which format?"]), PLAN)
    triago("decompose", card, status=1)
    return card


@pytest.mark.parametrize("words", [("comment", "CSV"), ("edit", "--body", "CSV"), ("retry",)])
def test_a_card_with_questions_is_kept_until_a_person_responds(triago, crew, asked, words):
    crew.later(3600)
    assert (hermes_sees(triago, asked), triago.status(asked)) == (["scheduled"], "triage")
    triago(words[0], asked, *words[1:])
    assert hermes_sees(triago, asked) == ["triage"]


def test_an_answer_given_in_hermes_frees_the_card(triago, board, asked):
    triago.sql("INSERT INTO task_comments (task_id, author, body, created_at) VALUES (?, 'me', 'CSV', 0)", asked)
    with board.write(lambda: time.time() + 31) as store, store.transaction():
        update_hidden(board, store, [])
    assert hermes_sees(triago, asked) == ["triage"]


def test_earlier_questions_are_kept_once_the_plugin_is_gone(triago, board, asked):
    board.home.state_folder.mkdir(exist_ok=True)
    record_plugin_health(board.home, True)
    assert hermes_sees(triago, asked) == ["triage"]
    triago("detach")
    assert hermes_sees(triago, asked) == ["scheduled"]


def test_the_inbox_shows_questions_on_a_shelved_card(api, asked):
    assert [(one["id"], one["need"]["kind"]) for one in api.get("/inbox")] == [(asked, "question")]
