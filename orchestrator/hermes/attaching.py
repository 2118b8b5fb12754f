"""`triago attach` and `triago detach`. Each yields a line for every change, as it makes the change.

`attach` puts three things on disk: the `hermes` launcher, the plugin in each profile, and a record for `detach`.
"""

import json
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedBase

from orchestrator.agents.hermes_installation import (
    LAUNCHER_MARK,
    PLUGIN_NAME,
    PLUGIN_SETTINGS,
    has_plugin,
    is_launcher,
    plugin_folder,
    real_hermes,
)
from orchestrator.board.automation import own_pause
from orchestrator.board.board import all_boards
from orchestrator.domain.problem import ConfigError, Conflict, Remedy
from orchestrator.hermes.hiding import hermes_uses_home, update_all_hidden
from orchestrator.home import Home
from orchestrator.store import backend_of
from orchestrator.store.sqlite import copy_file
from profiles import yaml_file
from profiles.profile import DEFAULT
from profiles.yaml_file import replace_text


@dataclass
class Record:
    """What `attach` changed, so that `detach` can undo it."""

    launcher: str = ""
    backups: dict[str, str] = field(default_factory=dict)
    made_folders: list[str] = field(default_factory=list)
    # For each config's path, its text before and after the change. None means that the file did not exist.
    configs: dict[str, list[str | None]] = field(default_factory=dict)

    @staticmethod
    def path(home: Home) -> Path:
        return home.state_folder / "attachment.json"

    @classmethod
    def read(cls, home: Home) -> "Record | None":
        try:
            return cls(**json.loads(cls.path(home).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise ConfigError(f"{cls.path(home)} is damaged. Delete it.", Remedy("attach", purpose="Then")) from None

    def save(self, home: Home) -> None:
        replace_text(self.path(home), json.dumps(asdict(self), indent=2))

    def make_folder(self, folder: Path) -> None:
        self.made_folders += [str(one) for one in (folder, *folder.parents) if not one.exists()]
        folder.mkdir(parents=True, exist_ok=True)


def launcher_path(home: Home, bin_dir: Path | None, earlier: str) -> Path:
    """Where the launcher goes: a path that is free or already holds it. `earlier` is where the last `attach` put it."""
    if bin_dir:
        wanted = [bin_dir.expanduser().absolute() / "hermes"]
    else:
        # Hermes's own installer may have taken ~/.local/bin/hermes, so there is a second choice.
        usual = [Path.home() / ".local" / "bin" / "hermes", home.state_folder / "bin" / "hermes"]
        wanted = [Path(earlier), *usual] if earlier else usual
    for path in wanted:
        if not os.path.lexists(path) or (is_launcher(path) and not path.is_symlink()):
            return path
    raise Conflict(f"{wanted[-1]} is not Triago's, so nothing was changed. Choose another folder with --bin-dir.")


def write_launcher(path: Path, hermes: str | None) -> bool:
    """Write the launcher script. Returns False if it was already up to date."""
    script = f"""#!/bin/sh
{LAUNCHER_MARK}
python={shlex.quote(sys.executable)} hermes={shlex.quote(os.path.abspath(hermes) if hermes else "")}
[ -x "$python" ] || [ ! -x "$hermes" ] || exec "$hermes" "$@"
exec "$python" -P -m orchestrator.hermes.launcher "$hermes" "$@"
"""  # noqa: PTH100
    if os.access(path, os.X_OK) and path.read_text(encoding="utf-8") == script:
        return False
    replace_text(path, script)
    path.chmod(0o755)
    return True


def path_problem(home: Home, path: Path) -> str | None:
    found = shutil.which("hermes", path=home.environ.get("PATH"))
    if found and is_launcher(Path(found)):
        return None
    cause = f"PATH finds {found} first" if found else f"{path.parent} is not on PATH"
    remedy = f'export PATH={shlex.quote(str(path.parent))}:"$PATH"'
    return f"{cause}, so `hermes kanban decompose` does not reach Triago. Add to your shell's profile: {remedy}"


def profile_folders(home: Home) -> list[Path]:
    """The folders of the profiles in which Hermes can run. A profile needs a config, unless it is default or active."""
    folders = {name: home.roster.folder(name) for name in home.roster.names()}
    return [path for name, path in folders.items() if name in (DEFAULT, home.active_profile) or _config(path).exists()]


def check_can_install(folder: Path) -> None:
    if plugin_folder(folder).exists() and not has_plugin(folder) and any(plugin_folder(folder).iterdir()):
        raise Conflict(f"{plugin_folder(folder)} is not Triago's, so nothing was changed. Move it aside.")
    _enabled(yaml_file.read(_config(folder)), folder)


def is_current(home: Home, folder: Path) -> bool:
    return all(yaml_file.read_text(plugin_folder(folder) / name) == text for name, text in _files(home).items())


def is_enabled(folder: Path) -> bool:
    return PLUGIN_NAME in _enabled(yaml_file.read(_config(folder)), folder)


def install_plugin(home: Home, folder: Path, record: Record) -> None:
    record.make_folder(plugin_folder(folder))
    for name, text in (files := _files(home)).items():
        yaml_file.replace_text(plugin_folder(folder) / name, text)
    # An earlier release had other modules.
    for module in plugin_folder(folder).glob("*.py"):
        if module.name not in files:
            module.unlink()


def enable(folder: Path, record: Record) -> None:
    path, before = _config(folder), _exact_text(_config(folder))
    with yaml_file.edit(path) as data:
        section, enabled = data.get("plugins") or {}, _enabled(data, folder)
        if _may_be_shared(section) or _may_be_shared(enabled):
            section, enabled = dict(section), list(enabled)
        enabled.append(PLUGIN_NAME)
        data["plugins"], section["enabled"] = section, enabled
    record.configs[str(path)] = [before, _exact_text(path)]


def remove_plugin(folder: Path) -> bool:
    if is_installed := has_plugin(folder):
        shutil.rmtree(plugin_folder(folder))
    return is_installed


def disable(folder: Path, record: Record) -> bool:
    """Take the plugin out of a profile's config. Returns whether anything changed.

    A config that is unchanged since `attach` gets its old bytes back. An edited config loses only the plugin's entry.
    """
    path = _config(folder)
    before, after = record.configs.get(str(path), (None, None))
    if after is None or _exact_text(path) != after:
        if not is_enabled(folder) or plugin_folder(folder).exists():
            return False
        with yaml_file.edit(path) as data:
            _enabled(data, folder).remove(PLUGIN_NAME)
    elif before is None:
        path.unlink()
    else:
        yaml_file.replace_text(path.resolve(), before)
    path.with_name(f".{path.name}.lock").unlink(missing_ok=True)
    return True


def _files(home: Home) -> dict[str, str]:
    source = Path(__file__).with_name("plugin")
    settings = json.dumps({"python": sys.executable, "plugin_lock": str(home.plugin_lock)})
    # The settings file is written first, because it marks the folder as Triago's.
    return {PLUGIN_SETTINGS: settings} | {
        path.name: path.read_text(encoding="utf-8") for path in sorted(source.iterdir()) if path.is_file()
    }


def _may_be_shared(node: object) -> bool:
    """Whether another key may refer to this node through a YAML alias. Editing the node would then change both."""
    return isinstance(node, CommentedBase) and bool(node.anchor.value or getattr(node, "merge", None))


def _config(folder: Path) -> Path:
    return folder / "config.yaml"


def _exact_text(path: Path) -> str | None:
    return path.read_bytes().decode() if path.exists() else None


def _enabled(data: dict[Any, Any], folder: Path) -> list[Any]:
    section = data.get("plugins") or {}
    enabled = (section.get("enabled") or []) if isinstance(section, dict) else None
    if not isinstance(enabled, list):
        raise Conflict(f"{_config(folder)}: plugins.enabled must be a list of names. Fix it by hand.")
    return enabled


def attach(home: Home, bin_dir: Path | None) -> Iterator[str]:
    record, hermes = Record.read(home) or Record(), real_hermes(home.environ)
    if not backend_of(home).hermes_can_open:
        raise Conflict("Hermes cannot open boards on a PostgreSQL server, so there is nothing to attach it to.")
    launcher = launcher_path(home, bin_dir, record.launcher)
    folders = profile_folders(home) if hermes or hermes_uses_home(home) else []
    for folder in folders:
        check_can_install(folder)
    home.ensure()
    home.state_folder.mkdir(exist_ok=True)
    try:
        yield from _back_up(home, record)
        record.make_folder(launcher.parent)
        if write_launcher(launcher, hermes):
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
    for folder in profile_folders(home):
        if not plugin_folder(folder).exists():
            check_can_install(folder)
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
        if remove_plugin(folder):
            yield f"Removed the plugin {plugin_folder(folder)}"
        if disable(folder, record):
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
    if not is_current(home, folder):
        install_plugin(home, folder, record)
        yield f"Installed the plugin {plugin_folder(folder)}"
    if not is_enabled(folder):
        enable(folder, record)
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
