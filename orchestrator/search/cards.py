"""Finds the cards that resemble a card, and learns from them its likely duplicates and tags.

The full-text index gives candidates. They are ranked by the cosine of their weighted words (TF-IDF) and, if there is an
encoder, of their meaning. docs/measurements.md gives the method's figures.

Answers are current with what is committed. A caller does nothing for that, and may pass a store that only reads. The
first answer on a large board builds its index, so do not ask inside a write transaction. Keep one store open for many
cards, since it keeps the index open.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile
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
_TITLE_WEIGHT = 0.5

# Encoding a card takes some 10 ms, so only the best candidates are encoded, and only their starts.
_ENCODED_CARDS = 20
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
class _Terms:
    """A card's stems, each weighted by how often it occurs."""

    title: dict[str, float]
    whole: dict[str, float]


@dataclass
class _Candidate:
    card: CardText
    # How alike the two texts are.
    likeness: float
    # The larger share of either title's words that the other card has.
    coverage: float
    # Lowers the score of a card that was made long before or after.
    nearness: float

    @property
    def score(self) -> float:
        return self.likeness * self.nearness


def related_cards(
    store: Store, task: Task, *, similarity: "Similarity | None" = None, limit: int = 10
) -> list[Related]:
    """The cards most like this one, best first, closed ones included. The card need not be on the board."""
    return _related(store, _text_of(store, task), similarity, limit)


