"""Finds what a source file defines, in any language, by the look of its lines.

A parser for each language would be exact. This only has to be good enough to rank files and to sketch them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MODIFIERS = (
    r"export|default|pub(\([\w ]+\))?|public|private|protected|internal|static|final|abstract|async|unsafe|extern|const"
    r"|inline|override|open|sealed|data|case|partial|declare|local|suspend|typedef|enum|rec"
)
_KEYWORDS = (
    r"def(p|n-?|un|ine|macro|module|struct)?|class|function\*?|func|fn|fun|sub|proc|procedure|subroutine|struct|enum"
    r"|trait|interface|type|newtype|union|module|mod|object|record|protocol|extension|contract|macro_rules!|message"
    r"|service|rpc|(?i:create (or replace )?(table|view|function|procedure)( if not exists)?)"
)
_NOT_A_NAME = r"(?!(if|else|elif|for|foreach|while|switch|catch|return|new|throw|await|yield|match|with|do|using)\b)"
_NAME = r"[^\W\d]\w*+"
_FORMS = (
    # def name, pub fn name, func (receiver) Name, (defn name. What follows the name tells this from a sentence.
    rf"[ \t]*+[(#]?(?:(?:{_MODIFIERS}) +){{0,4}}(?:{_KEYWORDS}) +(?:\([^()\n]{{1,80}}\) *)?(?:\w++[.:])*"
    rf"(?P<keyword>{_NAME})(?! (?!do\b|struct|interface|func|extends|implements|where)[a-z]+ [a-z])",
    # A variable or a constant at the top level.
    rf"(?:(?:export|pub|const|let|var|val|static|readonly) +){{0,3}}(?P<variable>{_NAME})"
    r"(?:: [^=\n]{1,80}+| *)(?:=(?!=)|<- |:: )",
    # A function that is assigned to a name.
    rf"[ \t]*+(?:(?:const|let|var) +)?(?:\w++\.)*(?P<assigned>{_NAME}) *[=:] *"
    r"(?:async +)?(?:function\b|\([^()\n]{0,200}+\) *=>)",
    # A function in the manner of C, Java or a shell: any types, the name, the parameters, and a brace.
    rf"[ \t]*+{_NOT_A_NAME}(?:[\w<>\[\],.*&:?]++ +){{0,6}}[*&]*(?:\w++::)*{_NOT_A_NAME}(?P<function>{_NAME}) ?"
    r"\((?![^\n]{0,200}\bfunction\b)[^(){};\"']{0,400}+\)[^(){};=\n]{0,80}+(?:\n[ \t]*+)?\{",
)
_DEFINITION = re.compile("|".join(f"^{form}" for form in _FORMS), re.MULTILINE)
_HEADING = re.compile(r"^#{1,4} +(?P<heading>\S.{0,120})|^(?P<underlined>\w.{0,120})\n[=~-]{4,}$", re.MULTILINE)
_PROSE = re.compile(r".*\.(md|mdx|markdown|rst|txt|adoc)", re.IGNORECASE | re.DOTALL)


class Definition(NamedTuple):
    name: str
    # Counted from 0.
    line: int


def is_prose(path: str) -> bool:
    return bool(_PROSE.fullmatch(path))


def definitions(path: str, text: str) -> Iterator[Definition]:
    """The classes, functions and constants of a source file, or the headings of a document, in order."""
    line = position = 0
    for match in (_HEADING if is_prose(path) else _DEFINITION).finditer(text):
        line += text.count("\n", position, position := match.start())
        yield Definition(match[str(match.lastgroup)], line)
