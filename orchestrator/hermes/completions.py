"""Reopens a task that a Hermes worker completed too early.

A Hermes worker completes its task through Hermes's code, which knows nothing of checks, verdicts, judging or commits.
The dispatcher catches such a completion while the worker is still on record.
"""

from contextlib import suppress

from orchestrator.board import checks
from orchestrator.board.completion import Report
from orchestrator.board.dependencies import open_prerequisites
from orchestrator.board.editing import reset_status
from orchestrator.board.runs import rounds_since_block
from orchestrator.domain.problem import Conflict
from orchestrator.domain.run import Run, RunOutcome, Worker
from orchestrator.domain.task import Move, Status, Task
from orchestrator.store.store import Store


def reopen_if_premature(store: Store, worker: Worker) -> None:
    """Reopen the worker's done task if its judge added work, or if its commit, check or verdict was bypassed."""
    task, run = store.tasks.find(worker.task_id), store.runs.find(worker.run_id)
    if not (task and run and task.status == Status.DONE and run.outcome == RunOutcome.COMPLETED):
        return
    added = _added_by_judge(store, task, run)
    if not (added or _is_unchecked(store, task, run)):
        return
    with store.transaction():
        if store.tasks.find(task.id) != task:
            return
        if added:
            _judge_again(store, task, run, added)
        else:
            _check_first(store, task, run)


def _added_by_judge(store: Store, root: Task, run: Run) -> list[Task]:
    """The tasks that a root's judge created in this run's Hermes session, and that should become subtasks."""
    if not store.parts.subtasks(root.id):
        return []
    session = (Report.of(run).metadata or {}).get("worker_session_id")
    follow_ups = {task.id for task in store.links.dependants(root.id)}
    made = store.tasks.made_in_session(str(session)) if session else []
    new = [task for task in made if task.id not in (root.id, *follow_ups) and task.status != Status.ARCHIVED]
    return [task for task in new if store.parts.root(task.id) is None]


def _judge_again(store: Store, root: Task, run: Run, added: list[Task]) -> None:
    for task in added:
        with suppress(Conflict):
            store.links.add(task.id, root.id)
        store.parts.add(task.id, root.id)
    store.runs.update(run.id, outcome=RunOutcome.DELEGATED)
    reset_status(store, root, Move.REOPEN)
    for task in open_prerequisites(store, root.id):
        store.events.add(root.id, "linked", {"parent": task.id, "child": root.id}, run.id)


def _is_unchecked(store: Store, task: Task, run: Run) -> bool:
    facts = store.runs.facts(run.id)
    return (
        Report.of(run).verdict not in (None, "pass")
        or bool(checks.checks_of(store, task) and not facts.is_checked)
        or (task.workspace_kind == "worktree" and not facts.is_collected)
    )


def _check_first(store: Store, task: Task, run: Run) -> None:
    """Reopen the task, so that the next tick repeats its report through the commit and the check."""
    store.runs.update(run.id, outcome=RunOutcome.UNCHECKED)
    reset_status(store, task, Move.REOPEN)
    # Hermes reset the failure count when it completed the task. Restore the count, or a failing check or a refused
    # commit could repeat without end.
    failures = rounds_since_block(store, task.id, RunOutcome.CHECK_FAILED, RunOutcome.UNCOLLECTED)
    store.tasks.update(task, consecutive_failures=failures)
    store.events.add(task.id, "check_pending", run_id=run.id)
