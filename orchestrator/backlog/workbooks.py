"""Reads an Excel workbook, with openpyxl. Each sheet is a table."""

import io
import re
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any
from zipfile import ZipFile

from openpyxl.comments.comment_sheet import CommentSheet
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.functions import fromstring

from orchestrator.backlog.item import MAX_ROWS, Item, check_count, counted, keep_text, located
from orchestrator.backlog.records import Columns, format_date, normalized, quoted
from orchestrator.backlog.tables import SEARCHED_LINES, Grid, best_header, header_of, holds_cards, read_grids
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status

# Real workbooks unpack to about ten times their size.
_MOST_GROWTH = 100
_ALWAYS_UNPACKED = 8 * 2**20
_MAX_UNPACKED = 512 * 2**20
_MAX_CELLS = 10_000_000
_TOO_LARGE = "The workbook unpacks to more than the limit of 512 MB, or of 100 times its size. Save the sheet as CSV."
# A number format: any text, the whole digits, the decimals that always show, those that may, and any text.
_DIGITS = re.compile(
    r'((?:"[^"]*"|\\.|\[[^\]]*\]|[_*].|[^0#?"\\\[_*])*)([0#,]+)(?:\.(0*)(#*))?((?:"[^"]*"|\[[^\]]*\]|[^0#?"\[])*)'
)
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')


@dataclass
class _Sheet:
    name: str
    is_hidden: bool
    # The cells that show something, by row and column.
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    # Each as its first column, first row, last column and last row.
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    # Links' addresses and cells' comments, by row.
    extras: dict[int, list[tuple[str, str]]] = field(default_factory=dict)

    # The rows that are hidden, and the texts of each row that are struck through.
    hidden: set[int] = field(default_factory=set)
    struck: dict[int, set[str]] = field(default_factory=dict)

    def texts(self, numbers: Sequence[int]) -> list[str]:
        extras = {number: [text for _, text in self.extras.get(number, ())] for number in numbers}
        return [" | ".join([*self.rows[number].values(), *extras[number]]) for number in numbers]


def read_workbook(data: bytes, chosen: Sequence[str], columns: Columns, notes: list[str]) -> list[Item]:
    """`chosen` names the sheets that hold cards. By default, their columns tell."""
    sheets = [sheet for sheet in _sheets(data, chosen, notes) if sheet.rows]
    if not sheets:
        raise InvalidInput("The sheet is empty." if chosen else "The workbook is empty.")
    grids = {sheet.name: _grid(sheet, columns) for sheet in sheets}
    shown = [sheet for sheet in sheets if chosen or not sheet.is_hidden] or sheets
    read = shown if chosen else [sheet for sheet in shown if holds_cards(grids[sheet.name].names, columns)]
    # With no sheet of cards, the largest one is refused for the columns that it has.
    read = read or [max(shown, key=lambda sheet: len(sheet.rows))]
    with located(f"the sheet {quoted([sheet.name for sheet in read])}"):
        found = read_grids([grids[sheet.name] for sheet in read], columns, notes)
    by_sheet = {sheet.name: rows for sheet, rows in zip(read, found, strict=True)}
    if not chosen and not _is_one_backlog([grids[sheet.name] for sheet in shown], by_sheet, grids):
        listed = (
            f"'{s.name}', {counted(len(g.rows), 'row')} of {quoted(g.names, 6)}" for s in shown for g in [grids[s.name]]
        )
        raise InvalidInput(
            f"It is not clear which sheets hold the cards. The workbook has {'; '.join(listed)}. "
            "Name each with --sheet NAME."
        )
    items: list[Item] = []
    texts: list[tuple[int, str]] = []
    for sheet in sheets:
        rows, grid = by_sheet.get(sheet.name, {}), grids[sheet.name]
        if not rows:
            texts.append((len(items), f"The sheet {sheet.name}:"))
            notes.append(f"The sheet '{sheet.name}' gives no card.")
        if hidden := sorted(sheet.hidden.intersection(rows)):
            notes.append(f"Row {hidden[0]} of {sheet.name} and any like it: it is hidden, and is read all the same.")
        for number in sheet.rows:
            if item := rows.get(number):
                item.details += sheet.extras.get(number, [])
                item.details += [("Sheet", sheet.name)] * (len(sheets) > 1)
                if not item.closed and item.title in sheet.struck.get(number, ()):
                    item.status = Status.ARCHIVED
                items.append(item)
            elif not rows or number != grid.header or number in sheet.extras:
                texts += [(len(items), text) for text in sheet.texts([number])]
    if keep_text(items, texts, as_notes=True):
        notes.append(f"Rows that are no cards, such as {quoted([texts[0][1]])}, are kept as notes on the nearest card.")
    return items


