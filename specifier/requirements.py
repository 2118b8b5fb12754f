"""Finds what a card states and lists, and which of that a piece of writing leaves out."""

import re
from collections.abc import Iterable

from specifier.card import Card
from specifier.words import share_in, terms

_FENCED = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.DOTALL | re.MULTILINE)
_ITEM = re.compile(r"\s*(?:[-*+•–]|\d{1,3}[.)])\s+(?:\[(?P<tick>[ xX])\]\s+)?(?P<text>.*\w.*)")  # noqa: RUF001
_HEADING = re.compile(r"\s*#{1,6}\s.*|.{1,40}:\**\s*")
_EXCLUDING = re.compile(r"out of scope|non-goals?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.\w\.)\s+(?![a-z])|(?<=[。！？])")  # noqa: RUF001
_COLON = re.compile(r":\s|：")  # noqa: RUF001
_COMMA = re.compile(r"(?:[,;]\s+|[，、；])(?![^(]*\))(?:and\s+)?(?:then\s+)?")  # noqa: RUF001
_CLAUSE_END = re.compile(r"[,;:]\s|[，、；：]|\s(?:and|then)\s")  # noqa: RUF001
_RULE = re.compile(
    r"^(?:keep|never|do not|don.t|no|not|only|without|avoid|leave|stay|at (?:most|least))\b(?!-)"
    r"|\b(?:must|may not|should not|shouldn.t|budget|deadline)\b",
    re.IGNORECASE,
)
_BACKGROUND = re.compile(r"(?:the|it|this|there|they|our)\b(?!.*\b(?:should|needs?|wants?|please|to be)\b)[^?]*", re.I)
_ENOUGH = 0.5


def listed(card: Card) -> list[str]:
    """The parts that the title lists after a colon, and the body's open list items."""
    parts = _COMMA.split(_COLON.split(card.title, maxsplit=1)[-1]) if _COLON.search(card.title) else []
    found = [*parts[:-1], *parts[-1].split(" and ", 1)] if len(parts) > 1 else []
    is_excluded = False
    for line in _FENCED.sub("", card.body).splitlines():
        if item := _ITEM.fullmatch(line):
            found += [] if is_excluded or item["tick"] in ("x", "X") else [item["text"]]
        elif _HEADING.fullmatch(line):
            is_excluded = bool(_EXCLUDING.search(line))
    return list(dict.fromkeys(text.strip() for text in found if terms(text)))


def statements(text: str) -> list[str]:
    """Its sentences and open list items, outside code blocks and without headings."""
    found = []
    for line in _FENCED.sub("", text).splitlines():
        if item := _ITEM.fullmatch(line):
            found += [] if item["tick"] in ("x", "X") else [item["text"]]
        elif not _HEADING.fullmatch(line):
            found += _SENTENCE_END.split(line)
    return list(dict.fromkeys(sentence.strip() for sentence in found if terms(sentence)))


def code_blocks(text: str) -> list[str]:
    return [block[0] for block in _FENCED.finditer(text)]


def clauses(text: str) -> list[str]:
    return [part.strip() for sentence in statements(text) for part in _CLAUSE_END.split(sentence) if terms(part)]


def is_rule(text: str) -> bool:
    """Whether English words mark it as a limit on the work, not as work."""
    return bool(_RULE.search(text))


def is_background(sentence: str) -> bool:
    """Whether English words mark it as a report, not as a request."""
    return bool(_BACKGROUND.fullmatch(sentence))


def uncovered(requirements: Iterable[str], texts: Iterable[str]) -> list[str]:
    """Those of which no one text repeats half the words. A paraphrase can be mistaken for a gap."""
    written = [terms(text) for text in texts]
    return [one for one in requirements if all(share_in(one, words) < _ENOUGH for words in written)]
