"""What each kind of file becomes."""

import csv
import io

import pytest

from orchestrator.backlog.records import format_date, read_date
from tests.backlog.test_import import FIXTURES, bring, cards, fields, links


def remarks(card):
    return [(comment["author"], comment["body"]) for comment in card["comments"] if comment["body"] != fields(card)]


def test_markdown(triago):
    triago("import", FIXTURES / "backlog.md")
    found = cards(triago)
    assert list(found) == ["Export invoices", "Choose the columns", "Search by café name", "Remember recent searches"]
    assert found["Export invoices"]["task"]["body"] == "Accountants want one file a month.\n- as CSV"
    assert remarks(found["Export invoices"]) == [("import", "Agreed at the spring planning.")]
    assert "Section: Shop backlog > Billing" in fields(found["Choose the columns"])
    assert remarks(found["Choose the columns"]) == [("import", "Part of: Export invoices")]
    assert links(triago) == {("Export invoices", "Choose the columns")}


@pytest.mark.parametrize(
    "text, titles",
    [
        ("One, with a comma\n\nTwo; more\n", ["One, with a comma", "Two; more"]),
        ("My ideas\n\n* One\n* Two\n", ["One", "Two"]),
        ("Todo\n1) One\n2) Two\n", ["One", "Two"]),
        ("[ ] One\n[x] Old\n", ["One"]),
        ("One\n  - detail\nTwo\n", ["One", "Two"]),
        ("- One\n  ```\n- not a card\n  ```\n- Two\n", ["One", "Two"]),
        ("## To do\n- One\n## Done\n- Old\n- [ ] Two\n- ~~Gone~~\n", ["One", "Two"]),
        ("# Ideas\n\n## One\n\nWhy.\n\n## Two\n\nBecause.\n", ["One", "Two"]),
        ("# Ideas\nOne\nTwo\n", ["One", "Two"]),
        ("| Task | Status |\n|---|---|\n| One | Open |\n| Old | Done |\n", ["One"]),
        ("Phase two\n4. One\n5. Two\n", ["One", "Two"]),
        ("1. One\n  - detail\n\n  more detail\n2. Two\n", ["One", "Two"]),
        ("    •\u00a0One\n    ◦ Two\n", ["One", "Two"]),
        ("Ideas\n=====\nOne\n---\nTwo\n", ["One", "Two"]),
        ("## One ##\nWhy.\n## Two ##\n", ["One", "Two"]),
        ("- # of users\n- " + "- " * 30 + "x\n- Two\n", ["# of users", "- " * 30 + "x", "Two"]),
        ("## One\n#\n## Two\n", ["One", "Two"]),
        ("Title\nOne\nTwo\n", ["One", "Two"]),
        ('["One", "Two"]', ["One", "Two"]),
        ('{"items": [{"name": "One"}], "totalCount": 1}', ["One"]),
    ],
)
def test_other_ways_to_write_a_list(triago, text, titles):
    bring(triago, text)
    assert list(cards(triago)) == titles


def test_jira(triago):
    triago("import", FIXTURES / "jira.csv")
    card = cards(triago)["Export invoices"]
    assert (card["task"]["priority"], card["tags"]) == (2, ["billing", "export"])
    assert card["task"]["body"].startswith('One file a month,\nwith "net" and gross.')
    for kept in ("Custom field (Story Points): 5", "Created: 2026-03-26 14:30:00"):
        assert kept in fields(card)
    assert remarks(card) == [("support", "Asked for twice; still wanted."), ("import", "Part of: Billing (SHOP-1)")]
    assert links(triago) == {
        ("Export invoices", "Choose the columns"),
        ("Billing", "Export invoices"),
        ("Billing", "Choose the columns"),
    }
    assert triago.sql("SELECT * FROM triago_parts") == []


