"""The profiles in a home: reading and changing them, and reading each one's model, instructions and skills."""

import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from profiles import yaml_file
from profiles.profile import DEFAULT, NAME, RESERVED, Profile, ProfileError, digest

_YES, _NO = {"true", "yes", "on", "y", "1"}, {"false", "no", "off", "n", "0"}

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# A server reads every profile for each request, and parsing is most of that. The result must not be changed.
_parsed = lru_cache(maxsize=1024)(yaml_file.parse)


@dataclass(frozen=True)
class Roster:
    root: Path

    def folder(self, name: str) -> Path:
        return self.root if name == DEFAULT else self.root / "profiles" / name

    def names(self) -> list[str]:
        found = {folder.name for folder in (self.root / "profiles").glob("*") if folder.is_dir()}
        return [DEFAULT, *sorted(name for name in found - {DEFAULT} if NAME.fullmatch(name))]

    def all(self) -> list[Profile]:
        return [self._read(name) for name in self.names()]

    def find(self, written: str) -> str | None:
        """The name of the profile that was meant, whatever its letter case."""
        name = written.strip().lower()
        return name if name == DEFAULT or (NAME.fullmatch(name) and self.folder(name).is_dir()) else None

    def get(self, written: str) -> Profile:
        name = self.find(written)
        if name is None:
            raise ProfileError(f"There is no profile '{written}'. There are: {', '.join(self.names())}.")
        return self._read(name)

    def create(self, written: str, description: str = "") -> Profile:
        name = valid_name(written)
        try:
            self.folder(name).mkdir(mode=0o700, parents=True)
        except FileExistsError:
            # An unedited starter profile is only a suggestion, so the user's new profile replaces it.
            if not (yaml_file.read(self._file(name)).get("starter") and self._read(name).description_auto):
                raise ProfileError(f"Profile '{name}' already exists.") from None
        return self.set_description(name, description)

    def set_description(self, name: str, text: str, *, auto: bool = False, over: Profile | None = None) -> Profile:
        """Set a description. If `over` is given, refuse when the description has changed since `over` was read."""
        name = self.get(name).name
        with yaml_file.edit(self._file(name)) as data:
            if over is not None and self._read(name).description != over.description:
                raise ProfileError(f"The description of '{name}' was edited meanwhile, and the edit was kept.")
            data["description"] = yaml_file.scalar(text.strip())
            data["description_auto"] = auto
            data.pop("description_digest", None)
            if auto:
                data["description_digest"] = digest(text.strip())
            data.pop("starter", None)
        return self._read(name)

    def update(self, name: str, **fields: str | bool | Sequence[str]) -> Profile:
        """Set fields of profile.yaml. An empty text or list removes its field."""
        name = self.get(name).name
        with yaml_file.edit(self._file(name)) as data:
            for field, value in fields.items():
                if value in ("", []):
                    data.pop(field, None)
                else:
                    data[field] = yaml_file.scalar(value) if isinstance(value, str) else value
            if fields.keys() & {"routable", "sandbox"} or fields.get("command") or fields.get("env_passthrough"):
                data.pop("starter", None)
        return self._read(name)

    def delete(self, written: str) -> Path:
        """Move a profile out of the roster, and return its new folder.

        It is kept because it may hold an agent's memory.
        """
        name = self.get(written).name
        if name == DEFAULT:
            raise ProfileError("The default profile is the home itself and cannot be deleted.")
        trash = self.root / "triago" / "deleted-profiles"
        trash.mkdir(mode=0o700, parents=True, exist_ok=True)
        moved = self.folder(name).rename(trash / f"{name}-{time.time_ns()}")
        if yaml_file.read_text(self.root / "active_profile").strip() == name:
            (self.root / "active_profile").unlink()
        return moved

    def _file(self, name: str) -> Path:
        return self.folder(name) / "profile.yaml"

    def _read(self, name: str) -> Profile:
        text = None
        try:
            text = yaml_file.read_text(self._file(name))
            data = _parsed(text, self._file(name))
        except ProfileError as error:
            # If the broken file mentions `routable`, assume it is false. A typo must not send work to a barred profile.
            return Profile(name, routable=text is not None and "routable" not in text, problem=str(error))
        passthrough: tuple[str, ...] = ()
        problem = ""
        try:
            passthrough = variable_names(data.get("env_passthrough"))
        except ProfileError as error:
            problem = f"{self._file(name)}: {error}"
        if (sandbox := str(data.get("sandbox")).lower()) not in {"none", *_YES, *_NO}:
            problem = f"{self._file(name)}: sandbox must be true or false."
        description = str(data.get("description") or "").strip()
        # A person who edits the description by hand leaves `description_auto` set, so the digest decides.
        unedited = data.get("description_digest") in (None, digest(description))
        return Profile(
            name,
            description=description,
            description_auto=unedited and str(data.get("description_auto") or False).lower() not in _NO,
            routable=str(data.get("routable", True)).lower() not in _NO,
            agent=_agent(str(data.get("agent") or "")),
            command=_command_line(data.get("command")),
            agent_args=_command_line(data.get("agent_args")),
            env_passthrough=passthrough,
            sandbox=None if sandbox == "none" else sandbox not in _NO,
            problem=problem,
        )


def _agent(written: str) -> str:
    """A command may follow the name, as in `acp:COMMAND`. It keeps its letter case."""
    name, colon, command = written.strip().partition(":")
    return name.lower() + colon + command


def _command_line(value: object) -> str:
    return shlex.join(map(str, value)) if isinstance(value, list) else str(value or "").strip()


def variable_names(written: object) -> tuple[str, ...]:
    """The names in `env_passthrough`: a list, or a text in which commas or spaces separate them."""
    entries = written if isinstance(written, list) else [written]
    names = [name for entry in entries if entry is not None for name in str(entry).replace(",", " ").split()]
    # The faulty entry is not quoted, because it may be a secret's value.
    if isinstance(written, bool) or not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in names):
        raise ProfileError(
            "env_passthrough takes whole names of variables, such as NPM_TOKEN. A value belongs in the profile's .env."
        )
    return tuple(dict.fromkeys(names))


def valid_name(written: str) -> str:
    name = written.strip().lower()
    if not NAME.fullmatch(name):
        raise ProfileError(
            f"'{written}' cannot name a profile. Use up to 64 letters, digits, - and _, "
            "starting with a letter or digit."
        )
    if name in RESERVED:
        raise ProfileError(f"The name '{name}' is reserved.")
    return name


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
    # Skills are often symbolic links, and a link may form a loop.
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
