"""What has happened in planning a card is kept in columns, so it does not depend on the card's events."""

import json

import pytest

from tests.support.release import FORMAT_7, Released, unpack_release
from tests.support.replies import PLAN, error, plan

QUESTION = plan(questions=["Which format?"])
# One process runs all the commands, since each would have to import the SDK again.
RUN_EACH = """
import json, sys
from orchestrator.cli.main import main
for words in json.loads(sys.argv[1]):
    main(words)
"""


def facts(board, card):
    with board.read() as store:
        found = store.planning.of(card)
    return found.wants_preview, found.questions, found.failure and found.failed_verb


def test_the_facts_outlast_the_events(triago, model, board):
    card = triago.card()
    model.says(QUESTION, error(400, "No."))
    triago("decompose", card, "--preview", status=1)
    triago("decompose", card, status=1)
    triago.sql("DELETE FROM task_events")
    assert facts(board, card) == (True, ("Which format?",), "decompose")


@pytest.mark.parametrize("words", [["edit", "--body", "More"], ["edit", "--status", "ready"], ["hold"], ["decompose"]])
def test_a_failure_is_forgotten_once_the_card_moves_on(triago, model, board, words):
    card = triago.card()
    model.says(error(400, "No."), PLAN)
    triago("decompose", card, status=1)
    triago(words[0], card, *words[1:])
    assert facts(board, card) == (False, (), None)


@pytest.mark.sqlite_only
def test_the_facts_of_an_older_board_are_read_from_its_events(triago, serve, board, tmp_path, tmp_path_factory):
    replies = [json.dumps(QUESTION), 400, 400, json.dumps(PLAN)]
    serve(lambda _: replies.pop(0))
    old = Released(unpack_release(tmp_path_factory.mktemp("release"), FORMAT_7), tmp_path)
    asked, failed, held, planned = (old.create("--triage") for _ in range(4))
    commands = [
        ["decompose", asked, "--preview"],
        ["decompose", failed],
        ["decompose", held],
        ["hold", held],
        ["triage", planned, "--no-model"],
        ["triage", "--dismiss", planned],
        ["decompose", planned, "--preview"],
        ["approve", planned],
    ]
    old._python("-c", RUN_EACH, json.dumps(commands))
    expected = [(True, ("Which format?",), None), (False, (), "decompose"), (False, (), None), (False, (), None)]
    assert [facts(board, card) for card in (asked, failed, held, planned)] == expected
    # The first write migrates the board. The plan is newer than the dismissal, so it is the plan that is undone.
    assert len(triago("undo", planned, "--json").json["cancelled"]) == len(PLAN["tasks"])
    assert [facts(board, card) for card in (asked, failed, held, planned)] == expected
