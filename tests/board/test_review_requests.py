"""Tasks that a newer Hermes's worker puts in `review`."""

import json

import pytest

from orchestrator.home import Home
from orchestrator.notify.notifier import Notifier
from tests.support.git import files_on
from tests.support.inbox import receiving
from tests.support.newer_hermes import add_event, request_review
from tests.support.workers import is_alive, until


@pytest.fixture
def task(triago, team):
    task_id = triago.create("Add the export", "--assignee", "backend")
    triago("claim", task_id)
    request_review(triago, task_id, "The export is in api.py.\nIt streams.", "reviewer")
    return task_id


def test_status_the_inbox_and_show_say_that_it_needs_a_person(triago, task, api):
    assert f"triago show {task}" in triago("status").out
    assert "The export is in api.py." in json.dumps(api.get("/inbox"))
    shown = triago("show", task).out
    assert "awaiting review" in shown
    assert f"triago request-changes {task}" in " ".join(shown.split())


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_subscriber_is_told_once_unless_it_has_been_answered(triago, task, is_answered):
    with receiving() as inbox:
        triago("notify-subscribe", task, "--platform", "webhook", "--chat-id", inbox.url)
        if is_answered:
            triago("request-changes", task, "Add a header")
        for _ in range(2):
            notifier = Notifier(Home.locate())
            notifier.look(), notifier.wait(60)
        told = [message.splitlines()[:2] for message in inbox.messages]
    assert told == ([] if is_answered else [[f"? {task} awaits review: Add the export", "The export is in api.py."]])


def test_changes_go_to_the_implementer_and_not_the_reviewer(triago, task):
    triago("request-changes", task, "Add a header")
    assert (triago.status(task), triago.task(task)["assignee"]) == ("ready", "backend")
    assert "Add a header" in triago("context", task).out


def test_a_person_may_give_the_changes_to_someone_else(triago, task):
    triago("assign", task, "frontend"), triago("request-changes", task, "Add a header")
    assert triago.task(task)["assignee"] == "frontend"


def test_a_brief_has_the_words_of_hermess_reviewer_until_they_are_dealt_with(triago, task):
    triago.sql("UPDATE tasks SET status = 'ready'")
    add_event(triago, task, "changes_requested", {"reason": "Quote the commas", "implementer": "backend"})
    assert "Quote the commas" in triago("context", task).out
    triago("claim", task), request_review(triago, task, "Quoted.")
    assert "Quote the commas" not in triago("context", task).out


def test_accepting_it_hands_on_the_workers_summary(triago, task):
    later = triago.create("Document it", "--parent", task, "--assignee", "writer")
    triago("complete", task, "--summary", "Looks right")
    assert triago.status(later) == "ready"
    assert "It streams.\n\nLooks right" in triago("context", later).out


def test_accepting_it_runs_its_check(triago, task):
    triago("edit", task, "--check", "echo not yet; false")
    assert "not yet" in triago("complete", task, status=1).err
    assert triago.status(task) == "review"


@pytest.mark.sqlite_only
def test_its_worker_may_finish_and_its_work_is_committed(triago, crew, repository, tmp_path):
    crew.hire(f"echo x > out.txt; touch {tmp_path}/wrote; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    task = crew.task("--workspace", f"worktree:{repository}")
    crew.dispatch()
    until((tmp_path / "wrote").exists)
    (pid,) = crew.pids()
    request_review(triago, task, "Made it.")
    crew.dispatch()
    (tmp_path / "go").touch()
    until(lambda: not is_alive(pid))
    report = crew.dispatch()
    assert (report["crashed"], report["spawned"], triago.events(task, "terminal_worker_reaped")) == ([], [], [])
    assert [run["outcome"] for run in triago.show(task)["runs"]] == ["review_requested"]
    assert (triago.status(task), files_on(repository, task)["out.txt"]) == ("review", "x")
