"""Spots secrets that nobody has told Triago of, in code or prose: by their shape, their issuer or their name."""

import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.secrecy.named import named_values
from orchestrator.secrecy.shapes import SHAPES, Kind
from orchestrator.secrecy.values import has_random_part, is_stand_in, is_words, looks_random

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

_URL_STAND_IN = re.compile(r"(?i:pass(word|wd)?|pwd?|secret|token)|.{1,2}")
# A task's id, at the end of its folder's or its branch's name. Every brief has one.
_TASK_ID = re.compile(r"[_-][0-9a-f]{8}(?![\w-])")
# Cards are planned in several threads, and one loading of the rules serves them all.
_loading = threading.Lock()


class Spot(NamedTuple):
    start: int
    end: int
    kind: Kind
    # The variable that holds it, if it is a known secret.
    name: str = ""


def spots_in(text: str, path: str = "") -> Iterator[Spot]:
    """The likely secrets in a text, in no order. They may overlap. `path` is the text's file, if it is one."""
    yield from _by_own_rules(text, path)
    # Kingfisher's rules are slow to load, and most cards have nothing that could be a token.
    if has_random_part(_TASK_ID.sub("", text)):
        yield from _by_issuer(text)


def suspects_in(text: str) -> Iterator[Spot]:
    """Like `spots_in`, where a false alarm costs nothing: every random word counts, so Kingfisher is not loaded."""
    yield from _by_own_rules(text, "")
    yield from (Spot(*word.span(), Kind.TOKEN) for word in re.finditer(r"\S+", text) if has_random_part(word[0]))


def _narrow(text: str) -> bytes:
    """Each character stays one byte and keeps its place, which is not so in UTF-8 or after `str.lower`."""
    return text.encode("ascii", "replace").replace(b"\0", b" ")


def _by_own_rules(text: str, path: str) -> Iterator[Spot]:
    lowered = _narrow(text).lower().decode()
    yield from _by_shape(text, lowered)
    yield from (_password(text, start, end) for start, end in named_values(text, lowered, path))


def _by_shape(text: str, lowered: str) -> Iterator[Spot]:
    for shape in SHAPES:
        for match in shape.pattern.finditer(text) if any(clue in lowered for clue in shape.clues) else ():
            value, (start, end) = match["secret"], match.span("secret")
            if shape.kind == Kind.PRIVATE_KEY or (shape.kind == Kind.TOKEN and "xxxxxx" not in value.lower()):
                yield Spot(start, end, shape.kind)
            elif shape.kind == Kind.PASSWORD and _could_be_password(value, is_after_word=text[start - 1] == " "):
                yield _password(text, start, end)


def _could_be_password(value: str, *, is_after_word: bool) -> bool:
    if is_stand_in(value) or _URL_STAND_IN.fullmatch(value) or re.search(r"""["`]|'.*'""", value):
        return False
    # "Bearer" is followed by a word in prose too.
    return not (is_after_word and is_words(value) and not re.search(r"\d", value))


def _password(text: str, start: int, end: int) -> Spot:
    return Spot(start, end, Kind.PASSWORD if looks_random(text[start:end]) else Kind.SIMPLE_PASSWORD)


def _by_issuer(text: str) -> Iterator[Spot]:
    """Asks Kingfisher, which knows the tokens of some hundreds of services. Finding them uses no network."""
    with _loading:
        scanner = _scanner()
    for finding in scanner.scan(_narrow(text)):
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        # Its rules for private keys and for URLs also take code that only names one.
        is_left_to_us = "private-key" in finding.rule_id or "generic" in finding.rule_id
        if finding.visible and not is_left_to_us and has_random_part(text[start:end]):
            yield Spot(start, end, Kind.TOKEN)


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)
