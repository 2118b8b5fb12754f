"""The reply that a model gives when it decomposes a card, and the checks of the paths that its tasks name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, PrivateAttr, model_validator
from pydantic_core import CoreSchema

from decomposer import graph
from decomposer.plan import PlanTask
from prompts.model import Line, Note, Points, Reply, Text
from specifier.card import Requirement
from specifier.spec import Risk, Title

MAX_QUESTIONS = 3
_MOST_PATHS = 100
_MOST_FAULTS = 8
_MOST_SUGGESTED = 2
_MOST_NOTES = 10


def _normalised(written: list[str]) -> list[str]:
    if len(written) > _MOST_PATHS:
        raise ValueError(f"has {len(written)} paths, and the limit is {_MOST_PATHS}: name their folders")
    paths = [posixpath.normpath(path.strip("`")) for path in written]
    for path in paths:
        if re.match(r"/|~/|[A-Za-z]:[\\/]|\.\.(/|$)", path) or not path.isprintable():
            raise ValueError(f"{path!r} must be a path inside the repository, counted from its top folder")
    # The top folder says nothing about what a task touches.
    return [path for path in dict.fromkeys(paths) if path != "."]


Paths = Annotated[Points, AfterValidator(_normalised)]


class DraftTask(Reply):
    key: Line
    title: Title
    body: Text
    assignee: Note = Field(default_factory=str)
    needs: list[Line] = Field(default_factory=list)
    acceptance: Points = Field(default_factory=list)
    paths: Paths = Field(default_factory=list)
    new_paths: Paths = Field(default_factory=list)
    reason: Note = Field(default_factory=str)
    risk: Risk = Field(default_factory=lambda: None)
    # The description is for a model whose prompt is a user's own, and says nothing of epics.
    epic: bool = Field(default_factory=bool, description="True only if it is far too large for one agent")
    part_of: Note = Field(default_factory=str)
    # The ids of the requirements that it meets.
    covers: Points = Field(default_factory=list)


class Draft(Reply):
    rationale: Note = Field(default_factory=str)
    tasks: list[DraftTask]
    questions: Points = Field(default_factory=list)
    # Profiles that the card mentions without giving them work: "thanks @writer".
    only_mentioned: Points = Field(default_factory=list)
    # The ids of the document's lines or sections that ask for no work.
    set_aside: Points = Field(default_factory=list)
    _kept: list[PlanTask] = PrivateAttr(default_factory=list)

    @property
    def kept(self) -> list[PlanTask]:
        """The tasks of an earlier plan that stay although the draft does not list them."""
        return self._kept

    def keep_unlisted(self, earlier: Sequence[PlanTask], fixed: Collection[str] = ()) -> list[str]:
        """Let a change to a tree leave out what stays the same, so that it costs no more than the change.

        A task stays in its epic unless it is given another. An epic stays while a task is part of it. An epic's tasks
        stay if none of them is listed. `fixed` holds the keys of tasks that stay in any case.

        Returns a fault for each task that would take the place of another by accident.
        """
        known = {task.key.casefold(): task for task in earlier}
        # A model that lists only the top may count from t1 again, and so reach a key that an epic's task has.
        suspects = [
            (task, old, "part_of" in task.model_fields_set)
            for task in self.tasks
            if (old := known.get(task.key.casefold()))
            and old.part_of
            and old.title != task.title
            and task.part_of.casefold() != old.part_of.casefold()
        ]
        others = [task for task in self.tasks if all(task is not one for one, _, _ in suspects)]
        for task in self.tasks:
            if "part_of" not in task.model_fields_set and task.key.casefold() in known:
                task.part_of = known[task.key.casefold()].part_of
        listed = {task.key.casefold() for task in self.tasks}
        changed = {task.part_of.casefold() for task in self.tasks}
        changed |= {task.key.casefold() for task in self.tasks if "epic" in task.model_fields_set and not task.epic}
        above = graph.ancestors(earlier)
        epics = [known[key].key for key in changed - listed if key in known]
        staying = {key.casefold() for key in [*fixed, *epics, *(one for epic in epics for one in above[epic])]}
        for one in graph.in_tree_order(earlier):
            if one.part_of.casefold() in (staying | listed) - changed:
                staying.add(one.key.casefold())
        self._kept = [one for key, one in known.items() if key in staying - listed and one.key not in fixed]
        opened = {task.part_of.casefold() for task in others}
        untouched = (staying | listed) - changed
        return [
            f"the key '{task.key}' belongs to '{old.title}', a task of the epic '{old.part_of}': give new work a new "
            f"key, or, to change that task, give it the part_of '{old.part_of}' and list all of that epic's tasks"
            for task, old, is_placed in suspects
            if old.part_of.casefold() not in opened and (not is_placed or old.part_of.casefold() in untouched)
        ]

    def given_work(self, mentioned: Sequence[str]) -> list[str]:
        declined = set(map(profile_name, self.only_mentioned))
        return [name for name in mentioned if name not in declined]


@dataclass(frozen=True)
class Offer:
    """What a model may put in its plan for one card. A plain card needs none of the fields for trees and documents."""

    # Any other assignee passes the checks, because routing replaces it without another request.
    assignees: Sequence[str]
    max_tasks: int
    # How many levels the plan may still have.
    levels: int = 1
    # Whether the model is to change a plan that is a tree already.
    has_tree: bool = False
    requirements: Sequence[Requirement] = ()
    # The repository's paths, as in `Card`.
    tracked: Mapping[str, bool] | None = None

    def schema(self, faults_of: Callable[[Draft], list[str]], *, only_tasks: bool = False) -> type[Draft]:
        """The schema of a reply, which is refused if it has faults or names a path that does not exist."""
        offer = self

        # A docstring here could reach the model's schema.
        class Plan(Draft):
            @model_validator(mode="after")
            def _can_run(self) -> Self:
                return self.refusing(faults_of(self) or _path_faults(self, offer.tracked))

            @classmethod
            def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
                schema = handler.resolve_ref_schema(handler(core))
                plan = schema["properties"]
                offer.adapt(plan, handler.resolve_ref_schema(plan["tasks"]["items"])["properties"])
                if only_tasks:
                    del plan["questions"], plan["only_mentioned"]
                return schema

        return Plan

    def adapt(self, plan: dict[str, Any], task: dict[str, Any]) -> None:
        """Change the JSON schema's properties, of the plan and of a task, to those on offer."""
        task["assignee"]["enum"] = list(self.assignees)
        if self.levels == 1:
            del task["epic"]
        if not self.has_tree:
            del task["part_of"]
        if not self.requirements:
            del task["covers"], plan["set_aside"]

    @property
    def more_of_task(self) -> str:
        """The fields that `adapt` leaves, for a prompt's example. A reply may never fit if the two differ."""
        fields = {'"epic": false': self.levels > 1, '"part_of": ""': self.has_tree, '"covers": []': self.requirements}
        return "".join(f", {field}" for field, is_offered in fields.items() if is_offered)

    @property
    def more_of_plan(self) -> str:
        return ', "set_aside": []' if self.requirements else ""

    @property
    def outline(self) -> list[tuple[str, str]]:
        """The id and the words of each requirement, and before them those of each section that it lies in."""
        listed: dict[str, str] = {}
        for one in self.requirements:
            listed |= {key: f"{'#' * level} {heading}" for level, (key, heading) in enumerate(one.sections, 1)}
            listed[one.id] = one.text
        return list(listed.items())

    def faults(self, draft: Draft) -> list[str]:
        """It also puts a section's requirements in place of the section, wherever the draft names one."""
        within = defaultdict(list)
        for one in self.requirements:
            for key, _ in one.sections:
                within[key.casefold()].append(one.id)

        def expanded(ids: Sequence[str]) -> list[str]:
            return [one for key in ids for one in within.get(key.casefold(), [key])]

        draft.set_aside = expanded(draft.set_aside)
        for task in draft.tasks:
            task.covers = expanded(task.covers)
        known = {one.id.casefold() for one in self.requirements}
        named = dict.fromkeys([*draft.set_aside, *(one for task in draft.tasks for one in task.covers)])
        unknown = [one for one in named if one.casefold() not in known]
        return (
            [f"unknown requirement ids {', '.join(unknown)}: use only the listed ids that begin with L"]
            if unknown
            else []
        )


