"""What the server tells the page about failures, questions and conflicts."""

import pytest

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.wait import NeedKind
from orchestrator.views.wording import LOOKS, shown
from tests.support.replies import task


@pytest.mark.parametrize(
    ("remedy", "action"),
    [
        (Remedy("unblock", ("t_1",)), "post"),
        (Remedy("edit", ("t_1",), "--status ready"), "move"),
        (Remedy("merge", ("t_1",), "--skip-check"), None),
        (Remedy("--board other retry", ("t_1",)), None),
        (Remedy("resume"), None),
        (Remedy("config set", rest="model NAME"), None),
    ],
)
def test_a_remedy_has_a_button_only_if_that_does_all_that_the_command_would(remedy, action):
    (one,) = shown(Problem("any", "No.", (remedy,))).remedies
    assert (one.command, one.button and one.button.action) == (str(remedy), action)


def test_a_refusal_is_a_sentence_with_a_code_and_remedies(api):
    made = api.create("Roof")
    refused = api.post(f"/tasks/{made}/unblock", status=409)
    assert refused["code"] == "illegal_move"
    assert refused["plain"] == refused["detail"].replace(made, "“Roof”") != refused["detail"]
    api.patch(made, status="done")
    (result,) = api.post("/tasks/bulk", {"ids": [made], "status": "blocked", "block_reason": "Why?"})["results"]
    assert "triago" not in result["detail"]
    assert [one["command"] for one in result["remedies"]] == [f"triago edit {made} --status ready"]
    assert api.post(f"/tasks/{made}/specify")["remedies"] == result["remedies"]
    assert api.post("/triage/undo", {"ids": [made]})["problems"][made]["code"] == "conflict"


def test_every_kind_of_failure_has_the_shape_that_the_schema_gives(api):
    schema = api.http.get(f"{api.address}/openapi.json").json()["components"]["schemas"]["ShownProblem"]
    failures = {
        "unknown_task": api.get("/tasks/t_00000000", status=404),
        "not_found": api.get("/nowhere", status=404),
        "wrong_shape": api.get("/board", typo="1", status=422),
        "unauthorized": api.http.get("/board", headers={"Authorization": ""}).json(),
    }
    for code, failure in failures.items():
        assert (failure["code"], list(failure)) == (code, schema["required"])


def test_a_bad_value_is_worded_for_a_page(api):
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
    assert found["code"] == "subtask_gave_up"
    assert found["plain"].startswith("its subtask “Do a” gave up: its worker exited with status 3: no such table")


@pytest.mark.one_quick_case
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


def buttons(api, task_id):
    """The labels of the buttons on each of the card's notices."""
    notices = api.get(f"/tasks/{task_id}")["notices"]
    return [[one["button"]["label"] for one in notice["remedies"] if one["button"]] for notice in notices]


def test_a_wait_and_the_diagnostic_that_retells_it_are_one_notice(api):
    gone, stopped = api.create(), api.create(assignee="backend")
    stranded = api.create(assignee="backend", parents=[gone])
    api.patch(gone, status="archived")
    api.post(f"/tasks/{stopped}/stop")
    assert buttons(api, stranded) == [["Stop waiting for it", "Archive"]]
    assert buttons(api, stopped) == [["Release"]]


def test_a_persons_words_are_shown_as_they_were_typed(api):
    other, made = api.create("Roof"), api.create()
    reason = f"Wait for {other}. Then run `triago unblock {made}`..."
    api.patch(made, status="blocked", block_reason=reason)
    (notice,) = api.get(f"/tasks/{made}")["notices"]
    assert (notice["text"], notice["remedies"], notice["reply"]["then"]) == (reason, [], "unblock")


def test_every_group_of_needs_you_has_a_look():
    assert set(NeedKind) <= set(LOOKS)
