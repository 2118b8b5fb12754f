"""Preview, approve, reject, revise, and what waits by default."""

import json
import os
import pty
import subprocess
import sys
import threading

import pytest

from orchestrator.board.board import Board
from orchestrator.home import Home
from tests.support.git import sh
from tests.support.replies import PLAN, SPEC, plan, said, task
from tests.support.workers import until

RISKY = plan(task("build", risk="none"), task("ship", needs=["build"], risk="deploys"))


def titles(triago):
    return [one["title"] for one in triago("list", "--json").json]


@pytest.fixture
def proposed(triago, model):
    card = triago.card("Export")
    triago("decompose", card, "--preview")
    return card


@pytest.mark.one_quick_case
def test_a_preview_changes_nothing_until_it_is_approved_once_with_no_call(triago, crew, model, proposed):
    assert (titles(triago), triago.status(proposed), crew.later(3600).auto.started) == (["Export"], "triage", ())
    assert "awaiting approval" in triago("list").out
    assert "Add the download button  [frontend]" in triago("show", proposed).out
    assert triago("decompose", "--all", "--json").json["total"] == 0
    assert len(triago("approve", proposed, "--json").json["child_ids"]) == 3
    assert "no proposal" in triago("approve", proposed, status=1).err
    assert (len(titles(triago)), len(model.requests)) == (4, 1)


def test_a_specify_preview(triago, model):
    model.says(SPEC)
    card = triago.card("mine")
    assert "## Goal" in triago("specify", card, "--preview").out
    assert titles(triago) == ["mine"]
    assert triago("approve", card, "--json").json["new_title"] == SPEC["title"]


@pytest.mark.slow
def test_approvals_at_once_make_one_graph(triago, proposed):
    commands = [triago.start("approve", proposed) for _ in range(3)]
    assert sorted(command.communicate() and command.returncode for command in commands) == [0, 1, 1]
    assert len(titles(triago)) == 4


def test_approve_refuses_a_changed_card_or_another_revision(triago, proposed):
    triago("decompose", proposed, "--preview")
    assert "now revision 2" in triago("approve", proposed, "--revision", "1", status=1).err
    triago.sql("UPDATE tasks SET body = 'edited'")
    assert "has changed" in triago("approve", proposed, status=1).err
    assert titles(triago) == ["Export"]


def test_a_rejected_card_is_not_planned_again_by_itself(triago, crew, proposed):
    triago("reject", proposed)
    assert (crew.later(3600).auto.started, triago.show(proposed)["proposal"]) == ((), None)


def test_a_worker_cannot_approve(triago, proposed, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", proposed)
    for verb in ("approve", "reject", "undo"):
        assert "Only a person" in triago(verb, proposed, status=1).err


def test_revise_shows_the_model_its_plan_and_the_user_the_difference(triago, model, proposed):
    api, button, _ = PLAN["tasks"]
    model.says(plan(api | {"body": "Serve TSV."}, button | {"key": "ui", "assignee": "backend"}, task("test")))
    out = triago("revise", proposed, "No help page").out
    assert all(text in model.last_turn for text in ("Write the help page", "No help page"))
    assert out[out.index("What changes:") :].splitlines()[1:9] == [
        "~ Build the export endpoint",
        "    -Serve invoices as CSV.",
        "    +Serve TSV.",
        "~ Add the download button",
        "    assignee: frontend -> backend",
        "+ Do test [backend]",
        "- Write the help page",
        "",
    ]
    triago("revise", proposed, "And quickly")
    assert all(text in model.last_turn for text in ("No help page", "And quickly"))
    assert [one["state"] for one in triago("history", proposed, "--json").json] == ["superseded"] * 2 + ["waiting"]


def test_a_failed_revise_keeps_the_proposal_and_the_feedback(triago, model, proposed):
    model.says(said(None, refusal="No"))
    triago("revise", proposed, "My feedback", status=1)
    assert "My feedback" in triago("show", proposed).out
    triago("approve", proposed, "--revision", "1")


def test_editing_a_proposal(triago, model, proposed, monkeypatch):
    monkeypatch.setenv("VISUAL", "sed -i -e 's/assignee: writer/assignee: Reviewer/' -e 's/Write the help page/1.10/'")
    assert "assignee: writer -> reviewer" in triago("revise", proposed, "--edit").out
    last = triago.task(triago("approve", proposed, "--json").json["child_ids"][-1])
    assert (last["title"], last["assignee"], len(model.requests)) == ("1.10", "reviewer", 1)


def test_a_bad_edit_is_kept_for_another_try(triago, proposed, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("VISUAL", "sed -i 's/- api/- ghost/'")
    err = triago("revise", proposed, "--edit", status=1).err
    assert "unknown key 'ghost'" in err
    assert "ghost" in (tmp_path / err.split()[-1]).read_text()
    assert triago.show(proposed)["proposal"]["revision"] == 1


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        (plan(task("a", needs=["b"]), task("b", needs=["a"])), "cycle"),
        (plan(task("a", "wizard"), task("b")), "not 'wizard'"),
        (plan(task("a", body=""), task("b")), "must not be empty"),
        (plan(questions=["Why?"]), "questions"),
        ([1], "key: value"),
    ],
)
def test_a_file_passes_the_same_checks(triago, team, document, fault):
    assert fault in triago("revise", triago.card(), "--file", "-", stdin=json.dumps(document).encode(), status=1).err