def draft_schema(
    offer: Offer, *, may_ask: bool = False, mentioned: Sequence[str] = (), earlier: Sequence[PlanTask] = ()
) -> type[Draft]:
    """The schema of a card's first level. `earlier` holds the tasks of the proposal that is being revised."""

    def faults_of(draft: Draft) -> list[str]:
        found = draft.keep_unlisted(_not_replaced(earlier, draft))
        found += _shape_faults(draft, may_ask) + offer.faults(draft)
        found += graph.faults(draft.tasks, offer.max_tasks, kept=draft.kept)
        if not offer.has_tree and any(len(above) >= offer.levels for above in graph.ancestors(draft.tasks).values()):
            found.append("leave out part_of: give one level of tasks")
        return found + [
            f"the card gives work to @{name}, but no task has the assignee '{name}' "
            "(if it gives none, list the name in only_mentioned)"
            for name in ignored_mentions(draft, mentioned)
        ]

    return offer.schema(faults_of)


def _not_replaced(earlier: Sequence[PlanTask], draft: Draft) -> list[PlanTask]:
    """A model may give an epic's key to other work, which must not get that epic's tasks. The title tells."""
    titles = {task.key.casefold(): task.title for task in draft.tasks}
    replaced = {task.key for task in earlier if titles.get(task.key.casefold(), task.title) != task.title}
    above = graph.ancestors(earlier)
    return [task for task in earlier if task.key.casefold() in titles or replaced.isdisjoint(above[task.key])]


