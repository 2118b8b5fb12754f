"""Reads a Markdown or plain-text list as backlog items.

Each top-level bullet is a card, and so is each nested checkbox. Any other nested text describes the card above it.
"""

import re
import textwrap
from dataclasses import dataclass, field
from itertools import pairwise

from orchestrator.domain.task import Status
from orchestrator.transfer.columns import normalized
from orchestrator.transfer.item import Comment, Item, check_count
from orchestrator.transfer.records import STATUSES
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
