"""Changing the roster: the profiles that work is routed to, what runs them, and how they are described."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator import limits
from orchestrator.board.automation import resume_profiles
from orchestrator.board.board import Board
from orchestrator.board.editing import check_erases_nothing
from orchestrator.domain.plan import Call
from orchestrator.domain.problem import InvalidInput, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.operations.permissions import require_person
from orchestrator.operations.planning import Models
from orchestrator.store.tasks import TaskFilter
from profiles.profile import Profile, ProfileError
from profiles.roster import skills_of, valid_name, variable_names
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.llm.connection import Connection
    from orchestrator.llm.transport import Progress

# Keys of profile.yaml, such as `agent`, `command` and `routable`.
Fields = Mapping[str, str | bool | Sequence[str]]


def create_profile(home: Home, actor: Actor, name: str, description: str, fields: Fields) -> Profile:
    require_person(actor, "create a profile")
    name = valid_name(name)
    limits.check_text("description", description)
    fields = _checked(fields)
    home.ensure()
    home.roster.create(name, description)
    return home.roster.update(name, **fields)


def update_profile(home: Home, actor: Actor, name: str, fields: Fields) -> Profile:
    require_person(actor, "change a profile")
    fields = _checked(fields)
    home.ensure()
    profile = home.roster.update(name, **fields)
    if fields.keys() & {"agent", "command", "agent_args", "env_passthrough"}:
        # The pause was about another program or account.
        resume_profiles(home, profile.name)
    return profile


def _checked(fields: Fields) -> Fields:
    if "env_passthrough" not in fields:
        return fields
    names = variable_names(fields["env_passthrough"])
    if DATABASE_URL in names:
        raise InvalidInput(f"{DATABASE_URL} is never passed. A worker finds the URL through {DATABASE_URL_FILE}.")
    return {**fields, "env_passthrough": list(names)}


def delete_profile(board: Board, actor: Actor, name: str) -> tuple[Path, list[str]]:
    """Returns where its folder has been moved, and the ids of the open tasks that are still assigned to it."""
    require_person(actor, "delete a profile")
    name = board.home.roster.get(name).name
    with board.read() as store:
        open_ids = [task.id for task in store.tasks.matching(TaskFilter(assignee=name)) if not task.closed]
    return board.home.roster.delete(name), open_ids


def set_description(home: Home, actor: Actor, name: str, text: str, based_on: str | None = None) -> Profile:
    require_person(actor, "describe a profile")
    limits.check_text("description", text)
    home.ensure()
    check_erases_nothing("description", home.roster.get(name).description, based_on, text)
    return home.roster.set_description(name, text)


@frozen
class Described:
    profile: str
    ok: bool
    reason: str
    description: str | None = None
    calls: Sequence[Call] = ()

    def json(self) -> dict[str, Any]:
        return {"ok": self.ok, "profile": self.profile, "reason": self.reason, "description": self.description}


def describe_auto(
    board: Board,
    actor: Actor,
    names: Sequence[str] | None,
    progress: "Progress | None" = None,
    *,
    overwrite: bool = False,
    model: str | None = None,
    models: Models | None = None,
    on_result: Callable[[Described], None] = lambda _: None,
) -> list[Described]:
    """Has a model write these profiles' descriptions. With no names, it takes each profile that would gain by that."""
    from orchestrator import config
    from orchestrator.llm.connection import map_concurrently
    from orchestrator.llm.transport import Silent

    require_person(actor, "describe a profile")
    home, results, shown = board.home, [], progress or Silent()
    with (models or Models()).connected(home, config.load(home), "profile_describer", model, shown) as connection:
        home.ensure()
        if names is None:
            everyone = home.roster.all()
            names = [profile.name for profile in everyone if overwrite or _needs_description(home, profile)]
            if kept := [profile.name for profile in everyone if profile.name not in names]:
                shown.notice(f"Kept as they are (--overwrite replaces them): {', '.join(kept)}")
        for result in map_concurrently(
            connection, lambda name: _describe(board, connection, name, overwrite, shown), names
        ):
            results.append(result)
            on_result(result)
    return results


def _needs_description(home: Home, profile: Profile) -> bool:
    """A model that is given only a name cannot improve on a description that exists."""
    folder = home.roster.folder(profile.name)
    has_material = (folder / "SOUL.md").exists() or bool(skills_of(folder))
    return not profile.description or (profile.description_auto and has_material)


def _describe(board: Board, connection: "Connection", name: str, overwrite: bool, progress: "Progress") -> Described:
    from orchestrator.board.automation import note_use_by_hand
    from orchestrator.llm.ledger import Ledger
    from orchestrator.workspaces.outgoing import gate_for
    from profiles.describe import describe

    roster = board.home.roster
    calls: Sequence[Call] = ()
    try:
        before = roster.get(name)
        if before.problem:
            raise ProfileError(before.problem)
        if before.description and not (before.description_auto or overwrite):
            raise ProfileError("it has a description that you wrote. Add --overwrite to replace it")
        with board.write() as store:
            ledger = Ledger(store, "describe", profile=before.name)
            try:
                model = connection.model(ledger, gate_for(board, store), progress)
                text = describe(model, before.name, roster.folder(before.name))
            finally:
                calls = ledger.calls
        note_use_by_hand(board.home, connection.endpoint)
        roster.set_description(before.name, text, auto=True, over=before)
    except (TriagoError, HomeFileError) as error:
        return Described(name, False, str(error), calls=calls)
    return Described(before.name, True, "described", text, calls)
