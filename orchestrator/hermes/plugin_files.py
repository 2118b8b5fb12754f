"""The plugin on disk. Each profile has its own plugins, and its own list of those that are enabled."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedBase

from orchestrator.errors import Conflict
from orchestrator.hermes.record import Record
from orchestrator.home import Home
from profiles import yaml_file
from profiles.profile import DEFAULT

NAME = "triago"
_SETTINGS = "triago.json"


def profile_folders(home: Home) -> list[Path]:
    """Those in which Hermes can run. It cannot in a profile with no config."""
    folders = {name: home.roster.folder(name) for name in home.roster.names()}
    return [path for name, path in folders.items() if name in (DEFAULT, home.active_profile) or _config(path).exists()]


def check(folder: Path) -> None:
    if place(folder).exists() and not _is_ours(folder) and any(place(folder).iterdir()):
        raise Conflict(f"{place(folder)} is not Triago's, so nothing was changed. Move it aside.")
    _enabled(yaml_file.read(_config(folder)), folder)


def place(folder: Path) -> Path:
    return folder / "plugins" / NAME


def is_current(home: Home, folder: Path) -> bool:
    return all(yaml_file.read_text(place(folder) / name) == text for name, text in _files(home).items())


def is_enabled(folder: Path) -> bool:
    return NAME in _enabled(yaml_file.read(_config(folder)), folder)


def install(home: Home, folder: Path, record: Record) -> None:
    record.make_folder(place(folder))
    for name, text in _files(home).items():
        yaml_file.replace_text(place(folder) / name, text)


def enable(folder: Path, record: Record) -> None:
    path, before = _config(folder), _exact_text(_config(folder))
    with yaml_file.edit(path) as data:
        section, enabled = data.get("plugins") or {}, _enabled(data, folder)
        if _may_be_shared(section) or _may_be_shared(enabled):
            section, enabled = dict(section), list(enabled)
        enabled.append(NAME)
        data["plugins"], section["enabled"] = section, enabled
    record.configs[str(path)] = [before, _exact_text(path)]


def remove(folder: Path) -> bool:
    if is_ours := _is_ours(folder):
        shutil.rmtree(place(folder))
    return is_ours


def disable(folder: Path, record: Record) -> bool:
    """A config that is as we left it gets its old bytes back. One that has changed loses only our entry."""
    path = _config(folder)
    before, after = record.configs.get(str(path), (None, None))
    if after is None or _exact_text(path) != after:
        if not is_enabled(folder) or place(folder).exists():
            return False
        with yaml_file.edit(path) as data:
            _enabled(data, folder).remove(NAME)
    elif before is None:
        path.unlink()
    else:
        yaml_file.replace_text(path.resolve(), before)
    path.with_name(f".{path.name}.lock").unlink(missing_ok=True)
    return True


def _files(home: Home) -> dict[str, str]:
    source = Path(__file__).with_name("plugin")
    settings = json.dumps({"python": sys.executable, "plugin_lock": str(home.plugin_lock)})
    # The settings come first, since they mark the folder as ours.
    return {_SETTINGS: settings} | {
        path.name: path.read_text(encoding="utf-8") for path in sorted(source.iterdir()) if path.is_file()
    }


def _may_be_shared(node: object) -> bool:
    """With another key, through a YAML alias."""
    return isinstance(node, CommentedBase) and bool(node.anchor.value or getattr(node, "merge", None))


def _is_ours(folder: Path) -> bool:
    return (place(folder) / _SETTINGS).exists()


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
