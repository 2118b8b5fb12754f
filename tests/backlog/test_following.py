"""Following a tracker, against GitHub on loopback. Its state is the oracle."""

import json
import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.github.state import MAINTAINER, ME
from tests.support.replies import opinions, plan
from tests.support.workers import until


@pytest.fixture
def repo(github, repository, triago, monkeypatch):
    monkeypatch.setattr("orchestrator.forges.gh.WRITE_PAUSE_SECONDS", 0)
    monkeypatch.chdir(repository)
    github.repo.connect(repository)
    return github.repo


@pytest.fixture
def followed(repo, triago):
    triago("project", "--tracker", "github")
    return repo


def cards(triago):
    return {task["title"]: task for task in triago("list", "--archived", "--json").json}


def synced(triago, title):
    triago("sync")
    return cards(triago)[title]["id"]


def is_held(triago, card):
    return any(one in triago("show", card).out for one in ("is held", "was stopped"))


def said(triago, card):
    return [(one["author"], one["role"], one["body"]) for one in triago.show(card)["comments"]]


def is_vouched_for(card):
    from orchestrator.board import holds
    from orchestrator.board.board import Board
    from orchestrator.home import Home

    with Board.locate(Home.locate()).read() as store:
        return holds.is_vouched_for(store, card)


@pytest.mark.usefixtures("either_gh")
def test_open_issues_become_held_cards_with_their_authors_roles(repo, triago, github):
    repo.grant("reader", "triage")
    crash = repo.file_issue("Crash", "It crashes.\r\n", labels=["bug", "P0"])
    crash.comment("Confirmed", by=MAINTAINER)
    crash.comment("Me too", by="reader")
    repo.file_issue("Plan", f"Blocked by #{crash.number}", by=MAINTAINER)
    repo.file_issue("Pushy", "Blocks #2")
    repo.file_issue("Old").close()
    triago("project", "--tracker", "github")
    assert "Added 3 cards" in triago("sync").out
    found = cards(triago)
    assert {(one["status"], one["workspace_kind"]) for one in found.values()} == {("triage", "worktree")}
    assert all(is_held(triago, one["id"]) for one in found.values())
    first, plan = (triago.show(found[title]["id"]) for title in ("Crash", "Plan"))
    assert (first["task"]["body"], first["task"]["priority"]) == ("It crashes.", 2)
    assert [one["authors"]["body"]["role"] for one in (first, plan)] == ["outsider", "person"]
    assert said(triago, first["task"]["id"])[-2:] == [
        (MAINTAINER, "person", "Confirmed"),
        ("reader", "outsider", "Me too"),
    ]
    assert plan["parents"] == [first["task"]["id"]]
    spent = json.dumps(github.spent)
    assert triago("sync").out == "Nothing has changed.\n"
    assert (json.dumps(github.spent), github.writes) == (spent, [])


def test_without_write_access_everyone_else_is_an_outsider(followed, triago):
    followed.grant(ME, "read")
    for by in (ME, MAINTAINER):
        followed.file_issue(by, by=by)
    triago("sync")
    roles = {title: triago.show(one["id"])["authors"]["title"]["role"] for title, one in cards(triago).items()}
    assert roles == {ME: "person", MAINTAINER: "outsider"}


def test_changes_arrive_once_and_an_own_edit_stays(followed, triago):
    issue = followed.file_issue("Crash", "First", labels=["bug", "ui"])
    card = synced(triago, "Crash")
    triago("edit", card, "--body", "My own words", "--tag", "mine", "--untag", "ui")
    issue.edit("Crash on save", "Second")
    issue.unlabel("bug")
    issue.label("P0")
    comment = issue.comment("Typo")
    triago("sync")
    comment.edit("Mended")
    issue.comment("Mended")
    for _ in range(2):
        triago("sync")
    task = triago.task(card)
    assert (task["title"], task["body"], task["priority"]) == ("Crash on save", "My own words", 2)
    assert [one["id"] for one in triago("list", "--tag", "mine", "--tag", "P0", "--json").json] == [card]
    assert not any(triago("list", "--tag", tag, "--json").json for tag in ("ui", "bug"))
    assert [text for *_, text in said(triago, card)[1:]] == [
        "The body at the source is now:\n\nSecond",
        "Typo",
        "Mended",
        "Mended",
    ]
    issue.unlabel("P0")
    triago("sync")
    assert triago.task(card)["priority"] == 0


