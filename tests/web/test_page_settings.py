"""The project's settings, and the sandbox's."""

import pytest
from playwright.sync_api import expect

from tests.support.page import button, check_looks
from tests.support.workers import until

pytestmark = pytest.mark.browser


def test_a_declined_project_is_made_and_set_up_in_settings(triago, github, repository, visit, monkeypatch, tmp_path):
    monkeypatch.chdir(repository)
    github.repo.connect(repository)
    page = visit()
    button(page, "No, thanks").click()
    button(page, "Undo").click()
    button(page, "No, thanks").click()
    expect(button(page, "Make it a project")).to_have_count(0)
    page.get_by_role("link", name="Settings").click()
    button(page, "Make it a project").click()

    dialog = page.locator("dialog")
    page.get_by_label("Finished work").select_option("merge")
    button(dialog, "Cancel").click()
    expect(page.get_by_label("Finished work")).to_have_value("manual")
    page.get_by_label("Finished work").select_option("merge")
    button(dialog, "Merge it").click()
    expect(page.get_by_text("work will be merged untested")).to_be_visible()
    page.get_by_label("Tracker").select_option("github")
    button(dialog, "Follow").click()
    page.get_by_label("Trusted logins").fill("@Ann bob")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Trusted logins")).to_have_value("ann, bob")
    project = triago("project", "--json").json
    assert (project["land"], project["tracker"], project["trusted"]) == ("merge", "github", ["ann", "bob"])

    page.get_by_label("Sandbox workers").select_option("true")
    expect(page.get_by_text("It stays off while the server's environment")).to_be_visible()
    monkeypatch.delenv("TRIAGO_SANDBOX")
    entry = page.get_by_label("Path or host")
    entry.fill(f"{tmp_path}/cache")
    entry.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not exist")
    (tmp_path / "cache").mkdir()
    entry.press("Enter")
    expect(entry).to_be_empty()
    assert triago("sandbox", "--json").json["read"] == [f"{tmp_path}/cache"]
    button(page, "Allow").scroll_into_view_if_needed()
    check_looks(page, "project", ".sandbox-entry")
    button(page, f"Take back {tmp_path}/cache").click()
    expect(page.get_by_label("Sandbox workers")).to_have_value("true")
    page.get_by_label("Sandbox workers").select_option("false")
    button(dialog, "Turn it off").click()
    until(lambda: not triago("sandbox", "--json").json["enabled"])
    assert triago("sandbox", "--json").json["read"] == []
