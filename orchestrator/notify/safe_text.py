"""Makes the board's text safe to put in a chat: it pings nobody, attaches nothing and gives no secret away."""

import re
from contextlib import suppress
from dataclasses import replace

from orchestrator import config
from orchestrator.credentials import dotenv_in, without_secrets
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.notify.saved_urls import saved_urls
from prompts.overrides import HomeFileError

_INVISIBLE_SPACE = "\u200b"
# Each match is the first character of something that a chat would act on.
_ACTIVE = re.compile(
    r"""(?<![\w/])@(?=[\w&!]) | @(?=(?i:everyone|here|room|channel|all)\b)  # mentions
    | <(?=[!@\#/a-zA-Z])                                                    # Slack's and Discord's, and HTML
    | \](?=\()                                                              # a link that hides its address
    | `(?=``)                                                               # the end of our code block
    | (?i:M(?=EDIA:)) | \[(?=\[[a-z]+_\w+\]\])                              # Hermes's orders to attach a file""",
    re.VERBOSE,
)
_ACTIVE_IN_JSON = re.compile(r"[@<`]|(?i:M(?=EDIA:))|\](?=\()|\[(?=\[[a-z]+_\w+\]\])")


def defused(text: str) -> str:
    """Reads the same to a person."""
    return _ACTIVE.sub(rf"\g<0>{_INVISIBLE_SPACE}", text)


def defused_json(text: str) -> str:
    """Parses to the same value."""
    return _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_code(text: str) -> str:
    """For a chat that reads Markdown. The text must be defused."""
    return f"```\n{text}\n```"


def redacted(home: Home, text: str) -> str:
    """Without the keys and addresses that the home holds. A worker may have printed one."""
    for name, url in saved_urls(home).items():
        text = text.replace(url, f"[{name}]")
    for name in home.roster.names():
        with suppress(TriagoError, HomeFileError):
            text = without_secrets(text, dotenv_in(home.roster.folder(name)))
        with suppress(TriagoError, HomeFileError):
            for file in config.load(replace(home, profile=name)).files:
                for model in (file.model, *map(file.slot, config.SLOTS)):
                    text = without_secrets(text, {"api_key": model.api_key})
    return without_secrets(text, home.environ)
