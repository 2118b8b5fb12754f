"""Splits text into the words that are indexed, and reads what a person types into a search box.

The stores are given words and never raw text, so both treat every language alike, and no text becomes query syntax.
"""

import re
import threading
import unicodedata
from dataclasses import dataclass, field
from functools import cache, lru_cache

import apsw

# Chinese, Japanese and Thai put no spaces between words, and Korean attaches particles. Each letter is a word there.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
)
# A longer run, such as a pasted key, counts as several words. PostgreSQL refuses a very long one.
_LETTERS = 64
_VERSION = re.compile(r"(?<![0-9])[0-9]{1,9}(?:\.[0-9]{1,9}){1,5}")
_ASCII_WORD = re.compile(f"[a-z0-9]{{1,{_LETTERS}}}")
_MIXED_CASE = re.compile(rf"\b[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]{{1,{_LETTERS}}}")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f]")
# Unicode does not take these apart into a letter and an accent.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_TYPED = re.compile(r'(?P<hash>#?)["“„](?P<quoted>[^"“”]*)(?P<closed>["“”]?)|(?P<bare>\S+)')
_stemming = threading.Lock()


def folded(text: str) -> str:
    """The text without letter case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def words(text: str) -> list[str]:
    text = folded(text)
    return (_ASCII_WORD if text.isascii() else _patterns()[0]).findall(text)


def compounds(text: str) -> list[str]:
    """What `words` misses: the parts of a name such as InputStream, and a version such as 2.9.10 as a whole."""
    names = (_HUMP.split(name[:_LETTERS]) for name in _MIXED_CASE.findall(text.replace("_", " ")))
    return [part.lower() for parts in names if len(parts) > 1 for part in parts] + _VERSION.findall(text)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_patterns()[1].match(word))


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # Compiling these ranges takes milliseconds, which a board in English need not pay.
    return re.compile(rf"[^\W_{_UNSPACED}]{{1,{_LETTERS}}}|[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]")


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """An English word without its ending. SQLite's Porter stemmer is used, as it is many times faster than Python's."""
    if not (word.isascii() and word.isalpha()):
        return word
    with _stemming:
        (token,) = _porter()(word.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None)
    return str(token[-1])


@cache
def _porter() -> "apsw.FTS5Tokenizer":
    return apsw.Connection(":memory:").fts5_tokenizer("porter", ["ascii"])


@dataclass
class Query:
    """What a card must have, all of it."""

    whole_words: set[str] = field(default_factory=set)
    partial_words: set[str] = field(default_factory=set)
    # Words that must follow each other, joined by spaces. A space at either end demands the end of a word there.
    phrases: set[str] = field(default_factory=set)
    # Text such as C++ or %, whose signs are in no index.
    literals: list[str] = field(default_factory=list)
    # For each #tag, the board's tags that it may mean.
    tags: list[list[str]] = field(default_factory=list)


def parse(typed: str, board_tags: list[str]) -> Query:
    query = Query()
    for match in _TYPED.finditer(typed):
        text, is_quoted = match["bare"] or match["quoted"], not match["bare"]
        name = text if match["hash"] else text[1:] if text.startswith("#") else ""
        if name and (tags := _tags_meant(name, board_tags)):
            query.tags.append(tags)
            continue
        found = words(text)
        if not found or not (is_quoted or (text[0].isalnum() and folded(text)[-1].isalnum())):
            query.literals += text.casefold().split()
        if not found:
            continue
        # The last word may be half typed, unless a closing quote follows it.
        query.whole_words.update(found if match["closed"] else found[:-1])
        query.partial_words.update([] if match["closed"] else found[-1:])
        if len(found) > 1:
            query.phrases.add(f" {' '.join(found)}{' ' if match['closed'] else ''}")
    return query


def _tags_meant(name: str, board_tags: list[str]) -> list[str]:
    """The tag with this name, or else those that begin with it."""
    begun = [tag for tag in board_tags if folded(tag).startswith(folded(name))]
    return [tag for tag in begun if folded(tag) == folded(name)] or begun
