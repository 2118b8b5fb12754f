import random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from orchestrator.board.completion import complete
from orchestrator.board.create import NewTask, create
from orchestrator.board.dependencies import link, unlink
from orchestrator.board.editing import archive
from orchestrator.domain.problem import Conflict
from orchestrator.store.sqlite import in_memory
from orchestrator.store.tasks import TaskFilter

OLD_HERMES = """
CREATE TABLE tasks (id TEXT PRIMARY KEY, title TEXT NOT NULL, body TEXT, assignee TEXT, status TEXT NOT NULL,
                    priority INTEGER, created_at INTEGER NOT NULL, theirs TEXT);
CREATE TABLE task_events (id INTEGER PRIMARY KEY, task_id TEXT, kind TEXT, payload TEXT, created_at INTEGER);
INSERT INTO tasks VALUES ('t_00000001', 'Old', NULL, NULL, 'review', NULL, 1, 'kept'),
                         ('t_00000002', 'Odd', NULL, NULL, 'limbo', NULL, 2, NULL);
INSERT INTO task_events VALUES (1, 't_00000001', 'created', 'not JSON', 1)"""


def test_reads_make_no_home(triago, home):
    assert triago("list", "--json").json == []
    for verb in ("show", "context", "complete", "decompose"):
        assert "unknown task id" in triago(verb, "t_00000000", status=1).err
    triago("profile", "list")
    triago("config", "get")
    assert not home.exists()


@pytest.mark.sqlite_only
def test_another_programs_board_is_read_untouched_and_written_whole(triago, team):
    triago.sql(OLD_HERMES)
    before = (team / "kanban.db").read_bytes()
    assert [task["status"] for task in triago("list", "--json").json] == ["review", "limbo"]
    assert triago.events("t_00000001", "created") == ["not JSON"]
    assert "Old" in triago("context", "t_00000001").out + triago("show", "t_00000001").out
    assert (team / "kanban.db").read_bytes() == before
    triago.create("New", "--parent", "t_00000001")
    triago("archive", "t_00000002")
    assert triago.sql("SELECT status, theirs FROM tasks WHERE title = 'Old'") == [("review", "kept")]
    assert triago.sql("PRAGMA journal_mode; PRAGMA user_version") == [("wal",), (0,)]


@pytest.mark.sqlite_only
def test_core_tables_get_no_rule_of_ours(triago):
    triago("init")
    for table, sql in triago.sql("SELECT tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL"):
        assert "REFERENCES" not in sql
        assert table.startswith("triago_") or not any(word in sql for word in ("CHECK", "TRIGGER", "UNIQUE"))


def test_rows_deleted_by_another_program_break_nothing(triago, model):
    root = triago.card()
    api, button, _ = triago("decompose", root, "--json").json["child_ids"]
    triago.sql("DELETE FROM tasks WHERE id IN (?, ?)", root, api)
    assert triago.show(button)["root"] is None
    assert "Call the endpoint." in triago("context", button).out


