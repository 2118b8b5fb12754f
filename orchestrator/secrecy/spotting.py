"""Spots secrets that nobody has told Triago of, in code or prose: by their shape, their issuer or their name.

Most lines like `password = "..."` hold no secret: `token = next_token()`, `key: "title"`. So the less the name tells,
the more the value has to look like a secret. Where it cannot be code, even a plain word without quotes is one.
"""

import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.secrecy.shapes import SHAPES, Kind, has_random_part, is_stand_in, is_words, looks_random

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# Any other file counts as settings or prose, so that an unknown format errs towards masking.
_SOURCE_FILE = re.compile(
    r"\.(py[ixw]?|ipynb|[cm]?[jt]sx?|vue|svelte|astro|go|rs|java|kts?|scala|groovy|gradle|clj[cs]?|[cf]s|vb|swift|mm?"
    r"|[ch](c|h|pp|xx)?|rb|rake|gemspec|erb|php|p[lm]|lua|r|jl|dart|exs?|[eh]rl|hs|mli?|elm|zig|nim|cr|sol|sql|tf|nix"
    r'|proto|graphql|prisma)"?$',
    re.IGNORECASE,
)
# The two ways in which a request or a brief quotes a file: as a patch, and as numbered lines under its name.
_QUOTED_FILE = re.compile(
    r"^diff --git (?P<patched>.++)(\n([ +@\\-]|(index|new|old|deleted|similarity|rename) ).*+)*+"
    r"|^File (?P<shown>.++)(\n\d++: .*+)++",
    re.MULTILINE,
)


def source_in(text: str, path: str) -> Callable[[int], bool]:
    """A test for whether a position in the text is in source code. `path` is the text's file, if it is one."""
    if _SOURCE_FILE.search(path):
        return lambda _: True
    quoted = (one for one in _QUOTED_FILE.finditer(text) if _SOURCE_FILE.search(one["patched"] or one["shown"]))
    edges = [edge for one in quoted for edge in one.span()]
    return lambda position: bisect_right(edges, position) % 2 == 1


_TELLING = re.compile(r"pass|pa?s{1,2}wo?r?d|pw|secret|token|key|cred|auth")
_LONGEST_NAME = 60
_NAME_PART = re.compile(r"[A-Za-z0-9_-]*")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These read a name as lower-case words with spaces between. Even a plain word is a secret after the first kind.
_SURE_NAME = re.compile(
    r"(pa?s{1,2}wo?r?d|pass ?phrase|(\w |db|sql)(pass|pwd?)|secret|(api|access|auth|refresh|bot) ?token"
    r"|(api|access|secret|private|master|signing|encryption|auth|license) ?key)( (base|value|confirmation))?$"
)
_LIKELY_NAME = re.compile(r"(\b(pass|pwd?)|token)$")
_POSSIBLE_NAME = re.compile(r"(\b(pass|pwd?|creds?|credentials?|auth)|password|secret|token|key)\b")
_HARMLESS_NAME = re.compile(
    r"\b(pub|public|publishable|primary|foreign|cache|idempotency|page|\w*(mon|tur|hoc|hot)key)\b"
    r"|\b(id|name|url|uri|path|file|type|hash|digest|fingerprint|pattern|regex|format|chars|header|prefix)$"
)

