"""`describe --auto`: has a model write the description by which a profile is routed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.board.board import Board
from orchestrator.domain import Call
from orchestrator.errors import TriagoError
from orchestrator.llm.connection import Connection
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Progress
from orchestrator.triage.automation import note_use_by_hand
from profiles.describe import describe
from profiles.profile import Profile, ProfileError
from profiles.roster import Roster, skills_of
from prompts.overrides import HomeFileError


@dataclass(frozen=True)
class Described:
    profile: str
    ok: bool
    reason: str
    description: str | None = None
    calls: Sequence[Call] = ()

    def json(self) -> dict[str, Any]:
        return {"ok": self.ok, "profile": self.profile, "reason": self.reason, "description": self.description}


def is_users_own(profile: Profile) -> bool:
    return bool(profile.description) and not profile.description_auto


def is_wanting(roster: Roster, profile: Profile) -> bool:
    """Whether `--all` should take it. A name alone cannot improve on a description that exists."""
    folder = roster.folder(profile.name)
    has_material = (folder / "SOUL.md").exists() or bool(skills_of(folder))
    return not profile.description or (profile.description_auto and has_material)


def describe_auto(board: Board, connection: Connection, name: str, *, overwrite: bool, progress: Progress) -> Described:
    roster = board.home.roster
    calls: Sequence[Call] = ()
    try:
        before = roster.get(name)
        if before.problem:
            raise ProfileError(before.problem)
        if is_users_own(before) and not overwrite:
            raise ProfileError("it has a description that you wrote. Add --overwrite to replace it")
        with board.write() as store:
            ledger = Ledger(store, "describe", profile=before.name)
            try:
                text = describe(connection.model(ledger, progress), before.name, roster.folder(before.name))
            finally:
                calls = ledger.calls
        note_use_by_hand(board.home, connection.endpoint)
        roster.set_description(before.name, text, auto=True, over=before)
    except (TriagoError, HomeFileError) as error:
        return Described(name, False, str(error), calls=calls)
    return Described(before.name, True, "described", text, calls)
