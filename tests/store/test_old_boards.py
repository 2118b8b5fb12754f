"""A board from a Hermes that gave events, comments and runs text ids."""

import pytest

pytestmark = pytest.mark.sqlite_only

TEXT_IDS = """
CREATE TABLE tasks (id TEXT PRIMARY KEY, title TEXT NOT NULL, assignee TEXT, status TEXT NOT NULL,
                    created_at INTEGER NOT NULL, current_run_id INTEGER, spawn_failures INTEGER);
CREATE TABLE task_comments (id TEXT PRIMARY KEY, task_id TEXT, author TEXT, body TEXT, created_at INTEGER,
                            mood TEXT DEFAULT 'calm');
CREATE TABLE task_events (id TEXT PRIMARY KEY, task_id TEXT, run_id TEXT, kind TEXT, payload TEXT, created_at INTEGER);
CREATE TABLE task_runs (id TEXT PRIMARY KEY, task_id TEXT, status TEXT, started_at INTEGER, summary TEXT);
CREATE TABLE kanban_notify_subs (task_id TEXT, platform TEXT, chat_id TEXT, created_at INTEGER, last_event_id TEXT);
CREATE INDEX theirs ON task_comments (author);
CREATE VIEW remarks AS SELECT body FROM task_comments;
INSERT INTO tasks VALUES ('t_1', 'Old', 'backend', 'running', 1, 'run-a', 2);
INSERT INTO task_runs VALUES ('run-z', 't_1', 'crashed', 1, 'First'), ('run-a', 't_1', 'running', 2, 'Second');
INSERT INTO task_comments VALUES ('z', 't_1', 'ann', 'First', 1, 'glad'), (NULL, 't_1', NULL, 'Second', 2, NULL);
INSERT INTO task_events VALUES ('9', 't_1', NULL, 'created', NULL, 1), ('10', 't_1', 'run-a', 'claimed', NULL, 2),
                               (NULL, 't_1', NULL, 'commented', NULL, 3);
INSERT INTO kanban_notify_subs VALUES ('t_1', 'telegram', '1', 1, '10')"""


@pytest.fixture(autouse=True)
def old(triago, team):
    triago.sql(TEXT_IDS)


def test_it_reads_the_same_before_and_after_the_first_write_converts_it(triago, team):
    def answers():
        export = triago("export").json["tables"]
        return triago.show("t_1"), export, triago("notify-list", "--json").json

    file = (team / "kanban.db").read_bytes()
    before = shown, tables, _ = answers()
    triago("diagnostics")
    triago("dispatch", "--dry-run")
    assert (team / "kanban.db").read_bytes() == file
    assert [(run["id"], run["summary"]) for run in shown["runs"]] == [(1, "First"), (2, "Second")]
    assert [(event["kind"], event["run_id"]) for event in shown["events"]] == [
        ("created", None),
        ("claimed", 2),
        ("commented", None),
    ]
    assert (tables["tasks"][0]["current_run_id"], tables["tasks"][0]["consecutive_failures"]) == (2, 2)
    assert tables["kanban_notify_subs"][0]["last_event_id"] == 2
    triago("init")
    assert answers() == before


def test_work_goes_on_and_another_programs_additions_stay(triago):
    triago("comment", "t_1", "Third")
    triago("complete", "t_1", "--summary", "Done")
    assert [run["summary"] for run in triago.show("t_1")["runs"]] == ["First", "Done"]
    assert triago.sql("SELECT id, mood FROM task_comments") == [(1, "glad"), (2, None), (3, "calm")]
    assert triago.sql("SELECT body FROM remarks") == [("First",), ("Second",), ("Third",)]
    assert triago.sql("SELECT tbl_name FROM sqlite_master WHERE name = 'theirs'") == [("task_comments",)]


def test_the_old_ids_are_kept_in_a_copy(triago, home):
    before = triago.sql("SELECT * FROM task_comments")
    triago("comment", "t_1", "Third")
    assert triago.sql(f"ATTACH '{home}/kanban.db.text-ids' AS old; SELECT * FROM old.task_comments") == before


def test_a_board_that_the_release_half_converted_is_finished(triago, release, repository):
    from tests.support.release import Released

    Released(release, repository)("init")
    triago("comment", "t_1", "Third")
    assert [comment["body"] for comment in triago.show("t_1")["comments"]] == ["First", "Second", "Third"]
