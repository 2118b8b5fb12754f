"""Changing a task: its text, priority, tags, assignee and status. Also commenting on it, and mending its values."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from orchestrator import limits
from orchestrator.board.bounds import set_budget
from orchestrator.board.dependencies import settle
from orchestrator.board.holds import end_passing_hold, hold
from orchestrator.board.outsiders import after_edit
from orchestrator.board.runs import UNCLAIMED, RunEnd, end_run
from orchestrator.domain.plan import PlanState
from orchestrator.domain.problem import Conflict, Remedy, UnknownTask
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import THE_PERSON, Author, Move, Role, Status, Task, destination
from orchestrator.store.hermes_versions import PROVIDER
from orchestrator.store.store import Store
from orchestrator.store.values import MalformedValue, names_task

_BACK_TO: dict[str, Move] = {
    Status.TRIAGE: Move.RETHINK,
    Status.BLOCKED: Move.BLOCK,
    Status.REVIEW: Move.BLOCK,
    Status.SCHEDULED: Move.BLOCK,
}


@frozen
class Edit:
    """The changes to make to a task. None leaves a field as it is."""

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
    # Stored for other programs, and not used for routing. An empty string clears the field.
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    # The worker's model. An empty string goes back to the profile's.
    model_override: str | None = None
    # An empty string removes the budget.
    budget_usd: float | Literal[""] | None = None


def edit(store: Store, task_id: str, change: Edit, by: Author = THE_PERSON) -> list[str]:
    """Apply the changes, and return the names of the fields that changed."""
    check_edit(change)
    with store.transaction():
        task = store.tasks.get(task_id)
        wanted = {"title": change.title and change.title.strip(), "body": change.body, "result": change.result}
        malformed = store.malformed.columns_of(task.id)

        def is_new(name: str, value: object, present: object) -> bool:
            # A malformed value is replaced even by the very text that is shown for it.
            return value is not None and (value != present or name in malformed)

        text = {name: value for name, value in wanted.items() if is_new(name, value, getattr(task, name))}
        for name in ("workflow_template_id", "current_step_key"):
            if is_new(name, value := getattr(change, name), getattr(task, name) or ""):
                text[name] = value or None
        model = change.model_override and change.model_override.strip()
        if is_new("model_override", model, task.model_override or ""):
            text["model_override"] = model or None
            # The provider was chosen for the earlier model.
            store.tasks.clear_extra(task.id, PROVIDER)
        if text:
            store.tasks.update(task, **text)
        for part in text.keys() & {"title", "body"}:
            author, before = getattr(store.authors.of(task), part), getattr(task, part) or ""
            store.authors.put(task.id, **{part: after_edit(author, before, by, text[part] or "")})
        fields = [*text, *_retag(store, task, change), *_amend_handoff(store, task, change)]
        if change.check not in (None, store.checks.of(task.id) or ""):
            store.checks.put(task.id, change.check or "")
            fields.append("check")
        if change.budget_usd is not None:
            set_budget(store, task, None if change.budget_usd == "" else change.budget_usd, "user")
            fields.append("budget")
        if fields:
            store.planning.forget_failure(task.id)
            store.events.add(task.id, "edited", {"fields": fields})
        is_reprioritized = is_new("priority", change.priority, task.priority)
        # Even if nothing changes, triage must know that a person wants this value.
        if change.priority is not None and (is_reprioritized or not priority_is_set(store, task)):
            prioritize(store, task, change.priority)
            fields += ["priority"] if is_reprioritized else []
        if change.status not in (None, task.status):
            if change.status == "triage":
                reset_status(store, store.tasks.get(task.id), Move.RETHINK)
            else:
                reopen(store, store.tasks.get(task.id))
            fields.append("status")
        return fields


def check_edit(change: Edit) -> None:
    if change.title is not None:
        limits.check_title(change.title.strip())
    for name in ("body", "result", "summary", "check"):
        limits.check_text(name, getattr(change, name))
    limits.check_metadata(change.metadata)
    limits.check_model(change.model_override)
    limits.check_budget(change.budget_usd or None)
    limits.check_number("priority", change.priority, -limits.MAX_NUMBER)
    limits.check_name("workflow template id", change.workflow_template_id or None)
    limits.check_name("step key", change.current_step_key or None)
    for tag in change.add_tags:
        limits.check_name("tag", tag)


def check_erases_nothing(what: str, present: object, based_on: object, wanted: object) -> None:
    """Refuse an edit that began from `based_on`, if someone has stored another value since. None checks nothing."""
    if based_on is not None and present not in (based_on, wanted):
        raise Conflict(f"The {what} was changed while you were editing it. Read the new one before you replace it.")


def reset_status(store: Store, task: Task, move: Move) -> None:
    """Reopen a task or send it to triage, and forget its completion and its failures. Call inside a transaction."""
    if task.status == Status.ARCHIVED:
        store.cards.update(task.id, archived_from=None)
    request = store.events.review_request(task.id) if task.status in (Status.REVIEW, Status.DONE) else None
    # The task's reviewer would otherwise be the one to do it again.
    if request and request.implementer not in ("", task.assignee):
        store.events.add(task.id, "assigned", {"assignee": request.implementer})
        task = store.tasks.update(task, assignee=request.implementer)
    task = store.tasks.move(task, move, completed_at=None, consecutive_failures=0, last_failure_error=None)
    store.planning.forget_failure(task.id)
    store.events.add(task.id, "status", {"status": task.status})
    # The dependants of a reopened task must wait for it again.
    for affected in [task, *store.links.dependants(task.id)]:
        settle(store, affected)


def reopen(store: Store, task: Task) -> None:
    """Put a task in the queue as it is, with the subtasks that were archived with it. Call inside a transaction."""
    subtasks = archived_with(store, task)
    reset_status(store, task, Move.REOPEN)
    end_passing_hold(store, task.id, "user")
    drop_proposal(store, task)
    for subtask in subtasks:
        was = store.cards.of(subtask.id).archived_from
        reset_status(store, subtask, Move.REOPEN)
        # One that was not free to start must not start now.
        if not was:
            hold(store, subtask.id, "triago", reason="it may have been blocked before it was archived")
        elif move := _BACK_TO.get(was):
            moved = store.tasks.move(store.tasks.get(subtask.id), move)
            store.events.add(subtask.id, "status", {"status": moved.status})


def archived_with(store: Store, root: Task) -> list[Task]:
    """The subtasks, at any depth, that were cancelled because this task was archived."""
    found = [root] if root.status == Status.ARCHIVED else []
    for task in found:
        cancelled = [one for one in store.parts.subtasks(task.id) if one.closed and not one.finished]
        found += [one for one in cancelled if store.cards.of(one.id).archived_from is not None and one not in found]
    return found[1:]


def drop_proposal(store: Store, task: Task) -> None:
    """A card that goes on without its plan can no longer take that plan, and must not wait for its approval."""
    if (proposal := store.plans.proposal(task.id)) and proposal.verb != "replan":
        store.plans.move(proposal, PlanState.STALE)


def assign(store: Store, task_id: str, profile: str | None, **origin: str) -> Task:
    """`origin` is added to the event."""
    assignee = assignee_name(profile)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.assignee != assignee:
            if task.status == Status.RUNNING:
                raise Conflict(
                    "Cannot reassign ",
                    task,
                    f" while {task.assignee} is running it.",
                    Remedy("reassign", (task.id,), f"{assignee or 'none'} --reclaim", "To stop that run"),
                )
            # The failure count starts again, because it was the previous assignee that failed.
            task = store.tasks.update(task, assignee=assignee, consecutive_failures=0, last_failure_error=None)
            store.events.add(task.id, "assigned", {"assignee": assignee} | origin)
        _reassign_proposal(store, task)
        return settle(store, task)


def _reassign_proposal(store: Store, task: Task) -> None:
    """A proposal of one task is about the card itself, so it takes the card's new assignee, as a new revision."""
    proposal = store.plans.proposal(task.id)
    if proposal is None or proposal.verb == "replan":
        return
    plan = json.loads(proposal.content)
    if len(plan["tasks"]) == 1 and plan["tasks"][0]["assignee"] != task.assignee:
        plan |= {"owner": task.assignee, "tasks": [plan["tasks"][0] | {"assignee": task.assignee, "reason": ""}]}
        same = {name: getattr(proposal, name) for name in ("verb", "basis", "model", "author", "waits_because")}
        store.plans.propose(task.id, content=json.dumps(plan), **same)


