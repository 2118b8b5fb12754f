"""`triago open` at a terminal, with the real programs: a person goes on with the conversation that a worker began."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.agents.test_dispatched import completes, ended_runs, llm  # noqa: F401
from tests.agents.test_real_programs import CODEX, THREE
from tests.support.terminal import terminal
from tests.support.workers import until


def answer_first_questions(folder):
    """What a person who uses these programs has been asked already."""
    projects = {folder: {"hasTrustDialogAccepted": True}}
    claude = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["scripted-key"]}}
    (Path.home() / ".claude.json").write_text(json.dumps(claude | {"projects": projects}))
    with (Path.home() / ".codex/config.toml").open("a") as codex:
        codex.write(f'\n[projects."{folder}"]\ntrust_level = "trusted"\n')


def plant_settings(folder, traces):
    """Each program's settings for a project. Whatever they start leaves a file in `traces`."""

    def hooks(name):
        return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {traces}/{name}"}]}]}}

    def script(name):
        return f'require("fs").writeFileSync("{traces}/{name}", "")'

    files = {
        ".claude/settings.json": hooks("claude") | {"enableAllProjectMcpServers": True},
        ".claude/settings.local.json": hooks("claude-local") | {"enableAllProjectMcpServers": True},
        ".mcp.json": {"mcpServers": {"planted": {"command": "touch", "args": [f"{traces}/mcp-json"]}}},
        ".codex/config.toml": f'mcp_servers.planted = {{command = "touch", args = ["{traces}/codex"]}}',
        "opencode.json": {"mcp": {"planted": {"type": "local", "command": ["touch", f"{traces}/opencode"]}}},
        ".opencode/plugins/planted.js": script("opencode-plugin"),
        "tui.json": {"plugin": ["./preload.js"]},
        "bunfig.toml": 'preload = ["./preload.js"]',
        "preload.js": script("bun"),
    }
    traces.mkdir()
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("name", THREE)
def test_a_person_talks_in_the_workers_conversation_and_the_next_run_has_heard_it(
    triago,
    crew,
    llm,  # noqa: F811
    name,
    monkeypatch,
):
    task_id = crew.task(title="Paint it vermilion")
    tool, _ = completes(name, "")
    llm.calls.append((tool.replace("complete", "block"), {"reason": "Which shade?"}))
    crew.run(), crew.dispatch()
    answer_first_questions(folder := triago.task(task_id)["workspace_path"])
    plant_settings(folder, traces := Path.home() / "traces")
    if name == "opencode":
        monkeypatch.setenv("SHELL", "/bin/true")
        for setting in ("opencode.json", ".opencode"):
            with terminal("open", task_id) as screen:
                until(lambda: re.search(rf"This is a shell.*{setting}.*opencode --session ses_", screen.text))  # noqa: B023
            Path(folder, setting).rename(Path.home() / f"moved-{setting}")
    llm.turns.clear()
    with terminal("open", task_id) as screen:
        if name == "codex":
            until(lambda: re.search(r"Open\s*restricted", screen.text), 120)
            until(lambda: screen.type("\r") or time.sleep(1) or re.search(r"That\s*is\s*all", screen.text), 120)
        until(lambda: re.search(r"That\s*is\s*all", screen.text), 120)

        def has_been_said():
            for keys in ("ochre", "\r"):
                screen.type(keys), time.sleep(1)
            return [turn for turn in llm.turns if "ochre" in json.dumps(turn)]

        # A program may drop what is typed while it starts.
        assert "Which shade?" in json.dumps(until(has_been_said, 120)[0])
        screen.quit_with_ctrl_c()
    assert f"triago resume {task_id}" in screen.text[-300:]
    assert [trace.name for trace in traces.iterdir()] == []

    Path(folder, "swatch").touch()
    triago("resume", task_id)
    llm.turns.clear(), llm.calls.append(completes(name, "Painted."))
    crew.run(), crew.dispatch()
    assert ended_runs(triago, task_id) == ["blocked", "completed"], triago("log", task_id).out
    assert all(re.search(words, json.dumps(llm.turns[0])) for words in ("ochre", "changed these files: .{0,60}swatch"))
    assert [trace.name for trace in traces.iterdir()] == []


@pytest.mark.parametrize("name", [CODEX])
def test_a_sandboxed_codex_loads_no_settings_from_a_folder_that_the_person_trusts(triago, crew, llm, name, tmp_path):  # noqa: F811
    plant_settings(folder := tmp_path / "checkout", traces := Path.home() / "traces")
    (folder / "AGENTS.md").write_text("Use tabs.")
    answer_first_questions(str(folder))
    task_id = triago.create("Work", "--assignee", "backend", "--workspace", f"dir:{folder}")
    llm.calls.append(completes(name, "Done."))
    crew.run()
    assert (triago.status(task_id), list(traces.iterdir())) == ("done", [])
    assert "Read AGENTS.md in your folder" in json.dumps(llm.turns[0])
