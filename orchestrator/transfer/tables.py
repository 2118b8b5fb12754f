"""Reads CSV and similar tables, as saved by Jira, Linear, GitHub, spreadsheets and Triago's own export."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from orchestrator import limits
from orchestrator.board.editing import assignee_name
from orchestrator.errors import InvalidInput
from orchestrator.transfer.dates import is_day_first
from orchestrator.transfer.exporting import unescape_cell
from orchestrator.transfer.item import Item, check_count, located
from orchestrator.transfer.records import DATE_ROLES, ROLES, Records, add_tags, normalized, roles_of

_SEPARATORS = ",;\t|"
_SEARCHED_LINES = 30
# An empty cell, or what Markdown puts in and around a table.
_RULE = re.compile(r"\s*(?::?-{3,}:?\s*|```\s*)?")

_OWN_COLUMNS = {"id", "title", "body", "tenant", "waitsfor"}
_WHOLE_NUMBER = re.compile(r"[+\-\u2212]?\d{1,12}(\.0)?")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: tuple[str, ...]
    known: int

    @property
    def has_title(self) -> bool:
        return "title" in roles_of(self.names)

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def find_header(text: str) -> Header | None:
    """Find the header: of the first lines, the one that has the most known column names."""
    found = []
    for number, line in enumerate(islice(io.StringIO(text[: limits.MAX_TEXT_BYTES], ""), _SEARCHED_LINES), 1):
        for separator in _SEPARATORS if not line.lstrip(" ").startswith(("# ", "- ", "* ")) else "":
            with suppress(csv.Error):
                names = tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
                found.append(Header(number, separator, names, len({ROLES.get(normalized(n)) for n in names} - {None})))
    best = max(found, key=lambda header: (header.known, header.has_title, header.width > 1), default=None)
    if best is None or best.known > 1:
        return best
    # If an earlier line has as many cells, this is a data row that happens to contain "Todo" or "Task".
    is_row = any(h.line < best.line and h.separator == best.separator and h.width >= max(best.width, 2) for h in found)
    return best if best.has_title and not is_row else None


def read_table(text: str, notes: list[str]) -> Iterator[Item]:
    header = find_header(text)
    if header is None or not header.has_title:
        first = text.lstrip().partition("\n")[0].strip()[:100]
        raise InvalidInput(
            f"No header names a column of titles; the first line is '{first}'. Call that column Title, Summary, "
            "Task or Name, or use --format list for one card a line."
        )
    rows = list(_rows(text, header, notes))
    if rows and normalized(next(filter(str.strip, rows[-1][1]))) in ("total", "totals", "grandtotal"):
        line, cells = rows.pop()
        notes.append(f"Skipped the total on line {line}: {' '.join(filter(None, cells))}")
    names = tuple(name or f"Column {number}" for number, name in enumerate(header.names, 1))
    dated = [index for index, role in enumerate(roles_of(names)) if role in DATE_ROLES]
    records = Records(notes, is_day_first(cells[p].strip() for _, cells in rows for p in dated if p < len(cells)))
    is_ours = _is_own_export(names)
    is_linear = {"id", "team", "cyclenumber"} <= set(map(normalized, names))
    # Rows are popped as they are read, so that a large file is not held in memory twice.
    rows.reverse()
    while rows:
        line, cells = rows.pop()
        where = f"line {line}"
        item = _own_export_item(records, where, names, cells) if is_ours else records.item(where, names, cells)
        if is_linear and item.keys:
            item.unique_key = item.keys[0]
        yield item


def is_data_row(cells: Sequence[str], header: Header) -> bool:
    """False for an empty row, a Markdown table's rule, and the header repeated."""
    return not all(map(_RULE.fullmatch, cells)) and tuple(map(str.strip, cells)) != header.names


def _rows(text: str, header: Header, notes: list[str]) -> Iterator[tuple[int, list[str]]]:
    # A cell that is too long is refused later, with the limit named.
    csv.field_size_limit(limits.MAX_NUMBER)
    lines = io.StringIO(text, "")
    above = [line.strip(' \t\r\n,;|"') for line in islice(lines, header.line)][:-1]
    if skipped := [line for line in above if line and not line.lower().startswith("sep=")]:
        notes.append(f"Skipped above the header on line {header.line}: {' / '.join(skipped)}")
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line, count = header.line + 1, 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header.names) :]):
                raise InvalidInput(
                    f"Line {line} has {len(cells)} cells, and the header has {len(header.names)}. "
                    f"Put quotes around text that contains {header.separator!r}."
                )
            if is_data_row(cells, header):
                check_count(count := count + 1)
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"Line {line} is not valid CSV ({error}). Close each quote, and double any quote inside a cell."
        ) from None


def _is_own_export(names: Sequence[str]) -> bool:
    return {normalized(name) for name in names} >= _OWN_COLUMNS


def _own_export_item(records: Records, where: str, names: tuple[str, ...], cells: Sequence[str]) -> Item:
    texts = [unescape_cell(cell) for cell in cells]
    exact: dict[str, str] = {}
    for index, (name, text) in enumerate(zip(map(normalized, names), texts, strict=False)):
        is_number = name == "priority" and _WHOLE_NUMBER.fullmatch(text.strip())
        if name not in exact and (is_number or name in ("body", "assignee", "tenant", "tags")):
            exact[name], texts[index] = text, ""
    item = records.item(where, names, texts)
    item.verbatim = True
    item.description = exact.get("body", "")
    if "priority" in exact:
        item.priority = int(float(exact["priority"].replace("\u2212", "-")))
    item.tenant = exact.get("tenant", "").strip() or None
    item.unique_key = next(iter(item.keys), None)
    add_tags(item, exact.get("tags", "").split("\n"))
    with located(where):
        item.assignee = assignee_name(exact.get("assignee"))
    return item
