"""Another program stores values that do not fit their columns. They are shown, named and mended, and stop nothing."""

import json
from contextlib import closing

import pytest

from orchestrator.store.schema import CORE_TABLES, SERIAL
from orchestrator.store.sqlite import SqliteDatabase
from tests.backlog.test_export import move as move
from tests.backlog.test_import import bring

LATIN_1 = "CAST(X'636166E9' AS TEXT)"
IN_TEXT = {"latin-1": "COALESCE({0}, '') || CAST(X'E9' AS TEXT)", "blob": "CAST(COALESCE({0}, 'x') AS BLOB)"}
IN_NUMBERS = {"word": "'soon'", "real": "1.5", "infinite": "9e999", "bytes": "X'E9'"}
KEYS = {"id", "task_id", "parent_id", "child_id", "status"}


def named(triago):
    return {one["task_id"]: one for one in triago("diagnostics", "--json").json if one["kind"] == "malformed_value"}


@pytest.fixture
def task_id(triago, crew):
    """A ready task with a row in every core table."""
    first = triago.create("First")
    task_id = triago.create("Second", "--parent", first, "--assignee", "backend", "--skill", "sql")
    triago("complete", first)
    triago("comment", task_id, "A remark")
    triago("claim", task_id)
    triago("reclaim", task_id)
    triago("notify-subscribe", task_id, "--platform", "telegram", "--chat-id", "1")
    sql = "INSERT INTO task_attachments (task_id, filename, stored_path, created_at) VALUES (?, 'a', 'a', 1)"
    triago.sql(sql, task_id)
    return task_id


def spoil(triago, task_id, changes):
    for table, columns in CORE_TABLES.items():
        owner = {"tasks": "id", "task_links": "child_id"}.get(table, "task_id")
        values = {name: changes(name, kind) for name, kind in columns.items() if kind != SERIAL}
        if assignments := ", ".join(f"{name} = {value.format(name)}" for name, value in values.items() if value):
            triago.sql(f"UPDATE {table} SET {assignments} WHERE {owner} = ?", task_id)


FAULTS = {
    **{f"{n} text": lambda name, kind, v=v: "TEXT" in kind and name not in KEYS and v for n, v in IN_TEXT.items()},
    **{f"{n} keys": lambda name, _, v=v: name in KEYS - {"status", "parent_id"} and v for n, v in IN_TEXT.items()},
    **{f"{n} status": lambda name, _, v=v: name == "status" and v for n, v in IN_TEXT.items()},
    **{f"{n} numbers": lambda _, kind, v=v: "INTEGER" in kind and v for n, v in IN_NUMBERS.items()},
    "broken JSON": lambda name, _: name in ("skills", "payload", "metadata") and "'[1,'",
}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.one_quick_case
def test_every_door_carries_on_and_the_remedy_works(triago, crew, api, task_id, fault, tmp_path, move):
    spoil(triago, task_id, FAULTS[fault])
    (shown,) = (task["id"] for task in triago("list", "--json").json if task["title"].startswith("Second"))
    assert list(named(triago)) == [shown]
    for words in ("list", "list --search second", "stats", "assignees", "diagnostics", "notify-list", "cost"):
        triago(*words.split())
    for path in ("/board", "/columns", "/counts", "/inbox", "/diagnostics", "/stats", "/assignees", "/export"):
        api.get(path)
    assert shown in [task["id"] for column in api.get("/board")["columns"] for task in column["tasks"]]
    if "keys" not in fault:
        for verb in ("show", "context", "runs"):
            triago(verb, shown)
        assert "malformed_value" in [one["kind"] for one in api.get(f"/tasks/{shown}")["diagnostics"]]
    assert shown in triago("export", "--format", "csv").out
    exported = triago("export").out
    triago("backup", tmp_path / "copy.db")

    crew.hire("true", "frontend")
    healthy = triago.create("Healthy", "--assignee", "frontend")
    assert healthy in [one["task_id"] for one in crew.dispatch()["spawned"]]

    assert f"triago edit {shown} --mend" in named(triago)[shown]["remedies"]
    listed = triago("list", "--json").json
    triago("edit", shown, "--mend")
    assert named(triago) == {}
    assert [task for task in triago("list", "--json").json if task["id"] == shown] == [
        task for task in listed if task["id"] == shown
    ]
    assert [comment["body"][:8] for comment in triago.show(shown)["comments"]][:1] == ["A remark"]

    crew.dismiss()
    move()
    assert [bring(triago, exported, "--json").json["imported"] for _ in range(2)] == [2, 0]


@pytest.mark.sqlite_only
def test_the_bytes_stay_until_their_own_column_is_written(triago, move):
    task_id = triago.create()
    triago.sql(f"UPDATE tasks SET title = {LATIN_1}, body = {LATIN_1}")
    triago("edit", task_id, "--priority", "3")
    triago("assign", task_id, "backend")
    triago("complete", task_id)
    assert triago.task(task_id)["title"] == "caf\ufffd"
    assert triago.sql("SELECT hex(title), typeof(title) FROM tasks") == [("636166E9", "text")]
    exported = triago("export").out

    triago("edit", task_id, "--title", "caf\ufffd")
    assert named(triago)[task_id]["message"].endswith(": tasks.body is not UTF-8 text")
    triago("edit", task_id, "--mend")
    assert [one["hex"] for one in triago.events(task_id, "mended")[0]["stored"]] == ["636166e9"]

    move()
    bring(triago, exported)
    assert triago.sql("SELECT hex(title) FROM tasks") == [("636166E9",)]


