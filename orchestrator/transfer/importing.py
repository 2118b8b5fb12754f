"""Imports a file: decodes it, works out its format, and hands it to the reader for that format."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput
from orchestrator.transfer.backlog import Backlog
from orchestrator.transfer.backlog_md import is_task_file, read_task_file, task_files
from orchestrator.transfer.columns import Columns
from orchestrator.transfer.item import MAX_ROWS, Item, Options, Report, check_count, located
from orchestrator.transfer.jira import is_jira, read_jira
from orchestrator.transfer.lists import has_list_items, read_list
from orchestrator.transfer.mentions import mentions
from orchestrator.transfer.records import Records
from orchestrator.transfer.restore import Export, Restore, is_export
from orchestrator.transfer.sizing import MARKDOWN_FORMATS, read_within_limits
from orchestrator.transfer.tables import Header, find_header, has_even_rows, read_table
from orchestrator.transfer.task_lists import read_task_list, task_list_format
from orchestrator.transfer.trackers import kind_of, read_entries
from orchestrator.transfer.trello import is_trello, read_trello
from orchestrator.workspaces.locating import located_for_several

_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_SYNONYMS = {"markdown": "list", "text": "list", "linear": "csv"}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{|"|\[\s*\{|\]\s*\Z))')
_NUL_NOTE = "Replaced each NUL character in {} with U+FFFD."
_SPACE = re.compile(r"[\s\ufeff]*")


def import_file(
    board: Board, file: IO[bytes] | Path, options: Options, name: str = "", format: str | None = None
) -> Report:
    """Import all of a file or none of it. A path is a Backlog.md folder. `name` is where the file was."""
    limits.check_name("tenant", options.tenant)
    limits.check_name("author", options.author)
    report, columns = Report(), Columns(options.mapping)
    try:
        found = (
            _read_folder(file, format, report) if isinstance(file, Path) else _read(file, name, format, columns, report)
        )
        if options.mapping and report.format in (*MARKDOWN_FORMATS, "triago", "trello", "jira"):
            raise InvalidInput(f"The file is read as {report.format}, which has no columns to map.")
    except RecursionError:
        raise InvalidInput("The file is nested too deeply.") from None
    except MemoryError:
        raise InvalidInput("The file is too large for this machine's memory. Split it.") from None
    importer: Restore | Backlog
    if not isinstance(found, Export):
        importer = Backlog(found, options, located_for_several(board, options.workspace))
    elif options.workspace:
        raise InvalidInput("An export's cards keep their workspaces. Import it, and then use `edit --workspace`.")
    else:
        importer = Restore(found, options)
    with board.storage.rehearsing() if options.dry_run else board.write() as store, store.transaction():
        importer.write(store, report)
    return report


def _read(file: IO[bytes], name: str, chosen: str | None, columns: Columns, report: Report) -> list[Item] | Export:
    def format_of(text: str) -> str:
        if chosen == "jira":
            return "jira" if _JSON_START.match(text) else "csv"
        return _SYNONYMS.get(chosen or "", chosen) or _format_of(text, PurePath(name), columns)

    text = _decoded(read_within_limits(file, format_of, columns))
    if not text.strip():
        raise InvalidInput("The file is empty.")
    report.format = format_of(text)
    records = Records(report.notes, columns)
    items: Iterable[Item]
    if report.format == "csv":
        items = read_table(text, columns, report.notes)
    elif report.format == "list":
        items = read_list(text, report.notes)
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
        raise InvalidInput("No item has a title. If another column holds them, name it with --map title=COLUMN.")
    for item in found:
        if not item.title:
            text = textwrap.shorten(item.body()[:1000], 80, placeholder="…")
            notes.append(f"{item.place} has no title, and is skipped." + (f" Its text: {text}" if text else ""))
        elif _replace_nuls(item):
            notes.append(_NUL_NOTE.format(item.where))
        if item.has_id and not item.verbatim:
            item.mentions = list(dict.fromkeys([*item.mentions, *mentions(item)]))
    return list(_without_repeats([item for item in found if item.title], notes))


def _replace_nuls(item: Item) -> bool:
    found = False

    def mended(text: str) -> str:
        nonlocal found
        found = found or "\0" in text
        return text.replace("\0", "\ufffd")

    item.title, item.description = mended(item.title), mended(item.description)
    item.parent = item.parent and mended(item.parent)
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
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInput("This is a workbook or an archive. Save the sheet as CSV (UTF-8), and import that.")
    try:
        # The encoding is found as json.loads finds it: UTF-8, 16 or 32, going by the first four bytes.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {line} is not {error.encoding.upper()} text. Save the file as UTF-8.") from None


def _format_of(text: str, name: PurePath, columns: Columns) -> str:
    if (suffix := name.suffix.lower()) in _SUFFIXES:
        return _SUFFIXES[suffix]
    if _JSON_START.match(text):
        return "json"
    if is_task_file(text):
        return "backlog-md"
    header, is_markdown = find_header(text, columns), suffix in (".md", ".markdown")
    if header and (header.mapped or _is_table(text, header, is_markdown)):
        return "csv"
    if tool := task_list_format(text, name.name):
        return tool
    return "csv" if not is_markdown and has_even_rows(text) else "list"


def _is_table(text: str, header: Header, is_markdown: bool) -> bool:
    if is_markdown and (header.separator != "|" or has_list_items(text)):
        return False
    # One known column name is weak evidence of a header. "Todo" may be the title of a list, and "Name, then rename" one
    # of its items.
    is_first = not any(line.strip() for line in text.split("\n", header.line - 1)[:-1])
    return header.known > 1 or (is_first and (len(header.names) > 1 or header.names[0].lower() == "title"))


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
