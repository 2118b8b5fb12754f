"""What every plan says about itself: gaps, reasons, mentions that went nowhere, and a shortened roster."""

import json

import pytest

from orchestrator.llm.repair import count_tokens
from specifier.card import Card
from specifier.requirements import listed
from tests.support.replies import FIXTURES, PLAN, SPEC, plan, task


def proposed(triago, *words):
    return triago("plan", *words, "--preview", "--json").json["proposal"]


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (Card("Export: API, button (red, round), and then docs"), ["API", "button (red, round)", "docs"]),
        (Card("Bug: totals of 1,000 break at 10:30"), []),
        (Card("导出：接口、按钮"), ["接口", "按钮"]),
        (
            Card("T", "- dash\r\n* star\n  2) number\n- [ ] open\n- [x] done\n---\n-5 is cold"),
            ["dash", "star", "number", "open"],
        ),
        (Card("T", "```\n- yaml\n```\n## Out of scope\n- PDF\n\nWanted:\n- CSV"), ["CSV"]),
        (Card("T", "Later:\n4. four\n        • deep\n- # of users"), ["four", "deep", "# of users"]),
        (Card("T", "Due in March\n2027. No later\n* * *\n````\n```\n- quoted\n```\n````"), []),
    ],
)
def test_what_a_card_lists(card, expected):
    assert listed(card) == expected


def test_a_gap_is_shown_and_costs_no_request(triago, model):
    out = triago("plan", "Invoices\n- Exporting endpoints\n- Download button\n- Audit log of each use").out
    assert [line for line in out.splitlines() if "to cover" in line] == [
        "Note: No task seems to cover: Audit log of each use"
    ]
    assert len(model.requests) == 1


def test_a_spec_shows_its_gaps_too(triago, model):
    model.says(SPEC)
    out = triago("specify", triago.card("limiter", "--body", "- keep the public API\n- emit metrics")).out
    assert "No task seems to cover: emit metrics" in out
    assert "cover: keep" not in out


def test_every_assignee_has_a_reason(triago, model):
    model.says(plan(task("a", reason="it is an API"), task("b", "frontend"), task("c", "writer"), task("d", "nobody")))
    out = triago("plan", "Export, with help by @writer", "--preview").out
    assert [line.strip() for line in out.splitlines() if line.strip().startswith("why ")] == [
        "why backend: it is an API",
        "why frontend: the model's choice for: Pages, forms and styling.",
        "why writer: named on the card",
        "why default: takes what has no known assignee",
    ]


@pytest.mark.parametrize(("verb", "reply"), [("decompose", PLAN), ("specify", SPEC)])
def test_a_mention_of_no_profile_gets_a_note(triago, model, verb, reply):
    model.says(reply)
    out = triago(verb, triago.card("Export, checked by @reveiwer and @qa", "--body", "`@cache`, me@x.io")).out
    assert [line for line in out.splitlines() if "passed over" in line] == [
        "Note: @reveiwer was passed over, because there is no such profile. Did you mean @reviewer?",
        "Note: @qa was passed over, because there is no such profile.",
    ]


@pytest.fixture
def crowd(team):
    for number in range(200):
        folder = team / "profiles" / f"plant-{number}"
        folder.mkdir()
        text = f"Looks after greenhouse {number}: waters its seedlings, prunes its vines and logs each harvest."
        (folder / "profile.yaml").write_text(f'description: "{text}"')


def offered(request):
    schema = request["response_format"]["json_schema"]["schema"]
    return schema["$defs"]["DraftTask"]["properties"]["assignee"]["enum"]


def test_two_hundred_profiles_are_cut_to_those_that_the_card_needs(triago, model, crowd):
    model.says(PLAN | {"only_mentioned": ["plant-99"]})
    notes = proposed(triago, "Add a database API, style the form, write documentation. Tell @plant-99.")["notes"]
    request = model.requests[0]
    sent = "".join(message["content"] for message in request["messages"]) + json.dumps(request["response_format"])
    assert count_tokens(sent) < 2500
    assert {"backend", "frontend", "writer", "plant-99", "default"} <= set(offered(request))
    assert f"The model chose among the {len(offered(request))} of 205 profiles" in "".join(notes)


def test_a_revision_keeps_the_proposals_assignees_and_adds_those_asked_for(triago, model, crowd):
    card = triago("plan", "Prune the vines", "--preview", "--json").json["task_id"]
    assert "writer" not in offered(model.requests[0])
    triago("revise", card, "Let @plant-99 do the button")
    assert {"writer", "plant-99"} <= set(offered(model.requests[-1]))


def test_a_small_roster_is_offered_whole(triago, model):
    assert proposed(triago, "Prune the vines")["notes"] == []
    assert offered(model.requests[0]) == ["default", "backend", "frontend", "reviewer", "writer"]


def test_doctor_names_profiles_that_cannot_be_told_apart(triago, model):
    triago("profile", "create", "server", "--description", "Databases, server code and the API")
    triago("profile", "create", "bare")
    out = " ".join(triago("doctor", "--offline").out.split())
    assert "too alike to route between: backend, server." in out
    assert out.count("too alike") == 1
    assert "routed by name alone: default, bare." in out


def test_eval_measures_the_shortlist_without_a_model(triago, model, tmp_path):
    (tmp_path / "rosters").mkdir()
    (tmp_path / "rosters/own.json").write_text('[{"name": "zoo", "description": "Feeds the giraffes."}]')
    gold = {"roster": "own", "gold": {"tasks": [{"key": "a", "assignee": "zoo"}]}}
    lines = [json.dumps({"id": title, "title": title} | gold) for title in ("Feed a giraffe", "Wash an elephant")]
    (tmp_path / "cases.jsonl").write_text("\n".join(lines))
    others = FIXTURES / "evals/rosters/crowd.json"
    (run,) = triago("eval", tmp_path / "cases.jsonl", "--shortlist", others, "--json").json["runs"]
    assert (run["profiles"], run["assignees_kept"], model.requests) == (193, 0.5, [])


def test_a_persons_choice_of_assignee_is_not_credited_to_the_model(triago, model, api):
    model.says(plan(task("a", "writer", reason="it is prose")))
    assert "why writer: the card's own" in triago("plan", "Export", "--assignee", "writer", "--preview").out

    model.says(plan(task("a", reason="it is an API"), task("b")))
    triago("decompose", card := triago.card("Import"), "--preview")
    api("PUT", f"/tasks/{card}/proposal", {"plan": plan(task("a", "writer", reason="it is an API"), task("b"))})
    model.says(plan(task("a", "writer"), task("b"), task("c")))
    assert "why writer: chosen in an edit of the plan" in triago("revise", card, "Add c").out
    assert triago.show(card)["comments"][-1]["author"] == "user"
    triago("approve", card)
    assert triago.show(card)["comments"][-1]["author"] == "triago"