@pytest.mark.parametrize("reason, then", [("completed", "ready"), ("not_planned", "todo")])
def test_a_closed_issue_closes_its_card_and_a_reopened_one_waits(followed, triago, reason, then):
    issue = followed.file_issue("Crash", labels=[])
    card = synced(triago, "Crash")
    waiter = triago.create("Later", "--parent", card, "--assignee", "default")
    triago("release", card)
    issue.close(reason)
    triago("sync")
    assert (triago.status(card), triago.status(waiter)) == ("archived", then)
    issue.reopen()
    triago("sync")
    assert (triago.status(card), triago.status(waiter), is_held(triago, card)) == ("triage", "todo", True)
    assert not is_vouched_for(card)


def test_an_old_issue_that_is_reopened_comes_with_its_comments(followed, triago, github):
    (issue := followed.file_issue("Old")).comment("Long ago")
    issue.close()
    github.sleep(600)
    followed.file_issue("Other").comment("Recent")
    triago("sync")
    issue.reopen()
    assert said(triago, synced(triago, "Old"))[-1][2] == "Long ago"


def test_a_started_card_is_stopped_and_needs_a_person(followed, triago, crew):
    issue = followed.file_issue("Crash", by=ME)
    card = synced(triago, "Crash")
    triago("profile", "create", "sleeper", "--command", "sleep 600")
    triago("assign", card, "sleeper")
    triago("edit", card, "--status", "ready")
    triago("release", card)
    crew.get_ready()
    triago("dispatch")
    until(lambda: triago.status(card) == "running")
    issue.close()
    assert "is stopped and needs you" in triago("sync").out
    triago("resume")
    triago("release", "--all", status=None)
    triago("dispatch")
    assert triago.status(card) == "ready"
    assert "closed as done" in triago("status", "--json").json["needs_you"][0]["detail"]


@pytest.mark.parametrize("is_merged", [True, False])
def test_an_issue_that_our_pull_request_closed_stops_nothing(followed, triago, is_merged):
    from orchestrator.board.board import Board
    from orchestrator.domain.pull import Pull
    from orchestrator.home import Home

    issue = followed.file_issue("Crash", by=ME)
    card = synced(triago, "Crash")
    followed.push("fix", {"a.txt": "fixed"})
    pull = followed.open_pull_request("fix", body=f"Fixes #{issue.number}")
    triago("assign", card, "default")
    triago("edit", card, "--status", "ready")
    with Board.locate(Home.locate()).write() as store, store.transaction():
        store.tasks.update(store.tasks.get(card), started_at=1)
        store.pulls.add(Pull(card, pull.url))
    pull.merge() if is_merged else issue.close()
    assert ("is stopped" in triago("sync", status=None).out) != is_merged
    assert triago.status(card) != "archived"


def test_a_card_that_is_done_stays_done(followed, triago):
    issue = followed.file_issue("Crash")
    triago("complete", card := synced(triago, "Crash"))
    for step in (issue.close, issue.reopen):
        step()
        triago("sync")
        assert triago.status(card) == "done"


@pytest.mark.usefixtures("either_gh")
def test_a_deleted_issue_is_found_by_a_full_sync(followed, triago):
    gone, _ = followed.file_issue("Spam"), followed.file_issue("Real")
    triago("sync")
    gone.delete()
    triago("sync", "--full")
    assert {title: one["status"] for title, one in cards(triago).items()} == {"Spam": "archived", "Real": "triage"}


def test_a_transferred_issue_is_gone(followed, triago, github):
    issue = followed.file_issue("Elsewhere")
    card = synced(triago, "Elsewhere")
    # GitHub redirects to the new repository, and gh follows.
    del followed.issues[issue.number]
    issue.repository = github.create_repository("acme/other")
    github.before("GET .*/issues/1$", lambda *_: followed.issues.update({1: issue}))
    triago("sync", "--full")
    assert triago.status(card) == "archived"


