"""A comment reaches the worker before its report is accepted, and a failed check goes back to an agent in its run."""

import json

import pytest

from tests.operations.test_checks import around_us
from tests.support.workers import COMPLETES, until

WORDS = "Do not touch index.js"


def outcomes(triago, task):
    return [run["outcome"] for run in triago.show(task)["runs"]]


def as_person(command):
    """For a script: the person acts at this moment of the run."""
    return f"env -u HERMES_KANBAN_TASK -u HERMES_KANBAN_RUN_ID -u HERMES_PROFILE triago {command}"


def comments(words=WORDS):
    return as_person(f"comment $HERMES_KANBAN_TASK '{words}'")


@pytest.fixture
def agent(triago, team, tmp_path, monkeypatch):
    """Gives `backend` a preset's lane, with a script in the program's place."""
    (program := tmp_path / "bin/claude").parent.mkdir()
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    triago("profile", "set", "backend", "--agent", "claude")

    def does(script):
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    return does


@pytest.mark.parametrize("report", [("complete", "--summary", "Done"), ("block", "Which file?")])
def test_a_report_is_refused_once_with_the_new_comments_of_the_task_and_its_root(triago, team, monkeypatch, report):
    root = triago.create("Root", "--assignee", "backend")
    task = triago.create("Part", "--assignee", "backend", "--part-of", root)
    assert triago("comment", task, "From before", "--json").json["arrives"] == {}
    run = triago("claim", task, "--json").json["run_id"]
    sent = triago("comment", root, WORDS, "--json").json
    assert (sent["delivered"], sent["arrives"]) == (False, {task: "next_report"})
    assert "next heartbeat or report" in triago("comment", task, "Use tabs").out
    assert not triago.show(root)["comments"][-1]["delivered"]

    for name, value in {"KANBAN_TASK": task, "KANBAN_RUN_ID": str(run), "PROFILE": "backend"}.items():
        monkeypatch.setenv(f"HERMES_{name}", value)
    triago("comment", task, "My own note")
    refusal = triago(*report, status=1).err
    assert [words in refusal for words in (WORDS, "Use tabs", "From before", "My own")] == [True, True, False, False]
    (delivery,) = triago.show(root)["comments"][-1]["deliveries"]
    assert (triago.status(task), delivery["run_id"], bool(delivery["shown_at"])) == ("running", run, True)
    assert "(delivered)" in triago("show", root).out
    triago(*report)
    assert outcomes(triago, task) == [{"complete": "completed", "block": "blocked"}[report[0]]]


def test_a_command_that_ignores_its_heartbeat_and_reports_once_runs_again_with_the_comment(triago, crew, tmp_path):
    brief, beat = tmp_path / "brief", tmp_path / "beat"
    crew.hire(f"cat > {brief}; test -e {beat} || {{ {comments()}; triago heartbeat > {beat}; }}; {COMPLETES}")
    task = crew.task("--max-retries", "1")
    crew.run()
    assert (WORDS in beat.read_text(), WORDS in brief.read_text()) == (True, False)
    crew.run()
    assert (outcomes(triago, task), WORDS in brief.read_text()) == (["new_comments", "completed"], True)


def test_a_person_who_has_the_workers_name_is_heard(triago, crew, agent, tmp_path):
    as_profile = comments().replace("-u HERMES_PROFILE ", "")
    agent(f"{as_profile}; {COMPLETES} 2> {tmp_path}/refusal || {COMPLETES}")
    task = crew.task()
    crew.run()
    assert f"backend: {WORDS}" in (tmp_path / "refusal").read_text()
    assert outcomes(triago, task) == ["completed"]


def test_an_agent_is_shown_a_comment_once_by_its_heartbeat(triago, crew, agent, tmp_path):
    agent(f"{comments()}; (triago heartbeat; triago heartbeat) > {tmp_path}/beats; {COMPLETES}")
    task = crew.task()
    crew.run()
    assert (outcomes(triago, task), (tmp_path / "beats").read_text().count(WORDS)) == (["completed"], 1)


