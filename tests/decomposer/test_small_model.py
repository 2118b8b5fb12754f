"""What the planning packages do differently for a small model, with a scripted one in its place."""

import pytest

from decomposer.decompose import draft_plan
from decomposer.routing import route
from profiles.describe import describe
from profiles.profile import Profile, ProfileError
from specifier.card import Card
from specifier.spec import specify
from tests.support.replies import PLAN, SPEC
from tests.support.small_model import Small

ROSTER = [Profile(name) for name in ("backend", "frontend", "reviewer", "writer")]


def test_its_grammar_admits_no_cycle_and_its_examples_pass_the_checks():
    model = Small(PLAN)
    draft_plan(model, Card("Export"), ROSTER, 3)
    ((prompt, schema),) = model.asked
    first, _, third = (task["properties"] for task in schema.model_json_schema()["properties"]["tasks"]["prefixItems"])
    assert first["needs"]["maxItems"] == 0
    assert (third["key"]["enum"], third["needs"]["items"]["enum"]) == (["t3"], ["t1", "t2"])
    assert [len(schema.model_validate_json(example.reply).tasks) for example in prompt.examples] == [3, 1, 2, 1]


def test_it_is_asked_which_task_an_ignored_mention_means():
    card = Card("Export, with the API by @backend and the help by @reviewer")
    model = Small(PLAN, {"task": "Write the help page"})
    plan = route(draft_plan(model, card, ROSTER, 12), card, ROSTER, owner=None, fallback="default")
    assert [task.assignee for task in plan.tasks] == ["backend", "frontend", "reviewer"]
    offered = model.asked[1][1].model_json_schema()["properties"]["task"]["enum"]
    assert offered == ["Add the download button", "Write the help page"]


def test_it_is_told_the_cards_language_only_when_that_is_clear():
    model = Small(SPEC, SPEC)
    specify(model, Card("Die Suche ist langsam, bitte beheben"))
    specify(model, Card("Implement pagination"))
    german, english = (prompt.request for prompt, _ in model.asked)
    assert "The card is in German" in german
    assert "The card is in" not in english


def test_it_is_not_asked_to_describe_a_bare_name(tmp_path):
    with pytest.raises(ProfileError, match=r"no SOUL\.md or skills"):
        describe(Small(), "bob", tmp_path)


def test_its_description_leaves_out_what_the_agent_does_not_do(tmp_path):
    (tmp_path / "SOUL.md").write_text("You make mock-ups. You never write code.")
    model = Small({"description": "Creates mock-ups, never writes code, and draws icons."})
    assert describe(model, "design", tmp_path) == "Creates mock-ups, and draws icons."
