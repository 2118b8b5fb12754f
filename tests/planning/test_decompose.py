import json
import threading

import pytest

from tests.support.replies import FIXTURES, PLAN, error, fixture, plan, task


def decompose(triago, card, *flags, status=0):
    return triago("decompose", card, "--json", *flags, status=status).json


def assignees(triago, outcome):
    return [triago.task(child)["assignee"] for child in outcome["child_ids"]]


def test_plan_prints_steps_assignees_and_waits(triago, model):
    out = triago("plan", "Add CSV export").out
    root, api, button, help_page = (row["id"] for row in triago("list", "--json").json)
    assert out == (
        f"{root}  Add CSV export  [default, todo]\n"
        "The button and the help page both describe the endpoint.\n\n"
        f"Step 1\n  {api}  Build the export endpoint  [backend, ready]\n      Serve invoices as CSV.\n"
        "      why backend: the model's choice for: Server code, APIs and databases.\n\n"
        f"Step 2, 2 tasks in parallel\n  {button}  Add the download button  [frontend, todo]\n"
        "      Call the endpoint.\n      why frontend: the model's choice for: Pages, forms and styling.\n"
        f"      waits for: Build the export endpoint ({api})\n"
        f"  {help_page}  Write the help page  [writer, todo]\n"
        "      Explain the export.\n      why writer: the model's choice for: Documentation and announcements.\n"
        f"      waits for: Build the export endpoint ({api})\n\n"
        f"Then {root} returns to default, who judges the whole.\n\n"
        "1 call to openai:gpt-6-luna: 100 tokens in, 20 out.\n"
    )


def test_plan_takes_the_lines_after_the_first_as_the_body(triago, model):
    outcome = triago("plan", "-", "--json", stdin=b"Export\n\n  indented\nlast\n").json
    assert [triago.task(outcome["task_id"])[name] for name in ("title", "body")] == ["Export", "  indented\nlast"]


def test_plan_keeps_the_idea_when_the_config_is_broken(triago, team):
    (team / "config.yaml").write_text("model: [\n")
    err = triago("plan", "My idea", status=1).err
    (card,) = triago("list", "--json").json
    assert (card["title"], card["status"]) == ("My idea", "triage")
    assert f"triago decompose {card['id']}" in err


def test_graph_has_hermess_links_events_and_json(triago, model):
    root = triago.card("Export", "--body", "As CSV")
    outcome = decompose(triago, root, "--author", "lead")
    api, button, help_page = ids = outcome["child_ids"]
    assert outcome == {
        "task_id": root,
        "ok": True,
        "reason": "decomposed into 3 children",
        "fanout": True,
        "child_ids": ids,
        "new_title": None,
    }
    assert set(triago.sql("SELECT * FROM task_links")) == {(api, button), (api, help_page), *((i, root) for i in ids)}
    assert [triago.status(i) for i in [root, *ids]] == ["todo", "ready", "todo", "todo"]
    assert (triago.task(root)["title"], triago.task(root)["body"]) == ("Export", "As CSV")
    assert triago.events(root, "decomposed") == [{"child_ids": ids, "root_assignee": "default"}]
    assert triago.events(button, "linked") == [{"parent": api, "child": button}]
    assert triago.events(api, "created")[0]["from_decompose_of"] == root
    assert triago.task(api)["created_by"] == triago.show(root)["comments"][0]["author"] == "lead"
    assert len(model.requests) == 1


def test_root_wakes_only_when_every_subtask_is_done(triago, model):
    root = triago.card()
    api, button, help_page = decompose(triago, root)["child_ids"]
    shown = triago("show", root).out
    assert "Subtasks (0 of 3 done)" in shown
    assert "parent" not in shown.lower()
    assert "waits for" in triago("complete", root, status=1).err
    triago("complete", api, button)
    assert triago.status(root) == "todo"
    triago("complete", help_page)
    assert triago.status(root) == "ready"


def test_subtasks_inherit_and_wait_for_what_the_root_waits_for(triago, model, tmp_path):
    earlier = triago.create("Earlier")
    flags = f"--tenant acme --priority 3 --workspace dir:{tmp_path} --skill sql --tag q1 --max-runtime 2h"
    root = triago.card("Export", "--parent", earlier, "--max-retries", "2", *flags.split())
    triago.sql("INSERT INTO kanban_notify_subs VALUES (?, 'slack', 'c1', '', NULL, NULL, 1, 0)", root)
    ids = decompose(triago, root)["child_ids"]
    columns = "tenant, priority, workspace_kind, workspace_path, skills, max_runtime_seconds, max_retries, status"
    for child in ids:
        assert triago.sql(f"SELECT {columns} FROM tasks WHERE id = ?", child) == [
            ("acme", 3, "dir", str(tmp_path), '["sql"]', 7200, 2, "todo")
        ]
        assert triago.show(child)["tags"] == ["q1"]
        assert earlier in triago.show(child)["parents"]
        assert triago.sql("SELECT platform, chat_id FROM kanban_notify_subs WHERE task_id = ?", child) == [
            ("slack", "c1")
        ]
    triago("complete", earlier)
    assert [triago.status(child) for child in ids] == ["ready", "todo", "todo"]


