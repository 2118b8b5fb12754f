"""The way back: a failed review, or a person, sends finished work back to its author with what to change."""

import json
from itertools import takewhile

from orchestrator.board import lifecycle
from orchestrator.board.completion import Report
from orchestrator.board.dependencies import finished_chain, link, settle
from orchestrator.board.editing import reset_status
from orchestrator.board.holds import HoldCause
from orchestrator.board.review_requests import REVIEW_REQUESTED
from orchestrator.board.runs import CHANGES_REQUESTED, UNCLAIMED, close_run
from orchestrator.domain import Move, Run, Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store

# The outcome and the event of a review that sent work back.
_REVIEW_FAILED = "review_failed"
_MOST_ROUNDS = 2
_HANDED_IN = ("completed", REVIEW_REQUESTED)


def send_findings_back(store: Store, review_id: str, report: Report, by: str) -> list[Task]:
    """Reopen the work that a review failed, and make the review wait for it. Call inside a transaction.

    Returns nothing if a person has to decide: the rounds are used up, or there is no author to send it to.
    """
    review = store.tasks.get(review_id)
    if review.status not in (Status.RUNNING, Status.READY) or _rounds(store, review) >= _MOST_ROUNDS:
        return []
    findings = _findings(review, report)
    authors = _authors(store, review, findings)
    if not authors or not all(_may_run_again(store, author) for author in authors):
        return []
    run_id = close_run(store, review, _REVIEW_FAILED, summary=report.handoff, metadata=report.metadata)
    store.events.add(review.id, _REVIEW_FAILED, {"sent_to": [author.id for author in authors]}, run_id)
    if review.status == Status.RUNNING:
        store.tasks.move(review, Move.DELEGATE, **UNCLAIMED, consecutive_failures=0, last_failure_error=None)
    return _send_to(store, review, authors, findings, review.assignee or by)


def request_changes(store: Store, task: Task, words: str, by: str) -> list[Task]:
    """Send a task's work back, inside the caller's transaction. Returns the tasks that got the words.

    Given a review that has failed, the words and its findings go to the authors of the work.
    """
    if (findings := _findings_if_failed(store, task)) and (authors := _authors(store, task, f"{words}\n{findings}")):
        return _send_to(store, task, authors, f"{words}\n\n{findings}", by)
    if task.status not in (Status.DONE, Status.REVIEW, Status.BLOCKED):
        then = "" if task.closed else f" To tell its worker something: triago comment {task.id} WORDS"
        raise Conflict(f"{task.id} has no work to send back: its status is {task.status}.{then}")
    failed = [(one, _findings_if_failed(store, one)) for one in store.links.dependants(task.id)]
    _reopen(store, task, "\n\n".join([words, *(findings for _, findings in failed if findings)]), by)
    for review, findings in failed:
        if findings:
            lifecycle.unblock(store, review.id)
    return [store.tasks.get(task.id)]


def unblock(store: Store, task: Task, reason: str | None = None, by: str = "user") -> Task:
    """Unblock a task. A failed review with nothing new to read would fail again, so its work goes back first."""
    findings, blocked = _findings_if_failed(store, task), store.events.latest(task.id, "blocked", "commented")
    if findings and not reason and blocked and blocked.kind == "blocked":
        authors = _authors(store, task, findings)
        completions = [store.events.latest(author.id, "completed") for author in authors]
        is_unchanged = all(event and event.id < blocked.id for event in completions)
        if authors and is_unchanged and all(_may_run_again(store, author) for author in authors):
            _send_to(store, task, authors, findings, task.assignee or by)
            return store.tasks.get(task.id)
    return lifecycle.unblock(store, task.id, reason, by)


def changes_wanted(store: Store, task: Task) -> str | None:
    """The words with which the task's work was sent back, until a run has dealt with them."""
    since = takewhile(
        lambda event: event.kind not in _HANDED_IN and not (event.kind == "dependency_wait" and event.run_id),
        reversed(store.events.of(task.id)),
    )
    # A reviewer in Hermes gives its words as `reason`.
    words = [event.text("comment") or event.text("reason") for event in since if event.kind == CHANGES_REQUESTED]
    return "\n\n".join(reversed(words)) or None


def last_verdict(store: Store, task: Task) -> str | None:
    """None unless the task is a review."""
    run = _last_review_run(store, task)
    return Report.of(run).verdict if run else None


