"""Search finds what was typed, wherever the index is kept, and whoever last changed the board."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice

import apsw
import pytest

from orchestrator.board.create import NewTask, create
from orchestrator.domain.task import Author
from orchestrator.store import search, search_index
from orchestrator.store.tasks import TaskFilter
from tests.support.workers import until

CARDS = {
    "cafe": NewTask("Menu du café", "Crème brûlée, Straße, Łódź", tags=["Urgent", "front-end"]),
    "export": NewTask("Export invoices", "An urgent CSV file, 100% of #123, in C++", tags=["billing"]),
    "import": NewTask("Invoices export slowly", 'It is NOT "near" done: see InputStream 2.9.10', tags=["billing-ui"]),
    "chinese": NewTask("导出发票为CSV文件", "日本語のテスト"),
}


@pytest.fixture
def stored(monkeypatch):
    """Treats a board of a few cards like a large one, whose index is stored and follows the event log."""
    monkeypatch.setattr(search, "_SMALL_BOARD_CARDS", 0)
    monkeypatch.setattr(search_index, "_ALWAYS_COMPARED", 0)


@pytest.fixture(params=["in memory", "stored"])
def anywhere(request):
    if request.param == "stored":
        request.getfixturevalue("stored")


@pytest.fixture
def ids(board):
    with board.write() as store:
        return {name: create(store, new).id for name, new in CARDS.items()}


def titles(board, typed):
    with board.read() as store:
        return {task.title for task in store.tasks.matching(TaskFilter(search=typed, include_archived=True))}


SEARCHES = {
    "CAFE creme": "cafe",
    "cafe\u0301 strasse lodz": "cafe",
    "export invoices": "export import",
    '"export invoices"': "export",
    "“invoices export”": "import",
    '"export invoice"': "",
    '"export inv': "export",
    '"invoices an"': "",
    "ex in": "export import",
    "voice": "export import",
    "stream 2.9": "import",
    "2.10": "",
    "urgent": "cafe export",
    "#urgent": "cafe",
    "#billing": "export",
    "#bill slowly": "import",
    "#front-end": "cafe",
    "#123": "export",
    "#invoices": "",
    "发票": "chinese",
    "票发": "",
    "csv 导出 テスト": "chinese",
    "c++": "export",
    "%": "export",
    "NOT near": "import",
    "export OR menu": "",
    "export -slowly": "",
    "title:export ex* ^a & !b | (c) \\ ' {": "",
    '""': "cafe export import chinese",
    "x" * 500: "",
}


def test_what_is_typed(board, ids, anywhere):
    for typed, names in SEARCHES.items():
        assert titles(board, typed) == {CARDS[name].title for name in names.split()}, typed
    for typed in (ids["cafe"], ids["cafe"][:-1], ids["cafe"][2:]):
        assert titles(board, typed) == {"Menu du café"}


def test_the_page_searches_and_counts_in_the_same_way(api, ids, anywhere):
    assert [one["id"] for one in api.get("/search", q='#urgent "du cafe"')] == [ids["cafe"]]
    assert sum(api.get("/counts", q="invoic").values()) == 2


def test_a_word_that_thousands_of_cards_have(triago, board, tmp_path):
    (backlog := tmp_path / "backlog.txt").write_text("".join(f"Chore {n}\n" for n in range(2100)) + "Other\n")
    triago("import", str(backlog), "--format", "list")
    assert len(titles(board, "chore")) == 2100


def test_edits_and_tags_are_found_at_once(triago, board, ids, anywhere):
    assert titles(board, "menu")
    triago("edit", ids["cafe"], "--title", "Drinks", "--tag", "summer")
    triago.create("Drinks, again")
    assert (titles(board, "menu"), titles(board, "drinks")) == (set(), {"Drinks", "Drinks, again"})
    assert titles(board, "summer") == {"Drinks"}


def retitle(triago, task_id, title, *, with_event=True):
    triago.sql("UPDATE tasks SET title = ? WHERE id = ?", title, task_id)
    if with_event:
        triago.sql("INSERT INTO task_events (task_id, kind, created_at) VALUES (?, 'edited', 1)", task_id)


def test_another_programs_changes_are_found(triago, board, ids, anywhere):
    assert not titles(board, "zebra")
    retitle(triago, ids["cafe"], "Zebra one")
    assert titles(board, "zebra") == {"Zebra one"}
    # The new card may be given the deleted one's number.
    triago.sql("DELETE FROM tasks WHERE id = ?", ids["chinese"])
    triago.sql("INSERT INTO tasks (id, title, status, created_at) VALUES ('t_new', 'Zebra two', 'todo', 1)")
    assert (titles(board, "zebra"), titles(board, "发票")) == ({"Zebra one", "Zebra two"}, set())


def test_an_edit_is_found_after_its_event_was_deleted(triago, board, ids, stored):
    assert not titles(board, "zebra")
    retitle(triago, ids["cafe"], "Zebra")
    triago.sql("DELETE FROM task_events WHERE kind = 'edited'")
    assert titles(board, "zebra") == {"Zebra"}


def test_an_edit_with_no_event_is_found_on_a_board_of_usual_size(triago, board, ids, monkeypatch):
    monkeypatch.setattr(search, "_SMALL_BOARD_CARDS", 0)
    assert not titles(board, "zebra")
    retitle(triago, ids["cafe"], "Zebra", with_event=False)
    assert titles(board, "zebra") == {"Zebra"}


def test_a_large_board_reads_only_what_the_log_names_until_gc(triago, board, ids, stored):
    assert not titles(board, "zebra")
    retitle(triago, ids["cafe"], "Zebra", with_event=False)
    retitle(triago, ids["export"], "Zebra, logged")
    assert titles(board, "zebra") == {"Zebra, logged"}
    triago("gc")
    assert titles(board, "zebra") == {"Zebra", "Zebra, logged"}


def test_a_change_that_was_rolled_back_is_not_found(board, ids, anywhere):
    wanted = TaskFilter(search="zebra")
    with board.write() as store:
        with pytest.raises(KeyError), store.transaction():
            create(store, NewTask("Zebra"))
            store.tasks.matching(wanted)
            raise KeyError
        create(store, NewTask("Horse"))
        assert not store.tasks.matching(wanted)
        assert store.tasks.matching(TaskFilter(search="horse"))


@pytest.mark.parametrize("steps", [1, 3])
def test_a_search_is_whole_while_the_index_is_half_built(triago, board, ids, stored, monkeypatch, steps):
    monkeypatch.setattr(search_index, "_CARDS_IN_A_STEP", 1)
    with board.read() as store:
        index = store.search.stored_index()
    with closing(index):
        rest = index.catching_up_early()
        assert len(list(islice(rest, steps))) == steps
        retitle(triago, ids["cafe"], "Zebra")
        assert (titles(board, "zebra"), titles(board, "发票")) == ({"Zebra"}, {CARDS["chinese"].title})
        retitle(triago, ids["cafe"], "Zebra again")
        list(rest)
    assert titles(board, "again") == {"Zebra again"}


@pytest.mark.sqlite_only
def test_a_daemon_indexes_a_large_board_with_no_search(board, home, daemon):
    def indexed():
        with suppress(apsw.Error), closing(apsw.Connection(f"{board.path}.search", apsw.SQLITE_OPEN_READONLY)) as file:
            return file.execute("SELECT COUNT(*) FROM triago_search_cards").get

    daemon()
    with board.write() as store, store.transaction():
        for number in range(600):
            create(store, NewTask(f"Card {number}"))
    until(lambda: indexed() == 600)


def test_several_first_searches_at_once(board, ids, stored):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: titles(board, "menu"), range(4))) == [{"Menu du café"}] * 4


def test_a_card_at_the_limit_of_length_is_indexed_whole(board, stored):
    with board.write() as store:
        create(store, NewTask("Long", " ".join(f"w{n}" for n in range(130_000)) + " " + "z" * 5000 + " the end"))
    assert titles(board, '"the end" w129999') == {"Long"}


@pytest.mark.hosts
def test_a_server_keeps_the_index_and_one_without_its_tables_still_answers(triago, board, ids, stored):
    assert titles(board, "menu")
    assert triago.sql("SELECT COUNT(*) FROM triago_search") == [(len(ids),)]
    triago.sql("DROP TABLE triago_search_words")
    assert titles(board, "menu") == {"Menu du café"}


@pytest.mark.sqlite_only
class TestTheIndexFile:
    def test_a_small_board_has_none(self, board, home, ids):
        assert titles(board, "menu")
        assert not (home / "kanban.db.search").exists()

    def test_it_is_private_and_the_board_is_not_written(self, board, home, ids, stored):
        def content():
            with closing(apsw.Connection(str(board.path))) as connection:
                return connection.serialize("main")

        before = content()
        board.path.chmod(0o444)
        assert titles(board, "menu")
        assert content() == before
        assert stat.S_IMODE((home / "kanban.db.search").stat().st_mode) == 0o600

    def test_deleted_text_leaves_it(self, triago, board, home, ids, stored):
        secret = triago.create("Password", "--body", "hunter2xyzzy")
        assert titles(board, "hunter2xyzzy")
        triago("edit", secret, "--body", "Removed")
        triago("gc")
        assert b"xyzzy" not in (home / "kanban.db.search").read_bytes()

    def test_a_damaged_one_is_made_again(self, board, home, ids, stored):
        (index := home / "kanban.db.search").write_bytes(b"damaged" * 1000)
        for _ in range(2):
            assert titles(board, "menu")
        assert index.read_bytes().startswith(b"SQLite")

    def test_search_works_where_it_cannot_be_made(self, board, home, ids, stored):
        (home / "kanban.db.search").mkdir()
        assert titles(board, "menu")

    def test_it_follows_a_board_that_was_restored(self, triago, board, ids, stored, tmp_path):
        triago("backup", str(backup := tmp_path / "backup.db"))
        triago("edit", ids["cafe"], "--title", "Drinks")
        assert titles(board, "drinks")
        shutil.copy(backup, board.path)
        triago("comment", ids["export"], "This event takes the id of the edit")
        assert (titles(board, "drinks"), titles(board, "menu")) == (set(), {"Menu du café"})

    def test_malformed_text_is_searched_as_it_is_shown(self, triago, board, ids, stored):
        triago.sql("UPDATE tasks SET body = CAST(X'7a6562726120e9' AS TEXT) WHERE id = ?", ids["cafe"])
        found = json.loads(triago("list", "--search", "zebra", "--json").out)
        assert [one["id"] for one in found] == [ids["cafe"]]

    def test_a_board_that_only_hermes_has_written_is_searched_and_left_alone(self, triago, board, ids, stored):
        ours = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'triago%'"
        for (table,) in triago.sql(ours):
            triago.sql(f"DROP TABLE {table}")
        assert titles(board, "menu") == {"Menu du café"}
        retitle(triago, ids["cafe"], "Zebra")
        assert (titles(board, "zebra"), triago.sql(ours)) == ({"Zebra"}, [])


def test_a_rewritten_card_is_found_by_its_original_words(board, ids):
    with board.write() as store, store.transaction():
        for name, task_id in ids.items():
            store.plans.keep_revision(store.tasks.get(task_id), Author())
            store._db.update("tasks", task_id, title=name[::-1], body="Rewritten")
    for typed, names in SEARCHES.items():
        assert titles(board, typed) == {name[::-1] for name in names.split()}, typed
    assert len(titles(board, "rewritten")) == len(ids)
