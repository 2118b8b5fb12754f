"""The `hermes` launcher on disk."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from orchestrator.errors import Conflict
from orchestrator.hermes.lane import LAUNCHER_MARK, is_launcher
from orchestrator.home import Home
from profiles.yaml_file import replace_text


def place_for(home: Home, bin_dir: Path | None, earlier: str) -> Path:
    if bin_dir:
        wanted = [bin_dir.expanduser().absolute() / "hermes"]
    else:
        # Hermes's own installer takes ~/.local/bin/hermes.
        usual = [Path.home() / ".local" / "bin" / "hermes", home.state_folder / "bin" / "hermes"]
        wanted = [Path(earlier), *usual] if earlier else usual
    for path in wanted:
        if not os.path.lexists(path) or (is_launcher(path) and not path.is_symlink()):
            return path
    raise Conflict(f"{wanted[-1]} is not Triago's, so nothing was changed. Choose another folder with --bin-dir.")


def write(path: Path, hermes: str | None) -> bool:
    """False if it was there as it should be."""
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
