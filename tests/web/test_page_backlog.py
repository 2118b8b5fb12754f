"""Triaging a backlog on the page."""

import json
from contextlib import closing

import apsw
import pytest
from playwright.sync_api import expect

from tests.backlog.test_investigating import FILES, REPRODUCES
from tests.support.git import commit_files
from tests.support.page import button, check_looks, drop, losing_replies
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


@pytest.mark.sqlite_only
def test_quick_keys_on_a_slow_server_are_shown_as_unsaved_and_outlive_the_page(triago, api, home, visit):
    for number in range(11):
        api.create(f"Card {number}", triage=True)
    page = visit("?view=triage")
    button(page, "Suggest without a model").click()
    expect(page.get_by_text("Nothing was spent")).to_be_visible()
    expect(page.locator(".backlog-list strong")).to_have_count(11)
    with closing(apsw.Connection(str(home / "kanban.db"))) as slow:
        slow.set_busy_timeout(10_000)
        slow.execute("BEGIN IMMEDIATE")
        page.keyboard.type("x" + "a" * 9)
        expect(page.locator(".backlog-foot")).to_contain_text("Saving 10 decisions…")
        assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
        # The person leaves in spite of the warning.
        page.close()
    until(lambda: len(api.get("/triage")["cards"]) == 1)
    assert len(triago("list", "--json").json) == 10


def test_a_decision_and_its_undo_act_on_the_cards_that_are_shown(triago, api, visit):
    api.create(CRASH, body=CRASH_BODY)
    other = api.create("Vouchers break payment")
    copy, spam = api.create(CRASH, body=CRASH_BODY, triage=True), api.create("Buy watches", triage=True)
    api.post("/triage", {"all": True, "use_model": False})
    page = visit("?view=triage")
    said = page.locator(".backlog-foot")
    expect(page.locator(".backlog-card .title")).to_have_text("Buy watches")
    page.keyboard.press("x")
    page.get_by_label("Find another card").fill("Vouchers")
    button(page.locator(".picker"), "ready Vouchers break payment").click()
    expect(page.get_by_role("group", name="Suggestion")).to_contain_text("You chose another original")
    with losing_replies(page, "**/triage/close?*") as doubt:
        button(page, "Accept, and close").click()
        expect(doubt).to_be_visible()
    expect(said).to_contain_text("as a duplicate of “Vouchers break payment”")
    assert api.get(f"/tasks/{copy}")["suggestion"]["duplicate_of"] == other

    page.route("**/triage/undo?*", lambda route: route.abort())
    page.keyboard.type("uu")
    expect(page.get_by_label("Messages")).to_contain_text("no record that this was done")
    page.unroute("**/triage/undo?*")
    page.keyboard.press("u")
    expect(said).to_contain_text(f"Took back the decision on “{CRASH}”. Before that: Declined “Buy watches”")
    assert (triago.status(copy), triago.status(spam)) == ("triage", "archived")


def test_asking_during_an_outage_shows_its_cause_after_a_reload_and_can_be_cancelled(api, serve, visit):
    server = serve(lambda _: 503)
    api.create(triage=True)
    page = visit("?view=triage")
    button(page, "Ask the model…").click()
    button(page.locator("dialog"), "Ask").click()
    notice = page.get_by_role("status").filter(has_text="provider is not answering")
    expect(notice).to_contain_text("503")
    page.reload()
    button(notice, "Cancel").click()
    expect(page.get_by_text("Assessing was cancelled")).to_be_visible()
    server.script = lambda _: 401
    api.create("Another", triage=True)
    button(page, "Ask the model…").click()
    button(page.locator("dialog"), "Ask").click()
    expect(page.get_by_text("The model gave no opinion on 2 cards")).not_to_contain_text("Assessed")