@pytest.mark.sqlite_only
def test_a_task_with_a_malformed_title_runs(triago, crew):
    crew.hire("true")
    task_id = triago.create("Title", "--assignee", "backend")
    triago.sql(f"UPDATE tasks SET title = {LATIN_1}, tenant = {LATIN_1}, priority = 'high'")
    assert [one["task_id"] for one in crew.dispatch()["spawned"]] == [task_id]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("status", ["triage", "todo", "ready", "running"])
@pytest.mark.one_quick_case
def test_ids_that_read_alike_stop_no_tick_and_are_mended_apart(triago, crew, status):
    crew.hire("true")
    triago("init")
    for value in ("E8", "E9"):
        sql = "INSERT INTO tasks (id, title, status, assignee, created_at) VALUES (CAST(? AS TEXT), ?, ?, 'backend', 1)"
        triago.sql(sql, bytes.fromhex(f"74{value}"), value, status)
    assert crew.dispatch()["spawned"] == []
    triago("edit", "t\ufffd", "--mend")
    assert {triago.task(task["id"])["title"] for task in triago("list", "--json").json} == {"E8", "E9"}


@pytest.mark.sqlite_only
def test_a_date_in_a_time_column_is_read_as_that_time(triago):
    task_id = triago.create()
    triago.sql("UPDATE tasks SET created_at = '2026-01-01 00:00:00', max_runtime_seconds = 'long'")
    assert triago.task(task_id)["created_at"] == 1767225600
    triago("edit", task_id, "--mend")
    assert triago.sql("SELECT created_at, max_runtime_seconds FROM tasks") == [(1767225600, None)]


@pytest.mark.sqlite_only
def test_nulls_on_a_board_that_allows_them(triago, team, api):
    triago.sql("""CREATE TABLE tasks (id TEXT PRIMARY KEY, title TEXT, status TEXT, created_at INTEGER);
        CREATE TABLE task_comments (id INTEGER PRIMARY KEY, task_id TEXT, author TEXT, body TEXT, created_at INTEGER);
        INSERT INTO tasks VALUES ('a', NULL, 'triage', NULL), ('b', 'B', NULL, 1);
        INSERT INTO task_comments (task_id) VALUES ('a')""")
    assert len(triago("list").out.splitlines()) == 2
    assert named(triago).keys() == {"a", "b"}
    for task_id in "ab":
        triago("show", task_id)
        api.post(f"/tasks/{task_id}/mend")
    assert named(triago) == {}


@pytest.mark.sqlite_only
def test_a_malformed_subscription_is_not_told_the_same_news_for_ever(triago, board, task_id):
    triago.sql(f"UPDATE kanban_notify_subs SET chat_id = {LATIN_1}")
    with board.read() as store:
        assert store.subscriptions.with_news(["completed"], ["proposed"]) == []


@pytest.mark.parametrize("payload", ['{"reason": "caf\\udce9"}', '{"reason": NaN}', "[" * 400 + "]" * 400, "7"])
def test_json_that_only_python_would_write_is_served(triago, api, payload):
    task_id = triago.create()
    triago("block", task_id, "Why")
    triago.sql("UPDATE task_events SET payload = ?", payload)
    api.get(f"/tasks/{task_id}")
    api.get("/inbox")
    json.loads(triago("show", task_id, "--json").out, parse_constant=pytest.fail)


def test_broken_json_is_named_and_mended_in_either_store(triago):
    task_id = triago.create()
    triago.sql("UPDATE task_events SET payload = ?", "{'a': 1}")
    triago.sql("UPDATE tasks SET skills = 'sql'")
    assert named(triago)[task_id]["message"].endswith("skills is not a JSON list, task_events.payload is not JSON")
    triago("edit", task_id, "--mend")
    assert (named(triago), triago.events(task_id, "created")) == ({}, ["{'a': 1}"])


def test_an_export_with_malformed_values_is_restored_in_either_store(triago):
    task = {"id": "a", "title": {"hex": "636166e9"}, "status": "done", "created_at": {"hex": "78"}, "priority": 1.5}
    bring(triago, json.dumps(triago("export").json | {"tables": {"tasks": [task]}}))
    assert [triago.task("a")[name] for name in ("title", "created_at", "priority")] == ["caf\ufffd", 0, 1]


def test_only_the_store_decodes_leniently():
    with closing(SqliteDatabase(None)) as db:
        sql = f"SELECT {LATIN_1}, 'café'"
        assert db.rows(sql) == [("caf\ufffd", "café")]
        for row in db.stored_rows(sql):
            assert row == (b"caf\xe9", "café")
            with pytest.raises(UnicodeDecodeError):
                row[0].decode()
    with pytest.raises(UnicodeEncodeError):
        "\udce9".encode()
