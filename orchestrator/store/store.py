"""What SQLite and PostgreSQL provide: a home's Backend, the BoardStorage of each board, and a Store once it is open."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from orchestrator.domain.records import frozen
from orchestrator.domain.run import Runner
from orchestrator.store.authors import Authorship
from orchestrator.store.database import Database
from orchestrator.store.editions import Editions
from orchestrator.store.events import Comments, Events
from orchestrator.store.graph import Links, Parts
from orchestrator.store.holds import EditWindows, HiddenTasks, Holds, RetryStates, Takeovers
from orchestrator.store.investigations import Investigations
from orchestrator.store.plans import Assessments, Calls, Leases, Plannings, Plans
from orchestrator.store.pulls import Pulls
from orchestrator.store.queries import Columns, Queue, Suspects
from orchestrator.store.runs import Checks, Deliveries, Logs, Progresses, Runs, Usage, Workers
from orchestrator.store.tables import Imports
from orchestrator.store.tasks import Cards, Descents, Tasks
from orchestrator.store.values import Malformed
from orchestrator.store.workspaces import Landings, Projects, Proofs, Tips, Workspaces

if TYPE_CHECKING:
    from orchestrator.store.jobs import Jobs
    from orchestrator.store.merge_queue import MergeQueue
    from orchestrator.store.postgres.backend import RunnerRegistry
    from orchestrator.store.search import Search
    from orchestrator.store.sources import Sources
    from orchestrator.store.subscriptions import BoardSubscriptions, Outbox, Subscriptions


class Store:
    """One board's tables behind one connection. A Store belongs to one thread."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.clock = db.clock
        self.now = db.now
        self.outside_changes = db.outside_changes
        self.transaction = db.transaction
        self.snapshot = db.snapshot
        self.deliver = db.enqueue
        self.assessments = Assessments(db)
        self.authors = Authorship(db)
        self.calls = Calls(db)
        self.cards = Cards(db)
        self.descents = Descents(db)
        self.columns = Columns(db)
        self.comments = Comments(db)
        self.deliveries = Deliveries(db)
        self.editions = Editions(db)
        self.events = Events(db)
        self.investigations = Investigations(db)
        self.landings = Landings(db)
        self.leases = Leases(db)
        self.links = Links(db)
        self.logs = Logs(db)
        self.malformed = Malformed(db)
        self.parts = Parts(db)
        self.planning = Plannings(db)
        self.plans = Plans(db)
        self.progress = Progresses(db)
        self.project = Projects(db)
        self.proofs = Proofs(db)
        self.pulls = Pulls(db)
        self.runs = Runs(db)
        self.takeovers = Takeovers(db)
        self.tasks = Tasks(db)
        self.tips = Tips(db)
        self.checks = Checks(db)
        self.imports = Imports(db)
        self.edit_windows = EditWindows(db)
        self.holds = Holds(db)
        self.queue = Queue(db)
        self.retry_states = RetryStates(db)
        self.hidden = HiddenTasks(db)
        self.suspects = Suspects(db)
        self.usage = Usage(db)
        self.workers = Workers(db)
        self.workspaces = Workspaces(db)

    @property
    def search(self) -> "Search":
        return self._db.search

    # Quick commands use none of these, so their modules are loaded when they are first needed.

    @cached_property
    def jobs(self) -> "Jobs":
        from orchestrator.store.jobs import Jobs

        return Jobs(self._db)

    @cached_property
    def merge_queue(self) -> "MergeQueue":
        from orchestrator.store.merge_queue import MergeQueue

        return MergeQueue(self._db)

    @cached_property
    def sources(self) -> "Sources":
        from orchestrator.store.sources import Sources

        return Sources(self._db)

    @cached_property
    def subscriptions(self) -> "Subscriptions":
        from orchestrator.store.subscriptions import Subscriptions

        return Subscriptions(self._db)

    @cached_property
    def board_subscriptions(self) -> "BoardSubscriptions":
        from orchestrator.store.subscriptions import BoardSubscriptions

        return BoardSubscriptions(self._db)

    @cached_property
    def outbox(self) -> "Outbox":
        from orchestrator.store.subscriptions import Outbox

        return Outbox(self._db)

    def before_commit(self, step: Callable[[set[str]], None]) -> None:
        """Have each transaction end with `step`, which is given the tasks that it changed."""
        self._db.before_commit = step

    def check_format(self) -> None:
        """Raises NewerFormat if the board has been upgraded since it was opened. Every transaction checks that too."""
        self._db.check_format()

    def check_integrity(self) -> None:
        self._db.check("integrity_check")


