"""A plan of several levels on the page."""

import pytest
from playwright.sync_api import expect

from tests.support.page import button, check_looks
from tests.support.replies import plan, task

pytestmark = pytest.mark.browser

TREE = plan(
    task("accounts"),
    task("schema", part_of="accounts"),
    task("login", part_of="accounts", needs=["schema"]),
    task("billing"),
    task("invoices", part_of="billing", needs=["schema"]),
    task("refunds", part_of="billing", needs=["invoices"]),
    task("guide", needs=["billing"]),
)


def test_the_graph_shows_one_level_at_a_time(triago, api, team, visit):
    root = api.create("Shop", triage=True)
    api("PUT", f"/tasks/{root}/proposal", {"plan": TREE})
    page = visit(f"?task={root}")
    titles, billing = page.locator(".node-title"), page.locator(".node", has_text="Do billing")
    expect(titles).to_have_text(["Do accounts", "Do billing", "Do guide", "Shop"])
    expect(billing).to_contain_text("2 tasks")
    check_looks(page, "tree", ".node")
    billing.click()
    expect(titles).to_have_text(["Do schema", "Do invoices", "Do refunds", "Do billing"])
    expect(page.locator(".node").first).to_contain_text("elsewhere")
    check_looks(page, "epic", ".node")
    button(page, "Whole plan").click()

    api.post(f"/tasks/{root}/approve")
    expect(billing).to_contain_text("0/2 done")
    billing.click()
    page.locator(".node", has_text="Do refunds").click()
    expect(page.get_by_role("heading", name="Do refunds")).to_be_visible()
    expect(page.locator(".node[aria-current]")).to_contain_text("Do refunds")