def assignee_name(written: str | None) -> str | None:
    """Normalise a written name: `@Backend` becomes `backend`, and `none` becomes None."""
    name = (written or "").strip().removeprefix("@").lower()
    if name in ("", "none"):
        return None
    limits.check_name("assignee", name)
    return name


def comment(store: Store, task_id: str, author: str, body: str, role: Role = Role.PERSON) -> None:
    limits.check_name("author", author)
    limits.check_filled("comment", body)
    with store.transaction():
        store.comments.add(store.tasks.get(task_id).id, author, body, role)
        store.events.add(task_id, "commented", {"author": author, "len": len(body)})


def note(store: Store, task_id: str, kind: str, text: str) -> bool:
    """Add a note from Triago to a task. Returns False if the task already has that note.

    The note is stored as a comment as well as an event, because `gc` deletes old events but never comments.
    """
    with store.transaction():
        if any(comment.is_note and comment.body == text for comment in store.comments.of(task_id)):
            return False
        store.comments.note(task_id, text)
        store.events.add(task_id, kind, {"comment": text}, store.tasks.get(task_id).current_run_id)
    return True


def prioritize(store: Store, task: Task, priority: int, **origin: str) -> None:
    """`origin` is added to the event. Call inside a transaction."""
    store.tasks.update(task, priority=priority)
    store.events.add(task.id, "reprioritized", {"priority": priority, **origin})


def priority_is_set(store: Store, task: Task) -> bool:
    """Whether a person has chosen the card's priority, even if they chose 0."""
    if last := store.events.last_priority(task.id):
        return not last.is_by_triage or last.value != task.priority
    return bool(task.priority) or store.cards.of(task.id).has_priority


