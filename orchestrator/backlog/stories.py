"""Reads stories under headings: each heading is a card, and all that is below it is the card's body."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum

from orchestrator.backlog.item import WAITS_FOR, Item, Reference, check_count
from orchestrator.backlog.outline import Outline, Section, field_of
from orchestrator.backlog.records import STATUSES, Records, is_criteria, is_prose, normalized, status_of, usual_role
from orchestrator.domain.task import Status
from specifier.markdown import Line

_STORY = r"(?:user ?)?story|hist[oó]ria(?: d[eo] usu[aá]rio)?|r[eé]cit(?: utilisateur)?"
_STORY_ID = re.compile(rf"\b(?:(?:{_STORY}) ?#?[a-z]{{0,3}}-?|(?:US|HU)[ _-]?)\d+(?:[.-]\d+)*[a-z]?\b", re.IGNORECASE)
_KEY = re.compile(
    r"\b(?:[A-Z]{1,10}(?:-[A-Z]{1,10})?-\d+|[A-Z]{1,4}\d{2,}|(?i:task|issue|ticket|bug) ?#?\d+)(?:\.\d+)*[a-z]?\b"
)
_DECORATION = re.compile(r"\W{0,12}(?:[xX]\] +)?(?:\d[\d.]*\W{1,4})?")
# A heading that gathers cards, and is not one.
_GROUP = re.compile(
    r"(?i:(?:[eé]pi[ck][ao]?|[eé]pop[eé]e|sprint|phase|fase|milestone|release|version|iteration|week|stage|tier"
    r"|priorit\w+|prioridade?)s?(?=\W*$| ?[:\d]| \W| (?:[a-z]|[iv]+|one|two|three)\b))|(?:[PQMv]|EP?-?)\d"
)
_WISH = re.compile(
    r"\W{0,8}(?:[\w ]{1,30}:\W{1,4})?(?:as (?:an?|the)\b.{1,200}?\b(?:I|we)\W{1,3}(?:want|need|can|would|d like|should)"
    r"|como\b.{1,200}?\b(?:quiero|necesito|quero|desejo|gostaria)|en tant qu.{1,200}?\bje (?:veux|souhaite|voudrais)"
    r"|als\b.{1,200}?\b(?:möchte|will|wil) i(?:ch|k))",
    re.IGNORECASE,
)
# The fields that are read from a story's text. They stay in its body too.
_READ_ROLES = ("status", "priority", "tags")
_MARKED_DONE = re.compile(r"[✅✔✓☑]|^\[[xX]\]")
_LAST_WORDS = re.compile(r"[(\[]([^()\[\]]{1,20})[)\]]\W*$|[\u2014\u2013-] ([^\u2014\u2013-]{1,20})$")


class Sign(IntEnum):
    """What shows that a section is one piece of work."""

    # It has a field such as Status or Acceptance criteria.
    FIELDS = 1
    # Its heading starts with a key such as SEC-01.
    KEY = 2
    # Its heading numbers a story, or it says "As a cook, I want".
    STORY = 3


def find_stories(outline: Outline) -> dict[Section, Sign]:
    """In the file's order. A section that holds stories is not one itself."""
    signs: dict[Section, Sign] = {}
    inner: dict[Section | None, int] = {}
    for section in reversed(outline.sections[1:]):
        sign, below = _sign(section), inner.get(section, 0)
        if sign and sign > below:
            signs[section] = sign
        inner[section.parent] = max(inner.get(section.parent, 0), below, sign or 0)
    found = _outermost(outline.sections[0], signs)
    stories = {section: signs[section] for section in found}
    # One heading with a field is more likely a list's title, with a line about the whole list.
    return stories if len(stories) > 1 or Sign.STORY in stories.values() else {}


def _outermost(section: Section, chosen: dict[Section, Sign] | set[Section]) -> Iterator[Section]:
    for child in section.children:
        yield from [child] if child in chosen else _outermost(child, chosen)


def _sign(section: Section) -> Sign | None:
    if is_group(section) or _is_part(section.title):
        return None
    parts = [child for child in section.children if _is_part(child.title)]
    lines = [line for one in (section, *parts) for line in one.lines if line.kind in ("text", "item")]
    if lines and not parts and all(line.checkbox is not None for line in lines):
        return None
    key = _id_in(section.title)
    if (key and _STORY_ID.fullmatch(key)) or _WISH.match(section.title):
        return Sign.STORY
    prose = [line.text for line in lines if line.kind == "text"]
    # A wish may be spread over three lines.
    wishes = sum(bool(_WISH.match(" ".join(prose[index : index + 3]))) for index in range(len(prose)))
    if wishes == 1 and not any(line.kind == "item" and _WISH.match(line.text) for line in lines):
        return Sign.STORY
    if key:
        return Sign.KEY
    names = [normalized(field[0]) for line in section.lines if (field := field_of(line))]
    names = [name for name in names if is_criteria(name) or usual_role(name) in ("status", "priority")]
    # Unless they are criteria, bullets may be the cards, under a line that gives the priority of them all.
    has_list = any(line.kind == "item" and not field_of(line) for line in section.lines)
    # A field that comes twice belongs to two things inside the section.
    is_one_record = bool(names) and len(set(names)) == len(names) and (not has_list or any(map(is_criteria, names)))
    return Sign.FIELDS if is_one_record or any(is_criteria(part.title) for part in parts) else None


