"""Where a Hermes home keeps its files."""

import io
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.domain.problem import ConfigError, Remedy
from orchestrator.domain.records import frozen
from profiles.profile import DEFAULT, NAME, is_new_home, seed_starters

if TYPE_CHECKING:
    from profiles.roster import Roster

# The command that starts one of Triago's modules in a child process. -P keeps the current folder off the import path,
# because a user's repository may have a prompts.py that would shadow Triago's package.
PYTHON = (sys.executable, "-P", "-m")
DEFAULT_BOARD = "default"
# In the .git of a task's own repository: the path of the repository that it borrows from.
LENDER_FILE = "triago-lender"
SANDBOX_SWITCH = "TRIAGO_SANDBOX"
DATABASE_URL, DATABASE_URL_FILE = "TRIAGO_DATABASE_URL", "TRIAGO_DATABASE_URL_FILE"


@frozen
class Home:
    root: Path
    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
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

    @cached_property
    def database_url(self) -> str:
        """The URL of the PostgreSQL server that has the boards, or "" for SQLite. The URL may hold a password."""
        if self.environ.get("HERMES_KANBAN_DB"):
            return ""
        given: Mapping[str, str | None] = self.environ
        is_unset = DATABASE_URL not in given and not given.get(DATABASE_URL_FILE)
        if is_unset and DATABASE_URL in (text := _text(self.root / ".env")):
            from dotenv import dotenv_values

            given = dotenv_values(stream=io.StringIO(text), interpolate=False)
        if named := given.get(DATABASE_URL_FILE):
            if not (url := _first_line(Path(named).expanduser())):
                raise ConfigError(f"{DATABASE_URL_FILE} names {named}, which is empty or missing.")
            return url
        return (given.get(DATABASE_URL) or "").strip()

    @property
    def host(self) -> str:
        return self.environ.get("TRIAGO_HOST", "").strip() or os.uname().nodename

    @property
    def active_profile(self) -> str:
        name = self.profile or _first_line(self.root / "active_profile")
        return name if NAME.fullmatch(name) and (self.root / "profiles" / name).is_dir() else DEFAULT

    @property
    def setting_folders(self) -> list[Path]:
        """The folders in which to look for config.yaml and .env, in order of precedence."""
        active = self.active_profile
        return [self.root] if active == DEFAULT else [self.root / "profiles" / active, self.root]

    def ensure(self) -> None:
        """Creates the home, with the starter profiles, if it is new. Call this before the first write."""
        if is_new_home(self.root):
            seed_starters(self.root)

    @property
    def state_folder(self) -> Path:
        """The folder for files that only Triago uses."""
        return self.root / "triago"

    @property
    def prompt_overrides(self) -> Path:
        """The folder of the user's templates, which override the built-in ones."""
        return self.state_folder / "prompts"

    @property
    def daemon_lock(self) -> Path:
        """Held by every daemon that obeys a pause, and exits at a board format that it does not know."""
        return self.state_folder / "dispatcher.lock"

    @property
    def old_daemon_lock(self) -> Path:
        """Held by the daemons of the releases up to board format 7, and by no later one."""
        return self.state_folder / "daemon.lock"

    @property
    def runner_names(self) -> Path:
        """The folder in which each runner of this home, of any release, holds a lock that reserves its name."""
        return self.state_folder / "stations"

    @property
    def runner_lock(self) -> Path:
        """Always a file. Held by every runner that exits at a board format that it does not know."""
        return self.state_folder / "runner.lock"

    @property
    def server_lock(self) -> Path:
        """Always a file. It is held while a process of this home dispatches or runs tasks on PostgreSQL."""
        return self.state_folder / "server.lock"

    @property
    def spawn_lock(self) -> Path:
        """Held while a dispatcher counts the workers and starts more."""
        return self.state_folder / "spawn.lock"

    @property
    def gateway_lock(self) -> Path:
        """The dispatcher lock of Hermes's gateway. A gateway that finds it taken at start-up never dispatches."""
        return self.kanban_root / "kanban" / ".dispatcher.lock"

    @cached_property
    def traces_of_hermes(self) -> tuple[Path, ...]:
        """Paths that only Hermes creates. If one exists, Hermes has used this home."""
        return self.root / "sessions", self.kanban_root / "kanban.db.init.lock", self.gateway_lock

    @property
    def plugin_lock(self) -> Path:
        """Held by Triago's plugin while it is loaded in the gateway that holds `gateway_lock`."""
        return self.state_folder / "plugin.lock"

    @property
    def plugin_marker(self) -> Path:
        """A marker file. It exists while the plugin is attached and has been seen to work."""
        return self.state_folder / "plugin-works"

    @property
    def kanban_root(self) -> Path:
        return Path(self.environ.get("HERMES_KANBAN_HOME") or self.root).expanduser().absolute()

    @property
    def current_board(self) -> str:
        chosen = self.environ.get("HERMES_KANBAN_BOARD") or self.project_board
        return (chosen or _first_line(self.kanban_root / "kanban" / "current")).strip().lower() or DEFAULT_BOARD

    @property
    def names_a_board(self) -> bool:
        return bool(self.environ.get("HERMES_KANBAN_BOARD") or self.environ.get("HERMES_KANBAN_DB"))

    @property
    def project_board(self) -> str | None:
        """The slug of the board that the working directory chooses. None if the environment chooses one."""
        boards = {} if self.names_a_board else self.project_boards()
        return boards.get(str(repository_here())) if boards else None

    @property
    def project_list(self) -> Path:
        return self.state_folder / "projects.json"

    def project_boards(self) -> dict[str, str]:
        """The slug of each project on this host, by the path of its repository."""
        try:
            return {str(path): str(slug) for path, slug in json.loads(_text(self.project_list) or "{}").items()}
        except (ValueError, AttributeError):
            raise ConfigError(
                f"{self.project_list} is not a JSON object. Delete it.",
                Remedy("project", purpose="Then, in each repository"),
            ) from None

    def board_folder(self, slug: str) -> Path:
        """Holds the board's workspaces and logs."""
        return self.kanban_root / "kanban" if slug == DEFAULT_BOARD else self.kanban_root / "kanban" / "boards" / slug

    def board_file(self, slug: str) -> Path:
        return (self.kanban_root if slug == DEFAULT_BOARD else self.board_folder(slug)) / "kanban.db"

    def board_slugs(self) -> list[str]:
        """The slugs of the SQLite boards. The backend's `board_slugs` also covers PostgreSQL."""
        found = {folder.name for folder in (self.kanban_root / "kanban" / "boards").glob("*") if folder.is_dir()}
        return [DEFAULT_BOARD, *sorted(slug for slug in found - {DEFAULT_BOARD} if NAME.fullmatch(slug))]


def repository_here() -> Path | None:
    """The main checkout of the repository around the working directory, or the repository itself if it is bare.

    Every command asks this, so it reads git's files and starts no git.
    """
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    for folder in [here, *here.parents]:
        if os.path.isfile(link := folder / ".git"):  # noqa: PTH113
            own = folder / _first_line(link).removeprefix("gitdir: ")
            if not (relative := _first_line(own / "commondir")):
                return folder
            common = (own / relative).resolve()
            return common.parent if common.name == ".git" else common
        if os.path.isfile(link / "HEAD"):  # noqa: PTH113
            return lender_of(folder) or folder
    return None


def lender_of(folder: Path) -> Path | None:
    """If the folder is a task's own repository, the person's repository that it borrows from."""
    with suppress(OSError):
        return Path(os.fsdecode((folder / ".git" / LENDER_FILE).read_bytes()))
    return None


def _first_line(path: Path) -> str:
    return _text(path).strip().partition("\n")[0]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def real_path(named: Path | str) -> Path:
    """With `~` expanded and links followed. Unlike pathlib, this raises no error for an unknown ~user or a loop."""
    return Path(os.path.realpath(os.path.expanduser(named)))  # noqa: PTH111
