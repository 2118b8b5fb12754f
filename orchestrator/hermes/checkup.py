"""Whether each way in from Hermes really reaches us. It finds out by running them."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from orchestrator import config
from orchestrator.board.neighbour import hermes_uses_home
from orchestrator.credentials import Credentials
from orchestrator.dispatch.hermes_program import is_launcher, real_hermes
from orchestrator.errors import TriagoError
from orchestrator.hermes import launcher_file, plugin_files
from orchestrator.hermes.launcher import PROBE
from orchestrator.hermes.record import Record
from orchestrator.home import Home
from orchestrator.llm.endpoint import resolve
from orchestrator.locks import is_held
from orchestrator.triage import automation
from orchestrator.triage.doctor import Finding
from prompts.overrides import HomeFileError

PLUGIN = "hermes plugin"
_PATIENCE_SECONDS = 120
_AGAIN = "Run `triago attach` again"


def examine_hermes(home: Home) -> Iterator[Finding]:
    hermes = real_hermes(home.environ)
    try:
        if (record := Record.read(home)) is not None:
            yield _launcher(home, Path(record.launcher))
            if hermes or hermes_uses_home(home):
                yield from _plugin(home, hermes)
        elif hermes or hermes_uses_home(home):
            text = "not attached, so Hermes plans with its own decomposer. To change that: triago attach"
            yield Finding("hermes", "warning", text)
    except (TriagoError, HomeFileError) as error:
        yield Finding("hermes", "error", str(error))


def examine_models(home: Home) -> Iterator[Finding]:
    """Hermes may have planned with a model that we cannot reach. `doctor` has a fuller check of its own."""
    try:
        settings, credentials = config.load(home), Credentials.load(home)
        endpoints = [resolve(settings, credentials, slot) for slot in ("kanban_decomposer", "triage_specifier")]
    except (TriagoError, HomeFileError) as error:
        yield Finding("model", "warning", f"nothing can be planned yet. {error}")
        return
    if problem := automation.lacking_consent(automation.read(home), endpoints[0]):
        yield Finding("model", "warning", f"auto-decompose waits, because {problem}")


def _launcher(home: Home, path: Path) -> Finding:
    if not (is_launcher(path) and _output(home, str(path), PROBE).startswith("triago ")):
        return Finding("hermes command", "warning", f"the launcher {path} is gone or does not work. {_AGAIN}")
    if problem := launcher_file.path_problem(home, path):
        return Finding("hermes command", "warning", problem)
    return Finding("hermes command", "ok", "`hermes kanban decompose`, `specify` and `profile describe` reach Triago")


def _plugin(home: Home, hermes: str | None) -> Iterator[Finding]:
    for folder in plugin_files.profile_folders(home):
        if not (plugin_files.is_current(home, folder) and plugin_files.is_enabled(folder)):
            yield Finding("hermes profile", "warning", f"in {folder}, the plugin is missing, old or off. {_AGAIN}")
    if hermes is None:
        yield Finding(PLUGIN, "warning", "it cannot be tried, since Hermes is not on PATH. Set HERMES_BIN")
        return
    lines = _output(home, hermes, "-p", home.active_profile, "triago-status").splitlines()
    status = next((json.loads(line)["triago_plugin"] for line in lines if line.startswith('{"triago_plugin"')), None)
    if status is None:
        yield Finding(PLUGIN, "warning", "Hermes does not load it. See `hermes plugins list`")
    elif not status["reaches"]:
        lacking = ", ".join(status["lacking"])
        yield Finding(PLUGIN, "warning", f"it changes nothing, so Hermes plans by itself. It does not find {lacking}")
    else:
        yield Finding(PLUGIN, "ok", "the dashboard's Decompose and Specify, and auto-decompose, reach Triago")
        if status["partly"]:
            lacking = ", ".join(status["partly"])
            yield Finding("hermes version", "warning", f"chat or checks work only in part, since it lacks {lacking}")
        if is_held(home.gateway_lock):
            is_loaded = is_held(home.plugin_lock, by_sharers=True)
            text = "it has loaded the plugin" if is_loaded else "it runs without the plugin: hermes gateway restart"
            yield Finding("hermes gateway", "ok" if is_loaded else "warning", text)


def _output(home: Home, *command: str) -> str:
    try:
        return subprocess.run(
            command,
            env={**home.environ, "HERMES_HOME": str(home.root)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
