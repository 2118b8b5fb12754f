"""Reads a requirements document: what it asks for, and what was passed over."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby, pairwise, zip_longest

from specifier import names_requirements
from specifier.asides import DEMAND, field_of, is_background, is_unwanted, metadata, name_of
from specifier.card import Requirement
from specifier.markdown import Line, parse_lines
from specifier.requirements import sentences, terms

_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n[\w-]+ ?[:=].*?\n\1[ \t]*$", re.DOTALL | re.MULTILINE)
# Comments, the lines of a lone tag such as Task Master's <PRD>, and the definitions of links.
_NOT_TEXT = re.compile(
    r"^<!--(?:(?!<!--).)*?-->|^(</?\w+>|\[[^\]\n]+\]: (#|https?:)\S*)[ \t]*$", re.DOTALL | re.MULTILINE
)
_UNDERLINE = re.compile(r"={3,}|-{3,}|~{3,}")
_TABLE_RULE = re.compile(r"\|?(\s*:?-+:?\s*\|)+(\s*:?-+:?\s*)?")
# "Required settings:" or "**Checkout**", which introduces what follows it.
_INTRODUCTION = re.compile(r".*[:\uff1a][*_]*|\*\*[^*]+\*\*")
_LABEL_WORDS = 6
_MOST_ON_A_CARD = 12
_MOST_LINES_NAMED = 5
_OPENING_CHARACTERS = 20_000


@dataclass(frozen=True)
class Document:
    requirements: tuple[Requirement, ...] = ()
    # For a person: each line of metadata, and each section that was taken for background or for unwanted work.
    passed_over: tuple[str, ...] = ()
    # The items that are ticked as done.
    ticked: tuple[Requirement, ...] = ()
    # The sentences that were taken for background or for unwanted work.
    asides: tuple[Requirement, ...] = ()
    # The quotes that a later edition added or reworded.
    edited: frozenset[str] = frozenset()
    # What an earlier edition asked for and this one does not: each quote, with the one that replaces it, or "".
    withdrawn: dict[str, str] = field(default_factory=dict)
    # For each section, the line and the words of its headings, from the outermost to its own.
    sections: tuple[tuple[tuple[int, str], ...], ...] = ()


@dataclass
class _Section:
    # From the outermost heading to the section's own.
    headings: list[Line]
    lines: list[Line] = field(default_factory=list)


def title_of(text: str) -> str:
    """The heading that the document opens with, if it does."""
    first = next((line for line in _blocks(text[:_OPENING_CHARACTERS]) if line.kind != "blank"), None)
    return _plain(first.text) if first and first.kind == "heading" and first.heading_level == 1 else ""


def is_pasted_document(text: str) -> bool:
    """Whether a heading calls the text a document, and it asks for more than a card does."""
    return names_requirements(text) and len(read_document(text).requirements) > _MOST_ON_A_CARD


def is_whole_document(text: str) -> bool:
    """Whether a text that is given in place of an idea is a file's content. One sign is enough beside a title."""
    return bool(title_of(text)) and (
        names_requirements(text) or len(read_document(text).requirements) > _MOST_ON_A_CARD
    )


# One command reads the same text several times.
@lru_cache(maxsize=4)
def read_document(text: str) -> Document:
    """The reading errs towards too much, and names whatever it passes over.

    A line that is wrongly counted costs its reader a glance at a gap, while one that is wrongly passed over goes
    missing.
    """
    sections = _sections(text)
    names = {name_of(section.headings[-1].text) for section in sections[1:]}
    # The title is no section: everything stands under it.
    top = [section.headings[0] for section in sections[1:] if section.headings[-1].heading_level == 1]
    title = top[0] if len(top) == 1 and top[0] is sections[1].headings[0] and not is_unwanted(top[0].text) else None
    found: dict[str, Requirement] = {}
    ticked: list[Requirement] = []
    asides: list[Requirement] = []
    # The lines that were passed over under each name.
    passed: dict[str, list[int]] = {}
    kept_lines = set[int]()
    if front := _FRONT_MATTER.match(text):
        passed["Front matter"] = list(range(1, front[0].count("\n") + 2))
    for section, following in pairwise([*sections, _Section([])]):
        headings = [one for one in section.headings if one is not title]
        own = headings[-1].text if headings else ""
        is_head = bool(following.headings) and any(section is one for one in sections[:2])
        noted = {
            line.number for line in metadata(section.lines, own, names, is_head=is_head, is_foot=not following.headings)
        }
        unwanted = next((one.text for one in headings if is_unwanted(one.text)), "")
        background = own if is_background(own) else ""
        within = tuple((f"S{one.number}", _plain(one.text)) for one in headings)
        for line, labels, one in _requirements(section, len(following.headings) > len(section.headings)):
            key = [pair[0]] if (pair := field_of(line.text)) and line.kind == "text" else []
            if why := unwanted or next(filter(is_unwanted, [*labels, *key]), ""):
                passed.setdefault(_plain(why), []).append(line.number)
                asides.append(one)
            elif line.number in noted:
                is_listed = own and not is_head and line.kind == "item"
                passed.setdefault(_plain(own if is_listed else line.text).strip("> "), []).append(line.number)
            elif line.checkbox in ("x", "X", "-"):
                passed.setdefault("Ticked or cancelled items", []).append(line.number)
                ticked += [] if line.checkbox == "-" else [one]
            elif (why := background or next(filter(_gives_reason, key), "")) and not DEMAND.search(one.text):
                passed.setdefault(_plain(why), []).append(line.number)
                asides.append(one)
            else:
                found.setdefault(one.quote, replace(one, sections=within))
                kept_lines.add(line.number)
    passed_over = tuple(f"{name} ({_spans(numbers, kept_lines)})" for name, numbers in passed.items())
    outline = tuple(tuple((one.number, one.text) for one in section.headings) for section in sections[1:])
    return Document(tuple(found.values()), passed_over, tuple(ticked), tuple(asides), sections=outline)


