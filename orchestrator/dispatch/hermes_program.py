"""Finds the real `hermes`, which the launcher that `triago attach` writes is not."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

LAUNCHER_MARK = "# Written by `triago attach`. `triago detach` removes it."


def is_launcher(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return LAUNCHER_MARK.encode() in file.read(200)
    except OSError:
        return False


def real_hermes(environ: Mapping[str, str]) -> str | None:
    named = environ.get("HERMES_BIN") or "hermes"
    name = "hermes" if is_launcher(Path(named)) else named
    for folder in os.get_exec_path(environ):
        if (found := shutil.which(name, path=folder)) and not is_launcher(Path(found)):
            return found
    return None
