"""Splits a chat message into the words of a command, as a shell would."""

import re
import shlex

from orchestrator import limits
from orchestrator.errors import UsageError

_SLASH = re.compile(r"\s*/?(kanban|triago)(@\w+)?(\s+|$)", re.IGNORECASE)
# A phone's keyboard curls quotes, and joins two hyphens into a dash.
_CURLY_QUOTED = r"(?<![^\s=])(?:[“„](.*?)[”“](?!\S)|\u2018(.*?)\u2019(?!\S)|[“„\u2018])"
_DASHED_FLAG = re.compile(r"—[a-z][a-z-]*(=.*)?", re.DOTALL)
_STRAIGHT_QUOTED = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'"""
_QUOTED = re.compile(f"{_STRAIGHT_QUOTED}|{_CURLY_QUOTED}", re.DOTALL)


def words_of(text: str) -> list[str]:
    limits.check_text("message", text)
    command = text[slash.end() :] if (slash := _SLASH.match(text)) else text
    try:
        words = shlex.split(_QUOTED.sub(_straightened, command))
    except ValueError:
        raise UsageError(
            'A quote is not closed, so nothing was done. Put text that has an apostrophe in "double quotes".'
        ) from None
    return [f"--{word[1:]}" if _DASHED_FLAG.fullmatch(word) else word for word in words]


def _straightened(match: re.Match[str]) -> str:
    if match.lastindex:
        return shlex.quote(match[match.lastindex])
    # At once, or the rest of the message would be searched again for each such quote.
    if len(match[0]) == 1:
        raise ValueError("an opening quote alone")
    return match[0]
