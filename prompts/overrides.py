"""Where to look for a user's own versions of the templates.

Every command sets this, so the module must stay quick to import.
"""

from pathlib import Path

BUILT_IN = Path(__file__).parent / "templates"

_search_path = [BUILT_IN]


class HomeFileError(Exception):
    """A file that the user keeps in the home cannot be used. The text says why."""


def use(folder: Path) -> None:
    """Prefer the templates in this folder. The setting is global, because a process serves only one home."""
    _search_path[:] = [folder, BUILT_IN]


def search_path() -> tuple[Path, ...]:
    return tuple(_search_path)
