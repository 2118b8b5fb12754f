"""Imports a file: reads and decodes it, works out its format, and hands it to the reader for that format.

Parsing takes many times a file's size. So the file first goes by in pieces, and is refused if it has too many rows that
are certain to become cards. The readers count exactly, later.
"""

import csv
import io
import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from orchestrator import limits
from orchestrator.backlog.cards import Backlog
from orchestrator.backlog.item import MAX_ROWS, Item, Options, Report, check_count, located, mentions
from orchestrator.backlog.lists import (
    is_task_file,
    read_task_file,
    read_task_list,
    task_files,
    task_list_format,
)
from orchestrator.backlog.markdown import read_markdown
from orchestrator.backlog.outline import Outline
from orchestrator.backlog.records import NO_ITEM_HAS_A_TITLE, Columns, Records
from orchestrator.backlog.restore import Export, Restore, is_export
from orchestrator.backlog.tables import Header, find_header, has_even_rows, is_data_row, is_own_export, read_table
from orchestrator.backlog.trackers import check_flat, is_jira, is_trello, kind_of, read_entries, read_jira, read_trello
from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput, Remedy
from orchestrator.domain.task import Role
from orchestrator.domain.titles import short_title
from orchestrator.workspaces.locating import located_for_several

MARKDOWN_FORMATS = ("list", "stories", "speckit", "kiro", "backlog-md")
MAX_FILE_BYTES = 2**30
MAX_LIST_LINES = 2_000_000
_BLOCK = 2**20
# For a text that has no space at which to cut it.
_LONGEST_GIVEN_TITLE = 200
_ZIP = b"PK\x03\x04"
_HEAD_BYTES = 64 * 1024
# Room for a row with several cells of the greatest length.
_MAX_LINE_CHARACTERS = 8 * limits.MAX_TEXT_BYTES

_BULLET = re.compile(r"(?:[-*+•◦▪\u2013]|\d{1,9}[.)])\s+(?P<checkbox>\[[ xX/-]?\]\s+)?(?=.*\w)|(?P<box>\[.?\]\s+\w)")
_HEADING = re.compile(r"(#{1,6})\s+\S")
_FENCE = re.compile(r"(`{3,})[^`]*$|(~{3,})")
# The start of an object whose first member is a list of items.
_AROUND_LIST = re.compile(r'\A\s*\{\s*"(issues|items|cards|data|nodes|tasks)"\s*:\s*(?=\[)')


def read_within_limits(file: IO[bytes], format_of: Callable[[str], str], columns: Columns) -> bytes:
    """The file's content. `format_of` tells the format from the file's first lines."""
    with suppress(io.UnsupportedOperation):
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            _check_size(status.st_size)
    with SpooledTemporaryFile(8 * _BLOCK) as copy:
        source = io.BufferedReader(_Recorded(file, copy), _BLOCK)
        start = source.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        # Text that cannot be decoded is refused later, with its line.
        head = start.decode(encoding := json.detect_encoding(start), errors="replace")
        text = io.TextIOWrapper(source, encoding, errors="replace", newline="")
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InvalidInput(
                "This is an old Excel workbook (.xls), or an Office file with a password. Save the backlog as .xlsx "
                "with no password, or as CSV, and import that."
            )
        format = "xlsx" if start.startswith(_ZIP) else format_of(head)
        if format in (*MARKDOWN_FORMATS, "table"):
            _count_list(_lines(text))
        elif format == "csv":
            _count_table(_lines(text), head, columns)
        elif format != "xlsx":
            _count_json(text)
        while source.read(_BLOCK):
            pass
        copy.seek(0)
        return copy.read()


class _Recorded(io.RawIOBase):
    """A file that is copied as it is read, because a pipe cannot be read twice."""

    def __init__(self, file: IO[bytes], copy: IO[bytes]) -> None:
        self._file, self._copy = file, copy

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._file.read(len(buffer))
        _check_size(self._copy.tell() + len(block))
        self._copy.write(block)
        buffer[: len(block)] = block
        return len(block)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidInput("The file is longer than the limit of 1 GB.")


