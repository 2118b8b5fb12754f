"""Exports, and importing them back."""

import csv
import io
import json
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.backlog.exporting import escape_cell, unescape_cell
from orchestrator.board.board import Board
from orchestrator.home import Home
from tests.backlog.test_import import bring, cards, links

RISKY = ["=1+1", "+SUM(A1)", "-2", "@cmd", "'=quoted", "'tis plain", "007", "1/2", 'a,"b";c', "計画"]


@pytest.fixture
def move(triago, home, database, request, monkeypatch):
    """Turns to another home, which does not exist yet."""

    def move(name="other"):
        triago._home = home.with_name(name)
        monkeypatch.setenv("HERMES_HOME", str(triago._home))
        if database:
            url = stack.enter_context(request.getfixturevalue("cluster").database())
            monkeypatch.setenv("TRIAGO_DATABASE_URL", url)

    with ExitStack() as stack:
        yield move


def work(triago, name):
    """Rows in every table that refers to another. Returns the root's id and its finished subtask's."""
    root, part = triago.card(f"{name} root", "--tag", name), triago.create(f"{name} part")
    triago("link", part, root)
    triago("comment", root, f"{name} said")
    triago("claim", part)
    triago("complete", part, "--summary", f"{name} done")
    plan_sql = """INSERT INTO triago_plans (task_id, verb, state, basis, content, model, author, created_at)
                  VALUES (?, 'decompose', 'live', '', ?, ?, 'user', 1) RETURNING id"""
    ((plan,),) = triago.sql(plan_sql, root, json.dumps({"rationale": "", "tasks": []}), name)
    triago.sql("INSERT INTO triago_revisions (task_id, plan_id, title, created_at) VALUES (?, ?, 'Was', 1)", root, plan)
    triago.sql("INSERT INTO triago_parts VALUES (?, ?, ?, 'key', 0)", part, root, plan)
    with Board.locate(Home.locate()).write() as store, store.transaction():
        store.comments.add(root, "triago", f"{name} noted", is_note=True)
        for task_id in (root, None):
            store.calls.begin(task_id=task_id, profile=None, purpose="plan", model=name, request=[], automatic=False)
        store.imports.add(root, name)
    return root, part


def test_an_export_comes_back_whole_and_only_once(triago, move):
    root, _ = work(triago, "first")
    triago("hold", root)
    exported = triago("export").out
    move()
    for added in (2, 0):
        assert bring(triago, exported, "--json").json["imported"] == added
        assert triago("export").out == exported


@pytest.mark.parametrize("clash", [False, True])
def test_rows_keep_their_references_on_a_board_with_other_tasks(triago, move, clash):
    root, part = work(triago, "first")
    exported = triago("export").out
    move()
    work(triago, "second")
    if clash:
        triago.sql("INSERT INTO tasks (id, title, status, created_at) VALUES (?, 'Namesake', 'done', 5)", part)
    bring(triago, exported)
    once = triago("export").out
    bring(triago, exported)
    assert triago("export").out == once
    moved = cards(triago)["first part"]["task"]["id"]
    assert (moved != part) == clash
    assert links(triago) == {("first root", "first part"), ("second root", "second part")}
    assert triago.events(root, "linked") == [{"parent": moved, "child": root}]
    ((run,),) = triago.sql("SELECT id FROM task_runs WHERE summary = 'first done' AND task_id = ?", moved)
    assert triago.events(moved, "claimed")[0]["run_id"] == run == 2
    assert triago.sql("SELECT DISTINCT task_id FROM task_events WHERE run_id = 2") == [(moved,)]
    for table in ("triago_parts", "triago_revisions"):
        sql = f"SELECT model FROM {table} JOIN triago_plans p ON p.id = plan_id WHERE {table}.task_id IN (?, ?)"
        assert triago.sql(sql, root, moved) == [("first",)]
    notes = triago.sql("SELECT body FROM task_comments JOIN triago_notes ON comment_id = id ORDER BY id")
    assert notes == [("second noted",), ("first noted",)]
    assert triago.sql("SELECT COUNT(*) FROM triago_calls") == [(4,)]


