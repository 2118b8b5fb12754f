"""No typed word is lost, and nobody else's is overwritten."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.page import button, losing_replies
from tests.support.replies import plan, task
from tests.support.workers import until

pytestmark = pytest.mark.browser


def test_a_line_keeps_its_draft_says_that_it_is_not_saved_and_erases_nothing(visit, api):
    made = api.create(tags=["old"])
    page = visit(f"?task={made}")
    side, tags = page.locator(".properties"), page.get_by_label("Tags")
    page.route("**/tasks/t_*", lambda route: route.abort() if route.request.method == "PATCH" else route.continue_())
    tags.fill("old, mine")
    tags.press("Enter")
    expect(side.get_by_role("alert")).to_contain_text("no record that this was done")
    page.unroute("**/tasks/t_*")
    api.patch(made, add_tags=["theirs"])
    page.reload()
    expect(tags).to_have_value("old, mine")
    expect(side.get_by_role("status")).to_contain_text("old, theirs")
    tags.fill("old, mine, theirs")
    button(side, "Replace it with mine").click()
    until(lambda: sorted(api.tile(made)["tags"]) == ["mine", "old", "theirs"])

    button(page, "Edit the description").click()
    api.patch(made, body="Theirs")
    page.reload()
    expect(page.get_by_role("region", name="Description").locator(".markdown")).to_have_text("Theirs")

    page.goto(f"{api.address}/?view=settings")
    page.get_by_label("Daily limit in dollars").fill("lots")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That must be a number.")


def test_a_new_card_is_made_once_with_its_prerequisite_and_is_announced(visit, api, triago):
    api.create("Groundwork")
    page = visit("?q=ground")
    button(page, "New task in ready").click()
    page.get_by_label("Title").fill("Roof")
    page.get_by_label("Waits for").fill("ground")
    page.get_by_label("Title").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Pick the task")
    page.get_by_label("Waits for").focus()
    button(page, re.compile("Groundwork")).click()
    with losing_replies(page, re.compile(r"/tasks\?")) as doubt:
        button(page, "Create").click()
        expect(doubt).to_be_visible()
        button(page, "Create").click()
    expect(page.locator(".toast", has_text="Added “Roof”")).to_be_visible()
    assert sorted((one["title"], one["status"]) for one in triago("list", "--json").json) == [
        ("Groundwork", "ready"),
        ("Roof", "todo"),
    ]


def test_an_editor_stays_with_its_task_and_the_bin_and_reject_can_be_undone(visit, api, team):
    made = api.propose(task("a"), task("b", needs=["a"]))
    page = visit(f"?task={made}")
    button(page, "Edit Do a").click()
    page.get_by_role("checkbox", name="Do b").check()
    button(page, "Save").click()
    expect(page.locator(".toast")).to_contain_text(re.compile("wait for each other: “Do .”, “Do .”"))
    button(page, "Dismiss").click()
    page.get_by_role("checkbox", name="Do b").uncheck()
    page.get_by_label("What to do").fill("My own words")
    swapped = plan(task("a", title="Other work"), task("b", title="Do a", body="All of a."))
    api("PUT", f"/tasks/{made}/proposal", {"plan": swapped})
    expect(button(page, "Edit Other work")).to_be_visible()
    button(page, "Save").click()
    expect(page.locator(".steps .markdown")).to_have_text(["All of a.", "My own words"])

    button(page, "Remove Other work").click()
    button(page.locator(".toast"), "Undo").click()
    expect(page.locator(".toast")).to_have_count(0)
    expect(button(page, "Approve 2 tasks")).to_be_enabled()
    button(page, "Reject").click()
    button(page, "Bring the proposal back").click()
    expect(page.locator(".steps .markdown")).to_have_text(["All of a.", "My own words"])


def test_escape_keeps_a_line_as_a_draft_and_priorities_have_their_trackers_names(triago, api, visit, tmp_path):
    (tmp_path / "issues.csv").write_text("Title,Priority\nLeak,Urgent\nTypo,Low\n")
    leak, _ = (one["id"] for one in triago("import", "issues.csv", "--json").json["tasks"])
    page = visit(f"?task={leak}")
    for title, name in (("Leak", "Urgent"), ("Typo", "Low")):
        expect(page.locator("li.card", has_text=title)).to_contain_text(name)
    check = page.get_by_label("Check", exact=True)
    check.fill("pytest -q")
    check.press("Escape")
    expect(page.get_by_text("This is a draft.")).to_be_visible()
    expect(check).to_have_value("pytest -q")
    assert not api.get(f"/tasks/{leak}")["check"]
