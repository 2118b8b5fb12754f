"""Completing a task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator import limits
from orchestrator.board.actor import PERSON, Actor
from orchestrator.board.claims import UNCLAIMED, close_run
from orchestrator.board.readiness import open_prerequisites, release_dependants, settle
from orchestrator.domain import Run, Status, Task
from orchestrator.errors import Conflict, InvalidInput
from orchestrator.store.store import Store
from orchestrator.transitions import Move, destination

_TASK_ID = re.compile(r"\bt_[0-9a-f]{8,}\b")
_FAILING = re.compile(
    r"fail|reject|not?(\b|_)|false|(changes?.requested|request.changes|needs.(work|changes))", re.IGNORECASE
)
_PASSING = re.compile(r"pass|approve|accept|succe|(ok|lgtm|yes|true)\b", re.IGNORECASE)
_EVENT_SUMMARY_CHARACTERS = 400
_SUCCEEDED = {"consecutive_failures": 0, "last_failure_error": None, "block_kind": None, "block_recurrences": 0}


@dataclass(frozen=True)
class Report:
    result: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None
    # The tasks that the worker says it created.
    created_cards: Sequence[str] = ()

    @classmethod
    def of(cls, run: Run) -> "Report":
        return cls(summary=run.summary, metadata=run.metadata if isinstance(run.metadata, dict) else None)

    @property
    def handoff(self) -> str | None:
        return self.summary or self.result

    @property
    def verdicts(self) -> list[str]:
        facts = (self.metadata or {}).items()
        return [
            str(value).strip() for name, value in facts if name.lower() in ("verdict", "approved") and value is not None
        ]

    @property
    def is_failing_verdict(self) -> bool:
        return any(map(_FAILING.match, self.verdicts))


@dataclass(frozen=True)
class Completion:
    now_ready: Sequence[Task] = ()
    # Whether it is a root that will be judged again, once these new subtasks are done.
    is_delegated: bool = False
    waits_for: Sequence[Task] = ()
    # Whether a failing verdict left it blocked.
    is_blocked: bool = False
    # The other host that has its worktree, and will complete it.
    left_to: str | None = None


def complete(
    store: Store, task_id: str, report: Report | None = None, actor: Actor = PERSON, *, checked: str | None = None
) -> Completion:
    """`checked` is the check that the caller has run or waived. See dispatch.checks."""
    report = report or Report()
    check_report(report)
    with store.transaction():
        task = store.tasks.get(task_id)
        actor.check_may_change(task)
        phantoms = [card for card in report.created_cards if not _was_created_by(store, card, task, actor)]
        if not phantoms:
            return _complete(store, task, report, checked)
        store.events.add(task.id, "completion_blocked_hallucination", {"phantom_cards": phantoms}, task.current_run_id)
    raise Conflict(
        f"Cannot complete {task_id}: {', '.join(phantoms)} is not a task that this worker created. "
        "Correct the list of created cards, and complete again."
    )


def check_report(report: Report) -> None:
    limits.check_text("result", report.result)
    limits.check_text("summary", report.summary)
    limits.check_metadata(report.metadata)
    if unclear := [word for word in report.verdicts if not (_FAILING.match(word) or _PASSING.match(word))]:
        raise InvalidInput(f"The verdict '{unclear[0]}' is unclear, and later work depends on it. Give pass or fail.")


def with_verdict(metadata: dict[str, Any] | None, verdict: str | None) -> dict[str, Any] | None:
    return (metadata or {}) | {"verdict": verdict} if verdict else metadata


def has_new_subtasks(store: Store, task: Task) -> bool:
    """Whether a running root was given more work in this run. That work may have finished already."""
    if task.status != Status.RUNNING or not (subtasks := store.parts.subtasks(task.id)):
        return False
    claimed = store.events.latest(task.id, "claimed")
    creations = [store.events.latest(subtask.id, "created") for subtask in subtasks if subtask.finished]
    return store.links.is_waiting(task.id) or any(claimed and made and made.id > claimed.id for made in creations)


def delegate(store: Store, root: Task, report: Report) -> Completion:
    """End a root's run and send it back to wait, inside the caller's transaction."""
    waits_for = open_prerequisites(store, root.id)
    for task in waits_for:
        if store.parts.root(task.id) is None:
            store.parts.add(task.id, root.id)
    run_id = close_run(store, root, "delegated", summary=report.handoff, metadata=report.metadata)
    store.events.add(root.id, "dependency_wait", {"parents": [task.id for task in waits_for]}, run_id)
    settle(store, store.tasks.move(root, Move.DELEGATE, **UNCLAIMED, **_SUCCEEDED))
    return Completion(is_delegated=True, waits_for=waits_for)


def _complete(store: Store, task: Task, report: Report, checked: str | None) -> Completion:
    if has_new_subtasks(store, task):
        return delegate(store, task, report)
    if task.status in (Status.TODO, Status.BLOCKED) and (waits_for := open_prerequisites(store, task.id)):
        listed = ", ".join(f"{other.id} ({other.title})" for other in waits_for)
        raise Conflict(f"Cannot complete {task.id}: it waits for {listed}. Complete or unlink that first.")
    if report.is_failing_verdict:
        return _fail_review(store, task, report)
    destination(task, Move.COMPLETE)
    if store.checks.of(task.id) != checked:
        raise Conflict(f"Cannot complete {task.id}: its check has not been run. Complete it again.")
    result = report.result or report.summary or task.result
    store.tasks.move(task, Move.COMPLETE, result=result, completed_at=store.now(), **UNCLAIMED, **_SUCCEEDED)
    run_id = close_run(store, task, "completed", summary=report.handoff, metadata=report.metadata)
    first_line = (report.handoff or "").strip().partition("\n")[0][:_EVENT_SUMMARY_CHARACTERS]
    store.events.add(
        task.id, "completed", {"result_len": len(report.result or ""), "summary": first_line or None}, run_id
    )
    named = dict.fromkeys(_TASK_ID.findall(f"{report.summary} {report.result}"))
    if unknown := [task_id for task_id in named if store.tasks.find(task_id) is None]:
        store.events.add(task.id, "suspected_hallucinated_references", {"phantom_refs": unknown}, run_id)
    return Completion(now_ready=release_dependants(store, task.id))


def _fail_review(store: Store, task: Task, report: Report) -> Completion:
    """Left undone, it holds everything that waits for it."""
    if task.status != Status.BLOCKED:
        store.tasks.move(task, Move.BLOCK, **UNCLAIMED)
    run_id = close_run(store, task, "blocked", summary=report.handoff, metadata=report.metadata)
    store.events.add(
        task.id, "blocked", {"reason": f"the review failed: {report.handoff or 'no reason was given'}"}, run_id
    )
    return Completion(is_blocked=True)


def _was_created_by(store: Store, card_id: str, task: Task, actor: Actor) -> bool:
    card = store.tasks.find(card_id)
    return card is not None and card.id != task.id and card.created_by in (task.assignee, actor.name)
