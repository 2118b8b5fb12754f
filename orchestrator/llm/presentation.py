"""Finds the JSON object in a reply, forgiving how it is presented but never what it says."""

import json
import re
from collections.abc import Collection
from typing import Any

_REASONING_OPENS = re.compile(r"\s*<(think|thinking|thought|reasoning)>", re.IGNORECASE)
_REASONING_ENDS = re.compile(r"</(think|thinking|thought|reasoning)>", re.IGNORECASE)
_OBJECT_OPENS = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 200


class Ambiguous(ValueError):
    """The reply can be read in more than one way."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise Ambiguous(f"the field '{name}' appears twice in one object")
    return found


# Not strict: a real line break inside a string means a line break.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def json_in(reply: str, required: Collection[str]) -> str:
    """The one object that has the required fields. Failing that, the text that a checker should explain."""
    text = _after_reasoning(reply).strip()
    answers: list[Any] = []
    position = false_starts = 0
    while (opening := _OBJECT_OPENS.search(text, position)) and false_starts < _MOST_FALSE_STARTS:
        try:
            found, position = _DECODER.raw_decode(text, opening.start())
        except Ambiguous:
            raise
        except (ValueError, RecursionError):
            position, false_starts = opening.end(), false_starts + 1
            continue
        if all(name in found for name in required) and found not in answers:
            answers.append(found)
        if len(answers) > 1:
            raise Ambiguous("the reply holds more than one answer: give exactly one JSON object")
    if answers:
        return json.dumps(answers[0], ensure_ascii=False)
    opening = _OBJECT_OPENS.search(text)
    return text[opening.start() :].removesuffix("```") if opening else text


def _after_reasoning(reply: str) -> str:
    if opened := _REASONING_OPENS.match(reply):
        closed = re.search(f"</{opened[1]}>", reply, re.IGNORECASE)
        return reply[closed.end() :] if closed else ""
    # Some chat templates open the reasoning themselves. Inside the answer, the same tag is the card's text.
    closed = _REASONING_ENDS.search(reply)
    if closed and re.match(r'\s*(```\w*\s*)?\{\s*"', reply[closed.end() :]):
        return reply[closed.end() :]
    return reply
