"""`triago eval`, with a scripted model."""

import json

import pytest

from orchestrator.evaluation.cases import read_cases
from tests.support.replies import FIXTURES, PLAN, error, fixture, plan, task


def case(name, *gold):
    tasks = [{"key": key, "assignee": assignee, "needs": needs} for key, assignee, *needs in gold]
    return {"id": name, "title": f"Card {name}", "body": "", "roster": "team", "gold": {"tasks": tasks}}


EXPORT = case("export", ("a", "backend"), ("b", "frontend", "a"), ("c", "writer", "b"))
TYPO = case("typo", ("a", "writer"))


@pytest.fixture
def cases(tmp_path):
    def write(*lines):
        (tmp_path / "rosters").mkdir(exist_ok=True)
        (tmp_path / "rosters/team.json").write_text(json.dumps(fixture("rosters/software-team.json")))
        (tmp_path / "cases.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return tmp_path / "cases.jsonl"

    return write


def by_card(**replies):
    return lambda request: next(v for k, v in replies.items() if f"Card {k}" in request["messages"][1]["content"])


def test_f1_is_micro_averaged_over_multisets(triago, model, cases):
    model.says(by_card(export=PLAN, typo=plan(task("x", "writer"), task("y", "writer", ["x"]))))
    figures = triago("eval", cases(EXPORT, TYPO), "--json").json
    # Nodes: 4 shared, of 5 planned and 4 gold. Edges: 1 shared, of 3 and 2.
    assert (figures["node_f1"], figures["edge_f1"]) == (round(8 / 9, 4), 0.4)
    assert (figures["valid"], figures["split_accuracy"], figures["padded"]) == (1, 0.5, 0.5)
    assert (figures["calls"], figures["input_tokens"], figures["output_tokens"]) == (2, 200, 40)
    assert [row["id"] for row in figures["results"]] == ["typo", "export"]


@pytest.mark.parametrize(("reply", "repairs"), [("no JSON", 2), (plan(questions=["Which?"]), 0)])
def test_a_card_with_no_plan_scores_nothing(triago, model, cases, reply, repairs):
    model.says(by_card(export=reply, typo=plan(task("x", "writer"))))
    figures = triago("eval", cases(EXPORT, TYPO), "--json").json
    assert (figures["node_f1"], figures["edge_f1"], figures["valid"], figures["repairs"]) == (0.4, 0, 0.5, repairs)
    assert figures["results"][0]["failure"]


def test_repeated_bodies_are_counted(triago, model, cases):
    model.says(plan(task("x", body="Same."), task("y", body="same.")))
    assert triago("eval", cases(EXPORT), "--json").json["bad_bodies"] == 1


def test_it_makes_no_card_but_every_call_is_on_record(triago, model, cases):
    figures = triago("eval", cases(EXPORT, TYPO), "--limit", 1, "--json").json
    assert triago.sql("SELECT (SELECT COUNT(*) FROM tasks), (SELECT COUNT(*) FROM task_events)") == [(0, 0)]
    assert [call["purpose"] for call in triago("calls", "--json").json] == ["eval"]
    assert triago("cost", "--json").json["cost_usd"] == figures["cost_usd"] > 0


def test_the_worst_cases_stand_beside_their_gold(triago, model, cases):
    out = " ".join(triago("eval", cases(EXPORT)).out.split())
    assert "Node F1 1.00 Edge F1 0.50" in out
    assert "gold 1. backend 2. frontend, after 1 3. writer, after 2 plan 0.80 1. backend Build the export" in out


def test_a_providers_failure_stops_the_run_and_the_next_one_resumes(triago, model, cases):
    path = cases(EXPORT, TYPO)
    triago("eval", path, "--limit", 1)
    model.says(error(401, "bad key"))
    assert "Stopped after 1 of 2 cases" in triago("eval", path, status=1).err
    model.says(PLAN)
    figures = triago("eval", path, "--json").json
    assert (figures["reused"], figures["valid"], len(model.requests)) == (1, 1, 3)
    assert triago("eval", path, "--fresh", "--json").json["reused"] == 0


def test_an_answer_is_reused_only_for_the_same_question(triago, model, cases, team):
    def reused(line, *flags):
        return triago("eval", cases(line), "--json", *flags).json["reused"]

    assert [reused(EXPORT), reused(EXPORT | {"gold": TYPO["gold"]}), reused(EXPORT | {"body": "New."})] == [0, 1, 0]
    assert reused(EXPORT, "--model", "openai:other") == 0
    for path in team.glob("triago/evals/*/*.json"):
        path.write_text(path.read_text()[:20])
    assert [reused(EXPORT), reused(EXPORT)] == [0, 1]
    triago("prompts", "copy", "team.md")
    assert reused(EXPORT) == 0


def test_two_models_are_compared(triago, model, cases):
    model.says(lambda request: PLAN if request["model"] == "big" else plan(task("x")))
    words = ["eval", cases(EXPORT), "--model", "openai:big", "--model", "openai:little"]
    assert "Cases in which A is better: 1. B: 0." in triago(*words).out
    runs = triago(*words, "--json").json["runs"]
    assert [(run["model"], run["node_f1"]) for run in runs] == [("openai:big", 1), ("openai:little", 0.5)]
    assert "at most twice" in triago(*words, "--model", "openai:third", status=2).err


def test_two_prompts_are_compared(triago, model, cases, tmp_path):
    (tmp_path / "mine").mkdir()
    words = ["eval", cases(EXPORT), "--prompts", "built-in", "--prompts", tmp_path / "mine"]
    assert "not a folder with templates" in triago(*words, status=1).err
    (tmp_path / "mine/decompose.system.md").write_text("Plan well.")
    triago(*words)
    assert [request["messages"][0]["content"] == "Plan well." for request in model.requests] == [False, True]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (EXPORT, "line 2: the id 'export' is used twice"),
        (case("x"), "line 2: gold.tasks"),
        (case("x", ("a", "dba")), "'dba' is not in the roster team"),
        (case("x", ("a", "writer", "z")), "needs unknown key 'z'"),
        (case("x", ("a", "writer", "a")), "dependency cycle"),
        (TYPO | {"roster": "other"}, "other.json: No such file"),
        ("text", "line 2: each line must be one case"),
    ],
)
def test_a_bad_case_is_named_before_anything_is_spent(triago, model, cases, line, named):
    assert named in triago("eval", cases(EXPORT, line), status=1).err
    assert model.requests == []