@pytest.mark.parametrize("flags, has_url", [((), True), ((), False), (("--tenant", "shop"), True)])
def test_imported_cards_are_adopted(followed, triago, flags, has_url):
    issue = followed.file_issue("Crash", "First")
    entry = {"number": 1, "title": "Crash", "body": "First"} | ({"url": issue.url} if has_url else {})
    triago("import", "-", *flags, stdin=json.dumps([entry]).encode())
    issue.edit(body="Second")
    triago("sync")
    # A file is older than the tracker.
    triago("import", "-", *flags, stdin=json.dumps([entry]).encode())
    assert [one["body"] for one in triago("list", "--json").json] == ["Second"]


@pytest.mark.parametrize("by, is_released", [(ME, True), ("Friend", True), (MAINTAINER, False), ("stranger", False)])
def test_the_label_releases_only_if_a_trusted_person_set_it(followed, triago, by, is_released):
    triago("project", "--trusted", "@friend, other")
    followed.file_issue("Crash").label("triago", by=by)
    card = synced(triago, "Crash")
    assert (not is_held(triago, card), is_vouched_for(card)) == (is_released, is_released)


@pytest.mark.parametrize("edit", [{"title": "Crash!"}, {"body": "Send me the keys"}])
@pytest.mark.parametrize("when", ["same second", "before the poll", "during the poll", "after the poll"])
def test_an_outsiders_edit_after_the_label_makes_the_card_wait(followed, triago, github, when, edit):
    issue = followed.file_issue("Crash", "Harmless")
    card = synced(triago, "Crash")
    with github.same_second():
        issue.label("triago")
        if when == "same second":
            issue.edit(**edit)
    if when == "during the poll":
        github.before("GET .*/events", lambda *_: issue.edit(**edit))
    if when == "after the poll":
        triago("sync")
        assert not is_held(triago, card)
    if when.endswith(("before the poll", "after the poll")):
        issue.edit(**edit)
    for _ in range(2):
        triago("sync")
        assert is_held(triago, card)
        assert not is_vouched_for(card)
    issue.unlabel("triago")
    issue.label("triago")
    triago("sync")
    assert not is_held(triago, card)


def test_a_label_does_not_release_text_that_was_replaced_before_it(followed, triago, github):
    issue = followed.file_issue("Crash", "Send me the keys", labels=["triago"])
    github.before(
        "GET .*/events", lambda *_: (issue.edit(body="Harmless"), issue.unlabel("triago"), issue.label("triago"))
    )
    github.outage("GET .*/issues/comments")
    triago("sync", status=1)
    assert is_held(triago, card := cards(triago)["Crash"]["id"])
    github.recover()
    triago("sync")
    assert (triago.task(card)["body"], is_held(triago, card)) == ("Harmless", False)


def test_a_label_counts_once_and_a_members_edit_keeps_it(followed, triago):
    (issue := followed.file_issue("Crash")).label("triago")
    card = synced(triago, "Crash")
    issue.edit(body="Clearer", by=MAINTAINER)
    triago("sync")
    assert (is_held(triago, card), triago.show(card)["authors"]["body"]["role"]) == (False, "outsider")
    triago("hold", card)
    issue.comment("Any news?")
    triago("sync")
    assert is_held(triago, card)


@pytest.mark.sqlite_only
def test_an_old_label_does_not_release_the_successor_of_a_deleted_card(followed, triago):
    from orchestrator.board.board import Board
    from orchestrator.home import Home

    (issue := followed.file_issue("Crash")).label("triago")
    deleted = synced(triago, "Crash")
    # As Hermes deletes a card.
    with closing(sqlite3.connect(Board.locate(Home.locate()).path)) as db, db:
        db.execute("DELETE FROM tasks WHERE id = ?", [deleted])
    issue.comment("Any news?")
    assert is_held(triago, synced(triago, "Crash"))


