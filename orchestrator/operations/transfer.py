"""Moving tasks on and off a board: import, export, backup, and migration to PostgreSQL."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, Literal

from orchestrator.backlog.item import Options as Options
from orchestrator.backlog.item import Report as Report
from orchestrator.board.automation import own_pause, store_pause
from orchestrator.board.board import Board
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.operations.permissions import require_person
from orchestrator.store.store import Copied

# The formats that a refusal may ask for.
Reading = Literal["list", "stories", "table", "csv", "json"]


def import_tasks(
    board: Board, actor: Actor, file: IO[bytes] | Path, options: Options, name: str = "", format: str | None = None
) -> Report:
    """All or nothing. A path is a Backlog.md folder. `name` tells the format, and a tasks.md's feature."""
    from orchestrator.backlog.importing import import_file

    # An import can link existing tasks and restore checks, and either would get round a worker's limits.
    require_person(actor, "import")
    report = import_file(board, file, replace(options, author=actor.name, by_agent=actor.is_agent), name, format)
    if not options.dry_run and (stopped := [one for one in report.updated if one.stop_reason]):
        from orchestrator.operations.runs import finish_stopping

        with board.write() as store:
            for one in stopped:
                finish_stopping(board, store, one.id, one.stop_reason)
    return report


def import_from_folder(board: Board, actor: Actor, path: str, options: Options, format: str | None) -> Report:
    """Import a file for an agent. It may name only what is in the folder where it works."""
    file, folder = Path(path).resolve(), Path.cwd().resolve()
    if not (file.is_relative_to(folder) and file.is_file()):
        raise InvalidInput(
            f"{path} is not a file inside {folder}.", Remedy("import", rest="FILE", purpose="A person can run")
        )
    check_file_name(file.name)
    with file.open("rb") as opened:
        return import_tasks(board, actor, opened, options, str(file), format)


def check_file_name(name: str) -> None:
    """A file's text goes on cards, which models and agents read."""
    from orchestrator.credentials import SECRET_FILE

    if SECRET_FILE.fullmatch(PurePath(name).name):
        raise InvalidInput(f"{name} is named like a file of secrets, so it was not read.")


def _check_may_export(board: Board, actor: Actor) -> None:
    """An export has every word as it was typed, and a model must read outsiders' words fenced."""
    if actor.is_worker:
        with board.read() as store:
            if store.authors.any_marked():
                raise Conflict(
                    "A worker cannot export or back up a board that has outsiders' text. Use `list` and `show`."
                )


def export_text(board: Board, actor: Actor, format: str) -> Iterator[str]:
    from orchestrator.backlog import exporting

    _check_may_export(board, actor)
    with board.read() as store:
        yield from exporting.export_text(store, format)


def export_file(board: Board, actor: Actor, path: Path, format: str) -> int:
    """Returns the number of tasks."""
    from orchestrator.backlog import exporting

    _check_may_export(board, actor)
    return exporting.export_file(board, path, format)


def backup(board: Board, actor: Actor, target: Path | None) -> tuple[Path, int]:
    """Returns the copy and its number of tasks. `target` may be a folder; the default is one in the home."""
    _check_may_export(board, actor)
    if target is None or target.is_dir():
        folder = target or board.home.state_folder / "backups"
        if board.path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = folder / f"{board.slug}-{time.strftime('%Y%m%d-%H%M%S')}.db"
    return target, board.storage.back_up(target)


def migrate(
    home: Home, actor: Actor, slug: str | None, *, all_boards: bool = False
) -> Iterator[tuple[str, Copied, list[str]]]:
    """Moves SQLite boards to the server, and yields each when it is there, with its malformed tasks' ids."""
    from orchestrator.backlog import exporting
    from orchestrator.board import automation

    require_person(actor, "migrate a board")
    # First, or a daemon on the server could start a task as soon as its board is there.
    if home.database_url and (pause := own_pause(exporting.in_files(home))) and not own_pause(home):
        store_pause(home, pause)
    existing = [one for one in home.board_slugs() if home.board_file(one).exists()]
    for one in existing if all_boards and existing else [slug or home.current_board]:
        yield one, *exporting.migrate(home, one)
    # Automation may use a model that a person has used by hand, and that consent moves with the boards.
    consented = automation.read(exporting.in_files(home)).used_by_hand
    with automation.changing(home) as state:
        state.used_by_hand = list(dict.fromkeys([*state.used_by_hand, *consented]))
