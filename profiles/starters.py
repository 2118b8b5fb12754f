"""The roster that a new home starts with."""

import json
import shutil
import tempfile
from pathlib import Path

from profiles.profile import DEFAULT, Profile, digest

STARTERS = {
    "backend": "Builds server code: APIs, endpoints, databases, background jobs and integrations.",
    "frontend": "Builds the user interface: screens, buttons, forms, styling and accessibility.",
    "researcher": "Investigates questions: finds sources, compares options and reports findings.",
    "reviewer": "Checks finished work: reviews code, writes and runs tests, audits security.",
    "writer": "Writes for people: documentation, help pages, release notes and announcements.",
}
_DEFAULT_DESCRIPTION = "Takes only what no other profile covers."
_STAGING = ".starters-"


def is_new(root: Path) -> bool:
    return not root.exists() or all(entry.name.startswith(_STAGING) for entry in root.iterdir())


def seed(root: Path) -> None:
    """Create the starter profiles in a new home. They appear in one rename, so another process sees all or none."""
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
        _write(root, DEFAULT, _DEFAULT_DESCRIPTION)


def is_starter(profile: Profile) -> bool:
    return profile.description == (STARTERS | {DEFAULT: _DEFAULT_DESCRIPTION}).get(profile.name)


def add_missing(root: Path) -> list[str]:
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
