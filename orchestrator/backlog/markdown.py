"""Decides whether the cards of a Markdown or text file are its stories, its tables' rows or its list.

A reader takes the lines that it makes into cards. What it leaves is kept on the cards as text. If it leaves anything
that could be cards too, the file is refused, until a person names the format.
"""

import re
from collections import Counter
from collections.abc import Iterator

from orchestrator.backlog.item import Item, counted, keep_text
from orchestrator.backlog.lists import read_list
from orchestrator.backlog.outline import Outline, Section, Table, field_of
from orchestrator.backlog.records import Columns, Records, is_criteria, normalized, quoted, usual_role
from orchestrator.backlog.stories import (
    Sign,
    ancestors,
    find_stories,
    headings_as_stories,
    is_group,
    place,
    read_stories,
)
from orchestrator.backlog.tables import Grid, holds_cards, read_grids
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.records import frozen
from specifier.markdown import Line

_CARD_FOR = {"stories": "heading", "table": "row", "list": "bullet or line"}
_MOST_NAMED = 4
# The start of a line of XML or HTML, of a drawn table, of a TOML table, or of an Org heading.
_MARKUP = re.compile(r"</?[a-zA-Z?][^@>]*>|[|│┌├└╔║╚]|\+[-=]{3}|\[\[\w+\]\]$|\*{2,} (?:TODO|DONE) ")
_GUIDANCE = re.compile(
    r"\W*(?:how (?:to use|.{1,30} works?)\b.*|(?:\w+ )?(?:guidelines|conventions|legend|l[eé]gende|leyenda)"
    r"|planning notes|definition of done|(?:table of )?contents|instructions)\W*",
    re.IGNORECASE,
)


@frozen
class Found:
    """A structure in the file, and the format that makes cards of it."""

    what: str
    line: int
    format: str


def read_markdown(text: str, chosen: str | None, columns: Columns, notes: list[str]) -> tuple[str, list[Item]]:
    """The format that the file is read as, and its items."""
    outline = Outline(text)
    known = find_stories(outline) if chosen in (None, "stories") else {}
    tables = [(section, table) for section in outline.sections for table in section.tables]
    of_cards = [(section, table) for section, table in tables if table.lines[2:3] and holds_cards(table.names, columns)]
    has_bullets = any(line.kind == "item" for line in outline.lines)
    table_lines = [line for _, table in tables for line in table.lines]
    is_mostly_tables = not has_bullets and len(table_lines) * 2 > sum(line.kind == "text" for line in outline.lines)
    if chosen == "stories" or (known and not columns.mapped):
        # In a file of only headings and paragraphs, each outer heading is a card.
        is_flat = not (has_bullets or tables) and all(story.parent is outline.title for story in known)
        stories = headings_as_stories(outline, known) if chosen or (is_flat and _beside(known)) else list(known)
        if not stories:
            raise InvalidInput("The file has no headings, so it has no stories.")
        format, items = "stories", read_stories(Records(notes, Columns()), stories)
        taken = {line.number for story in stories for line in story.whole()}
        taken |= {above.heading.number for story in stories for above in ancestors(story) if above.heading}
        read = Found(f"{counted(len(items), 'heading')} with a story under each", _line_of(items[0]), format)
    elif chosen == "table" or (not chosen and (of_cards or (tables and (columns.mapped or is_mostly_tables)))):
        if not tables:
            raise InvalidInput("The file has no Markdown table.")
        # With no table of cards, the largest one is refused for the columns that it has.
        of_cards = of_cards or [max(tables, key=lambda pair: len(pair[1].lines))]
        format, (items, taken), known = "table", _read_tables(of_cards, columns, notes), {}
        read = _found_table(of_cards[0][1])
    else:
        # A table among bullets is text beside them, and not a card for each of its lines.
        for line in table_lines if has_bullets or not chosen else ():
            line.kind = "code"
        if chosen:
            return "list", read_list(outline.lines, notes, outline.front_matter)
        return "list", _read_clear_list(outline, notes)
    if not chosen and (left := list(_left_over(outline, taken, items, known, columns))):
        raise _refusal([read, *left])
    _keep(items, [*outline.front_matter, *(line for line in outline.lines if line.number not in taken)], notes)
    return format, items