def test_a_plan_goes_out_to_a_file_and_back_unchanged(triago, model):
    model.says(plan(task("no", body="  Two\nlines: # here\n\n\tend", acceptance=["It works"]), task("1", needs=["no"])))
    card = triago.card()
    triago("decompose", card, "--preview")
    text = triago("history", card, "--yaml").out
    assert triago("revise", card, "--file", "-", "--json", stdin=text.encode()).json["changes"] == []


@pytest.mark.parametrize(
    ("approval", "reply", "waits"),
    [
        ("risky", PLAN, False),
        ("risky", RISKY, True),
        ("risky", plan(task("a", risk=True)), True),
        ("risky", plan(task("a", risk="low"), task("b", risk=None)), False),
        ("never", RISKY, False),
        ("always", PLAN, True),
    ],
)
def test_what_waits_for_a_person(triago, model, approval, reply, waits):
    triago("config", "set", "kanban.plan_approval", approval)
    model.says(reply)
    outcome = triago("plan", "Ship", "--yes", "--json").json
    assert (triago.status(outcome["task_id"]) == "triage", "proposal" in outcome) == (waits, waits)


def test_a_risky_spec_waits_too(triago, model):
    model.says(SPEC | {"risk": "deletes_data"})
    assert "CANNOT BE TAKEN BACK: deletes data" in triago("specify", triago.card()).out


def test_an_automatic_plan_for_an_imported_card_waits(triago, crew, model):
    card = triago.card()
    triago.sql("INSERT INTO triago_imports (task_id, origin) VALUES (?, 'x')", card)
    crew.dispatch()
    assert "imported card" in triago.show(card)["not_running"]


@pytest.mark.parametrize(
    ("land", "is_released", "reply", "waits_because"),
    [
        ("pr", True, plan(task("a"), task("b")), None),
        ("merge", True, plan(task("a", "writer")), None),
        ("manual", True, plan(task("a")), "imported card"),
        ("pr", False, plan(task("a")), "imported card"),
        ("pr", True, plan(task("a"), task("b", "frontend")), "frontend has no sandbox"),
        ("pr", True, RISKY, "cannot be taken back"),
    ],
)
def test_a_released_import_is_planned_unattended_where_work_lands_by_itself(
    triago, crew, model, repository, monkeypatch, land, is_released, reply, waits_because
):
    monkeypatch.chdir(repository)
    sh(repository, "git remote add origin ../remote")
    triago("project", "--check", "true", "--land", land)
    triago("config", "set", "kanban.max_spawn", "0")
    triago("profile", "set", "backend", "--agent", "claude")
    card = triago.card("Export", "--assignee", "writer", *["--hold"] * is_released)
    with Board.locate(Home.locate()).write() as store, store.transaction():
        store.imports.add(card, "x")
    if is_released:
        triago("release", card)
    model.says(reply)
    crew.dispatch()
    assert (triago.status(card) == "triage") == bool(waits_because)
    assert not waits_because or waits_because in triago.show(card)["not_running"]


def test_questions_end_after_two_rounds(triago, model):
    model.says(*[plan(questions=["Which?"])] * 3, PLAN)
    card = triago.card()
    for _ in range(2):
        triago("decompose", card, status=1)
        triago("comment", card, "That one")
    triago("decompose", card)
    assert "Ask no more questions" in model.requests[-1]["messages"][0]["content"]


def test_likely_duplicates_are_named(triago, model):
    twin, closed = triago.create("CSV export of the invoices"), triago.create("Export invoices to CSV")
    other = triago.create("Rotate the signing keys")
    triago("complete", closed)
    out = triago("plan", "Export invoices as CSV", "--preview").out
    assert (twin in out, closed in out, other in out) == (True, False, False)


