"""Cases with gold graphs, and reading them from a JSON Lines file with its rosters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from decomposer import graph
from decomposer.schema import profile_name
from orchestrator.errors import InvalidInput
from profiles.profile import Profile
from prompts.model import Line, faults_in
from specifier.card import Card

T = TypeVar("T")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


class GoldTask(_Record):
    key: Line
    assignee: Line
    needs: tuple[Line, ...] = ()


class _Gold(_Record):
    tasks: Annotated[list[GoldTask], Field(min_length=1)]


class _CaseLine(_Record):
    id: Line
    title: Line
    body: str | None = None
    roster: Line
    gold: _Gold


class _Member(_Record):
    name: Line
    description: str | None = None


@dataclass(frozen=True)
class Case:
    id: str
    card: Card
    roster: tuple[Profile, ...]
    gold: tuple[GoldTask, ...]
    # The card's own assignee.
    owner: str | None = None


def read_cases(path: Path) -> list[Case]:
    """Every line is checked before any is paid for."""
    rosters: dict[str, tuple[Profile, ...]] = {}
    cases: dict[str, Case] = {}
    for number, text in enumerate(_text_of(path).split("\n"), 1):
        if not text.strip():
            continue
        place = f"{path}, line {number}"
        if not text.lstrip().startswith("{"):
            raise InvalidInput(f"{place}: each line must be one case, as a JSON object.")
        line = _parsed(_CaseLine, text, place)
        if line.id in cases:
            raise InvalidInput(f"{place}: the id '{line.id}' is used twice.")
        if line.roster not in rosters:
            rosters[line.roster] = read_roster(path.parent / "rosters" / f"{line.roster}.json")
        roster = rosters[line.roster]
        cases[line.id] = Case(line.id, Card(line.title, line.body or ""), roster, _gold(line, roster, place))
    if not cases:
        raise InvalidInput(f"{path} holds no cases.")
    return list(cases.values())


def _gold(line: _CaseLine, roster: tuple[Profile, ...], place: str) -> tuple[GoldTask, ...]:
    tasks = tuple(
        GoldTask(
            key=task.key.casefold(), assignee=profile_name(task.assignee), needs=tuple(map(str.casefold, task.needs))
        )
        for task in line.gold.tasks
    )
    names = {profile.name for profile in roster}
    faults = [f"'{task.assignee}' is not in the roster {line.roster}" for task in tasks if task.assignee not in names]
    if faults := faults + graph.link_faults(tasks):
        raise InvalidInput(f"{place}: in gold, {'; '.join(faults)}.")
    return tasks


def read_roster(path: Path) -> tuple[Profile, ...]:
    members = _parsed(list[_Member], _text_of(path), str(path))
    roster = tuple(
        Profile(profile_name(member.name), " ".join((member.description or "").split())) for member in members
    )
    if twice := graph.repeated(profile.name for profile in roster):
        raise InvalidInput(f"{path}: the name '{twice[0]}' is used twice.")
    return roster


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None


def _parsed(kind: type[T], text: str, place: str) -> T:
    try:
        return TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise InvalidInput(f"{place}: {faults_in(error)}.") from None
