"""Reads a backlog that is kept as a Markdown or plain-text list, or by Backlog.md as one file for each task.

Each top-level bullet is a card, and so is each nested checkbox. Any other nested text describes the card above it.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from orchestrator.backlog.columns import normalized
from orchestrator.backlog.item import Comment, Item, check_count
from orchestrator.backlog.records import STATUSES, Records
from orchestrator.backlog.trackers import item_of
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status
from specifier.markdown import Line, parse_lines

_CHECKBOX_STATUSES = {"x": Status.DONE, "X": Status.DONE, "-": Status.ARCHIVED}
# Plain-text files also draw lines such as ===== and -=-=-=, which are not Markdown's rules.
_DIVIDER = re.compile(r"(?:[-*_=] *){3,}")


@dataclass(slots=True)
class Card:
    item: Item
    line: Line
    body: list[str] = field(default_factory=list)

    def contains(self, line: Line) -> bool:
        if line.kind == "blank" or line.indent > self.line.indent:
            return True
        # As in Markdown, text directly below a bullet continues it, even if it is not indented.
        is_next = line.number == self.line.number + len(self.body) + 1
        return line.kind == "text" and is_next and (not self.body or bool(self.body[-1].strip()))


def has_list_items(text: str) -> bool:
    return any(line.kind == "item" for line in parse_lines(text))


def read_list(text: str, notes: list[str]) -> list[Item]:
    lines = parse_lines(text)
    _mark_dividers(lines)
    _mark_items_without_bullets(lines)
    cards, prose = cards_of(lines)
    items = [card.item for card in cards]
    keep_prose(items, prose, notes)
    return items


def cards_of(lines: list[Line], only_checkboxes: bool = False) -> tuple[list[Card], list[tuple[int, Line]]]:
    """The cards, and each line outside them with the number of cards above it."""
    cards: list[Card] = []
    # The cards and the headings that enclose the current line, outermost first.
    parents: list[Card] = []
    headings: list[Line] = []
    prose: list[tuple[int, Line]] = []
    for line in lines:
        while parents and not parents[-1].contains(line):
            parents.pop()
        if line.kind == "item" and line.text and (line.checkbox is not None or not (parents or only_checkboxes)):
            cards.append(Card(_item(line, parents, headings), line))
            parents.append(cards[-1])
            check_count(len(cards))
        elif parents:
            parents[-1].body.append(line.source)
        elif line.kind == "heading":
            headings = [*(heading for heading in headings if heading.heading_level < line.heading_level), line]
            if only_checkboxes:
                prose.append((len(cards), line))
        elif line.kind in ("text", "code") or (line.kind == "item" and line.text):
            prose.append((len(cards), line))
    for card in cards:
        card.item.description = textwrap.dedent("\n".join(card.body)).strip("\n").rstrip()
    return cards, prose


def _mark_dividers(lines: list[Line]) -> None:
    """A row of = makes the line above it a heading. A row of - does not, since it often separates two cards."""
    for line in lines:
        if line.kind in ("text", "item") and _DIVIDER.fullmatch(line.source.strip()):
            line.kind = "rule"
    for line, below in pairwise(lines):
        if line.kind == "text" and below.kind == "rule" and below.text.startswith("="):
            line.kind, line.heading_level = "heading", 1


def _mark_items_without_bullets(lines: list[Line]) -> None:
    """In a file with few or no bullets, the cards are its section headings, or else its unindented lines."""
    margin = min((line.indent for line in lines if line.kind != "blank"), default=0)
    bullets = [line for line in lines if line.kind == "item"]
    headings = [line for line in lines if line.kind == "heading"]
    plain = [line for line in lines if line.kind == "text" and line.indent == margin]
    is_mostly_plain = len(plain) > max(sum(line.indent == margin for line in bullets), 1)
    level = _section_level(headings)
    # Headings such as "To do" and "Done" group cards, and are not cards themselves.
    if not bullets and level > 1 and not any(normalized(line.text) in STATUSES for line in headings):
        for line in headings:
            if line.heading_level <= level:
                # To the left of the margin, so that the text of its section counts as nested under it.
                line.indent = -1
            if line.heading_level == level:
                line.kind = "item"
    elif not bullets or (not headings and is_mostly_plain):
        for line in plain:
            line.kind = "item"


def _section_level(headings: list[Line]) -> int:
    """The highest level of heading, not counting a first heading that is the title of the whole file."""
    levels = [line.heading_level for line in headings]
    has_title = len(levels) > 1 and levels[0] < min(levels[1:])
    return min(levels[1:] if has_title else levels, default=0)


def _item(line: Line, parents: list[Card], headings: list[Line]) -> Item:
    where = f"line {line.number}"
    item = Item(where, line.text, keys=[where], parent=parents[-1].item.where if parents else None)
    if line.checkbox is not None:
        item.status = _CHECKBOX_STATUSES.get(line.checkbox, Status.TRIAGE)
    elif re.fullmatch(r"~~[^~]+~~", line.text):
        item.status = Status.ARCHIVED
    elif headings:
        item.status = STATUSES.get(normalized(headings[-1].text), Status.TRIAGE)
    if headings:
        item.details.append(("Section", " > ".join(heading.text for heading in headings)))
    return item


def keep_prose(items: list[Item], prose: list[tuple[int, Line]], notes: list[str], as_notes: bool = False) -> None:
    """Add text from outside the list as a comment on the next open card, or on the last one.

    Closed cards are passed over, because an import usually leaves them out and the text would be lost.
    """
    if not prose or not items:
        return
    kept: dict[int, list[str]] = {}
    last = max((index for index, item in enumerate(items) if not item.closed), default=len(items) - 1)
    index = 0
    for cards_above, line in prose:
        while index < last and (index < cards_above or items[index].closed):
            index += 1
        kept.setdefault(index, []).append(line.source)
    for index, texts in kept.items():
        if (text := "\n".join(texts)).strip():
            items[index].source_comments.append(Comment("import", text, is_note=as_notes))
    notes.append(f"Text outside the list, from line {prose[0][1].number}, is kept as a comment on the nearest card.")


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
