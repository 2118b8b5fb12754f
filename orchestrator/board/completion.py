"""A worker's report, and what it does to the task: complete it, block it, or send a root back to wait."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from orchestrator import limits
from orchestrator.board.checks import checks_of
from orchestrator.board.dependencies import open_prerequisites, release_dependants
from orchestrator.board.editing import drop_proposal
from orchestrator.board.runs import RunEnd, end_run
from orchestrator.domain.landing import Land
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy, titled
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Run, RunOutcome
from orchestrator.domain.task import Move, Status, Task, destination
from orchestrator.store.store import Store

_TASK_ID = re.compile(r"\bt_[0-9a-f]{8,}\b")
_EVENT_SUMMARY_CHARACTERS = 400
# The keys of a report's metadata that hold a verdict, and whether each of their values is a pass.
_VERDICTS = {"verdict": {"pass": True, "fail": False}, "approved": {"true": True, "false": False}}


@frozen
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
    def on_run(self) -> dict[str, Any]:
        """The columns in which a run keeps the report."""
        return {"summary": self.handoff, "metadata": self.metadata}

    @property
    def verdict(self) -> Literal["pass", "fail", "unclear"] | None:
        """None unless this reports a review. Only exact words count: "accepted, except..." is not a pass."""
        passes = {passed for _, passed in self._verdicts()}
        if not passes:
            return None
        if False in passes:
            return "fail"
        return "unclear" if None in passes else "pass"

    @property
    def unclear_verdicts(self) -> list[str]:
        return [written for written, passed in self._verdicts() if passed is None]

    def with_verdict(self, verdict: str | None) -> "Report":
        if not verdict:
            return self
        if self.verdict not in (None, verdict):
            raise InvalidInput(f"The verdict is {verdict}, but the metadata says otherwise. Give only one.")
        return replace(self, metadata=(self.metadata or {}) | {"verdict": verdict})

    def _verdicts(self) -> Iterator[tuple[str, bool | None]]:
        for name, value in (self.metadata or {}).items():
            if name.lower() in _VERDICTS and value is not None:
                yield str(value), _VERDICTS[name.lower()].get(str(value).strip().lower())


@frozen
class Completion:
    """What a report led to."""

    now_ready: Sequence[Task] = ()
    # Whether the task is a root that gained subtasks. It is judged again once those in `waits_for` are done.
    is_delegated: bool = False
    waits_for: Sequence[Task] = ()
    # Whether a failing verdict left the task blocked.
    is_blocked: bool = False
    # Whether a failing verdict sent its findings to the tasks in `waits_for`. The review runs again after those.
    is_sent_back: bool = False
    # The host that will complete the task, if its worktree is on another host.
    queued_for_host: str | None = None


def check_report(report: Report) -> None:
    limits.check_text("result", report.result)
    limits.check_text("summary", report.summary)
    limits.check_metadata(report.metadata)
    if report.verdict == "unclear":
        raise InvalidInput(
            f"The verdict '{report.unclear_verdicts[0]}' is unclear, and later work depends on it. Give pass or fail."
        )


def check_waits_for_nothing(store: Store, task: Task) -> None:
    if task.closed or not (waits_for := open_prerequisites(store, task.id)):
        return
    named = [piece for other in waits_for for piece in (", ", titled(other))][1:]
    unlinks = (Remedy("unlink", (other.id, task.id), purpose="To stop waiting") for other in waits_for)
    raise Conflict("Cannot complete ", task, ": it waits for ", *named, ". Complete that first.", *unlinks)


def would_be_done(store: Store, task: Task, report: Report) -> bool:
    """False if the report would be refused, fail a review, or send a root back to wait for new subtasks."""
    if task.closed or report.verdict == "fail":
        return False
    return not has_new_subtasks(store, task) if task.status == Status.RUNNING else not store.links.is_waiting(task.id)


def awaits_check(store: Store, task: Task) -> Run | None:
    """The task's last run, if its report has yet to go through Triago's commit and check."""
    last = next((run for run in reversed(store.runs.of(task.id)) if run.outcome), None)
    return last if last and last.outcome == RunOutcome.UNCHECKED else None


def has_new_subtasks(store: Store, task: Task) -> bool:
    """Whether a running root has gained subtasks during this run, even if they have already finished."""
    if task.status != Status.RUNNING or not (subtasks := store.parts.subtasks(task.id)):
        return False
    finished = (subtask.id for subtask in subtasks if subtask.finished)
    return store.links.is_waiting(task.id) or any(store.events.was_created_in_run_of(one, task.id) for one in finished)


def complete(store: Store, task_id: str, report: Report | None = None, *, checked: Sequence[str] = ()) -> Completion:
    """Record a report. This is the last step of operations/completing.py, after the commit and the check.

    `checked` holds the checks that the caller has dealt with. If the task has others by now, this refuses.
    """
    with store.transaction():
        return _complete(store, store.tasks.get(task_id), report or Report(), checked)


def delegate(store: Store, root: Task, report: Report) -> Completion:
    """End a root's run, and make the root wait for the tasks that its judge added. Call inside a transaction."""
    waits_for = open_prerequisites(store, root.id)
    for task in waits_for:
        if store.parts.root(task.id) is None:
            store.parts.add(task.id, root.id)
    payload = {"parents": [task.id for task in waits_for]}
    end_run(store, root, RunEnd(RunOutcome.DELEGATED, payload=payload, report=report.on_run))
    return Completion(is_delegated=True, waits_for=waits_for)


