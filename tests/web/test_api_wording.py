"""What the server tells the page about failures, questions and conflicts."""

import pytest

from orchestrator.views.wording import plain
from tests.support.replies import task


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "Cannot block {id}: its status is done. To reopen it: triago edit {id} --status ready",
            "Cannot block “Roof”: its status is done.",
        ),
        ("it needs an assignee: triago assign {id} PROFILE", "it needs an assignee."),
        ("it waits for Roof ({id}). {id} is blocked", "it waits for “Roof”. “Roof” is blocked"),
        ("it failed, last as spawn_failed: no disk. See `triago log {id}`", "it failed: no disk."),
        ("its check failed\ntriago show {id}", "its check failed\ntriago show {id}"),
        ("No model. Run `triago config set model NAME`.", "No model. Run `triago config set model NAME`."),
    ],
)
def test_titles_stand_for_ids_and_buttons_for_commands(triago, board, message, shown):
    made = triago.create("Roof")
    with board.read() as store:
        assert plain(store, message.format(id=made)) == shown.format(id=made)


def test_a_refusal_comes_in_both_wordings(api):
    made = api.create("Roof")
    refused = api.post(f"/tasks/{made}/unblock", status=409)
    assert made in refused["detail"]
    assert refused["plain"] == "Cannot unblock “Roof”: its status is ready."
    for value, wanted in (("lots", "a number"), (-1, "at least 0")):
        assert (
            api("PUT", "/orchestration", {"daily_spend_usd": value}, status=422)["plain"] == f"That must be {wanted}."
        )


def test_a_workers_question_is_a_question_and_is_answered_by_unblocking(api, triago):
    asks, waits = api.create(), api.create()
    api.patch(asks, status="blocked", block_reason="Which currency? I found two.")
    api.patch(waits, status="blocked", block_reason="See https://example.com/?a=1")
    assert {item["id"]: item["need"]["kind"] for item in api.get("/inbox")} == {asks: "question", waits: "blocked"}
    assert f"unblock {asks} --reason" in triago("status").out


def test_a_failure_keeps_its_error_after_a_reassignment(api, crew):
    crew.hire("echo no such table; exit 3")
    root = api.propose(task("a"), task("b", needs=["a"]), max_retries=1)
    first, _ = api.post(f"/tasks/{root}/approve")["child_ids"]
    crew.run()
    crew.run()
    api.patch(first, assignee="writer")
    (found,) = api.get(f"/tasks/{root}")["diagnostics"]
    assert found["message"] == "its subtask “Do a” gave up: its worker exited with status 3: no such table."


def test_each_attempt_after_the_first_has_a_heading_in_the_log(api, crew):
    crew.hire("echo trying; exit 1")
    made = api.create(assignee="backend", max_retries=2)
    crew.run()
    crew.run()
    assert api.get(f"/tasks/{made}/log")["content"] == "trying\n\n--- Attempt 2 ---\ntrying\n"


@pytest.mark.parametrize(
    ("method", "path", "field", "values"),
    [
        ("PUT", "/house-rules", "text", ["One", "Theirs", "Mine"]),
        ("PATCH", "/profiles/writer", "description", ["One", "Theirs", "Mine"]),
        ("PUT", "/orchestration", "daily_spend_usd", [1, 2, 3]),
        ("PATCH", "/tasks/{id}", "check", ["true", "make", "false"]),
    ],
)
def test_no_edit_erases_one_that_it_has_not_seen(api, team, method, path, field, values):
    first, theirs, mine = values
    path = path.format(id=api.create())

    def edit(seen):
        return {field: mine, "based_on": seen if field in ("text", "description") else {field: seen}}

    api(method, path, {field: theirs})
    assert "changed while" in api(method, path, edit(first), status=409)["detail"]
    # The second is a repeat, after a reply that was lost.
    for _ in range(2):
        api(method, path, edit(theirs))


def test_the_filter_for_unassigned_cards(api):
    nobodys, _ = api.create(), api.create(assignee="backend")
    assert [found["id"] for found in api.get("/search", assignee="none")] == [nobodys]
