"""Reads a file for an import, and refuses one that is too large before it is in memory.

Parsing takes many times a file's size. So the file first goes by in pieces, and the rows that are certain to become
cards are counted. The readers count exactly, later.
"""

import csv
import io
import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from orchestrator import limits
from orchestrator.domain.problem import InvalidInput
from orchestrator.transfer.columns import Columns
from orchestrator.transfer.item import check_count
from orchestrator.transfer.tables import find_header, is_data_row

MARKDOWN_FORMATS = ("list", "speckit", "kiro", "backlog-md")
MAX_FILE_BYTES = 2**30
MAX_LIST_LINES = 2_000_000
_BLOCK = 2**20
_HEAD_BYTES = 64 * 1024
# Room for a row with several cells of the greatest length.
_MAX_LINE_CHARACTERS = 8 * limits.MAX_TEXT_BYTES

_BULLET = re.compile(r"(?:[-*+•◦▪\u2013]|\d{1,9}[.)])\s+(?P<checkbox>\[[ xX/-]?\]\s+)?(?=.*\w)|(?P<box>\[.?\]\s+\w)")
_HEADING = re.compile(r"(#{1,6})\s+\S")
_FENCE = re.compile(r"(`{3,})[^`]*$|(~{3,})")
# A list of items, alone or as the first member of an object.
_LIST_START = re.compile(r'\s*(\{\s*"(issues|items|cards|data|nodes|tasks)"\s*:\s*)?\[')
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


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
        format = format_of(head)
        if format in MARKDOWN_FORMATS:
            _count_list(_lines(text))
        elif format == "csv":
            _count_table(_lines(text), head, columns)
        else:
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
    """Count the checkboxes and the outermost bullets. Until there is one, count the headings or the lines."""
    bullets = plain = number = 0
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
            check_count(bullets)
        elif opening := _FENCE.match(text):
            fence = opening[1] or opening[2]
        elif heading := _HEADING.match(text):
            headings[heading[1]] += 1
            # A first heading may be the title of the file.
            if not bullets and len(heading[1]) <= 2:
                check_count(headings[heading[1]] - 1)
        elif not headings and (indent := len(line) - len(line.lstrip())) <= margin:
            # Without headings, a line of text may be a card, and the bullets that are indented below it its body.
            margin = indent
            if not bullets and any(map(str.isalnum, text)):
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
    """Count the values in a list, or in JSON Lines. The count ends at a value that is broken, or is a megabyte long."""
    decoder, buffer = json.JSONDecoder(), text.read(_BLOCK)
    position, count = start.end() if (start := _LIST_START.match(buffer)) else 0, 0
    with suppress(ValueError, RecursionError):
        while True:
            if len(buffer) - position < _BLOCK and (more := text.read(_BLOCK)):
                buffer, position = buffer[position:] + more, 0
            gap = _BETWEEN_VALUES.match(buffer, position)
            value, position = decoder.raw_decode(buffer, gap.end() if gap else position)
            # A list in the list is a page of items.
            check_count(count := count + (len(value) if isinstance(value, list) else 1))
