"""Where a user's own versions of the templates are. It imports nothing, so that any command can set it."""

from pathlib import Path

BUILT_IN = Path(__file__).parent / "templates"

_search_path = [BUILT_IN]


class HomeFileError(Exception):
    """A file that the user keeps in the home cannot be used. The text says why."""


def use(folder: Path) -> None:
    """Called once by each front door, since a process serves one home."""
    _search_path[:] = [folder, BUILT_IN]


def search_path() -> tuple[Path, ...]:
    return tuple(_search_path)
