"""One board's tables behind one connection. A Store belongs to one thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from orchestrator.store.calls import Calls
from orchestrator.store.comments import Comments
from orchestrator.store.database import Database
from orchestrator.store.events import Events
from orchestrator.store.leases import Leases
from orchestrator.store.links import Links
from orchestrator.store.migrate import prepare_for_reading, prepare_for_writing
from orchestrator.store.parts import Parts
from orchestrator.store.plans import Plans
from orchestrator.store.runs import Runs
from orchestrator.store.tasks import Tasks


class Store:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.now = db.now
        self.transaction = db.transaction
        self.snapshot = db.snapshot
        self.calls = Calls(db)
        self.comments = Comments(db)
        self.events = Events(db)
        self.leases = Leases(db)
        self.links = Links(db)
        self.parts = Parts(db)
        self.plans = Plans(db)
        self.runs = Runs(db)
        self.tasks = Tasks(db)

    def check_integrity(self) -> None:
        if (verdict := self._db.value("PRAGMA integrity_check(1)")) != "ok":
            raise self._db.damaged(" ".join(verdict.split()))


@contextmanager
def writing(path: Path | None, clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """Open a board, creating it if need be. With no path it lives in memory."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Database(path, clock)) as db:
        prepare_for_writing(db)
        yield Store(db)


@contextmanager
def reading(path: Path, clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """One consistent view of a board. A board that does not exist yet reads as empty."""
    with closing(Database(path if path.exists() else None, clock)) as db:
        prepare_for_reading(db)
        with db.snapshot():
            yield Store(db)