def duplicate_notes(store: Store, card: Task, titles: Sequence[str]) -> list[str]:
    """Notes for a plan, naming the open cards that the card or one of the planned titles seems to repeat."""
    own = _text_of(store, card)
    texts = [own, *(own._replace(title=title, body="") for title in dict.fromkeys([card.title, *titles]))]
    found = [one for text in dict.fromkeys(texts) for one in _related(store, text, None, _CANDIDATES // 2)]
    found.sort(key=lambda one: -one.score)
    tasks = {one.task.id: one.task for one in found if one.likely_duplicate and not one.task.closed}
    return [f"Likely duplicate: {task.title} ({task.id})" for task in tasks.values()][:_MOST_NOTES]


def _text_of(store: Store, task: Task) -> CardText:
    return CardText(store.search.number_of(task.id), task.id, task.title, (task.body or "")[:COMPARED_CHARACTERS])


def _related(store: Store, own: CardText, similarity: "Similarity | None", limit: int) -> list[Related]:
    ranked = _ranked(store, own, similarity, max(limit, _CANDIDATES))[: max(limit, _CANDIDATES // 2)]
    # The card of an investigation's run is no work that anyone asked for.
    ranked = [one for one in ranked if not store.investigations.run_by(one.card.id)]
    # The cards of one plan share words because they share a goal.
    family = store.parts.top(own.id)
    outsiders = [one for one in ranked if store.parts.top(one.card.id) != family]
    duplicates = _duplicates(own, outsiders, _enough_evidence(store.search.count()))
    # A card with a malformed id cannot be found by it.
    found = ((store.tasks.find(one.card.id), one) for one in ranked[:limit])
    return [Related(task, round(one.score, 4), task.id in duplicates) for task, one in found if task]


def _ranked(store: Store, own: CardText, similarity: "Similarity | None", most: int) -> list[_Candidate]:
    mine = _terms(own.title, own.body)
    cards = _candidates(store, mine, most)
    if similarity and len(cards) <= _ENCODED_CARDS:
        # The encoder can also recognise a card that shares no word.
        cards += store.search.newest(_ENCODED_CARDS + 1)
    others = {card: _terms(card.title, card.body) for card in cards if card.id != own.id}
    stems = set(mine.whole).union(*(terms.whole for terms in others.values()))
    rarity = _rarity(store.search.count(), store.search.frequencies(stems))
    vector = _vector(mine, rarity)
    ranked = [
        _Candidate(
            card,
            sum(weight * vector.get(term, 0) for term, weight in _vector(terms, rarity).items()),
            max(_coverage(mine, terms, rarity), _coverage(terms, mine, rarity)),
            _nearness(abs(card.number - own.number)),
        )
        for card, terms in others.items()
    ]
    ranked.sort(key=_best_first)
    if similarity:
        best = ranked[:_ENCODED_CARDS]
        cosines = similarity(_encoded(own), [_encoded(one.card) for one in best])
        meanings = {one.card.id: cosine for one, cosine in zip(best, cosines, strict=True)}
        for one in ranked:
            meaning = max(0, meanings.get(one.card.id, 0) - _UNRELATED_MEANING) / (1 - _UNRELATED_MEANING)
            one.likeness += _MEANING_WEIGHT * (meaning - one.likeness)
        ranked.sort(key=_best_first)
    return [one for one in ranked if one.score > 0]


def _best_first(one: _Candidate) -> tuple[float, int]:
    return -one.score, one.card.number


def _candidates(store: Store, mine: _Terms, most: int) -> list[CardText]:
    frequencies = store.search.frequencies(mine.whole)
    rarity = _rarity(store.search.count(), frequencies)
    vector, asked, entries = _vector(mine, rarity), {}, 0
    known = [term for term in vector if frequencies[term]]
    for term in sorted(known, key=lambda term: -vector[term])[:_MOST_WORDS_ASKED]:
        if entries + frequencies[term] <= _INDEX_ENTRIES:
            entries += frequencies[term]
            asked[term] = vector[term] * rarity[term]
    # A title of common words has none that was asked for, but few cards have them all. A long card is found too.
    return store.search.sharing(asked, most + 1) + store.search.with_all(mine.title, _CANDIDATES // 4)


@lru_cache(maxsize=4096)
def _terms(title: str, body: str) -> _Terms:
    in_title = Counter(_stems(title))
    whole = in_title + Counter(_stems(body))
    return _Terms(*({term: 1 + math.log(count) for term, count in counts.items()} for counts in (in_title, whole)))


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


def _vector(terms: _Terms, rarity: Mapping[str, float]) -> dict[str, float]:
    """The title is scaled by itself, so that a long body does not drown it."""
    title, whole = (_unit({term: n * rarity[term] for term, n in part.items()}) for part in (terms.title, terms.whole))
    for term, weight in title.items():
        whole[term] += _TITLE_WEIGHT * weight
    return _unit(whole)


def _unit(vector: dict[str, float]) -> dict[str, float]:
    length = math.hypot(*vector.values())
    return {term: weight / length for term, weight in vector.items()}


def _coverage(one: _Terms, other: _Terms, rarity: Mapping[str, float]) -> float:
    weights = {term: rarity[term] ** 2 for term in one.title}
    shared = [weight for term, weight in weights.items() if term in other.whole]
    # One word in common shows only a common subject.
    return sum(shared) / sum(weights.values()) if len(shared) > 1 else 0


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


def _duplicates(own: CardText, ranked: Sequence[_Candidate], enough: float) -> set[str]:
    """A duplicate is nearly the same text, or else stands out from the other cards on its subject."""
    found = set()
    for one in ranked:
        rival = next((other.score for other in ranked if other is not one), 0)
        # Nearness counts a second time, since a subject that returns long after is mostly new work.
        evidence = one.score * one.nearness - _RIVAL_WEIGHT * rival + _COVERAGE_WEIGHT * one.coverage
        if (one.likeness >= _SAME_TEXT or evidence >= enough) and not _are_variants(own, one.card):
            found.add(one.card.id)
    return found


def _are_variants(one: CardText, other: CardText) -> bool:
    """Whether the titles are one sentence about two things, like "Build on CentOS 7" and "Build on CentOS 8"."""
    a, b = ([stem(word) for word in words(card.title) if word not in _FUNCTION_WORDS] for card in (one, other))
    start = _equal_at_start(a, b)
    end = _equal_at_start(a[start:][::-1], b[start:][::-1])
    only_a, only_b = (set(title[start : len(title) - end]) for title in (a, b))
    shorter, longer = sorted([len(only_a), len(only_b)])
    # Longer differences, and those between common words such as "fails" and "broken", are mostly ways of putting it.
    is_one_thing = shorter == 1 or any(map(str.isdigit, only_a | only_b))
    if not is_one_thing or longer > start + end or only_a | only_b <= _COMMON_STEMS:
        return False
    return bool(
        only_a - _terms(other.title, other.body).whole.keys() and only_b - _terms(one.title, one.body).whole.keys()
    )


def _equal_at_start(a: Sequence[str], b: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


_EXAMPLES = 500
_READ_CHARACTERS = 2000
_RIDGE = 0.5
_PASSES = 8
# The best tag needs the first score, and any other the second. Each must also outweigh the untagged examples twice.
_ENOUGH_FOR_THE_BEST = 0.2
_ENOUGH = 0.5
_SAME_SUBJECT = 0.5

# A text's features in groups, each with the value that all its features have.
Features = tuple[tuple[float, frozenset[str]], ...]


def likely_tags(store: Store, task: Task, *, similarity: "Similarity | None" = None) -> list[str]:
    """Tags that the board gives to cards like this one, and that this one lacks. The likeliest is first.

    The card's text is approximated as a weighted sum of the examples' texts, by ridge regression. A tag's score is the
    total weight of the examples that have it. That equals training a linear classifier for each tag, but one solution
    serves all tags, and nothing is stored. Unlike a vote of the nearest cards, it discounts a template that all share.
    """
    card = _text_of(store, task)
    examples = store.search.newest_tagged(_EXAMPLES)
    if len(examples) == _EXAMPLES:
        # There are too many tagged cards to read, so those most like this one are added to the newest.
        related = [one.card for one in _ranked(store, card, None, _CANDIDATES)]
        examples = list(dict.fromkeys([*related, *examples]))
    tags = store.search.tags_of([card.id, *(one.id for one in examples)])
    own = tags.pop(card.id, set())
    tagged = [one for one in examples if one.id in tags]
    if not tagged:
        return []
    # A tag that most examples have would suit any text, unless there are cards without it to compare with. The oldest
    # are the likeliest to have been left untagged on purpose.
    commonest = max(Counter(tag for one in tagged for tag in tags[one.id]).values())
    untagged = store.search.oldest_untagged(max(0, 2 * commonest - len(tagged)))
    examples = tagged + [one for one in untagged if one.id != card.id]
    scores: defaultdict[str, float] = defaultdict(float)
    weights = _weights(card, examples)
    for one, weight in zip(tagged, weights, strict=False):
        for tag in tags[one.id]:
            scores[tag] += weight
    ranked = sorted(scores, key=lambda tag: (-scores[tag], tag))
    least = max(_ENOUGH_FOR_THE_BEST, 2 * sum(weights[len(tagged) :]))
    chosen = [tag for tag in ranked if scores[tag] >= (least if tag == ranked[0] else max(least, _ENOUGH))]
    subject = _subject(card)
    chosen = [tag for tag in chosen if any(tag in tags[one.id] and subject & _subject(one) for one in tagged)]
    if not chosen and similarity:
        chosen = _by_meaning(card, tagged[:_ENCODED_CARDS], tags, similarity)
    return [tag for tag in chosen if tag not in own]


def _subject(card: CardText) -> set[str]:
    return {stem(word) for word in words(f"{card.title} {card.body}") if word not in _FUNCTION_WORDS}


def _by_meaning(
    card: CardText, tagged: Sequence[CardText], tags: Mapping[str, set[str]], similarity: "Similarity"
) -> list[str]:
    """The tags of more than half of the cards that are on the same subject in other words."""
    cosines = similarity(card.title, [one.title for one in tagged])
    near = [one for one, cosine in zip(tagged, cosines, strict=True) if cosine >= _SAME_SUBJECT]
    votes = Counter(tag for one in near for tag in sorted(tags[one.id]))
    return [tag for tag, count in votes.most_common() if 2 * count > len(near)]


@lru_cache(maxsize=2 * _EXAMPLES)
def _features(title: str, body: str) -> Features:
    """Words and pairs of words. The small ones count here, since "how do I" tells a question from a bug."""

    def of(text: str) -> frozenset[str]:
        stems = [stem(word) for word in words(text.replace("?", " questionmark "))]
        return frozenset([*stems, *map(" ".join, pairwise(stems))])

    groups = frozenset(f"title:{one}" for one in of(title)), of(f"{title} {body[:_READ_CHARACTERS]}")
    scale = math.hypot(_TITLE_WEIGHT, 1)
    return tuple(
        (weight / scale / math.sqrt(len(group)), group)
        for weight, group in zip((_TITLE_WEIGHT, 1), groups, strict=True)
        if group
    )


def _weights(card: CardText, examples: Sequence[CardText]) -> list[float]:
    """Solve the regression by coordinate descent: each example in turn takes what it can of the unexplained text."""
    numbers, rows = _matrix(tuple(_features(one.title, one.body) for one in examples))
    unexplained = [0.0] * len(numbers)
    for value, features in _features(card.title, card.body):
        for feature in numbers.keys() & features:
            unexplained[numbers[feature]] = value
    at, weights, order = unexplained.__getitem__, [0.0] * len(rows), list(range(len(rows)))
    # In a fixed order the descent takes many more passes. The seed makes answers repeatable.
    shuffle = random.Random(0).shuffle
    for _ in range(_PASSES):
        shuffle(order)
        for row in order:
            overlap = sum(value * sum(map(at, group)) for value, group in rows[row])
            step = (overlap - _RIDGE * weights[row]) / (1 + _RIDGE)
            weights[row] += step
            for value, group in rows[row]:
                change = step * value
                for number in group:
                    unexplained[number] -= change
    return weights


@lru_cache(maxsize=1)
def _matrix(examples: tuple[Features, ...]) -> tuple[dict[str, int], list[list[tuple[float, list[int]]]]]:
    """Each feature's number, and the examples with numbers for features. A backlog's cards share their examples."""
    numbers: dict[str, int] = {}
    rows = [
        [(value, [numbers.setdefault(feature, len(numbers)) for feature in group]) for value, group in example]
        for example in examples
    ]
    return numbers, rows
