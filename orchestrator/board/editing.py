"""A person's changes to a task's text, priority, tags, status and recorded result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator import limits
from orchestrator.board.actor import PERSON, Actor
from orchestrator.board.readiness import settle
from orchestrator.domain import Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move


@dataclass(frozen=True)
class Edit:
    """None leaves a field as it is."""

    title: str | None = None
    body: str | None = None
    priority: int | None = None
    add_tags: Sequence[str] = ()
    remove_tags: Sequence[str] = ()
    result: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None
    status: Literal["triage", "ready"] | None = None
    check: str | None = None


def edit(store: Store, task_id: str, change: Edit, actor: Actor = PERSON) -> list[str]:
    """Return the names of the fields that changed."""
    check_edit(change)
    if change.check is not None or change.status:
        actor.check_is_person("set a check or a status")
    with store.transaction():
        task = store.tasks.get(task_id)
        actor.check_may_change(task)
        wanted = {"title": change.title and change.title.strip(), "body": change.body, "result": change.result}
        text = {name: value for name, value in wanted.items() if value not in (None, getattr(task, name))}
        if text:
            store.tasks.update(task, **text)
        fields = [*text, *_retag(store, task, change), *_amend_handoff(store, task, change)]
        if change.check not in (None, store.checks.of(task.id) or ""):
            store.checks.put(task.id, change.check or "")
            fields.append("check")
        if fields:
            store.events.add(task.id, "edited", {"fields": fields})
        if change.priority not in (None, task.priority):
            store.tasks.update(task, priority=change.priority)
            store.events.add(task.id, "reprioritized", {"priority": change.priority})
            fields.append("priority")
        if change.status not in (None, task.status):
            restate(store, store.tasks.get(task.id), Move.RETHINK if change.status == "triage" else Move.REOPEN)
            fields.append("status")
        return fields


def restate(store: Store, task: Task, move: Move) -> None:
    task = store.tasks.move(task, move, completed_at=None, consecutive_failures=0, last_failure_error=None)
    store.events.add(task.id, "status", {"status": task.status})
    # What waited for a reopened task waits again.
    for affected in [task, *store.links.dependants(task.id)]:
        settle(store, affected)


def check_edit(change: Edit) -> None:
    if change.title is not None:
        limits.check_title(change.title.strip())
    for name in ("body", "result", "summary", "check"):
        limits.check_text(name, getattr(change, name))
    limits.check_metadata(change.metadata)
    limits.check_number("priority", change.priority, -limits.MAX_NUMBER)
    for tag in change.add_tags:
        limits.check_name("tag", tag)


def _retag(store: Store, task: Task, change: Edit) -> list[str]:
    before = store.tasks.tags(task.id)
    store.tasks.add_tags(task.id, change.add_tags)
    store.tasks.remove_tags(task.id, change.remove_tags)
    return ["tags"] if store.tasks.tags(task.id) != before else []


def _amend_handoff(store: Store, task: Task, change: Edit) -> list[str]:
    report = {name: value for name in ("summary", "metadata") if (value := getattr(change, name)) is not None}
    if (report or change.result is not None) and not task.finished:
        raise Conflict(f"{task.id} is not done, so it has no result to edit. Use `triago complete`.")
    if report:
        completed = [run.id for run in store.runs.of(task.id) if run.outcome == "completed"]
        if completed:
            store.runs.update(completed[-1], **report)
        else:
            store.runs.close(store.runs.open(task), "completed", **report)
    return list(report)
