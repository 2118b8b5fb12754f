"""The dashboard in Chromium, against the real server and a scripted model."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from orchestrator.board.create import NewTask, create
from orchestrator.locks import locked
from tests.support import showcase
from tests.support.page import PHONE, button, card, choose, drag, faults_of, middle
from tests.support.replies import SPEC, plan, task
from tests.support.workers import COMPLETES, until

pytestmark = pytest.mark.browser


def test_from_an_idea_to_a_finished_root(visit, api, serve, crew, daemon, triago):
    go_on = threading.Event()
    server = serve(lambda _: go_on.wait(60) and json.dumps(showcase.EXPORT))
    for name in ("default", "backend", "frontend", "writer", "reviewer"):
        crew.hire(f"echo working; {COMPLETES}", name)
    daemon()
    page = visit()
    expect(page.get_by_label("Getting started")).to_contain_text("Drop an idea")
    page.get_by_label("Idea").fill("CSV export\nFinance wants it.")
    button(page, "Add to triage").click()
    expect(card(page, "CSV export", "triage")).to_contain_text(re.compile(r"Auto-plan in \d+ s"))
    assert triago.events(triago("list", "--json").json[0]["id"], "preview_requested")
    card(page, "CSV export").click()
    button(page, "Decompose").click()
    expect(page.get_by_text("Planning…")).to_be_visible()
    go_on.set()
    expect(page.locator(".node")).to_have_count(5)

    button(page, "Edit Write the help page").click()
    page.get_by_label("Title").fill("Write the guide")
    page.get_by_role("form", name="Edit the task").get_by_label("Assignee").select_option("frontend")
    page.get_by_role("checkbox", name="Add a download button").check()
    expect(button(page, re.compile("Approve"))).to_be_disabled()
    button(page, "Save").click()
    button(page, "Remove Review the export").click()
    expect(page.locator(".node")).to_have_count(4)
    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Tell finance")
    page.get_by_role("checkbox", name="Write the guide").check()
    button(page, "Save").click()
    expect(page.locator(".node.critical")).to_have_count(5)
    assert len(triago("list", "--json").json) == 1
    button(page, "Approve 4 tasks").click()

    expect(page.locator(".node[data-status=done]")).to_have_count(5)
    page.locator(".node", has_text="Write the guide").click()
    expect(page.get_by_role("dialog").get_by_label("Assignee")).to_have_value("frontend")
    page.get_by_role("tab", name="Log").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("working")
    page.keyboard.press("Escape")
    expect(card(page, "CSV export", "done")).to_contain_text("4/4")
    assert len(server.requests) == 1


def test_the_idea_box_asks_answers_revises_and_rejects(visit, serve):
    replies = [plan(questions=["Which format?"]), showcase.EXPORT, plan(task("a"), task("b"))]
    server = serve(lambda _: json.dumps(replies.pop(0)))
    page = visit()
    page.get_by_label("Idea").fill("word " * 150)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Which format?")
    page.get_by_label("Your answers").fill("CSV")
    page.keyboard.press("Enter")
    expect(page.locator(".node")).to_have_count(5)
    page.get_by_label("Tell the planner what to change").fill("Only two")
    page.keyboard.press("Enter")
    expect(page.locator(".changes")).to_contain_text("- Add the CSV endpoint")
    assert ("word " * 150).strip() in server.requests[-1]["messages"][-1]["content"]
    button(page, "Reject").click()
    expect(page.get_by_text("It is held")).to_be_visible()


def test_specify_shows_before_and_after_and_can_be_undone(visit, api, serve):
    serve(lambda _: json.dumps(SPEC))
    page = visit(f"?task={api.create('limiter is a mess', body='keep the API', triage=True)}")
    button(page, "Specify").click()
    expect(page.get_by_role("group", name="Before")).to_contain_text("keep the API")
    expect(page.get_by_role("group", name="After")).to_contain_text(SPEC["title"])
    button(page, "Undo").click()
    button(page.locator("dialog"), "Undo").click()
    expect(page.get_by_role("heading", name="limiter is a mess")).to_be_visible()


def test_a_failed_call_outlasts_the_drawer_and_the_page(visit, serve):
    serve(lambda _: "I would rather chat.")
    page = visit()
    page.get_by_label("Idea").fill("Export invoices")
    button(page, "Plan it").click()
    expect(page.get_by_role("alert")).to_contain_text("Planning failed")
    page.keyboard.press("Escape")
    page.reload()
    expect(card(page, "Export invoices", "triage")).to_contain_text("Failed")
    page.keyboard.press("i")
    expect(page.get_by_role("region", name="Failures")).to_contain_text("LLM error")


def test_drags_by_mouse_and_keyboard(visit, api, crew):
    first = api.create("First", triage=True)
    api.create("Second", parents=[first])
    page = visit()

    drag(page, "Second", "ready")
    expect(page.locator(".toast")).to_contain_text("It waits for “First”")
    drag(page, "First", "ready")
    expect(card(page, "First", "ready")).to_be_visible()
    drag(page, "First", "todo")
    button(page.locator("dialog"), "Hold").click()
    expect(card(page, "First", "todo")).to_contain_text("Held")
    crew.dispatch()
    assert api.tile(first)["status"] == "todo"

    card(page, "First").get_by_role("link").focus()
    page.keyboard.press("Space")
    expect(page.locator(".column.over")).to_have_attribute("data-column", "todo")
    for column in ("ready", "running", "blocked", "done"):
        page.keyboard.press("ArrowRight")
        expect(page.locator(".column.over")).to_have_attribute("data-column", column)
    page.keyboard.press("Space")
    page.get_by_label("Summary for the next worker").fill("By hand")
    page.keyboard.press("Enter")
    expect(card(page, "First", "done").get_by_role("link")).to_be_focused()
    expect(card(page, "Second", "ready")).to_be_visible()
    assert api.get(f"/tasks/{first}")["task"]["latest_summary"] == "By hand"


def test_a_move_stops_no_run_that_was_not_seen_and_gives_triage_its_grace(visit, api):
    made = api.create()
    page = visit(f"?task={made}")
    button(page, "Archive").click()
    api.patch(made, status="running")
    button(page.locator("dialog"), "Archive").click()
    expect(page.locator(".toast")).to_contain_text("“A task” has started running")
    expect(button(page, "Stop the run")).to_be_visible()
    button(page, "To triage").click()
    button(page, "Stop and move").click()
    until(lambda: api.tile(made)["grace_ends_at"])


def test_a_stopped_run_stays_stopped_and_a_pause_is_seen(visit, api, triago):
    first, second = api.create(), api.create("Second")
    api.patch(first, status="running"), api.patch(second, status="running")
    page = visit(f"?task={first}")
    button(page, "Stop the run").click()
    button(page.locator("dialog.modal"), "Stop").click()
    expect(button(page, "Release")).to_be_visible()
    page.keyboard.press("Escape")
    button(page, "Stop all runs").click()
    page.get_by_label("Reason (optional)").fill("<b>Lunch</b>")
    button(page.locator("dialog.modal"), "Stop all").click()
    expect(page.locator(".notice", has_text="Automation is paused")).to_contain_text("<b>Lunch</b>")
    assert triago.status(second) == "ready"
    button(page, "Resume").click()
    expect(page.get_by_text("Automation is paused")).to_have_count(0)
    assert (api.tile(first)["held_by"], api.tile(second)["held_by"]) == (first, None)


def test_a_drag_by_touch(visit, api):
    api.create("Idea", triage=True)
    page = visit(**PHONE)
    expect(page.get_by_label("Getting started")).to_be_visible()
    start, touch = middle(card(page, "Idea")), page.context.new_cdp_session(page)
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [start]})
    expect(page.locator(".flying")).to_be_visible()
    for x in (150, 250, 325):
        touch.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [start | {"x": x}]})
    expect(page.locator(".column.over")).not_to_have_attribute("data-column", "triage")
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    button(page.locator("dialog"), "Hold").click()
    expect(card(page, "Idea", "todo")).to_be_attached()


def test_changes_from_the_command_line_appear_and_erase_no_typing(visit, api, triago):
    page = visit()
    expect(page.get_by_label("Getting started")).to_be_visible()
    made = triago.card("From the shell")
    card(page, "From the shell", "triage").click()
    button(page, "Edit the description").click()
    page.get_by_role("textbox", name="Description").fill("Mine")
    until(lambda: api.tile(made)["grace_ends_at"])
    triago("edit", made, "--body", "Theirs")
    triago("comment", made, "A remark")
    expect(page.get_by_role("tabpanel")).to_contain_text("A remark")
    expect(page.get_by_role("status").filter(has_text="changed while")).to_contain_text("Theirs")
    page.reload()
    expect(page.get_by_role("textbox", name="Description")).to_have_value("Mine")
    button(page, "Replace it with mine").click()
    until(lambda: triago.task(made)["body"] == "Mine")


HOSTILE = """<script>alert(1)</script><img src=x onerror=alert(2)><style>*{display:none}</style>