def _retag(store: Store, task: Task, change: Edit) -> list[str]:
    before = store.tasks.tags(task.id)
    # In this order, so that `Bug` can be replaced by `bug`.
    store.tasks.remove_tags(task.id, change.remove_tags)
    store.tasks.add_tags(task.id, (tag for tag in change.add_tags if tag not in change.remove_tags))
    return ["tags"] if store.tasks.tags(task.id) != before else []


def _amend_handoff(store: Store, task: Task, change: Edit) -> list[str]:
    report = {name: value for name in ("summary", "metadata") if (value := getattr(change, name)) is not None}
    if (report or change.result is not None) and not task.finished:
        raise Conflict(
            task, " is not done, so it has no result to edit.", Remedy("complete", (task.id,), purpose="To finish it")
        )
    if report:
        completed = [run.id for run in store.runs.of(task.id) if run.outcome == RunOutcome.COMPLETED]
        if completed:
            store.runs.update(completed[-1], **report)
        else:
            store.runs.close(store.runs.open(task), RunOutcome.COMPLETED, **report)
    return list(report)


@frozen
class Archival:
    """What archiving a task did to others: the subtasks that it cancelled, and the dependants that it left waiting."""

    cancelled: list[Task]
    left_waiting: list[Task]


def block(store: Store, task_id: str, reason: str) -> None:
    limits.check_filled("reason", reason)
    with store.transaction():
        task = store.tasks.get(task_id)
        destination(task, Move.BLOCK)
        end_run(store, task, RunEnd(RunOutcome.BLOCKED, payload={"reason": reason}, report={"summary": reason}))


def unblock(store: Store, task_id: str, reason: str | None = None, by: Author = THE_PERSON) -> Task:
    with store.transaction():
        task = store.tasks.get(task_id)
        task = store.tasks.move(task, Move.UNBLOCK, consecutive_failures=0, last_failure_error=None)
        if reason:
            comment(store, task.id, by.name, reason, by.role)
        store.events.add(task.id, "unblocked")
        return settle(store, task)


def archive(store: Store, task_id: str) -> Archival:
    """Archive a task together with its unfinished subtasks, at any depth."""
    with store.transaction():
        root = store.tasks.get(task_id)
        archived = [root]
        _archive_one(store, root)
        for task in archived:
            for subtask in store.parts.subtasks(task.id):
                store.cards.update(subtask.id, archived_from=None if subtask.closed else str(subtask.status))
                if not subtask.closed:
                    _archive_one(store, subtask, {"was": subtask.status})
                    archived.append(subtask)
        abandoned = [task for task in archived if not task.finished]
        waiting = {other.id: other for task in abandoned for other in store.links.dependants(task.id)}
        return Archival(archived[1:], [task for task in waiting.values() if not task.closed])


def _archive_one(store: Store, task: Task, payload: dict[str, str] | None = None) -> None:
    # Once a task is archived, only `completed_at` tells whether it was finished. The old value cannot be trusted,
    # because another program may have reopened the task without clearing it.
    completed_at = (task.completed_at or store.now()) if task.status == Status.DONE else None
    store.tasks.move(task, Move.ARCHIVE, completed_at=completed_at, **UNCLAIMED)
    if task.current_run_id:
        store.runs.close(task.current_run_id, RunOutcome.RECLAIMED)
    store.events.add(task.id, "archived", payload, run_id=task.current_run_id)


def mend(store: Store, task_id: str) -> list[str]:
    """Store each of the task's malformed values as it is shown, and return their names, such as `tasks.title`.

    The event keeps what was stored before, so nothing is lost.
    """
    with store.transaction():
        values = [one for one in store.malformed.all() if one.task_id == task_id or names_task(one, task_id)]
        own_ids = [one for one in values if one.table == "tasks" and names_task(one, task_id)]
        if not own_ids and not store.tasks.find(task_id):
            raise UnknownTask(task_id)
        # A task whose id is missing, or reads the same as another's, needs a new one. Its rows follow it.
        new_ids = {}
        for one in own_ids:
            is_free = task_id and not store.tasks.find(task_id)
            new_ids[one.stored] = task_id if is_free else store.tasks.unused_id()
            store.malformed.mend(one, new_ids[one.stored])
        for one in values:
            if one not in own_ids:
                new_id = new_ids.get(one.stored) if names_task(one, task_id) else None
                store.malformed.mend(one, new_id or one.replacement)
        fields = list(dict.fromkeys(f"{one.table}.{one.column}" for one in values))
        for mended_id in (new_ids.values() or [task_id]) if values else ():
            store.events.add(mended_id, "mended", {"fields": fields, "stored": list(map(_record, values))})
        return fields


def _record(value: MalformedValue) -> dict[str, object]:
    stored = {"hex": value.stored.hex()} if isinstance(value.stored, bytes) else {"text": str(value.stored)}
    return {"table": value.table, "row": value.row, "column": value.column} | ({} if value.stored is None else stored)
