"""Learns from a board's tagged cards which tags suit another card. docs/measurements.md gives the method's figures.

The card's text is approximated as a weighted sum of the examples' texts, by ridge regression. A tag's score is the
total weight of the examples that have it. That equals training a linear classifier for each tag, but one solution
serves all tags, and nothing is stored. Unlike a vote of the nearest cards, it discounts a template that all share.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from orchestrator.domain.task import Task
from orchestrator.search.cards import ENCODED_CARDS, TITLE_WEIGHT, Comparer, subject_stems
from orchestrator.store.search import CardText
from orchestrator.store.search_index import stem, words

if TYPE_CHECKING:
    from orchestrator.search.ridge import Features, Ridge
    from prompts.model import Similarity

_EXAMPLES = 500
_READ_CHARACTERS = 2000
_RIDGE = 0.5
# The best tag needs the first score, and any other the second. Each must also outweigh the untagged examples twice.
_ENOUGH_FOR_THE_BEST = 0.2
_ENOUGH = 0.5
_SAME_SUBJECT = 0.5


class Tagger:
    """It learns once from the board as it is, so make one for each job and then drop it."""

    def __init__(self, comparer: Comparer) -> None:
        self._comparer, self._search = comparer, comparer.store.search
        self._tagged = self._search.newest_tagged(_EXAMPLES)
        self._tags = self._search.tags_of([one.id for one in self._tagged])

    def likely_tags(self, task: Task) -> list[str]:
        """Tags that the board gives to cards like this one, and that this one lacks. The likeliest is first."""
        if not self._tags.keys() - {task.id}:
            return []
        card = self._comparer.text_of(task)
        # Where there are too many tagged cards to read, those most like this one are added to the newest.
        near = self._comparer.sharing_words(card) if len(self._tagged) == _EXAMPLES else []
        tags = self._tags | self._search.tags_of([card.id, *(one.id for one in near)])
        own = tags.pop(card.id, set())
        near = [one for one in near if one.id in tags]
        scores: defaultdict[str, float] = defaultdict(float)
        untagged = 0.0
        for one, weight in self._ridge.weights(card, near):
            if one.id not in tags:
                untagged += weight
            for tag in tags.get(one.id, ()):
                scores[tag] += weight
        ranked = sorted(scores, key=lambda tag: (-scores[tag], tag))
        least = max(_ENOUGH_FOR_THE_BEST, 2 * untagged)
        chosen = [tag for tag in ranked if scores[tag] >= (least if tag == ranked[0] else max(least, _ENOUGH))]
        tagged, subject = [one for one in [*near, *self._tagged] if one.id in tags], _subject(card)
        chosen = [tag for tag in chosen if any(tag in tags[one.id] and subject & _subject(one) for one in tagged)]
        if not chosen and (similarity := self._comparer.similarity):
            chosen = _by_meaning(card, list(dict.fromkeys(tagged))[:ENCODED_CARDS], tags, similarity)
        return [tag for tag in chosen if tag not in own]

    @cached_property
    def _ridge(self) -> "Ridge[CardText]":
        # numpy is slow to import, and a board with no tags has no use for it.
        from orchestrator.search.ridge import Ridge

        # A tag that most examples have would suit any text, unless there are cards without it to compare with. The
        # oldest are the likeliest to have been left untagged on purpose.
        commonest = max(Counter(tag for tags in self._tags.values() for tag in tags).values())
        untagged = self._search.oldest_untagged(max(0, 2 * commonest - len(self._tagged)))
        return Ridge([*self._tagged, *untagged], _features, _RIDGE)


@lru_cache(maxsize=_EXAMPLES)
def _subject(card: CardText) -> frozenset[str]:
    return frozenset(subject_stems(f"{card.title} {card.body}"))


def _by_meaning(
    card: CardText, tagged: Sequence[CardText], tags: dict[str, set[str]], similarity: "Similarity"
) -> list[str]:
    """The tags of more than half of the cards that are on the same subject in other words."""
    cosines = similarity(card.title, [one.title for one in tagged])
    near = [one for one, cosine in zip(tagged, cosines, strict=True) if cosine >= _SAME_SUBJECT]
    votes = Counter(tag for one in near for tag in sorted(tags[one.id]))
    return [tag for tag, count in votes.most_common() if 2 * count > len(near)]


def _features(card: CardText) -> "Features":
    """Words and pairs of words. The small ones count here, since "how do I" tells a question from a bug."""

    def of(text: str) -> list[str]:
        stems = list(map(stem, words(text.replace("?", " questionmark "))))
        return list(dict.fromkeys([*stems, *map(" ".join, pairwise(stems))]))

    groups = [f"title:{one}" for one in of(card.title)], of(f"{card.title} {card.body[:_READ_CHARACTERS]}")
    scale = math.hypot(TITLE_WEIGHT, 1)
    return [
        (weight / scale / math.sqrt(len(group)), group)
        for weight, group in zip((TITLE_WEIGHT, 1), groups, strict=True)
        if group
    ]
