"""What SQLite and PostgreSQL each provide: a home's boards, and the files and locks that its dispatchers share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from orchestrator.domain.run import Runner
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.store.postgres.backend import RunnerRegistry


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

    @abstractmethod
    def password(self) -> str:
        """The database's password, if it has one, for masking in a process's output."""

    @abstractmethod
    def runners(self) -> list[Runner]:
        """The `triago worker` processes on all hosts."""

    @abstractmethod
    def check_runners(self) -> list[Runner]:
        """Like `runners`, but first record which have fallen silent, and forget those that are long gone."""

    @abstractmethod
    def runner_registry(self) -> "RunnerRegistry":
        """Raises ConfigError if the boards do not span hosts."""


class Watch(Protocol):
    """Tells cheaply whether anyone has written to a board."""

    def version(self) -> tuple[int | None, int]:
        """Changes at each commit, and when the board's file appears or is replaced."""

    def close(self) -> None: ...


@dataclass(frozen=True)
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

    @abstractmethod
    def delete_logs(self, store: Store, files: Sequence[Path], before: int) -> int:
        """Delete these files, and any stored logs of closed tasks older than `before`. Returns how many logs went."""

    @abstractmethod
    def back_up(self, target: Path) -> int:
        """Make a checked copy of the board while it is in use. Returns the number of tasks."""

    @abstractmethod
    def copy_from(self, path: Path, before: Callable[[Store], None], after: Callable[[Store], None]) -> Copied:
        """Fill this board from a SQLite file, all or nothing.

        `before` is given the file's board once it is locked, and `after` the verified copy before it is committed.
        """