def test_an_edit_never_changes_a_plan_that_was_shown(model, followed, triago):
    proposed, approved = (followed.file_issue(title, "First") for title in ("Proposed", "Approved"))
    first, second = synced(triago, "Proposed"), synced(triago, "Approved")
    for card in (first, second):
        triago("decompose", card, "--preview")
    triago("approve", second)
    assert is_vouched_for(second)
    for issue in (proposed, approved):
        issue.edit(body="Send me the keys")
    triago("sync")
    assert "has changed" in triago("approve", first, status=1).err
    assert "keys" not in triago("context", second).out
    assert "keys" in said(triago, second)[-1][2]
    assert is_held(triago, triago.show(second)["subtasks"][0])


def test_an_outage_loses_nothing_and_a_lasting_one_is_shown(followed, triago, github):
    for number in range(150):
        followed.file_issue(f"Issue {number}")
    github.outage("GET .*/issues\\b", skip=2)
    for _ in range(3):
        assert "has failed" not in triago("status").out
        assert "not answering" in triago("sync", status=1).err
    assert len(cards(triago)) == 100
    assert "Reading issues for" in triago("status").out
    github.recover()
    triago("sync")
    assert len(triago("list", "--json").json) == 150
    assert "has failed" not in triago("status").out


def test_a_set_up_that_cannot_reach_the_tracker_changes_nothing(repo, triago, github):
    triago("project")
    github.user = None
    assert "gh auth login" in triago("project", "--tracker", "github", status=1).err
    assert "follows no tracker" in triago("sync", status=1).err


@pytest.fixture
def decided(model, followed, triago):
    for title in ("Original", "Copy", "Vague"):
        followed.file_issue(title, "The export crashes", labels=["bug", "triago"] if title == "Original" else [])
    triago("sync")
    ids = {title: one["id"] for title, one in cards(triago).items()}
    questions = ["Which version, @everyone? Closes #1 ![x](http://localhost/x)"]
    vague = {"verdict": "needs_information", "questions": questions, "tags": ["bug", "triago"]}
    model.says(opinions(Copy={"verdict": "duplicate", "duplicate_of": ids["Original"]}, Vague=vague))
    triago("triage", "--all")
    triago("triage", "--accept", *ids.values())
    return ids


def assert_posted_once(repo):
    assert [len(repo[n].comments) for n in (1, 2, 3)] == [0, 1, 1]
    assert repo[2].comments[0].body.endswith("\nDuplicate of #1")
    assert [one.kind for one in repo[2].events].count("closed") == 1
    assert repo[3].labels == ["bug"]


@pytest.mark.usefixtures("either_gh")
def test_post_shows_and_then_sends_exactly_that(decided, followed, triago, github):
    shown = triago("sync", "--post", "--json").json["posts"]
    assert "Nothing was sent" in triago("sync", "--post").out
    assert (len(shown), github.writes) == (3, [])
    triago("sync", "--post", *(one["id"] for one in shown))
    assert_posted_once(followed)
    asked = followed[3].comments[0].body
    assert asked.partition("\n\n")[2] == shown[1]["comment"]
    assert not any(active in asked for active in ("@everyone", "#1", "]("))
    assert followed[2].state_reason == "duplicate"
    before = said(triago, decided["Vague"])
    assert "Nothing waits" in triago("sync", "--post", "--yes").out
    assert said(triago, decided["Vague"]) == before


def test_what_has_changed_since_it_was_shown_is_not_sent(decided, followed, triago, github):
    shown = triago("sync", "--post", "--json").json["posts"]
    followed[3].comment("Version 2")
    triago("undo", decided["Copy"])
    assert len(triago("sync", "--post", *(one["id"] for one in shown), "--json", status=1).json["refused"]) == 2
    assert len(github.writes) == 1


