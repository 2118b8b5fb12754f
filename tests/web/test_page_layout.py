"""What the address keeps, and what stays in sight."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.page import button, card, choose, faults_of

pytestmark = pytest.mark.browser


def test_filters_are_in_the_address_and_a_cards_link_survives_signing_in(visit, api, team):
    nobodys, _ = api.create("Nobody's"), api.create("Taken", assignee="backend")
    page = visit()
    page.get_by_label("Filter by assignee").select_option(label="Unassigned")
    expect(page).to_have_url(re.compile("assignee=none"))
    page.reload()
    expect(page.locator(".card-title")).to_have_text(["Nobody's"])
    page.get_by_role("searchbox").fill("taken")
    expect(page.get_by_text("No card matches")).to_be_visible()
    expect(page).to_have_url(re.compile("q=taken"))

    page.evaluate("localStorage.clear()")
    page.goto(f"{api.address}/?task={nobodys}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(f"{api.address}/#token={api.token}")
    expect(page.get_by_role("dialog")).to_contain_text("Nobody's")

    api.create("Acme's", tenant="acme")
    (team / "config.yaml").write_text("dashboard:\n  kanban:\n    default_tenant: acme\n")
    page.goto(api.address)
    expect(page.locator(".card-title")).to_have_text(["Acme's"])


def test_messages_and_the_bulk_bar_cover_nothing_and_the_checklist_stays(visit, api):
    api.create("Idea", triage=True)
    page = visit()
    card(page, "Idea").click(modifiers=["Control"])
    choose(page, "Move to", "Blocked")
    expect(page.locator(".toast")).to_be_visible()
    expect(page.get_by_label("Getting started")).to_contain_text("Run the dispatcher")

    def ends_above(upper, lower):
        above, below = page.locator(upper).bounding_box(), page.locator(lower).bounding_box()
        return above["y"] + above["height"] <= below["y"] + 1

    for width in (1280, 900, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert faults_of(page, f"messages-{width}", ".bulk") == []
        assert ends_above("main", ".bulk") and ends_above(".bulk", ".toasts") and ends_above(".top nav", ".toasts")
        card(page, "Idea").click()
        assert faults_of(page, f"messages-drawer-{width}", ".properties") == []
        assert ends_above(".drawer", ".toasts")
        button(page, "Close").click()
