"""Finds the cards that resemble a card, and its likely duplicates among them.

The full-text index gives candidates. They are ranked by the cosine of their weighted words (TF-IDF) and, if there is an
encoder, of their meaning. docs/measurements.md gives the method's figures.

Answers are current with what is committed. A caller does nothing for that, and may pass a store that only reads. The
first answer on a large board may build its index, so do not ask inside a write transaction.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile
from operator import mul, truediv
from typing import TYPE_CHECKING

from orchestrator.domain.task import Task
from orchestrator.store.search import COMPARED_CHARACTERS, CardText
from orchestrator.store.search_index import compounds, is_unspaced, stem, words
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from prompts.model import Similarity

# These say nothing of a card's subject, and a small board has too few cards to show that.
_FUNCTION_WORDS = frozenset(
    """a an and are as at be been but by can could do does for from has have i if in into is it its of on or our s
    should so t than that the their then there these this to was we were when which while will with
    would you""".split()  # noqa: SIM905
)

_CANDIDATES = 60
# The index reads one entry for each card that has a word. The rarest words are asked for, until this many are read.
_INDEX_ENTRIES = 20_000
_MOST_WORDS_ASKED = 100
# A few cards say little about which words are rare, so a board counts as this much larger.
_UNSEEN_CARDS = 50
# A fifth of those cards count as having these words, which are common on any board.
_COMMON = """add allow broken bug change create error fail feature fix implement improve issue make need new not page
    problem support task update upgrade use user work write"""
_COMMON_STEMS = frozenset(map(stem, _COMMON.split()))
TITLE_WEIGHT = 0.5
# The weighted words of this many cards take some 100 MB.
_MOST_KEPT = 15_000

# Encoding a card takes some 10 ms, so only the best candidates are encoded, and only their starts.
ENCODED_CARDS = 20
_ENCODED_CHARACTERS = 500
_MEANING_WEIGHT = 0.3
# Texts on unrelated subjects come up to about this cosine.
_UNRELATED_MEANING = 0.3

_SAME_TEXT = 0.9
_RIVAL_WEIGHT = 0.5
_COVERAGE_WEIGHT = 0.3
_MOST_NOTES = 5


@dataclass(frozen=True)
class Related:
    task: Task
    # From 0 to 1.
    score: float
    likely_duplicate: bool


@dataclass(frozen=True)
class _Weighed:
    card: CardText
    # The stems of its title.
    title: tuple[str, ...]
    # The weight of each of its stems.
    vector: dict[str, float]


@dataclass(slots=True)
class _Candidate:
    other: _Weighed
    # How alike the two texts are.
    likeness: float
    # Lowers the score of a card that was made long before or after.
    nearness: float

    @property
    def card(self) -> CardText:
        return self.other.card

    @property
    def score(self) -> float:
        return self.likeness * self.nearness


def related_cards(
    store: Store, task: Task, *, similarity: "Similarity | None" = None, limit: int = 10
) -> list[Related]:
    return Comparer(store, similarity).related(task, limit)


def duplicate_notes(store: Store, card: Task, titles: Sequence[str]) -> list[str]:
    """Notes for a plan, naming the open cards that the card or one of the planned titles seems to repeat."""
    comparer = Comparer(store)
    own = comparer.text_of(card)
    texts = [own, *(own._replace(title=title, body="") for title in dict.fromkeys([card.title, *titles]))]
    found = [one for text in dict.fromkeys(texts) for one in comparer.like(text, _CANDIDATES // 2)]
    found.sort(key=lambda one: -one.score)
    tasks = {one.task.id: one.task for one in found if one.likely_duplicate and not one.task.closed}
    return [f"Likely duplicate: {task.title} ({task.id})" for task in tasks.values()][:_MOST_NOTES]


class Comparer:
    """Compares cards with a board. It reads each word and each card once, so make one for each job and then drop it."""

    def __init__(self, store: Store, similarity: "Similarity | None" = None) -> None:
        self.store, self.similarity = store, similarity
        self._count = store.search.count()
        self._frequencies: dict[str, int] = {}
        self._rarity: dict[str, float] = {}
        # Each card that is met gets the next place, since a list adds up scores much faster than a dict.
        self._places: dict[int, int] = {}
        # By place: the card's number, and what its score is divided by for its length.
        self._numbers: list[int] = []
        self._norms: list[float] = []
        # The places of the cards that have each stem.
        self._postings: dict[str, list[int]] = {}
        self._weighed: dict[int, _Weighed] = {}
        self._last: tuple[tuple[CardText, int], _Weighed, list[_Weighed]] | None = None
        self._top, self._run_by = cache(store.parts.top), cache(store.investigations.run_by)

    def text_of(self, task: Task) -> CardText:
        number = self.store.search.number_of(task.id)
        return CardText(number, task.id, task.title, (task.body or "")[:COMPARED_CHARACTERS])

    def related(self, task: Task, limit: int = 10) -> list[Related]:
        """The cards most like this one, best first, closed ones included. The card need not be on the board."""
        return self.like(self.text_of(task), limit)

    def like(self, card: CardText, limit: int) -> list[Related]:
        own, others = self._with_candidates(card, max(limit, _CANDIDATES))
        ranked = self._ranked(own, others)[: max(limit, _CANDIDATES // 2)]
        # The card of an investigation's run is no work that anyone asked for.
        ranked = [one for one in ranked if not self._run_by(one.card.id)]
        # The cards of one plan share words because they share a goal.
        outsiders = [one for one in ranked if self._top(one.card.id) != self._top(card.id)]
        duplicates = self._duplicates(own, outsiders)
        # A card with a malformed id cannot be found by it.
        found = ((self.store.tasks.find(one.card.id), one) for one in ranked[:limit])
        return [Related(task, round(one.score, 4), task.id in duplicates) for task, one in found if task]

    def sharing_words(self, card: CardText) -> list[CardText]:
        """Some dozens of cards that have this one's rarer words, in no order."""
        return [other.card for other in self._with_candidates(card, _CANDIDATES)[1]]

    def _ranked(self, own: _Weighed, others: list[_Weighed]) -> list[_Candidate]:
        if self.similarity and len(others) <= ENCODED_CARDS:
            # The encoder can also recognise a card that shares no word.
            known = {one.card.id for one in [own, *others]}
            newest = self.store.search.newest(ENCODED_CARDS + 1)
            others = others + self._weigh([card for card in newest if card.id not in known])
        ranked = [
            _Candidate(other, _dot(own.vector, other.vector), _nearness(abs(other.card.number - own.card.number)))
            for other in others
        ]
        ranked.sort(key=_best_first)
        if self.similarity:
            best = ranked[:ENCODED_CARDS]
            cosines = self.similarity(_encoded(own.card), [_encoded(one.card) for one in best])
            meanings = {one.card.id: cosine for one, cosine in zip(best, cosines, strict=True)}
            for one in ranked:
                meaning = max(0, meanings.get(one.card.id, 0) - _UNRELATED_MEANING) / (1 - _UNRELATED_MEANING)
                one.likeness += _MEANING_WEIGHT * (meaning - one.likeness)
            ranked.sort(key=_best_first)
        return [one for one in ranked if one.score > 0]

    def _with_candidates(self, card: CardText, most: int) -> tuple[_Weighed, list[_Weighed]]:
        # A card's tags are asked for straight after its related cards.
        if not self._last or self._last[0] != (card, most):
            known = self._weighed.get(card.number)
            own = known if known and known.card == card else self._weigh([card])[0]
            # A title of common words has none that is asked for, but few cards have them all. A long card is found too.
            numbers = self._sharing(own.vector, most + 1) + self.store.search.with_all(own.title, _CANDIDATES // 4)
            self._last = (card, most), own, [one for one in self._numbered(numbers) if one.card.id != card.id]
        return self._last[1:]

    def _sharing(self, vector: Mapping[str, float], limit: int) -> list[int]:
        """The cards in which this one's rarer stems weigh most, allowing for their length."""
        asked, entries = [], 0
        known = filter(self._frequencies.__getitem__, vector)
        for term in sorted(known, key=vector.__getitem__, reverse=True)[:_MOST_WORDS_ASKED]:
            if entries + self._frequencies[term] <= _INDEX_ENTRIES:
                entries += self._frequencies[term]
                asked.append(term)
        if unread := [term for term in asked if term not in self._postings]:
            self._read_postings(unread)
        totals = [0.0] * len(self._numbers)
        for term in asked:
            weight = vector[term] * self._rarity[term]
            for place in self._postings[term]:
                totals[place] += weight
        scores = list(map(truediv, totals, self._norms))
        least = min(heapq.nlargest(limit, filter(None, scores)), default=math.inf)
        best = [(score, number) for score, number in zip(scores, self._numbers, strict=True) if score >= least]
        return [number for _, number in sorted(best, reverse=True)[:limit]]

    def _read_postings(self, terms: Sequence[str]) -> None:
        postings, lengths = self.store.search.postings(terms)
        for number in lengths.keys() - self._places.keys():
            self._places[number] = len(self._numbers)
            self._numbers.append(number)
            self._norms.append(math.sqrt(lengths[number] + 20))
        self._postings |= {term: list(map(self._places.__getitem__, numbers)) for term, numbers in postings.items()}

    def _numbered(self, numbers: Sequence[int]) -> list[_Weighed]:
        if len(self._weighed) > _MOST_KEPT:
            self._weighed.clear()
        unread = self.store.search.numbered([number for number in {*numbers} if number not in self._weighed])
        self._weighed |= {one.card.number: one for one in self._weigh(unread)}
        return [self._weighed[number] for number in dict.fromkeys(numbers) if number in self._weighed]

    def _weigh(self, cards: Sequence[CardText]) -> list[_Weighed]:
        titles = [Counter(_stems(card.title)) for card in cards]
        wholes = [title + Counter(_stems(card.body)) for card, title in zip(cards, titles, strict=True)]
        if unread := {term for whole in wholes for term in whole if term not in self._frequencies}:
            frequencies = self.store.search.frequencies(unread)
            self._frequencies |= frequencies
            self._rarity |= _rarity(self._count, frequencies)
        return [
            _Weighed(card, tuple(title), _vector(title, whole, self._rarity))
            for card, title, whole in zip(cards, titles, wholes, strict=True)
        ]

    def _duplicates(self, own: _Weighed, ranked: Sequence[_Candidate]) -> set[str]:
        """A duplicate is nearly the same text, or else stands out from the other cards on its subject."""
        found, enough = set(), _enough_evidence(self._count)
        for one in ranked:
            rival = next((other.score for other in ranked if other is not one), 0)
            # Nearness counts a second time, since a subject that returns long after is mostly new work.
            evidence = one.score * one.nearness - _RIVAL_WEIGHT * rival
            if evidence + _COVERAGE_WEIGHT >= enough:
                evidence += _COVERAGE_WEIGHT * max(self._coverage(own, one.other), self._coverage(one.other, own))
            if (one.likeness >= _SAME_TEXT or evidence >= enough) and not _are_variants(own, one.other):
                found.add(one.card.id)
        return found

    def _coverage(self, one: _Weighed, other: _Weighed) -> float:
        """The share of one card's title that the other card has."""

        def weight(terms: Iterable[str]) -> float:
            return sum(self._rarity[term] ** 2 for term in terms)

        shared = [term for term in one.title if term in other.vector]
        # One word in common shows only a common subject.
        return weight(shared) / weight(one.title) if len(shared) > 1 else 0


def _best_first(one: _Candidate) -> tuple[float, int]:
    return -one.score, one.card.number


def _dot(one: dict[str, float], other: dict[str, float]) -> float:
    shared = one.keys() & other.keys()
    # A set's order changes from run to run, and only this sum does not depend on it.
    return math.fsum(map(mul, map(one.__getitem__, shared), map(other.__getitem__, shared)))


def subject_stems(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in _FUNCTION_WORDS]


def _stems(text: str) -> list[str]:
    found = words(text)
    # Where each letter counts as a word, a pair of letters is closer to a real one.
    pairs = [] if text.isascii() else [a + b for a, b in pairwise(found) if is_unspaced(a) and is_unspaced(b)]
    return [stem(word) for word in found + compounds(text) if word not in _FUNCTION_WORDS] + pairs


def _rarity(cards: int, frequencies: Mapping[str, int]) -> dict[str, float]:
    # A word that the index lacks is treated like one that only this card has.
    return {
        term: math.log((cards + _UNSEEN_CARDS) / ((count or 1) + _UNSEEN_CARDS / 5 * (term in _COMMON_STEMS)))
        for term, count in frequencies.items()
    }


def _vector(in_title: Counter[str], in_whole: Counter[str], rarity: Mapping[str, float]) -> dict[str, float]:
    """The title is scaled by itself, so that a long body does not drown it."""
    title, whole = (
        _unit({term: (1 + math.log(count)) * rarity[term] for term, count in counts.items()})
        for counts in (in_title, in_whole)
    )
    for term, weight in title.items():
        whole[term] += TITLE_WEIGHT * weight
    return _unit(whole)


def _unit(vector: dict[str, float]) -> dict[str, float]:
    length = math.hypot(*vector.values())
    return {term: weight / length for term, weight in vector.items()}


def _nearness(cards_between: int) -> float:
    """People tend to report the same thing at about the same time."""
    return max(0.75, math.pow(max(1, cards_between / 100), -0.1))


def _encoded(card: CardText) -> str:
    return f"{card.title}\n{card.body}"[:_ENCODED_CHARACTERS]


def _enough_evidence(cards: int) -> float:
    """The more cards there are, the closer the best match that chance gives.

    At 2,500 cards this is 0.72, with which just under 5% of the public cases that have no known duplicate are flagged.
    """
    return min(0.75, max(0.57, 0.38 + 0.1 * math.log10(cards or 1)))


def _are_variants(one: _Weighed, other: _Weighed) -> bool:
    """Whether the titles are one sentence about two things, like "Build on CentOS 7" and "Build on CentOS 8"."""
    a, b = subject_stems(one.card.title), subject_stems(other.card.title)
    start = _equal_at_start(a, b)
    end = _equal_at_start(a[start:][::-1], b[start:][::-1])
    only_a, only_b = (set(title[start : len(title) - end]) for title in (a, b))
    shorter, longer = sorted([len(only_a), len(only_b)])
    # Longer differences, and those between common words such as "fails" and "broken", are mostly ways of putting it.
    is_one_thing = shorter == 1 or any(map(str.isdigit, only_a | only_b))
    if not is_one_thing or longer > start + end or only_a | only_b <= _COMMON_STEMS:
        return False
    return bool(only_a - other.vector.keys() and only_b - one.vector.keys())


def _equal_at_start(a: Sequence[str], b: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))