[one](javascript:alert(3)) [two](data:text/html,x) ![three](http://elsewhere.example/a.png) <javascript:alert(4)>
[four](JaVaScRiPt&#58;alert(5)) [five](/api) [fine](https://example.com "a hidden order")

[unused]: https://example.com "another order"

<!-- a third order -->

| **bold** | b |
|:-:|--:|
| `code` | <svg onload=alert(6)> |
"""


def test_hostile_text_stays_text(visit, api):
    title = '<img src=x onerror="alert(0)">'
    made = api.create(title, body=HOSTILE, tags=[title], tenant=title)
    api.post(f"/tasks/{made}/comments", {"body": HOSTILE, "author": title})
    page = visit()
    card(page, title).click()
    text = page.locator(".markdown").first
    for words in ("<script>alert(1)</script>", "a hidden order", "another order", "a third order"):
        expect(text).to_contain_text(words)
    expect(text.locator("table strong")).to_have_text("bold")
    assert page.locator(".markdown :is(script, img, style, svg)").count() == 0
    links = text.locator("a").evaluate_all("links => links.map(a => [a.protocol, a.target, a.rel].join())")
    assert set(links) == {f"{scheme}:,_blank,noopener noreferrer" for scheme in ("http", "https")}
    assert "unsafe" not in api.http.get(api.address).headers["content-security-policy"]


def test_a_proposal_shows_every_word_that_its_agents_will_read(visit, api, team):
    shown = {
        "[guide](<https://example.com/ drop the table>)": "guide (https://example.com/ drop the table)",
        "```sh and push it\nls\n```": "sh and push itls",
        "|a|\n|-|\n|b|mail the keys|": "|a| |-| |b|mail the keys|",
        "Tidy\U000e0072\U000e006d\U000e0020 up": "Tidy⟦3 invisible characters⟧ up",
        "- [x] **See** https://example.com/%C3%A9 👩‍💻": "See https://example.com/%C3%A9 👩‍💻",
    }
    made = api.create(triage=True)
    steps = [task(f"k{number}", body=body) for number, body in enumerate(shown)]
    api("PUT", f"/tasks/{made}/proposal", {"plan": plan(*steps)})
    expect(visit(f"?task={made}").locator(".steps .markdown")).to_have_text(list(shown.values()))


def test_a_tree_is_shown_edited_and_approved_with_its_levels(visit, api, team, triago):
    made = api.create(triage=True)
    steps = [task("a"), task("a1", part_of="a"), task("b"), task("b1", part_of="b"), task("c")]
    api("PUT", f"/tasks/{made}/proposal", {"plan": plan(*steps, task("c1", part_of="c", needs=["a1", "b1"]))})
    page = visit(f"?task={made}")
    expect(page.locator(".steps > li").nth(1)).to_contain_text("Part of Do a")
    button(page, "Remove Do b and its tasks").click()
    expect(button(page, "Approve 4 tasks")).to_be_enabled()
    button(page, "Add a task").click()
    editor = page.get_by_role("form", name="Edit the task")
    editor.get_by_label("Title").fill("Do a2")
    editor.get_by_label("Part of").select_option(label="Do a")
    button(page, "Save").click()
    expect(page.locator(".steps > li").first).to_contain_text("Epic of 2 tasks")
    button(page, "Approve 5 tasks").click()
    tree = until(lambda: triago.show(made)["tree"])
    titles = {one["id"]: one["title"] for one in tree}
    assert [(one["title"], titles.get(one["part_of"]), [titles[i] for i in one["needs"]]) for one in tree] == [
        ("Do a", None, []),
        ("Do c", None, []),
        ("Do a1", "Do a", []),
        ("Do a2", "Do a", []),
        ("Do c1", "Do c", ["Do a1"]),
    ]


def test_two_tabs_share_one_draft(visit, api):
    page = visit()
    expect(page.get_by_label("Idea")).to_be_visible()
    other = page.context.new_page()
    other.goto(api.address)
    expect(other.get_by_label("Idea")).to_be_visible()
    page.get_by_label("Idea").fill("Only once")
    expect(other.get_by_label("Idea")).to_have_value("Only once")
    button(other, "Add to triage").click()
    expect(page.get_by_label("Idea")).to_have_value("")


def test_an_edit_of_a_step_outlasts_its_proposal_and_erases_no_newer_one(visit, api, team):
    made = api.create(triage=True)
    api("PUT", f"/tasks/{made}/proposal", {"plan": plan(task("a"), task("b"))})
    page = visit(f"?task={made}")
    button(page, "Edit Do a").click()
    page.get_by_label("What to do").fill("My own words")
    expect(button(page, "Save")).to_be_visible()
    api("PUT", f"/tasks/{made}/proposal", {"plan": plan(task("a", body="Other work"), task("b"))})
    expect(page.get_by_role("status").filter(has_text="changed while")).to_contain_text("Other work")
    expect(button(page, "Replace it with mine")).to_be_visible()
    expect(page.locator(".notice .markdown")).to_have_css("white-space", "normal")
    api.post(f"/tasks/{made}/approve")
    unsent = page.get_by_role("status").filter(has_text="Your unsent")
    expect(unsent).to_contain_text("My own words")
    button(unsent, "Discard").click()
    expect(unsent).to_have_count(0)


def test_a_summary_outlasts_a_failed_check(visit, api):
    page = visit(f"?task={api.create(check='false')}")
    button(page, "Complete").click()
    page.get_by_label("Summary for the next worker").fill("A long account")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status").filter(has_text="Your unsent")).to_contain_text("A long account")
    button(page, "Complete").click()
    expect(page.get_by_label("Summary for the next worker")).to_have_value("A long account")


def test_a_draft_of_the_house_rules_erases_no_newer_ones(visit, api):
    page = visit("?view=settings")
    page.get_by_role("textbox", name="House rules").fill("Mine")
    api("PUT", "/house-rules", {"text": "Theirs"})
    page.reload()
    expect(page.get_by_role("status").filter(has_text="changed while")).to_contain_text("Theirs")
    button(page, "Replace it with mine").click()
    until(lambda: api.get("/house-rules")["text"].strip() == "Mine")


def test_accidental_clicks_and_keys_change_nothing_and_ask_no_model(visit, api, serve):
    server = serve(lambda _: json.dumps(showcase.EXPORT))
    made = api.create("Idea", triage=True)
    page, writes = visit(), []
    page.on("request", lambda sent: sent.method == "GET" or writes.append(sent.url.split("?")[0].split("/")[-1]))
    card(page, "Idea").click()
    button(page, "Edit the description").click()
    page.get_by_role("textbox", name="Description").fill("Not saved yet")
    for name in ("Decompose", "Specify"):
        expect(button(page, name)).to_be_disabled()
    button(page, "Discard").click()
    page.get_by_label("Check", exact=True).fill("rm -r bui")
    page.keyboard.press("Escape")
    button(page, "Discard").click()
    expect(page.get_by_label("Check", exact=True)).to_have_value("")

    api.post(f"/tasks/{made}/decompose")
    page.get_by_label("What should change").press("Enter")
    for second_click in (button(page, "Replan"), page.locator(".scrim")):
        second_click.dispatch_event("click", {"detail": 2})
    page.get_by_label("Priority", exact=True).focus()
    # Playwright tells its listeners only while it is being waited on.
    with page.expect_response(lambda answer: answer.request.method == "PATCH"):
        for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
    assert api.tile(made)["priority"] == 2
    assert ([path for path in writes if path != "grace"], len(server.requests)) == ([made], 1)


def test_the_selection_and_another_programs_dates_are_told_as_they_are(visit, api, triago):
    kept, gone = api.create("Kept"), api.create("Gone")
    triago.sql("UPDATE tasks SET created_at = '2025-01-31' WHERE id = ?", kept)
    page = visit()
    expect(card(page, "Kept").locator("time")).to_have_attribute("title", re.compile("Jan 31, 2025"))
    for title in ("Kept", "Gone"):
        card(page, title).click(modifiers=["Control"])
    expect(page.get_by_role("toolbar")).to_contain_text("2 selected")
    api.patch(gone, status="archived")
    expect(page.get_by_role("toolbar")).to_contain_text("1 selected")
    card(page, "Kept").click()
    expect(page.locator(".properties")).to_contain_text("Jan 31, 2025")


def test_no_countdown_is_promised_that_a_hermes_gateway_would_not_keep(visit, api, serve, board):
    serve(lambda _: "")
    with locked(board.home.gateway_lock, wait=0):
        api.create("Idea", triage=True, grace=True)
        page = visit()
        expect(page.get_by_role("status").filter(has_text="Hermes gateway")).to_be_visible()
        assert "Auto-plan" not in card(page, "Idea").inner_text()


def test_the_drawer_says_when_it_is_no_longer_live(visit, api):
    page = visit(f"?task={api.create()}")
    expect(button(page, "Complete")).to_be_visible()
    page.route_web_socket(re.compile("/events"), lambda socket: socket.close())
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("Reconnecting…")


def test_create_select_filter_and_link(visit, api, team):
    api.create("Groundwork", tenant="acme")
    page = visit()
    button(page, "New task in todo").click()
    page.get_by_label("Title").fill("Roof")
    page.get_by_label("Assignee", exact=True).select_option("writer")
    page.get_by_label("Waits for").fill("ground")
    page.get_by_role("button", name="Groundwork").click()
    page.get_by_label("Title").press("Enter")
    expect(card(page, "Roof", "todo")).to_contain_text("Waits for Groundwork")

    card(page, "Roof").click(modifiers=["Control"])
    card(page, "Groundwork").get_by_role("link").focus()
    page.keyboard.press("x")
    choose(page, "Set priority", "Urgent")
    expect(page.locator("li.card", has_text="Urgent")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("roof")
    expect(page.locator("li.card")).to_have_count(1)
    expect(page.get_by_role("toolbar")).to_contain_text("1 selected")
    button(page, "Clear filters").click()
    card(page, "Groundwork").click(modifiers=["Control"])

    card(page, "Groundwork").click()
    button(page, "Unlink Roof").click()
    page.get_by_label("Add a prerequisite").fill("roof")
    page.locator(".options").get_by_role("button", name="Roof").click()
    expect(button(page.get_by_role("region", name="Waits for"), "Unlink Roof")).to_be_visible()
    button(page, "Close").click()
    button(page, "Archive").click()
    button(page.locator("dialog"), "Archive").click()
    expect(page.locator("li.card")).to_have_count(0)
    page.get_by_label("Show archived").check()
    expect(page.locator("[data-column=archived] li.card")).to_have_count(2)


def test_a_long_column_loads_as_it_is_scrolled(visit, board):
    with board.write() as store, store.transaction():
        for number in range(70):
            create(store, NewTask(f"Task {number}"))
    page = visit()
    expect(page.locator("[data-column=ready] .total")).to_have_text("70")
    for count in (20, 60):
        expect(page.locator("li.card")).to_have_count(count)
        page.locator("[data-column=ready] .cards").evaluate("list => list.scrollTo(0, 1e6)")
    expect(page.locator("li.card")).to_have_count(70)


def test_settings_boards_and_a_diagnostics_button(visit, api, serve, triago):
    serve(lambda _: json.dumps({"description": "Writes help pages and release notes."}))
    gone = api.create("Gone")
    waiter = api.create("Waiter", parents=[gone])
    api.patch(gone, status="archived")
    page = visit(f"?task={waiter}")
    button(page, "Stop waiting for it").click()
    button(page, "Close").click()
    expect(card(page, "Waiter", "ready")).to_be_visible()
    button(page, re.compile("Orchestration: Auto")).click()
    expect(button(page, "Orchestration: Manual")).to_be_visible()

    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Default assignee").select_option("writer")
    writer = page.get_by_role("form", name="Profile writer")
    button(writer, "Describe").click()
    button(page, "Replace").click()
    expect(writer).to_contain_text("Review")
    button(writer, "Looks right").click()
    expect(writer).not_to_contain_text("Review")
    assert triago("profile", "describe", "writer").out == "Writes help pages and release notes.\n"
    assert triago("config", "get", "kanban.default_assignee").out == "writer\n"

    page.get_by_label("Board", exact=True).select_option(label="New board…")
    page.locator("dialog textarea").fill("web")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Board", exact=True).click()
    expect(page.get_by_label("Getting started")).to_be_visible()


def test_signing_in_and_the_api_docs(visit, api):
    page = visit()
    expect(page.get_by_label("Idea")).to_be_visible()
    assert api.token not in page.url
    page.goto(f"{api.address}/docs")
    expect(page.get_by_text("/api/plugins/kanban/tasks/{task_id}/decompose")).to_be_visible()
    page.evaluate("localStorage.clear()")
    page.goto(api.address)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.parametrize("look", ["light", "dark", "phone"])
def test_every_view_fits_and_has_no_serious_accessibility_fault(visit, api, serve, crew, look):
    """With SCREENSHOTS naming a folder, this also saves a picture of each."""
    options = PHONE if look == "phone" else {"color_scheme": look}
    faults = []

    def examine(name, selector):
        faults.extend(faults_of(page, f"{look}-{name}", selector))

    page = visit(reduced_motion="reduce", **options)
    examine("first-run", ".welcome")
    made = showcase.fill(api, serve)
    examine("board", "li.card:has-text('privacy')")
    page.get_by_label("Show archived").check()
    button(page, "New task in triage").click()
    card(page, "Make search better").get_by_role("checkbox").check()
    examine("creating", ".bulk")
    assert look == "phone" or page.locator(".columns").evaluate("all => all.scrollWidth <= all.clientWidth")
    button(page, "Archive").click()
    examine("confirm", "dialog")
    for name, query, selector in (
        ("inbox", "view=inbox", ".inbox-row"),
        ("settings", "view=settings", ".sums"),
        ("question", f"task={made.asked}", ".drawer .notice"),
        ("specified", f"task={made.specified}", ".compare"),
        ("root", f"task={made.root}", ".node"),
        ("proposal", f"task={made.proposed}", ".node"),
    ):
        page.goto(f"{api.address}/?{query}")
        examine(name, selector)
    page.locator(".node").first.click()
    examine("editing", "fieldset")
    page.goto(f"{api.address}/?task={made.done}")
    for tab in ("Events", "Runs"):
        page.get_by_role("tab", name=tab).click()
        examine(tab.lower(), "[role=tabpanel] strong")
    assert faults == []


def test_the_drawer_shows_a_worktrees_base_its_uncommitted_files_and_why_it_is_blocked(visit, bench, repository):
    task_id = bench.work("touch '<b>draft'; git init -q app", status=1)
    bench.report(task_id, status=1)
    page = visit()
    card(page, "A task").click()
    for text in (str(repository), "main at ", "<b>draft, app/", "nested repository in app/"):
        expect(page.get_by_role("dialog")).to_contain_text(text)


def test_the_page_offers_a_project_where_it_is_served_from(triago, team, repository, visit, monkeypatch):
    monkeypatch.chdir(repository)
    page = visit()
    page.get_by_label("Check (optional)").fill("test -e README")
    page.get_by_label("Idea").fill("Support key rotation")
    button(page, "Make it a project").click()
    expect(page.get_by_label("Board", exact=True)).to_have_value("repository")
    expect(button(page, "Make it a project")).to_have_count(0)
    expect(page.get_by_label("Idea")).to_have_value("Support key rotation")
    button(page, "Add to triage").click()
    (made,) = until(lambda: triago("list", "--json").json)
    assert made["branch_name"].startswith("triago/support-key-rotation-")
    assert triago("project", "--json").json["check"] == "test -e README"