def _lines(text: IO[str]) -> Iterator[str]:
    number = 0
    while line := text.readline(_MAX_LINE_CHARACTERS):
        number += 1
        if len(line) == _MAX_LINE_CHARACTERS:
            raise InvalidInput(f"Line {number} is longer than the limit of 8 MB.")
        yield line


def _count_list(lines: Iterator[str]) -> None:
    """Count the checkboxes and the outermost bullets. Until there is one, count the headings or the lines.

    The bullets under a heading may be one story's, and so each heading starts their count again.
    """
    bullets = plain = rows = number = 0
    has_bullets = False
    headings: Counter[str] = Counter()
    margin, fence = _MAX_LINE_CHARACTERS, ""
    for number, line in enumerate(islice(lines, MAX_LIST_LINES + 1), 1):  # noqa: B007
        if not (text := line.strip()):
            continue
        if fence:
            fence = "" if text.startswith(fence) and not text.strip(fence[0]) else fence
        elif bullet := _BULLET.match(text):
            indent = len(line) - len(line.lstrip())
            margin = min(margin, indent)
            bullets += indent == margin or bool(bullet.lastgroup)
            has_bullets = True
            check_count(bullets)
        elif text.startswith("|"):
            # A table's header and its rule are no rows.
            check_count(rows := rows + 1 if text.strip("|-: ") else 0)
        elif opening := _FENCE.match(text):
            fence = opening[1] or opening[2]
        elif heading := _HEADING.match(text):
            headings[heading[1]] += 1
            bullets = 0
            # A first heading may be the title of the file.
            if not has_bullets and len(heading[1]) <= 2:
                check_count(headings[heading[1]] - 1)
        elif not headings and (indent := len(line) - len(line.lstrip())) <= margin:
            # Without headings, a line of text may be a card, and the bullets that are indented below it its body.
            margin = indent
            if not has_bullets and any(map(str.isalnum, text)):
                check_count(plain := plain + 1)
    if number > MAX_LIST_LINES:
        raise InvalidInput(f"The list has more than the limit of {MAX_LIST_LINES:,} lines. Split it.")


def _count_table(lines: Iterator[str], head: str, columns: Columns) -> None:
    if (header := find_header(head, columns)) is None:
        return
    csv.field_size_limit(limits.MAX_NUMBER)
    rows = csv.reader(islice(lines, header.line, None), delimiter=header.separator, skipinitialspace=True, strict=True)
    # A file that is not valid CSV is refused later, with its line.
    with suppress(csv.Error):
        for count, _ in enumerate((cells for cells in rows if is_data_row(cells, header)), 1):
            check_count(count)


def _count_json(text: IO[str]) -> None:
    """Count the values in a list, in its pages, or in JSON Lines.

    The count ends at a value that is broken, is a megabyte long, or has a number beyond 64 bits. `_json` later names
    any fault, since ijson cannot tell its line.
    """
    import ijson

    count = depth = 0

    def blocks() -> Iterator[bytes]:
        block, counted = _AROUND_LIST.sub("", text.read(_BLOCK)), -1
        while block and counted < count:
            counted = count
            # Files that were joined may each have a byte-order mark.
            yield block.replace("\ufeff", " ").encode()
            block = text.read(_BLOCK)

    # Without use_float, ijson 3.6 crashes the process on a number that has more digits than Python converts.
    with suppress(ijson.JSONError, UnicodeError):
        for kind, _ in ijson.basic_parse(ijson.from_iter(blocks()), multiple_values=True, use_float=True):
            if not depth and kind not in ("start_array", "end_array"):
                check_count(count := count + 1)
            depth += (kind == "start_map") - (kind == "end_map")


