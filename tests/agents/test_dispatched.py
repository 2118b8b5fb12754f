"""The real programs under the dispatcher, on a scripted model: cost, a usage limit, and a resumed conversation."""

import json
import os
import re
import subprocess
import sys

import pytest

from orchestrator.agents.programs import reader_for
from tests.agents.test_real_programs import CLAUDE, CODEX, FOUR, SHELL, THREE
from tests.runs.test_brief import repeated
from tests.support.agent_model import COMPLETE, HttpError, Tokens, agent_model, point_agents_at
from tests.support.real_agents import isolate
from tests.support.workers import until


@pytest.fixture
def llm(name, triago, team, crew, tmp_path, monkeypatch):
    user = isolate(monkeypatch, tmp_path / "user")
    if name == "hermes":
        monkeypatch.setenv("HERMES_BIN", os.environ["HERMES_UNDER_TEST"])
    else:
        monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    with agent_model() as model:
        model.tokens = Tokens(input=1000, cached=4000, output=200)
        settings = {"provider": "custom", "default": "scripted", "base_url": f"{model.origin}/v1", "api_key": "key"}
        (team / "profiles/backend/config.yaml").write_text(json.dumps({"model": settings}))
        variables = point_agents_at(model, user)
        (team / "profiles/backend/.env").write_text("".join(f"{key}={value}\n" for key, value in variables.items()))
        triago("profile", "set", "backend", "--agent", name)
        yield model


def completes(name, summary):
    return COMPLETE.get(name, "kanban_complete"), {"summary": summary}


def ended_runs(triago, task_id):
    shown = triago.show(task_id)
    return [run["outcome"] for run in shown["runs"] if run["outcome"]]


@pytest.mark.parametrize("name", FOUR)
def test_a_request_for_changes_resumes_the_conversation_and_each_run_is_counted_once(triago, crew, llm, name):
    task_id = crew.task()
    llm.calls.append(completes(name, "Painted it vermilion."))
    crew.run(), crew.dispatch()
    triago("request-changes", task_id, "Make it ultramarine")
    first_turns, llm.turns[:] = len(llm.turns), []
    llm.calls.append(completes(name, "Repainted."))
    crew.run(), crew.dispatch()
    assert ended_runs(triago, task_id) == ["completed"] * 2, triago("log", task_id).out
    assert "Make it ultramarine" in json.dumps(llm.turns[0])
    texts = map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', json.dumps(llm.turns[0])))
    (resumed,) = [text for text in texts if "earlier in this conversation" in text]
    assert repeated(resumed) == [], resumed
    assert "kanban_complete" in json.dumps(llm.turns[0].get("input") or llm.turns[0]["messages"][1:])
    first, second = triago.show(task_id)["usage"]
    assert first["conversation"] == second["conversation"] is not None
    assert (first["output_tokens"], second["output_tokens"]) == (200 * first_turns, 200 * len(llm.turns))
    assert (name == "claude") <= bool(first["usd"] and first["usd"] == second["usd"])
    assert '{"type"' not in triago("log", task_id).out


@pytest.mark.parametrize("name", [CODEX])
@pytest.mark.parametrize("is_exec", [False, True])
def test_codexs_subagents_are_counted_once(triago, crew, llm, name, is_exec):
    def spawn():
        return next(tool for tool in llm.first_tools if str(tool).endswith("spawn_agent")), {"message": "Help"}

    if is_exec:
        triago("profile", "set", "backend", "--agent-args=--color never")
    task_id, turns = crew.task(), []
    for again in (True, False):
        # The subagent takes one of the two pauses. A report from either thread ends the task.
        llm.calls[:] = [spawn, *(("exec_command", {"cmd": f"sleep {n}"}) for n in (2, 2)), completes(name, "Done.")]
        crew.run(), crew.dispatch()
        turns.append(len(llm.turns) - sum(turns))
        if again:
            triago("request-changes", task_id, "Once more")
    assert [run["output_tokens"] for run in triago.show(task_id)["usage"]] == [200 * count for count in turns]
    if not is_exec:
        # A budget needs them while the run goes on, when only the output is read.
        (reader := reader_for(name)).feed(triago("log", task_id, "--raw").out.encode())
        assert reader.result(0).usage.output_tokens == 200 * sum(turns)


