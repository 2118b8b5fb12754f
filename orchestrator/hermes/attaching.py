"""`triago attach` and `triago detach`. Each yields a line for every change, as it makes the change."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.agents.hermes_installation import PLUGIN_NAME, is_launcher, plugin_folder, real_hermes
from orchestrator.board.board import all_boards
from orchestrator.board.pause import own_pause
from orchestrator.domain.problem import Conflict
from orchestrator.hermes import installation
from orchestrator.hermes.hiding import hermes_uses_home, update_all_hidden
from orchestrator.hermes.installation import Record
from orchestrator.home import Home
from orchestrator.store.backend import backend_of
from orchestrator.store.sqlite import copy_file


def attach(home: Home, bin_dir: Path | None) -> Iterator[str]:
    record, hermes = Record.read(home) or Record(), real_hermes(home.environ)
    if not backend_of(home).hermes_can_open:
        raise Conflict("Hermes cannot open boards on a PostgreSQL server, so there is nothing to attach it to.")
    launcher = installation.launcher_path(home, bin_dir, record.launcher)
    folders = installation.profile_folders(home) if hermes or hermes_uses_home(home) else []
    for folder in folders:
        installation.check_can_install(folder)
    home.ensure()
    home.state_folder.mkdir(exist_ok=True)
    try:
        yield from _back_up(home, record)
        record.make_folder(launcher.parent)
        if installation.write_launcher(launcher, hermes):
            yield f"Wrote the launcher {launcher}"
        if record.launcher != str(launcher):
            yield from _remove_launcher(record)
            record.launcher = str(launcher)
        for folder in folders:
            yield from _add_plugin(home, folder, record)
    finally:
        # Save the record even after a failure, so that `detach` can undo what was done.
        record.save(home)


def attach_new_profiles(home: Home) -> Iterator[str]:
    """Install the plugin in the profiles that were made since `attach`.

    Without the plugin, a gateway in such a profile would use Hermes's own planner, and a worker would skip checks.
    """
    if (record := Record.read(home)) is None:
        return
    for folder in installation.profile_folders(home):
        if not plugin_folder(folder).exists():
            installation.check_can_install(folder)
            yield from _add_plugin(home, folder, record)
            record.save(home)


def record_plugin_health(home: Home, works: bool) -> None:
    """Record whether the plugin works. Until it does, held triage cards are hidden from Hermes's own planner."""
    if works:
        home.plugin_marker.touch()
    else:
        home.plugin_marker.unlink(missing_ok=True)
    update_hidden_in_home(home)


def detach(home: Home) -> Iterator[str]:
    record = Record.read(home) or Record()
    # Hide held cards before removing the plugin, so that Hermes's own planner never sees one.
    record_plugin_health(home, False)
    yield from _remove_launcher(record)
    for folder in map(home.roster.folder, home.roster.names()):
        if installation.remove_plugin(folder):
            yield f"Removed the plugin {plugin_folder(folder)}"
        if installation.disable(folder, record):
            yield f"Took {PLUGIN_NAME} out of plugins.enabled in {folder / 'config.yaml'}"
    for made in sorted(record.made_folders, reverse=True):
        # The folder stays if anything else has been put there.
        with suppress(OSError):
            Path(made).rmdir()
    Record.path(home).unlink(missing_ok=True)


def update_hidden_in_home(home: Home) -> None:
    for board in all_boards(home):
        if board.exists():
            with board.read() as store:
                keeps_any = bool(own_pause(home) or store.hidden.candidates())
            if keeps_any:
                with board.write() as store:
                    update_all_hidden(board, store)


def _add_plugin(home: Home, folder: Path, record: Record) -> Iterator[str]:
    if not installation.is_current(home, folder):
        installation.install_plugin(home, folder, record)
        yield f"Installed the plugin {plugin_folder(folder)}"
    if not installation.is_enabled(folder):
        installation.enable(folder, record)
        yield f"Added {PLUGIN_NAME} to plugins.enabled in {folder / 'config.yaml'}"


def _remove_launcher(record: Record) -> Iterator[str]:
    if record.launcher and is_launcher(Path(record.launcher)):
        Path(record.launcher).unlink()
        yield f"Removed the launcher {record.launcher}"


def _back_up(home: Home, record: Record) -> Iterator[str]:
    boards = [board for board in all_boards(home) if board.path.exists() and board.slug not in record.backups]
    if not boards:
        return
    backups = home.state_folder / "backups"
    backups.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=backups, prefix=time.strftime("%Y-%m-%d-%H%M%S-")))
    for board in boards:
        copy_file(board.path, folder / f"{board.slug}.db")
        record.backups[board.slug] = str(folder / f"{board.slug}.db")
        yield f"Backed up the board {board.slug} to {record.backups[board.slug]}"