# `key: &str = `, `'key' => `, `config["key"] = `, `key == ` and `**Key:** `.
_ASSIGNS = r"""\\?["'*`]{0,3}\]?(:? [\w&'. \[\]]{1,24}?(?= = ))?[ \t]{0,40}(=>|[:!?]?={1,3}|:(?!:))\*{0,2}[ \t]{0,40}"""
_QUOTED = r"""[bru@]?\\?(?P<quote>["'`])(?P<quoted>(?:(?!\\?(?P=quote)).){6,}+)\\?(?P=quote)"""
_IN_BARE = r"""(?:[^\s"'`\\,;&<>()\[\]{}.]|&(?![\w.-]{0,40}=|\s|$)|\.(?=\w))"""
# A long value is judged by its start. Otherwise each name in `key=key=key=...` would read to the end of the line.
_BARE = rf"(?P<bare>{_IN_BARE}{{6,100}}+)(?![(\[{{]|<(?!/))"
_REST_OF_BARE = re.compile(rf"{_IN_BARE}*+")
_ONE_WORD = r"[\w+!#%-]{6,100}+(?![/.=:]\w)"
# Each way to give a value, with the names for which it counts.
_FORMS = [
    (re.compile(names), re.compile(form))
    for names, form in (
        (r".+", rf"{_ASSIGNS}(?:{_QUOTED}|{_BARE})"),
        # `env("KEY", "...")`, `env["KEY"] or "..."` and `#define KEY "..."`
        (r"[A-Z0-9_]+", rf"""(?:["'] ?, ?|["']?[)\]]? (?:or|\|\||\?\?) |[ \t]{{1,40}}){_QUOTED}"""),
        (r"--?\w[\w-]*", rf" (?:{_QUOTED}|(?!-){_BARE})"),
        (r"(?i:set|with)\w+", rf"\({_QUOTED}\)"),
        (r".+", rf'(?: \w+="\w+")?>(?=[^<\s]{{6,200}}</){_BARE}'),
        # Prose, SQL and .netrc
        (r"(?i:password|passphrase|secret|token|key)", rf" (?:is:?|was) (?P<in_prose>)(?:{_QUOTED}|{_BARE})"),
        (r"(?i:password|passphrase|secret|token|key)", rf" (?P<in_prose>)(?:{_QUOTED}|(?={_ONE_WORD}){_BARE})"),
    )
]

_PLACE = re.compile(r"\w+://|[~.]{1,2}/|/[a-z_.-]+/|[\w./-]+\.(pem|key|crt|json|ya?ml|txt)$")
_EXPRESSION = re.compile(r"[:@$*!&?-]*[A-Za-z_]\w*+((\.|->|::|\?\.)[A-Za-z_$]\w*+)+[!?:]?|[:@$*&]+[A-Za-z_]\w*|\w+\$\d")
_TYPE = re.compile(r"(?i:u?int|float|base|sha|utf|bytes|vec|rsa|aes|ed|[uifx])-?\d+\w*")

# A value without quotes, in settings or prose. It ends before the next setting, and before a sentence's punctuation.
_IN_LITERAL = r"""[^\s"'`<\\;&,]|[;&,](?![\w -]{1,40}=)"""
_LITERAL = re.compile(rf"(?![\[{{(|>=]|--)(?:{_IN_LITERAL}){{0,200}}[^\s\"'`<\\;&,.:)\]}}]")
_GIVES_LITERAL = re.compile(r"""["'*`]{0,3}[ \t]{0,40}(=|:-|:(?![:=+?]))\*{0,2}[ \t]{0,40}""")
_MORE_WORDS = re.compile(r"( [\w-]{1,40}){1,5}(?=[ \t]*+(\r?\n|\Z)| #)")
_LONGEST_LEAD = 200
# What may stand before a name that opens its line: a bullet, a comment's or a patch's mark, a section's name.
_OPENS_LINE = re.compile(r"""[ \t#;>*/+-]*+(export )?["']?[\w.]*+""")
_OPENS_COMMENT = re.compile(r"[ \t+-]*+(#|//) ?[\w.]*+")
_IN_STRING = re.compile(r"""(?:[^"']|"[^"]*+"|'[^']*+')*+["'].*""")
# A call, an index, a generic type, a type's name, or YAML's tag or alias.
_NOT_LITERAL = re.compile(
    r"""((await|new) )?[$@&]?[A-Za-z_][\w.:>-]{0,80}+(\(([^\n)"']{0,200}+[)"']|\s)|\[[^\n\]]{0,80}+\]|<[\w&(])"""
    r"|![\w:]++ |\*[\w-]++(?!\S)|(?i:string|boolean|integer|number|object|varchar|undefined)\b"
)


def named_values(text: str, lowered: str, path: str) -> Iterator[tuple[int, int]]:
    """Where each such value starts and ends. `lowered` is the text in lower case, with every character in its place."""
    done, is_source = 0, source_in(text, path)
    while word := _TELLING.search(lowered, done):
        before = _start_of(text[max(0, word.start() - _LONGEST_NAME) : word.start()][::-1], _NAME_PART)[::-1]
        rest = _start_of(text[word.start() : word.start() + _LONGEST_NAME], _NAME_PART)
        name, done = before + rest, max(word.end(), word.start() + len(rest))
        words = _words_of(name)
        if _HARMLESS_NAME.search(words) or not (_SURE_NAME.search(words) or _POSSIBLE_NAME.search(words)):
            continue
        matches = (form.match(text, done) for names, form in _FORMS if names.fullmatch(name))
        match = next(filter(None, matches), None)
        literal = _literal(text, name, words, done, in_source=is_source(done))
        if match and _is_secret(name, words, match):
            if match.groupdict().get("quoted"):
                start, done = match.span("quoted")
            else:
                start = match.start("bare")
                done = start + len(_start_of(text, _REST_OF_BARE, start))
            yield start, done
        if literal:
            done = max(done, literal[1])
            yield literal


