"""Excel workbooks."""

import io
from datetime import datetime
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook
from openpyxl.comments import Comment
from openpyxl.styles import Font

from tests.backlog.test_import import bring, cards, fields

TASKS = [["Title", "Status"], ["One", "Open"], ["Two", "Open"]]


def workbook(change=lambda book: None, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def archive(parts):
    with ZipFile(saved := io.BytesIO(), "w", ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return saved.getvalue()


def edited(data, old, new):
    with ZipFile(io.BytesIO(data)) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    return archive(parts | {"xl/worksheets/sheet1.xml": parts["xl/worksheets/sheet1.xml"].replace(old, new)})


def test_title_rows_merged_cells_links_and_comments(triago):
    rows = [["Spring plan"], [], ["Area", "Title", "Acceptance criteria"], [None, "Sprint 1"]]
    rows += [["Web", "Log in", "By mail"], [None, None, "By phone"], [None, "Log out", "At once"], ["stray"]]

    def change(book):
        for cells in ("A1:C1", "B4:C4", "A5:A7", "B5:B6"):
            book.active.merge_cells(cells)
        book.active["B7"].hyperlink = "https://shop.example/7"
        book.active["B7"].comment = Comment("Ask Kim", "Ada")

    bring(triago, workbook(change, Plan=rows))
    found = cards(triago)
    assert list(found) == ["Log in", "Log out"]
    assert found["Log in"]["task"]["body"] == "## Acceptance criteria\n\nBy mail\nBy phone"
    assert found["Log in"]["comments"][0]["body"] == "Spring plan\nSprint 1"
    assert all(kept in str(found["Log out"]) for kept in ("Area: Web", "https://shop.example/7", "Ask Kim", "stray"))


@pytest.mark.parametrize(
    "value, format, shown",
    [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (1.1, "0.00", "1.10"),
        (0.125, "0%", "13%"),
        (7, '"US-"000', "US-007"),
        (1234.5, "#,##0.00 [$€-407]", "1,234.50 €"),
        (-2, "0.0", "-2.0"),
        (True, "General", "TRUE"),
        (datetime(2026, 2, 1), "dd/mm/yy", "2026-02-01"),
        (datetime(2026, 2, 1, 9, 30), "m/d/yy h:mm", "2026-02-01 09:30:00"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(triago, value, format, shown):
    def change(book):
        book.active["B2"].number_format = format

    bring(triago, workbook(change, Plan=[["Title", "Cell"], ["One", value]]))
    assert fields(cards(triago)["One"]).endswith(f"Cell: {shown}")


def test_a_formula_gives_its_saved_value_or_is_reported(triago):
    data = workbook(Plan=[["Title", "Points"], ["One", "=2+3"], ["Two", "=4+4"]])
    told = bring(triago, edited(data, b"2+3</f>", b"2+3</f><v>5</v>")).err
    assert [fields(card).rpartition(" ")[2] for card in cards(triago).values()] == ["5", "=4+4"]
    assert "Row 3 of Plan and any like it: a formula has no saved value" in told


def test_sheets_that_are_alike_are_read_and_the_others_kept(triago):
    def change(book):
        book["Old"].sheet_state = "hidden"

    more, team = [TASKS[0], ["Three"]], [["Name", "Role"], ["Kim", "Cook"]]
    bring(triago, workbook(change, A=TASKS, B=more, Team=team, Old=[TASKS[0], ["Secret"]]))
    found = cards(triago)
    assert list(found) == ["One", "Two", "Three"]
    assert all(kept in str(found["Three"]) for kept in ("Sheet: B", "Kim | Cook", "Secret"))


@pytest.mark.parametrize("other", [TASKS, [["Task", "Hours"], ["Sum", 1]], [["Что", "Кто", "Где"], [1], [2]]])
def test_sheets_that_may_not_be_one_backlog_are_refused_until_one_is_named(triago, other):
    data = workbook(Plan=TASKS, Sprint=other)
    assert "'Plan', 2 rows of 'Title', 'Status'; 'Sprint'" in bring(triago, data, status=1).err
    assert "The sheets are 'Plan', 'Sprint'" in bring(triago, data, "--sheet", "x", status=1).err
    bring(triago, data, "--sheet", "plan")
    assert list(cards(triago)) == ["One", "Two"]


def test_a_workbook_and_its_csv_are_the_same_cards(triago):
    bring(triago, "Was,Wer\nOne,Kim\n", "--map", "title=Was")
    data = workbook(Plan=[["Was", "Wer"], ["One", "Kim"]])
    assert "The columns found are 'Was', 'Wer'" in bring(triago, data, status=1).err
    assert bring(triago, data, "--map", "title=Was", "--json").json["already_there"] == 1


def test_a_merge_of_the_whole_sheet_costs_only_its_filled_cells(triago):
    merge = b'</sheetData><mergeCells><mergeCell ref="B2:XFD1048576"/></mergeCells>'
    bring(triago, edited(workbook(Plan=TASKS), b"</sheetData>", merge))
    assert list(cards(triago)) == ["One", "Two"]


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "old Excel workbook (.xls)"),
        (lambda: archive({"mimetype": "", "content.xml": ""}), "such as .ods"),
        (lambda: archive({"notes.txt": ""}), "a zip archive"),
        (lambda: archive({"[Content_Types].xml": bytes(20_000_000)}), "unpacks to more than the limit"),
        (lambda: workbook(Plan=TASKS)[:2000], "is damaged"),
        (lambda: edited(workbook(Plan=TASKS), b"</sheetData>", b""), "is damaged"),
        (lambda: edited(workbook(Plan=TASKS), b"<worksheet", b'<!DOCTYPE w [<!ENTITY a "b">]><worksheet'), "damaged"),
        (
            lambda: edited(workbook(Plan=TASKS), b"</row>", b"</row>" + b"<row><c><v>1</v></c></row>" * 40_000),
            "100,000",
        ),
        (lambda: workbook(Plan=[]), "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_readable_workbook_is_named(triago, home, make, cause):
    assert cause in bring(triago, make(), status=1).err
    assert not home.exists()


def test_over_rest(api):
    data = workbook(Plan=TASKS, Sprint=TASKS)
    assert "Name each with" in api.http.post("/import", content=data).text
    assert api.http.post("/import", content=data, params={"sheet": "Plan"}).json()["held"] == 2
    assert api.http.post("/import", content=b"## A\n- b\n", params={"format": "stories"}).json()["held"] == 1


def test_a_struck_row_is_closed_and_a_hidden_one_is_named(triago):
    def change(book):
        book["Backlog"]["A2"].font = Font(strike=True)
        book["Backlog"].row_dimensions[3].hidden = True

    said = bring(triago, workbook(change, Backlog=[["Title"], ["Dropped"], ["Filtered"], ["Plain"]]))
    assert set(cards(triago)) == {"Filtered", "Plain"}
    assert "Row 3 of Backlog and any like it: it is hidden" in said.err
