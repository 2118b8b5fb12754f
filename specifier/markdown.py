"""Reads the Markdown of cards and imported lists, with markdown-it.

People type lists more loosely than CommonMark allows, so the parser is set up differently in three ways:

- It is not shown indentation. A bullet indented by one space or by eight is still a list item.
- It joins no lines into paragraphs. "4. Test" is a list item even directly below a line of text.
- It takes a word processor's bullets, such as •, for hyphens.
"""

import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

_LINE_BREAK = re.compile(r"\r\n?|\n")
_OTHER_BULLET = re.compile(r"^[•◦▪\u2013](?=\s|$)", re.MULTILINE)
_OTHER_SPACE = re.compile(r"[^\S \t\n]")
# GitHub's [ ] and [x], and the [-] (cancelled) and [/] (started) of note-taking programs.
_CHECKBOX = re.compile(r"\[([ xX/-]?)\](?:\s+|$)")


@dataclass(slots=True)
class Line:
    number: int
    source: str
    # In columns. Every line of a code block has the indentation of its opening fence.
    indent: int
    kind: Literal["item", "heading", "text", "code", "rule", "blank"]
    # The line without its indentation, list marker, checkbox or heading marks.
    text: str
    # A list item's "-" or "12.".
    marker: str = ""
    # The character between a checkbox's brackets. None if there is no checkbox.
    checkbox: str | None = None
    heading_level: int = 0


def parse_lines(text: str) -> list[Line]:
    """Every line of the text, with what it is. A line that starts with a checkbox is a list item too."""
    sources = _LINE_BREAK.split(text)
    lines = [_plain_line(number, source) for number, source in enumerate(sources, 1)]
    tokens = _block_tokens(sources)
    for index, token in enumerate(tokens):
        if token.map is None:
            continue
        start, end = token.map
        line = lines[start]
        if token.type == "list_item_open":
            line.kind, line.marker = "item", token.info + token.markup
            line.text = line.text[len(line.marker) :].lstrip()
        elif token.type == "heading_open" and tokens[index + 1].content:
            line.kind, line.heading_level, line.text = "heading", len(token.markup), tokens[index + 1].content
        elif token.type == "hr":
            line.kind = "rule"
        elif token.type == "fence":
            for code in lines[start:end]:
                code.kind, code.indent = "code", line.indent
    for line in lines:
        if line.kind in ("item", "text") and (checkbox := _CHECKBOX.match(line.text)):
            line.kind, line.checkbox, line.text = "item", checkbox[1], line.text[checkbox.end() :]
    return lines


def code_blocks(text: str) -> list[str]:
    """Each fenced code block, with its fences."""
    sources = _LINE_BREAK.split(text)
    spans = [token.map for token in _block_tokens(sources) if token.type == "fence" and token.map]
    return [textwrap.dedent("\n".join(sources[start:end])) for start, end in spans]


def without_code(text: str) -> str:
    """The text without its code blocks, and with a space in place of each `code span`."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable("backticks")

    def without_spans(source: str) -> str:
        spans = parser.parseInline(source)[0].children or []
        return "".join(span.content if span.type == "text" else " " for span in spans)

    # A line at a time, so that a stray backtick cannot hide the lines below it.
    return "\n".join(without_spans(line.source) for line in parse_lines(text) if line.kind != "code")


def _plain_line(number: int, source: str) -> Line:
    expanded, text = source.expandtabs(4), source.strip()
    return Line(number, source, len(expanded) - len(expanded.lstrip()), "text" if text else "blank", text)


def _block_tokens(sources: list[str]) -> "list[Token]":
    # markdown-it is slow to import, and many commands import this module without parsing anything.
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["fence", "heading", "hr", "list"]).disable(["inline", "text_join"])
    parser.block.ruler.before("fence", "item_text", _item_text_rule)
    parser.block.ruler.at("paragraph", _text_rule)
    unindented = "\n".join(source.strip() for source in sources)
    return parser.parse(_OTHER_BULLET.sub("-", _OTHER_SPACE.sub(" ", unindented)))


def _text_rule(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Takes one line as text, where markdown-it's own rule would take a whole paragraph."""
    state.line = start + 1
    return True


def _item_text_rule(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Takes whatever follows a list marker as text. "- # of users" is an item, not a heading inside one."""
    return state.parentType == "list" and _text_rule(state, start, end, silent)
