"""The real Hermes Agent as our dispatcher's worker, and as its rival."""

import os
import signal
import subprocess

import pytest

from orchestrator.agents.hermes_installation import connect
from orchestrator.home import Home
from orchestrator.locks import locked
from tests.support.agent_model import agent_model
from tests.support.git import files_on
from tests.support.newer_hermes import add_columns
from tests.support.real_agents import assert_completes, first_subtask, isolate
from tests.support.workers import COMPLETES, until

pytestmark = pytest.mark.hermes

SKILL = "---\nname: ledgers\ndescription: How we keep ledgers.\n---\nRound every sum to whole florins.\n"


@pytest.fixture(autouse=True)
def user(crew, tmp_path, monkeypatch):
    folder = isolate(monkeypatch, tmp_path / "user")
    monkeypatch.setenv("HERMES_BIN", os.environ["HERMES_UNDER_TEST"])
    return folder


@pytest.fixture
def llm(team):
    with agent_model() as model:
        (team / "profiles/backend/config.yaml").write_text(
            f"model:\n  provider: custom\n  default: scripted\n  base_url: {model.origin}/v1\n  api_key: scripted-key\n"
        )
        yield model


def test_hermes_completes_a_subtask_and_knows_the_roots_request(triago, llm, crew, serve):
    task = first_subtask(triago, serve)
    assert_completes(triago, crew, llm, task, "kanban_complete")
    assert llm.turns[0]["model"] == "scripted"


def test_hermes_takes_the_tasks_model_and_skills(triago, llm, crew, serve, team):
    skill = team / "profiles/backend/skills/ledgers"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text(SKILL)
    task = first_subtask(triago, serve)
    triago.sql("""UPDATE tasks SET model_override = 'chosen', skills = '["ledgers"]' WHERE id = ?""", task)
    assert_completes(triago, crew, llm, task, "kanban_complete")
    assert llm.turns[0]["model"] == "chosen"
    assert "whole florins" in llm.turns[0]["messages"][0]["content"]


def test_hermes_takes_the_models_provider_and_the_card_says_that_it_cannot_take_an_effort(triago, llm, crew, team):
    with agent_model() as other:
        with (team / "profiles/backend/config.yaml").open("a") as config:
            config.write(f"providers:\n  other:\n    base_url: {other.origin}/v1\n    api_key: other-key\n")
        task = crew.task("--model", "chosen")
        add_columns(triago)
        triago.sql("UPDATE tasks SET provider_override = 'other', reasoning_effort = 'high'")
        other.calls.append(("kanban_complete", {"summary": "Done."}))
        crew.run()
        assert (triago.status(task), other.turns[0]["model"], llm.turns) == ("done", "chosen", [])
    assert "too old to take the reasoning effort" in triago("show", task).out


def test_hermess_completion_still_goes_through_the_check(triago, llm, crew):
    task = crew.task("--check", "echo not yet; false", "--max-retries", "1")
    later = crew.task("--parent", task)
    llm.calls.append(("kanban_complete", {"summary": "Done, I think."}))
    crew.run(), crew.run()
    assert (triago.status(task), triago.status(later)) == ("blocked", "todo")
    assert "not yet" in triago.show(task)["runs"][-1]["error"]


@pytest.mark.parametrize("is_attached", [True, False])
def test_hermes_does_not_complete_a_task_before_it_has_seen_a_new_comment(triago, llm, crew, is_attached):
    if is_attached:
        triago("attach")
    task = crew.task("--max-retries", "1")
    too_soon, in_time = (("kanban_complete", {"summary": summary}) for summary in ("Too soon.", "Left it."))
    llm.calls += [lambda: triago("comment", task, "Do not touch index.js") and too_soon, *[in_time] * is_attached]
    crew.run()
    if not is_attached:
        llm.calls.append(in_time)
        crew.run()
    outcomes = [run["outcome"] for run in triago.show(task)["runs"]]
    assert outcomes == ["new_comments"] * (not is_attached) + ["completed"], triago("log", task).out
    assert (triago.show(task)["latest_summary"], "index.js" in str(llm.turns[-1])) == ("Left it.", True)


def test_the_check_finds_what_hermes_made_in_its_scratch_folder(triago, llm, crew):
    task = crew.task("--check", "test -f out.txt", "--max-retries", "1")
    llm.calls += [("terminal", {"command": "touch out.txt"}), ("kanban_complete", {"summary": "Made it."})]
    crew.run(), crew.run()
    assert (triago.status(task), len(triago.events(task, "check_passed"))) == ("done", 1)


def test_what_hermes_makes_in_a_worktree_is_on_the_branch(triago, llm, crew, repository):
    task = crew.task("--workspace", f"worktree:{repository}")
    llm.calls += [("terminal", {"command": "echo x > out.txt"}), ("kanban_complete", {"summary": "Made it."})]
    crew.run(), crew.run()
    assert (triago.status(task), files_on(repository, task)["out.txt"]) == ("done", "x")


def test_a_task_that_hermes_adds_as_a_judge_is_waited_for(triago, llm, crew, serve):
    root = triago.show(first_subtask(triago, serve))["root"]
    triago("assign", root, "backend")
    triago("complete", *triago.show(root)["subtasks"])
    llm.calls += [("kanban_create", {"title": "Gap", "assignee": "writer"}), ("kanban_complete", {"summary": "A gap."})]
    crew.run(), crew.dispatch("--max", "0")
    assert "judge the whole" in llm.turns[0]["messages"][0]["content"]
    assert (triago.status(root), triago.task(triago.show(root)["subtasks"][-1])["title"]) == ("todo", "Gap")


def test_work_is_left_alone_while_a_gateway_runs(triago, crew, board, team, user):
    crew.hire(COMPLETES)
    # The gateway ticks once, which promotes this task, and then sleeps. Any later run would be ours.
    (team / "config.yaml").write_text("kanban:\n  dispatch_interval_seconds: 3600\n")
    triago.sql("UPDATE tasks SET status = 'todo' WHERE id = ?", triago.create("Nobody's"))
    command = [os.environ["HERMES_UNDER_TEST"], "gateway", "run"]
    gateway = subprocess.Popen(command, cwd=user, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        until(lambda: triago.sql("SELECT status FROM tasks") == [("ready",)])
        with locked(board.tick_lock, wait=60) as tick_ended:
            assert tick_ended
        task = crew.task()
        assert crew.started() == []
        assert "Hermes gateway" in triago("show", task).out
    finally:
        os.killpg(gateway.pid, signal.SIGKILL)
        gateway.wait()
    crew.run()
    assert triago.status(task) == "done"


@pytest.mark.hosts
def test_on_postgresql_hermes_reports_through_our_mcp_server(triago, llm, crew, serve, team):
    task = first_subtask(triago, serve)
    assert "--connect-hermes" in " ".join(crew.dispatch()["notices"])
    connect(Home.locate().roster.folder("backend"))
    assert_completes(triago, crew, llm, task, "mcp__triago__kanban_complete")
    assert "kanban_complete" not in llm.first_tools
    assert not (team / "kanban.db").exists()
