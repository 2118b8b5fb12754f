"""The moves that the server offers for a card, and what they then do."""

import pytest

from tests.support.replies import task


def options(api, task_id):
    return {option["status"]: option for option in api.get(f"/tasks/{task_id}")["moves"]}


def test_the_next_move_ends_a_hold_that_a_move_made_but_not_a_persons_own(api):
    moved, held = api.create(), api.create()
    for made in (moved, held):
        api.patch(made, status="todo", stay=True)
    api.patch(held, held=True)
    api.post("/tasks/bulk", {"ids": [moved, held], "status": "ready"})
    assert [api.tile(made)["held_by"] for made in (moved, held)] == [None, held]


def test_bulk_complete_takes_prerequisites_first_and_leaves_nothing_refused_to_agents(api):
    first = api.create("First", triage=True, hold=True)
    second = api.create("Second", parents=[first])
    failing = api.create("Failing", parents=[second], check="false")
    last = api.create("Last", parents=[failing])
    ids = [last, failing, second, first]
    assert not any(option["refusal"] for option in api.get("/moves", id=ids, to="done").values())
    assert api.get("/moves", id=[second], to="done")[second]["refusal"] == "It waits for “First”."
    results = api.post("/tasks/bulk", {"ids": ids, "status": "done"})["results"]
    assert [(one["id"], one["ok"]) for one in results] == list(zip(ids, [False, False, True, True], strict=True))
    assert [api.tile(made)["held_by"] for made in (last, failing)] == [None, failing]
    api.patch(second, status="ready")
    assert api.tile(second)["held_by"] is None


def test_a_card_in_triage_is_done_only_once_its_check_passes(api):
    made = api.create(triage=True, check="echo broken; false")
    assert "broken" in api.patch(made, 409, status="done")
    assert api.tile(made)["status"] == "triage"


def test_a_finished_card_leaves_the_archive_without_running_again(api):
    made = api.create()
    done = api.patch(made, status="done", summary="Did it")
    api.patch(made, status="archived", check="false")
    back = api.patch(made, status="done")
    assert [back[name] for name in ("status", "completed_at", "latest_summary")] == [
        "done",
        done["completed_at"],
        "Did it",
    ]


def test_a_reopened_root_brings_back_the_subtasks_that_were_archived_with_it(api, triago, team):
    root = api.propose(task("a"), task("b", needs=["a"]), task("c"), task("d"))
    ids = api.post(f"/tasks/{root}/approve")["child_ids"]
    api.patch(ids[2], status="blocked")
    api.patch(ids[3], status="archived")
    api.patch(root, status="archived")
    triago("edit", root, "--status", "ready")
    assert [triago.status(one) for one in [root, *ids]] == ["todo", "ready", "todo", "blocked", "archived"]


@pytest.mark.parametrize("status", ["ready", "done"])
def test_a_card_that_goes_on_without_its_proposal_waits_for_no_approval(api, team, status):
    made = api.propose(task("a"), task("b"))
    assert any("proposal is dropped" in effect for effect in options(api, made)[status]["effects"])
    api.patch(made, status=status)
    assert api.get(f"/tasks/{made}")["proposal"] is None