def _is_one_backlog(shown: list[Grid], read: dict[str, dict[int, Item]], grids: dict[str, Grid]) -> bool:
    """Whether the sheets that were read are alike and repeat no card, and the others are only small asides."""
    headers = [set(map(normalized, grids[name].names)) for name, rows in read.items() if rows]
    titles = Counter(title for rows in read.values() for title in {item.title for item in rows.values()})
    taken = {id(grids[name]) for name in read}
    others = [grid for grid in shown if id(grid) not in taken and len(grid.rows) > 1]
    return (
        all(len(names & headers[0]) * 2 > len(names | headers[0]) for names in headers)
        and max(titles.values(), default=1) == 1
        and all(len(grid.names) <= 2 and len(grid.rows) <= len(titles) for grid in others)
    )


def _grid(sheet: _Sheet, columns: Columns) -> Grid:
    top = list(sheet.rows.items())[:SEARCHED_LINES]
    headers = [header_of(number, "", tuple(cells.values()), columns) for number, cells in top]
    line = (best_header(headers) or max(headers, key=lambda one: one.width)).line
    roles = columns.roles(tuple(sheet.rows[line].values()))
    title = next((column for column, role in zip(sheet.rows[line], roles, strict=True) if role == "title"), 0)
    bands = _unmerge(sheet, line, title)
    numbers = [number for number in sheet.rows if number > line and number not in bands]
    used = sorted({column for number in (line, *numbers) for column in sheet.rows[number]})
    if len(used) * len(numbers) > _MAX_CELLS:
        raise InvalidInput(f"The sheet '{sheet.name}' has more than the limit of {_MAX_CELLS:,} cells. Split it.")
    rows = [(number, [sheet.rows[number].get(column, "") for column in used]) for number in numbers]
    where = "row {} of " + sheet.name.replace("{", "{{").replace("}", "}}")
    return Grid([sheet.rows[line].get(column, "") for column in used], rows, where, line)


def _unmerge(sheet: _Sheet, header: int, title: int) -> set[int]:
    """A merged cell holds for each of its rows, and the rows of one merged title are one card.

    Returns the rows that are one cell across the table, such as "Sprint 2".
    """
    numbers, bands, joined = list(sheet.rows), set(), []
    work = size = 0
    for left, top, right, bottom in sheet.merged:
        if top < header or not (text := sheet.rows.get(top, {}).get(left)):
            continue
        below = numbers[bisect_right(numbers, top) : bisect_left(numbers, bottom + 1)]
        work, size = work + len(below), size + len(below) * len(text)
        if work > _MAX_CELLS or size > _MAX_UNPACKED:
            raise InvalidInput(_TOO_LARGE)
        if len(sheet.rows[top]) == 1 and sum(left <= column <= right for column in sheet.rows[header]) > 1:
            bands.add(top)
        elif left == title:
            joined.append((top, below))
        else:
            for number in below:
                sheet.rows[number].setdefault(left, text)
    for top, below in joined:
        parts: dict[int, dict[str, None]] = {}
        for number in (top, *below):
            for column, text in sheet.rows.get(number, {}).items():
                parts.setdefault(column, {})[text] = None
        for number in below:
            sheet.rows.pop(number, None)
            if extras := sheet.extras.pop(number, None):
                sheet.extras.setdefault(top, []).extend(extras)
        sheet.rows[top] = {column: "\n".join(texts) for column, texts in sorted(parts.items())}
    return bands - {header}


def _sheets(data: bytes, chosen: Sequence[str], notes: list[str]) -> list[_Sheet]:
    try:
        with ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            # openpyxl warns of features that it would lose if it saved the file.
            warnings.simplefilter("ignore")
            _check_archive(archive, len(data))
            return list(_read_sheets(data, chosen, notes))
    except (InvalidInput, MemoryError):
        raise
    # A damaged part fails with whatever its parser happens to raise.
    except Exception as error:
        cause = str(error).partition("\n")[0][:100]
        raise InvalidInput(f"The workbook is damaged ({cause}). Save it again, as .xlsx or CSV.") from None


def _check_archive(archive: ZipFile, size: int) -> None:
    """zipfile unpacks no more of a part than its stated size."""
    if sum(part.file_size for part in archive.infolist()) > min(_MAX_UNPACKED, size * _MOST_GROWTH + _ALWAYS_UNPACKED):
        raise InvalidInput(_TOO_LARGE)
    others = {
        "content.xml": "an OpenDocument file, such as .ods",
        "xl/workbook.bin": "a binary workbook (.xlsb)",
        "word/document.xml": "a Word document",
        "Index/Document.iwa": "a Numbers document",
    }
    names = set(archive.namelist())
    kind = next((kind for name, kind in others.items() if name in names), None)
    if kind or "[Content_Types].xml" not in names:
        raise InvalidInput(f"This is {kind or 'a zip archive'}. Save the backlog as .xlsx or CSV, and import that.")


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's streaming parser. Its workbooks either hide merged cells, or build an object for each cell of one."""

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        # A program that writes a formula does not work out its value.
        if cell["value"] is None and element.get("t") != "str" and (formula := element.findtext(FORMULA_TAG)):
            cell.update(value=f"={formula}", data_type="f")
        return cell


