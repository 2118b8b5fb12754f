"""The project, spending and stopping in the page's header, and agents' work as it happens."""

import pytest
from playwright.sync_api import expect

from tests.support.page import button, check_looks

pytestmark = pytest.mark.browser


def test_the_header_has_room_for_a_long_name_and_changes_the_project(
    triago, serve, api, repository, visit, monkeypatch
):
    serve(lambda _: "")
    monkeypatch.chdir(repository.rename(repository.with_name("customer-billing-portal-backend")))
    slug = api("PUT", "/project", {})["board"]
    page = visit(f"?board={slug}")
    expect(page.get_by_label("Idea")).to_have_attribute("placeholder", f"Drop an idea or a document for {slug}…")
    expect(page.locator(".spend")).to_contain_text("Agents $0.00 of $50")
    check_looks(page, "header", ".project")
    assert page.locator(".switcher").evaluate(
        "box => { const shown = box.offsetWidth; box.style.maxWidth = 'none'; return shown === box.offsetWidth; }"
    )
    button(page, "Project main").click()
    page.get_by_label("Check, before").fill("test -e README")
    check_looks(page, "project", "dialog")
    button(page, "Save").click()
    expect(page.locator("dialog").get_by_role("button")).to_have_text(["Close"])
    expect(page.locator("dialog").get_by_role("status")).to_have_count(0)
    assert api.get("/project", board=slug)["project"]["check"] == "test -e README"


def test_a_running_card_shows_its_transcript_until_all_is_stopped(triago, crew, visit, tmp_path):
    crew.hire(f"echo '<i>reading'; until test -e {tmp_path}/go; do sleep 0.1; done; echo writing; sleep 600")
    task_id = crew.task()
    crew.dispatch()
    page = visit(f"?task={task_id}")
    expect(page.locator(".transcript")).to_contain_text("<i>reading")
    (tmp_path / "go").touch()
    expect(page.locator(".transcript")).to_contain_text("writing")
    check_looks(page, "transcript", ".transcript")
    page.keyboard.press("Escape")
    button(page, "Stop all runs").click()
    button(page.locator("dialog"), "Stop all").click()
    expect(page.get_by_text("Ended 1 run.")).to_be_visible()
    button(page, "Resume").click()
    expect(page.get_by_text("Automation is paused")).to_have_count(0)
    assert triago.task(task_id)["status"] == "ready"
