"""A restored call is history on its card, and is never spent a second time."""

import pytest

from tests.backlog.test_export import move as move
from tests.backlog.test_import import bring


@pytest.fixture
def card(triago, model):
    card = triago.card()
    triago("decompose", card)
    triago.sql("UPDATE triago_calls SET automatic = 1")
    return card


def test_copies_on_other_boards_add_nothing(triago, card):
    triago("config", "set", "kanban.daily_auto_calls", "2")
    before, exported = triago("cost", "--all-boards", "--json").json, triago("export").out
    for slug in ("second", "third"):
        triago("boards", "create", slug)
        for _ in range(2):
            bring(triago, exported, "--board", slug)
        assert len(triago("calls", card, "--board", slug, "--json").json) == 1
        assert triago("cost", "--board", slug, "--json").json == before
        exported = triago("export", "--board", slug).out
    bring(triago, exported)
    assert triago("cost", "--all-boards", "--json").json == before
    assert (before["today"]["automatic_calls"], before["today"]["problem"]) == (1, None)


def test_a_copy_is_recognised_under_a_new_task_id_and_without_its_reply(triago, card):
    before = triago("cost", "--all-boards", "--json").json
    exported = triago("export").out.replace('"outcome": "ok"', '"outcome": "sent"')
    triago("boards", "create", "second")
    namesake = '{"format": "triago", "version": 6, "tables": {"tasks": [{"id": "ID", "title": "Namesake", '
    bring(triago, namesake.replace("ID", card) + '"status": "done", "created_at": 1}]}}', "--board", "second")
    assert f"{card} is now" in bring(triago, exported, "--board", "second").err
    assert triago("cost", "--all-boards", "--json").json == before


def test_a_fresh_home_shows_them_once_and_is_not_paused(triago, card, move):
    before, exported = triago("cost", "--json").json, triago("export").out
    move()
    triago("boards", "create", "second")
    triago("config", "set", "kanban.daily_auto_calls", "1")
    for slug in ("default", "second"):
        bring(triago, exported, "--board", slug)
    after = triago("cost", "--all-boards", "--json").json
    assert after | {"today": None} == before | {"today": None}
    assert [after["today"][name] for name in ("automatic_calls", "spent_usd", "problem")] == [0, 0, None]
