"""The structure of a Markdown or plain-text file: its front matter, sections and tables."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from orchestrator.backlog.records import normalized
from specifier.markdown import Line, parse_lines

# Plain-text files also draw lines such as ===== and -=-=-=, which are not Markdown's rules.
_DIVIDER = re.compile(r"(?:[-*_=] *){3,}")
_DELIMITER = re.compile(r"(?=.*\|)(?=.*-)[\s|:\-\u2013\u2014]+")
_FIRST_KEY = re.compile(r"[\w-]+:(?:\s|$)")
_PIPE = re.compile(r"(?<!\\)\|")
_PIPE_OUTSIDE_CODE = re.compile(r"`[^`]*`|\\\||(\|)")
# "**Status:** Done", "Status: Done", or a line that is only "**Acceptance criteria**".
_FIELD = re.compile(
    r"[^\w`\[]{0,8}(\w[\w /'\u2019-]{0,40}?)[*_ \xa0]{0,3}[:\uff1a](?!//)[*_]{0,2}\s*(.*)|\*\*([^*]{1,40})\*\*"
)


@dataclass(slots=True)
class Table:
    # Its header, its rule and its rows.
    lines: list[Line]

    @property
    def names(self) -> list[str]:
        return [name.strip("*_`") for name in self._cells(self.lines[0], 0)]

    def rows(self) -> list[tuple[int, list[str]]]:
        """Unlike markdown-it's, a row keeps the cells beyond its header's, so that they are not lost unseen."""
        width = min(len(self.names), len(self._cells(self.lines[1], 0)))
        return [(line.number, self._cells(line, width)) for line in self.lines[2:]]

    @staticmethod
    def _cells(line: Line, width: int) -> list[str]:
        text = line.source.strip().removeprefix("|")
        text = text if text.endswith("\\|") else text.removesuffix("|")
        cells = _PIPE.split(text)
        if len(cells) > width:
            bars = [-1, *(bar.start() for bar in _PIPE_OUTSIDE_CODE.finditer(text) if bar[1]), len(text)]
            cells = [text[start + 1 : end] for start, end in pairwise(bars)]
        return [cell.strip().replace("\\|", "|") for cell in cells]


@dataclass(slots=True, eq=False)
class Section:
    """A heading, and the lines down to the next heading. The lines above the first one are a section without any."""

    heading: Line | None
    parent: "Section | None"
    lines: list[Line] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    children: "list[Section]" = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.heading.text if self.heading else ""

    @property
    def path(self) -> list[str]:
        """The headings down to its own."""
        return [*self.parent.path, self.title] if self.parent else []

    def whole(self) -> list[Line]:
        """Its heading, its lines and its subsections."""
        return [*filter(None, [self.heading]), *self.lines, *(line for one in self.children for line in one.whole())]


class Outline:
    def __init__(self, text: str) -> None:
        self.lines = parse_lines(text)
        self.front_matter = _front_matter(self.lines)
        del self.lines[: len(self.front_matter)]
        mark_dividers(self.lines)
        _mark_comments(self.lines)
        self.sections = [section := Section(None, None)]
        for line in self.lines:
            if line.kind != "heading":
                section.lines.append(line)
                continue
            while section.parent and section.heading and section.heading.heading_level >= line.heading_level:
                section = section.parent
            section.children.append(section := Section(line, section))
            self.sections.append(section)
        for section in self.sections:
            section.tables = _tables(section.lines)
        # The section that holds all the others.
        root = self.sections[0]
        self.title = root.children[0] if len(root.children) == 1 else root


def field_of(line: Line) -> tuple[str, str] | None:
    """The name and the value of a line such as "**Status:** Done"."""
    match = _FIELD.fullmatch(line.text) if line.kind in ("text", "item") and line.checkbox is None else None
    return (match[1] or match[3], match[2] or "") if match and normalized(match[1] or match[3]) else None


def mark_dividers(lines: list[Line]) -> None:
    """A row of = makes the line above it a heading. A row of - does not, since it often separates two cards."""
    for line in lines:
        if line.kind in ("text", "item") and _DIVIDER.fullmatch(line.source.strip()):
            line.kind = "rule"
    for line, below in pairwise(lines):
        if line.kind == "text" and below.kind == "rule" and below.text.startswith("="):
            line.kind, line.heading_level = "heading", 1


def _front_matter(lines: list[Line]) -> list[Line]:
    start = next((index for index, line in enumerate(lines) if line.kind != "blank"), 0)
    if lines[start].text != "---" or not any(_FIRST_KEY.match(line.text) for line in lines[start + 1 : start + 2]):
        return []
    return lines[: next((line.number for line in lines[start + 1 :] if line.text == "---"), 0)]


def _mark_comments(lines: list[Line]) -> None:
    """A template's sample bullets and headings are often inside an HTML comment."""
    opened = None
    for index, line in enumerate(lines):
        if opened is None and line.kind == "text" and line.source.startswith("<!--"):
            opened = index
        if opened is not None and "-->" in line.source:
            if any(inner.kind in ("item", "heading") for inner in lines[opened : index + 1]):
                for inner in lines[opened : index + 1]:
                    inner.kind, inner.checkbox = "code", None
            opened = None


def _tables(lines: list[Line]) -> list[Table]:
    """A table that is indented under a bullet belongs to that bullet, and is not among these."""
    tables: list[Table] = []
    table = bullet = None
    after_gap = False
    for line, below in zip(lines, [*lines[1:], None], strict=False):
        has_bar = line.kind == "text" and "|" in line.text
        if has_bar and below and _DELIMITER.fullmatch(below.source) and not (table and _is_empty_row(below)):
            table = None if bullet and line.indent > bullet.indent else Table([line])
            tables += filter(None, [table])
        elif table and (len(table.lines) == 1 or (has_bar and (not after_gap or line.text.startswith("|")))):
            table.lines.append(line)
        elif line.kind != "blank":
            table = None
            if bullet is None or line.indent <= bullet.indent:
                bullet = line if line.kind == "item" else None
        after_gap = line.kind == "blank"
    return tables


def _is_empty_row(line: Line) -> bool:
    """A row of lone dashes inside a table says that there is nothing to list. It does not start another table."""
    return "--" not in line.source
