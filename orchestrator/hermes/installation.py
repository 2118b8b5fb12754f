"""What `attach` puts on disk: the `hermes` launcher, the plugin in each profile, and a record for `detach`."""

import json
import os
import shlex
import shutil
import sys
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
)
from orchestrator.domain.problem import ConfigError, Conflict, Remedy
from orchestrator.home import Home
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
    for name, text in _files(home).items():
        yaml_file.replace_text(plugin_folder(folder) / name, text)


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
