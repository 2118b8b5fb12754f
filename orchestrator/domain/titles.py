"""A short title for a long idea. No model is asked, so the title is the idea's own first words."""

import re
from itertools import accumulate
from unicodedata import category, east_asian_width

# In columns. A title is left alone up to the first, and is otherwise cut to the second, which suits a commit's subject.
_LONG, _SHORT = 100, 72
_LEAST_SENTENCE, _LEAST_CLAUSE = 16, 36
_CUT = "…"
# The full stop of "e.g." or "vs." ends no sentence.
_SENTENCE_END = r"(?<!\.\w)(?<!\bvs)(?<!\betc)\.(?= )|(?<=[!?\u061f])(?= )|[\u3002\u0964]|(?<=[\uff01\uff1f])"
_CLAUSE_END = r"[,;:\u060c](?= )| [-\u2013\u2014(]|[\u3001\uff0c\uff1a\uff1b\uff08]"


def short_title(text: str) -> str:
    """The text if it is not long. Else its first sentence, or as many of its first words as fit."""
    if _fitting(text, _LONG) == len(text):
        return text
    line = " ".join(text.strip().partition("\n")[0].split())
    if (room := _fitting(line, _SHORT - 1)) == len(line):
        return line
    head = line[: room + 2]
    if ends := _ends(_SENTENCE_END, head, _LEAST_SENTENCE, room):
        return line[: ends[0]]
    if ends := _ends(_CLAUSE_END, head, _LEAST_CLAUSE, room):
        return line[: ends[-1]] + _CUT
    gaps = (at for at in [*range(room, 0, -1), *range(room, len(line))] if _may_cut(line, at))
    return line if (end := next(gaps, None)) is None else line[:end].rstrip() + _CUT


def titled_idea(title: str, body: str | None) -> tuple[str, str | None]:
    """The title and body of a card. If the title is long, all its words open the body."""
    if (short := short_title(title := title.strip())) == title:
        return title, body
    if opens_with(body, title):
        return short_title(str(body)), body
    return short, "\n\n".join(filter(None, [title, body]))


def opens_with(body: str | None, title: str) -> bool:
    """Whether a body has the title's words at its start, so that whoever reads the body needs no title."""
    words = title.removesuffix(_CUT).split()
    start, opening = " ".join(words), " ".join((body or "").split(maxsplit=len(words)))
    is_other_word = not title.endswith(_CUT) and re.match(r"[A-Za-z0-9]", opening[len(start) :])
    return bool(words) and opening.startswith(start) and not is_other_word


def _fitting(text: str, columns: int) -> int:
    """How many of the text's first characters fit. A Chinese, Japanese or Korean one takes two columns."""
    widths = (0 if _is_mark(one) else 2 if east_asian_width(one) in "WF" else 1 for one in text[: 4 * columns])
    return sum(width <= columns for width in accumulate(widths))


def _ends(pattern: str, head: str, least: int, most: int) -> list[int]:
    return [found.start() for found in re.finditer(pattern, head) if _fitting(head, least) <= found.start() <= most]


def _may_cut(line: str, at: int) -> bool:
    """At a space, or inside a script that has none. Half a word may be half a secret, which no rule would spot."""
    is_unspaced = east_asian_width(line[at]) == "W" or "\u0e00" <= line[at] <= "\u0eff"
    return line[at] == " " or (is_unspaced and category(line[at]) == "Lo" and not "\uac00" <= line[at] <= "\ud7a3")


def _is_mark(character: str) -> bool:
    return category(character) in ("Mn", "Me", "Cf")
