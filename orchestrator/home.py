"""Where a Hermes home keeps its files."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import InvalidInput
from profiles.profile import DEFAULT, NAME

if TYPE_CHECKING:
    from profiles.roster import Roster

DEFAULT_BOARD = "default"
_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Home:
    root: Path
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Set when HERMES_HOME points at one profile's folder.
    profile: str | None = None

    @classmethod
    def locate(cls, environ: Mapping[str, str] = os.environ) -> "Home":
        path = Path(environ.get("HERMES_HOME", "").strip() or "~/.hermes").expanduser().absolute()
        if path.parent.name == "profiles":
            return cls(path.parent.parent, environ, path.name)
        return cls(path, environ)

    @property
    def roster(self) -> "Roster":
        from profiles.roster import Roster

        return Roster(self.root)

    @property
    def active_profile(self) -> str:
        name = self.profile or _first_line(self.root / "active_profile")
        return name if NAME.fullmatch(name) and (self.root / "profiles" / name).is_dir() else DEFAULT

    @property
    def setting_folders(self) -> list[Path]:
        """Where config.yaml and .env are looked for, first match winning."""
        active = self.active_profile
        return [self.root] if active == DEFAULT else [self.root / "profiles" / active, self.root]

    def ensure(self) -> None:
        """Called before the first write. Only a home that does not exist yet gains profiles."""
        from profiles import starters

        if starters.is_new(self.root):
            starters.seed(self.root)

    def board_file(self, board: str | None = None) -> Path:
        if pinned := self.environ.get("HERMES_KANBAN_DB"):
            return Path(pinned).expanduser().absolute()
        top = Path(self.environ.get("HERMES_KANBAN_HOME") or self.root).expanduser().absolute()
        slug = board or self.environ.get("HERMES_KANBAN_BOARD") or _first_line(top / "kanban" / "current")
        slug = slug.strip().lower() or DEFAULT_BOARD
        if slug == DEFAULT_BOARD:
            return top / "kanban.db"
        folder = top / "kanban" / "boards" / slug
        if not _SLUG.fullmatch(slug) or not folder.is_dir():
            raise InvalidInput(f"There is no board '{slug}'. `--board default` uses the default one.")
        return folder / "kanban.db"


def _first_line(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip().partition("\n")[0]
    except (FileNotFoundError, NotADirectoryError):
        return ""
