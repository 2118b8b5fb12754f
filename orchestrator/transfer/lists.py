"""Markdown and plain lists. A nested checkbox is a card; any other nested text describes the card above it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from orchestrator.domain import Status
from orchestrator.transfer.item import Item, Remark, check_count
from orchestrator.transfer.vocabulary import STATUSES, folded

_ENTRY = re.compile(r"(?:(?P<bullet>[-*+•◦▪\u2013]|\d{1,9}[.)])(?:\s+|$))?(?:\[(?P<box>[ xX/-]?)\](?:\s+|$))?")
_HEADING = re.compile(r"(#{1,6})\s+(.*)")
_RULE = re.compile(r"(?:[-*_=] *){3,}")
_FENCE = re.compile(r"`{3,}(?!.*`)|~{3,}")
_BOXES = {"x": Status.DONE, "X": Status.DONE, "-": Status.ARCHIVED}


@dataclass(slots=True)
class _Line:
    number: int
    written: str
    indent: int
    # One of entry, heading, text, code, rule and blank.
    kind: str
    text: str
    box: str | None = None
    level: int = 0


@dataclass(slots=True)
class _Card:
    item: Item
    line: _Line
    below: list[str] = field(default_factory=list)


def has_entries(text: str) -> bool:
    return any(line.kind == "entry" for line in _lines(text))


def read_list(text: str, notes: list[str]) -> list[Item]:
    lines = list(_lines(text))
    _choose_entries(lines)
    cards: list[_Card] = []
    # The cards that the present line lies under, and the headings; outermost first.
    nest: list[_Card] = []
    headings: list[_Line] = []
    prose: list[tuple[int, _Line]] = []
    for line in lines:
        # Text directly below a bullet continues it, as in Markdown.
        follows = line.kind == "text" and nest and line.number == nest[-1].line.number + len(nest[-1].below) + 1
        continues = follows and (not nest[-1].below or nest[-1].below[-1].strip())
        while nest and line.kind != "blank" and line.indent <= nest[-1].line.indent and not continues:
            nest.pop()
        if line.kind == "entry" and line.text and (not nest or line.box is not None):
            cards.append(_Card(_item(line, nest, headings), line))
            nest.append(cards[-1])
            check_count(len(cards))
        elif nest:
            nest[-1].below.append(line.written)
        elif line.kind == "heading":
            headings = [*(heading for heading in headings if heading.level < line.level), line]
        elif line.kind in ("text", "code"):
            prose.append((len(cards), line))
    for card in cards:
        card.item.description = textwrap.dedent("\n".join(card.below)).strip("\n").rstrip()
    items = [card.item for card in cards]
    _keep_prose(items, prose, notes)
    return items


def _lines(text: str) -> Iterator[_Line]:
    fence: _Line | None = None
    for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
        bare = written.strip()
        line = _Line(number, written, len(written.expandtabs(4)) - len(written.expandtabs(4).lstrip()), "text", bare)
        if fence:
            line.kind, line.indent = "code", fence.indent
            fence = None if bare.startswith(fence.text) else fence
        elif not bare:
            line.kind = "blank"
        elif match := _FENCE.match(bare):
            line.kind, line.text, fence = "code", match[0], line
        elif _RULE.fullmatch(bare):
            line.kind = "rule"
        elif match := _HEADING.fullmatch(bare):
            line.kind, line.level, line.text = "heading", len(match[1]), match[2]
        elif (match := _ENTRY.match(bare)) and match.end():
            line.kind, line.box, line.text = "entry", match["box"], bare[match.end() :]
        yield line


def _choose_entries(lines: list[_Line]) -> None:
    """Where a file has no bullets to speak of, its cards are its headings, or else its lines."""
    for line, below in pairwise(lines):
        if line.kind == "text" and below.kind == "rule" and below.text.startswith("="):
            line.kind, line.level = "heading", 1
    margin = min((line.indent for line in lines if line.kind != "blank"), default=0)
    bullets = sum(line.kind == "entry" for line in lines)
    plain = [line for line in lines if line.kind == "text" and line.indent == margin]
    levels = [line.level for line in lines if line.kind == "heading"]
    level = min(levels[1:] if levels[1:] and levels[0] < min(levels[1:]) else levels, default=0)
    if not bullets and level > 1 and _reads_as_sections(lines):
        for line in lines:
            if line.kind == "heading" and line.level == level:
                line.kind, line.indent = "entry", -1
            elif line.kind == "heading" and line.level < level:
                line.indent = -1
    elif not bullets or (not levels and _is_plain(lines, plain, margin)):
        for line in plain:
            line.kind = "entry"


def _reads_as_sections(lines: list[_Line]) -> bool:
    """Headings such as To do and Done group cards, and are none themselves."""
    return not any(line.kind == "heading" and folded(line.text) in STATUSES for line in lines)


def _is_plain(lines: list[_Line], plain: list[_Line], margin: int) -> bool:
    bullets = sum(line.kind == "entry" and line.indent == margin for line in lines)
    return len(plain) > max(bullets, 1)


def _item(line: _Line, nest: list[_Card], headings: list[_Line]) -> Item:
    where = f"line {line.number}"
    item = Item(where, line.text, keys=[where], parent=nest[-1].item.where if nest else None)
    if line.box is not None:
        item.status = _BOXES.get(line.box, Status.TRIAGE)
    elif re.fullmatch(r"~~[^~]+~~", line.text):
        item.status = Status.ARCHIVED
    elif headings:
        item.status = STATUSES.get(folded(headings[-1].text), Status.TRIAGE)
    if headings:
        item.details.append(("Section", " > ".join(heading.text for heading in headings)))
    return item


def _keep_prose(items: list[Item], prose: list[tuple[int, _Line]], notes: list[str]) -> None:
    """Text outside the list goes to the next open card, else the last, so that it is not left out with a closed one."""
    if not prose or not items:
        return
    kept: dict[int, list[str]] = {}
    last = max((place for place, item in enumerate(items) if not item.closed), default=len(items) - 1)
    place = 0
    for before, line in prose:
        while place < last and (place < before or items[place].closed):
            place += 1
        kept.setdefault(place, []).append(line.written)
    for place, texts in kept.items():
        if (text := "\n".join(texts)).strip():
            items[place].remarks.append(Remark("import", text))
    notes.append(f"Text outside the list, from line {prose[0][1].number}, is kept as a comment on the nearest card.")
