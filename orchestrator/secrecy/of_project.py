"""The secrets that a project adds to a home's: those in its commands, and in the files that its tasks are given."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from orchestrator.credentials import SECRET_FILE, parsed_dotenv
from orchestrator.secrecy.recognising import is_distinctive, secrets_in
from orchestrator.secrecy.shapes import Kind
from orchestrator.secrecy.spotting import spots_in
from orchestrator.secrecy.values import is_stand_in, looks_random

# `NAME=value` in a shell's command.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)=(?:"([^"]*+)"|'([^']*+)'|([^\s"';&|]++))""")
# A line of YAML, TOML, JSON or an INI file.
_SETTING = re.compile(r"""^[ \t]*+["']?([\w.-]++)["']? ?[:=] ?(?:"([^"\n]*+)"|'([^'\n]*+)'|(\S++))""", re.MULTILINE)
_DOTENV = re.compile(r"\.env.*|.*\.env|\.dev\.vars")
_KEY = re.compile(r"[A-Za-z0-9+/=_-]{20,}")


def secrets_in_command(command: str) -> dict[str, str]:
    """Each secret, with the name to show instead."""
    return dict.fromkeys(_spotted(command), "password") | _in_settings(_ASSIGNMENT, command)


def secrets_in_file(path: PurePath, text: str) -> dict[str, str]:
    """Each secret, with the name to show instead. Other settings, such as `NODE_ENV=development`, are left out."""
    found = dict.fromkeys(_spotted(text, path.name), path.name)
    if _DOTENV.fullmatch(path.name):
        variables = parsed_dotenv(text)
        keys = {value: name for name, value in variables.items() if _KEY.fullmatch(value) and looks_random(value)}
        return found | keys | _without_stand_ins(secrets_in(variables))
    # Such a file may be nothing but a key, as Rails's master.key is.
    if SECRET_FILE.fullmatch(path.name) and len(words := text.split()) == 1 and is_distinctive(words[0]):
        found[words[0]] = path.name
    return found | _in_settings(_SETTING, text)


def _spotted(text: str, path: str = "") -> Iterator[str]:
    for spot in spots_in(text, path):
        value = text[spot.start : spot.end]
        # A name such as shop_dev is often a password on a developer's machine, and is a word of the project too.
        if is_distinctive(value) and (spot.kind != Kind.SIMPLE_PASSWORD or not re.fullmatch(r"[a-z_-]+", value)):
            yield value
        if spot.kind == Kind.PRIVATE_KEY:
            yield from (line for line in value.replace("\\n", "\n").split() if len(line) >= 40)


def _in_settings(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, *values in pattern.findall(text):
        found |= secrets_in({name: "".join(values)})
    return _without_stand_ins(found)


def _without_stand_ins(secrets: dict[str, str]) -> dict[str, str]:
    return {secret: name for secret, name in secrets.items() if not is_stand_in(secret)}
