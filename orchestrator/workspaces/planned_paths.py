"""Compares the paths that a plan gave a task with those that its work changed."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import chain

from orchestrator.domain.landing import Workspace
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.workspaces.git import Git, printable

_MOST_LISTED = 100


@dataclass(frozen=True)
class PathComparison:
    planned: list[str]
    # These three are None until the task is done. Each holds at most the first hundred paths.
    changed: list[str] | None = None
    # Changed, and not planned.
    unplanned: list[str] | None = None
    # Planned, and not changed.
    untouched: list[str] | None = None
    unplanned_count: int = 0


def planned_paths(store: Store, task: Task) -> list[str]:
    """The paths, old and new, that its plan gave a task. A root has those of the subtasks that still stand."""

    @cache
    def tasks_in(plan_id: int) -> dict[str, dict[str, list[str]]]:
        return {one["key"]: one for one in json.loads(store.plans.get(plan_id).content)["tasks"]}

    def as_planned(one: Task) -> dict[str, list[str]]:
        """The task in its own plan if that rewrote it, or else in its root's."""
        if (live := store.plans.live(one.id)) and len(own := tasks_in(live.id)) == 1:
            return next(iter(own.values()))
        source = store.parts.plan_key(one.id)
        return tasks_in(source[0]).get(source[1], {}) if source else {}

    subtasks = [one for one in store.parts.descendants(task.id) if one.finished or not one.closed]
    lists = (entry.get(field, ()) for entry in map(as_planned, [task, *subtasks]) for field in ("paths", "new_paths"))
    return list(dict.fromkeys(chain.from_iterable(lists)))


def compared(store: Store, git: Git, task: Task, workspace: Workspace, planned: list[str]) -> PathComparison:
    """For a task that is done. A planned folder covers every file in it."""
    changed = _own_changes(store, git, task, workspace)
    unplanned = [path for path in changed if not any(_covers(one, path) for one in planned)]
    untouched = [one for one in planned if not any(_covers(one, path) for path in changed)]
    return PathComparison(
        planned, changed[:_MOST_LISTED], unplanned[:_MOST_LISTED], untouched[:_MOST_LISTED], len(unplanned)
    )


def _covers(planned: str, path: str) -> bool:
    return f"{path}/".startswith(f"{planned}/")


def _own_changes(store: Store, git: Git, task: Task, workspace: Workspace) -> list[str]:
    """The files that differ from the base through the task's commits or its subtasks', and not a prerequisite's."""
    subtasks = {one.id for one in store.parts.descendants(task.id)}
    earlier = [store.workspaces.of(one.id) for one in store.links.prerequisites(task.id) if one.id not in subtasks]
    base, tip = str(workspace.base_commit), str(workspace.head_commit)
    others = filter(None, [base, workspace.base_to_merge, *(one.head_commit for one in earlier)])
    # A prerequisite may have worked in another repository.
    commits = git("rev-list", "--ignore-missing", "--no-merges", tip, "--not", *others)
    touched = git.names("diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-commit-id", stdin=f"{commits}\n")
    return sorted(map(printable, set(touched).intersection(git.changed_between(base, tip))))