@pytest.mark.parametrize("flags, held", [((), True), (("--plan",), False)])
def test_a_running_task_arrives_without_its_claim(triago, move, flags, held):
    task_id = triago.create()
    triago("claim", task_id)
    exported = triago("export").out
    assert json.loads(exported)["tables"]["tasks"][0]["claim_lock"] is None
    move()
    assert "was running" in bring(triago, exported, *flags).err
    assert (triago.status(task_id), bool(triago.show(task_id)["held"])) == ("ready", held)
    assert triago.sql("SELECT outcome, claim_lock FROM task_runs") == [("reclaimed", None)]


def test_checks_need_a_person_to_ask_for_them(triago, move, monkeypatch):
    task_id = triago.create()
    triago.sql("INSERT INTO triago_checks (task_id, command) VALUES (?, 'true')", task_id)
    exported = triago("export").out
    move()
    assert "Left out 1 check" in bring(triago, exported).err
    with monkeypatch.context() as worker:
        worker.setenv("HERMES_KANBAN_TASK", task_id)
        assert "Only a person" in bring(triago, exported, "--with-checks", status=1).err
    assert triago.sql("SELECT command FROM triago_checks") == []
    assert "Restored 1 check" in bring(triago, exported, "--with-checks").out
    assert triago.sql("SELECT command FROM triago_checks") == [("true",)]


@pytest.mark.parametrize("has_column", [True, False])
@pytest.mark.sqlite_only
def test_another_programs_column_is_not_lost(triago, move, has_column):
    task_id = triago.create()
    triago.sql("ALTER TABLE tasks ADD COLUMN mood TEXT; UPDATE tasks SET mood = 'calm', body = CAST('blob' AS BLOB)")
    exported = triago("export").out
    move()
    triago.create("Other")
    if has_column:
        triago.sql("ALTER TABLE tasks ADD COLUMN mood TEXT")
    bring(triago, exported)
    assert triago.task(task_id)["body"] == "blob"
    assert triago.sql("SELECT mood FROM tasks WHERE id = ?", task_id) == [("calm",)]


TASK = {"id": "a", "title": "A", "status": "todo", "created_at": 1}


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"version": 999}, "Upgrade Triago"),
        ({"tables": {"tasks": [TASK | {"title": None}]}}, "Row 1 of tasks: It has no title"),
        ({"tables": {"tasks": [TASK | {"created_at": "soon"}]}}, "created_at is not a number"),
        ({"tables": {"tasks": [TASK, TASK]}}, "has the id a too"),
        ({"tables": {"tasks": {}}}, "not a list of rows"),
        ({"tables": {"triago_workers": [{"pid": 1}]}}, "does not import: triago_workers"),
        ({"tables": {"tasks": [TASK], "task_links": [{"parent_id": "a", "child_id": "a"}]}}, "cycle"),
    ],
)
def test_a_damaged_export_is_refused(triago, home, change, cause):
    assert cause in bring(triago, json.dumps(triago("export").json | change), status=1).err
    assert not home.exists()


def test_csv_keeps_text_as_text_and_comes_back_the_same(triago, move, tmp_path):
    for text in RISKY:
        flags = [f"--body=\t{text}\r\n{text} ", f"--tag={text}", f"--tenant={text}", "--priority=-3"]
        triago("create", *flags, "--", text)
    first, second, *_ = (card["task"]["id"] for card in cards(triago).values())
    triago("link", first, second)
    triago("export", path := tmp_path / "board.csv")
    rows = list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), "")))
    assert not any(row[name][0] in "=+-@\t\r01" for row in rows for name in ("title", "body", "tags", "tenant"))
    assert triago("import", path, "--json").json["imported"] == 0

    def texts():
        kept = ("title", "body", "tenant", "priority")
        return [([card["task"][name] for name in kept], card["tags"]) for card in cards(triago).values()], links(triago)

    before = texts()
    move()
    triago("import", path)
    assert texts() == before


@given(st.text("'=+-@ \t\r\n1.a"))
def test_the_guard_can_always_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text


def test_an_export_never_replaces_the_board_or_half_a_file(triago, home, tmp_path, monkeypatch):
    triago.create()
    assert "is the board itself" in triago("export", home / "kanban.db", status=1).err

    def fail(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "board.json").write_text("earlier")
    monkeypatch.setattr("orchestrator.store.tables.Tables.rows", fail)
    triago("export", path, status=1)
    assert path.read_text() == "earlier"
