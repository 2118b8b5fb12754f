"""The structure of a file in any language: what it defines, and where each definition starts and ends.

Names are found by the look of a line, and extents by indentation. A parser would be exact, but only for the languages
whose grammars are installed.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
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


# Sizes in characters. A longer function is cut between its statements, and a longer class between its members.
_LONGEST_FUNCTION, _LONGEST_CLASS = 4000, 1200
# Statements that define nothing are grouped up to this size.
_LONGEST_RUN = 800
_DEEPEST = 12

_HAS_MEMBERS = re.compile(
    rf"\s*(?:(?:{_MODIFIERS}) +){{0,4}}"
    r"(class|impl|trait|interface|mod|(def)?module|namespace|object|extension|describe)\b"
)
# A comment, a decorator or an attribute belongs to the statement below it.
_LEADS_IN = re.compile(r"\s*((?P<decorator>@|#\[)|#(?!define|\w+[(<])|//|/\*|\*[ /]|\*$|--|;|\[[A-Z].*\]$|template ?<)")
# These belong to the statement above, though they are not indented under it.
_CARRIES_ON = re.compile(r"\s*([)\]}{>]|(end|fi|done|esac|where|else|elif|except|finally|rescue|ensure)\b(?! *[=.(]))")
# A string of several lines may be indented anyhow. Shorter strings and comments are matched only to be passed over.
_STRING = re.compile(
    r'''""".*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?|(?://|# )[^\n]*+'''
    r"|/\*[\s*].*?(?:\*/|\Z)|`[^`]*+`",
    re.DOTALL,
)
# In Rust any string may have several lines, and an apostrophe is mostly a lifetime.
_RUST_STRING = re.compile(r"""\bb?r(#*+)".*?(?:"\1|\Z)|"(?:\\.|[^"\\])*+"?|'\\?"'|//[^\n]*+""", re.DOTALL)


class Passage(NamedTuple):
    """A whole definition, or a run of statements. Lines are counted from 0."""

    lines: range
    # The first line of each statement that it lies in, outermost first, and then its own.
    heads: tuple[int, ...]


def passages(path: str, text: str, defining: Collection[int]) -> list[Passage]:
    """The file cut into passages, in order. `defining` holds the lines of its definitions."""
    lines = text.split("\n")
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    prose = is_prose(path)
    quoted = set() if prose else _inside_strings(path, text, offsets)
    depths = {
        number: 0 if prose else len(line) - len(line.lstrip())
        for number, line in enumerate(lines)
        if line.strip() and number not in quoted
    }

    def size(start: int, stop: int) -> int:
        return offsets[stop] - offsets[start]

    def cut(within: range, around: tuple[int, ...]) -> Iterator[Passage]:
        """`within` holds the statement whose first line is the last of `around`, or else the whole file."""
        inner = [number for number in range(around[-1] + 1 if around else 0, within.stop) if number in depths]
        starts = {one: one for one in inner} if prose else _statements(lines, depths, inner)
        run = Passage(range(within.start, min(starts, default=within.stop)), around)
        is_open = not (around and _HAS_MEMBERS.match(lines[around[-1]]))
        for start, stop in pairwise([*starts, within.stop]):
            head = starts[start]
            longest = _LONGEST_CLASS if _HAS_MEMBERS.match(lines[head]) else _LONGEST_FUNCTION
            is_long = size(start, stop) > longest and len(around) < _DEEPEST
            is_own = head in defining and (prose or stop - head > 2)
            if is_open and run.lines and not (is_own or is_long) and size(run.lines.start, stop) <= _LONGEST_RUN:
                run = run._replace(lines=range(run.lines.start, stop))
                continue
            yield run
            run, is_open = Passage(range(start, stop), (*around, head)), prose or not is_own
            if is_long:
                yield from cut(*run)
                run = Passage(range(0), ())
        yield run

    return [one for one in cut(range(len(lines)), ()) if one.lines]


def _statements(lines: Sequence[str], depths: Mapping[int, int], inner: Sequence[int]) -> dict[int, int]:
    """For each outermost statement among the `inner` lines: where its comments start, and its own first line."""
    starts: dict[int, int] = {}
    lead, level, is_comment = None, math.inf, False
    for number in inner:
        if depths[number] > level or _CARRIES_ON.match(lines[number]):
            # A comment at the margin may stand inside a function. A decorator's further lines also come here.
            lead = None if is_comment else lead
        elif leading := _LEADS_IN.match(lines[number]):
            lead, is_comment = number if lead is None else lead, not leading["decorator"]
            level = level if is_comment else depths[number]
        else:
            starts[number if lead is None else lead] = number
            lead, level = None, depths[number]
    return starts


def _inside_strings(path: str, text: str, offsets: Sequence[int]) -> set[int]:
    """The lines that begin inside a string or a comment."""
    strings = (_RUST_STRING if path.endswith(".rs") else _STRING).finditer(text)
    spans = (match.span() for match in strings if "\n" in match[0])
    return {line for start, end in spans for line in range(bisect_right(offsets, start), bisect_left(offsets, end))}
