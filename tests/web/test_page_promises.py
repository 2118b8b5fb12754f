"""What the page shows is what happens."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.page import button, card
from tests.support.replies import SPEC, plan, task
from tests.support.workers import until

pytestmark = pytest.mark.browser


def test_review_first_is_the_cards_own_and_covers_a_spec(visit, api, serve, triago):
    serve(lambda _: json.dumps(SPEC))
    page = visit()
    button(page, "New task in triage").click()
    page.get_by_label("Title").fill("Limiter")
    page.get_by_label("Assignee", exact=True).select_option("backend")
    button(page, "Create").click()
    card(page, "Limiter").click()
    (made,) = (one["id"] for one in triago("list", "--json").json)
    tick = page.get_by_role("dialog").get_by_label("Review the plan first")
    expect(tick).to_be_checked()
    for wanted in (False, True):
        assert api.get(f"/tasks/{made}")["preview"] != wanted
        tick.set_checked(wanted)
        expect(tick).to_be_enabled()
        until(lambda wanted=wanted: api.get(f"/tasks/{made}")["preview"] == wanted)
    button(page, "Specify").click()
    expect(page.get_by_role("group", name="After")).to_contain_text(SPEC["title"])
    assert triago.status(made) == "triage"
    page.get_by_label("Assignee", exact=True).select_option("writer")
    expect(page.locator(".steps")).to_contain_text("writer")
    api.post(f"/tasks/{made}/approve")
    assert triago.task(made)["assignee"] == "writer"


def test_a_failed_spec_stays_until_it_is_tried_again(visit, api, serve, triago):
    server = serve(lambda _: "I would rather chat.")
    made = api.create(triage=True)
    page = visit(f"?task={made}")
    button(page, "Specify").click()
    expect(page.get_by_role("alert")).to_contain_text("Planning failed")
    assert api.post("/dispatch")["auto_decomposed"] == []
    api("PUT", "/orchestration", {"auto_decompose": False})
    server.script = lambda _: json.dumps(SPEC)
    button(page, "Try again").click()
    expect(page.get_by_role("group", name="After")).to_contain_text(SPEC["title"])


def test_an_outdated_proposal_keeps_its_edits(visit, api, serve):
    server = serve(lambda _: json.dumps(plan(task("a", title="By hand"), task("c"))))
    made = api.propose(task("a", title="By hand"), task("b"))
    api.post(f"/tasks/{made}/comments", {"body": "Looks good"})
    page = visit(f"?task={made}")
    button(page, "Keep this plan").click()
    expect(button(page, "Approve 2 tasks")).to_be_enabled()
    assert server.requests == []
    api.post(f"/tasks/{made}/comments", {"body": "One more thing"})
    button(page, "Plan again").click()
    expect(page.locator(".steps")).to_contain_text("Do c")
    assert "By hand" in server.requests[0]["messages"][-1]["content"]


def test_typed_words_are_sent_with_an_action_or_asked_about(visit, api, serve, triago):
    server = serve(lambda _: json.dumps(plan(task("a"), task("c"))))
    root = api.propose(task("a"), task("b"))
    page = visit(f"?task={root}")
    button(page, "Edit the description").click()
    page.get_by_role("textbox", name="Description").fill("Use UTF-8")
    button(page, "Approve 2 tasks").click()
    expect(page.locator("dialog")).to_contain_text("without your description?")
    button(page.locator("dialog"), "Cancel").click()
    button(page, "Discard").click()
    button(page, "Approve 2 tasks").click()
    first, second = until(lambda: api.get(f"/tasks/{root}")["links"]["parents"])

    api.patch(first, status="blocked", block_reason="Which currency?")
    page.goto(f"{api.address}/?view=inbox")
    page.get_by_role("region", name="Questions").get_by_role("link").click()
    page.get_by_label("Your answer").fill("Euros")
    button(page.locator(".drawer-side"), "Unblock").click()
    until(lambda: triago.status(first) == "ready")
    assert [one["body"] for one in api.get(f"/tasks/{first}")["comments"]] == ["Euros"]

    api.patch(second, status="blocked")
    triago.sql("UPDATE task_events SET kind = 'gave_up' WHERE task_id = ? AND kind = 'blocked'", second)
    page.goto(f"{api.address}/?task={root}")
    page.get_by_label("What should change").fill("Use the report job")
    button(page, "Plan around it").click()
    expect(page.get_by_role("region", name="Proposed change to the plan")).to_be_visible()
    assert "Use the report job" in server.requests[0]["messages"][-1]["content"]