def test_a_file_saved_on_windows_reads_the_same(cases):
    path = cases(EXPORT, TYPO)
    clean = read_cases(path)
    for file in (path, path.parent / "rosters/team.json"):
        file.write_text(file.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert read_cases(path) == clean


def test_from_board_takes_what_a_person_approved_or_corrected(triago, model):
    triago("plan", "Untouched")
    assert "no plan that you approved" in triago("eval", "--from-board", status=1).err
    corrected = triago("plan", "Corrected", "--json").json
    triago("assign", corrected["child_ids"][2], "reviewer")
    triago("reject", triago("plan", "Rejected", "--preview", "--json").json["task_id"])
    model.says(plan(task("rewritten", "writer")))
    approved = triago("plan", "My own words", "--preview", "--json").json["task_id"]
    triago("approve", approved)
    rows = triago("eval", "--from-board", "--json").json["results"]
    assert {row["title"]: [gold["assignee"] for gold in row["gold"]] for row in rows} == {
        "Corrected": ["backend", "frontend", "reviewer"],
        "My own words": ["writer"],
    }
    assert not any("rewritten" in json.dumps(request["messages"]) for request in model.requests)
    triago("profile", "set", "reviewer", "--not-routable")
    assert corrected["task_id"] in triago("eval", "--from-board").err


def test_our_own_set_has_every_kind_of_card():
    kinds = [one.id.partition("-")[0] for one in read_cases(FIXTURES / "evals/software-team.jsonl")]
    assert len(kinds) >= 40
    assert {"split", "single", "vague", "de", "zh"} <= set(kinds)
