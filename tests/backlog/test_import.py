"""What an import does to the board, whatever the file's format."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.backlog.links import first_cycle, on_cycles

FIXTURES = Path(__file__).parents[2] / "fixtures" / "imports"


def bring(triago, text, *flags, status=0):
    return triago("import", "-", *flags, stdin=text if isinstance(text, bytes) else text.encode(), status=status)


def cards(triago):
    """By title, oldest first."""
    ids = triago.sql("SELECT title, id FROM tasks ORDER BY rowid")
    return {title: triago.show(task_id) for title, task_id in ids}


def fields(card):
    """The note that holds what the tracker knew about a card."""
    return "".join(comment["body"] for comment in card["comments"] if comment["body"].startswith("Imported fields"))


def links(triago):
    """(waiter, prerequisite), by title."""
    sql = "SELECT w.title, p.title FROM task_links JOIN tasks p ON p.id = parent_id JOIN tasks w ON w.id = child_id"
    return set(triago.sql(sql))


@pytest.mark.parametrize("flags, held", [((), True), (("--plan",), False)])
def test_cards_arrive_in_triage_and_are_marked_as_imported(triago, board, flags, held):
    report = bring(triago, "One\nTwo\n", "--tenant", "shop", "--json", *flags).json
    assert (report["imported"], report["held"]) == (2, 2 * held)
    for card in cards(triago).values():
        assert (card["task"]["status"], card["task"]["tenant"], bool(card["held"])) == ("triage", "shop", held)
        with board.read() as store:
            assert store.imports.has(card["task"]["id"])


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_a_second_import_adds_nothing_even_from_standard_input(triago, path):
    first = triago("import", path, "--json").json
    before = triago("export").out
    second = bring(triago, path.read_bytes(), "--json").json
    assert (second["imported"], second["already_there"]) == (0, first["imported"])
    assert triago("export").out == before


def test_a_dry_run_writes_nothing(triago, home):
    assert "Would import 3 cards and 3 links" in triago("import", FIXTURES / "jira.csv", "--dry-run").out
    assert not home.exists()
    bring(triago, "One\n")
    report = bring(triago, "One\nTwo\n", "--dry-run", "--json").json
    assert (report["tasks"], report["already_there"]) == ([{"id": None, "title": "Two", "status": "triage"}], 1)
    assert list(cards(triago)) == ["One"]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("Title,Notes\nFine,\n" + "x" * 501 + ",\n", "Line 3: The title has 501 characters"),
        ("Title,Notes\nLong," + "x" * 1_100_000, "Line 2: The body is longer than the limit of 1 MB"),
        ("Title,Notes\n,Only notes\n", "No item has a title"),
        ("Title,Notes\nOne, two,three\n", "Line 2 has 3 cells"),
        ('Title,Notes\nOne,"never closed\nTwo,\n', "Line 2 is not valid CSV"),
        ("ID,Title,Needs\n1,A,2\n2,B,1\n", "waits for"),
        ("ID,Title,Needs\n1,A,1\n", "cycle at line 2: 1 waits for 1"),
        ('{"title": "One"}\n{"title": \n', "is not valid JSON"),
        ('[{"title": "One"}, 4]', "Item 2 is not an object"),
        ('[{"title": "\\ud800"}]', "not UTF-8"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("One\ncafé\n".encode("cp1252"), "Line 2 is not UTF-8 text"),
        (b"PK\x03\x04", "The workbook is damaged"),
        (" \n", "empty"),
        ("Row\n" * 100_001, "limit of 100,000 rows"),
        ("Title\n" + "Row\n" * 100_001, "limit of 100,000 rows"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause_and_creates_nothing(triago, home, content, cause):
    assert cause in bring(triago, content, status=1).err
    assert not home.exists()


def test_a_failure_while_writing_leaves_no_card(triago, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("orchestrator.store.tables.Imports.link", fail)
    triago("import", FIXTURES / "sheet.csv", status=1)
    assert cards(triago) == {}


def test_closed_items_come_later_on_request_and_block_nothing(triago):
    text = "ID,Title,Status,Needs\n1,Old,Done,\n2,Dropped,Won't do,\n3,New,Open,1 2 9\n"
    told = bring(triago, text).err
    assert "3 waits for 1, which is closed" in told and "3 waits for 9, which is not in the file" in told
    assert "Waits for: 9" in fields(cards(triago)["New"])
    bring(triago, text, "--include-closed")
    found = cards(triago)
    assert [card["task"]["status"] for card in found.values()] == ["triage", "done", "archived"]
    assert links(triago) == {("New", "Old"), ("New", "Dropped")}
    assert "stranded" not in triago("diagnostics", "--json", status=None).out


def test_a_grown_file_links_to_earlier_cards_and_respects_the_boards_own_links(triago):
    bring(triago, "ID,Title,Needs\n1,A,\n2,B,\n3,C,1\n")
    a, b, c = (card["task"]["id"] for card in cards(triago).values())
    triago("link", a, b)
    triago("unlink", a, c)
    result = bring(triago, "ID,Title,Needs\n1,A,4\n2,B,\n3,C,1 4\n4,D,2\n")
    assert "would close a cycle" in result.err
    assert links(triago) == {("B", "A"), ("D", "B"), ("C", "D")}


def test_only_a_trackers_own_id_makes_a_renamed_item_the_same(triago):
    for title in ("Before", "After"):
        bring(triago, f"Issue key,Summary\nAPP-1,{title}\n")
        bring(triago, f"ID,Title\n1,{title} in a sheet\n")
    assert list(cards(triago)) == ["After", "Before in a sheet", "After in a sheet"]


def test_repeated_lines_are_cards_and_repeated_records_are_not(triago):
    assert bring(triago, "Test\nTest\n", "--json").json["imported"] == 2
    assert bring(triago, "ID,Title\n1,A\n1,A\n1,B\n", "--json").json["imported"] == 2
    assert bring(triago, "Test\n", "--tenant", "other", "--json").json["imported"] == 1


def test_a_part_that_waits_for_its_parent_is_not_waited_for(triago):
    result = bring(triago, "ID,Title,Parent,Needs\n1,Epic,,\n2,After,1,1\n3,Part,1,\n")
    assert "1 does not wait for its part 2" in result.err
    assert links(triago) == {("After", "Epic"), ("Epic", "Part")}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.one_quick_case
def test_a_chain_deeper_than_pythons_stack(triago, step):
    entries = [{"id": n, "title": f"Step {n}", "needs": [n + step], "parent": 9999} for n in range(1500)]
    report = bring(triago, json.dumps([*entries, {"id": 9999, "title": "All"}]), "--json").json
    assert report["links"] == 1499 + 1500


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=14))
def test_a_link_is_on_a_cycle_exactly_when_its_waiter_leads_back(pairs):
    def reached(start):
        found = {start}
        for _ in range(7):
            found |= {then for first, then in pairs if first in found}
        return found

    expected = {(first, then) for first, then in pairs if first in reached(then)}
    assert on_cycles(pairs) == expected
    assert bool(first_cycle(pairs)) == bool(expected)


@pytest.mark.parametrize("field, column", [("status", "Done"), ("done", "Fatto")])
def test_a_mapped_column_of_ticks_closes_items(triago, field, column):
    bring(triago, f"Title,{column}\nA,yes\nB,no\nC,TRUE\n", "--map", f"{field}={column}")
    assert list(cards(triago)) == ["B"]


@pytest.mark.parametrize("side, expected", [("outward", ("A", "B")), ("inward", ("B", "A"))])
def test_jiras_dependency_links_and_dates(triago, side, expected):
    kind = {"name": "Dependency", "inward": "is depended on by", "outward": "depends on"}
    due = {"type": "doc", "content": [{"type": "date", "attrs": {"timestamp": "1767225600000"}}]}
    first = {"summary": "A", "description": due, "issuelinks": [{"type": kind, f"{side}Issue": {"key": "TZ-2"}}]}
    bring(triago, json.dumps([{"key": "TZ-1", "fields": first}, {"key": "TZ-2", "fields": {"summary": "B"}}]))
    assert (links(triago), cards(triago)["A"]["task"]["body"]) == ({expected}, "2026-01-01")