@pytest.mark.parametrize("words", [["specify"], ["decompose", "--preview"], ["hold"]])
@pytest.mark.one_quick_case
def test_a_person_overrides_an_automatic_call(triago, serve, words):
    release = threading.Event()

    def script(request):
        if len(server.requests) == 1:
            release.wait(60)
        return json.dumps(SPEC if "spec that" in request["messages"][0]["content"] else PLAN)

    server = serve(script)
    card = triago.card("Export")
    with triago.start("dispatch") as automatic:
        until(lambda: server.requests)
        triago(words[0], card, *words[1:])
        release.set()
        automatic.communicate()
    history = triago("history", card, "--json").json
    assert [one["state"] for one in history] == ["live" if words == ["specify"] else "waiting"]
    assert len(titles(triago)) == 1


@pytest.mark.parametrize(
    ("typed", "tasks", "state"),
    [("y\n", 4, "live"), ("n\n", 1, "rejected"), ("\n", 1, "waiting"), ("r\nFewer\nmaybe\ny\n", 4, "live")],
)
@pytest.mark.one_quick_case
def test_on_a_terminal_plan_shows_and_asks(triago, serve, typed, tasks, state):
    serve(lambda _: json.dumps(PLAN))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    command = [sys.executable, "-P", "-m", "orchestrator", "plan", "Export"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        screen = b""
        while b"Run this plan?" not in screen:
            screen += os.read(keyboard, 4096)
        assert screen.index(b"Write the help page") < screen.index(b"Run this plan?")
        os.set_blocking(keyboard, False)
        assert until(lambda: process.poll() is not None) and process.returncode == 0
    card = triago("list", "--json", "--sort", "created").json[0]["id"]
    assert (len(titles(triago)), triago("history", card, "--json").json[-1]["state"]) == (tasks, state)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)


def test_graph_marks_the_critical_path_and_keeps_titles_as_text(triago, model):
    hostile = 'x"]; click n0 <b>&\\'
    model.says(plan(task("a"), task("b", title=hostile), task("c", needs=["b"])))
    root = triago("plan", "Root", "--preview", "--json").json["task_id"]
    assert triago("graph", root, "--json").json["critical_path"] == ["b", "c", root]
    a, b, c = triago("approve", root, "--json").json["child_ids"]
    assert f"* {b}" in triago("graph", c).out
    mermaid, dot = (triago("graph", root, "--format", name).out for name in ("mermaid", "dot"))
    assert '  n1["x#34;#93;#59; click n0 #60;b#62;#38;#92;<br>backend, ready"]' in mermaid
    assert ("n1 ==> n2" in mermaid, "n0 --> n3" in mermaid) == (True, True)
    assert r'label="x\"]; click n0 <b>&amp;\\\nbackend, ready"' in dot
    triago("complete", b, c)
    assert triago("graph", root, "--json").json["critical_path"] == [a, root]


def test_the_wish_to_see_the_plan_first_outlives_the_command(triago, crew, model):
    model.says(plan(questions=["Which?"]), PLAN)
    card = triago.card()
    triago("decompose", card, "--preview", status=1)
    assert "questions that wait" in triago("decompose", "--all").err
    triago("comment", card, "That one")
    crew.dispatch()
    assert triago.show(card)["proposal"]["waits_because"] == "you asked to see it first"


def test_a_worker_cannot_replace_a_proposal_or_plan_past_the_limits(triago, model, proposed, monkeypatch):
    own = triago.create()
    triago("config", "set", "kanban.daily_auto_calls", "1")
    monkeypatch.setenv("HERMES_KANBAN_TASK", own)
    for words in (["specify"], ["decompose"], ["revise", "more"]):
        assert "worker of" in triago(words[0], proposed, *words[1:], status=1).err
    triago("decompose", triago.card())
    assert "daily_auto_calls" in triago("plan", "Another", status=1).err
    assert (len(model.requests), triago.show(proposed)["proposal"]["revision"]) == (2, 1)


def test_all_takes_held_cards_only_when_told(triago, model):
    card = triago.card("x", "--hold")
    assert "1 card on hold" in triago("decompose", "--all").err
    assert triago("decompose", "--all", "--include-held", "--json").json["task_id"] == card


def test_a_title_that_yaml_would_cut_is_refused(triago, team):
    text = b"tasks:\n- key: a\n  title: Fix issue #12 now\n  body: x\n"
    assert "line 3" in triago("revise", triago.card(), "--file", "-", stdin=text, status=1).err
