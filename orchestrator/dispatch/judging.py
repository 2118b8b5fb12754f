"""What a judge that is only a model must not pass, and who can mend it instead."""

from dataclasses import dataclass

from orchestrator.agents import MODEL
from orchestrator.board import checks, reviews
from orchestrator.dispatch.lanes import EMBEDDED, Lane, lane_of
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.store.store import Store


@dataclass(frozen=True)
class KnownGap:
    title: str
    body: str


def known_gap(store: Store, root: Task) -> KnownGap | None:
    """Work that the root certainly still needs. A judge without tools can only add a task for it."""
    if words := store.events.changes_wanted(root.id):
        return KnownGap("Make the requested changes", words)
    if failure := checks.failure_in_run(store, root):
        return KnownGap("Make the project's check pass", f"With all parts merged, {failure}:\n\n{failure.output}")
    return None


def who_can_edit(home: Home, store: Store, root: Task, preferred_id: str = "") -> str | None:
    """A profile of the plan that has an agent: the preferred subtask's, else the first that is no reviewer."""
    subtasks = [task for task in store.parts.subtasks(root.id) if task.finished and task.assignee]
    subtasks.sort(key=lambda task: (bool(reviews.last_verdict(store, task)), task.id != preferred_id))
    for task in subtasks:
        if isinstance(lane := lane_of(home, str(task.assignee)), Lane) and lane.name not in (MODEL, EMBEDDED):
            return task.assignee
    return None
