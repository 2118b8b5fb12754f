"""Finding a board in a home, locating its files, and opening it to read or write."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from orchestrator.domain.problem import InvalidInput, Remedy
from orchestrator.domain.records import frozen
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.limits import check_text
from orchestrator.store import backend_of
from orchestrator.store.store import Backend, BoardStorage, Store, Watch

# The hook that runs before each commit, with the ids of the tasks that changed. It lies in a higher layer, and is named
# here so that no process can write without it.
_HOOK_MODULE, _HOOK = "orchestrator.hermes.hiding", "update_hidden"


@frozen
class Board:
    """Where a board is. Nothing is opened until `read` or `write` is called."""

    home: Home
    slug: str
    path: Path
    # Set by `kept_open`.
    _store: Store | None = field(default=None, compare=False, repr=False)

    @classmethod
    def locate(cls, home: Home, slug: str | None = None) -> "Board":
        """The board that a command acts on. A worker can act only on the board of its own task."""
        is_worker = home.environ.get("HERMES_KANBAN_TASK")
        if is_worker and slug and slug.strip().lower() != home.current_board:
            raise InvalidInput(f"A worker can use only its own board, {home.current_board}. Leave out --board.")
        if pinned := home.environ.get("HERMES_KANBAN_DB"):
            slug = home.current_board if home.current_board in home.board_slugs() else DEFAULT_BOARD
            return cls(home, slug, Path(pinned).expanduser().absolute())
        if not slug and (own := home.project_board) and own not in backend_of(home).board_slugs():
            raise InvalidInput(
                f"This repository's board, {own}, is gone.", Remedy("project", purpose="To make it again")
            )
        return cls.named(home, slug or home.current_board)

    @classmethod
    def named(cls, home: Home, written: str) -> "Board":
        slug = written.strip().lower()
        if slug != DEFAULT_BOARD and slug not in backend_of(home).board_slugs():
            raise InvalidInput(
                f"There is no board '{slug}'.", Remedy("boards list", purpose="To see them"), code="unknown_board"
            )
        return cls(home, slug, home.board_file(slug))

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.home)

    @cached_property
    def storage(self) -> BoardStorage:
        return self.backend.storage(self.slug, self.path)

    def exists(self) -> bool:
        return self.storage.exists()

    @property
    def workspaces(self) -> Path:
        chosen = self.home.environ.get("HERMES_KANBAN_WORKSPACES_ROOT")
        return Path(chosen).expanduser().absolute() if chosen else self.home.board_folder(self.slug) / "workspaces"

    @property
    def checked_workspaces(self) -> Path:
        """The parent of the scratch folders of Hermes workers whose tasks have a check.

        Hermes deletes a scratch folder in `workspaces` as it completes the task, before a check could run there.
        """
        return self.home.board_folder(self.slug) / "checked-workspaces"

    @property
    def tick_lock(self) -> Path:
        """The lock that is held during a tick. Hermes's dispatcher takes the same lock."""
        return Path(f"{self.path}.dispatch.lock")

    def log(self, task_id: str) -> Path:
        return self.home.board_folder(self.slug) / "logs" / f"{folder_name(task_id)}.log"

    def open_log(self, task_id: str) -> IO[bytes] | None:
        """A task's log, from wherever the board keeps it. None if no worker has run."""
        return self.storage.open_log(task_id, self.log(task_id))

    def run_folder(self, task_id: str, run_id: int) -> Path:
        """The folder that holds a run's brief and exit status while its worker lives."""
        return self.home.board_folder(self.slug) / "runs" / f"{folder_name(task_id)}-{run_id}"

    def brief_file(self, task_id: str, run_id: int) -> Path:
        """A run's brief. Its path is the value of TRIAGO_BRIEF, by which the run's processes are recognised."""
        return self.run_folder(task_id, run_id) / "brief.md"

    @property
    def house_rule_files(self) -> list[Path]:
        return [folder / "HOUSE_RULES.md" for folder in (self.home.root, self.home.board_folder(self.slug))]

    def house_rules(self) -> str:
        """The home's rules, then this board's."""
        from profiles.yaml_file import read_text

        texts = list(map(read_text, self.house_rule_files))
        # The dashboard saves a board's rules through the backend. With SQLite that is the file just read, and the
        # repeated text is dropped below.
        texts.append(self.backend.read_text(self.house_rule_files[-1]))
        for text in texts:
            check_text("HOUSE_RULES.md", text)
        return "\n\n".join(dict.fromkeys(filter(None, map(str.strip, texts))))

    def read(self) -> AbstractContextManager[Store]:
        return nullcontext(self._store) if self._store else self.storage.reading()

    def with_task(self, task_id: str) -> "Board":
        """This board, if it has the task. Call it before `write`, so that a mistyped id does not create a board."""
        with self.read() as store:
            store.tasks.get(task_id)
        return self

    def watch(self) -> Watch:
        return self.storage.watch()

    @contextmanager
    def write(self, clock: Callable[[], float] = time.time) -> Iterator[Store]:
        if self._store:
            yield self._store
            return
        if not self.path.exists() and not self.home.environ.get("HERMES_KANBAN_TASK"):
            self.home.ensure()
        hook = getattr(import_module(_HOOK_MODULE), _HOOK)
        with self.storage.writing(clock) as store:
            store.before_commit(lambda task_ids: hook(self, store, task_ids))
            yield store

    @contextmanager
    def kept_open(self) -> Iterator["Board"]:
        """The same board on one connection, for many operations in a row from one thread."""
        with self.write() as store:
            yield replace(self, _store=store)


def all_boards(home: Home) -> list[Board]:
    return [Board(home, slug, home.board_file(slug)) for slug in backend_of(home).board_slugs()]


def board_details(board: Board) -> dict[str, Any]:
    """The content of the board's board.json, in Hermes's shape and with defaults filled in."""
    blank = {"name": board.slug, "description": "", "icon": "", "color": "", "default_workdir": None}
    content = board.backend.read(path := details_file(board))
    try:
        stored = {} if content is None else dict(json.loads(content))
    except (ValueError, TypeError):
        raise InvalidInput(f"{path} is not a JSON object. Fix it by hand, or delete it.") from None
    return {"slug": board.slug} | blank | {"created_at": None, "archived": False} | stored | {"slug": board.slug}


def details_file(board: Board) -> Path:
    return board.home.board_folder(DEFAULT_BOARD) / "boards" / board.slug / "board.json"


def own_rules(board: Board) -> str:
    """The board's house rules, without the home's."""
    return board.backend.read_text(board.house_rule_files[-1])


def folder_name(task_id: str) -> str:
    """A task's id, made safe as a file name. Another program may have given a task an id such as `../x`."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: f"%{ord(match[0]):x}", task_id)[:200] or "%"