def test_the_accepted_cards_that_are_shown_start_in_that_order(triago, api, serve, visit):
    small = {"size": "small", "risk": "none", "assignee": "backend"}
    reply = opinions(Large={"size": "large"}, Typo=small, Leak=small | {"priority": 2}, Late=small)
    serve(lambda request: json.dumps(reply(request)))
    large, typo, leak = (triago.card(title, "--hold") for title in ("Large rewrite", "Typo", "Leak"))
    late = triago.card("Late", "--hold", "--priority", "-1")
    api.post("/triage", {"all": True})
    page = visit("?view=triage")
    rows = page.locator(".backlog-list li")
    expect(rows.first).to_contain_text("No priority Suggested: Urgent")
    expect(rows.last).to_contain_text("Low")
    check_looks(page, "priorities", ".backlog-card")
    page.get_by_label("Reason for closing").fill("Not sent")
    page.keyboard.press("Enter")
    page.keyboard.type("aaa")
    button(page, "Start 3 accepted…").click()
    expect(page.locator(".starting strong")).to_have_text(["Leak", "Typo", "Large rewrite"])
    api.post("/triage/accept", {"ids": [late]})
    check_looks(page, "starting", ".starting")
    page.keyboard.press("Enter")
    button(page, "Go on without it").click()
    expect(page.get_by_text("Started 2 cards. Released 1 card to be planned.")).to_be_visible()
    assert [one["id"] for one in triago("list", "--status", "ready", "--json").json] == [leak, typo]
    assert [bool(triago.show(one)["held"]) for one in (large, late)] == [False, True]


def test_a_bug_is_investigated_after_a_question_and_shows_its_evidence(triago, crew, repository, visit, monkeypatch):
    monkeypatch.chdir(repository)
    commit_files(repository, FILES)
    slug = triago("project", "--check", "sh check.sh", "--json").json["board"]
    crew.hire(REPRODUCES)
    bug = triago.card("half(3) is wrong", "--assignee", "backend", "--hold")
    triago.card("Add a dark theme", "--hold")
    triago("triage", bug, "--no-model")
    page = visit(f"?view=triage&board={slug}")
    button(page, "Investigate bugs…").click()
    expect(page.locator("dialog")).to_contain_text("1 agent run, by backend (no sandbox). Each is stopped at $2.00")
    assert triago.show(bug)["investigation"] is None
    page.keyboard.press("Enter")
    expect(page.get_by_text("Investigated 1 card. Reproduced: 1.")).to_be_visible()
    for text in ("New test tests/test_odd.py", "1 != 1.5", "calc.py:5: return n // 2"):
        expect(page.get_by_role("region", name="Evidence")).to_contain_text(text)
    check_looks(page, "evidence", ".finding")
    button(page, "Assess it again").click()
    expect(button(page, "Accept")).to_be_enabled()
    page.keyboard.press("o")
    button(page.locator(".drawer"), "Drop the test…").click()
    button(page.locator("dialog"), "Drop the test").click()
    expect(page.locator(".drawer .finding")).to_contain_text("no work has to pass it")


def test_an_import_follows_what_is_on_screen_and_keeps_its_tags_whole(triago, api, visit):
    page = visit("?view=transfer")
    drop(page.locator(".dropzone"), "first.csv", "Was,Wer\nFirst,Ann\n")
    page.get_by_text("Name the columns", exact=True).click()
    page.get_by_label("Title").fill("Wer")
    expect(page.locator(".previewed")).to_have_text("Ann")
    expect(page.locator("summary")).to_contain_text("Title is “Wer”")
    button(page, "Import 1 card").click()
    page.get_by_label("Paste a list").fill(json.dumps([{"title": "Second", "labels": ["bug", "size: s, m"]}]))
    expect(page.locator(".previewed")).to_have_text("Second")
    expect(page.get_by_label("Review the plan first")).to_be_checked()
    button(page, "Import 1 card").click()
    (made,) = until(lambda: api.get("/search", q="Second"))
    assert api.get(f"/tasks/{made['id']}")["preview"]

    page.goto(f"{api.address}/?task={made['id']}")
    tags = page.get_by_label("Tags")
    tags.fill(tags.input_value() + ", #billing, Bug")
    tags.press("Enter")
    expect(tags).to_have_value('billing, bug, "size: s, m"')
    assert api.tile(made["id"])["tags"] == ["billing", "bug", "size: s, m"]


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