_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
# The files that a person keeps in their own repository. Any other JSON is taken for a tracker's.
_OWN_JSON = ("taskmaster", "beads")
_SYNONYMS = {"markdown": "list", "text": "list", "linear": "csv"}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{|"|\[\s*\{|\]\s*\Z))')
_NUL_NOTE = "Replaced each NUL character in {} with U+FFFD."
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*[mK]")
_SPACE = re.compile(r"[\s\ufeff]*")


def import_file(
    board: Board, file: IO[bytes] | Path, options: Options, name: str = "", format: str | None = None
) -> Report:
    """Import all of a file or none of it. A path is a Backlog.md folder. `name` is where the file was."""
    limits.check_name("tenant", options.tenant)
    limits.check_name("author", options.author)
    report, columns = Report(), Columns(options.mapping)
    found: list[Item] | Export
    try:
        if isinstance(file, Path):
            found = _read_folder(file, format, report)
        else:
            found = _read(file, name, format, options.sheets, columns, report)
        if options.sheets and report.format != "xlsx":
            raise InvalidInput(f"The file is read as {report.format}, which has no sheets.")
        if options.mapping and report.format in (*MARKDOWN_FORMATS, "triago", "trello", "jira"):
            raise InvalidInput(f"The file is read as {report.format}, which has no columns to map.")
    except RecursionError:
        raise InvalidInput("The file is nested too deeply.") from None
    except MemoryError:
        raise InvalidInput("The file is too large for this machine's memory. Split it.") from None
    importer: Restore | Backlog
    if not isinstance(found, Export):
        items = list(map(_as_an_agents, found)) if options.by_agent else found
        importer = Backlog(items, options, located_for_several(board, options.workspace))
    elif options.by_agent:
        raise InvalidInput("Only a person can restore an export.", Remedy("import", rest="FILE"))
    elif options.trusted:
        raise InvalidInput("An export's texts keep their authors' roles. Import it without --trust.")
    elif options.workspace:
        raise InvalidInput(
            "An export's cards keep their workspaces. Import it without one.",
            Remedy("edit", rest="ID --workspace WORKSPACE", purpose="Then"),
        )
    else:
        importer = Restore(found, options)
    with board.storage.rehearsing() if options.dry_run else board.write() as store, store.transaction():
        importer.write(store, report)
    return report


def _as_an_agents(item: Item) -> Item:
    def role(shown: Role | None) -> Role:
        return Role.OUTSIDER if item.is_from_tracker or (shown and shown.is_marked) else Role.AGENT

    comments = [replace(comment, role=role(comment.role)) for comment in item.source_comments]
    return replace(item, role=role(item.role), source_comments=comments)


def _read(
    file: IO[bytes], name: str, chosen: str | None, sheets: Sequence[str], columns: Columns, report: Report
) -> list[Item] | Export:
    def format_of(text: str) -> str:
        if chosen == "jira":
            return "jira" if _JSON_START.match(text) else "csv"
        if chosen == "table" and _format_of(text, PurePath(name), columns) == "csv":
            return "csv"
        return _SYNONYMS.get(chosen or "", chosen) or _format_of(text, PurePath(name), columns)

    data = read_within_limits(file, format_of, columns)
    if data.startswith(_ZIP):
        # openpyxl is slow to import.
        from orchestrator.backlog.workbooks import read_workbook

        if chosen not in (None, "xlsx", "table", "jira", "linear"):
            raise InvalidInput(f"A workbook can be read only as a table, not as {chosen}.")
        report.format = "xlsx"
        return _usable(read_workbook(data, sheets, columns, report.notes), report.notes)
    if data and (chosen == "xlsx" or (not chosen and name.lower().endswith(".xlsx"))):
        raise InvalidInput("This is not an Excel workbook. If it is text, name its format, such as --format csv.")
    text = _without_colours(_decoded(data), columns, report.notes)
    del data
    if not text.strip():
        raise InvalidInput("The file is empty.")
    report.format = format_of(text)
    records = Records(report.notes, columns)
    items: Iterable[Item]
    if report.format == "csv":
        items = read_table(text, columns, report.notes)
    elif report.format in ("list", "stories", "table"):
        report.format, items = read_markdown(text, chosen and report.format, columns, report.notes)
    elif report.format == "backlog-md":
        items = [_backlog_task(records, "the task", text)]
    elif report.format in MARKDOWN_FORMATS:
        items = read_task_list(text, report.format, PurePath(name), report.notes)
    else:
        # JSON allows a NUL only as an escape.
        document = _json(text.replace("\0", "\\u0000"))
        if report.format == "triago" or is_export(document):
            report.format = "triago"
            return Export(document)
        items = _json_items(records, document, report)
        if report.format == "json" and not chosen:
            check_flat(document, columns)
        if report.format not in _OWN_JSON:
            items = (replace(item, is_from_tracker=True) for item in items)
    return _usable(items, report.notes)


def _json_items(records: Records, document: Any, report: Report) -> Iterator[Item]:
    for format, is_written_by, read in (("trello", is_trello, read_trello), ("jira", is_jira, read_jira)):
        if report.format in ("json", format) and is_written_by(document):
            report.format = format
            return read(records, document)
        if report.format == format:
            raise InvalidInput(f"This is not JSON from {format.capitalize()}. Leave out --format.")
    if report.format == "json":
        report.format = kind_of(document)
    return read_entries(records, document, report.format)


def _read_folder(folder: Path, chosen: str | None, report: Report) -> list[Item]:
    if chosen not in (None, "backlog-md"):
        raise InvalidInput(f"A folder can be read only as backlog-md, not as {chosen}.")
    report.format = "backlog-md"
    records, items = Records(report.notes, Columns()), []
    for path, status in task_files(folder):
        with located(where := f"the file {path.relative_to(folder)}"), path.open("rb") as file:
            text = _decoded(read_within_limits(file, lambda _: report.format, records.columns))
            if not is_task_file(text):
                report.notes.append(f"Skipped {where}: it has no front matter with an id and a title.")
                continue
            items.append(item := _backlog_task(records, where, text))
        if status and not item.closed:
            item.status = status
    if not items:
        raise InvalidInput("The folder has no Backlog.md task. To import anything else, name its file.")
    return _usable(items, report.notes)


def _backlog_task(records: Records, where: str, text: str) -> Item:
    # YAML allows no NUL, so it is replaced before the text is parsed.
    if "\0" in text:
        records.notes.append(_NUL_NOTE.format(where))
    return read_task_file(records, where, text.replace("\0", "\ufffd"))


def _usable(items: Iterable[Item], notes: list[str]) -> list[Item]:
    """The items that can become cards. One faulty item is mended or skipped, so that it does not refuse the rest."""
    found = list(islice(items, MAX_ROWS + 1))
    check_count(len(found))
    if found and not any(item.title for item in found):
        raise InvalidInput(NO_ITEM_HAS_A_TITLE)
    for item in found:
        if not item.title:
            notes.append(_give_title(item))
        if item.title and _replace_nuls(item):
            notes.append(_NUL_NOTE.format(item.where))
        if item.has_id and not item.verbatim:
            item.mentions = list(dict.fromkeys([*item.mentions, *mentions(item)]))
    return list(_without_repeats([item for item in found if item.title], notes))


def _give_title(item: Item) -> str:
    """Names an item by its first words, so that they are not lost. Returns the note on what became of it."""
    texts = [item.description, *(text for _, text in item.sections), *(one.text for one in item.source_comments)]
    if words := next(filter(None, map(str.strip, texts)), None):
        item.title = short_title(words.splitlines()[0])[:_LONGEST_GIVEN_TITLE]
        return f"{item.place} has no title, so its first words are used: {item.title}"
    fields = "; ".join([*(f"{name}: {text}" for name, text in item.details), *item.tags])
    return f"{item.place} has no title and no text, and is skipped." + (f" It has only {fields}" if fields else "")


def _replace_nuls(item: Item) -> bool:
    found = False

    def mended(text: str) -> str:
        nonlocal found
        found = found or "\0" in text
        return text.replace("\0", "\ufffd")

    item.title, item.description = mended(item.title), mended(item.description)
    item.author, item.parent = mended(item.author), item.parent and mended(item.parent)
    for names in (item.keys, item.needs, item.blocks):
        names[:] = map(mended, names)
    for pairs in (item.sections, item.details):
        pairs[:] = [(mended(name), mended(text)) for name, text in pairs]
    item.source_comments = [replace(c, author=mended(c.author), text=mended(c.text)) for c in item.source_comments]
    return found


def _without_repeats(items: list[Item], notes: list[str]) -> Iterator[Item]:
    """Skip an item that has an earlier one's id and content. Exports that were pasted together may overlap."""
    first: dict[str, Item] = {}
    for item in items:
        earlier = first.setdefault(item.keys[0], item) if item.keys else item
        if earlier is not item and replace(item, where=earlier.where) == earlier:
            notes.append(f"{item.place} repeats {earlier.where}, and is skipped.")
        else:
            yield item


def _decoded(data: bytes) -> str:
    try:
        # The encoding is found as json.loads finds it: UTF-8, 16 or 32, going by the first four bytes.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {line} is not {error.encoding.upper()} text. Save the file as UTF-8.") from None


def _without_colours(text: str, columns: Columns, notes: list[str]) -> str:
    """A colour code has semicolons, and hides a cell's opening quote. In Triago's own CSV it is a card's text."""
    if not _COLOUR_CODE.search(text) or ((header := find_header(text, columns)) and is_own_export(header.names)):
        return text
    notes.append("Dropped a terminal's colour codes.")
    return _COLOUR_CODE.sub("", text)


def _format_of(text: str, name: PurePath, columns: Columns) -> str:
    if (suffix := name.suffix.lower()) in _SUFFIXES:
        return _SUFFIXES[suffix]
    if _JSON_START.match(text):
        return "json"
    if is_task_file(text):
        return "backlog-md"
    header, is_markdown = find_header(text, columns), suffix in (".md", ".markdown")
    if header and _is_csv(text, header, is_markdown):
        return "csv"
    if tool := task_list_format(text, name.name):
        return tool
    return "csv" if not is_markdown and has_even_rows(text) else "list"


def _is_csv(text: str, header: Header, is_markdown: bool) -> bool:
    if is_markdown or header.separator == "|":
        start = Outline(text[:_HEAD_BYTES])
        is_in_bullet = any(line.number == header.line and line.indent for line in start.lines) and any(
            line.kind == "item" and line.number < header.line for line in start.lines
        )
        if any(section.tables for section in start.sections) or is_in_bullet:
            return False
        if is_markdown and (header.separator != "|" or any(line.kind == "item" for line in start.lines)):
            return bool(header.mapped)
    # One known column name is weak evidence of a header. "Todo" may be the title of a list, and "Name, then rename" one
    # of its items.
    is_first = not any(line.strip() for line in text.split("\n", header.line - 1)[:-1])
    return (
        bool(header.mapped)
        or header.known > 1
        or (is_first and (len(header.names) > 1 or header.names[0].lower() == "title"))
    )


def _json(text: str) -> Any:
    """Parse JSON or JSON Lines. Several values in a row are returned as a list."""
    decoder, values, position = json.JSONDecoder(), [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = decoder.raw_decode(text, space.end())
            values.append(value)
            check_count(len(values))
    except json.JSONDecodeError as error:
        raise InvalidInput(f"Line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise InvalidInput("The JSON is nested too deeply, or has a number that is too long.") from None
    return values[0] if len(values) == 1 else values
