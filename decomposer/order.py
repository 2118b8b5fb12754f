"""Which jobs wait for which, read from the card's wording. A small model's own answer is no better than chance."""

import re
from collections.abc import Sequence

from prompts.model import Likeness
from specifier.card import Card
from specifier.requirements import listed, statements
from specifier.words import share_in, terms

_FOLLOWS = re.compile(r"\b(?:then|after\w*|once|finally|lastly|based on|accordingly|to match|if (?!any|you))\b", re.I)
_POINTS_BACK = re.compile(
    r"\b(?:it|its|them|their|these|those|(?:of|about|by|to|with|from|for|on) that|the (?:\w{3,}ed|chosen|best one))\b",
    re.I,
)
_APART = re.compile(r"\b(?:also|separately|meanwhile|unrelated|in parallel|independently)\b", re.I)
_NUMBERED = re.compile(r"^\s*2[.)]\s", re.MULTILINE)
_SAME_SUBJECT = 0.4
# Between jobs that are about as close, the later is likelier to have made what is needed.
_RECENCY = 0.1


def needs_of(card: Card, jobs: Sequence[str], likeness: Likeness) -> list[list[int]]:
    """For each job, the earlier ones that it waits for."""
    is_sequence = bool(listed(Card(card.title)) or _NUMBERED.search(card.body))
    needs: list[list[int]] = [[]]
    for index, job in enumerate(jobs[1:], 1):
        closeness, lead = likeness(job, jobs[:index]), _lead(card, jobs[index - 1], job)
        related = [i for i in range(index) if closeness[i] >= _SAME_SUBJECT or _subject(jobs[i]) & _subject(job)]
        follows = is_sequence or _FOLLOWS.search(lead) or _POINTS_BACK.search(job)
        if related and (follows or not _APART.search(lead)):
            needs.append([max(related, key=lambda i: closeness[i] + _RECENCY * i)])
        else:
            needs.append([index - 1] if follows else [])
    return needs


def _subject(job: str) -> frozenset[str]:
    # Two jobs that only begin with the same verb have nothing to do with each other.
    return terms(job.partition(" ")[2])


def _lead(card: Card, previous: str, job: str) -> str:
    """The clause that asks for a job, with what its sentence says between the previous job and there."""
    sentence = max(statements(card.text) or [card.text], key=lambda text: share_in(job, terms(text)))
    parts = re.split(r"(?<=[,;])\s|\s(?=and\s)", sentence)
    own = max(range(len(parts)), key=lambda i: share_in(job, terms(parts[i])))
    start = max((i + 1 for i in range(own) if share_in(previous, terms(parts[i])) >= 0.5), default=0)
    return " ".join(parts[start : own + 1])
