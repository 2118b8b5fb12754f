"""A tag is one tag, however it is typed and whichever way it comes in."""

import json

import pytest

from tests.support.replies import opinions


@pytest.mark.parametrize(
    "first, then, stored",
    [("#billing", "Billing", "billing"), ("Bug", "#bug", "Bug"), ("Ärger", "ärger", "Ärger"), ("#12", "#12", "#12")],
)
def test_a_tag_keeps_its_first_spelling(triago, first, then, stored):
    one, other = triago.card("One", "--tag", first, "--tag", then), triago.card("Other")
    triago("edit", other, "--tag", then)
    issue = {"number": 1, "title": "Third", "labels": [then, "slow, flaky"]}
    (third,) = triago("import", "-", "--json", stdin=json.dumps([issue]).encode()).json["tasks"]
    assert triago.show(one)["tags"] == triago.show(other)["tags"] == [stored]
    assert set(triago.show(third["id"])["tags"]) == {stored, "slow, flaky"}
    assert len(triago("list", "--tag", then, "--json").json) == 3
    triago("edit", one, "--untag", then)
    assert triago.show(one)["tags"] == []


def test_the_spellings_of_an_older_board_stay_and_are_found_together(triago):
    cards = {tag: triago.card(tag) for tag in ("Bug", "bug", "#bug")}
    for tag, card in cards.items():
        triago.sql("INSERT INTO triago_tags VALUES (?, ?)", card, tag)
        triago("edit", card, "--tag", "BUG")
        assert triago.show(card)["tags"] == [tag]
    assert len(triago("list", "--tag", "bug", "--json").json) == 3
    for tag in cards:
        assert triago.show(triago.card("New", "--tag", tag))["tags"] == [tag]
    triago.sql("INSERT INTO triago_tags VALUES (?, 'bug')", cards["Bug"])
    triago("edit", cards["Bug"], "--untag", "Bug", "--tag", "slow", "--untag", "slow")
    assert triago.show(cards["Bug"])["tags"] == ["bug"]


def test_triage_suggests_and_takes_back_a_tag_whatever_its_spelling(triago, model):
    tagged, untagged, other = triago.card("Crash", "--tag", "Bug"), triago.card("Hang"), triago.create()
    triago.sql("INSERT INTO triago_tags VALUES (?, 'bug')", other)
    model.says(opinions(Crash={"tags": ["bug"]}, Hang={"tags": ["bug"]}))
    assert triago("triage", "--all").out.count("tags: bug") == 1
    triago("edit", other, "--untag", "bug")
    assert triago("triage", "--all", "--accept").out.count("tagged Bug") == 1
    for card, left in ((tagged, ["Bug"]), (untagged, [])):
        triago("undo", card)
        assert triago.show(card)["tags"] == left