def _read_clear_list(outline: Outline, notes: list[str]) -> list[Item]:
    doubts = [*_doubts_about_list(outline), *_guidance(outline)]
    items = read_list(outline.lines, notes, outline.front_matter)
    doubts += _fields_and_markup(items, outline)
    starts = set(map(_line_of, items))
    for section in outline.sections:
        if not any(one.heading and one.heading.number in starts for one in (section, *ancestors(section))):
            doubts += [_found_table(table) for table in section.tables if not _is_aside(table, items)]
    if doubts:
        raise _refusal([*doubts, Found("", 0, "list")])
    return items


def _read_tables(
    tables: list[tuple[Section, Table]], columns: Columns, notes: list[str]
) -> tuple[list[Item], set[int]]:
    grids = [Grid(table.names, table.rows(), "line {}") for _, table in tables]
    items, taken = [], set()
    for (section, table), rows in zip(tables, read_grids(grids, columns, notes), strict=True):
        has_status, headings = "status" in map(columns.role, table.names), section.path
        for number, item in rows.items():
            place(item, headings, has_status)
            items.append(item)
            taken.add(number)
        if rows:
            taken |= {line.number for line in table.lines[:2]}
            taken |= {above.heading.number for above in (section, *ancestors(section)) if above.heading}
    return items, taken


def _left_over(
    outline: Outline, taken: set[int], items: list[Item], stories: dict[Section, Sign], columns: Columns
) -> Iterator[Found]:
    """What a reader of stories or tables left, and could be cards."""
    # User stories come with requirements, goals and an index. Elsewhere, only an introduction is no card.
    is_document = sum(sign == Sign.STORY for sign in stories.values()) * 2 > len(stories)
    first = _line_of(items[0]) if items else 0
    headings = {normalized(part) for one in outline.sections for part in [one.title, *one.title.split(":", 1)]}
    headings |= {normalized(item.label) for item in items}
    bullets = [line for line in outline.lines if line.kind == "item" and line.text and line.number not in taken]
    is_introduction = len(bullets) <= len(items) and all(line.number < first for line in bullets)
    tasks = [line for line in bullets if line.checkbox not in (None, "x", "X")]
    if listed := tasks if is_document or is_introduction else bullets:
        yield Found(f"a list of {counted(len(listed), 'item')}", listed[0].number, "list")
    for table in (table for one in outline.sections for table in one.tables if table.lines[0].number not in taken):
        rows = [cells for _, cells in table.rows()]
        is_index = sum(not headings.isdisjoint(map(normalized, filter(None, row))) for row in rows) * 2 >= len(rows)
        is_context = is_document or _is_aside(table, items)
        if not is_index and (holds_cards(table.names, columns) or not is_context):
            yield _found_table(table)
    others = _beside(stories) if stories else list(find_stories(outline))
    if starts := [one.heading.number for one in others if one.heading and one.heading.number not in taken]:
        what = counted(len(starts), "other heading" if stories else "heading")
        yield Found(f"{what} that may be work, such as {quoted([others[0].title])}", starts[0], "stories")


def _beside(stories: dict[Section, Sign]) -> list[Section]:
    """The headings among stories that show no sign of being one. Numbered stories may have an overview and an end."""
    holders = {above for story in stories for above in ancestors(story)}
    others = []
    for parent in dict.fromkeys(story.parent for story in stories if story.parent):
        places = [index for index, one in enumerate(parent.children) if one in stories]
        is_numbered = all(stories[parent.children[index]] > Sign.FIELDS for index in places)
        among = parent.children[places[0] : places[-1]] if is_numbered else parent.children
        others += [one for one in among if one not in stories and one not in holders and not is_group(one)]
    return others


def _is_aside(table: Table, items: list[Item]) -> bool:
    """Whether a table without titles is a legend or a summary: smaller than the backlog, and narrow or above it."""
    rows = len(table.lines) - 2
    return not rows or (rows <= len(items) and (len(table.names) <= 2 or table.lines[0].number < _line_of(items[0])))


def _doubts_about_list(outline: Outline) -> Iterator[Found]:
    """In a list, a heading only gathers cards. If most headings have more to say, they may be the cards themselves."""
    title = outline.title
    filled = [one for one in outline.sections[1:] if one is not title and any(line.text for line in one.lines)]
    if any(line.kind == "item" for line in outline.lines):
        own = [one for one in filled if not is_group(one)]
        labels = Counter(name for one in own for name in _labels(one))
        doubtful = [one for one in own if _is_described(one) or any(labels[name] > 1 for name in _labels(one))]
        what = "with text and lists under them"
    else:
        # The cards would be the outer headings, or else single lines. Headings that repeat are parts of a card.
        inner = [one for one in filled if one.parent and one.parent is not title and one.parent.children[1:2]]
        titles = Counter(one.title for one in inner)
        doubtful = [one for one in inner if titles[one.title] == 1 and not is_group(one)]
        what = "with text under them, inside other headings"
    if len(doubtful) > 1 and len(doubtful) * 2 > len(filled) and doubtful[0].heading:
        yield Found(f"{len(doubtful):,} headings {what}", doubtful[0].heading.number, "stories")


