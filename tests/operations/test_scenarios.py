"""The same scenarios through the CLI, REST, MCP and chat."""

import ast
import json
import subprocess
import time
from pathlib import Path

import pytest

import orchestrator
from orchestrator.locks import locked
from tests.support.doors import Refused, through
from tests.support.replies import PLAN
from tests.support.workers import SLEEPS, is_alive, until


@through()
def test_a_task_goes_from_creation_to_done(triago, door):
    first, second = door.create(assignee="backend"), door.create(assignee="writer")
    door.link(first, second), door.comment(second, "Mind the tone")
    with pytest.raises(Refused, match=first):
        door.complete(second)
    door.block(first)
    assert triago.events(first, "blocked") == [{"reason": "Stuck"}]
    door.unblock(first), door.complete(first)
    shown = triago.show(second)
    assert (shown["task"]["status"], shown["comments"][0]["body"]) == ("ready", "Mind the tone")
    assert triago.show(first)["latest_summary"] == "Done"


@through()
def test_a_card_is_decomposed_once(triago, door, serve):
    server, card = serve(lambda _: json.dumps(PLAN)), triago.card()
    door.decompose(card)
    with pytest.raises(Refused, match="not in triage"):
        door.decompose(card)
    assert (len(triago.show(card)["subtasks"]), len(server.requests)) == (3, 1)


@through()
def test_the_wrong_state_is_refused_with_the_command_that_helps(triago, door):
    door.complete(task := door.create())
    with pytest.raises(Refused, match=f"triago edit {task} --status ready"):
        door.block(task)


def running(crew, *flags):
    task = crew.task(*flags)
    crew.hire(SLEEPS), crew.dispatch()
    return task, crew.pids()[0]


@through()
@pytest.mark.parametrize(
    ("verb", "report", "status"),
    [("block", {}, "blocked"), ("complete", {}, "done"), ("complete", {"metadata": {"verdict": "fail"}}, "blocked")],
)
def test_ending_a_run_ends_its_worker(triago, crew, door, verb, report, status):
    task, pid = running(crew)
    getattr(door, verb)(task, **report)
    assert (triago.status(task), is_alive(pid), crew.pids()) == (status, False, [])


@through("cli", "rest", "chat")
@pytest.mark.parametrize(("verb", "status"), [("reclaim", "ready"), ("archive", "archived")])
def test_a_persons_other_ways_out_of_running_end_the_worker(triago, crew, door, verb, status):
    task, pid = running(crew)
    getattr(door, verb)(task)
    assert (triago.status(task), is_alive(pid)) == (status, False)


@through("cli", "rest", "mcp")
def test_a_check_that_fails_for_a_person_ends_the_worker_too(triago, crew, door):
    task, pid = running(crew, "--check", "false")
    with pytest.raises(Refused, match="its check exited"):
        door.complete(task)
    assert (triago.status(task), is_alive(pid)) == ("ready", False)


@through("cli", "mcp")
def test_a_refused_completion_leaves_the_worker_running(triago, crew, door):
    task, pid = running(crew)
    with pytest.raises(Refused, match="t_deadbeef"):
        door.complete(task, created_cards=["t_deadbeef"])
    assert (triago.status(task), is_alive(pid)) == ("running", True)


@pytest.mark.sqlite_only
def test_a_worker_is_stopped_by_the_next_tick_if_a_dispatcher_was_busy(triago, crew, board, monkeypatch):
    task, pid = running(crew)
    monkeypatch.setattr("orchestrator.operations.runs._LOCK_SECONDS", 0)
    with locked(board.tick_lock, wait=0):
        triago("block", task, "Stuck")
    crew.dispatch()
    assert (triago.status(task), is_alive(pid)) == ("blocked", False)


