"""The real Claude Code, Codex and OpenCode as workers, reporting through `triago mcp` for a scripted model."""

import json
import os

import pytest

from tests.support.agent_model import agent_model
from tests.support.real_agents import assert_completes, first_subtask, isolate

pytestmark = pytest.mark.agents

COMPLETE = {
    "claude": "mcp__kanban__kanban_complete",
    "codex": "mcp__kanban.kanban_complete",
    "opencode": "kanban_kanban_complete",
}
CODEX_CONFIG = """
model = "scripted"
model_provider = "loopback"

[model_providers.loopback]
name = "Loopback"
base_url = "{url}"
env_key = "SCRIPTED_KEY"
"""


@pytest.fixture
def llm(team, tmp_path, monkeypatch):
    """The model of all three. Their keys are only in the profile's .env."""
    user = isolate(monkeypatch, tmp_path / "user")
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    with agent_model() as model:
        url = f"{model.origin}/v1"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": url, "apiKey": "{env:SCRIPTED_KEY}"},
            "models": {"scripted": {}, "chosen": {}},
        }
        opencode = {"model": "loopback/scripted", "provider": {"loopback": provider}}
        dotenv = f"ANTHROPIC_BASE_URL={model.origin}\nANTHROPIC_API_KEY=scripted-key\nSCRIPTED_KEY=scripted-key\n"
        for path, text in {
            team / "profiles/backend/.env": dotenv,
            user / ".codex/config.toml": CODEX_CONFIG.format(url=url),
            user / ".config/opencode/opencode.json": json.dumps(opencode),
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        yield model


@pytest.mark.parametrize("agent", COMPLETE)
def test_it_completes_a_subtask_with_the_tasks_model(triago, llm, crew, serve, agent):
    task = first_subtask(triago, serve)
    triago("profile", "set", "backend", "--agent", agent)
    chosen = "loopback/chosen" if agent == "opencode" else "chosen"
    triago.sql("UPDATE tasks SET model_override = ? WHERE id = ?", chosen, task)
    assert_completes(triago, crew, llm, task, COMPLETE[agent])
    assert llm.turns[0]["model"] == "chosen"


@pytest.mark.parametrize(
    ("agent_args", "made"), [("", {"written"}), ("--allowedTools 'Bash(git init *)'", {"written", "repository"})]
)
def test_claude_edits_its_workspace_and_needs_leave_for_commands(triago, llm, crew, serve, tmp_path, agent_args, made):
    task, workspace = first_subtask(triago, serve), tmp_path / "workspace"
    workspace.mkdir()
    triago.sql("UPDATE tasks SET workspace_kind = 'dir', workspace_path = ? WHERE id = ?", str(workspace), task)
    triago("profile", "set", "backend", "--agent", "claude", f"--agent-args={agent_args}")
    llm.calls += [
        ("Write", {"file_path": str(workspace / "written"), "content": "text"}),
        ("Write", {"file_path": str(tmp_path / "outside"), "content": "text"}),
        ("Bash", {"command": "git init repository"}),
    ]
    assert_completes(triago, crew, llm, task, COMPLETE["claude"])
    assert {path.name for path in workspace.iterdir()} == made
    assert not (tmp_path / "outside").exists()
