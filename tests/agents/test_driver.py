"""The driver of a run, with a stand-in for Claude Code's streamed input, and what it decides for an ACP agent."""

import sys
from dataclasses import astuple
from pathlib import Path

import pytest

from orchestrator.agents.programs import Job
from orchestrator.home import Home
from orchestrator.runs.lanes import lane_of
from tests.support.workers import is_listening, until

WORDS = "Do not touch index.js"
# It ends a turn with words, unless its brief says to wait for a comment. It reports what that comment said.
STREAMING = f"""#!{sys.executable} -IS
import json, signal, subprocess, sys, time
def say(**record):
    print(json.dumps(dict(session_id="talk", **record)), flush=True)
def stop(*_):
    time.sleep(0.2)
    say(type="result", usage=dict(output_tokens=7))
    sys.exit(143)
signal.signal(signal.SIGTERM, stop)
for line in sys.stdin:
    say(**json.loads(line))
    if "Wait for a comment" not in line:
        if "{WORDS}" in line:
            subprocess.run(["triago", "complete", "--summary", "Left it"]).returncode and subprocess.run(
                ["triago", "complete", "--summary", "Left it"])
        say(type="result", usage=dict(output_tokens=10))
"""


@pytest.fixture
def streaming(triago, team, tmp_path, monkeypatch):
    (program := tmp_path / "bin/claude").parent.mkdir()
    program.write_text(STREAMING)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    triago("profile", "set", "backend", "--agent", "claude")


def test_a_comment_over_rest_is_delivered_at_once(triago, crew, streaming, board, api):
    task = crew.task(title="Wait for a comment")
    crew.dispatch(), until(lambda: is_listening(board, task))
    assert not list(board.home.root.rglob("handover"))
    answer = api.post(f"/tasks/{task}/comments", {"body": WORDS})
    assert (answer["delivered"], answer["arrives"]) == (True, {task: "now"})
    crew.run()
    shown = triago.show(task)
    assert (shown["latest_summary"], bool(shown["comments"][0]["deliveries"][0]["shown_at"])) == ("Left it", True)


def test_a_silent_agent_is_asked_twice_and_then_blocked(triago, crew, streaming):
    task = crew.task()
    crew.run(), crew.dispatch()
    assert (triago.status(task), triago.show(task)["usage"][0]["output_tokens"]) == ("blocked", 30)
    assert triago("log", task).out.count(f"< Task {task} is still open") == 2


def test_a_stopped_agent_is_asked_nothing_and_its_last_use_is_counted(triago, crew, streaming, board):
    task = crew.task(title="Wait for a comment")
    crew.dispatch(), until(lambda: is_listening(board, task) and triago("comment", task, "Wait for a comment"))
    until(lambda: triago.show(task)["comments"][0]["deliveries"][0]["shown_at"])
    triago("stop", task)
    shown = triago.show(task)
    assert (shown["runs"][0]["outcome"], shown["usage"][0]["output_tokens"]) == ("stopped", 7)
    assert "is still open" not in triago("log", task).out


def test_an_acp_command_keeps_its_case_and_an_empty_one_is_refused(triago, team):
    triago("profile", "set", "backend", "--agent", "acp:Goose 'Two Words'")
    assert "acp:Goose 'Two Words'" in triago("profile", "show", "backend").out
    assert lane_of(Home.locate(), "backend").problem.code == "not_installed"
    assert "is empty" in triago("profile", "set", "backend", "--agent", "acp:", status=2).err
    assert "Choose from" in triago("profile", "set", "backend", "--agent", "goose", status=2).err


@pytest.mark.slow
def test_what_an_acp_agent_may_do_outside_a_sandbox(tmp_path):
    from orchestrator.agents.protocols.acp import is_allowed

    (tmp_path / "link").symlink_to("/etc")
    job = Job([], "t_1", 1, "backend", tmp_path, Path(), [], {}, {}, 60, checks=["pytest -q && ruff check"])
    commands = {"pytest -q a/b.py": True, "pytest -q && ruff check": True, "pytest": False, "pytest -q; rm x": False}
    commands |= {"pytest -q $(rm x)": False, "pytest -q > x": False, "pytest -q\nrm x": False, "kanban_x": False}
    assert {one: is_allowed({"kind": "execute", "title": one}, job) for one in commands} == commands
    paths = {"a/b.py": True, "../b.py": False, "link/x": False, ".git/config": False, ".gemini/settings.json": False}
    assert {one: is_allowed({"kind": "edit", "locations": [{"path": one}]}, job) for one in paths} == paths
    titles = {"kanban_complete (kanban MCP Server)": True, "mcp__kanban__kanban_block": True, "send_mail": False}
    assert {one: is_allowed({"kind": "other", "title": one}, job) for one in titles} == titles
    assert not is_allowed({"kind": "fetch", "title": "kanban_x"}, job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "fresh", "output", "whole"),
    [("any", 500, 25, 525), ("OpenCode", 100, 20, 525), ("gemini-cli", 500, 20, 520)],
)
def test_each_way_of_counting_an_acp_agents_tokens_gives_the_same_use(agent, fresh, output, whole):
    from orchestrator.agents.protocols.acp import usage_of

    given = {"inputTokens": fresh, "outputTokens": output, "totalTokens": whole}
    assert astuple(usage_of(given | {"cachedReadTokens": 400, "thoughtTokens": 5}, agent)) == (100, 400, 25, None)
