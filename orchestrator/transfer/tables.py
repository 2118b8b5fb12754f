"""CSV and its kin, as Jira, Linear, GitHub and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from orchestrator import limits
from orchestrator.errors import InvalidInput
from orchestrator.transfer import sheet
from orchestrator.transfer.dates import is_day_first
from orchestrator.transfer.item import Item, check_count
from orchestrator.transfer.records import Records, roles_of
from orchestrator.transfer.vocabulary import DATE_ROLES, ROLES, folded

_SEPARATORS = ",;\t|"
_SEARCHED_LINES = 30
# An empty cell, or what Markdown puts in and around a table.
_RULE = re.compile(r"\s*(?::?-{3,}:?\s*|```\s*)?")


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
    """Of the first lines, the one that names the most known columns."""
    found = []
    for number, line in enumerate(islice(io.StringIO(text[: limits.MAX_TEXT_BYTES], ""), _SEARCHED_LINES), 1):
        for separator in _SEPARATORS if not line.lstrip(" ").startswith(("# ", "- ", "* ")) else "":
            with suppress(csv.Error):
                names = tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
                found.append(Header(number, separator, names, len({ROLES.get(folded(n)) for n in names} - {None})))
    best = max(found, key=lambda header: (header.known, header.has_title, header.width > 1), default=None)
    if best is None or best.known > 1:
        return best
    # Below a line as wide as itself, it is a row that happens to say "Todo" or "Task".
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
    if rows and folded(next(filter(str.strip, rows[-1][1]))) in ("total", "totals", "grandtotal"):
        line, cells = rows.pop()
        notes.append(f"Skipped the total on line {line}: {' '.join(filter(None, cells))}")
    names = tuple(name or f"Column {number}" for number, name in enumerate(header.names, 1))
    dated = [place for place, role in enumerate(roles_of(names)) if role in DATE_ROLES]
    records = Records(notes, is_day_first(cells[p].strip() for _, cells in rows for p in dated if p < len(cells)))
    is_ours = sheet.is_ours(names)
    is_linear = {"id", "team", "cyclenumber"} <= set(map(folded, names))
    # From the end, so that each row's memory is free for the next item.
    rows.reverse()
    while rows:
        line, cells = rows.pop()
        where = f"line {line}"
        item = sheet.our_item(records, where, names, cells) if is_ours else records.item(where, names, cells)
        if is_linear and item.keys:
            item.unique_key = item.keys[0]
        yield item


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
            if not all(map(_RULE.fullmatch, cells)) and tuple(map(str.strip, cells)) != header.names:
                check_count(count := count + 1)
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"Line {line} is not valid CSV ({error}). Close each quote, and double any quote inside a cell."
        ) from None
