"""Changing what sandboxed workers may reach, and turning the sandbox off."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator import config, limits
from orchestrator.config import SandboxSettings
from orchestrator.domain.problem import InvalidInput, Problem, Remedy
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.operations.permissions import require_person
from orchestrator.runs import confinement
from profiles import yaml_file

LISTS = ("read", "write", "sockets", "hosts")


def sandbox_state(home: Home) -> tuple[SandboxSettings, Problem | None]:
    """The settings in force, and why no sandbox can run on this machine, if it is on and none can."""
    settings = config.sandbox_of(home)
    return settings, confinement.obstacle() if settings.enabled else None


def change_sandbox(
    home: Home, actor: Actor, added: Mapping[str, Sequence[str]], forgotten: Sequence[str], enabled: bool | None
) -> None:
    """`added` has entries for any of LISTS. One bad entry refuses the whole change."""
    require_person(actor, "change the sandbox")
    new = {key: [_entry(key, written) for written in entries] for key, entries in added.items()}
    home.ensure()
    config.refuse_if_emptied(path := home.root / "config.yaml", yaml_file.read_text(path))
    with yaml_file.edit(path) as data:
        before = config.validated({"sandbox": data.get("sandbox")}, path).sandbox
        lists: dict[str, list[str]] = {key: getattr(before, key) for key in LISTS}
        for written in forgotten:
            kept = {key: [one for one in old if not _is_same(key, one, written)] for key, old in lists.items()}
            if kept == lists:
                raise InvalidInput(f"'{written}' is not listed.", Remedy("sandbox", purpose="To see what is"))
            lists = kept
        section = data["sandbox"] = data.get("sandbox") or {}
        for key, old in lists.items():
            if (entries := list(dict.fromkeys([*old, *new.get(key, ())]))) != getattr(before, key):
                section[key] = entries
        if enabled is not None:
            section["enabled"] = enabled
        config.validated({"sandbox": section}, None)
    config.note_in_use(home)


def _entry(key: str, written: str) -> str:
    limits.check_text("entry", written)
    if key == "hosts":
        return written.strip().lower()
    if not (written and os.path.exists(path := _whole(written))):  # noqa: PTH110
        raise InvalidInput(f"'{written}' does not exist. The sandbox can only let in what is there.")
    if Path(path).is_socket() != (key == "sockets"):
        raise InvalidInput(f"{path} is not a socket." if key == "sockets" else f"{path} is a socket. Use --socket.")
    return path


def _is_same(key: str, entry: str, written: str) -> bool:
    return entry.lower() == written.lower() if key == "hosts" else _whole(entry) == _whole(written)


def _whole(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