def test_linear(triago):
    triago("import", FIXTURES / "linear.csv", "--include-closed")
    assert [card["task"]["status"] for card in cards(triago).values()] == ["triage", "triage", "done", "archived"]
    assert links(triago) == {("Export invoices", "Choose the columns")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_github(triago, encoding):
    bring(triago, (FIXTURES / "github.json").read_text("utf-8").encode(encoding))
    (card,) = cards(triago).values()
    assert card["task"]["body"].startswith("One file a month.\nAlso for the café.")
    assert "assignees: web-team" in fields(card) and "Spring" in fields(card)
    assert (card["task"]["assignee"], card["tags"]) == (None, ["billing"])
    assert remarks(card) == [("support", "Asked for twice.")]
    assert triago("import", FIXTURES / "github.tsv", "--json").json["already_there"] == 1


def test_task_master(triago):
    triago("import", FIXTURES / "taskmaster.json")
    found = cards(triago)
    assert "Name the file after the month." in found["Export invoices"]["task"]["body"]
    assert "Open it in a spreadsheet." in found["Export invoices"]["task"]["body"]
    assert found["Write the file"]["task"]["priority"] == 1
    parts = ["Choose the columns", "Write the file", "Add the button"]
    assert links(triago) == {
        *(("Export invoices", other) for other in ["Model invoices", *parts]),
        *zip(parts, ["Model invoices", *parts], strict=False),
    }


def test_beads(triago):
    assert "ops-z9, which is not in the file" in triago("import", FIXTURES / "beads.jsonl").err
    found = cards(triago)
    assert [card["task"]["priority"] for card in found.values()] == [1, 2, -1]
    assert "Stream the rows." in found["Export invoices"]["task"]["body"]
    assert "related: shop-b2" in fields(found["Choose the columns"])
    assert links(triago) == {("Billing", "Export invoices"), ("Export invoices", "Choose the columns")}


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("above", ["", "Tasks\r\n\r\n", "sep=;\r\n", "Name,Spring backlog\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_sheet_saved_another_way(triago, separator, above, encoding):
    header, *rows = csv.reader((FIXTURES / "sheet.csv").read_text("utf-8").splitlines())
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([[f" {name.upper()} " for name in header], [], [""] * 8, *rows])
    bring(triago, (above + text.getvalue()).encode(encoding))
    found = cards(triago)
    assert list(found) == ["Choose the columns", "Export invoices", "Search by café name"]
    assert found["Choose the columns"]["task"]["body"].startswith("Net, gross and VAT")
    assert len(links(triago)) == 3


@pytest.mark.parametrize(
    "written",
    ["2026/3/25", "25.03.2026", "25/03/26", "3/25/2026", "25-Mar-26", "March 25th, 2026", "Wed, 25 Mar 2026 12:00 AM"],
)
def test_date_spellings(written):
    assert format_date(read_date(written)) == "2026-03-25"


@pytest.mark.parametrize(
    "written, expected",
    [
        ("2026-03-04T14:30:15.250Z", "2026-03-04 14:30:15+00:00"),
        ("Wed Mar 04 2026 14:30:00 GMT+0100 (Central European Standard Time)", "2026-03-04 14:30:00+01:00"),
        ("04/Mar/26 2:30 PM", "2026-03-04 14:30:00"),
        ("Thurs, 1st of January 2026", "2026-01-01"),
        ("04.03.2026", "2026-03-04"),
    ],
)
@pytest.mark.parametrize("day_first", [None, True, False])
def test_a_date_with_one_meaning_ignores_the_files_order(written, expected, day_first):
    assert format_date(read_date(written, day_first)) == expected


@pytest.mark.parametrize(
    "written",
    [
        *("March 2026", "25 March", "Monday", "14:30", "2026", "2026-03", "25 2026", "Mon 5h March 2026"),
        *("March 10-12", "March 10 and 12", "2026-03-25 - 2026-03-27", "2026-03-25 10:00 11:00", "1.2.3", "123456"),
        *("45/01/02", "2026-02-30", "2026-03-25 10:00 IST", "2026-03-25 10:00 +9900", "Sprint 12 2026"),
    ],
)
def test_no_part_of_a_date_is_guessed(written):
    assert read_date(written, day_first=True) is None


def test_a_date_that_could_be_two_days_needs_another_to_settle_it(triago):
    assert "'01/02/2026' under Due is not clearly one date" in bring(triago, "Title,Due\nA,01/02/2026\n").err
    assert bring(triago, "Title,Due\nB,01/02/2026\nC,25/03/2026\n").err == ""
    found = cards(triago)
    assert "01/02/2026" in fields(found["A"]) and "2026-02-01" in fields(found["B"])


def test_what_is_not_understood_is_kept_and_named(triago):
    told = bring(triago, f"Title,Status,Priority,Labels,\nA,Parked,1,{'x' * 201},stray\n").err
    assert "the status 'Parked' is taken as open" in told and "the priority '1'" in told
    note = fields(cards(triago)["A"])
    assert all(kept in note for kept in ("Status: Parked", "Priority: 1", "x" * 201, "Column 5: stray"))


@pytest.mark.parametrize("text", ["Foo,Bar\n1,2\n", "Foo,Bar\n1,Todo\n2,Done\n", "Status,Labels\nTodo,x\nDone,y\n"])
def test_a_table_without_titles_says_what_to_do(triago, text):
    assert "Call that column Title" in bring(triago, text, "--format", "csv", status=1).err


def test_what_spreadsheets_and_chats_add_to_a_table(triago):
    told = bring(triago, "```csv\nID,Title,Status,Needs\n1.0,A,,\n2.0,B,,１\n3.0,C,ＤＯＮＥ,\nTotal,,,3\n```\n").err
    assert "Skipped the total on line 6" in told
    assert (list(cards(triago)), links(triago)) == (["A", "B"], {("B", "A")})