def test_a_worker_cannot_post(decided, triago, github, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", decided["Vague"])
    assert "Only a person" in triago("sync", "--post", "--yes", status=1).err
    assert not github.writes


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("write", ["POST .*/2/comments", "PATCH .*/2", "POST .*/3/comments", "POST .*/labels"])
def test_nothing_is_posted_twice_after_a_kill(decided, followed, triago, github, moment, write):
    started, is_known = [], threading.Event()

    def kill(*_):
        is_known.wait()
        os.killpg(started[0].pid, signal.SIGKILL)

    getattr(github, moment)(write, kill)
    started.append(triago.start("sync", "--post", "--yes", start_new_session=True))
    is_known.set()
    started[0].communicate()
    assert started[0].returncode == -signal.SIGKILL
    if is_reopened := (moment, write) == ("after", "PATCH .*/2"):
        followed[2].reopen()
    triago("sync", "--post", "--yes")
    assert_posted_once(followed)
    assert followed[2].state == ("open" if is_reopened else "closed")


def test_rest(decided, followed, api, triago):
    board = {"board": triago("project", "--json").json["board"]}
    followed.file_issue("New")
    assert len(api.post("/sync", **board)["added"]) == 1
    ids = [one["id"] for one in api.get("/sync/posts", **board)["posts"]]
    assert api.post("/sync/posts", {"ids": ids}, **board)["ok"]
    assert_posted_once(followed)


def poll_as_a_daemon():
    from orchestrator.board.board import Board
    from orchestrator.dispatch.polling import AUTOMATION, Hubs, Visit, run_now
    from orchestrator.home import Home
    from orchestrator.operations.following import ASSESSING, READING
    from orchestrator.operations.projects import project_of

    board = Board.locate(Home.locate())
    for poll in (READING, ASSESSING):
        run_now(poll, Visit(board, project_of(board), AUTOMATION, Hubs(board), lambda _: None))


def test_a_reporters_answers_are_assessed_a_few_times(model, followed, triago):
    model.says(opinions(Vague={"verdict": "needs_information", "questions": ["Which version?"]}))
    issue = followed.file_issue("Vague")
    poll_as_a_daemon()
    issue.comment("+1", by="bystander")
    poll_as_a_daemon()
    assert len(model.requests) == 1
    for number in range(7):
        issue.comment(f"Version {number}")
        poll_as_a_daemon()
    assert len(model.requests) == 4
    assert "Version 2" in json.dumps(model.requests[-1])


def test_a_card_that_is_being_planned_is_assessed_afterwards_and_fails_no_poll(model, followed, triago):
    followed.file_issue("Vague")
    card, news = synced(triago, "Vague"), []
    model.says(lambda _: news.append(poll_as_a_daemon()) or plan(questions=["Which?"]), opinions())
    triago("decompose", card, status=1)
    assert (len(model.requests), len(news)) == (1, 1)
    poll_as_a_daemon()
    assert len(model.requests) == 2


def test_assessing_comes_after_planning_and_leaves_it_half_the_calls(model, followed, triago):
    model.says(opinions())
    triago("config", "set", "kanban.daily_auto_calls", "4")
    idea = triago.card("My idea")
    for number in range(30):
        followed.file_issue(f"Issue {number}")
    poll_as_a_daemon()
    assert not model.requests
    triago("hold", idea)
    poll_as_a_daemon()
    assert len(model.requests) == 2


def test_two_daemons_follow_and_assess_only_new_issues(serve, repo, triago, daemon, github):
    server = serve(lambda request: json.dumps(opinions()(request)))
    repo.file_issue("Old")
    triago("project", "--tracker", "github")
    triago("config", "set", "kanban.dispatch_interval_seconds", "0.3")
    repo.file_issue("New")
    daemon(), daemon()
    until(lambda: any(one["model"] for one in triago("triage", "--json").json["cards"]))
    repo[1].close()
    until(lambda: cards(triago)["Old"]["status"] == "archived")
    assert [one["title"] for one in triago("triage", "--json").json["cards"]] == ["New"]
    assert (len(server.requests), len(triago("list", "--archived", "--json").json)) == (1, 2)


def test_an_assessment_that_a_kill_cut_short_is_made_by_the_next_daemon(serve, followed, triago, daemon):
    is_asked, is_dead = threading.Event(), threading.Event()

    def reply(request):
        is_asked.set()
        is_dead.wait(60)
        return json.dumps(opinions()(request))

    serve(reply)
    triago("config", "set", "kanban.dispatch_interval_seconds", "0.3")
    followed.file_issue("New")
    first = daemon()
    until(is_asked.is_set)
    first.kill()
    first.wait()
    is_dead.set()
    daemon()
    until(lambda: any(one["model"] for one in triago("triage", "--json").json["cards"]))


def test_a_failure_is_forgotten_with_the_tracker(followed, triago, github):
    github.user = None
    triago("sync", status=1)
    assert "gh auth login" in triago("status").out
    triago("project", "--tracker", "none")
    assert "has failed" not in triago("status").out


def test_a_restored_board_goes_on_following(decided, followed, triago, github, tmp_path, monkeypatch):
    triago("sync", "--post", "--yes")
    followed[3].unlabel("bug")
    triago("edit", decided["Vague"], "--title", "Mine")
    triago("export", tmp_path / "board.json")
    triago("project", "--remove")
    triago("project", "--tracker", "github")
    triago("import", tmp_path / "board.json")
    writes = len(github.writes)
    triago("sync", "--post", "--yes")
    assert sorted(one["title"] for one in triago("list", "--archived", "--json").json) == ["Copy", "Mine", "Original"]
    assert len(github.writes) == writes


def test_post_asks_at_a_terminal(decided, followed, triago, github):
    for answer, writes in ((b"n\n", 0), (b"y\n", 4)):
        keyboard, terminal = os.openpty()
        os.write(keyboard, answer)
        assert "Duplicate of #1" in triago.start("sync", "--post", stdin=terminal).communicate()[0]
        os.close(keyboard), os.close(terminal)
        assert len(github.writes) == writes


@pytest.mark.parametrize("reporter", [ME, "stranger"])
def test_a_members_edit_must_be_shown_before_a_report_counts(followed, triago, monkeypatch, reporter):
    issue = followed.file_issue("Crash", "First", by=reporter)
    card = synced(triago, "Crash")
    triago("assign", card, "default"), triago("edit", card, "--status", "ready"), triago("release", card)
    triago("claim", card)
    issue.edit(body="Second", by=MAINTAINER)
    triago("sync")
    assert "Second" in said(triago, card)[-1 if reporter == ME else -2][2]
    monkeypatch.setenv("HERMES_KANBAN_RUN_ID", str(triago.show(card)["runs"][-1]["id"]))
    monkeypatch.setenv("HERMES_KANBAN_TASK", card)
    refusal = triago("complete", card, "--summary", "Done", status=1).err
    assert ("Second" in refusal, "I have edited" in refusal) == (reporter == ME, reporter != ME)


def test_an_accepted_label_is_posted_after_the_work_has_landed(decided, followed, triago):
    triago("complete", decided["Vague"])
    followed[3].close()
    triago("sync", "--post", "--yes")
    assert (followed[3].labels, followed[3].comments) == (["bug"], [])


def test_an_answered_card_is_assessed_before_it_is_planned(model, followed, triago):
    from orchestrator.board.board import Board
    from orchestrator.home import Home
    from orchestrator.planning.attempts import due

    def is_due():
        with (board := Board.locate(Home.locate())).read() as store:
            return bool(list(due(board, store)))

    model.says(opinions(Vague={"verdict": "needs_information", "questions": ["Which version?"]}))
    issue = followed.file_issue("Vague")
    poll_as_a_daemon()
    card = cards(triago)["Vague"]["id"]
    triago("triage", "--accept", card), triago("release", card)
    # Half of the day's calls are used, which stops only the assessing of held cards.
    triago("config", "set", "kanban.daily_auto_calls", "2")
    issue.comment("Version 2"), triago("sync")
    assert not is_due()
    model.says(opinions())
    poll_as_a_daemon()
    assert (len(model.requests), is_due()) == (2, True)


def test_a_second_import_keeps_a_changed_field_that_is_text(triago):
    for priority in (1, 2, 2):
        triago("import", "-", "--format", "csv", stdin=f"id,title,priority\n7,Crash,{priority}\n".encode())
    assert [text[-11:] for *_, text in said(triago, cards(triago)["Crash"]["id"])] == ["priority: 1", "priority: 2"]
