"""The words of a text that carry its meaning, in a form that can be compared."""

import re
from functools import lru_cache

import snowballstemmer

_ENGLISH_FILLER = """
a about after all also am an and any are as at be been before but by can could d did do does for from had has have he
her his how i if in into is it its just let like ll m me my need of on or our please s she should so some t than that
the their them then there these they this those to up us ve want was we were what when where which who will with would
you your
"""
_FILLER = frozenset(_ENGLISH_FILLER.split())
# Thai, Japanese and Chinese put no spaces between words, so pairs of characters stand in for them.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")


def terms(text: str) -> frozenset[str]:
    words = (pair or word for pair, word in _WORD.findall(text.casefold()))
    return frozenset(_stem(word) for word in words if word not in _FILLER)


def share_in(text: str, other: frozenset[str]) -> float:
    """How much of a text's meaning the other terms repeat, from 0 to 1."""
    own = terms(text)
    return len(own & other) / len(own) if own else 1


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))
