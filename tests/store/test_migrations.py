"""Both stores have the same tables. A board of an older format is read as it is, and migrated by the first write."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import product

import apsw
import pytest

from orchestrator.board.board import Board
from orchestrator.store.schema import CORE_TABLES, VERSION, backfills, filled_tables
from orchestrator.store.sqlite import SqliteDatabase
from tests.support.release import FORMAT_6, FORMAT_7, WORK, WORK_IN_FORMAT_7, Released, unpack_release

both_stores = pytest.mark.parametrize(
    "store",
    [pytest.param("sqlite", marks=pytest.mark.sqlite_only), pytest.param("postgres", marks=pytest.mark.hosts)],
)

_OF_SCHEMA = "relnamespace = to_regnamespace(?)"
_CATALOGUE = (
    f"""SELECT relname, relkind::text, attnum, attname, format_type(atttypid, atttypmod),
               attcollation::regcollation::text, attnotnull, attidentity::text, pg_get_expr(adbin, adrelid)
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attnum > 0 AND {_OF_SCHEMA}""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = ?",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = to_regnamespace(?)",
    f"""SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
        WHERE NOT tgisinternal AND {_OF_SCHEMA}""",
    "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = to_regnamespace(?)",
)


def definitions(url, schema):
    """Everything that PostgreSQL knows of a schema's columns, indexes, constraints, triggers and functions."""
    from tests.support.postgres import as_another_program

    return [sorted(map(str, as_another_program(url, sql, [schema]))) for sql in _CATALOGUE]


def contents(triago, home, database):
    """Changes if anything at all is written to the board."""
    if not database:
        with closing(apsw.Connection(str(home / "kanban.db"))) as connection:
            return connection.serialize("main")
    tables = triago.sql("SELECT schemaname, tablename FROM pg_tables WHERE schemaname LIKE 'triago%' ORDER BY 1, 2")
    rows = [sorted(map(str, triago.sql(f"SELECT * FROM {schema}.{table}"))) for schema, table in tables]
    return definitions(database, "triago_default"), rows


def format_of(triago, database):
    return triago.sql(f"SELECT MAX(version) FROM {'triago.boards' if database else 'triago_migrations'}")[0][0]


class OldBoard:
    """A finished worktree task, a task that waits for it, and a held card, all made by the release."""

    def __init__(self, run):
        self.run = run
        self.done = run.create("--workspace", "worktree", "--branch", "feature")
        self.waiter = run.create("--parent", self.done)
        self.held = run.create("--triage")
        run.work(self.done, "echo x > feature; git add .; git commit -qm Feature")
        run("comment", self.waiter, "Mind the café")
        run("hold", self.held)
        self.listed = json.loads(run("list", "--json"))
        self.tables = json.loads(run("export", "-"))["tables"]

    def is_whole_in(self, export):
        """Whether an export has exactly the release's rows, apart from new columns."""
        return all(
            [{name: new[name] for name in row} for row, new in zip(rows, export["tables"][table], strict=True)] == rows
            for table, rows in self.tables.items()
        )


@pytest.fixture
def old(release, repository, team, database):
    return OldBoard(Released(release, repository))


@both_stores
def test_reads_leave_an_old_board_as_it_is_and_the_first_write_migrates_it(triago, home, database, old, store):
    before = contents(triago, home, database)
    reads = [
        ("list", "--json"),
        ("export", "-"),
        ("list", "--search", "task"),
        ("related", old.waiter, "--json"),
        ("boards", "list", "--json"),
        ("calls", "--json"),
        ("assignees", "--json"),
        *((verb, task_id) for verb in ("show", "runs", "context") for task_id in (old.done, old.waiter, old.held)),
    ]
    answers = [triago(*words).out for words in reads]
    for words in (("stats",), ("diagnostics",), ("notify-list",), ("dispatch", "--dry-run")):
        triago(*words)
    triago("import", "-", "--dry-run", stdin=b"- [ ] A new card\n")
    assert "intact" in triago("doctor", "--offline", status=None).out
    listed = triago("list", "--json").json
    assert [{key: new[key] for key in row} for row, new in zip(old.listed, listed, strict=True)] == old.listed
    assert old.is_whole_in(triago("export", "-").json)
    worktree = triago.show(old.done)["worktree"]
    assert (worktree["branch"], bool(worktree["base_commit"]), bool(worktree["folder"])) == ("feature", True, True)
    assert (format_of(triago, database), contents(triago, home, database)) == (6, before)
    assert json.loads(old.run("list", "--json")) == old.listed

    triago("init")
    assert format_of(triago, database) == VERSION
    assert [triago(*words).out for words in reads] == answers


