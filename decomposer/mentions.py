"""Finds the `@profile` mentions in a card."""

import re
from collections.abc import Collection

from specifier.card import Card

_CODE = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
# Not an address (me@backend), a package (@backend/api) or a domain (@backend.io).
_MENTION = re.compile(r"(?<![\w@+-])(?<!\.\w{3}/)@([a-z0-9][\w-]*+)(?![/.]\w|@)", re.ASCII | re.IGNORECASE)


def mentions(card: Card, names: Collection[str]) -> list[str]:
    """The given profile names that the title or body mentions outside code, in order.

    Comments are conversation, so a mention there is left to the model's judgement.
    """
    texts = [card.title, card.body]
    written = (name.lower() for text in texts for name in _MENTION.findall(_CODE.sub(" ", text)))
    return list(dict.fromkeys(name for name in written if name in names))
