"""`triago open` at a terminal, with the real programs: a person goes on with the conversation that a worker began."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.agents.test_dispatched import completes, ended_runs, llm  # noqa: F401
from tests.agents.test_real_programs import THREE
from tests.support.terminal import terminal
from tests.support.workers import until


def answer_first_questions(folder):
    """What a person who uses these programs has been asked already."""
    projects = {folder: {"hasTrustDialogAccepted": True}}
    claude = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["scripted-key"]}}
    (Path.home() / ".claude.json").write_text(json.dumps(claude | {"projects": projects}))
    with (Path.home() / ".codex/config.toml").open("a") as codex:
        codex.write(f'\n[projects."{folder}"]\ntrust_level = "trusted"\n')


@pytest.mark.parametrize("name", THREE)
def test_a_person_talks_in_the_workers_conversation_and_the_next_run_has_heard_it(triago, crew, llm, name):  # noqa: F811
    task_id = crew.task(title="Paint it vermilion")
    tool, _ = completes(name, "")
    llm.calls.append((tool.replace("complete", "block"), {"reason": "Which shade?"}))
    crew.run(), crew.dispatch()
    answer_first_questions(folder := triago.task(task_id)["workspace_path"])
    llm.turns.clear()
    with terminal("open", task_id) as screen:
        until(lambda: re.search(r"That\s*is\s*all", screen.text), 120)

        def has_been_said():
            for keys in ("ochre", "\r"):
                screen.type(keys), time.sleep(1)
            return [turn for turn in llm.turns if "ochre" in json.dumps(turn)]

        # A program may drop what is typed while it starts.
        assert "Which shade?" in json.dumps(until(has_been_said, 120)[0])
        screen.quit_with_ctrl_c()
    assert f"triago resume {task_id}" in screen.text[-300:]

    Path(folder, "swatch").touch()
    triago("resume", task_id)
    llm.turns.clear(), llm.calls.append(completes(name, "Painted."))
    crew.run(), crew.dispatch()
    assert ended_runs(triago, task_id) == ["blocked", "completed"], triago("log", task_id).out
    assert all(words in json.dumps(llm.turns[0]) for words in ("ochre", "changed these files: swatch"))
