"""Imports a file: decodes it, works out its format, and hands it to the reader for that format."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import PurePath
from typing import IO, Any

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.errors import InvalidInput
from orchestrator.transfer.backlog import Backlog
from orchestrator.transfer.item import MAX_ROWS, Item, Options, Report, check_count
from orchestrator.transfer.lists import has_list_items, read_list
from orchestrator.transfer.restore import Export, Restore, is_export
from orchestrator.transfer.sizing import read_within_limits
from orchestrator.transfer.tables import find_header, read_table
from orchestrator.transfer.trackers import kind_of, read_entries
from orchestrator.workspaces.locating import located_for_several

_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_SYNONYMS = {"markdown": "list", "text": "list", "jira": "csv", "linear": "csv"}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{|"|\[\s*\{|\]\s*\Z))')
_SPACE = re.compile(r"[\s\ufeff]*")


def import_file(board: Board, file: IO[bytes], options: Options, name: str = "", format: str | None = None) -> Report:
    """Import all of a file or none of it. `name` is used only to tell the format."""
    limits.check_name("tenant", options.tenant)
    limits.check_name("author", options.author)
    report = Report()
    try:
        found = _read(file, name, format, report)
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


def _read(file: IO[bytes], name: str, chosen: str | None, report: Report) -> list[Item] | Export:
    def format_of(text: str) -> str:
        return _SYNONYMS.get(chosen or "", chosen) or _format_of(text, PurePath(name).suffix.lower())

    text = _decoded(read_within_limits(file, format_of))
    if not text.strip():
        raise InvalidInput("The file is empty.")
    report.format = format_of(text)
    items: Iterable[Item]
    if report.format == "csv":
        items = read_table(text, report.notes)
    elif report.format == "list":
        items = read_list(text, report.notes)
    else:
        document = _json(text)
        if report.format == "triago" or is_export(document):
            report.format = "triago"
            return Export(document)
        if report.format == "json":
            report.format = kind_of(document)
        items = read_entries(document, report.format, report.notes)
    try:
        found = list(islice(items, MAX_ROWS + 1))
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None
    check_count(len(found))
    return list(_without_repeats(found, report.notes))


def _without_repeats(items: list[Item], notes: list[str]) -> Iterator[Item]:
    """Skip an item that has an earlier one's id and content. Exports that were pasted together may overlap."""
    first: dict[str, Item] = {}
    for item in items:
        earlier = first.setdefault(item.keys[0], item) if item.keys else item
        if earlier is not item and replace(item, where=earlier.where) == earlier:
            notes.append(f"{item.where.capitalize()} repeats {earlier.where}, and is skipped.")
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


def _format_of(text: str, suffix: str) -> str:
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if _JSON_START.match(text):
        return "json"
    header = find_header(text)
    if header is None or (suffix in (".md", ".markdown") and (header.separator != "|" or has_list_items(text))):
        return "list"
    # One known column name is weak evidence of a header. "Todo" may be the title of a list, and "Name, then rename" one
    # of its items.
    is_first = not any(line.strip() for line in text.split("\n", header.line - 1)[:-1])
    alone = len(header.names) == 1
    return "csv" if header.known > 1 or (is_first and (not alone or header.names[0].lower() == "title")) else "list"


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
