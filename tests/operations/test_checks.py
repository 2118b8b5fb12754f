"""Done means checked."""

import json
import shlex
import sys

import pytest

from tests.support.workers import COMPLETES, until

# Completes as a Hermes worker does: in the core tables, without going through Triago.
AROUND_US = """
import apsw, os, sys
db, task = apsw.Connection(os.environ["HERMES_KANBAN_DB"]), os.environ["HERMES_KANBAN_TASK"]
db.set_busy_timeout(9000)
with db:
    db.execute("UPDATE task_runs SET outcome = 'completed', ended_at = 1, summary = 'Theirs', metadata = ? "
               "WHERE id = ?", (sys.argv[1], os.environ["HERMES_KANBAN_RUN_ID"]))
    db.execute("UPDATE tasks SET status = 'done', current_run_id = NULL, consecutive_failures = 0 "
               "WHERE id = ?", (task,))
    db.execute("UPDATE tasks SET status = 'ready' WHERE title = 'Later'")
    if "session" in sys.argv[1]:
        db.execute("INSERT OR IGNORE INTO tasks (id, title, status, created_at, session_id) "
                   "VALUES ('t_gap', 'Gap', 'ready', 1, 's')")
"""


def around_us(metadata="{}"):
    return shlex.join([sys.executable, "-c", AROUND_US, metadata])


def test_a_failed_checks_output_goes_into_the_next_attempt(triago, crew, home):
    (home / "profiles/backend/.env").write_text("DB_TOKEN=very-secret-value\n")
    crew.hire(f"grep -q 'no file named ok' && touch ok; {COMPLETES}")
    task = crew.task("--check", 'test -e ok || { echo "no file named" ok $DB_TOKEN; exit 3; }')
    later = triago.create("Later", "--parent", task)
    crew.run()
    assert (triago.status(task), triago.status(later)) == ("ready", "todo")
    assert "very-secret-value" not in triago("show", task, "--json").out
    crew.run()
    assert [run["outcome"] for run in triago.show(task)["runs"]] == ["check_failed", "completed"]
    assert triago.status(later) == "ready"


@pytest.mark.parametrize(
    "script", [COMPLETES, pytest.param(around_us(), marks=pytest.mark.sqlite_only)], ids=["ours", "Hermes's"]
)
def test_a_check_that_keeps_failing_meets_the_retry_limit(triago, crew, script):
    crew.hire(script)
    task = crew.task("--check", "false", "--max-retries", "2")
    later = crew.task("--parent", task, title="Later")
    until(lambda: crew.run() and triago.status(task) == "blocked")
    assert (len(triago.events(task, "check_failed")), triago.show(later)["runs"]) == (2, [])


@pytest.mark.sqlite_only
def test_a_completion_that_went_around_us_is_checked_and_kept(triago, crew):
    crew.hire(around_us())
    task = crew.task("--check", "true")
    crew.run(), crew.run(), crew.run()
    assert (triago.status(task), triago.show(task)["latest_summary"]) == ("done", "Theirs")
    assert len(triago.events(task, "check_passed")) == 1


def test_by_hand_a_failed_check_refuses_and_only_a_person_can_skip_or_set_one(triago, tmp_path, monkeypatch):
    task = triago.create(
        "x", "--check", "echo broken; sleep 60", "--max-runtime", "1", "--workspace", f"dir:{tmp_path}"
    )
    assert "did not end within 1 s.\nbroken" in triago("complete", task, status=1).err
    with monkeypatch.context() as worker:
        worker.setenv("HERMES_KANBAN_TASK", task)
        for words in (
            ["complete", "--skip-check"],
            ["edit", task, "--check", ""],
            ["create", "y", "--check", "rm x"],
            ["unlink", task, task],
        ):
            assert "Only a person" in triago(*words, status=1).err
    triago("complete", task, "--skip-check")


def test_a_roots_check_is_not_inherited_and_runs_last(triago, model, tmp_path):
    outcome = triago("plan", "x", "--check", "echo ran >> log", "--workspace", f"dir:{tmp_path}", "--json").json
    triago("complete", outcome["task_id"], status=1)
    triago("complete", *outcome["child_ids"])
    assert not (tmp_path / "log").exists()
    triago("complete", outcome["task_id"])
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize(
    "script",
    [
        f"{COMPLETES} --verdict fail",
        f"{COMPLETES} --metadata '{{\"approved\": false}}'",
        pytest.param(around_us('{"verdict": "FAIL"}'), marks=pytest.mark.sqlite_only),
    ],
)
def test_a_failing_verdict_holds_dependants(triago, crew, script):
    crew.hire(script)
    review = crew.task()
    later = crew.task("--parent", review, title="Later")
    until(lambda: crew.run() and triago.status(review) == "blocked")
    assert (triago.status(later), "review failed" in triago.show(later)["not_running"]) == ("todo", True)


def test_review_required_shows_as_awaiting_review(triago):
    task = triago.create()
    triago("block", task, "review-required: see the diff")
    assert all("awaiting review" in triago(*words).out for words in (["list"], ["show", task]))


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_tasks_that_hermes_adds_as_a_judge_become_subtasks(triago, crew, model):
    outcome = triago("plan", "x", "--json").json
    triago("complete", *outcome["child_ids"])
    crew.hire(around_us('{"worker_session_id": "s"}'), "default")
    crew.run(), crew.run()
    assert (triago.status(outcome["task_id"]), triago.show(outcome["task_id"])["subtasks"][-1]) == ("todo", "t_gap")


@pytest.mark.one_quick_case
def test_a_paused_dispatcher_still_takes_back_an_unchecked_completion(triago, crew, home):
    crew.hire(around_us())
    task = crew.task("--check", "false")
    crew.run()
    (home / "config.yaml").write_text("[")
    crew.dispatch(status=1)
    assert triago.status(task) == "ready"


@pytest.mark.sqlite_only
def test_an_unclear_verdict_that_went_round_triago_blocks_the_review(triago, crew):
    crew.hire(around_us('{"verdict": "acceptance criteria not met"}'))
    review = crew.task()
    later = crew.task("--parent", review, title="Later")
    until(lambda: crew.run() and triago.status(review) == "blocked")
    assert (triago.status(later), "neither pass nor fail" in triago.show(review)["not_running"]) == ("todo", True)


def test_show_gives_the_phase_of_a_run(triago, crew, tmp_path):
    crew.hire(f"triago show $HERMES_KANBAN_TASK --json > {tmp_path}/working; triago complete")
    task = crew.task("--check", f"until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    crew.dispatch()
    until(lambda: triago.show(task)["phase"] == "check")
    (tmp_path / "go").touch()
    until(lambda: triago.status(task) == "done")
    assert (json.loads((tmp_path / "working").read_text())["phase"], triago.show(task)["phase"]) == ("execute", None)
