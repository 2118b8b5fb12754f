"""The settings that decide who plans and who takes the work, in Hermes's shape."""

from collections.abc import Mapping
from typing import Any

from orchestrator import config, config_editing
from orchestrator.board.team import team
from orchestrator.errors import InvalidInput
from orchestrator.home import Home

_PROFILES = ("orchestrator_profile", "default_assignee")
_SHOWN = {*_PROFILES, "auto_decompose", "auto_promote_children", "plan_approval", "daily_auto_calls", "daily_spend_usd"}


def orchestration(home: Home) -> dict[str, Any]:
    settings = config.load(home).kanban.model_dump(include=_SHOWN)
    resolved = {f"resolved_{key}": team(home).find(settings[key]) or home.active_profile for key in _PROFILES}
    return settings | resolved | {"active_profile": home.active_profile}


def set_orchestration(home: Home, changes: Mapping[str, Any]) -> None:
    """One bad value refuses them all."""
    config.validated({"kanban": dict(changes)}, None)
    texts = {key: str(value) for key, value in changes.items()}
    for key in _PROFILES:
        if name := texts.get(key, "").strip():
            if not (found := team(home).find(name)):
                raise InvalidInput(f"There is no profile '{name}'. The profiles are {', '.join(team(home).names())}.")
            name = found
        if key in texts:
            texts[key] = name
    for key, text in texts.items():
        config_editing.set_value(home, f"kanban.{key}", text)
