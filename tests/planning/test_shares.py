"""What the planner of one epic is sent of a long document."""

import pytest

from tests.conftest import KEY
from tests.support.replies import claude_said, plan, task

AREAS = ("orders", "stock", "prices")
SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


def area(name):
    items = "".join(f"- The {name} screen must show figure {number} of the daily report\n" for number in range(150))
    return f"## {name}\n### Background\nStory of {name}.\n### Needs\n{items}```\n{name}_example()\n```\n"


DOCUMENT = (
    f"# Shop\n## Overview\nWe sell tea. The test token is {SECRET}\n## Constraints\n- Everything must work offline\n"
    + "".join(map(area, AREAS))
    + "## Mail\n- Receipts must be sent at once, in the language that the customer chose, and with the tax shown\n"
    + "## Words\n- A lot is one delivery of tea\n## Out of scope\n- Card payments\n"
)


def section(name):
    return f"S{DOCUMENT.splitlines().index(f'## {name}') + 1}"


@pytest.fixture
def top(tmp_path):
    (tmp_path / "PRD.md").write_text(DOCUMENT)
    epics = [task(name, epic=True, covers=[section(name)]) for name in AREAS]
    epics[0]["covers"].append(section("Constraints"))
    return plan(*epics, set_aside=[section("Words")])


def assert_is_share_of(name, sent):
    assert all(f"The {name} screen must show figure {number} of" in sent for number in range(150))
    assert all(words in sent for words in ("We sell tea", "work offline", "one delivery of tea", "Card payments"))
    for other in AREAS:
        found = [words in sent for words in (f"The {other} screen", f"Story of {other}", f"{other}_example()")]
        assert found == [other == name] * 3


def test_each_epic_gets_its_own_part_after_a_start_that_claude_caches(triago, team, scripted, top, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    claude = scripted("https://api.anthropic.com/v1/messages")
    caching = [{"cache_creation_input_tokens": 4000}, *[{"cache_read_input_tokens": 4000}] * 2]
    parts = [
        claude_said(plan(task(f"{name}1", covers=[section(name)]), task(f"{name}2")), **usage)
        for name, usage in zip(AREAS, caching, strict=True)
    ]
    claude.says(claude_said(top), *parts)
    card = triago("plan", "PRD.md", "--model", "anthropic:claude-sonnet-4-5", "--json").json["task_id"]
    _, *epics = claude.requests
    for name, request in zip(AREAS, epics, strict=True):
        start, rest = request["messages"][0]["content"]
        assert_is_share_of(name, start["text"] + rest["text"])
        # No epic was given this requirement, so each may take it.
        assert "and with the tax shown" in rest["text"]
        assert (start["cache_control"], SECRET in start["text"]) == ({"type": "ephemeral"}, False)
        assert request | {"messages": start} == epics[0] | {"messages": epics[0]["messages"][0]["content"][0]}
    # Dollars for a million tokens: 3 fresh, 3.75 written, 0.30 read and 15 of output.
    cost = (400 * 3 + 4000 * 3.75 + 8000 * 0.3 + 80 * 15) / 1e6
    assert triago("cost", "--json").json["cost_usd"] == pytest.approx(cost)
    assert [call["cache_write_tokens"] for call in triago.show(card)["calls"]] == [None, 4000, None, None]


def test_an_epic_that_is_planned_on_the_board_gets_the_same_part(triago, model, top):
    model.says(top | {"tasks": [one | {"epic": False} for one in top["tasks"]]}, plan(task("a"), task("b")))
    card = triago("plan", "PRD.md", "--json").json["task_id"]
    triago("approve", card)
    triago("decompose", next(one["id"] for one in triago.show(card)["tree"] if one["title"] == "Do stock"))
    assert_is_share_of("stock", model.last_turn)