def test_a_comment_during_the_check_holds_the_report(triago, crew, tmp_path):
    checking, commented = tmp_path / "checking", tmp_path / "commented"
    crew.hire(f"{COMPLETES} || triago complete --summary 'As you said'")
    task = crew.task("--check", f"touch {checking}; until test -e {commented}; do sleep 0.05; done")
    crew.dispatch(), until(checking.exists), triago("comment", task, WORDS), commented.touch()
    until(lambda: triago.status(task) == "done")
    assert [run["summary"] for run in triago.show(task)["runs"]] == ["As you said"]
    until(lambda: WORDS in triago("log", task).out)


def test_the_model_lane_is_asked_again_with_the_comment(triago, crew, serve):
    briefs, arrivals = [], []

    def answer(request):
        briefs.append(json.dumps(request))
        if len(briefs) == 1:
            arrivals.append(triago("comment", task, WORDS, "--json").json["arrives"])
        return json.dumps({"outcome": "done", "summary": "Written."})

    serve(answer), triago("profile", "set", "backend", "--agent", "model")
    task = crew.task("--max-retries", "1")
    crew.run(), crew.run()
    assert (outcomes(triago, task), arrivals) == (["new_comments", "completed"], [{task: "next_run"}])
    assert [WORDS in brief for brief in briefs] == [False, True]


def test_a_person_completes_a_task_whatever_its_worker_has_seen(triago, crew):
    crew.hire("sleep 300")
    task = crew.task()
    crew.dispatch(), triago("comment", task, WORDS), triago("complete", task), crew.dispatch()
    assert (triago.status(task), outcomes(triago, task)) == ("done", ["completed"])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_in_time", [True, False])
def test_hermess_own_completion_is_undone_if_it_missed_a_comment(triago, crew, tmp_path, is_in_time):
    completes = around_us().replace("ended_at = 1", "ended_at = unixepoch()") if is_in_time else around_us()
    crew.hire(f"grep -q '{WORDS}' || {comments()}; {completes}")
    task = crew.task("--max-retries", "1")
    crew.run(), crew.run(), crew.dispatch()
    assert (triago.status(task), outcomes(triago, task)) == ("done", ["new_comments"] * is_in_time + ["completed"])


@pytest.mark.sqlite_only
def test_a_report_that_waits_for_its_check_is_not_repeated_over_a_new_comment(triago, crew):
    crew.hire(around_us())
    task = crew.task("--check", "true")
    crew.run(), crew.dispatch("--max", "0"), triago("comment", task, WORDS)
    crew.run(), crew.run(), crew.run()
    assert outcomes(triago, task) == ["unchecked", "new_comments", "unchecked", "completed"]


def test_a_failed_check_goes_back_to_an_agent_that_mends_it_in_the_same_run(triago, crew, agent):
    agent(f"{COMPLETES} 2>&1 | grep -q 'no file named ok' && touch ok; {COMPLETES}")
    task = crew.task("--max-retries", "1", "--check", "test -e ok || { echo no file named ok; false; }")
    crew.run()
    assert outcomes(triago, task) == ["completed"]


@pytest.mark.parametrize(("reports", "checks"), [(1, 1), (5, 3)])
def test_a_check_that_stays_failed_costs_one_failure_and_three_tries_at_most(triago, crew, agent, reports, checks):
    agent("; ".join([COMPLETES] * reports))
    task = crew.task("--check", "echo $((6 * 7)) is wrong; false")
    crew.run(), crew.dispatch("--max", "0")
    shown = triago.show(task)
    (run,) = shown["runs"]
    assert (run["outcome"], run["summary"], "42 is wrong" in run["error"]) == ("check_failed", "done", True)
    assert (shown["task"]["status"], json.dumps(shown["events"]).count('"check_ran"')) == ("ready", checks)
