"""The routes that ask a model, steer its plans and change the settings."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.replies import PLAN, SPEC, error, plan, task
from tests.support.workers import until


def needs(api):
    return {item["id"]: item["need"]["kind"] for item in api.get("/inbox")}


def test_decompose_and_specify_in_hermess_shapes(api, model):
    root = api.create("Export invoices", triage=True)
    done = api.post(f"/tasks/{root}/decompose")
    assert (done["ok"], done["fanout"], done["reason"]) == (True, True, "decomposed into 3 children")
    assert api.tile(root)["progress"] == {"done": 0, "total": 3}
    assert api.get(f"/tasks/{root}/graph")["critical_path"][0] == done["child_ids"][0]
    assert "Export invoices" in json.dumps(api.get(f"/tasks/{root}/calls")["calls"][0]["request"])
    assert api.get("/cost")["calls"] == 1
    assert api.get("/status")["today"]["spent_usd"] > 0

    model.says(SPEC)
    card = api.create("rough", body="my words", triage=True)
    assert api("POST", f"/tasks/{card}/specify")["new_title"] == SPEC["title"]
    rewrite = api.get(f"/tasks/{card}")["rewrite"]
    assert (rewrite["before"]["body"], rewrite["after"]["title"]) == ("my words", SPEC["title"])
    assert needs(api) == {card: "assignee"}
    api.post(f"/tasks/{card}/undo")
    assert api.get(f"/tasks/{card}")["task"]["body"] == "my words"


def test_every_failure_is_200_and_stays_on_the_card(api, model, home):
    unknown = api.post("/tasks/t_missing/decompose")
    assert (unknown["ok"], unknown["reason"], unknown["child_ids"]) == (False, "unknown task id", [])
    ready = api.create()
    assert api.post(f"/tasks/{ready}/specify")["reason"] == "task is not in triage (status='ready')"
    model.says(error(401, "Bad key"))
    refused, unasked = api.create(triage=True), api.create(triage=True)
    assert not api.post(f"/tasks/{refused}/decompose")["ok"]
    working = (home / "config.yaml").read_text()
    (home / "config.yaml").write_text("model: [")
    assert "config.yaml" in api.post(f"/tasks/{unasked}/specify")["reason"]
    assert needs(api) == {refused: "failure", unasked: "failure", ready: "assignee"}
    assert "config.yaml" in api.get("/health", status=409)["detail"]
    assert "config.yaml" in api.post(f"/tasks/{refused}/retry", status=409)["detail"]
    (home / "config.yaml").write_text(working)
    api.post(f"/tasks/{refused}/retry")
    assert needs(api) == {unasked: "failure", ready: "assignee"}


def test_a_proposal_is_edited_revised_and_approved_as_shown(api, model, triago):
    root = api.create(triage=True)
    first = api.post(f"/tasks/{root}/decompose", {"preview": True})["proposal"]
    assert needs(api) == {root: "proposal"}
    model.says(plan(task("a"), task("b", needs=["a"])))
    assert api.post(f"/tasks/{root}/revise", {"feedback": "Two tasks"})["proposal"]["revision"] == 2
    assert "Two tasks" in model.last_turn

    def put(status, *tasks, revision=2):
        return api("PUT", f"/tasks/{root}/proposal", {"plan": plan(*tasks), "revision": revision}, status=status)

    assert "cycle" in put(400, task("a", needs=["b"]), task("b", needs=["a"]))["detail"]
    assert "revision 2" in put(409, task("a"), revision=1)["detail"]
    own = put(200, task("a", title="Mine"), task("b", "writer", needs=["a"]))
    assert (own["graph"]["stages"], own["changes"][0]) == ([["a"], ["b"], [root]], "~ Mine")
    api.post(f"/tasks/{root}/approve", {"revision": first["revision"]}, status=409)
    made = api.post(f"/tasks/{root}/approve", {"revision": 3})["child_ids"]
    assert [(triago.task(one)["title"], triago.task(one)["assignee"]) for one in made] == [
        ("Mine", "backend"),
        ("Do b", "writer"),
    ]
    assert [one["state"] for one in api.get(f"/tasks/{root}/history")["plans"]] == ["superseded", "superseded", "live"]
    assert (len(model.requests), needs(api)) == (2, {})


def test_a_proposal_for_older_words_says_so(api, model):
    root = api.create(triage=True)
    api.post(f"/tasks/{root}/decompose", {"preview": True})
    api.patch(root, body="More")
    assert api.get(f"/tasks/{root}/proposal")["is_stale"]
    api.post(f"/tasks/{root}/approve", status=409)
    api.post(f"/tasks/{root}/reject")
    assert api.tile(root)["held_by"] == root


def test_a_root_shows_its_stuck_subtask_and_a_replan_keeps_finished_work_in_view(api, model):
    model.says(plan(task("a"), task("b", needs=["a"])))
    root = api.create(triage=True)
    first, second = api.post(f"/tasks/{root}/decompose")["child_ids"]
    api.patch(first, status="done")
    api.patch(second, status="blocked", block_reason="review-required: look")
    assert [one["title"] for one in api.tile(root)["stuck_subtasks"]] == ["Do b"]
    assert needs(api) == {second: "review"}
    model.says(plan(task("c", needs=["a"])))
    assert api.post(f"/tasks/{root}/replan", {"feedback": "Another way"})["ok"]
    nodes = api.get(f"/tasks/{root}")["proposal"]["graph"]["nodes"]
    assert [(node["id"], node["status"]) for node in nodes] == [("a", "done"), ("c", "proposed"), (root, "todo")]
    assert api.post(f"/tasks/{root}/undo", status=409)["code"] == "work_has_started"


def test_questions_wait_in_the_inbox_until_they_are_answered(api, model):
    model.says(plan(questions=["Which format?"]))
    card = api.create(triage=True)
    api.post(f"/tasks/{card}/decompose")
    assert [(one["need"]["kind"], one["need"]["text"]) for one in api.get("/inbox")] == [("question", "Which format?")]
    api.post(f"/tasks/{card}/comments", {"body": "CSV"})
    assert needs(api) == {}


@pytest.mark.slow
def test_slow_model_calls_block_no_other_request(api, serve):
    go_on = threading.Event()
    server = serve(lambda _: go_on.wait(120) and json.dumps(PLAN))
    # More than the threads that serve ordinary routes.
    cards = [api.create(triage=True) for _ in range(42)]
    with ThreadPoolExecutor(len(cards)) as pool:
        calls = [pool.submit(api.post, f"/tasks/{card}/decompose") for card in cards]
        try:
            until(lambda: len(server.requests) == len(cards))
            shown = api.get(f"/tasks/{cards[0]}")
            assert shown["tile"]["is_being_planned"]
            assert shown["job"]["status"]
            assert "already being planned" in api.post(f"/tasks/{cards[0]}/decompose")["reason"]
            api.create()
        finally:
            go_on.set()
    assert all(call.result()["ok"] for call in calls)


@pytest.mark.one_quick_case
def test_a_card_from_the_page_has_thirty_seconds_and_more_while_it_is_edited(api, model, crew, monkeypatch):
    card = api.create(triage=True, grace=True)
    ends_at = api.tile(card)["grace_ends_at"]
    assert ends_at - api.tile(card)["created_at"] in (30, 31)
    assert (crew.later(0).auto.again_at, model.requests) == (ends_at, [])
    with monkeypatch.context() as patched:
        patched.setattr("orchestrator.board.holds.EDIT_WINDOW_SECONDS", 100)
        api.post(f"/tasks/{card}/grace")
    assert not crew.later(40).auto.started
    assert crew.later(70).auto.started == (card,)


def test_a_plan_made_while_someone_began_to_edit_waits_for_them(api, model, crew):
    card = api.create(triage=True)
    model.says(lambda _: api.post(f"/tasks/{card}/grace") and PLAN)
    crew.later(0)
    assert (api.tile(card)["status"], needs(api)) == ("triage", {card: "proposal"})


def test_profiles(api, model):
    assert api("PATCH", "/profiles/writer", {"description": "Mine"}) == {
        "ok": True,
        "profile": "writer",
        "description": "Mine",
    }
    api("PATCH", "/profiles/nobody", {"description": "x"}, status=404)
    model.says({"description": "Writes help pages and release notes."})
    assert not api.post("/profiles/writer/describe-auto")["ok"]
    assert api.post("/profiles/writer/describe-auto", {"overwrite": True})["ok"]
    writer = next(one for one in api.get("/profiles")["profiles"] if one["name"] == "writer")
    assert (writer["description_auto"], writer["is_default"], writer["skill_count"]) == (True, False, 0)


def test_settings_keep_the_rest_of_the_file(api, team):
    (team / "config.yaml").write_text("# Mine\ndashboard:\n  kanban:\n    default_tenant: acme\n")
    assert api.get("/config")["default_tenant"] == "acme"
    api("PUT", "/orchestration", {"auto_decompose": False, "default_assignee": "nobody"}, status=400)
    assert api.get("/orchestration")["auto_decompose"]
    changes = {"auto_decompose": False, "default_assignee": "Writer", "daily_spend_usd": 2.5}
    now = api("PUT", "/orchestration", changes)
    assert [now[key] for key in changes] == [False, "writer", 2.5]
    assert (now["resolved_default_assignee"], now["resolved_orchestrator_profile"]) == ("writer", "default")
    assert api("PUT", "/orchestration", {"default_assignee": ""})["resolved_default_assignee"] == "default"
    assert (team / "config.yaml").read_text().startswith("# Mine\n")


def test_house_rules_reach_the_model_and_no_key_reaches_the_page(api, model):
    api("PUT", "/house-rules", {"text": "Never on Fridays."})
    api.post(f"/tasks/{api.create(triage=True)}/decompose")
    assert "Never on Fridays." in json.dumps(model.requests[0])
    assert api.get("/status")["model"]["label"] == "openai:gpt-6-luna"
    for path in ("/status", "/profiles", "/config", "/orchestration"):
        assert "sk-test" not in api.http.get(path).text


def test_a_model_that_is_not_installed_is_not_shown_as_in_use(api, monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    model = api.get("/status")["model"]
    assert (model["label"], "[local]" in model["problem"]) == (None, True)


@pytest.mark.parametrize("second", ["specify", "decompose"])
def test_undo_goes_back_past_every_rewrite_to_a_persons_words(api, serve, second):
    replies = [SPEC, SPEC | {"title": "Another title"} if second == "specify" else plan(task("a"), task("b"))]
    serve(lambda _: json.dumps(replies.pop(0)))
    made = api.create("my words", body="and more", triage=True)
    for verb in ("specify", second):
        api.patch(made, status="triage")
        assert api.post(f"/tasks/{made}/{verb}")["ok"]
    api.post(f"/tasks/{made}/undo")
    shown = api.get(f"/tasks/{made}")["task"]
    assert (shown["title"], shown["body"]) == ("my words", "and more")


def test_an_edit_keeps_the_warnings_and_the_risk_that_are_still_true(api, serve):
    serve(lambda _: json.dumps(plan(task("a", "stranger"), task("b", risk="deploys"))))
    made = api.create(body="- Send the invoices by post", triage=True)
    first = api.post(f"/tasks/{made}/decompose")["proposal"]
    assert [note[:14] for note in first["notes"]] == ["'Do a' goes to", "No task seems "]

    def edited(**changes):
        steps = [first["tasks"][0] | changes, first["tasks"][1]]
        return api("PUT", f"/tasks/{made}/proposal", {"plan": {"tasks": steps}})

    retitled = edited(title="Begin")
    assert retitled["notes"] == [note.replace("Do a", "Begin") for note in first["notes"]]
    assert retitled["waits_because"] == first["waits_because"]
    assert edited(title="Send the invoices by post", assignee="writer")["notes"] == []
    assert api.post(f"/tasks/{made}/restore", {"revision": 1})["notes"] == first["notes"]
    api.post(f"/tasks/{made}/restore", {"revision": 9}, status=400)


def test_a_failed_spec_is_kept_from_automation_until_the_next_plan(api, serve, triago):
    server = serve(lambda _: "I would rather chat.")
    made = api.create(triage=True, assignee="backend")
    assert not api.post(f"/tasks/{made}/specify")["ok"]
    assert api.post("/dispatch")["auto_decomposed"] == []
    assert api.tile(made)["need"]["verb"] == "specify"
    api("PUT", "/orchestration", {"auto_decompose": False})
    assert "nothing would try again" in triago("retry", made, status=1).err
    server.script = lambda _: json.dumps(SPEC)
    triago("specify", "--all")
    assert (triago.status(made), api.tile(made)["held_by"]) == ("ready", None)


def test_the_reply_to_a_cancelled_request_is_not_used(api, serve):
    made = api.create(triage=True)
    serve(lambda _: api.post(f"/tasks/{made}/cancel") and json.dumps(plan(task("a"), task("b"))))
    assert not api.post(f"/tasks/{made}/decompose")["ok"]
    assert [api.tile(made)[name] for name in ("status", "held_by", "need")] == ["triage", made, None]
