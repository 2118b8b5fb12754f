"""Finds the `@profile` mentions in a card."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from specifier.card import Card
from specifier.markdown import without_code

# Not an address (me@backend), a package (@backend/api) or a domain (@backend.io).
_MENTION = re.compile(r"(?<![\w@+-])(?<!\.\w{3}/)@([a-z0-9][\w-]*+)(?![/.]\w|@)", re.ASCII | re.IGNORECASE)


def mentions(card: Card, names: Collection[str]) -> list[str]:
    """The given profile names that the title or body mentions outside code, in order.

    Comments are conversation, so a mention there is left to the model's judgement.
    """
    return [name for name in _written(card) if name in names]


def unknown_mentions(card: Card, names: Collection[str]) -> dict[str, str | None]:
    """Each mention that is no profile, with the profile that may have been meant."""
    unknown = [name for name in _written(card) if name not in names]
    return {name: next(iter(get_close_matches(name, names, cutoff=0.7)), None) for name in unknown}


def _written(card: Card) -> list[str]:
    texts = [without_code(text) for text in (card.title, card.body) if "@" in text]
    return list(dict.fromkeys(name.lower() for text in texts for name in _MENTION.findall(text)))