def _complete(store: Store, task: Task, report: Report, checked: Sequence[str]) -> Completion:
    if has_new_subtasks(store, task):
        return delegate(store, task, report)
    if report.verdict != "fail" or task.status in (Status.TODO, Status.BLOCKED):
        check_waits_for_nothing(store, task)
    if report.verdict == "fail":
        return _fail_review(store, task, report)
    destination(task, Move.COMPLETE)
    if checks_of(store, task) != tuple(checked):
        raise Conflict("Cannot complete ", task, ": its check has not been run. Complete it again.")
    first_line = (report.handoff or "").strip().partition("\n")[0][:_EVENT_SUMMARY_CHARACTERS]
    payload = {"result_len": len(report.result or ""), "summary": first_line or None}
    end = RunEnd(RunOutcome.COMPLETED, payload=payload, report=report.on_run)
    end_run(store, task, end, result=report.result or report.summary or task.result, completed_at=store.now())
    store.progress.mark_whole(task.id)
    if store.progress.of(task.id).accepted_basis:
        store.progress.record(task.id, accepted_basis=None)
    drop_proposal(store, task)
    _queue_to_land(store, task)
    named = dict.fromkeys(_TASK_ID.findall(f"{report.summary} {report.result}"))
    if unknown := [task_id for task_id in named if store.tasks.find(task_id) is None]:
        run_id = store.runs.of(task.id)[-1].id
        store.events.add(task.id, "suspected_hallucinated_references", {"phantom_refs": unknown}, run_id)
    return Completion(now_ready=release_dependants(store, task.id))


def _queue_to_land(store: Store, task: Task) -> None:
    known = store.workspaces.of(task.id)
    has_work = known.separate_base_branch and known.head_commit not in (None, known.base_commit)
    project = store.project.of(known) if has_work else None
    if project and project.land != Land.MANUAL and not store.parts.root(task.id):
        store.merge_queue.add(task.id)


def _fail_review(store: Store, task: Task, report: Report) -> Completion:
    """Block the review task, so that its dependants keep waiting."""
    if task.status != Status.BLOCKED:
        destination(task, Move.BLOCK)
    reason = f"the review failed: {report.handoff or 'no reason was given'}"
    end_run(store, task, RunEnd(RunOutcome.BLOCKED, payload={"reason": reason}, report=report.on_run))
    return Completion(is_blocked=True)
