"""Evaluation cases: cards, each with the plan that counts as right (its gold plan).

Cases come from a JSON Lines file, or from the plans on a board that a person approved, wrote or corrected.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from decomposer import graph
from decomposer.plan import Plan
from decomposer.routing import routable
from decomposer.schema import profile_name
from orchestrator.board.board import Board
from orchestrator.board.card import read_card, remark_of
from orchestrator.board.details import steps
from orchestrator.board.team import team
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.records import frozen
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from profiles.profile import Profile
from prompts.displayed import as_displayed
from prompts.model import Line, faults_in
from specifier.card import Card

T = TypeVar("T")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


class CardLine(Record):
    title: Line
    body: str | None = None


class Identified(CardLine):
    id: Line


class GoldTask(Record):
    key: Line
    assignee: Line
    needs: tuple[Line, ...] = ()


class _Gold(Record):
    tasks: Annotated[list[GoldTask], Field(min_length=1)]


class _CaseLine(Identified):
    roster: Line
    gold: _Gold


class _Member(Record):
    name: Line
    description: str | None = None


@frozen
class Case:
    id: str
    card: Card
    roster: tuple[Profile, ...]
    gold: tuple[GoldTask, ...]
    # The card's own assignee.
    owner: str | None = None


def read_cases(path: Path) -> list[Case]:
    """Read and check the whole file, so that a mistake is found before any request is paid for."""
    rosters: dict[str, tuple[Profile, ...]] = {}
    cases = []
    for location, line in read_lines(path, _CaseLine):
        if line.roster not in rosters:
            rosters[line.roster] = read_roster(path.parent / "rosters" / f"{line.roster}.json")
        roster = rosters[line.roster]
        cases.append(Case(line.id, Card(line.title, line.body or ""), roster, _gold(line, roster, location)))
    return cases


def read_lines(path: Path, kind: type[T]) -> list[tuple[str, T]]:
    """Each case of a JSON Lines file, after the words that name its line in an error."""
    lines = [(location, _parsed(kind, text, location)) for location, text in _lines(path)]
    first_with: dict[str, str] = {}
    for location, case in lines:
        if isinstance(case, Identified) and first_with.setdefault(case.id, location) != location:
            raise InvalidInput(f"{location}: the id '{case.id}' is used twice.")
    return lines


def fields_in(path: Path) -> set[str]:
    """The fields of a file's first case, which tell what kind of cases it holds."""
    location, text = next(_lines(path))
    return set(_parsed(dict[str, Any], text, location))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    if not (whole := _text_of(path)).strip():
        raise InvalidInput(f"{path} holds no cases.")
    for number, text in enumerate(whole.split("\n"), 1):
        if text.lstrip().startswith("{"):
            yield f"{path}, line {number}", text
        elif text.strip():
            raise InvalidInput(f"{path}, line {number}: each line must be one case, as a JSON object.")


def _gold(line: _CaseLine, roster: tuple[Profile, ...], location: str) -> tuple[GoldTask, ...]:
    tasks = tuple(
        GoldTask(
            key=task.key.casefold(), assignee=profile_name(task.assignee), needs=tuple(map(str.casefold, task.needs))
        )
        for task in line.gold.tasks
    )
    names = {profile.name for profile in roster}
    faults = [f"'{task.assignee}' is not in the roster {line.roster}" for task in tasks if task.assignee not in names]
    if faults := faults + graph.link_faults(tasks):
        raise InvalidInput(f"{location}: in gold, {'; '.join(faults)}.")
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


def _parsed(kind: type[T], text: str, location: str) -> T:
    try:
        return TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise InvalidInput(f"{location}: {faults_in(error)}.") from None


def board_cases(board: Board) -> tuple[list[Case], list[str]]:
    """Returns the cases, and the ids of cards that were skipped because an assignee is no longer routable."""
    roster = tuple(team(board.home).all())
    names = routable(roster)
    cases, passed_over = [], []
    with board.read() as store:
        for task in store.tasks.matching(TaskFilter(include_archived=True)):
            stored = store.plans.live(task.id)
            if not stored or stored.verb != "decompose":
                continue
            plan = Plan.model_validate_json(stored.content)
            if plan.is_tree:
                # An evaluation asks for one level.
                continue
            planned = tuple(GoldTask(key=t.key, assignee=t.assignee or "nobody", needs=t.needs) for t in plan.tasks)
            gold = _as_corrected(store, stored) or planned
            # A plan that had to wait can reach the board only by being approved.
            if stored.waits_because is None and _shape(gold) == _shape(planned):
                continue
            if all(one.assignee in names for one in gold):
                cases.append(Case(task.id, _card_as_planned(store, stored), roster, gold, plan.owner))
            else:
                passed_over.append(task.id)
    return cases, passed_over


def _as_corrected(store: Store, stored: StoredPlan) -> tuple[GoldTask, ...]:
    """The plan's subtasks as they are now, with any corrections by a person.

    Tasks added later are left out, because they depend on results that the planner could not know.
    """
    if any(later.state == PlanState.APPLIED for later in store.plans.of(stored.task_id) if later.id > stored.id):
        return ()
    kept = [step for step in steps(store, stored.task_id) if step.task.finished or not step.task.closed]
    sources = {step.task.id: store.parts.plan_key(step.task.id) for step in kept}
    keys = {task_id: source[1] for task_id, source in sources.items() if source and source[0] == stored.id}
    # Archiving a root cancels what is unfinished, which says nothing about the plan.
    root = store.tasks.get(stored.task_id)
    return tuple(
        GoldTask(
            key=keys[step.task.id],
            assignee=step.task.assignee or "nobody",
            needs=tuple(keys[other.id] for other in step.waits_for if other.id in keys),
        )
        for step in kept
        if step.task.id in keys and (root.finished or not root.closed)
    )


def _shape(tasks: tuple[GoldTask, ...]) -> set[tuple[str, str, frozenset[str]]]:
    return {(task.key, task.assignee, frozenset(task.needs)) for task in tasks}


def _card_as_planned(store: Store, stored: StoredPlan) -> Card:
    """The card as it was planned, before the plan rewrote it and work was done on it."""
    task = store.tasks.get(stored.task_id)
    before: dict[str, Any] = (
        json.loads(stored.replaced) if stored.replaced else {"title": task.title, "body": task.body}
    )
    now = read_card(store, task, without={part.id for part in store.parts.subtasks(task.id)})
    comments = [one for one in store.comments.without_notes(task.id) if one.created_at <= stored.created_at]
    source = now.originals_source or now.body_source or now.title_source
    return replace(
        now,
        title=before["title"],
        body=as_displayed(before["body"] or "") if source else before["body"] or "",
        title_source=source,
        body_source=source,
        comments=tuple(map(remark_of, comments)),
        originals=(),
    )