@through()
def test_a_running_task_that_gained_a_prerequisite_cannot_be_completed(triago, crew, door):
    (task, pid), late = running(crew), triago.create("Late")
    door.link(late, task)
    with pytest.raises(Refused, match=late):
        door.complete(task)
    assert (triago.status(task), is_alive(pid)) == ("running", True)


def test_a_worker_whose_task_gained_a_prerequisite_runs_again_after_it(triago, crew):
    task, late = crew.task(), triago.create("Late")
    crew.hire(f"triago link {late} {task}; triago complete --summary Done"), crew.run()
    assert triago.status(task) == "todo"
    triago("complete", late), crew.run()
    assert [run["outcome"] for run in triago.show(task)["runs"]] == ["deferred", "completed"]


def test_a_worker_that_reports_is_left_to_wind_down(triago, crew):
    task = crew.task()
    crew.hire(f"triago complete --summary Done; {SLEEPS}"), crew.dispatch()
    until(lambda: triago.status(task) == "done"), crew.dispatch()
    assert is_alive(crew.pids()[0])


@pytest.mark.sqlite_only
@through("cli", "rest", "chat")
@pytest.mark.parametrize("verb", ["archive", "undo"])
@pytest.mark.one_quick_case
def test_a_subtasks_worker_that_another_program_started_ends_with_its_root(triago, door, serve, verb):
    serve(lambda _: json.dumps(PLAN))
    door.decompose(root := triago.card())
    subtask = triago.show(root)["subtasks"][0]
    with subprocess.Popen(SLEEPS.split(), start_new_session=True) as worker:
        started = "status = 'running', worker_pid = ?, started_at = ?"
        triago.sql(f"UPDATE tasks SET {started} WHERE id = ?", worker.pid, int(time.time()), subtask)
        try:
            getattr(door, verb)(root)
            assert worker.poll() is not None
        finally:
            worker.kill()


@through()
@pytest.mark.parametrize("verdict", ["acceptance criteria not met", "passable", "approved, but", "no", "", 1])
def test_a_verdict_is_pass_or_fail_or_refused(triago, door, verdict):
    review = door.create()
    with pytest.raises(Refused, match="pass or fail"):
        door.complete(review, metadata={"verdict": verdict})
    assert triago.status(review) == "ready"


@through()
@pytest.mark.parametrize(
    ("metadata", "status"),
    [
        ({"verdict": " PASS "}, "done"),
        ({"approved": True}, "done"),
        ({"Verdict": "Fail"}, "blocked"),
        ({"approved": False, "verdict": "pass"}, "blocked"),
    ],
)
def test_a_clear_verdict_decides(triago, door, metadata, status):
    door.complete(review := door.create(), metadata=metadata)
    assert triago.status(review) == status


@through("cli", "mcp")
@pytest.mark.parametrize("metadata", [{"verdict": "fail"}, {"approved": False}])
def test_two_verdicts_that_differ_are_refused(door, metadata):
    with pytest.raises(Refused, match="Give only one"):
        door.complete(door.create(), verdict="pass", metadata=metadata)


@through("cli", "mcp", "chat")
def test_a_report_is_validated_before_its_check_runs_and_the_refusal_is_recorded(triago, door, tmp_path):
    task = triago.create("Checked", "--check", f"touch {tmp_path}/ran")
    with pytest.raises(Refused, match="t_deadbeef"):
        door.complete(task, created_cards=["t_deadbeef"])
    assert triago.events(task, "completion_blocked_hallucination") == [{"phantom_cards": ["t_deadbeef"]}]
    assert not (tmp_path / "ran").exists()


@through()
def test_workflow_fields_are_stored(triago, door):
    door.create()
    task = door.create(workflow_template_id="release", current_step_key="test")
    [listed] = triago("list", "--json", "--workflow-template-id", "release", "--step-key", "test").json
    assert (listed["id"], listed["workflow_template_id"], listed["current_step_key"]) == (task, "release", "test")


