"""Finds an agent's program, and decides which variables it is given."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.credentials import GIT_LOCATION_NAME
from orchestrator.domain.problem import ConfigError
from orchestrator.hermes.installation import can_ask_models
from orchestrator.hermes.lane import real_hermes
from orchestrator.home import Home
from orchestrator.providers import AGENTS, HERMES, PROVIDERS
from orchestrator.secrecy.known import is_secret

_CLOUD_LOGIN = r"AWS_\w+|GOOGLE_APPLICATION_CREDENTIALS"
# The secrets that are a program's own sign-in. It uses a cloud's only if its own settings choose that cloud.
_SIGN_IN = {
    "claude": rf"CLAUDE_CODE_(OAUTH|CLIENT)_\w+|ANTHROPIC_FOUNDRY_\w+|AZURE_CLIENT_\w+|{_CLOUD_LOGIN}",
    "codex": rf"CODEX_ACCESS_TOKEN|{_CLOUD_LOGIN}",
    HERMES: rf"ANTHROPIC_TOKEN|CLAUDE_CODE_OAUTH_TOKEN|(COPILOT_GITHUB|GITHUB|GH)_TOKEN|VERTEX_\w+|{_CLOUD_LOGIN}",
}
_GATEWAY = "ANTHROPIC_BASE_URL"
# These say that a process is part of a worker's run, or of Claude Code's own.
_CALLERS_RUN = re.compile(r"HERMES_(KANBAN_\w+|EPHEMERAL_\w+|PROFILE)|CLAUDECODE|CLAUDE_CODE_ENTRYPOINT")


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)


def find(home: Home, agent: str, settings_folder: Path, key: Mapping[str, str]) -> Program:
    """`settings_folder` is the profile whose sign-in Hermes uses. `key` is the variable that the config passes on."""
    if (path := _path(home, agent)) is None:
        where = "Install it, or set HERMES_BIN" if agent == HERMES else "Install it, and sign in"
        raise ConfigError(f"The model is asked through `{agent}`, which is not on PATH. {where}.")
    environment = _environment(home.environ, agent, key)
    if agent == "claude" and home.environ.get(_GATEWAY) and _GATEWAY not in environment:
        name = next(name for name in PROVIDERS["anthropic"].key_names if name in home.environ)
        raise ConfigError(
            f"{_GATEWAY} is set, but {name} is withheld from Claude Code, which would then send the card elsewhere. "
            f"Unset one of them, or give the model `key_env: {name}` in the config"
        )
    if agent != HERMES:
        return Program((path,), environment)
    if not can_ask_models(settings_folder):
        raise ConfigError("Hermes is asked through Triago's plugin, which is missing or old. Run `triago attach`.")
    profile = "default" if settings_folder == home.root else settings_folder.name
    return Program((path, "-p", profile), environment | {"HERMES_HOME": str(home.root)})


def offer_logins(home: Home) -> str:
    """A sentence that offers the programs on PATH as the planner, or nothing. None of them is run."""
    if not (found := [agent for agent in AGENTS if _path(home, agent)]):
        return ""
    others = f" (or {', '.join(found[1:])})" if found[1:] else ""
    return (
        f"To plan with a login that you already have, run `triago config set kanban.default_planner {found[0]}`{others}"
    )


def _path(home: Home, agent: str) -> str | None:
    found = real_hermes(home.environ) if agent == HERMES else shutil.which(agent, path=home.environ.get("PATH", ""))
    # The program runs in another folder, where a relative path would mean nothing.
    return found and str(Path(found).absolute())


def _environment(environ: Mapping[str, str], agent: str, key: Mapping[str, str]) -> dict[str, str]:
    """Our environment without its secrets. A program prefers an API key to its login, and the calls are then billed."""
    withheld = {
        name for name, value in environ.items() if is_secret(name, value) and not re.fullmatch(_SIGN_IN[agent], name)
    }
    # An address belongs to the key beside it. Left alone, it would be sent the program's login.
    withheld |= {
        provider.url_name
        for provider in PROVIDERS.values()
        if withheld.intersection(provider.key_names) and key.keys().isdisjoint(provider.key_names)
    }
    return {
        name: value
        for name, value in environ.items()
        if not (name in withheld or _CALLERS_RUN.fullmatch(name) or GIT_LOCATION_NAME.fullmatch(name))
    } | {**key}