class Backend(ABC):
    """A home's boards, and the small files and locks that all its dispatchers share.

    A file or a lock is named by its path in the home. PostgreSQL keeps it on the server, where every host sees it.
    """

    # This host's name as workspaces record it. None if the boards are on one host only.
    host: str | None
    # Whether Hermes can open the boards, which it can only if they are files.
    hermes_can_open: bool

    @property
    def spans_hosts(self) -> bool:
        """Whether runners start the tasks, on any host, instead of the dispatcher on this one."""
        return self.host is not None

    @abstractmethod
    def board_slugs(self) -> list[str]: ...

    @abstractmethod
    def storage(self, slug: str, path: Path) -> "BoardStorage":
        """Where one board is kept. `path` is the file that it has on SQLite."""

    @abstractmethod
    def read(self, path: Path) -> bytes | None: ...

    @abstractmethod
    def read_text(self, path: Path) -> str:
        """A missing file is empty."""

    @abstractmethod
    def write(self, path: Path, text: str) -> None: ...

    @abstractmethod
    def locked(self, path: Path, *, wait: float, shared: bool = False) -> AbstractContextManager[bool]:
        """Hold a lock. Yields False if it was not free within `wait` seconds."""

    @abstractmethod
    def is_taken(self, path: Path) -> bool:
        """Whether anyone holds the lock, shared or not."""

    @abstractmethod
    def is_held_by(self, path: Path, pid: int) -> bool:
        """Whether this process of this host holds the lock. False if that cannot be shown."""

    @abstractmethod
    def describe_lock(self, path: Path) -> str:
        """What a person needs to find a lock's holders by hand."""

    def password(self) -> str:
        """The database's password, if it has one, for masking in a process's output."""
        return ""

    def runners(self) -> list[Runner]:
        """The `triago worker` processes on all hosts. Boards on one host have none."""
        return []

    def check_runners(self) -> list[Runner]:
        """Like `runners`, but first record which have fallen silent, and forget those that are long gone."""
        return []

    @abstractmethod
    def runner_registry(self) -> "RunnerRegistry":
        """Raises ConfigError if the boards do not span hosts."""


class Watch(Protocol):
    """Tells cheaply whether anyone has written to a board."""

    def version(self) -> tuple[int | None, int]:
        """Changes at each commit, and when the board's file appears or is replaced."""

    def close(self) -> None: ...


@frozen
class Copied:
    # The number of rows in each table.
    rows: dict[str, int]
    # Tables that another program added, which stay in the file.
    foreign_tables: list[str]


class BoardStorage(ABC):
    """Where one board is kept: a SQLite file, or a schema on a PostgreSQL server."""

    @abstractmethod
    def __str__(self) -> str:
        """Its address, to show to a person."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def identity(self) -> int | None:
        """A number that changes if the board is replaced, as by restoring a backup. None if there is no board."""

    @abstractmethod
    def writing(self, clock: Callable[[], float] = time.time) -> AbstractContextManager[Store]:
        """Open the board, creating or migrating it if need be."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Store]:
        """One consistent view of the board, which is left unchanged even if its format is old.

        A board that does not exist yet reads as empty.
        """

    @abstractmethod
    def rehearsing(self, clock: Callable[[], float] = time.time) -> AbstractContextManager[Store]:
        """Open the board for a dry run: changes can be made, and are dropped at the end."""

    @abstractmethod
    def watch(self) -> Watch: ...

    @abstractmethod
    def worker_variables(self) -> dict[str, str]:
        """The environment variables that lead a worker's own `triago` commands to this board."""

    @abstractmethod
    def open_log(self, task_id: str, file: Path) -> IO[bytes] | None:
        """A task's log, or None if no worker has run. `file` is where this host's workers write it."""

    def delete_logs(self, store: Store, files: Sequence[Path], before: int) -> int:
        """Delete these files, and any stored logs of closed tasks older than `before`. Returns how many logs went."""
        for file in files:
            file.unlink()
        return len(files)

    @abstractmethod
    def back_up(self, target: Path) -> int:
        """Make a checked copy of the board while it is in use. Returns the number of tasks."""

    @abstractmethod
    def copy_from(self, path: Path, before: Callable[[Store], None], after: Callable[[Store], None]) -> Copied:
        """Fill this board from a SQLite file, all or nothing.

        `before` is given the file's board once it is locked, and `after` the verified copy before it is committed.
        """
