"""The woken root, and the model lane."""

import json

import pytest

from tests.support.replies import PLAN, plan, task
from tests.support.workers import COMPLETES, until

TWO = plan(task("a"), task("b"))


@pytest.fixture
def root(triago, crew, serve):
    """A root whose two subtasks are done, and a server that gives the listed replies after the plan."""
    replies = [TWO]
    server = serve(lambda _: json.dumps(replies.pop(0)))
    crew.hire(COMPLETES)
    outcome = triago("plan", "Ship it", "--body", "By Friday", "--tenant", "acme", "--json").json
    for child in outcome["child_ids"]:
        triago("complete", child, "--summary", f"Result of {child}")
    return outcome["task_id"], replies, server


def test_the_root_wakes_with_the_request_the_results_and_the_instruction(triago, crew, root):
    root_id, _, _ = root
    crew.hire(f"cat; {COMPLETES}", "default")
    crew.run()
    first, _ = triago.show(root_id)["subtasks"]
    brief = triago("log", root_id).out
    for expected in (
        "Ship it",
        "By Friday",
        f"### Do a ({first}, done)\n\nResult of {first}",
        "## The plan\n\nBecause.",
        "judge the whole",
    ):
        assert expected in brief
    assert triago.status(root_id) == "done"


@pytest.mark.parametrize("ending", [COMPLETES, "true"])
def test_a_root_that_adds_work_waits_and_is_judged_again_a_bounded_number_of_times(triago, crew, root, ending):
    root_id, _, _ = root
    triago("config", "set", "kanban.max_judge_rounds", "1")
    link = 'triago comment "$HERMES_KANBAN_TASK" https://github.com/o/r/pull/1'
    crew.hire(f"{link}; triago create More --assignee backend; {ending}", "default")
    crew.run()
    crew.dispatch("--max", "0")
    added = triago.task(triago.show(root_id)["subtasks"][-1])
    assert (triago.status(root_id), added["title"], added["tenant"], added["status"]) == (
        "todo",
        "More",
        "acme",
        "ready",
    )
    until(lambda: crew.run()["auto_blocked"])
    assert [run["outcome"] for run in triago.show(root_id)["runs"]] == ["delegated", "delegated", "blocked"]
    assert "max_judge_rounds" in triago.show(root_id)["not_running"]


def test_only_a_root_falls_back_to_the_model(triago, crew, root):
    root_id, replies, server = root
    gap = {"title": "Add the test", "body": "It is missing.", "assignee": "Backend", "risk": "none"}
    replies += [{"summary": "No test.", "outcome": "more", "tasks": [gap]}, {"summary": "All met.", "outcome": "done"}]
    plain = crew.task(assignee="default")
    until(lambda: crew.run() and triago.status(root_id) == "done")
    assert "Add the test" in server.requests[-1]["messages"][-1]["content"]
    assert (triago.task(root_id)["result"], triago.status(plain)) == ("All met.", "ready")
    assert [call["purpose"] for call in triago.show(root_id)["calls"]] == ["decompose", "work", "work"]


@pytest.mark.one_quick_case
def test_a_judges_task_of_unknown_risk_waits_for_a_person(triago, crew, root):
    root_id, replies, _ = root
    replies.append({"summary": "No.", "outcome": "more", "tasks": [{"title": "A", "body": "B", "assignee": "backend"}]})
    (found,) = until(lambda: crew.run() and triago("diagnostics", "--json").json)
    assert (found["kind"], found["task_id"]) == ("needs_approval", triago.show(root_id)["subtasks"][-1])
    assert "did not say whether" in found["message"] and crew.started() == []


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        ({"outcome": "done", "summary": "Wrote it.", "result": "Dear all"}, "done", "Dear all"),
        ({"outcome": "blocked", "summary": "Needs the repository."}, "blocked", "Needs the repository"),
        ("Sure!", "blocked", "no usable reply"),
    ],
)
def test_the_model_lane_uses_the_profiles_own_model(triago, crew, serve, home, tmp_path, reply, status, words):
    server = serve(lambda _: json.dumps(reply))
    (home / "profiles/writer/config.yaml").write_text(server.config.replace("default: scripted", "default: own"))
    (home / "profiles/writer/SOUL.md").write_text("You write plainly.")
    (tmp_path / "prompts.py").write_text("raise SystemExit('imported from the workspace')")
    triago("profile", "set", "writer", "--agent", "model")
    task_id = crew.task("--workspace", f"dir:{tmp_path}", assignee="writer")
    crew.run()
    assert (triago.status(task_id), server.requests[0]["model"]) == (status, "own")
    assert "You write plainly." in server.requests[0]["messages"][0]["content"]
    assert words in triago("show", task_id).out


def test_the_model_lane_needs_a_chosen_model(triago, crew, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-to-be-spent")
    triago("profile", "set", "backend", "--agent", "model")
    task_id = crew.task()
    assert crew.dispatch()["skipped_nonspawnable"] == [task_id]


def test_drop_a_line_and_walk_away(triago, crew, serve, daemon):
    verdict = {"summary": "Delivered.", "outcome": "done"}
    server = serve(lambda request: json.dumps(verdict if "You judge" in request["messages"][0]["content"] else PLAN))
    for name in ("backend", "frontend", "writer"):
        crew.hire(COMPLETES, name)
    triago("config", "set", "kanban.dispatch_interval_seconds", "3600")
    daemon()
    card = triago.card()
    until(lambda: triago.status(card) == "done")
    assert [task["status"] for task in triago("list", "--json").json] == ["done"] * 4
    assert len(server.requests) == 2


@pytest.mark.one_quick_case
def test_a_subtask_that_finishes_before_its_judge_reports_is_still_judged(triago, crew, root, monkeypatch):
    root_id, _, _ = root
    triago("claim", root_id)
    with monkeypatch.context() as judge:
        judge.setenv("HERMES_KANBAN_TASK", root_id)
        gap = triago.create("Gap")
    triago("complete", gap)
    triago("complete", root_id)
    assert (triago.status(root_id), triago.show(root_id)["runs"][0]["outcome"]) == ("ready", "delegated")
