"""A board in a home, not yet opened."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.home import Home
from orchestrator.store.store import Store, reading, writing


@dataclass(frozen=True)
class Board:
    home: Home
    path: Path

    @classmethod
    def locate(cls, home: Home, slug: str | None = None) -> "Board":
        return cls(home, home.board_file(slug))

    def read(self) -> AbstractContextManager[Store]:
        return reading(self.path)

    def write(self) -> AbstractContextManager[Store]:
        if not self.path.exists():
            self.home.ensure()
        return writing(self.path)
