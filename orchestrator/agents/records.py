"""An agent's JSON records: finding one in a line, taking values of unknown shape from it, and wording them."""

import json
import re
from typing import Any

Record = dict[str, Any]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# No count or price comes near this, and SQLite cannot store every larger integer.
LARGEST_NUMBER = 10**15
_LINE_LENGTH = 200
_RESULT_LINES = 3
# The argument that says most about a call, under each of the names that the agents' tools give it.
_MAIN_ARGUMENTS = ("command", "file_path", "filePath", "pattern", "path", "url", "query", "summary", "reason")


def split(line: str) -> tuple[Record | None, str]:
    """The record in a line, and the text beside it. Standard error shares the pipe, so a line can hold both."""
    start = 0 if line.startswith("{") else line.find('{"type":')
    if start < 0:
        return None, line
    try:
        record, end = json.JSONDecoder().raw_decode(line, start)
    except (ValueError, RecursionError):
        return None, line
    rest = line[:start] + line[end:]
    # With JSON around it, the object is only a part of a record that was cut.
    return (None, line) if is_cut_record(rest) else (record, rest)


def is_cut_record(line: str) -> bool:
    return line.startswith('{"') or re.search(r'","\w+":|"[}\]]*}\s*$|^[}\]]+\s*$', line) is not None


def at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: object, *keys: str) -> str:
    return found if isinstance(found := at(value, *keys), str) else ""


def list_at(value: object, *keys: str) -> list[object]:
    return found if isinstance(found := at(value, *keys), list) else []


def number_at(value: object, *keys: str) -> float | None:
    found = at(value, *keys)
    if isinstance(found, bool) or not isinstance(found, int | float):
        return None
    return found if 0 <= found < LARGEST_NUMBER else None


def count_at(value: object, *keys: str) -> int | None:
    return None if (found := number_at(value, *keys)) is None else int(found)


def text_of_content(content: object) -> str:
    """The text of a tool's result, which is a string or a list of blocks."""
    return text_at(content) or "\n".join(text_at(block, "text") for block in list_at(content))


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return _ESCAPES.sub("", text)


def one_line(text: str) -> str:
    words = " ".join(text[: 10 * _LINE_LENGTH].split())
    return words if len(words) <= _LINE_LENGTH else words[: _LINE_LENGTH - 1] + "…"


def call_line(tool: str, arguments: object) -> str:
    main = next(filter(None, (text_at(arguments, name) for name in _MAIN_ARGUMENTS)), text_at(arguments))
    return one_line(f"> {tool} {main or (json.dumps(arguments, ensure_ascii=False) if arguments else '')}")


def result_lines(text: str, *, failed: bool = False) -> list[str]:
    """The end of a tool's result, which is where a command puts its verdict."""
    lines = [line for line in text.splitlines() if line.strip()] or (["(failed)"] if failed else [])
    left_out = [f"({len(lines) - _RESULT_LINES} more lines)"] if len(lines) > _RESULT_LINES + 1 else []
    shown = [*left_out, *lines[-_RESULT_LINES:]] if left_out else lines
    return [f"  {'!' if failed else '|'} {one_line(line)}" for line in shown]
