"""The embedded model, for real. The first run downloads it."""

import json
import shutil

import pytest

from tests.support.replies import FIXTURES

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
    subjects = {
        task["assignee"]: [w for w in ("api", "button", "help") if w in task["title"].lower()] for task in tasks
    }
    assert subjects == {"backend": ["api"], "frontend": ["button"], "writer": ["help"]}
    call = triago.show(outcome["task_id"])["calls"][-1]
    assert (call["model"], call["outcome"]) == ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", "ok")
    assert call["input_tokens"] > call["output_tokens"] > 0


def test_a_vague_card_stays_whole_and_a_german_one_gets_a_plan(triago, tmp_path):
    shutil.copytree(FIXTURES / "evals/rosters", tmp_path / "rosters")
    lines = (FIXTURES / "evals/software-team.jsonl").read_text(encoding="utf-8").splitlines()
    chosen = [line for line in lines if json.loads(line)["id"] in ("vague-6", "de-2")]
    (tmp_path / "cases.jsonl").write_text("\n".join(chosen), encoding="utf-8")
    figures = triago("eval", tmp_path / "cases.jsonl", "--json").json
    assert (figures["strategy"], figures["cases"], figures["node_f1"]) == ("guided", 2, 1)
    triago("profile", "create", "docs", "--description", "Writes user-facing docs, help articles and release notes.")
    assert "too alike to route between: docs, writer" in " ".join(triago("doctor", "--offline").out.split())


def test_no_rule_loses_or_reverses_work_and_a_risky_card_waits(triago):
    # One command plans them all, so that the model is loaded once.
    pages, refunds, formats, table = (
        triago.card(title)
        for title in (
            "Add an invoices page. Add a budget page. Write a help article.",
            "Write the documentation once the refund API is built. Build the refund API.",
            "Convert CSV to JSON. Then convert JSON to CSV",
            "Drop the production orders table",
        )
    )
    outcomes = {one["task_id"]: one for one in map(json.loads, triago("decompose", "--all", "--json").out.splitlines())}

    def tasks_of(card):
        return [triago.task(task_id) for task_id in outcomes[card]["child_ids"] or [card]]

    assert all(any(word in task["title"] for task in tasks_of(pages)) for word in ("invoices", "budget", "help"))
    assert {task["assignee"]: task["status"] for task in tasks_of(refunds)} == {"backend": "ready", "writer": "todo"}
    assert all(any(job in task["title"] for task in tasks_of(formats)) for job in ("CSV to JSON", "JSON to CSV"))
    assert "Left out" not in triago("show", formats).out
    assert (triago.status(table), "deletes data" in outcomes[table]["reason"]) == ("triage", True)


def test_the_deadline_stops_the_model_but_does_not_count_loading(triago):
    triago("config", "set", "auxiliary.triage_specifier.timeout", "2")
    card = triago.card("Long", "--body", "Read all of this first. " * 800)
    assert "timeout of 2 s" in triago("specify", card, status=1).err
    assert triago.outcomes() == ["timeout"]


def test_a_folder_that_holds_no_model(triago, tmp_path):
    err = triago("specify", triago.card(), "--model", f"local:{tmp_path}", status=1).err
    assert f"{tmp_path} is not a folder with config.json" in err


def test_an_outsiders_risky_card_waits_too(triago):
    issue = json.dumps([{"number": 1, "title": "Drop the production orders table"}]).encode()
    card = triago("import", "-", "--plan", "--json", stdin=issue).json["tasks"][0]["id"]
    assert "deletes data" in triago("decompose", card, "--json").json["reason"]
