"""The columns that a newer Hermes adds to the core tables."""

import json

import pytest

from tests.support.newer_hermes import FINGERPRINT, add_columns

CHAT = ("--platform", "telegram", "--chat-id", "42")
DELIVERY = "SELECT chat_type, delivery_mode, delivery_metadata, last_ping_event_id FROM kanban_notify_subs"


def subscribe_as_hermes(triago, task_id):
    triago.sql(
        """INSERT INTO kanban_notify_subs (task_id, platform, chat_id, created_at, chat_type, delivery_mode,
           delivery_metadata, last_ping_event_id) VALUES (?, 'telegram', '42', 1, 'group', 'wake', '{}', 1)""",
        task_id,
    )


def used_by_newer_hermes(triago):
    task = triago.create("Theirs")
    triago("complete", task, "--summary", "Done")
    triago.create("Plain")
    add_columns(triago)
    triago.sql("ALTER TABLE tasks ADD COLUMN weight DOUBLE PRECISION DEFAULT 0.5")
    triago.sql("UPDATE tasks SET reasoning_effort = 'high', weight = 1.25 WHERE id = ?", task)
    triago.sql("UPDATE task_runs SET worker_started_at = ?", FINGERPRINT)
    subscribe_as_hermes(triago, task)
    return task


def exported(triago, *flags):
    return json.loads(triago(*flags, "export", "-").out)


def test_a_subtask_inherits_settings_and_not_the_state_of_a_run(triago, model):
    root = triago.card()
    add_columns(triago)
    triago.sql("ALTER TABLE tasks ADD COLUMN sandbox TEXT")
    triago.sql("ALTER TABLE tasks ADD COLUMN escalated_at BIGINT")
    triago.sql(
        """UPDATE tasks SET model_override = 'big', provider_override = 'nous', reasoning_effort = 'high',
           sandbox = 'strict', completion_contract = 'acme/shop', worker_started_at = ?, escalated_at = 5""",
        FINGERPRINT,
    )
    triago("decompose", root)
    assert triago.sql(
        """SELECT DISTINCT model_override, provider_override, reasoning_effort, sandbox, completion_contract,
           worker_started_at, escalated_at FROM tasks WHERE id <> ?""",
        root,
    ) == [("big", "nous", "high", "strict", None, None, None)]


@pytest.mark.sqlite_only
def test_a_unique_column_does_not_stop_a_plan(triago, model):
    root = triago.card()
    triago.sql("ALTER TABLE tasks ADD COLUMN slug TEXT; CREATE UNIQUE INDEX theirs ON tasks (slug)")
    triago.sql("UPDATE tasks SET slug = 'export'")
    assert triago("decompose", root, "--json").json["child_ids"]
    assert triago.sql("SELECT id FROM tasks WHERE slug IS NOT NULL") == [(root,)]


@pytest.mark.parametrize("subscribed_first", [True, False])
def test_a_subtasks_subscription_is_delivered_like_its_roots(triago, model, subscribed_first):
    root = triago.card()
    add_columns(triago)
    if subscribed_first:
        subscribe_as_hermes(triago, root)
    subtasks = triago("decompose", root, "--json").json["child_ids"]
    if not subscribed_first:
        subscribe_as_hermes(triago, root)
        triago("notify-subscribe", root, *CHAT)
    assert triago.sql(f"{DELIVERY} WHERE task_id <> ?", root) == [("group", "wake", "{}", 0)] * len(subtasks)


def test_a_restarted_task_loses_its_earlier_workers_fingerprint(triago):
    task = triago.create()
    add_columns(triago)
    triago.sql("UPDATE tasks SET worker_started_at = ?", FINGERPRINT)
    triago("claim", task)
    assert triago.sql("SELECT worker_started_at FROM tasks") == [(None,)]


def test_an_import_adds_the_columns_with_their_defaults(triago, tmp_path):
    used_by_newer_hermes(triago)
    triago("export", file := tmp_path / "board.json")
    before = exported(triago)
    assert before["tables"]["task_runs"][0]["worker_started_at"] == FINGERPRINT
    triago("boards", "create", "copy")
    triago("--board", "copy", "import", file, "--dry-run")
    assert "extra_columns" not in exported(triago, "--board", "copy")
    triago("--board", "copy", "import", file)
    after = exported(triago, "--board", "copy")
    assert after["extra_columns"] == before["extra_columns"]
    assert after["extra_columns"]["kanban_notify_subs"]["delivery_mode"] == "TEXT NOT NULL DEFAULT 'notify'"
    for table in ("tasks", "task_runs", "kanban_notify_subs", "task_comments"):
        assert after["tables"][table] == before["tables"][table]


def test_an_import_puts_text_in_a_number_column_and_renumbers_a_cursor(triago, tmp_path):
    used_by_newer_hermes(triago)
    triago("export", file := tmp_path / "board.json")
    for table in ("tasks", "task_runs", "kanban_notify_subs"):
        triago.sql(f"DELETE FROM {table}")
    triago.sql("ALTER TABLE task_runs DROP COLUMN worker_started_at")
    triago.sql("ALTER TABLE task_runs ADD COLUMN worker_started_at BIGINT")
    ((last_event,),) = triago.sql("SELECT MAX(id) FROM task_events")
    triago("import", file)
    assert triago.sql("SELECT worker_started_at FROM task_runs") == [(FINGERPRINT,)]
    assert triago.sql(DELIVERY) == [("group", "wake", "{}", last_event + 1)]


@pytest.mark.parametrize(
    ("name", "definition"), [("mood", "TEXT CHECK (mood = 'calm')"), ("two words", "TEXT"), ("rowid", "TEXT")]
)
def test_a_column_that_cannot_be_added_becomes_a_comment(triago, tmp_path, name, definition):
    task = triago.create()
    document = exported(triago) | {"extra_columns": {"tasks": {name: definition}}}
    document["tables"]["tasks"][0][name] = "cross"
    (file := tmp_path / "board.json").write_text(json.dumps(document))
    triago("boards", "create", "copy")
    triago("--board", "copy", "import", file)
    assert "extra_columns" not in exported(triago, "--board", "copy")
    assert f"tasks.{name}: cross" in triago("--board", "copy", "show", task).out


@pytest.mark.hosts
def test_migrate_keeps_every_value_and_default(triago, database, monkeypatch):
    monkeypatch.delenv("TRIAGO_DATABASE_URL")
    task = used_by_newer_hermes(triago)
    before = exported(triago)["tables"]
    monkeypatch.setenv("TRIAGO_DATABASE_URL", database)
    triago("migrate")
    after = exported(triago)["tables"]
    for table in ("tasks", "task_runs", "kanban_notify_subs"):
        assert after[table] == before[table]
    assert triago.sql("SELECT worker_started_at FROM task_runs") == [(FINGERPRINT,)]
    triago("notify-subscribe", triago.create(), *CHAT)
    assert triago.sql(f"{DELIVERY} WHERE task_id <> ?", task) == [(None, "notify", None, 0)]
