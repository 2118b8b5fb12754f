"""Failures speak plainly, and waits say what they wait for."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.page import button, losing_replies
from tests.support.replies import plan, task
from tests.support.workers import until

pytestmark = pytest.mark.browser


def test_one_failure_has_one_notice_with_its_error_and_the_log_shows_its_end(visit, api, crew):
    crew.hire("seq 200; echo no such table; exit 3")
    made = api.create(assignee="backend", max_retries=2, body="Some words.\n\n" * 40)
    for _ in range(3):
        crew.run()
    page = visit(f"?task={made}")
    notice = page.get_by_role("dialog").locator(".notice")
    expect(notice).to_contain_text("no such table")
    expect(notice).not_to_contain_text(re.compile("triago |t_[0-9a-f]{8}"))
    button(notice, "Read the log").click()
    log = page.locator(".log")
    expect(log).to_contain_text("--- Attempt 2 ---")
    expect(log).to_be_in_viewport(ratio=0.95)
    assert log.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2


def test_an_outage_shows_its_cause_and_can_be_cancelled(visit, api, serve):
    server = serve(lambda _: 503)
    made = api.create(triage=True)
    page = visit(f"?task={made}")
    button(page, "Decompose").click()
    notice = page.get_by_role("status").filter(has_text="provider is not answering")
    expect(notice).to_contain_text("503")
    button(notice, "Cancel").click()
    expect(page.get_by_text("It is held")).to_be_visible()
    until(lambda: api.get(f"/tasks/{made}")["job"] is None)
    server.script = lambda _: json.dumps(plan(task("a"), task("b")))
    button(page, "Decompose").click()
    expect(page.locator(".node")).to_have_count(3)
    assert api.tile(made)["held_by"] is None


def test_settings_that_were_opened_while_the_server_was_away_recover(visit, api):
    page, is_away = visit(), threading.Event()
    expect(page.get_by_label("Idea")).to_be_visible()
    is_away.set()
    page.route_web_socket(
        re.compile("/events"), lambda socket: socket.close() if is_away.is_set() else socket.connect_to_server()
    )
    page.route("**/settings/settings.js", lambda route: route.abort() if is_away.is_set() else route.continue_())
    page.reload()
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_text("could not be loaded")).to_be_visible()
    is_away.clear()
    expect(page.get_by_label("Daily limit in dollars")).to_be_visible()


def test_a_slow_check_shows_that_it_is_running(visit, api, tmp_path):
    go_on = tmp_path / "go-on"
    page = visit(f"?task={api.create(check=f'until test -e {go_on}; do sleep 0.05; done')}")
    button(page, "Complete").click()
    try:
        button(page.locator("dialog"), "Complete").click()
        expect(page.get_by_text("Running its check…")).to_be_visible()
    finally:
        go_on.touch()
    expect(page.locator(".drawer-top")).to_contain_text("Done")


def test_a_refusal_offers_its_remedy_as_a_button(visit, api):
    made = api.create("Roof `a`")
    api.patch(made, status="blocked", block_reason="Which tiles?")
    page = visit(f"?task={made}")
    # The card is finished between the click and the request.
    page.route("**/unblock?*", lambda route: (api.patch(made, status="done"), route.continue_()))
    button(page.locator(".notice"), "Unblock").click()
    messages = page.get_by_label("Messages")
    expect(messages).to_contain_text("“Roof `a`”")
    expect(messages).not_to_contain_text("triago")
    button(messages, "Move to Ready").click()
    button(page.locator("dialog"), "Move").click()
    expect(page.locator(".drawer-top")).to_contain_text("Ready")


def test_a_write_in_doubt_guards_the_page_is_done_once_and_its_error_then_goes(visit, api):
    def may_leave():
        return page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    made = api.create()
    page = visit(f"?task={made}")
    with losing_replies(page, "**/comments?*") as doubt:
        page.get_by_label("Write a comment").fill("Only once")
        page.keyboard.press("Control+Enter")
        expect(doubt).to_be_visible()
        assert not may_leave()
        # The person leaves in spite of the warning.
        page.evaluate("Event.prototype.preventDefault = () => {}")
        page.reload()
        expect(doubt).to_be_visible()
        page.get_by_label("Write a comment").press("Control+Enter")
    until(may_leave)
    expect(page.get_by_label("Write a comment")).to_have_value("")
    expect(page.locator(".toast")).to_have_count(0)
    assert [one["body"] for one in api.get(f"/tasks/{made}")["comments"]] == ["Only once"]
