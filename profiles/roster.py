"""The profiles in a home: reading, creating, changing and removing them."""

import time
from dataclasses import dataclass
from pathlib import Path

from profiles import yaml_file
from profiles.profile import DEFAULT, NAME, RESERVED, Profile, ProfileError

_NO = {"false", "no", "off", "n", "0"}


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
            raise ProfileError(f"There is no profile '{written}'. `triago profile list` shows them.")
        return self._read(name)

    def create(self, written: str, description: str = "", *, routable: bool = True) -> Profile:
        name = valid_name(written)
        try:
            self.folder(name).mkdir(mode=0o700, parents=True)
        except FileExistsError:
            # An untouched starter is only a suggestion, so it gives way to the user's own.
            if not yaml_file.read(self._file(name)).get("starter"):
                raise ProfileError(f"Profile '{name}' already exists.") from None
        self.set_description(name, description)
        return self._read(name) if routable else self.set_routable(name, False)

    def set_description(self, name: str, text: str, *, auto: bool = False, over: Profile | None = None) -> Profile:
        """With `over`, write only if the description is still the one read then."""
        name = self.get(name).name
        with yaml_file.edit(self._file(name)) as data:
            if over is not None and self._read(name).description != over.description:
                raise ProfileError(f"The description of '{name}' was edited meanwhile, and the edit was kept.")
            data["description"] = yaml_file.scalar(text.strip())
            data["description_auto"] = auto
            data.pop("starter", None)
        return self._read(name)

    def set_routable(self, name: str, routable: bool) -> Profile:
        name = self.get(name).name
        with yaml_file.edit(self._file(name)) as data:
            data["routable"] = routable
            data.pop("starter", None)
        return self._read(name)

    def delete(self, written: str) -> Path:
        """Move a profile out of the roster and return its new place: it may hold an agent's memory."""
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
            data = yaml_file.parse(text, self._file(name))
        except ProfileError as error:
            # A typo elsewhere in the file must not open a barred profile to routing.
            return Profile(name, routable=text is not None and "routable" not in text, problem=str(error))
        return Profile(
            name,
            description=str(data.get("description") or "").strip(),
            description_auto=str(data.get("description_auto") or False).lower() not in _NO,
            routable=str(data.get("routable", True)).lower() not in _NO,
        )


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
