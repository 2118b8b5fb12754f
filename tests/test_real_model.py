"""The embedded model, for real. The first run downloads it."""

import json

import pytest

pytestmark = pytest.mark.real_model


def test_the_readmes_idea_becomes_a_graph(triago, tmp_path):
    # Workers run in repositories that may hold modules named like ours.
    for name in ("prompts", "orchestrator", "json"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the working directory')")
    idea = "Add CSV export for invoices: API, download button, help page"
    with triago.start("plan", idea, "--json", cwd=tmp_path) as command:
        out, err = command.communicate(timeout=2400)
    assert command.returncode == 0, err
    assert "is small" in err
    outcome = json.loads(out)
    tasks = [triago.task(task_id) for task_id in outcome["child_ids"]]
    for subject in ("api", "button", "help"):
        assert any(subject in task["title"].lower() for task in tasks), tasks
    assert len({task["assignee"] for task in tasks}) > 1
    call = triago.show(outcome["task_id"])["calls"][-1]
    assert (call["model"], call["outcome"]) == ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", "ok")
    assert call["input_tokens"] > call["output_tokens"] > 0


def test_the_deadline_stops_the_model_but_does_not_count_loading(triago):
    triago("config", "set", "auxiliary.triage_specifier.timeout", "2")
    card = triago.card("Long", "--body", "Read all of this first. " * 800)
    assert "timeout of 2 s" in triago("specify", card, status=1).err
    assert triago.outcomes() == ["timeout"]


def test_a_folder_that_holds_no_model(triago, tmp_path):
    err = triago("specify", triago.card(), "--model", f"local:{tmp_path}", status=1).err
    assert f"{tmp_path} is not a folder with config.json" in err
