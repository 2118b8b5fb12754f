"""Finds what a card asks for, and checks whether another text covers it.

Texts are compared by their terms, which are the stems of their meaningful words. "Exporting the invoices" and
"export an invoice" have the same terms.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import snowballstemmer

from specifier.card import Card
from specifier.markdown import Line, parse_lines

_ENGLISH_FILLER = """
a about after all also am an and any are as at be been before but by can could d did do does for from had has have he
her his how i if in into is it its just let like ll m me my need of on or our please s she should so some t than that
the their them then there these they this those to up us ve want was we were what when where which who will with would
you your
"""
_FILLER = frozenset(_ENGLISH_FILLER.split())
# Thai, Japanese and Chinese put no spaces between words, so pairs of characters stand in for them.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")

# A short line such as "Out of scope:" works as a heading.
_LABEL = re.compile(r".{1,40}:\**\s*")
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


def terms(text: str) -> frozenset[str]:
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(_stem(word) for word in words if word not in _FILLER)


def share_in(text: str, other: frozenset[str]) -> float:
    """The share of a text's terms that are also in `other`, from 0 to 1."""
    own = terms(text)
    return len(own & other) / len(own) if own else 1


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def listed(card: Card) -> list[str]:
    """What the card lists: the parts of a title such as "Export: API, button", and the body's list items.

    Ticked items are left out, and so are those under "Out of scope".
    """
    parts = _COMMA.split(_COLON.split(card.title, maxsplit=1)[-1]) if _COLON.search(card.title) else []
    found = [*parts[:-1], *parts[-1].split(" and ", 1)] if len(parts) > 1 else []
    is_excluded = False
    for line in parse_lines(card.body):
        if _is_heading(line):
            is_excluded = bool(_EXCLUDING.search(line.text))
        elif _is_item(line) and not _is_ticked(line) and not is_excluded:
            found.append(line.text)
    return list(dict.fromkeys(text.strip() for text in found if terms(text)))


def statements(text: str) -> list[str]:
    """A text's sentences and unticked list items. Headings and code blocks are left out."""
    found: list[str] = []
    for line in parse_lines(text):
        if line.kind == "code" or _is_heading(line) or _is_ticked(line):
            continue
        found += [line.text] if _is_item(line) else sentences(line.source)
    return list(dict.fromkeys(sentence.strip() for sentence in found if terms(sentence)))


def sentences(paragraph: str) -> list[str]:
    return _SENTENCE_END.split(paragraph)


def _is_heading(line: Line) -> bool:
    return line.kind == "heading" or (line.kind == "text" and bool(_LABEL.fullmatch(line.source)))


def _is_item(line: Line) -> bool:
    # A line that starts with "2026." is the end of a wrapped sentence.
    return 0 < len(line.marker) <= len("999.")


def _is_ticked(line: Line) -> bool:
    # Without a bullet, "[x]" may be part of a pasted log.
    return bool(line.marker) and line.checkbox in ("x", "X")


def clauses(text: str) -> list[str]:
    return [part.strip() for sentence in statements(text) for part in _CLAUSE_END.split(sentence) if terms(part)]


def is_rule(text: str) -> bool:
    """Whether the text is a constraint, such as "Do not change the API". Only English is recognised."""
    return bool(_RULE.search(text))


def is_background(sentence: str) -> bool:
    """Whether the sentence reports something, such as "The page is slow". Only English is recognised."""
    return bool(_BACKGROUND.fullmatch(sentence))


def uncovered(requirements: Iterable[str], texts: Iterable[str]) -> list[str]:
    """The requirements for which no single text has half of their terms. A paraphrase may be reported by mistake."""
    written = [terms(text) for text in texts]
    return [one for one in requirements if all(share_in(one, words) < _ENOUGH for words in written)]


def terms_in_order(text: str) -> tuple[str, ...]:
    return tuple(term for word in re.findall(r"\w+", text) for term in sorted(terms(word)))


def repeats(text: str, sentence: str) -> bool:
    """Whether the text has all of the sentence's terms, in the same order."""
    left = iter(terms_in_order(text))
    return all(term in left for term in terms_in_order(sentence))


def likeness(one: str, other: str) -> int:
    """How many terms two texts share, plus how many pairs of neighbouring terms."""
    pairs = [set(pairwise(terms_in_order(text))) for text in (one, other)]
    return len(terms(one) & terms(other)) + len(pairs[0] & pairs[1])


def labelled_statements(text: str) -> dict[str, str]:
    """Map each statement to how it is quoted: after its heading, without which "Out of scope: PDF" would ask for PDF.

    A heading with no statement under it is a statement itself.
    """
    found: dict[str, str] = {}
    heading, is_used = "", True
    for line in parse_lines(text):
        said = [] if line.kind == "code" else statements(line.source)
        if not said and line.kind in ("heading", "text") and terms(line.text):
            found |= {} if is_used else {heading: heading}
            heading, is_used = line.text.strip("*_: "), False
        for sentence in said:
            found.setdefault(sentence, f"{heading}: {sentence}" if heading else sentence)
            is_used = True
    return found if is_used else found | {heading: heading}
