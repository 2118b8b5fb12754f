"""Running Hermes as a worker: finding the real program, and letting it report to a board on PostgreSQL."""

import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrator.home import Home
from profiles import yaml_file
from profiles.profile import ProfileError

LAUNCHER_MARK = "# Written by `triago attach`. `triago detach` removes it."
HOW_TO_CONNECT = "Run `triago worker --connect-hermes`, which adds Triago's MCP server to the profile's config.yaml"
RUN_VARIABLE = "TRIAGO_RUN"
_NAME = "triago"
# How long Hermes waits for an MCP server to start before it goes on without one. Its default is only 1.5 s.
_START_SECONDS = 30


def is_launcher(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return LAUNCHER_MARK.encode() in file.read(200)
    except OSError:
        return False


def real_hermes(environ: Mapping[str, str]) -> str | None:
    """The path of Hermes's own executable, passing over Triago's launcher of the same name."""
    named = environ.get("HERMES_BIN") or "hermes"
    name = "hermes" if is_launcher(Path(named)) else named
    for folder in os.get_exec_path(environ):
        if (found := shutil.which(name, path=folder)) and not is_launcher(Path(found)):
            return found
    return None


def reports_by_mcp(home: Home, profile: str) -> bool:
    try:
        servers = yaml_file.read(_config(home, profile)).get("mcp_servers")
    except ProfileError:
        return False
    return isinstance(servers, dict) and _NAME in servers


def connect(home: Home, profile: str) -> Path:
    """Add Triago's MCP server to a profile's config, and return the config's path."""
    with yaml_file.edit(path := _config(home, profile)) as data:
        data["mcp_servers"] = data.get("mcp_servers") or {}
        data["mcp_servers"][_NAME] = _entry()
        data["mcp_discovery_timeout"] = max(_START_SECONDS, data.get("mcp_discovery_timeout") or 0)
    return path


def environment(variables: dict[str, str], identity: dict[str, str], run_folder: Path) -> dict[str, str]:
    """The environment of a Hermes worker that reports through Triago's MCP server.

    The HERMES_KANBAN_* variables are removed, because they would turn on Hermes's own kanban tools. The MCP server
    reads them from a file instead.
    """
    (run_folder / "identity.json").touch(mode=0o600)
    (run_folder / "identity.json").write_text(json.dumps(identity))
    kept = {name: value for name, value in variables.items() if not name.startswith("HERMES_KANBAN_")}
    return kept | {RUN_VARIABLE: str(run_folder / "identity.json")}


def _entry() -> dict[str, object]:
    # Hermes passes a server only the variables that its entry names.
    args = ["-P", "-m", "orchestrator.mcp.for_run"]
    server = {"command": sys.executable, "args": args, "env": {RUN_VARIABLE: f"${{{RUN_VARIABLE}}}"}}
    # Completing a task runs its checks, which have limits of their own. Hermes would wait only five minutes.
    return server | {"timeout": 24 * 3600}


def _config(home: Home, profile: str) -> Path:
    return home.roster.folder(profile) / "config.yaml"
