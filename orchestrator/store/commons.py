"""What all of a home's boards and dispatchers have in common: the list of boards, a few small files, and locks.

Each goes by its path in the home. With a PostgreSQL server they are kept there instead, for every host.
"""

from contextlib import AbstractContextManager
from pathlib import Path

from orchestrator import locks
from orchestrator.domain import Station
from orchestrator.home import Home
from orchestrator.store.place import Server


class Commons:
    def __init__(self, home: Home) -> None:
        self._home = home

    def board_slugs(self) -> list[str]:
        return self._home.board_slugs()

    def stations(self) -> list[Station]:
        return []

    def read(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: Path, text: str) -> None:
        from profiles.yaml_file import replace_text

        path.parent.mkdir(parents=True, exist_ok=True)
        replace_text(path.resolve(), text)

    def locked(self, path: Path, *, wait: float, shared: bool = False) -> AbstractContextManager[bool]:
        return locks.locked(path, wait=wait, shared=shared)

    def is_taken(self, path: Path) -> bool:
        return locks.is_held(path, by_sharers=True)


def commons(home: Home) -> Commons:
    if (server := Server.of(home)) is None:
        return Commons(home)
    from orchestrator.store.postgres.commons import SharedCommons

    return SharedCommons(home, server)
