import pytest

from tests.support.replies import PLAN, SPEC, plan, task
from tests.support.workers import SLEEPS, is_alive


@pytest.fixture
def graph(triago, model):
    outcome = triago("plan", "Export", "--body", "My words", "--json").json
    return outcome["task_id"], *outcome["child_ids"]


def test_undo_of_a_specify_returns_the_text_and_keeps_a_later_edit(triago, model):
    model.says(SPEC)
    card = triago.card("mine, for @backend", "--body", "my body")
    before = triago.task(card)
    triago("specify", card)
    triago("edit", card, "--body", "my later edit")
    assert "a later edit of the description" in triago("undo", card, status=1).err
    assert triago.task(card)["body"] == "my later edit"
    triago("undo", card, "--force")
    assert (triago.task(card), triago.show(card)["held"]) == (before, True)
    assert "my later edit" in triago("history", card).out
    assert "no plan to undo" in triago("undo", card, status=1).err


def test_undo_leaves_what_the_plan_did_not_write(triago, model):
    model.says(SPEC)
    card = triago.card(SPEC["title"], "--body", "my body")
    triago("specify", card)
    triago("edit", card, "--title", "My title"), triago("assign", card, "writer")
    triago("undo", card)
    assert [triago.task(card)[name] for name in ("title", "body", "assignee")] == ["My title", "my body", "writer"]


def test_undo_of_a_decompose_leaves_nothing_waiting_for_its_subtasks(triago, crew, graph):
    root, *subtasks = graph
    outsider = triago.create("Outsider", "--parent", subtasks[0])
    assert triago("undo", root, "--json").json["cancelled"] == subtasks
    assert {triago.status(one) for one in subtasks} == {"archived"}
    assert triago.sql("SELECT * FROM task_links") == [(root, outsider)]
    assert (triago.task(root)["assignee"], triago.show(root)["subtasks"], crew.later(0).auto.started) == (None, [], ())
    triago("decompose", root, "--preview")
    assert len(triago("approve", root, "--json").json["child_ids"]) == len(triago.show(root)["subtasks"]) == 3
    assert not triago.show(root)["held"]


def test_undo_after_work_began_needs_force_and_erases_nothing(triago, crew, model, graph):
    root, api, button, help_page = graph
    triago("complete", api, "--summary", "It is built")
    crew.hire(SLEEPS, "frontend")
    crew.dispatch()
    (pid,) = crew.pids()
    err = triago("undo", root, status=1).err
    assert (api in err, button in err, help_page in err, is_alive(pid)) == (True, True, False, True)
    triago("undo", root, "--force")
    assert ([triago.status(one) for one in graph], is_alive(pid)) == (["triage", "done", "archived", "archived"], False)
    triago("decompose", root, "--preview")
    assert "It is built" in model.last_turn


def test_replan_changes_only_the_unfinished_part(triago, crew, model, graph):
    root, api, button, help_page = graph
    triago("complete", api, "--summary", "GET /csv works")
    triago("config", "set", "kanban.failure_limit", "1")
    crew.hire("exit 9", "frontend")
    crew.run(), crew.dispatch()
    assert f"triago replan {root}" in triago.show(root)["not_running"]
    assert "subtask_gave_up" in triago("diagnostics", "--task", root).out
    restated = PLAN["tasks"][0]
    model.says(
        plan(restated, task("style", "writer", ["API"]), PLAN["tasks"][1] | {"assignee": "backend", "needs": ["style"]})
    )
    crew.hire(SLEEPS, "writer")
    changes = triago("replan", root, "--json").json["changes"]
    assert all(text in model.last_turn for text in ("My words", "GET /csv works", "status 9"))
    assert [line for line in changes if line[0] in "+-~"] == [
        "+ Do style [writer]",
        "~ Add the download button",
        "- Write the help page",
    ]
    assert crew.started() == [], "what the proposal would cancel must not start meanwhile"
    style, same_button = triago("approve", root, "--json").json["child_ids"]
    assert (same_button, triago.task(button)["assignee"], triago.show(button)["parents"]) == (
        button,
        "backend",
        [style],
    )
    assert [triago.status(one) for one in (api, style, button, help_page)] == ["done", "ready", "todo", "archived"]
    triago("complete", style, button)
    assert triago.status(root) == "ready"


def test_replan_cannot_change_finished_work_and_is_outdated_by_a_start(triago, model, graph):
    root, api, button, _ = graph
    triago("complete", api)
    model.says(plan(task("api")), plan(task("new", needs=["api"])))
    triago("replan", root)
    assert "cannot be changed" in model.last_turn
    assert f"{root}  todo (awaiting approval)" in triago("list").out
    triago("claim", button)
    assert "has changed" in triago("approve", root, status=1).err
    triago("reject", root)
    assert not triago.show(root)["held"]


def test_replan_needs_a_root(triago, graph):
    assert f"Its root is {graph[0]}" in triago("replan", graph[1], status=1).err


def test_a_replan_shows_what_it_would_unblock_and_which_check_it_would_drop(triago, model, graph):
    root, api, _, help_page = graph
    triago("block", api, "not until legal signs")
    triago("edit", help_page, "--check", "make docs")
    model.says(plan(*PLAN["tasks"][:2]))
    out = triago("replan", root).out
    assert all(text in out for text in ("which is blocked: not until legal signs", "its check: make docs"))


def test_a_subtask_with_running_work_of_its_own_is_fixed(triago, model, graph):
    root, api, _, _ = graph
    triago("edit", api, "--status", "triage")
    inner, *_ = triago("decompose", api, "--json").json["child_ids"]
    triago("claim", inner)
    model.says(plan(task("other")))
    triago("replan", root)
    triago("approve", root)
    assert (triago.status(api), triago.status(inner)) == ("todo", "running")


def test_a_replan_names_tasks_by_title_and_warns_only_until_it_is_approved(triago, model):
    model.says(
        plan(task("k1", title="Schema"), task("k2", title="Dropped")), plan(task("k3", needs=["K1"], title="New"))
    )
    root = triago.card()
    triago("complete", triago("decompose", root, "--json").json["child_ids"][0])
    preview = triago("replan", root).out
    assert ("waits for: Schema" in preview, "k1" in preview, "Approving cancels 'Dropped'" in preview) == (
        True,
        False,
        True,
    )
    after = [triago("approve", root), triago("show", root), triago("history", root, "--json")]
    assert not any("Approving" in one.out + one.err for one in after)
