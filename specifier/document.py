"""Reads a requirements document: its title, and each thing that it asks for.

The reading errs towards too much. A line that is wrongly counted costs its reader a glance at a gap, while one that is
wrongly passed over would go missing unseen.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, zip_longest

from specifier.card import NAMES_REQUIREMENTS, Requirement
from specifier.markdown import Line, parse_lines
from specifier.requirements import sentences, terms

# Each must match a whole heading, so that "Risk engine" and "Future payments" stay sections of requirements.
_EXCLUDED = re.compile(
    r"(explicitly )?(out of|not in) scope\b.*|non ?goals?( .*)?|won ?t (have|do)|open (questions|issues)"
    r"|future( (work|scope|ideas|plans|features|enhancements|considerations|improvements|extensions|roadmap))?"
    r"|(table of )?contents|references|glossary|(revision|version|document|change) (history|log)|changelog"
)
_BACKGROUND = re.compile(
    r"((project|product|executive) )?(overview|summary|vision)|introduction|background|context|motivation|status"
    r"|problem( statement)?|target (users?|audience)|(user )?personas?|success metrics|risks?( (and )?mitigations?)?"
    r"|competit(ors|ive (landscape|analysis))|alternatives( considered)?|stakeholders"
)
_DEMAND = re.compile(r"\b(must|shall|should|(needs?|has|have) to|(is|are) required|requires|i want)\b", re.IGNORECASE)
# Front matter, comments, and the lines of a lone tag such as Task Master's <PRD>.
_NOT_TEXT = re.compile(r"\A---\n\w+:.*?\n---$|^<!--.*?-->|^</?\w+>[ \t]*$", re.DOTALL | re.MULTILINE)
_UNDERLINE = re.compile(r"={3,}|-{3,}|~{3,}")
_TABLE_RULE = re.compile(r"\|?(\s*:?-+:?\s*\|)+(\s*:?-+:?\s*)?")
# "Required settings:" or "**Checkout**", which introduces what follows it.
_LABEL = re.compile(r".*[:\uff1a][*_]*|\*\*[^*]+\*\*")
_LABEL_WORDS = 6
_MOST_ON_A_CARD = 12


@dataclass(frozen=True)
class Document:
    requirements: tuple[Requirement, ...] = ()
    # The headings of the sections that were taken for background, or for work that is not wanted.
    passed_over: tuple[str, ...] = ()


@dataclass
class _Section:
    # From the outermost heading to the section's own.
    headings: list[Line]
    lines: list[Line] = field(default_factory=list)


def title_of(text: str) -> str:
    """The heading that the document opens with, if it does."""
    first = next((line for line in _blocks(text) if line.kind != "blank"), None)
    return _plain(first.text) if first and first.kind == "heading" and first.heading_level == 1 else ""


def pasted_document(text: str) -> Document:
    """The text as a document, if a heading calls it one and it asks for more than a card does. Otherwise empty."""
    document = read_document(text) if NAMES_REQUIREMENTS.search(text) else Document()
    return document if len(document.requirements) > _MOST_ON_A_CARD else Document()


def read_document(text: str) -> Document:
    sections = _sections(text)
    found: dict[str, Requirement] = {}
    passed_over = []
    for section, following in pairwise([*sections, _Section([])]):
        own = list(_requirements(section, has_subsections=len(following.headings) > len(section.headings)))
        if excluded := next((one for one in section.headings if _EXCLUDED.fullmatch(_name(one.text))), None):
            kept, heading = [], excluded.text
        elif section.headings and _BACKGROUND.fullmatch(_name(heading := section.headings[-1].text)):
            kept = [one for one in own if _DEMAND.search(one.text)]
        else:
            kept = own
        passed_over += [_plain(heading)] if len(kept) < len(own) else []
        found |= {one.quote: one for one in kept if one.quote not in found}
    return Document(tuple(found.values()), tuple(dict.fromkeys(passed_over)))


def _blocks(text: str) -> list[Line]:
    """The lines, with each wrapped paragraph or list item joined into one, and underlined headings recognised."""
    blocks: list[Line] = []
    header, columns = "", list[str]()
    for line in parse_lines(_NOT_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)):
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


def _requirements(section: _Section, *, has_subsections: bool) -> Iterator[Requirement]:
    heading = section.headings[-1] if section.headings else None
    # The document's title is context for nothing, since everything stands under it.
    context = [_plain(heading.text)] if heading and (heading.number > 1 or heading.heading_level > 1) else []
    if heading and not section.lines and not has_subsections:
        yield Requirement(f"L{heading.number}", "", _plain(heading.text))
    label, per_line = "", Counter[int]()
    for kind, group in groupby(section.lines, key=lambda line: line.kind):
        lines = list(group)
        if kind == "item":
            found = [] if _EXCLUDED.fullmatch(_name(label)) else list(_items(lines, [*context, label]))
        else:
            introduces = lines[-1] is not section.lines[-1] and _LABEL.fullmatch(lines[-1].text)
            label = _plain(lines.pop().text) if introduces and _is_label(lines[-1].text) else ""
            found = [(line.number, context, sentence) for line in lines for sentence in sentences(line.text)]
        for number, above, text in found:
            if terms(text):
                per_line[number] += 1
                suffix = f".{per_line[number]}" if per_line[number] > 1 else ""
                yield Requirement(f"L{number}{suffix}", " > ".join(filter(None, above)), _plain(text))


def _items(items: list[Line], context: list[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each open item of a list, with what it stands under. A short item with items under it only names their group."""
    above: list[Line] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        above = [one for one in above if one.indent < item.indent]
        is_group = following is not None and following.indent > item.indent and _is_label(item.text)
        if not is_group and item.checkbox not in ("x", "X", "-"):
            yield item.number, [*context, *(_plain(one.text) for one in above if _is_label(one.text))], item.text
        above.append(item)


def _is_label(text: str) -> bool:
    return len(text.split()) <= _LABEL_WORDS and not _DEMAND.search(text)


def _plain(text: str) -> str:
    return " ".join(text.replace("**", "").split()).rstrip(":\uff1a")


def _name(heading: str) -> str:
    """A heading without its number, punctuation and brackets: "7. Non-Goals (v1)" is "non goals"."""
    return " ".join(re.findall(r"[^\W\d_]+", heading.partition("(")[0].casefold()))