def _read_sheets(data: bytes, chosen: Sequence[str], notes: list[str]) -> Iterator[_Sheet]:
    reader: Any = ExcelReader(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    parts = {sheet.name: (sheet, part.target) for sheet, part in reader.parser.find_sheets()}
    wanted = {name.strip().casefold() for name in chosen}
    if missing := wanted - {name.strip().casefold() for name in parts}:
        raise InvalidInput(f"There is no sheet '{min(missing)}'. The sheets are {quoted(list(parts))}.")
    parts = {name: part for name, part in parts.items() if not wanted or name.strip().casefold() in wanted}
    _count_rows(reader.archive, [path for _, path in parts.values()])
    reader.read_strings()
    apply_stylesheet(reader.archive, book := reader.wb)
    formats = BUILTIN_FORMATS | dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
    styles = {index: formats.get(style.numFmtId, "") for index, style in enumerate(book._cell_styles)}
    fonts = {index for index, font in enumerate(book._fonts) if font.strike}
    striking = {index for index, style in enumerate(book._cell_styles) if style.fontId in fonts}
    size, is_noted = 0, False
    for name, (entry, path) in parts.items():
        sheet = _Sheet(name, entry.state != "visible")
        with reader.archive.open(path) as source:
            parser = _Parser(
                source, reader.shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
            )
            for number, cells in parser.parse():
                shown = {c["column"]: _shown(c["value"], styles.get(c["style_id"], "")) for c in cells}
                if row := {column: text for column, text in shown.items() if text}:
                    sheet.rows[number] = row
                if struck := {shown[cell["column"]] for cell in cells if cell["style_id"] in striking}:
                    sheet.struck[number] = struck
                # Many cells can share one long text.
                if (size := size + sum(map(len, row.values()))) > _MAX_UNPACKED:
                    raise InvalidInput(_TOO_LARGE)
                if not is_noted and (is_noted := any(cell["data_type"] == "f" for cell in cells)):
                    notes.append(
                        f"Row {number} of {name} and any like it: a formula has no saved value, and stays text."
                    )
        sheet.hidden = {int(row) for row, look in parser.row_dimensions.items() if look.get("hidden") in ("1", "true")}
        sheet.rows = dict(sorted(sheet.rows.items()))
        sheet.merged = [cells.bounds for cells in parser.merged_cells.mergeCell] if parser.merged_cells else []
        for reference, label, text in _extras(reader.archive, path, parser.hyperlinks.hyperlink):
            sheet.extras.setdefault(coordinate_to_tuple(reference.partition(":")[0])[0], []).append((label, text))
        yield sheet


def _count_rows(archive: ZipFile, paths: list[str]) -> None:
    """Refuse far too many rows before the slow parser sees them. They are counted exactly later."""
    count = 0
    for path in paths:
        with archive.open(path) as source:
            while block := source.read(2**20):
                count += sum(b"</v>" in row or b"</is>" in row for row in block.split(b"</row>")[:-1])
                check_count(count - MAX_ROWS // 100)


def _extras(archive: ZipFile, path: str, links: list[Any]) -> Iterator[tuple[str, str, str]]:
    """The address of each link, and each comment, with its cell."""
    if (related := get_rels_path(path)) not in archive.NameToInfo:
        return
    parts = {part.id: part for part in get_dependents(archive, related)}
    yield from ((link.ref, "Link", parts[link.id].target) for link in links if link.id in parts)
    for part in parts.values():
        if part.Type.endswith("/comments"):
            comments: Any = CommentSheet.from_tree(fromstring(archive.read(part.target)))
            yield from ((cell, f"Comment on {cell}", comment.text) for cell, comment in comments.comments)


def _shown(value: object, format: str) -> str:
    """A cell as the sheet shows it. A date is written year first, since its look depends on the reader's country."""
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "").strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return format_date(value.replace(microsecond=0)) if "h" in format.lower() else value.date().isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, date) or not isinstance(value, int | float):
        return str(value)
    # Excel keeps 15 digits, so 0.1 + 0.2 is 0.3.
    number = Decimal(f"{value:.15g}")
    if not (parts := _DIGITS.fullmatch(format[:255].partition(";")[0])):
        return f"{number:f}"
    before, whole, fixed, optional, after = parts.groups("")
    number *= 100 if "%" in _LITERAL.sub("", before + after) else 1
    rounded = abs(number).quantize(Decimal(10) ** -len(fixed + optional), context=Context(999, ROUND_HALF_UP))
    units, _, decimals = f"{rounded:{',' * (',' in whole)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(len(fixed), "0")
    before, after = (_LITERAL.sub(r"\1\2\3", text) for text in (before, after))
    return f"{'-' * (number < 0)}{before}{units.zfill(whole.count('0'))}{'.' * bool(decimals)}{decimals}{after}".strip()
