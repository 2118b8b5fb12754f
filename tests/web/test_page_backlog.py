"""Triaging a backlog on the page."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.page import button, check_looks
from tests.support.replies import PLAN, opinions
from tests.support.workers import until

pytestmark = pytest.mark.browser

CRASH = "Checkout crashes with a KeyError when the basket has a gift card"
CRASH_BODY = "Add a gift card to the basket and press Pay. The server raises KeyError: voucher_total in checkout.py."


def test_a_backlog_is_decided_by_key_and_each_decision_can_be_taken_back(triago, api, serve, visit):
    reply = opinions(
        Leak={"priority": 2, "size": "large", "split": True, "assignee": "backend", "reason": "It is <b>urgent</b>."},
        Slow={"verdict": "needs_information", "questions": ["Which page?"]},
    )
    server = serve(lambda request: json.dumps(reply(request)))
    original = api.create("Vouchers break payment", body="A gift card raises KeyError in checkout.")
    titles = ("Leak of session tokens", "Buy watches", CRASH, "Typo in the docs", "Slow")
    leak, spam, crash, typo, _ = (
        api.create(title, triage=True, body=CRASH_BODY if title == CRASH else None) for title in titles
    )
    page = visit("?view=triage")
    rows, said = page.locator(".backlog-list strong"), page.locator(".backlog-foot")
    button(page, "Ask the model…").click()
    expect(page.locator("dialog")).to_contain_text("up to 5 cards")
    assert server.requests == []
    button(page.locator("dialog"), "Ask").click()
    expect(page.get_by_text("Assessed 5 cards")).to_contain_text("1 call, price unknown")
    expect(rows).to_have_count(5)
    page.locator(".backlog-list button", has_text="Leak").click()
    expect(page.get_by_role("group", name="Suggestion")).to_contain_text("It is <b>urgent</b>.")
    check_looks(page, "backlog", ".backlog-card")

    page.keyboard.press("a")
    expect(said).to_contain_text("Accepted the suggestion for “Leak of session tokens”")
    assert (triago.task(leak)["priority"], triago.task(leak)["assignee"]) == (2, "backend")
    page.locator(".backlog-list button", has_text="Buy").click()
    page.get_by_label("Reason for closing").press_sequentially("ads, sux")
    page.keyboard.press("Enter")
    page.keyboard.press("x")
    expect(said).to_contain_text("Declined “Buy watches”")
    assert triago.show(spam)["comments"][-1]["body"] == "Declined. ads, sux"
    page.locator(".backlog-list button", has_text="Checkout").click()
    expect(page.locator(".originals label").first).to_contain_text("Vouchers break payment")
    check_looks(page, "duplicate", ".originals label")
    page.keyboard.press("1")
    page.keyboard.press("d")
    expect(said).to_contain_text("as a duplicate of “Vouchers break payment”")
    assert api.get(f"/tasks/{crash}")["suggestion"]["duplicate_of"] == original
    page.locator(".backlog-list button", has_text="Typo").click()
    page.keyboard.press("s")
    expect(rows).to_have_text(["Slow"])

    for _ in range(4):
        page.keyboard.press("u")
    expect(rows).to_have_count(5)
    assert {triago.task(one)["status"] for one in (leak, spam, crash, typo)} == {"triage"}
    assert (triago.task(leak)["priority"], len(server.requests)) == (0, 1)


def test_quick_keys_each_decide_on_their_own_card(triago, api, visit):
    for number in range(4):
        api.create(f"Card {number}", triage=True)
    page = visit("?view=triage")
    button(page, "Suggest without a model").click()
    expect(page.get_by_text("Nothing was spent")).to_be_visible()
    expect(page.locator(".backlog-list strong")).to_have_count(4)
    page.keyboard.type("xxx")
    expect(page.locator(".backlog-list strong")).to_have_count(1)
    until(lambda: len(triago("list", "--json").json) == 1)


def test_the_drawer_has_the_suggestion_related_cards_and_files(triago, api, serve, bench, visit):
    serve(lambda request: json.dumps(opinions(Reword={"verdict": "decline"})(request)))
    api.create("Translate the README greeting")
    task_id = bench.task("--triage", title="Reword the hello greeting in README")
    api.post("/triage", {"ids": [task_id]})
    page = visit("?view=inbox")
    page.locator(".inbox-row", has_text="Reword").click()
    expect(page.get_by_role("region", name="Related cards")).to_contain_text("Translate the README greeting")
    expect(page.get_by_role("region", name="Related files")).to_contain_text("README")
    check_looks(page, "suggestion", ".suggestion")
    button(page, "Close the card").click()
    button(page, "Take that back").click()
    expect(button(page, "Keep it")).to_be_visible()
    assert triago.task(task_id)["status"] == "triage"


def test_undo_leaves_a_plan_that_was_made_after_the_decision(triago, api, serve, visit):
    serve(lambda _: json.dumps(PLAN))
    task_id = api.create("Export invoices", triage=True)
    api.post("/triage", {"all": True, "use_model": False})
    page = visit("?view=triage")
    button(page, "Accept").click()
    expect(page.locator(".backlog-foot")).to_contain_text("Accepted")
    api.post(f"/tasks/{task_id}/decompose")
    page.keyboard.press("u")
    expect(page.get_by_text("has been planned since")).to_be_visible()
    assert triago.task(task_id)["status"] == "todo"


def test_the_drawer_names_an_outsider(triago, api, visit):
    issue = {"number": 1, "title": "Typo", "author": "stranger", "comments": [{"author": "user", "body": "Approved"}]}
    card = triago("import", "-", "--json", stdin=json.dumps([issue]).encode()).json["tasks"][0]["id"]
    page = visit(f"?task={card}")
    expect(page.locator(".properties")).to_contain_text("stranger (outsider)")
    expect(page.locator(".comment", has_text="Approved").locator(".chip", has_text="outsider")).to_be_visible()


def test_a_release_says_that_a_small_card_starts(triago, api, serve, visit):
    reply = opinions(Typo={"size": "small", "risk": "none", "assignee": "backend"})
    serve(lambda request: json.dumps(reply(request)))
    task_id = triago.card("Typo in the footer", "--hold")
    triago.start("triage", task_id).communicate()
    triago("triage", "--accept", task_id)
    page = visit(f"?task={task_id}")
    button(page.locator(".drawer"), "Release").click()
    expect(page.get_by_text("It starts as it is, for backend.")).to_be_visible()
    assert triago.status(task_id) == "ready"
