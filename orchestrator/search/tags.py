"""Learns from a board's tagged cards which tags another card should have.

The card's text is approximated as a weighted sum of the examples' texts, by ridge regression. A tag's score is the
total weight of the examples that have it. That equals training a linear classifier for each tag, but one solution
serves all tags, and nothing is stored. Unlike a vote of the nearest cards, it discounts a template that all share.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from orchestrator.store.search import CardText
from orchestrator.store.search_index import stem, words
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from prompts.model import Similarity

# These say nothing of a card's subject, and a small board has too few cards to show that.
FUNCTION_WORDS = frozenset(
    """a an and are as at be been but by can could do does for from has have i if in into is it its of on or our s
    should so t than that the their then there these this to was we were when which while will with
    would you""".split()  # noqa: SIM905
)

_EXAMPLES = 500
_READ_CHARACTERS = 2000
_TITLE_WEIGHT = 0.5
_RIDGE = 0.5
_PASSES = 8
# The best tag needs the first score, and any other the second. Each must also outweigh the untagged examples twice.
_ENOUGH_FOR_THE_BEST = 0.2
_ENOUGH = 0.5
_ENCODED_CARDS = 20
_SAME_SUBJECT = 0.5

# A text's features in groups, each with the value that all its features have.
Features = tuple[tuple[float, frozenset[str]], ...]


def suggest_tags(
    store: Store, card: CardText, related: Callable[[], Sequence[CardText]], similarity: "Similarity | None"
) -> list[str]:
    """`related` gives the cards most like this one. It is called only if there are too many tagged cards to read."""
    examples = store.search.newest_tagged(_EXAMPLES)
    if len(examples) == _EXAMPLES:
        examples = list(dict.fromkeys([*related(), *examples]))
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
    return {stem(word) for word in words(f"{card.title} {card.body}") if word not in FUNCTION_WORDS}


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
