"""What gives a secret away wherever it stands, and what shows a value to be only words, code or a stand-in.

A text may be one line of a megabyte. So a repeat that can fail is bounded, or stops where the next match could begin.
"""

import re
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """What a secret seems to be. Messages show the value."""

    KNOWN = "a known secret"
    PRIVATE_KEY = "a private key"
    TOKEN = "a token"
    PASSWORD = "a password or key"
    # It stands where a password would, but is as simple as those in tests and examples.
    SIMPLE_PASSWORD = "a simple password"
    FILE = "a file that is named like a secret"


class Shape(NamedTuple):
    kind: Kind
    # Every match holds one of these, in some letter case. Looking for them is many times quicker than the pattern.
    clues: tuple[str, ...]
    # The group `secret` is the part to mask.
    pattern: re.Pattern[str]


def _shape(kind: Kind, clues: str, pattern: str) -> Shape:
    return Shape(kind, tuple(clues.split()), re.compile(pattern, re.DOTALL | re.ASCII))


_KEY_BEGINS = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\[nr])*+"
_IN_KEY = r"(?:(?!-----).)"
# What code, a diff or a quoted mail puts between the lines of a key.
_BETWEEN_LINES = r"""(?:\\[nr]|(?:Proc-Type|DEK-Info): [\w,-]+|[\s"'+,.>#*-]){0,200}+"""
# In JSON or a URL, a token may directly follow an escape such as \n or %20.
_WORD_BEGINS = r"(?:(?<![\w-])(?!(?<=\\)[nrt])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=^-)|(?<=\n-))"

SHAPES = [
    # Code that only names the first and last lines of a key has no base64 between them.
    _shape(
        Kind.PRIVATE_KEY,
        "-----begin",
        rf"{_KEY_BEGINS}(?={_IN_KEY}{{0,400}}?[A-Za-z0-9+/]{{40}}|[\w+/=]++\s*+-----END)"
        rf"(?P<secret>{_IN_KEY}*?[\w+/=])(?=(?:\\[nr]|(?!-----)[^\w/=]){{0,200}}+-----+END)",
    ),
    # A key whose end was cut off.
    _shape(Kind.PRIVATE_KEY, "-----begin", rf"{_KEY_BEGINS}(?P<secret>(?:{_BETWEEN_LINES}[A-Za-z0-9+/=]{{16,}}+)++)"),
    _shape(
        Kind.PASSWORD,
        "://",
        r"://[^/\s:@]{0,200}+:(?!\d+[/?])(?P<secret>(?:(?!://)[^\s@])++(?:@[^/\s@,;]++(?=@))*)@(?!sha256:)",
    ),
    _shape(Kind.PASSWORD, "jdbc:oracle", r"jdbc:oracle:\w+:\w+/(?P<secret>[^\s@]{1,200})@"),
    # A token in place of a URL's user, as in Sentry's addresses.
    _shape(Kind.TOKEN, "://", r"https?://(?P<secret>[\w-]{20,}+|(?=[\w-]*\d)[\w-]{14,}+)@"),
    _shape(
        Kind.TOKEN, "hooks", r"https://(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)"
    ),
    _shape(
        Kind.PASSWORD,
        "bearer authorization",
        r"""(?i:\bbearer|authorization["']?[:=] ?["']?(?:basic|token))(?: |%20)(?P<secret>[\w.~+/=-]{6,})""",
    ),
    # Tokens that their issuers mark with a prefix. Asking for a digit or a capital spares names like sk-learn-demo.
    _shape(
        Kind.TOKEN,
        "sk- k_live_ k_test_ github_pat_ glpat- xox xai- pypi-age hvs. age-secret-key-",
        rf"{_WORD_BEGINS}(?P<secret>(?:sk-|[sr]k_(?:live|test)_|github_pat_|glpat-|xox[a-z]-|xai-|pypi-AgE|hvs\."
        r"|AGE-SECRET-KEY-)(?=[\w-]{0,200}[A-Z0-9])[\w-]{20,})",
    ),
    _shape(
        Kind.TOKEN,
        "ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_ gsk_ akia asia aiza eyj",
        rf"{_WORD_BEGINS}(?P<secret>(?:gh[pousr]|hf|npm|gsk)_[A-Za-z0-9]{{30,}}|(?:AKIA|ASIA)[A-Z0-9]{{16}}\b"
        r"|AIza[\w-]{35}|(?:ghs_\d{1,20}_)?eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+)",
    ),
    # Many other issuers follow the custom: a short prefix, and then 32 or more random letters and digits.
    _shape(
        Kind.TOKEN,
        "_",
        rf"{_WORD_BEGINS}(?!pk_)(?P<secret>[a-z]{{2,8}}+_(?=[A-Za-z0-9]{{32,200}}+(?![\w+/=-]))"
        r"(?=(?:[a-z0-9]*+[A-Z]){6})(?=(?:[A-Z0-9]*+[a-z]){6})(?=(?:[A-Za-z]*+\d++(?=[A-Za-z])){2})\w+)",
    ),
    # A Telegram bot's token.
    _shape(Kind.TOKEN, ":aa", r"(?<!\d)\d{8,10}:(?P<secret>AA[\w-]{33})"),
    _shape(Kind.PASSWORD, "identified", r"(?i:identified (?:with \w{1,40} )?by) '(?P<secret>[^'\n]{1,200})'"),
    _shape(
        Kind.PASSWORD,
        "curl mysql",
        r"""(?:curl [^\n]{0,200}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{1,100}+:"""
        r"""|mysql\w{0,5} [^\n]{0,200}?(?<= )-p["']?)"""
        r"""(?P<secret>[^\s"'`\\]{6,200})""",
    ),
]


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


# Settings and stand-in passwords that also occur in ordinary text.
_ORDINARY = re.compile(
    r"password|postgres(ql)?|rabbitmq|keycloak|minioadmin|changeme|changeit|localhost|disabled|required|optional"
    r"|undefined|development|production|database|placeholder|not[-_ ]?(needed|set|used)|[\d.]{1,11}|(.)\3+",
    re.IGNORECASE,
)


def is_ordinary(text: str) -> bool:
    return bool(_ORDINARY.fullmatch(text))
