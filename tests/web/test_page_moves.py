"""The page offers the moves that the server names, and tells what they do."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.page import button, card, choose, drag

pytestmark = pytest.mark.browser


def test_a_drop_on_todo_holds_only_what_would_start_and_only_until_the_next_move(visit, api):
    idea, waiter = api.create("Idea", triage=True), api.create("Waiter")
    api.patch(waiter, status="done")
    api.post("/links", {"parent_id": idea, "child_id": waiter})
    page = visit()
    drag(page, "Waiter", "ready")
    expect(page.locator("dialog")).to_contain_text("An agent may do it again")
    button(page.locator("dialog"), "Cancel").click()
    assert api.tile(waiter)["status"] == "done"
    drag(page, "Waiter", "todo")
    button(page.locator("dialog"), "Move").click()
    expect(card(page, "Waiter", "todo")).to_contain_text("Waits for Idea")
    drag(page, "Idea", "todo")
    button(page.locator("dialog"), "Hold").click()
    expect(card(page, "Idea", "todo")).to_contain_text("Held")
    drag(page, "Waiter", "done")
    expect(page.locator(".toast")).to_contain_text("It waits for “Idea”.")
    expect(page.locator("dialog")).to_have_count(0)
    drag(page, "Idea", "ready")
    expect(card(page, "Idea", "ready")).to_be_visible()
    assert [api.tile(made)["held_by"] for made in (idea, waiter)] == [None, None]


def test_imported_cards_are_completed_together_in_any_order(visit, api):
    first = api.create("First", triage=True, hold=True)
    api.create("Second", triage=True, hold=True, parents=[first])
    page = visit()
    for title in ("Second", "First"):
        card(page, title).click(modifiers=["Control"])
    choose(page, "Move to", "Done")
    button(page.locator("dialog"), "Complete").click()
    expect(page.locator("[data-column=done] li.card")).to_have_count(2)


def test_a_task_is_taken_over_and_handed_back_from_its_drawer(visit, api):
    made = api.create("Work", assignee="backend")
    drawer = visit(f"?task={made}").locator(".drawer")
    button(drawer, "Take over").click()
    expect(drawer).to_contain_text(re.compile(f"You have it open in /.*{made}"))
    expect(button(drawer, "Take over")).to_have_count(0)
    button(drawer, "Hand back").click()
    expect(button(drawer, "Take over")).to_be_visible()
