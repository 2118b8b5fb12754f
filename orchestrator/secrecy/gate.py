"""The one gate for all text that leaves the machine on Triago's account.

It finds the secrets that are known, and those that can be spotted. What is done about them depends on the way out:
`mask` for a text that people read, and `workspaces/outgoing.py` for commits. A model is shown `[secret-1]`, and the
value is put back in its reply. So a card keeps its meaning, even when what was hidden was no secret after all.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

from orchestrator.secrecy.masking import Mask
from orchestrator.secrecy.shapes import Kind
from orchestrator.secrecy.spotting import Spot, spots_in

_SUREST_FIRST = {kind: rank for rank, kind in enumerate(Kind)}


class Gate:
    def __init__(self, known: Mapping[str, str]) -> None:
        """`known` maps each known secret to its name."""
        self._known, self._mask = known, Mask(known)

    @property
    def fingerprint(self) -> str:
        """The same for any two gates that know the same secrets."""
        return sha256(json.dumps(sorted(self._known.items())).encode()).hexdigest()

    def knowing(self, more: Mapping[str, str]) -> "Gate":
        return Gate({**self._known, **more})

    def find(self, text: str, path: str = "") -> list[Spot]:
        """The secrets in a text, in order and without overlaps. `path` is the text's file, if it is one."""
        known = (Spot(start, end, Kind.KNOWN, name) for start, end, name in self._mask.places(text))
        return merged([*known, *spots_in(text, path)])

    def mask(self, text: str, path: str = "") -> str:
        """The text with `[NAME]` for each known secret, and `[secret]` for any other. Every line keeps its number."""
        return masked(text, self.find(text, path))

    def mask_title(self, title: str) -> str:
        """The same, but a plain word stays, as in "Reset password: handle expiry". A title is prose, and lasts."""
        spots = self.find(title)
        kept = (one for one in spots if one.kind != Kind.SIMPLE_PASSWORD or not title[one.start : one.end].isalpha())
        return masked(title, kept)


# For text that stays on this machine, or that holds nothing of a person's.
SHAPES_ONLY = Gate({})


def merged(spots: Iterable[Spot]) -> list[Spot]:
    """Joins the spots that overlap, so that no part of either is left."""
    found: list[Spot] = []
    for spot in sorted(spots):
        if found and spot.start < (last := found[-1]).end:
            surest = min(last, spot, key=lambda one: _SUREST_FIRST[one.kind])
            found[-1] = surest._replace(start=last.start, end=max(last.end, spot.end))
        else:
            found.append(spot)
    return found


def masked(text: str, spots: Iterable[Spot]) -> str:
    return replaced(text, spots, lambda spot, value: f"[{spot.name or 'secret'}]" + "\n" * value.count("\n"))


def replaced(text: str, spots: Iterable[Spot], label: Callable[[Spot, str], str]) -> str:
    pieces, done = [], 0
    for spot in spots:
        pieces += [text[done : spot.start], label(spot, text[spot.start : spot.end])]
        done = spot.end
    return "".join([*pieces, text[done:]])


# Models change the letter case and the separator, escape the brackets for Markdown, or drop them.
_WRITTEN = re.compile(
    r"(?P<escape>\\?)\[ ?secret\\?[-_ ]?(?P<number>\d{1,9}) ?(?P=escape)\]|\bsecret-(?P<bare>\d{1,9})\b", re.IGNORECASE
)
_RUN = re.compile(r"[A-Za-z0-9]+")
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z _-]*")
# These keep the search for values that were hidden before linear. A value past them is hidden only where it is spotted.
_LONGEST_SOUGHT, _MOST_WITH_ONE_RUN = 4000, 16


class BadPlaceholder(ValueError):
    """A reply has a placeholder that cannot be put back. The message is for the model."""


class Placeholders:
    """For the questions about one card. A value that was hidden once is also hidden where nothing gives it away."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._hidden_before = _Values()
        self.begin("")

    def begin(self, question: str) -> None:
        """Starts a conversation: a question and its repairs. Each value has one number in it."""
        # A card may quote a placeholder. That number is not used, and the text stays as it is.
        self._quoted = {_number(match) for match in _WRITTEN.finditer(question)}
        self._free = (number for number in count(1) if number not in self._quoted)
        self._numbers: dict[str, int] = {}

    @property
    def are_in_use(self) -> bool:
        return bool(self._numbers)

    def hidden(self, texts: Sequence[str]) -> list[str]:
        found = [(text, self._gate.find(text)) for text in texts]
        for text, spots in found:
            for spot in spots:
                # A password that is a plain word is left alone where it is only that word.
                if not _PLAIN_WORDS.fullmatch(value := text[spot.start : spot.end]) or len(value) > 20:
                    self._hidden_before.add(value)
        return [
            replaced(text, merged([*spots, *self._hidden_before.spots_in(text)]), self._placeholder)
            for text, spots in found
        ]

    def hidden_in_json(self, value: Any) -> Any:
        return _with_texts(value, lambda text: self.hidden([text])[0])

    def restored_in_json(self, reply: str) -> str:
        """The reply with its values put back. One that is not JSON is left for the schema's check to refuse."""
        if not (self._numbers and _WRITTEN.search(reply)):
            return reply
        values = {number: value for value, number in self._numbers.items()}

        def value_of(match: re.Match[str]) -> str:
            number = _number(match)
            if number in self._quoted or (match["bare"] and number not in values):
                return match[0]
            if match["bare"]:
                raise BadPlaceholder(f"the placeholder [secret-{number}] has lost its brackets")
            if number not in values:
                raise BadPlaceholder(f"{match[0]} is not one of the placeholders that you were given")
            return values[number]

        try:
            restored = _with_texts(json.loads(reply), lambda text: _WRITTEN.sub(value_of, text))
        except (json.JSONDecodeError, RecursionError):
            return reply
        return json.dumps(restored, ensure_ascii=False)

    def _placeholder(self, _: Spot, value: str) -> str:
        if value not in self._numbers:
            self._numbers[value] = next(self._free)
        return f"[secret-{self._numbers[value]}]"


class _Values:
    """Finds any of many values in one pass over a text, by the longest run of letters and digits in each."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        # For each such run: how far into a value it starts, and that value's length.
        self._around: dict[str, set[tuple[int, int]]] = defaultdict(set)

    def add(self, value: str) -> None:
        # A check's fault quotes a value with its escapes.
        for form in {value, json.dumps(value)[1:-1], repr(value)[1:-1]} - self._values:
            run = max(_RUN.finditer(form), key=lambda run: len(run[0]), default=None)
            if run and len(form) <= _LONGEST_SOUGHT and len(self._around[run[0]]) < _MOST_WITH_ONE_RUN:
                self._values.add(form)
                self._around[run[0]].add((run.start(), len(form)))

    def spots_in(self, text: str) -> Iterator[Spot]:
        for run in _RUN.finditer(text) if self._values else ():
            for offset, length in self._around.get(run[0], ()):
                if (start := run.start() - offset) >= 0 and text[start : start + length] in self._values:
                    yield Spot(start, start + length, Kind.KNOWN)


def _number(match: re.Match[str]) -> int:
    return int(match["number"] or match["bare"])


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
