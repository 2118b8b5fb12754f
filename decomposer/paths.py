"""The paths that a plan's tasks say they will touch: whether they exist, and which tasks would meet in one."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, TypeVar

from pydantic import model_validator

from decomposer.graph import children, stages, waits
from decomposer.plan import PlanTask
from decomposer.schema import Draft

DraftT = TypeVar("DraftT", bound=Draft)

_MOST_FAULTS = 8
_MOST_SUGGESTED = 2
_MOST_NOTES = 10


def checking_paths(schema: type[DraftT], tracked: Mapping[str, bool] | None) -> type[DraftT]:
    """The schema, with a check that each task's `paths` exist. `tracked` is as in `Card`."""
    if tracked is None:
        return schema

    def check(draft: Draft) -> Draft:
        if found := _faults(draft, tracked):
            raise ValueError(f"correct or drop each path, or put it in new_paths if it is new: {'; '.join(found)}")
        return draft

    body: dict[str, Any] = {"_paths_exist": model_validator(mode="after")(check), "__module__": __name__}
    return type(schema.__name__, (schema,), body)


def _faults(draft: Draft, tracked: Mapping[str, bool]) -> list[str]:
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
    return faults


def _with_folders(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def overlap_notes(tasks: Sequence[PlanTask]) -> list[str]:
    """A note for each pair of tasks that list the same path, and of which neither waits for the other."""
    by_key = {task.key: task for task in tasks}
    before: dict[str, set[str]] = {}
    listed_by = defaultdict(list)
    needs, epics = waits(tasks), children(tasks)
    for key in (key for stage in stages(needs) for key in stage):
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