def test_one_task_specifies_and_assigns_the_card_itself(triago, model):
    model.says(plan(task("fix", "writer", acceptance=["It is spelt right."])))
    card = triago.card("typo", "--body", "recieve")
    outcome = decompose(triago, card)
    assert (outcome["fanout"], outcome["child_ids"], outcome["new_title"]) == (False, None, "Do fix")
    (only,) = triago("list", "--json").json
    assert (only["id"], only["assignee"], only["status"]) == (card, "writer", "ready")
    assert only["body"] == "All of fix.\n\n## Acceptance criteria\n\n- [ ] It is spelt right."
    assert triago("show", card, "--original").out == "typo\n\nrecieve\n"


def test_an_unsplit_card_keeps_its_own_assignee(triago, model):
    model.says(plan(task("fix", "writer")))
    card = triago.card("typo", "--assignee", "frontend")
    decompose(triago, card)
    assert triago.task(card)["assignee"] == "frontend"


@pytest.mark.parametrize(
    ("default_assignee", "root_assignee", "expected"),
    [("reviewer", "writer", "reviewer"), ("", "writer", "writer"), ("gone", "none", "frontend")],
)
def test_unknown_assignee_falls_back_and_is_recorded(triago, model, home, default_assignee, root_assignee, expected):
    (home / "active_profile").write_text("frontend\n")
    triago("config", "set", "kanban.default_assignee", default_assignee)
    model.says(plan(task("a", "wizard"), task("b", "@BackEnd"), task("c", None)))
    root = triago.card("Export", "--assignee", root_assignee)
    assert assignees(triago, decompose(triago, root)) == [expected, "backend", expected]
    assert "'wizard' is not a routable profile" in triago("show", root).out
    assert len(model.requests) == 1


@pytest.mark.parametrize(("orchestrator", "expected"), [("reviewer", "reviewer"), ("", "writer")])
def test_the_roots_assignee(triago, model, orchestrator, expected):
    triago("config", "set", "kanban.orchestrator_profile", orchestrator)
    root = triago.card("Export", "--assignee", "writer")
    decompose(triago, root)
    assert triago.task(root)["assignee"] == expected


def test_a_barred_profile_is_neither_offered_nor_assigned(triago, model):
    triago("profile", "set", "writer", "--not-routable")
    root = triago.card("Export, and @writer does the help")
    assert assignees(triago, decompose(triago, root)) == ["backend", "frontend", "default"]
    schema = model.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["$defs"]["DraftTask"]["properties"]["assignee"]["enum"] == [
        "default",
        "backend",
        "frontend",
        "reviewer",
    ]
    assert "Documentation and announcements" not in model.last_turn
    assert "@writer was passed over" in triago("show", root).out


def test_an_ignored_mention_goes_back_to_the_model(triago, model):
    model.says(PLAN, plan(task("api"), task("audit", "reviewer", ["api"])))
    assert assignees(triago, decompose(triago, triago.card("Export, then @Reviewer audits it"))) == [
        "backend",
        "reviewer",
    ]
    assert "@reviewer" in model.last_turn


def test_a_sole_mention_takes_an_unsplit_card_at_no_cost(triago, model):
    model.says(plan(task("fix", "backend")))
    card = triago.card("@writer fix the typo")
    decompose(triago, card)
    assert (triago.task(card)["assignee"], len(model.requests)) == ("writer", 1)


def test_the_model_sees_card_comments_and_prerequisites_byte_for_byte(triago, model):
    awkward = (FIXTURES / "cards/awkward-syntax.md").read_text(encoding="utf-8")
    earlier = triago.create("Earlier {{ x }}", "--body", f"1{awkward}")
    triago("complete", earlier, "--summary", f"2{awkward}")
    card = triago.card("{{ 7*7 }}", "--parent", earlier, "--body", f"3{awkward * 200}")
    triago("comment", card, f"4{awkward}")
    model.says("not JSON", PLAN)
    decompose(triago, card)
    for request in model.requests:
        sent = request["messages"][1]["content"]
        for text in ("Earlier {{ x }}", f"1{awkward}", f"2{awkward}", f"3{awkward * 200}", f"4{awkward}"):
            assert text in sent
        assert "<body>" not in sent, "the card could close that tag itself"
    assert "language of the card" in model.requests[0]["messages"][0]["content"]