def _shape_faults(draft: Draft, may_ask: bool) -> list[str]:
    if draft.questions and not may_ask:
        return ["no more questions can be asked: give tasks, and state your assumptions in them"]
    if not draft.tasks and not draft.questions:
        return ["there are no tasks: give at least one"]
    if draft.tasks and draft.questions:
        return ["give tasks or questions, not both"]
    if len(draft.questions) > MAX_QUESTIONS:
        return [f"ask at most {MAX_QUESTIONS} questions"]
    return []


def ignored_mentions(draft: Draft, mentioned: Sequence[str]) -> list[str]:
    """The profiles that the card gives work to, but that have no task in the draft."""
    mentioned = draft.given_work(mentioned)
    # With one task and one mention, routing can give the task to that profile without asking again.
    if not draft.tasks or len(draft.tasks) == len(mentioned) == 1:
        return []
    assigned = {profile_name(task.assignee) for task in draft.tasks}
    return [name for name in mentioned if name not in assigned]


def profile_name(written: str) -> str:
    return written.removeprefix("@").casefold()


def _path_faults(draft: Draft, tracked: Mapping[str, bool] | None) -> list[str]:
    if tracked is None:
        return []
    created = [path for task in draft.tasks for path in task.new_paths]
    unknown = [(task.key, path) for task in draft.tasks for path in task.paths if path not in tracked]
    known = {one for path in [*tracked, *created] for one in _with_folders(path)} if unknown else set()
    missing = [
        (key, path) for key, path in unknown if path not in known and set(created).isdisjoint(_with_folders(path))
    ]
    faults = []
    for key, path in missing[:_MOST_FAULTS]:
        name = posixpath.basename(path).casefold()
        alike = [one for one, may_name in tracked.items() if may_name and posixpath.basename(one).casefold() == name]
        hint = f" (there is {' and '.join(alike[:_MOST_SUGGESTED])})" if alike else ""
        faults.append(f"'{path}' of task '{key}' does not exist{hint}")
    return [f"correct or drop each path, or put it in new_paths if it is new: {'; '.join(faults)}"] if faults else []


def _with_folders(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def overlap_notes(tasks: Sequence[PlanTask]) -> list[str]:
    """A note for each pair of tasks that list the same path, and of which neither waits for the other."""
    by_key = {task.key: task for task in tasks}
    before: dict[str, set[str]] = {}
    listed_by = defaultdict(list)
    needs, epics = graph.waits(tasks), graph.children(tasks)
    for key in (key for stage in graph.stages(needs) for key in stage):
        before[key] = {one for need in needs[key] for one in (need, *before.get(need, ()))}
        for path in () if key in epics else dict.fromkeys([*by_key[key].paths, *by_key[key].new_paths]):
            listed_by[path].append(key)
    shared = defaultdict(list)
    for path, keys in listed_by.items():
        for first, second in combinations(keys, 2):
            if first not in before[second]:
                shared[first, second].append(path)
    notes = [
        f"'{by_key[first].title}' and '{by_key[second].title}' may run at once, and both touch {', '.join(paths)}."
        for (first, second), paths in shared.items()
    ]
    rest = [f"{len(notes) - _MOST_NOTES} more pairs of tasks may touch one path at once."]
    return notes if len(notes) <= _MOST_NOTES else notes[:_MOST_NOTES] + rest
