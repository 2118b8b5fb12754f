"""Compares sentences where the order of their words matters: "CSV to JSON" does not repeat "JSON to CSV"."""

import re
from itertools import pairwise

from specifier.markdown import parse_lines
from specifier.requirements import statements, terms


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