def _guidance(outline: Outline) -> Iterator[Found]:
    """A first list that is about the backlog, as under "How to use this file", when another list follows."""
    lines = (line for line in outline.lines if line.text and line.kind != "rule")
    lead, bullets = None, list[Line]()
    for line in lines:
        if line.kind == "item" and line.checkbox is None:
            bullets.append(line)
        elif not bullets and line.kind != "item":
            lead = line
        elif not bullets or line.indent <= bullets[0].indent:
            break
    if bullets and lead and _GUIDANCE.fullmatch(lead.text) and any(line.kind == "item" for line in lines):
        what = f"{counted(len(bullets), 'bullet')} under {quoted([lead.text])}, which may not be work"
        yield Found(what, bullets[0].number, "list")


def _is_described(section: Section) -> bool:
    """Whether it starts with a paragraph of its own, and has no checkbox to show that its bullets are tasks."""
    start = next(line for line in section.lines if line.text)
    is_paragraph = start.kind == "text" and not start.text.rstrip("*_").endswith(":")
    return is_paragraph and not section.tables and all(line.checkbox is None for line in section.lines)


def _labels(section: Section) -> set[str]:
    """The names of its fields, in any language, if most of its bullets are fields such as "Owner: Kim"."""
    bullets = [line for line in section.lines if line.kind == "item"]
    names = {normalized(field[0]) for line in bullets if (field := field_of(line))}
    return names if len(names) > 1 and len(names) * 2 > len(bullets) else set()


def _fields_and_markup(items: list[Item], outline: Outline) -> Iterator[Found]:
    """The cards of a list that are really the fields of records, as in YAML, or another language's markup."""
    numbers = set(map(_line_of, items))
    lines = [line for line in outline.lines if line.number in numbers]
    fields = [(line, field[0]) for line in lines if (field := field_of(line)) and _names_field(field[0])]
    names = Counter(name for _, name in fields)
    if len(fields) > len(names) and len(fields) * 4 > len(lines):
        yield Found(f"records with the fields {quoted(list(names))}", fields[0][0].number, "list")
    markup = [line for line in lines if not line.marker and _MARKUP.match(line.text)]
    if len(markup) > 1 and len(markup) * 4 > len(lines):
        what = f"{len(markup):,} lines of markup, such as {quoted([markup[0].text])}"
        yield Found(what, markup[0].number, "list")


def _names_field(name: str) -> bool:
    """A list's own lines may start with "Bug:", "Note:" or "Done:"."""
    is_field = usual_role(name) in ("id", "status", "priority") or normalized(name) in ("title", "name", "description")
    return is_field or is_criteria(name)


def _found_table(table: Table) -> Found:
    what = f"a table of {counted(len(table.lines) - 2, 'row')} with the columns {quoted(table.names)}"
    return Found(what, table.lines[0].number, "table")


def _refusal(found: list[Found]) -> InvalidInput:
    named = [f"{one.what} (line {one.line})" for one in found if one.what]
    more = f"; and {len(named) - _MOST_NAMED:,} more" if named[_MOST_NAMED:] else ""
    formats = dict.fromkeys(one.format for one in found)
    ways = ", or ".join(f"--format {format} for a card from each {_CARD_FOR[format]}" for format in formats)
    return InvalidInput(
        f"It is not clear what the cards are. The file has {'; '.join(named[:_MOST_NAMED])}{more}. "
        f"To read it anyway, use {ways}. Any other text is kept on the cards."
    )


def _keep(items: list[Item], lines: list[Line], notes: list[str]) -> None:
    starts, above, texts = [_line_of(item) for item in items], 0, []
    lines = [line for line in lines if line.kind not in ("blank", "rule")]
    for line in lines:
        while above < len(starts) and starts[above] < line.number:
            above += 1
        texts.append((above, line.source))
    if keep_text(items, texts, as_notes=True):
        headings = [line.text for line in lines if line.kind == "heading"]
        under = f" It includes {quoted(headings, _MOST_NAMED * 2)}." if headings else ""
        notes.append(f"Other text, from line {lines[0].number}, is kept as a note on the nearest card.{under}")


def _line_of(item: Item) -> int:
    return int(item.where.removeprefix("line "))
