"""How close a text is to each profile's name and description: by words, and by meaning where that can be measured."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from profiles.profile import Profile
from prompts.model import Likeness
from specifier.words import terms

_PHRASE_END = re.compile(r"[,.:;()]")
_WEIGHT_OF_WORDS = 0.1
_MOST_SHARED_WORDS = 0.75
_MOST_LIKENESS = 0.75


class Matcher:
    def __init__(self, profiles: Sequence[Profile], likeness: Likeness | None) -> None:
        self._profiles = profiles
        self._likeness = likeness
        self._terms = [terms(_described(profile)) for profile in profiles]
        holders = Counter(term for own in self._terms for term in own)
        # From 1 for a word of one profile alone, to about 0 for a word of all.
        most = len(profiles) + 1
        self._rarity = {term: math.log(most / count, most) for term, count in holders.items()}

    def scores(self, text: str) -> list[float]:
        own = terms(text)
        return [
            _WEIGHT_OF_WORDS * sum(self._rarity[term] for term in own & theirs) + self._meaning(text, profile)
            for profile, theirs in zip(self._profiles, self._terms, strict=True)
        ]

    def _meaning(self, text: str, profile: Profile) -> float:
        """The whole description, and its closest phrase, since a long one blurs each thing that it lists."""
        if self._likeness is None:
            return 0
        phrases = filter(None, map(str.strip, _PHRASE_END.split(_described(profile))))
        whole, *parts = self._likeness(text, [_described(profile), *phrases])
        return whole + max(parts)


def look_alikes(profiles: Sequence[Profile], likeness: Likeness | None) -> list[list[str]]:
    """Groups of profiles whose descriptions say nearly the same as the first one's."""

    def are_alike(one: str, other: str) -> bool:
        shared, either = own[one] & own[other], own[one] | own[other]
        if len(shared) >= _MOST_SHARED_WORDS * len(either):
            return True
        return likeness is not None and likeness(one, [other])[0] >= _MOST_LIKENESS

    own = {profile.description: terms(profile.description) for profile in profiles}
    groups: list[list[Profile]] = []
    for profile in profiles:
        if own[profile.description]:
            group = next((group for group in groups if are_alike(group[0].description, profile.description)), [])
            groups += [] if group else [group]
            group.append(profile)
    return [[profile.name for profile in group] for group in groups if len(group) > 1]


def _described(profile: Profile) -> str:
    return f"{re.sub('[-_]', ' ', profile.name)}: {profile.description}"
