"""Reads Backlog.md, which keeps each task in a Markdown file with YAML front matter."""

import re
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status
from orchestrator.transfer.item import Item, check_count
from orchestrator.transfer.records import Records
from orchestrator.transfer.trackers import item_of

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
# Backlog.md accepts `assignee: @name`, which YAML does not.
_BARE_HANDLE = re.compile(r"(^(?:assignee|reporter): *\[?|^ *- +|, *)(@[\w.-]+)(?= *(?:[,\]]|$))", re.MULTILINE)
_MARKER = re.compile(r"^<!-- [A-Z_:]+:(?:BEGIN|END) -->[ \t]*\n?", re.MULTILINE)
_FIRST_HEADING = re.compile(r"\A\s*##\sDescription[ \t]*$", re.MULTILINE)
_TASK_ID = re.compile(r"(?!draft)(?:[a-z]+-)?(\d+(?:\.\d+)*)", re.IGNORECASE)
# The folders that hold tasks, and what being there says about a task. The others hold documents and decisions.
_FOLDERS = {"tasks": None, "drafts": None, "completed": Status.DONE, "archive": Status.ARCHIVED}


def is_task_file(text: str) -> bool:
    front = _FRONT_MATTER.match(_with_plain_newlines(text))
    return front is not None and all(re.search(f"^{name}:", front[1], re.MULTILINE) for name in ("id", "title"))


def task_files(folder: Path) -> Iterator[tuple[Path, Status | None]]:
    """Each Markdown file, and the status that its folder implies. `folder` is a project, its backlog, or part of it."""
    backlog = next((inner for name in ("backlog", ".backlog") if (inner := folder / name).is_dir()), folder)
    places = [backlog / name for name in _FOLDERS if (backlog / name).is_dir()] or [backlog]
    count = 0
    for place in places:
        is_archived = "archive" in (place.resolve().name, place.resolve().parent.name)
        status = Status.ARCHIVED if is_archived else _FOLDERS.get(place.resolve().name)
        paths = place.rglob("*.md") if place.resolve().name in _FOLDERS else place.glob("*.md")
        for path in sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), str(path))):
            if path.is_file() and path.name.lower() != "readme.md" and path.parent.name != "milestones":
                check_count(count := count + 1)
                yield path, status


def read_task_file(records: Records, where: str, text: str) -> Item:
    text = _with_plain_newlines(text)
    if not (front := _FRONT_MATTER.match(text)):
        raise InvalidInput("This is not a Backlog.md task: it has no front matter.")
    # The base loader reads every value as text, so the id 1.10 does not become 1.1.
    yaml, source = YAML(typ="base"), _BARE_HANDLE.sub(r'\1"\2"', front[1])
    try:
        # A few nested aliases can stand for gigabytes of text.
        if "&" in source and any(isinstance(event, AliasEvent) for event in yaml.parse(source)):
            raise InvalidInput("The front matter uses a YAML alias. Write the value out.")
        fields = yaml.load(source)
    except YAMLError as error:
        raise InvalidInput(f"The front matter is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("The front matter is not a list of fields.")
    body = _FIRST_HEADING.sub("", _MARKER.sub("", text[front.end() :]))
    item = item_of(records, where, {str(name): value for name, value in fields.items()} | {"body": body})
    item.keys = list(dict.fromkeys([*item.keys, *map(_plain_id, item.keys)]))
    item.needs = list(map(_plain_id, item.needs))
    item.parent = item.parent and _plain_id(item.parent)
    return item


def _plain_id(written: str) -> str:
    """A project can change its ids' prefix and padding, and references keep the old ones: BACK-07 is task-7."""
    match = _TASK_ID.fullmatch(written)
    return "task-" + ".".join(part.lstrip("0") or "0" for part in match[1].split(".")) if match else written


def _with_plain_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
