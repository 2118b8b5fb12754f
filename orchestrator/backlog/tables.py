"""Turns the rows of any table into items, and reads CSV as Jira, Linear, spreadsheets and Triago's export save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from orchestrator import limits
from orchestrator.backlog.cards import former_identities
from orchestrator.backlog.exporting import unescape_cell
from orchestrator.backlog.item import Item, check_count, located
from orchestrator.backlog.records import (
    AUTHOR_COLUMNS,
    DATE_ROLES,
    NO_ITEM_HAS_A_TITLE,
    VAGUE_TITLES,
    Columns,
    Records,
    add_tags,
    is_day_first,
    is_jira_key,
    no_titles,
    normalized,
    usual_role,
)
from orchestrator.board.editing import assignee_name
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Role, Status

_SEPARATORS = ",;\t|"
SEARCHED_LINES = 30
# An empty cell, or what Markdown puts in and around a table.
_BOLD = re.compile(r"(?<![\w*/])\*\*(\w[^*]*)(?<=\S)\*\*(?![\w*/])")
_RULE = re.compile(r"\s*(?::?-{3,}:?\s*|```\s*)?")

_OWN_COLUMNS = {"id", "title", "body", "tenant", "waitsfor"}
# Linear starts a cell with an apostrophe if a spreadsheet could take it for a formula.
_LINEAR_GUARD = re.compile(r"\A'(?=[=+\-@<>∑√∏\t\r\uff1d\uff0b\uff0d\uff20\uff1c\uff1e])")
_WHOLE_NUMBER = re.compile(r"[+\-\u2212]?\d{1,12}(\.0)?")


@frozen
class Header:
    line: int
    separator: str
    names: tuple[str, ...]
    # How many of its names a person has mapped, and how many roles its names have.
    mapped: int
    known: int
    has_title: bool

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


@frozen
class Grid:
    """A Markdown table or a sheet."""

    names: Sequence[str]
    # Each with its number.
    rows: list[tuple[int, list[str]]]
    # Names a row by its number, as "line {}" does.
    where: str
    header: int = 0


def find_header(text: str, columns: Columns) -> Header | None:
    return best_header(list(_possible_headers(text, columns)))


def best_header(found: list[Header]) -> Header | None:
    """Of a table's first lines, the one that has the most known column names."""
    best = max(found, key=lambda one: (one.mapped, one.known, one.has_title, one.width > 1), default=None)
    if best is None or best.mapped or best.known > max(1, best.width // 2):
        return best
    # If an earlier line has as many cells, this is a data row that happens to contain "Todo" or "Task".
    is_row = any(h.line < best.line and h.separator == best.separator and h.width >= max(best.width, 2) for h in found)
    return best if (best.has_title or best.known > 1) and not is_row else None


def _possible_headers(text: str, columns: Columns) -> Iterator[Header]:
    for number, line in enumerate(islice(io.StringIO(text[: limits.MAX_TEXT_BYTES], ""), SEARCHED_LINES), 1):
        for separator in _SEPARATORS if not line.lstrip(" ").startswith(("# ", "- ", "* ")) else "":
            with suppress(csv.Error):
                names = tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
                yield header_of(number, separator, names, columns)


def header_of(line: int, separator: str, names: tuple[str, ...], columns: Columns) -> Header:
    roles = set(map(columns.role, names)) - {None}
    mapped = len(columns.mapped.keys() & map(normalized, names))
    return Header(line, separator, names, mapped, len(roles), bool(roles & {"title", "body"}))


def holds_cards(names: Sequence[str], columns: Columns) -> bool:
    """Whether a table among other things is a backlog. Names alone may be a team's, and descriptions a legend's."""
    roles = dict(zip(columns.within(names).roles(tuple(names)), map(normalized, names), strict=True))
    if "title" not in roles:
        return False
    is_vague = roles["title"] in VAGUE_TITLES and roles["title"] not in columns.mapped
    return not is_vague or len(roles.keys() - {None}) > 1


def has_even_rows(text: str) -> bool:
    """Whether the text starts like a table, whatever its columns are called. Prose has a space after its commas."""
    head = text[: limits.MAX_TEXT_BYTES].lstrip()
    first = head.partition("\n")[0]
    for separator in ",;\t":
        if separator in first and f"{separator} " not in first and not first.startswith(("#", "- ", "* ")):
            with suppress(csv.Error):
                rows = filter(None, csv.reader(io.StringIO(head, ""), delimiter=separator))
                widths = [len(cells) for cells in islice(rows, 5)]
                if len(widths) > 1 and len(set(widths)) == 1 and widths[0] > 1:
                    return True
    return False


def read_table(text: str, columns: Columns, notes: list[str]) -> Iterator[Item]:
    header = find_header(text, columns)
    if header is None:
        widest = max(_possible_headers(text, columns), key=lambda one: one.width, default=None)
        columns.settle(widest.names if widest else (), notes, may_be_list=True)
        raise no_titles(widest.names if widest else (), may_be_list=True)
    columns.settle(header.names, notes, may_be_list=True)
    rows = list(_rows(text, header, notes))
    if rows and _is_total(rows[-1][1]):
        line, cells = rows.pop()
        notes.append(f"Skipped the total on line {line}: {' '.join(filter(None, cells))}")
    return _items(header.names, rows, "line {}", columns, notes)


def read_grids(grids: list[Grid], columns: Columns, notes: list[str]) -> list[dict[int, Item]]:
    """Each table's items, by the number of their row. The caller keeps the rows that give none."""
    columns.check_named([name for grid in grids for name in grid.names])
    found, count, said = [], 0, list[str]()
    for grid in grids:
        (own := columns.within(grid.names)).settle(grid.names, said)
        header = Header(0, "", tuple(grid.names), 0, 0, True)
        rows = [row for row in grid.rows if is_data_row(row[1], header) and not _is_band(row[1])]
        if rows and _is_total(rows[-1][1]):
            rows.pop()
        check_count(count := count + len(rows))
        for number, cells in rows:
            if any(cells[len(grid.names) :]):
                raise InvalidInput(
                    f"Line {number} has {len(cells)} cells, and the header has {len(grid.names)}. "
                    "Write a bar inside a cell as \\|."
                )
        numbers = [number for number, _ in rows]
        items = dict(zip(numbers, _items(grid.names, rows, grid.where, own, said), strict=True))
        for item in items.values():
            item.title = _BOLD.sub(r"\1", item.title)
            if not item.closed and re.fullmatch(r"~~[^~]+~~", item.title):
                item.status = Status.ARCHIVED
        found.append({number: item for number, item in items.items() if item.title})
        if untitled := [item for item in items.values() if not item.title]:
            said.append(f"{untitled[0].place} and any like it: it has no title, so it is no card.")
    if count and not any(found):
        raise InvalidInput(NO_ITEM_HAS_A_TITLE)
    notes += said
    return found


def _is_total(cells: Sequence[str]) -> bool:
    return normalized(next(filter(str.strip, cells))) in ("total", "totals", "grandtotal")


def _is_band(cells: Sequence[str]) -> bool:
    """Whether a row is a heading inside a Markdown table."""
    return len(cells) > 2 and sum(map(bool, cells)) == 1 and bool(re.fullmatch(r"\*\*[^*]+\*\*", "".join(cells)))


def _items(
    header: Sequence[str], rows: list[tuple[int, list[str]]], place: str, columns: Columns, notes: list[str]
) -> Iterator[Item]:
    names = tuple(name or f"Column {number}" for number, name in enumerate(header, 1))
    dated = [index for index, role in enumerate(columns.roles(names)) if role in DATE_ROLES]
    day_first = is_day_first(cells[p].strip() for _, cells in rows for p in dated if p < len(cells))
    is_ours, is_linear = is_own_export(names), _is_linear(names)
    records = Records(notes, columns, day_first, is_linear)
    is_from_tracker = is_linear or any(map(_is_a_trackers_column, names))
    # Rows are popped as they are read, so that a large file is not held in memory twice.
    rows.reverse()
    while rows:
        line, cells = rows.pop()
        where = place.format(line)
        if is_ours:
            yield _own_export_item(records, where, names, cells)
            continue
        item = records.item(where, names, [_LINEAR_GUARD.sub("", cell) for cell in cells] if is_linear else cells)
        item.former_identities += former_identities(item, names, cells)
        item.is_from_tracker = is_from_tracker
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


def _is_a_trackers_column(name: str) -> bool:
    """A table of one's own ideas does not say who filed each row, when, or at which address."""
    is_signed = normalized(name) in (*AUTHOR_COLUMNS, "email", "emailaddress", "timestamp")
    return is_signed or is_jira_key(name) or usual_role(name) in ("url", "created")


def is_own_export(names: Sequence[str]) -> bool:
    return _OWN_COLUMNS.issubset(map(normalized, names))


def _is_linear(names: Sequence[str]) -> bool:
    words = set(map(normalized, names))
    return words >= {"id", "team"} and ("cyclenumber" in words or words >= {"completed", "canceled", "archived"})


def _own_export_item(records: Records, where: str, names: tuple[str, ...], cells: Sequence[str]) -> Item:
    texts = [unescape_cell(cell) for cell in cells]
    exact: dict[str, str] = {}
    for index, (name, text) in enumerate(zip(map(normalized, names), texts, strict=False)):
        is_number = name == "priority" and _WHOLE_NUMBER.fullmatch(text.strip())
        if name not in exact and (is_number or name in ("body", "assignee", "tenant", "tags", "role")):
            exact[name], texts[index] = text, ""
    item = records.item(where, names, texts)
    item.verbatim, item.role = True, Role.stored(exact.get("role"))
    item.source_comments = [replace(comment, role=item.role) for comment in item.source_comments]
    item.description = exact.get("body", "")
    if "priority" in exact:
        item.priority = int(float(exact["priority"].replace("\u2212", "-")))
    item.tenant = exact.get("tenant", "").strip() or None
    item.unique_key = next(iter(item.keys), None)
    add_tags(item, exact.get("tags", "").split("\n"))
    with located(where):
        item.assignee = assignee_name(exact.get("assignee"))
    return item