def _literal(text: str, name: str, words: str, after: int, *, in_source: bool) -> tuple[int, int] | None:
    """The place of a value without quotes that cannot be code. `after` is where its name ends."""
    is_sure, is_option = _SURE_NAME.search(words), name.startswith("--")
    sign = _start_of(text, _GIVES_LITERAL, after) or (" " if is_option and text.startswith(" ", after) else "")
    if not (sign and (is_sure or _LIKELY_NAME.search(words))):
        return None
    start = after + len(sign)
    value = _start_of(text, _LITERAL, start)
    end, name_start = start + len(value), after - len(name)
    lead = text[max(0, name_start - _LONGEST_LEAD) : name_start].rpartition("\n")[2]
    opens_line = _OPENS_LINE.fullmatch(lead)
    if in_source:
        # Only a connection string, or a comment that is nothing but the setting.
        is_comment = _OPENS_COMMENT.fullmatch(lead) and text[end : end + 1] in "\r\n"
        if not (is_sure and (is_comment or (sign == "=" and _IN_STRING.fullmatch(lead)))):
            return None
    elif not (is_sure or is_option or opens_line):
        return None
    # In `DB_PASS=word make`, the rest of the line is a command. A word with a digit is a password by itself.
    if opens_line and sign != " " and not (sign == "=" and name.isupper()) and value.isalpha():
        end += len(_start_of(text, _MORE_WORDS, end))
    value, of_name = text[start:end], set(words.split())
    if len(value) < 6 or _NOT_LITERAL.match(text, start) or _TYPE.fullmatch(value):
        return None
    # `password=password` repeats its name, and `form.password` or "Forgot the password" speaks of it.
    of_value = set(_words_of(value).split())
    is_about_name = of_value & of_name and (
        " " in value or _is_code(value) or (of_value <= of_name and is_words(value))
    )
    return None if is_about_name or is_stand_in(value) or _PLACE.match(value) else (start, end)


def _words_of(name: str) -> str:
    return " ".join(_NAME_WORD.findall(name)).lower()


def _start_of(text: str, pattern: re.Pattern[str], position: int = 0) -> str:
    return match[0] if (match := pattern.match(text, position)) else ""


def _is_secret(name: str, words: str, match: re.Match[str]) -> bool:
    parts = match.groupdict()
    value, is_sure = parts.get("quoted") or parts["bare"], bool(_SURE_NAME.search(words))
    if is_stand_in(value) or _PLACE.match(value) or (parts.get("bare") and _is_code(value)):
        return False
    is_likely = is_sure or bool(_LIKELY_NAME.search(words))
    if looks_random(value):
        return is_likely or bool(re.fullmatch(r"[\w+/=.:~-]{14,}", value))
    if not (is_likely and value.isascii()):
        return False
    has_digit = " " not in value and bool(re.search(r"\d", value))
    # `RESET_PASSWORD = "reset_password"` only repeats its name, and "the password is required" speaks of one.
    if not has_digit and (set(_words_of(value).split()) <= set(words.split()) or "in_prose" in parts):
        return False
    if parts.get("quoted"):
        is_message = " " in value and not re.fullmatch(r"[a-z0-9]+( [a-z0-9]+){1,3}", value)
        return has_digit or (is_sure and not is_message)
    # Without quotes, a word is a variable or a type, except in a line such as DB_PASSWORD=word.
    if is_sure and name.isupper() and match[0] == f"={value}":
        return True
    is_variable = value.isidentifier() and is_words(value) and match.string.startswith((",", ";", ")"), match.end())
    return has_digit and not is_variable and bool(re.search("[A-Za-z]", value))


def _is_code(value: str) -> bool:
    return bool(_TYPE.fullmatch(value) or _EXPRESSION.fullmatch(value)) and not has_random_part(value)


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
