"""Tells from a value alone whether it could be a secret, or is words, code or a stand-in."""

import re

from orchestrator.secrecy.recognising import is_ordinary

_WORD = re.compile(r"[A-Z]?[a-z]{1,20}|[A-Z]{1,20}(?![a-z])")
_LONG_RUN = re.compile(r"[A-Za-z0-9+/_-]{16,}")
# A template, a variable, a mask, words that ask the reader for a value, a constant's name, a version or a date.
_STAND_IN = re.compile(
    r"\$[{(]|\{\{|#\{|\{[\w.]*+\}|<[\w -]++>|^\$[A-Za-z_]+\d?$|^%(\w+%|[sdv]$|\()|\[secret|^\[\w+\]$|\.\.\.|…|\*\*\*"
    r"|(?i:xxxxx|(?<![a-z])your|example|redacted)|^[A-Z0-9]++(_[A-Z0-9]++)++$|^[~^v]?\d+\.\d+\.\d|^\d{4}-\d\d-\d\d"
)


def is_stand_in(value: str) -> bool:
    return bool(_STAND_IN.search(value)) or is_ordinary(value)


def is_words(value: str) -> bool:
    """Whether a value reads as words. Random letters split into words too, but short ones with digits between."""
    words = _WORD.findall(value)
    has_long_words = sum(map(len, words)) >= 3.3 * len(words)
    return has_long_words and len(re.findall(r"\d[a-z]", value)) < 2 and len(re.findall(r"\d[A-Z]", value)) < 3


def looks_random(value: str) -> bool:
    return len(value) >= 12 and value.isascii() and " " not in value and not is_words(value)


def has_random_part(text: str) -> bool:
    return any(looks_random(run[0]) for run in _LONG_RUN.finditer(text))
