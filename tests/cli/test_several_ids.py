"""`approve` and `edit` with several ids: a refusal stops no other card."""

from tests.support.replies import PLAN


def test_several_proposals_are_approved(triago, model):
    model.says(PLAN, PLAN)
    first, unplanned, last = (triago.card(title) for title in ("One", "Two", "Three"))
    triago("decompose", first, "--preview"), triago("decompose", last, "--preview")
    assert "one id" in triago("approve", first, last, "--revision", "1", status=2).err
    lines = triago("approve", first, unplanned, last, first, "--json", status=1).lines
    assert [(one["task_id"], one["ok"]) for one in lines] == [(first, True), (unplanned, False), (last, True)]
    assert [triago.status(one) for one in (first, unplanned, last)] == ["todo", "triage", "todo"]
    assert f"cannot approve {unplanned}" in triago("approve", first, unplanned, status=1).err


def test_several_cards_are_edited(triago):
    ids = [triago.create(title) for title in ("One", "Two")]
    triago("edit", ids[0], "t_00000000", ids[1], "--body", "-", "--priority", "3", stdin=b"Same", status=1)
    assert [(triago.task(one)["body"], triago.task(one)["priority"]) for one in ids] == [("Same", 3)] * 2