@pytest.mark.parametrize("name", FOUR)
def test_spent_credit_pauses_the_profile(triago, llm, name, team):
    message = "Your credit balance is too low to access the API."
    llm.error = HttpError(402 if name == "hermes" else 400, {"type": "insufficient_quota", "message": message})
    task_id = triago.create("A task", "--assignee", "backend", "--max-retries", "1")
    until(lambda: triago("dispatch") and ended_runs(triago, task_id), 120)
    assert (triago.status(task_id), ended_runs(triago, task_id)) == ("ready", ["rate_limited"])
    assert "credit balance is too low" in " ".join(triago("status").out.lower().split())


@pytest.mark.parametrize("name", FOUR)
def test_a_usage_limit_pauses_the_profile(triago, llm, name):
    limit = {"type": "usage_limit_reached", "message": "Usage limit reached. Try again in 3 hours."}
    llm.error = HttpError(429, limit, {"x-should-retry": "false", "retry-after": "1"})
    task_id = triago.create("A task", "--assignee", "backend", "--max-retries", "1")
    until(lambda: triago("dispatch") and ended_runs(triago, task_id), 180)
    assert (triago.status(task_id), ended_runs(triago, task_id)) == ("ready", ["rate_limited"])
    assert "the profile backend is paused" in triago.show(task_id)["not_running"]


@pytest.mark.parametrize("name", THREE)
def test_an_agent_can_run_the_projects_check(triago, llm, crew, repository, monkeypatch, name):
    monkeypatch.chdir(repository)
    setup = "mkdir -p .venv/bin; echo 'echo $((6 * 7)) passed' > .venv/bin/unit; chmod +x .venv/bin/unit"
    triago("project", "--setup", setup, "--check", "unit")
    task_id = crew.task()
    tool, argument = SHELL[name]
    llm.calls += [(tool, {argument: "unit"}), completes(name, "Checked.")]
    crew.run()
    assert triago.status(task_id) == "done"
    assert "| 42 passed" in triago("log", task_id).out


@pytest.mark.parametrize("name", [CODEX])
def test_codex_manages_the_board_unattended_but_asks_before_it_stops_a_task(triago, llm, home, name):
    task_id = triago.create("Count the florins")
    server = [sys.executable, "-P", "-m", "orchestrator", "mcp"]
    subprocess.run([name, "mcp", "add", "triago", "--env", f"HERMES_HOME={home}", "--", *server], check=True)
    calls = {"list": {}, "comment": {"task_id": task_id, "body": "Seen"}, "stop": {"task_id": task_id}}
    llm.calls += [(f"mcp__triago.kanban_{tool}", arguments) for tool, arguments in calls.items()]
    command = [name, "exec", "--skip-git-repo-check", "-c", "mcp_servers.triago.required=true", "Look at the board"]
    subprocess.run(command, env=os.environ | {"SCRIPTED_KEY": "key"}, stdin=subprocess.DEVNULL, check=True)
    assert "Count the florins" in json.dumps(llm.turns[1])
    assert [comment["body"] for comment in triago.show(task_id)["comments"]] == ["Seen"]
    assert triago.events(task_id, "held") == []


@pytest.mark.parametrize("name", [CLAUDE])
def test_claude_reports_with_commands_where_an_administrator_manages_its_mcp_servers(triago, llm, crew, tmp_path, name):
    (managed := tmp_path / "etc/claude-code/managed-mcp.json").parent.mkdir(parents=True)
    managed.write_text('{"mcpServers": {}}')
    task_id = crew.task()
    llm.calls.append(("Bash", {"command": f"triago complete {task_id} --summary Done"}))
    # Only the dispatcher and its worker see the file, in a mount namespace of their own.
    script = f'mount -t overlay overlay -o lowerdir={tmp_path}/etc:/etc /etc && exec "$@"'
    dispatch = [sys.executable, "-P", "-m", "orchestrator", "dispatch"]
    subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *dispatch], check=True)
    crew.run("--max", "0")
    assert triago.status(task_id) == "done", triago("log", task_id).out
    assert f"triago complete {task_id}" in json.dumps(llm.turns[0])
    assert "kanban_complete" not in json.dumps(llm.turns[0])
