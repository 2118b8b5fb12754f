"""Changing what sandboxed workers may reach, and turning the sandbox off."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator import config, limits
from orchestrator.board.board import Board
from orchestrator.board.situation import Situation
from orchestrator.board.waits import is_kept_offline
from orchestrator.config import SandboxSettings
from orchestrator.domain.problem import InvalidInput, Problem, Remedy
from orchestrator.domain.task import Actor, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.home import Home
from orchestrator.operations.permissions import require_person
from orchestrator.runs import confinement
from orchestrator.store.store import Store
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


def allow_network(board: Board, store: Store, actor: Actor, task: Task) -> list[str]:
    """For a person's release by name. Returns the ids of the task and its subtasks that no longer wait for that."""
    situation, allowed = Situation(board, store), []
    for card in () if actor.is_agent else (task, *store.parts.descendants(task.id)):
        if card.closed or not (card.assignee and is_kept_offline(store, card)):
            continue
        if _has_network_gap(situation, card):
            store.cards.update(card.id, may_have_network=True)
            store.events.add(card.id, "released", {"by": actor.name, "cause": WaitKind.OUTSIDERS_TEXT})
            allowed.append(card.id)
    return allowed


def _has_network_gap(situation: Situation, card: Task) -> bool:
    """A dispatcher has its own PATH and hosts, so what it has found counts too."""
    name, found = str(card.assignee).lower(), situation.finding(card)
    if found and found.kind == WaitKind.OUTSIDERS_TEXT:
        return True
    if situation.board.backend.spans_hosts:
        return any(runner.offers[name].network_gap for runner in situation.runners_for(card))
    return bool(confinement.network_gap(situation.home, name))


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