def can_send_back(store: Store, review: Task) -> bool:
    return bool(_findings_if_failed(store, review) and _authors(store, review, ""))


def _last_review_run(store: Store, task: Task) -> Run | None:
    return next((run for run in reversed(store.runs.of(task.id)) if Report.of(run).verdict), None)


def _findings_if_failed(store: Store, task: Task) -> str | None:
    """The findings of a review that is blocked by its own verdict."""
    runs = store.runs.of(task.id) if task.status == Status.BLOCKED else []
    return _findings(task, report) if runs and (report := Report.of(runs[-1])).verdict == "fail" else None


def _findings(review: Task, report: Report) -> str:
    facts = {name: value for name, value in (report.metadata or {}).items() if name.lower() != "verdict"}
    parts = [report.summary, report.result, json.dumps(facts, ensure_ascii=False) if facts else None]
    text = "\n\n".join(dict.fromkeys(filter(None, parts))) or "No reason was given."
    return f"The review {review.id} ({review.title}) failed:\n\n{text}"


def _rounds(store: Store, review: Task) -> int:
    since = takewhile(lambda event: event.kind not in ("unblocked", "completed"), reversed(store.events.of(review.id)))
    return sum(event.kind == _REVIEW_FAILED for event in since)


def _authors(store: Store, review: Task, findings: str) -> list[Task]:
    """The tasks whose ids the findings name. Else the last tasks before the review that are no reviews."""
    if store.parts.subtasks(review.id) or store.links.is_waiting(review.id):
        return []
    root = store.parts.root(review.id)
    # A subtask also waits for what its root waits for, which is not the work that it reviews.
    plan = {task.id for task in store.parts.subtasks(root.id)} if root else None
    work = [
        task
        for task in finished_chain(store.links.prerequisites, review)
        if task.status == Status.DONE and (plan is None or task.id in plan) and not last_verdict(store, task)
    ]
    if named := [task for task in work if task.id in findings]:
        return named
    direct = {task.id for task in store.links.prerequisites(review.id)}
    # A later task's worktree has the earlier one's files. A scratch folder does not.
    passed_on = {
        earlier.id
        for task in work
        for earlier in finished_chain(store.links.prerequisites, task)
        if earlier.id not in direct or earlier.workspace_kind == task.workspace_kind != "scratch"
    }
    return [task for task in work if task.id not in passed_on]


def _may_run_again(store: Store, task: Task) -> bool:
    """Whether a worker did the task, and doing it twice is harmless. A person approved a risky task to run once."""
    if not (task.assignee and task.started_at):
        return False
    if any(event.text("cause") == HoldCause.APPROVAL for event in store.events.of(task.id)):
        return False
    source, own = store.parts.plan_key(task.id), store.plans.in_state(task.id, "live")
    planned = json.loads(own.content)["tasks"] if own else []
    if source:
        planned += [one for one in json.loads(store.plans.get(source[0]).content)["tasks"] if one["key"] == source[1]]
    return not any(one.get("risk") for one in planned)


def _send_to(store: Store, review: Task, authors: list[Task], words: str, by: str) -> list[Task]:
    for author in authors:
        # The review may have waited for it only through another task, whose branch will not have the new work.
        link(store, author.id, review.id)
        _reopen(store, store.tasks.get(author.id), words, by)
    if store.tasks.get(review.id).status == Status.BLOCKED:
        lifecycle.unblock(store, review.id)
    settle(store, store.tasks.get(review.id))
    return [store.tasks.get(author.id) for author in authors]


def _reopen(store: Store, task: Task, words: str, by: str) -> None:
    """Queue the task again, with the reviews and roots that have accepted its old work."""
    accepted = [one for one in finished_chain(store.links.dependants, task) if one.status == Status.DONE]
    roots, above = set(), task
    while (root := store.parts.root(above.id)) and root.id not in roots:
        roots.add((above := root).id)
    store.comments.add(task.id, by, words)
    store.events.add(task.id, CHANGES_REQUESTED, {"by": by, "comment": words})
    if task.status == Status.BLOCKED:
        lifecycle.unblock(store, task.id)
    else:
        reset_status(store, task, Move.REOPEN)
    for one in accepted:
        is_review = one.id not in roots and last_verdict(store, one)
        if is_review:
            link(store, task.id, one.id)
        if is_review or one.id in roots:
            reset_status(store, store.tasks.get(one.id), Move.REOPEN)