@through("cli", "rest", "mcp")
def test_a_workspace_is_honoured(triago, door, repository):
    task = door.create(workspace_kind="worktree", workspace_path=str(repository))
    assert triago.show(task)["worktree"]["repository"] == str(repository)


@through()
def test_a_field_that_cannot_be_honoured_is_refused_by_name(triago, door):
    with pytest.raises(Refused, match="colour"):
        door.create(colour="red")
    assert triago("list", "--json").json == []


@through("rest", "mcp")
def test_a_path_for_a_scratch_workspace_is_refused(door, tmp_path):
    with pytest.raises(Refused, match="workspace_path"):
        door.create(workspace_path=str(tmp_path))


def test_rest_changes_and_filters_by_workflow_fields_and_refuses_what_it_would_drop(api):
    task, _ = api.create(), api.create()
    assert api.patch(task, current_step_key="test")["current_step_key"] == "test"
    assert [one["id"] for one in api.get("/search", current_step_key="test")] == [task]
    assert api.patch(task, current_step_key="")["current_step_key"] is None
    assert "tenant" in api.patch(task, 422, tenant="acme")
    assert "block_reason" in api.patch(task, 400, block_reason="Why")
    assert "asignee" in api.get("/board", asignee="backend", status=422)["detail"]


def test_rest_refuses_requests_that_it_could_honour_only_in_part(api):
    both = {"ids": [api.create()], "archive": True, "status": "done"}
    assert "not both" in api.post("/tasks/bulk", both, status=400)["detail"]
    assert "chatid" in api.post("/chat", {"text": "/kanban list", "chatid": "1"}, status=422)["detail"]


def test_a_reason_with_no_run_or_event_to_carry_it_becomes_a_comment(triago, api, team):
    task = api.create()
    for reason in ("First", "First", "Second", "Second"):
        api.patch(task, status="blocked", block_reason=reason)
    triago("reassign", task, "writer", "--reason", "Third")
    triago("reassign", task, "backend", "--reclaim", "--reason", "Fourth")
    assert [comment["body"] for comment in triago.show(task)["comments"]] == ["Second", "Third", "Fourth"]


def test_rest_says_when_a_worktree_becomes_a_scratch_folder(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "scratch folder" in api.post("/tasks", {"title": "A task", "workspace_kind": "worktree"})["warning"]


@through("cli", "rest", "chat")
def test_a_person_may_name_an_unknown_assignee_and_is_warned(triago, door):
    task = door.create(assignee="bakend")
    assert (triago.task(task)["assignee"], "Did you mean 'backend'?" in door.warning) == ("bakend", True)
    door.assign(task, "writter")
    assert "no profile 'writter'" in door.warning
    door.assign(task, "writer")
    assert "no profile" not in door.warning


def test_no_front_door_opens_a_board_for_writing():
    """import-linter keeps the doors from the modules that write. This closes the one way round it."""
    package = Path(orchestrator.__file__).parent
    for path in (path for door in ("cli", "web", "mcp", "chat") for path in (package / door).rglob("*.py")):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            name = getattr(call.func, "attr", "")
            assert name not in ("transaction", "writing") and (name != "write" or call.args), f"{path}:{call.lineno}"


@through()
def test_a_subtask_is_added_by_hand(triago, door):
    earlier = triago.create("Earlier")
    root = triago.create("Whole", "--assignee", "reviewer", "--parent", earlier, "--tag", "q3", "--priority", "4")
    part = door.create(assignee="writer", part_of=root)
    shown = triago.show(part)
    assert (shown["root"], shown["parents"], shown["tags"], shown["task"]["priority"]) == (root, [earlier], ["q3"], 4)
    triago("complete", earlier)
    assert (triago.status(part), triago.status(root)) == ("ready", "todo")
    triago("complete", part, root)
    for gone, why in ((root, "its status is done"), ("t_00000000", "unknown task")):
        with pytest.raises(Refused, match=why):
            door.create(assignee="writer", part_of=gone)
