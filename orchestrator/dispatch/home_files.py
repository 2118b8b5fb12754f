"""The home's files as a dispatcher sees them: whether any has changed, and whether one is being saved."""

import os
import time
from contextlib import suppress

from orchestrator.board.automation import state_file
from orchestrator.board.board import all_boards
from orchestrator.board.pause import hermes_pause, pause_file
from orchestrator.board.profile_pauses import pauses_file
from orchestrator.domain.problem import ConfigError, StoreError
from orchestrator.home import Home

_SETTINGS = ("config.yaml", ".env", "profile.yaml", "active_profile")
# A file that was written this recently may be only half written.
_SETTLING_SECONDS = 0.1
_LONGEST_SAVE_SECONDS = 10


def stamps(home: Home) -> list[object]:
    """A value that changes when a setting, a profile, the pause, the set of boards or the state of Hermes changes."""
    shared = (state_file(home), pause_file(home), pauses_file(home), home.gateway_lock, home.plugin_marker)
    # Hermes's stop may expire with no change to its file.
    found: list[object] = [hermes_pause(home), *home.roster.names()]
    found += [(path, stat.st_mtime_ns) for path, stat in _stats([*_setting_files(home), *map(str, shared)])]
    with suppress(OSError, StoreError):
        boards = all_boards(home)
        found += [board.slug for board in boards]
        # The default board is listed before it exists. A file may be replaced by a backup.
        found += [boards[0].exists(), *(stat.st_ino for _, stat in _stats([str(board.path) for board in boards]))]
    return found


def await_saves(home: Home) -> None:
    """Give an editor a moment to finish a file. Raises ConfigError while it has a profile's file emptied."""
    files = _setting_files(home)
    ages = [time.time() - stat.st_mtime for _, stat in _stats(files)]
    if recent := [age for age in ages if 0 <= age < _SETTLING_SECONDS]:
        time.sleep(_SETTLING_SECONDS - min(recent))
    for path, stat in _stats(files):
        # With an empty file, the profile's tasks would go to the default agent.
        is_new = abs(time.time() - stat.st_mtime) < _LONGEST_SAVE_SECONDS
        if path.endswith("profile.yaml") and is_new and not stat.st_size:
            raise ConfigError(f"{path} has just been emptied, as by an editor that is saving it.")


def _setting_files(home: Home) -> list[str]:
    return [f"{folder}/{name}" for folder in map(home.roster.folder, home.roster.names()) for name in _SETTINGS]


def _stats(paths: list[str]) -> list[tuple[str, os.stat_result]]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, os.stat(path)))  # noqa: PTH116
    return found
