"""One agent profile, as routing sees it, and the profiles that a new home starts with."""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from prompts.overrides import HomeFileError

DEFAULT = "default"
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
# Hermes's reserved names, and `none`, which `assign` reads as "nobody".
RESERVED = frozenset({"hermes", DEFAULT, "test", "tmp", "root", "sudo", "none"})


class ProfileError(HomeFileError):
    """A profile or one of the home's YAML files cannot be used. The text says why."""


@dataclass(frozen=True)
class Profile:
    name: str
    # What work the profile should get. The planner routes by it.
    description: str = ""
    # True if you did not write the description.
    description_auto: bool = False
    # False keeps the planner from choosing the profile.
    routable: bool = True
    # The agent that does its tasks. With neither this nor `command`, Hermes does them.
    agent: str = ""
    # Any command that does its tasks, in place of an agent. It is split into words, and no shell reads it.
    command: str = ""
    # More arguments for the agent.
    agent_args: str = ""
    # The dispatcher's variables that its workers and checks get even if they are secret.
    env_passthrough: tuple[str, ...] = ()
    # Whether its workers are sandboxed. By default all are, except Hermes and a `command`.
    sandbox: bool | None = None
    # Why profile.yaml could not be read, if it could not.
    problem: str = ""


def digest(description: str) -> str:
    """A checksum stored beside an automatic description, which shows whether a person has edited it since."""
    return f"crc-{zlib.crc32(description.encode()):08x}"


STARTERS = {
    "backend": "Builds server code: APIs, endpoints, databases, background jobs and integrations.",
    "frontend": "Builds the user interface: screens, buttons, forms, styling and accessibility.",
    "researcher": "Investigates questions: finds sources, compares options and reports findings.",
    "reviewer": "Checks finished work: reviews code, writes and runs tests, audits security.",
    "writer": "Writes for people: documentation, help pages, release notes and announcements.",
}
_DEFAULT_DESCRIPTION = "Takes only what no other profile covers."
_STAGING = ".starters-"


def is_new_home(root: Path) -> bool:
    return not root.exists() or all(entry.name.startswith(_STAGING) for entry in root.iterdir())


def seed_starters(root: Path) -> None:
    """Create the starter profiles in a new home. They appear in one rename, so another process sees all or none."""
    import shutil
    import tempfile

    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(dir=root, prefix=_STAGING))
    _add(staging)
    try:
        staging.rename(root / "profiles")
    except OSError:
        shutil.rmtree(staging)
        if not (root / "profiles").is_dir():
            raise
    else:
        make_default_a_starter(root)


def make_default_a_starter(root: Path) -> None:
    _write(root, DEFAULT, _DEFAULT_DESCRIPTION)


def is_starter(profile: Profile) -> bool:
    return profile.description == (STARTERS | {DEFAULT: _DEFAULT_DESCRIPTION}).get(profile.name)


def add_missing_starters(root: Path) -> list[str]:
    """Add the starters that an existing home lacks, and return their names."""
    return _add(root / "profiles")


def _add(folder: Path) -> list[str]:
    missing = [name for name in STARTERS if not (folder / name).exists()]
    for name in missing:
        (folder / name).mkdir(mode=0o700, parents=True)
        _write(folder / name, name, STARTERS[name])
    return missing


def _write(folder: Path, name: str, description: str) -> None:
    # Marked as automatic, so that `describe --auto` may improve on it.
    lines = [
        f"description: {json.dumps(description)}",
        "description_auto: true",
        f"description_digest: {digest(description)}",
    ]
    if name != DEFAULT:
        lines.append("starter: true")
    (folder / "profile.yaml").write_text("\n".join(lines) + "\n", encoding="utf-8")
