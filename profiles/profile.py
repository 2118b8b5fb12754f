"""One agent profile, as routing sees it."""

import re
import zlib
from dataclasses import dataclass

from prompts.overrides import HomeFileError

DEFAULT = "default"
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
# Hermes's reserved names, and `none`, which `assign` reads as "nobody".
RESERVED = frozenset({"hermes", DEFAULT, "test", "tmp", "root", "sudo", "none"})
AGENTS = ("hermes", "claude", "codex", "opencode", "model")


class ProfileError(HomeFileError):
    """A profile or one of the home's YAML files cannot be used. The text says why."""


@dataclass(frozen=True)
class Profile:
    name: str
    description: str = ""
    description_auto: bool = False
    routable: bool = True
    # How the profile's tasks are run: by one of AGENTS, or by a command line. If both are empty, Hermes runs them.
    agent: str = ""
    command: str = ""
    agent_args: str = ""
    # The dispatcher's variables that its workers and checks get even if they are secret.
    env_passthrough: tuple[str, ...] = ()
    # Why profile.yaml could not be read, if it could not.
    problem: str = ""


def digest(description: str) -> str:
    """A checksum stored beside an automatic description, which shows whether a person has edited it since."""
    return f"crc-{zlib.crc32(description.encode()):08x}"