def test_questions_go_on_the_card_and_return_with_their_answer(triago, model):
    model.says(plan(questions=["Which page?"]), PLAN)
    card = triago.card("make it better")
    assert "Which page?" in decompose(triago, card, status=1)["reason"]
    assert (triago.status(card), len(model.requests)) == ("triage", 1)
    triago("comment", card, "The invoices page")
    decompose(triago, card)
    assert model.last_turn.index("Which page?") < model.last_turn.index("The invoices page")


def test_refusals_before_any_call(triago, model):
    assert decompose(triago, "t_00000000", status=1)["reason"] == "unknown task id"
    assert decompose(triago, triago.create(), status=1)["reason"] == "task is not in triage (status='ready')"
    assert "tenant" in decompose(triago, triago.card(), "--tenant", "acme", status=1)["reason"]
    triago("decompose", status=2)
    triago("decompose", "t_00000000", "--all", status=2)
    triago("decompose", triago.card(), "--model", "nonsense", status=2)
    assert model.requests == []


def test_a_card_has_at_most_one_live_graph(triago, model):
    root = triago.card()
    first = decompose(triago, root)["child_ids"]
    triago.sql("UPDATE tasks SET status = 'triage' WHERE id = ?", root)
    assert "already has a live graph" in decompose(triago, root, status=1)["reason"]
    assert len(model.requests) == 1
    triago("complete", *first)
    assert decompose(triago, root)["fanout"]
    assert triago.sql("SELECT state FROM triago_plans ORDER BY id") == [("retired",), ("live",)]


def test_a_cancelled_graph_does_not_strand_the_next_one(triago, model):
    root = triago.card()
    triago("archive", *decompose(triago, root)["child_ids"])
    triago.sql("UPDATE tasks SET status = 'triage' WHERE id = ?", root)
    triago("complete", *decompose(triago, root)["child_ids"])
    assert triago.status(root) == "ready"


def test_all_goes_on_past_a_failure_and_keeps_to_its_tenant(triago, model):
    model.says(lambda request: error(400, "no") if "poison" in request["messages"][-1]["content"] else PLAN)
    cards = {title: triago.card(title, "--tenant", "acme") for title in ("one", "poison", "three")}
    other = triago.card("other")
    lines = triago("decompose", "--all", "--tenant", "acme", "--json", status=1).lines
    assert {line["task_id"]: line["ok"] for line in lines} == {card: title != "poison" for title, card in cards.items()}
    assert triago.status(other) == "triage"


def test_all_with_nothing_to_do(triago):
    assert triago("decompose", "--all", "--json").json == {"decomposed": 0, "total": 0}
    assert triago("specify", "--all", "--json").json == {"specified": 0, "total": 0}


@pytest.mark.slow
def test_all_runs_eight_cards_at_once_and_no_more(triago, serve):
    eight, places = threading.Barrier(8, timeout=20), threading.Semaphore(8)

    def script(_):
        assert places.acquire(blocking=False)
        eight.wait()
        places.release()
        return json.dumps(PLAN)

    server = serve(script)
    for number in range(16):
        triago.card(f"Card {number}")
    assert "16 of 16 done." in triago("decompose", "--all").out
    assert len(server.requests) == 16


@pytest.mark.parametrize("case", fixture("replies/recorded-smollm2.json")["cases"], ids=lambda case: case["name"])
def test_replies_recorded_from_the_real_model(triago, model, case):
    triago("profile", "create", "researcher")
    model.says(case["reply"])
    card = triago.card(case["title"])
    outcome = triago(case["verb"], card, "--json", status=0 if case["usable"] else 1).json
    assert case["reason"] in outcome["reason"]


def test_a_mention_that_gives_no_work_does_not_route(triago, model):
    model.says(plan(task("fix"), only_mentioned=["@writer"]), PLAN)
    thanks = triago.card("Fix the API, thanks @writer for reporting")
    assert "@writer is named on the card, but has no task" in triago("decompose", thanks).out
    assert triago.task(thanks)["assignee"] == "backend"
    card = triago.card()
    triago("comment", card, "No audit by @reviewer")
    decompose(triago, card)
    assert len(model.requests) == 2


def test_a_later_link_to_the_root_holds_its_subtasks_until_unlinked(triago, model):
    root, other = triago.card(), triago.create()
    api, *_ = decompose(triago, root)["child_ids"]
    triago("link", other, root)
    assert triago.status(api) == "todo"
    triago("unlink", other, root)
    assert triago.status(api) == "ready"


def test_repeating_a_plan_with_its_idempotency_key_prints_the_same_plan(triago, model):
    first, second = (triago("plan", "Export", "--idempotency-key", "k", "--json").json for _ in range(2))
    assert (second["child_ids"], len(model.requests)) == (first["child_ids"], 1)


@pytest.mark.sqlite_only
def test_text_stored_as_a_blob_is_read_as_text(triago, model):
    card = triago.card()
    triago.sql("UPDATE tasks SET body = CAST('héllo' AS BLOB)")
    decompose(triago, card)
    assert "héllo" in model.last_turn