def is_group(section: Section) -> bool:
    return normalized(section.title) in STATUSES or bool(_GROUP.match(_undecorated(section.title)))


def _is_part(title: str) -> bool:
    """Whether it is a heading inside a story, such as "Acceptance criteria"."""
    return len(title) < 40 and not _id_in(title) and (is_prose(title) or usual_role(title) in ("title", "body"))


def _undecorated(title: str) -> str:
    return _DECORATION.sub("", title, count=1)


def _id_in(title: str) -> str | None:
    match = _STORY_ID.match(text := _undecorated(title)) or _KEY.match(text)
    return match[0] if match else None


def headings_as_stories(outline: Outline, known: dict[Section, Sign]) -> list[Section]:
    """For a person who says that the file holds stories: the known ones and the headings beside them.

    If none is known, the level with the most different headings holds them. A story's parts repeat theirs.
    """
    if known:
        holders = {holder for story in known for holder in ancestors(story)}
        beside = {one for parent in {story.parent for story in known} if parent for one in parent.children}
        return list(_outermost(outline.sections[0], beside - holders))
    titles = {(one.heading.heading_level, one.title) for one in outline.sections if one.heading}
    levels = Counter(level for level, title in sorted(titles, reverse=True) if not _is_part(title))
    level = max(levels, key=levels.__getitem__, default=0)
    return [one for one in outline.sections if one.heading and one.heading.heading_level == level]


def ancestors(section: Section) -> Iterator[Section]:
    while section.parent:
        yield (section := section.parent)


def read_story(records: Records, story: Section) -> Item:
    heading, *lines = story.whole()
    fields = list(_own_fields(story))
    fields += [(row[0], row[1]) for table in story.tables for _, row in table.rows() if len(row) == 2]
    read = [(name, text.strip("*_` ")) for name, text in fields if usual_role(name) in _READ_ROLES]
    where = f"line {heading.number}"
    item = records.item(where, tuple(name for name, _ in read), [text for _, text in read])
    item.title = heading.text[2:-2] if re.fullmatch(r"\*\*[^*]+\*\*", heading.text) else heading.text
    # Formats 6 and 7 made a card of such a heading if the file had no bullets.
    item.former_identities = [["", heading.text, "\n".join(line.source for line in lines), ""]]
    while lines and lines[-1].kind in ("blank", "rule"):
        lines.pop()
    item.description = textwrap.dedent("\n".join(line.source for line in lines)).strip("\n").rstrip()
    item.keys = [*filter(None, [_id_in(heading.text)]), where]
    for name, text in fields:
        if usual_role(name) == "depends_on":
            _add_needs(item, text)
    item.details = []
    place(item, story.path[:-1], has_status=any(usual_role(name) == "status" for name, _ in read))
    if not item.closed:
        item.status = _marked_status(heading.text) or item.status
    return item


def _add_needs(item: Item, text: str) -> None:
    """What is no id is taken for a title, so that it is linked, or else reported."""

    def ids_in(words: str) -> list[str]:
        return [*_STORY_ID.findall(words), *_KEY.findall(words)]

    item.mentions += [Reference(WAITS_FOR, one) for one in dict.fromkeys(ids_in(text))]
    parts = re.split("[,;]", re.sub(r"\([^()]*\)", "", text)) if ids_in(text) else [text]
    item.needs += [title for one in parts if not ids_in(one) and (title := one.strip("*_`. "))]


def _own_fields(story: Section) -> Iterator[tuple[str, str]]:
    """A bullet among the criteria, such as "Status: closed", is about the product and not about the story."""
    label: Line | None = None
    for line in story.lines:
        is_criterion = label and line.kind == "item" and (label.kind == "text" or line.indent > label.indent)
        if not is_criterion and (field := field_of(line)):
            label = line if is_criteria(field[0]) else None
            yield field


def place(item: Item, headings: list[str], has_status: bool) -> None:
    """Record the headings above an item. One such as Done closes it, unless it has a status of its own."""
    if headings:
        item.details.append(("Section", " > ".join(headings)))
    if not (has_status or item.closed):
        item.status = next(filter(None, map(status_of, reversed(headings))), Status.TRIAGE)


def _marked_status(title: str) -> Status | None:
    if _MARKED_DONE.search(title):
        return Status.DONE
    if (last := _LAST_WORDS.search(title[-60:])) and (status := STATUSES.get(normalized(last[1] or last[2]))):
        return status
    return Status.ARCHIVED if title.count("~~") == 2 and title.endswith("~~") else None


def read_stories(records: Records, stories: list[Section]) -> list[Item]:
    check_count(len(stories))
    return [read_story(records, story) for story in stories]
