"""Keeps people's words when a plan replaces them."""

import json

from orchestrator.domain import Task
from orchestrator.store.store import Store


def keep_persons_words(store: Store, task: Task, planned_on: str) -> None:
    """Before a task's text is replaced: keep it, unless an earlier plan for `planned_on` wrote it."""
    applied = [one for one in store.plans.of(planned_on) if one.state in ("live", "retired", "applied", "undone")]
    written = {(planned["title"], planned["body"]) for one in applied for planned in json.loads(one.content)["tasks"]}
    if (task.title, task.body) not in written:
        store.plans.keep_revision(task)
