"""Routing learns only from assignments that a person made or approved."""

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.planning.planner import precedents
from tests.support.replies import plan, task
from tests.support.small_model import Small


def learned(triago, default_assignee=""):
    card = triago.card("Tax rounding is wrong")
    with Board.locate(Home.locate()).read() as store:
        found = precedents(Small(), store, store.tasks.get(card), default_assignee)
    return {one.title: one.assignee for one in found}


def tax_plan(model):
    model.says(plan(task("a", title="Tax rounding API"), task("b", title="Tax rounding form")))


def test_a_card_that_a_person_assigned_counts(triago, model):
    triago.create("Tax rounding in refunds", "--assignee", "writer")
    triago("assign", triago.create("Tax rounding in quotes"), "frontend")
    triago.create("Tax rounding, unassigned")
    triago.create("Tax rounding, by an agent", "--assignee", "writer", "--created-by", "backend")
    assert learned(triago) == {"Tax rounding in refunds": "writer", "Tax rounding in quotes": "frontend"}
    assert learned(triago, default_assignee="frontend") == {"Tax rounding in refunds": "writer"}


def test_a_models_choice_counts_only_once_corrected(triago, model):
    tax_plan(model)
    _, form = triago("plan", "Tax rounding", "--json").json["child_ids"]
    assert learned(triago) == {}
    triago("assign", form, "writer")
    assert learned(triago) == {"Tax rounding form": "writer"}


def test_an_approved_plan_counts_without_its_root(triago, model):
    tax_plan(model)
    triago("approve", triago("plan", "Tax rounding", "--preview", "--json").json["task_id"])
    assert learned(triago) == {"Tax rounding API": "backend", "Tax rounding form": "backend"}