@pytest.mark.sqlite_only
def test_an_old_board_is_read_from_a_read_only_file(home, old):
    # File permissions do not bind root until it gives up this capability.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(*words):
        command = [*unprivileged, sys.executable, "-P", "-m", "orchestrator", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    (file := home / "kanban.db").chmod(0o444)
    before = file.read_bytes()
    assert old.waiter in run("list").stdout
    assert "feature" in run("show", old.done).stdout
    assert old.is_whole_in(json.loads(run("export", "-").stdout))
    assert "readonly" in run("create", "New").stderr
    assert file.read_bytes() == before


@pytest.mark.hosts
@pytest.mark.parametrize(("commit", "work"), [(FORMAT_6, WORK), (FORMAT_7, WORK_IN_FORMAT_7)], ids=["6", "7"])
def test_a_migrated_server_is_identical_to_a_new_one(
    triago, cluster, database, repository, team, tmp_path_factory, monkeypatch, commit, work
):
    old = OldBoard(Released(unpack_release(tmp_path_factory.mktemp("release"), commit), repository, work))
    triago("init")
    assert old.is_whole_in(triago("export", "-").json)
    with cluster.database() as new:
        monkeypatch.setenv("TRIAGO_DATABASE_URL", new)
        triago("init")
        for schema in ("triago", "triago_default"):
            expected = definitions(new, schema)
            assert all(expected)
            assert definitions(database, schema) == expected


@pytest.mark.hosts
def test_a_dry_run_on_an_old_board_does_not_lock_out_readers(board, triago, database, old):
    with board.storage.rehearsing() as rehearsal, rehearsal.transaction():
        rehearsal.workspaces.update(old.done, head_commit="abc")
        with board.read() as store:
            assert (store.workspaces.of(old.done).head_commit, rehearsal.workspaces.of(old.done).head_commit) == (
                None,
                "abc",
            )
    assert format_of(triago, database) == 6


@pytest.mark.hosts
def test_both_stores_have_the_same_tables_columns_and_indexes(triago, database):
    from orchestrator.store.postgres.connections import Server
    from orchestrator.store.postgres.database import PostgresDatabase

    def shape(db, table):
        # Each database writes types and defaults in its own way.
        return [
            (name, replace(column, declared="", default=column.has_default))
            for name, column in db.columns(table).items()
        ]

    triago("init")
    with closing(SqliteDatabase(None)) as file, closing(PostgresDatabase(Server(database), "default")) as server:
        file.prepare_for_writing()
        tables = {
            name for (name,) in server.rows("SELECT tablename FROM pg_tables WHERE schemaname = ?", [server.schema])
        }
        # SQLite keeps the logs and the full-text index in files of their own.
        assert {name for name in tables if not name.startswith("triago_search")} == {*file.tables(), "triago_logs"}
        for table in file.tables():
            assert shape(server, table) == shape(file, table), table
        indexes = server.rows("SELECT indexname FROM pg_indexes WHERE schemaname = ?", [server.schema])
        assert set(file.rows("SELECT name FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL")) <= set(indexes)


def test_no_backfill_writes_to_a_table_that_hermes_shares():
    assert filled_tables(backfills(1)).isdisjoint(CORE_TABLES)


ODD_PAYLOADS = [None, "", "not JSON", "[1]", "7", '"tip"', "null", '{"tip": null}', '{"tip": ', "[" * 50_000]


@both_stores
@pytest.mark.one_quick_case
def test_backfills_reach_a_board_that_is_read_migrated_or_restored(triago, board, release, repository, tmp_path, store):
    old = Released(release, repository)
    task_id = old.create()
    merges = [json.dumps({"tip": "a1", "into": into, "commit": "c3", "x": "\0"}) for into in ("earlier", 'caf\xe9"')]
    kinds = {"merged", *re.findall(r"'(\w+)'", " ".join(backfills(1)))}
    for kind, payload in [*product(kinds, ODD_PAYLOADS), *product(["merged"], merges)]:
        sql = "INSERT INTO task_events (task_id, kind, payload, created_at) VALUES (?, ?, ?, 1)"
        triago.sql(sql, task_id, kind, payload)
    old("export", tmp_path / "old.json")

    def landings(board):
        with board.read() as opened:
            return [(one.tip, one.state, one.base_branch, one.landed_at) for one in opened.landings.of(task_id)]

    expected = [("a1", "merged", 'caf\xe9"', "c3")]
    assert landings(board) == expected
    triago("init")
    assert landings(board) == expected
    triago("boards", "create", "other")
    triago("--board", "other", "import", tmp_path / "old.json")
    assert landings(Board.named(board.home, "other")) == expected


@pytest.mark.hosts
def test_backfills_reach_an_old_file_that_is_moved_to_a_server(triago, board, release, repository, monkeypatch):
    with monkeypatch.context() as in_file:
        in_file.setenv("TRIAGO_DATABASE_URL", "")
        task_id = Released(release, repository).create("--triage")
        triago.sql("INSERT INTO task_events (task_id, kind, created_at) VALUES (?, 'rejected', 1)", task_id)
    triago("migrate")
    with board.read() as store:
        assert (board.backend.spans_hosts, store.cards.of(task_id).is_plan_refused) == (True, True)


@pytest.mark.sqlite_only
def test_a_board_on_one_host_ignores_imported_host_names(triago, board):
    task_id = triago.create()
    triago.sql("INSERT INTO triago_workspaces (task_id, host) VALUES (?, 'elsewhere')", task_id)
    with board.read() as store:
        assert store.workspaces.of(task_id).host is None


@pytest.mark.sqlite_only
def test_sqlite_does_not_load_the_postgres_libraries(triago):
    triago.create()
    for verb in ("list", "dispatch"):
        command = [sys.executable, "-X", "importtime", "-P", "-m", "orchestrator", verb]
        imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert ("apsw" in imported, "psycopg" in imported, "procrastinate" in imported) == (True, False, False)
