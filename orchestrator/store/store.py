"""One board's tables behind one connection. A Store belongs to one thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from orchestrator.store.calls import Calls
from orchestrator.store.checks import Checks
from orchestrator.store.columns import Columns
from orchestrator.store.comments import Comments
from orchestrator.store.database import Database
from orchestrator.store.events import Events
from orchestrator.store.graces import Graces
from orchestrator.store.holds import Holds
from orchestrator.store.imports import Imports
from orchestrator.store.leases import Leases
from orchestrator.store.links import Links
from orchestrator.store.logs import Logs
from orchestrator.store.migrate import prepare_for_reading, prepare_for_writing
from orchestrator.store.parts import Parts
from orchestrator.store.place import Place, Schema
from orchestrator.store.plans import Plans
from orchestrator.store.queue import Queue
from orchestrator.store.runs import Runs
from orchestrator.store.setbacks import Setbacks
from orchestrator.store.shelf import Shelf
from orchestrator.store.sqlite import SqliteDatabase
from orchestrator.store.strays import open_clear_of_strays
from orchestrator.store.subscriptions import Outbox, Subscriptions
from orchestrator.store.tasks import Tasks
from orchestrator.store.workers import Workers
from orchestrator.store.workspaces import Workspaces


class Store:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.clock = db.clock
        self.now = db.now
        self.outside_changes = db.outside_changes
        self.transaction = db.transaction
        self.snapshot = db.snapshot
        self.calls = Calls(db)
        self.columns = Columns(db)
        self.comments = Comments(db)
        self.events = Events(db)
        self.leases = Leases(db)
        self.links = Links(db)
        self.logs = Logs(db)
        self.parts = Parts(db)
        self.plans = Plans(db)
        self.runs = Runs(db)
        self.tasks = Tasks(db)
        self.checks = Checks(db)
        self.imports = Imports(db)
        self.graces = Graces(db)
        self.holds = Holds(db)
        self.queue = Queue(db)
        self.setbacks = Setbacks(db)
        self.shelf = Shelf(db)
        self.subscriptions = Subscriptions(db)
        self.outbox = Outbox(db)
        self.workers = Workers(db)
        self.workspaces = Workspaces(db)

    def before_commit(self, step: Callable[[set[str]], None]) -> None:
        """Have each transaction end with `step`, which is given the tasks that it changed."""
        self._db.before_commit = step

    def deliver(self, station: str, run_id: int) -> None:
        """Put a run in a station's queue, inside the caller's transaction. Only a shared board has stations."""
        from orchestrator.store.postgres.deliveries import enqueue

        enqueue(self._db, station, run_id)

    def check_integrity(self) -> None:
        self._db.check("integrity_check")


@contextmanager
def writing(place: Place | None, clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """Open a board, creating it if need be. With no place it lives in memory."""
    if isinstance(place, Schema):
        from orchestrator.store.postgres.boards import open_board

        with closing(open_board(place, clock)) as shared:
            yield Store(shared)
        return
    if place:
        place.parent.mkdir(parents=True, exist_ok=True)
    with closing(open_clear_of_strays(place, clock)) as db:
        prepare_for_writing(db)
        yield Store(db)


@contextmanager
def reading(place: Place, clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """One consistent view of a board. A board that does not exist yet reads as empty."""
    there = place if place.exists() else None
    if isinstance(there, Schema):
        with writing(there, clock) as store, store.snapshot():
            yield store
        return
    with closing(SqliteDatabase(there, clock)) as db:
        prepare_for_reading(db)
        with db.snapshot():
            yield Store(db)


@contextmanager
def rehearsing(place: Place, clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """A board on which changes can be tried, and are then dropped."""
    there = place if place.exists() else None
    if isinstance(there, Schema):
        from orchestrator.store.postgres.boards import open_board

        with closing(open_board(there, clock)) as shared, shared.rehearsal():
            yield Store(shared)
        return
    with closing(SqliteDatabase(None, clock)) as copy:
        if there:
            with closing(SqliteDatabase(there, clock)) as original:
                prepare_for_reading(original)
                copy.copy_from(original)
        prepare_for_writing(copy)
        yield Store(copy)


def back_up(path: Path, target: Path) -> None:
    """Copy a live board as it is, through SQLite."""
    with closing(SqliteDatabase(path, time.time)) as original, closing(SqliteDatabase(target, time.time)) as copy:
        copy.copy_from(original)
