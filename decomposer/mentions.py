"""Finds the `@profile` mentions in a card."""

import re
from collections.abc import Collection

from specifier.card import Card

_CODE = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
# Not an address (me@backend), a package (@backend/api), a domain (@backend.io) or a call (@backend()).
_MENTION = re.compile(r"(?<![\w@/+-])@([a-z0-9][\w-]*+)(?![/(@]|\.\w)", re.ASCII | re.IGNORECASE)


def mentions(card: Card, names: Collection[str]) -> list[str]:
    """The given profile names that the card or its comments mention outside code, in order."""
    texts = [card.title, card.body, *(comment.body for comment in card.comments)]
    written = (name.lower() for text in texts for name in _MENTION.findall(_CODE.sub(" ", text)))
    return list(dict.fromkeys(name for name in written if name in names))