DAMAGE = {
    "text": lambda _: b"These are my notes, not a database.\n" * 50,
    "one byte": lambda _: b"x",
    "cut short": lambda data: data[: len(data) // 2],
    "noise": lambda data: data[:4096] + random.Random(1).randbytes(len(data) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.sqlite_only
def test_a_damaged_board_gets_one_message_and_is_left_alone(triago, model, home, damage):
    card = triago.card()
    path = home / "kanban.db"
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    for words in (["list"], ["init"], ["create", "x"], ["show", card], ["decompose", card], ["plan", "x"]):
        (line,) = triago(*words, status=1).err.splitlines()
        assert f"{path} is damaged" in line
    assert "is damaged" in triago("doctor", "--offline", status=1).out
    assert path.read_bytes() == damaged


@pytest.mark.sqlite_only
def test_a_board_from_a_newer_triago_is_refused(triago):
    triago("init")
    triago.sql("INSERT INTO triago_migrations VALUES (999)")
    assert "newer Triago" in triago("create", "x", status=1).err


@pytest.mark.slow
def test_first_writes_may_race(triago, home):
    writers = [triago.start("create", f"Task {number}") for number in range(6)]
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [("", 0)] * 6
    assert len(triago("list", "--json").json) == 6
    assert len(triago("profile", "list", "--json").json) == 6


@pytest.mark.sqlite_only
def test_board_choice_follows_hermes(triago, home, monkeypatch, tmp_path):
    def titles(*words):
        return [task["title"] for task in triago(*words, "list", "--json").json]

    triago.create("on default")
    (home / "kanban/boards/work").mkdir(parents=True)
    triago.create("on work", "--board", "work")
    (home / "kanban/current").write_text("work\n")
    monkeypatch.setenv("HERMES_HOME", str(home / "profiles/backend"))
    assert (titles(), titles("kanban", "--board", "default")) == (["on work"], ["on default"])
    monkeypatch.setenv("HERMES_KANBAN_DB", str(tmp_path / "pinned.db"))
    assert titles() == []


class Operations(RuleBasedStateMachine):
    """Random operations, beside a plain model of which links exist and which tasks finished."""

    tasks = Bundle("tasks")

    def __init__(self):
        super().__init__()
        self.opened = in_memory()
        self.store = self.opened.__enter__()
        self.links, self.finished = set(), set()

    def teardown(self):
        self.opened.__exit__(None, None, None)

    def reaches(self, start, goal):
        return start == goal or any(self.reaches(later, goal) for earlier, later in self.links if earlier == start)

    def is_free(self, task_id):
        return all(earlier in self.finished for earlier, later in self.links if later == task_id)

    @rule(target=tasks, parents=st.lists(tasks, max_size=3))
    def create(self, parents):
        task = create(self.store, NewTask("x", parents=parents))
        self.links |= {(parent, task.id) for parent in parents}
        return task.id

    @rule(earlier=tasks, later=tasks)
    def link(self, earlier, later):
        if self.reaches(later, earlier):
            with pytest.raises(Conflict), self.store.transaction():
                self.store.links.add(earlier, later)
        else:
            link(self.store, earlier, later)
            self.links.add((earlier, later))

    @rule(earlier=tasks, later=tasks)
    def unlink(self, earlier, later):
        if (earlier, later) in self.links:
            unlink(self.store, earlier, later)
            self.links.remove((earlier, later))

    @rule(task_id=tasks)
    def complete(self, task_id):
        if self.store.tasks.get(task_id).closed or not self.is_free(task_id):
            with pytest.raises(Conflict):
                complete(self.store, task_id)
        else:
            complete(self.store, task_id)
            self.finished.add(task_id)

    @rule(task_id=tasks)
    def archive(self, task_id):
        if self.store.tasks.get(task_id).status != "archived":
            archive(self.store, task_id)

    @rule(parent=tasks)
    def fail_half_way(self, parent):
        before = self.store.tasks.matching(TaskFilter(include_archived=True))
        with pytest.raises(Conflict), self.store.transaction():
            link(self.store, create(self.store, NewTask("x", parents=[parent])).id, parent)
        assert self.store.tasks.matching(TaskFilter(include_archived=True)) == before

    @invariant()
    def ready_exactly_when_free(self):
        for task in self.store.tasks.matching(TaskFilter()):
            assert {(other.id, task.id) for other in self.store.links.prerequisites(task.id)} <= self.links
            if not task.closed:
                assert task.status == ("ready" if self.is_free(task.id) else "todo")


TestOperations = Operations.TestCase
TestOperations.settings = settings(max_examples=60, stateful_step_count=30)


@pytest.mark.sqlite_only
def test_damage_in_a_table_that_a_command_would_not_touch_stops_it_too(triago, model, home):
    triago("comment", triago.card(), "x")
    ((page,),) = triago.sql("SELECT rootpage FROM sqlite_master WHERE name = 'task_comments'")
    data = bytearray((home / "kanban.db").read_bytes())
    data[(page - 1) * 4096 : page * 4096] = b"\xff" * 4096
    (home / "kanban.db").write_bytes(data)
    assert "is damaged" in triago("plan", "x", status=1).err
    assert ((home / "kanban.db").read_bytes(), model.requests) == (data, [])


@pytest.mark.parametrize("status", ["triage", "todo", "ready", "done", "archived"])
def test_a_columns_page_is_read_in_order_and_never_sorted(status):
    plans = []
    with in_memory() as store:
        rows = store._db.rows
        store._db.rows = lambda sql, values=(): plans.extend(rows(f"EXPLAIN QUERY PLAN {sql}", values)) or []
        store.columns.page(status, TaskFilter(include_archived=True), 0, 20)
    steps = " ".join(step[-1] for step in plans)
    assert ("USING INDEX triago_" in steps, "TEMP B-TREE" in steps) == (True, False), steps
