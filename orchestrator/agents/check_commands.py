"""Splits checks into their simple commands, because an agent's allow-list judges each part of `a && b` alone."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""'[^']*' | \\. | (?<!\S)\#[^\n]* | \$\{[^}]*\} | \$\( | [<>]& | &> | >\| | && | \|\| | \|& | .""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED_TOKEN = re.compile(r"\\.|\$\(|.", re.DOTALL)
_PIPES = ("|", "|&")
_SEPARATORS = ("&&", "||", ";", "&", "\n", "(", ")", *_PIPES)
_KEYWORDS = re.compile(r"^(?:(?:if|then|elif|else|fi|while|until|do|done|esac|[!{}])(?:\s+|$))+")
_LOOP_HEAD = re.compile(r"(?:for|case)\s")
_LAST_REDIRECTIONS = re.compile(r"""(?:\s+(?:\d*[<>]&[\d-]|(?:\d*|&)(?:>>?|<)\s*[^\s'"]+))+$""")


class Command(NamedTuple):
    # As the check has it, with its variables and quotes.
    text: str
    # False after a pipe. With added arguments, the `sh` of `generate | sh` would run anything.
    takes_arguments: bool


def commands_in(checks: Iterable[str]) -> list[Command]:
    found = []
    for check in checks:
        for text, takes_arguments in _split(check, 0, None)[0]:
            found += [Command(form, takes_arguments) for form in _forms(text)]
    return list(dict.fromkeys(found))


def _forms(text: str) -> Iterator[str]:
    """Claude Code matches a command without its redirections, and OpenCode with them."""
    text = _KEYWORDS.sub("", text.strip())
    if text and not _LOOP_HEAD.match(text):
        yield text
        yield _LAST_REDIRECTIONS.sub("", text)


def _split(script: str, at: int, closer: str | None) -> tuple[list[Command], int]:
    """The commands from `at` up to `closer`, with those that they substitute, and the position after it."""
    found: list[Command] = []
    text, is_piped, is_quoted, depth = "", False, False, 0
    while match := (_QUOTED_TOKEN if is_quoted else _TOKEN).match(script, at):
        token, at = match[0], match.end()
        if token == closer and not (depth or is_quoted):
            break
        if token in ("$(", "`"):
            inner, at = _split(script, at, "`" if token == "`" else ")")
            found += inner
            text += script[match.start() : at]
        elif token in _SEPARATORS and not is_quoted:
            depth += (token == "(") - (token == ")")
            found.append(Command(text, not is_piped))
            # A pipe's command may follow on the next line, or inside parentheses.
            text, is_piped = "", token in _PIPES or (is_piped and not text.strip())
        elif is_quoted or not (token.startswith("#") and not text[-1:].strip()):
            is_quoted ^= token == '"'
            text += token
    return [*found, Command(text, not is_piped)], at
