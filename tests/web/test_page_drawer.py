"""The drawer and the board act on what they show, keep what a person did, and say what they wait for."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.page import button, card, check_looks, choose, drag
from tests.support.replies import SPEC, plan, task
from tests.support.workers import until

pytestmark = pytest.mark.browser

PRD = """\
# Invoice portal

## Accounts
- Sign in with an emailed link
- Lock the account after five failed attempts
- Download invoices as PDF
- Round totals to cents
"""


def proposed(api, made):
    return {one["key"]: one for one in api.get(f"/tasks/{made}/proposal")["tasks"]}


def test_an_action_reaches_only_what_is_shown(visit, api, team):
    epics = [
        step
        for epic in ("api", "web")
        for step in (task(epic), task(f"{epic}-tests", title="Write tests", part_of=epic))
    ]
    made = api.propose(*epics)
    page = visit(f"?task={made}")
    button(page, "Edit Write tests (Do web)").click()
    page.get_by_label("What to do").fill("In a browser")
    button(page, "Save").click()
    expect(page.locator(".steps .markdown").last).to_have_text("In a browser")
    assert [key for key, one in proposed(api, made).items() if one["body"] == "In a browser"] == ["web-tests"]

    for title in ("Gone", "Kept"):
        api.create(title, assignee="backend")
    page.goto(f"{api.address}/?assignee=backend")
    card(page, "Gone").click(modifiers=["Control"])
    choose(page, "Assign to", "writer")
    expect(card(page, "Gone")).to_have_count(0)
    button(page, "Clear filters").click()
    expect(card(page, "Gone")).to_be_visible()
    card(page, "Kept").click(modifiers=["Control"])
    button(page.get_by_role("toolbar"), "Hold").click()
    expect(card(page, "Kept")).to_contain_text("Held")
    expect(page.locator("li.card.selected .card-title")).to_have_text(["Kept"])


def test_gaps_are_counted_beside_approve_have_actions_and_stay_current(visit, api, team):
    made = api.propose(task("a"), task("b"), body=PRD, document="PRD.md")
    assert api.post("/triage", {"ids": [made], "use_model": False})["cards"]
    page = visit(f"?task={made}")
    expect(page.locator(".drawer .primary")).to_have_text(["Approve 2 tasks"])
    gaps = page.get_by_role("region", name="Gaps")
    gap = gaps.get_by_role("listitem").filter
    button(page.locator(".decision"), "4 gaps").press("Enter")
    expect(gaps).to_be_focused()
    check_looks(page, "gaps", ".gaps")
    button(gap(has_text="Round totals"), "Set aside").click()
    button(page.locator(".toast"), "Undo").click()
    expect(page.locator(".toast")).to_have_count(0)
    button(gap(has_text="Round totals"), "Set aside").click()
    expect(gaps).to_contain_text("3 requirements")
    button(gap(has_text="Sign in"), "Give to…").press("Enter")
    check_looks(page, "menu", ".menu")
    for key in ("ArrowDown", "Escape"):
        page.keyboard.press(key)
    choose(gap(has_text="Sign in"), "Give to", "Do a")
    expect(gaps).to_contain_text("2 requirements")
    button(gap(has_text="Lock"), "New task").click()
    button(page, "Save").click()
    expect(button(page.locator(".decision"), "1 gap")).to_be_visible()
    button(page, "Approve 3 tasks").click()

    expect(button(page, "Replan")).to_be_visible()
    choose(gap(has_text="PDF"), "Give to", "Do b")
    expect(gaps).to_have_count(0)
    (first,) = (one["id"] for one in api.get(f"/tasks/{made}")["graph"]["nodes"] if one["title"] == "Do a")
    api.patch(first, body="Something else")
    expect(gaps.locator(".requirement > .grow")).to_have_text([re.compile("Sign in")])
    check_looks(page, "live-gaps", ".gaps")
    button(gaps, "New task").click()
    button(page.locator("dialog"), "Add the task").click()
    expect(gaps).to_have_count(0)


def test_no_undo_failure_or_key_loses_an_edit(visit, api, team, serve):
    made = api.propose(task("a"), task("b", needs=["a"]), task("c", needs=["b"]))
    page = visit(f"?task={made}")
    button(page, "Remove Do b").click()
    button(page, "Edit Do c").click()
    page.keyboard.press("Escape")
    button(page, "Edit Do c").click()
    title = page.get_by_role("textbox", name="Title")
    title.fill("My title")
    title.press("Escape")
    title.press("Enter")
    expect(button(page, "Edit My title")).to_be_enabled()
    button(page.locator(".toast"), "Undo").click()
    expect(page.locator(".step-head strong")).to_have_text(["Do a", "Do b", "My title"])
    assert [one["needs"] for one in proposed(api, made).values()] == [[], ["a"], ["b"]]

    button(page, "Approve 3 tasks").click()
    page.route("**/stop?*", lambda route: route.abort())
    button(page, "Stop the plan").click()
    page.get_by_label("Reason (optional)").fill("Wrong table")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status").filter(has_text="Your unsent reason")).to_contain_text("Wrong table")
    page.reload()
    page.unroute("**/stop?*")
    button(page, "Stop the plan").click()
    button(page.locator("dialog"), "Stop").click()
    expect(button(page, "Release")).to_be_visible()
    expect(page.get_by_text("Your unsent")).to_have_count(0)
    assert "Wrong table" in json.dumps(api.get(f"/tasks/{made}")["events"])

    serve(lambda _: json.dumps(SPEC))
    idea = api.create("Idea", triage=True)
    api.post(f"/tasks/{idea}/specify", {"preview": True})
    page.goto(f"{api.address}/?task={idea}")
    button(page, "Add a task").click()
    title.fill("Document it")
    title.press("Enter")
    button(page, "Remove Document it").click()
    button(page, "Approve").click()
    expect(page.locator(".drawer-top")).not_to_contain_text("Triage")
    api.patch(idea, body="My later edit")
    button(page.get_by_role("region", name="Description"), "Undo").click()
    button(page.locator("dialog"), "Undo").click()
    expect(page.locator("dialog")).to_contain_text("a later edit of the description")
    button(page.locator("dialog"), "Cancel").click()
    assert api.get(f"/tasks/{idea}")["task"]["body"] == "My later edit"


def test_nothing_waits_in_silence(visit, api, team, serve):
    held = api.create("Held", triage=True, hold=True, assignee="backend")
    api.create("Waiter", parents=[held])
    page = visit()
    drag(page, "Held", "ready")
    expect(page.locator(".toast")).to_contain_text("“Held” will not start")
    button(page.locator(".toast"), "Release").click()
    until(lambda: api.tile(held)["held_by"] is None)
    card(page, "Held").click()
    button(page, "Archive").click()
    expect(page.locator("dialog")).to_contain_text("cannot start until you unlink them: “Waiter”")

    may_answer = threading.Event()
    serve(lambda _: may_answer.wait(60) and json.dumps(plan(task("a"), task("b"))))
    made = api.propose(*(task(key, body="Some words.\n\n" * 10) for key in "abcdef"))
    page.goto(f"{api.address}/?task={made}")
    page.get_by_label("Tell the planner").fill("Fewer tasks")
    page.keyboard.press("Enter")
    try:
        expect(page.get_by_text("Revising the plan…")).to_be_in_viewport()
        check_looks(page, "revising", ".drawer .notice")
        page.reload()
        expect(page.get_by_label("Tell the planner")).to_have_value("Fewer tasks")
    finally:
        may_answer.set()
    expect(button(page, "Approve 2 tasks")).to_be_enabled()
    expect(page.get_by_label("Tell the planner")).to_have_value("")


def test_a_running_agent_is_told_something_and_the_page_shows_when_it_heard(visit, api, crew, tmp_path):
    beat, go_on = tmp_path / "beat", tmp_path / "go-on"
    waits = "until test -e {}; do sleep 0.05; done".format
    report = f"{waits(beat)}; triago heartbeat > /dev/null; {waits(go_on)}; triago complete --summary done"
    crew.hire(rf"printf 'Fetching 1 of 3\rFetching 2 of 3\r'; {report}; sleep 300")
    root = api.propose(task("a"), task("b", needs=["a"]))
    first = api.post(f"/tasks/{root}/approve")["child_ids"][0]
    crew.dispatch()
    page = visit(f"?task={root}")
    expect(page.locator(".transcript > div").last).to_have_text("Fetching 2 of 3")
    expect(page.locator(".transcript")).not_to_contain_text("1 of 3")
    page.get_by_label("Tell the agent something").fill("Use <b>UTC</b>")
    page.keyboard.press("Enter")
    told = page.get_by_role("list", name="What it has been told")
    expect(told).to_contain_text("Use <b>UTC</b> Not heard yet")
    beat.touch()
    expect(told).to_contain_text("Delivered")
    go_on.touch()
    expect(told).to_contain_text("Heard")
    check_looks(page, "told", ".told")
    page.get_by_label("Tell the agent something").fill("Too late")
    api.post(f"/tasks/{first}/stop")
    expect(page.get_by_role("status").filter(has_text="Your unsent words to “Do a”")).to_contain_text("Too late")
