"""What a profile's folder says about its agent: model, instructions and skills."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from profiles import yaml_file
from profiles.profile import ProfileError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str = ""


def model_of(folder: Path) -> tuple[str, str]:
    """The provider and model in the profile's own config. Either may be empty."""
    model = yaml_file.read(folder / "config.yaml").get("model") or ""
    if isinstance(model, dict):
        return str(model.get("provider") or ""), str(model.get("default") or model.get("model") or "")
    return "", str(model)


def soul_of(folder: Path) -> str:
    return yaml_file.read_text(folder / "SOUL.md").strip()


def skills_of(folder: Path) -> list[Skill]:
    return [_skill(path) for path in _skill_files(folder / "skills")]


def _skill_files(top: Path) -> Iterator[Path]:
    seen = set()
    # Skills are often linked in from elsewhere, and a link may lead back up.
    for name, folders, files in os.walk(top, followlinks=True):
        real = Path(name).resolve()
        if real in seen or "SKILL.md" in files:
            folders.clear()
        if real not in seen and "SKILL.md" in files:
            yield Path(name, "SKILL.md")
        seen.add(real)
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))


def _skill(path: Path) -> Skill:
    try:
        match = _FRONT_MATTER.match(yaml_file.read_text(path))
    except ProfileError:
        match = None
    header = match[1] if match else ""
    try:
        fields = yaml_file.parse(header, path)
    except ProfileError:
        # `description: Use when: ...` is not YAML, but skills are often written that way.
        fields = dict(re.findall(r"^(name|description):[ \t]*(.*)$", header, re.MULTILINE))
    return Skill(str(fields.get("name") or path.parent.name), " ".join(str(fields.get("description") or "").split()))
