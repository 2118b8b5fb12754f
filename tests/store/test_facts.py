"""Facts about a card outlive its events, and are recovered from the events that earlier releases left."""

import json
from dataclasses import replace

import pytest

from orchestrator.board.board import Board
from orchestrator.store.tasks import CardFacts, Descent
from tests.support.git import planned
from tests.support.release import FORMAT_6, FORMAT_7, Released, unpack_release
from tests.support.replies import plan, task
from tests.support.showcase import fill

TWO_STEPS = json.dumps(plan(task("first", "backend"), task("second", "backend", ["first"])))
NOT_COMPARED = ("events", "latest_event_id", "now", "age")


def forget_events(triago):
    triago.sql("UPDATE task_events SET created_at = created_at - 10")
    return lambda: triago("gc", "--event-retention-days", "0", "--json").json


def flattened(value, path=""):
    """Each value by its path, so that a failure names what changed. The history and the clock are left out."""
    if not isinstance(value, dict | list):
        return {path: value}
    named = value.items() if isinstance(value, dict) else enumerate(value)
    inner = (flattened(one, f"{path}/{name}") for name, one in named if name not in NOT_COMPARED)
    return {name: one for found in inner for name, one in found.items()}


def views(triago, api):
    ids = [task_id for (task_id,) in triago.sql("SELECT id FROM tasks ORDER BY id")]
    shown = {path: api.http.get(path).json() for path in ("/board?include_archived=true", "/inbox", "/ready-to-merge")}
    shown |= {"status": triago("status", "--json").json | {"since": 0}, "diagnostics": triago("diagnostics").out}
    for task_id in ids:
        shown[task_id] = [triago.show(task_id), triago("context", task_id).out]
        shown[task_id] += [api.http.get(f"/tasks/{task_id}{page}").json() for page in ("", "/review")]
    return flattened(shown)


def test_gc_changes_no_view_but_the_history(triago, api, serve):
    fill(api, serve)
    triago("import", "-", stdin=b"Id,Title,Status,Comments\n6,Closed there,done,Signed by anyone\n7,Open,open,\n")
    blocked, waiter = triago.create("Blocked", "--assignee", "backend"), triago.create("Waits")
    triago("link", blocked, waiter), triago("block", blocked, "No key"), triago("comment", blocked, "Dropped")
    triago("archive", blocked)
    for summary in ("See t_00000000", "See t_00000001"):
        triago("complete", claims := triago.create("Names an unknown card"), "--summary", summary)
    triago("edit", claims, "--summary", "Corrected")
    assert triago("diagnostics").out.count("t_0000000") == 1
    collect = forget_events(triago)
    before = views(triago, api)
    assert collect()["events"] > 0
    assert views(triago, api) == before


def test_gc_changes_no_view_of_finished_work_in_git(triago, api, bench):
    merged, waiting = bench.work("echo 1 > one"), bench.work("echo 2 > two", "--check", "test -f two")
    triago("merge", merged), triago("gc")
    collect = forget_events(triago)
    before = views(triago, api)
    assert "two" in [value for path, value in before.items() if path.startswith(f"/{waiting}/")]
    assert collect()["events"] > 0
    assert views(triago, api) == before


def test_a_root_is_reopened_with_its_subtasks_as_they_were_after_gc(triago, model):
    root, *subtasks = planned(triago, model, "--workspace", "scratch")
    first, *_, dropped = subtasks
    triago("block", first, "No key"), triago("archive", dropped)
    before = [triago.status(one) for one in subtasks]
    triago("archive", root)
    assert forget_events(triago)()["events"] > 0
    triago("edit", root, "--status", "ready")
    assert [triago.status(one) for one in subtasks] == before
    assert "No key" in triago.show(first)["not_running"]


@pytest.mark.parametrize("commit", [FORMAT_6, FORMAT_7])
def test_a_releases_events_become_facts(triago, board, serve, repository, tmp_path, monkeypatch, commit):
    serve(lambda _: TWO_STEPS)
    (folder := tmp_path / "release").mkdir()
    old = Released(unpack_release(folder, commit), repository)
    root, refused, request = old.create("--triage"), old.create("--triage"), old.create()
    first, second = json.loads(old("decompose", root, "--json"))["child_ids"]
    old("archive", second), old("archive", root)
    old("decompose", refused, "--preview"), old("reject", refused)
    with monkeypatch.context() as worker:
        worker.setenv("HERMES_KANBAN_TASK", request)
        added = old.create()
    (tmp_path / "issues.csv").write_text("Id,Title\n6,From a tracker\n")
    (imported,) = (one["id"] for one in json.loads(old("import", tmp_path / "issues.csv", "--json"))["tasks"])
    old("export", tmp_path / "old.json")

    is_7 = commit == FORMAT_7
    expected = {
        first: CardFacts(archived_from="ready" if is_7 else ""),
        second: CardFacts(),
        refused: CardFacts(is_plan_refused=True),
        added: CardFacts(by_task=request if is_7 else None),
        imported: CardFacts(imported="csv", tracker_id="6" if is_7 else None),
    }

    def check(board):
        with board.read() as store:
            assert {one: replace(store.cards.of(one), outside_run=False) for one in expected} == expected
            assert store.descents.under(request) == [Descent(added, request, request, 1, 1)] * is_7

    check(board)
    triago("init")
    check(board)
    triago("boards", "create", "other")
    triago("--board", "other", "import", tmp_path / "old.json")
    check(Board.named(board.home, "other"))