def _gives_reason(key: str) -> bool:
    return name_of(key).partition(" ")[0] in ("why", "rationale")


def _spans(numbers: list[int], kept: set[int]) -> str:
    """A line may hold several sentences, of which one is a requirement."""
    lines = list(dict.fromkeys(numbers))
    if len(lines) <= _MOST_LINES_NAMED:
        return ", ".join(f"part of L{one}" if one in kept else f"L{one}" for one in lines)
    in_part = "" if kept.isdisjoint(lines) else ", some only in part"
    return f"{len(lines)} lines from L{lines[0]} to L{lines[-1]}{in_part}"


def _blocks(text: str) -> list[Line]:
    """The lines, with each wrapped paragraph or list item joined into one, and underlined headings recognised."""
    blocks: list[Line] = []
    header, columns = "", list[str]()
    text = re.sub(r"\r\n?", "\n", text)
    for hidden in (_FRONT_MATTER, _NOT_TEXT):
        text = hidden.sub(lambda match: "\n" * match[0].count("\n"), text)
    for line in parse_lines(text):
        last = blocks[-1] if blocks else replace(line, kind="blank")
        columns = columns if line.text.startswith("|") else []
        if last.kind == "text" and line.kind != "code" and _UNDERLINE.fullmatch(line.text):
            last.kind, last.heading_level = "heading", "=-~".index(line.text[0]) + 1
        elif line.kind == "text" and _TABLE_RULE.fullmatch(line.text):
            # The line above names the columns.
            last.kind, columns = "rule", _cells(header)
        elif line.kind == "text" and line.text.startswith("|"):
            named = zip_longest(columns, _cells(line.text), fillvalue="")
            cells = [f"{_plain(column)}: {cell}" if column else cell for column, cell in named if cell]
            blocks.append(replace(line, kind="item", text=" | ".join(cells)))
        elif line.kind == "text" and _continues(last, line):
            last.text += f" {line.text}"
        else:
            blocks.append(line)
        header = line.text
    return blocks


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.removeprefix("|"))]


def _continues(last: Line, line: Line) -> bool:
    """Whether a line is the rest of a wrapped sentence. People also write one requirement a line, with no bullets."""
    if last.kind == "text" and field_of(line.text) and field_of(last.source):
        return False
    is_wrapped = not line.text[0].isupper() and line.text[0] not in "*_#>" and not last.text.endswith((":", "**"))
    return last.kind in ("item", "text") and (is_wrapped or (last.kind == "item" and line.indent > last.indent))


def _sections(text: str) -> list[_Section]:
    sections = [_Section([])]
    for line in _blocks(text):
        if line.kind == "heading":
            above = [one for one in sections[-1].headings if one.heading_level < line.heading_level]
            sections.append(_Section([*above, line]))
        elif line.kind in ("item", "text"):
            sections[-1].lines.append(line)
    return sections


def _requirements(section: _Section, has_subsections: bool) -> Iterator[tuple[Line, list[str], Requirement]]:
    """Whatever could be a requirement, with its line and the labels that it stands under within its section."""
    heading = section.headings[-1] if section.headings else None
    # The document's title is context for nothing, since everything stands under it.
    context = [_plain(heading.text)] if heading and (heading.number > 1 or heading.heading_level > 1) else []
    if heading and not section.lines and not has_subsections:
        yield heading, [], Requirement(f"L{heading.number}", "", _plain(heading.text))
    label, per_line = "", Counter[int]()
    for kind, group in groupby(section.lines, key=lambda line: line.kind):
        lines = list(group)
        if kind == "item":
            found = list(_items(lines, label))
        else:
            introduces = lines[-1] is not section.lines[-1] and _INTRODUCTION.fullmatch(lines[-1].text)
            label = _plain(lines.pop().text) if introduces and _is_label(lines[-1].text) else ""
            found = [(line, [], sentence) for line in lines for sentence in sentences(line.text)]
        for line, labels, text in found:
            if terms(text):
                per_line[line.number] += 1
                suffix = f".{per_line[line.number]}" if per_line[line.number] > 1 else ""
                above = " > ".join(filter(None, [*context, *labels]))
                yield line, labels, Requirement(f"L{line.number}{suffix}", above, _plain(text))


def _items(items: list[Line], label: str) -> Iterator[tuple[Line, list[str], str]]:
    """Each item of a list, with what it stands under. A short item with items under it only names their group."""
    above: list[Line] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        above = [one for one in above if one.indent < item.indent]
        if not (following is not None and following.indent > item.indent and _is_label(item.text)):
            yield item, [label, *(_plain(one.text) for one in above if _is_label(one.text))], item.text
        above.append(item)


def _is_label(text: str) -> bool:
    return len(text.split()) <= _LABEL_WORDS and not DEMAND.search(text)


def _plain(text: str) -> str:
    return " ".join(text.replace("**", "").split()).rstrip(":\uff1a")
