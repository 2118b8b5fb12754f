"""The way back: a failed review, or a person, sends finished work back to its author with what to change."""

import json

from orchestrator.board import editing
from orchestrator.board.completion import Report
from orchestrator.board.dependencies import finished_chain, link, reachable, settle
from orchestrator.board.editing import reset_status
from orchestrator.board.outsiders import author_of, reads_outsiders
from orchestrator.board.runs import RunEnd, end_run, rounds_since_block
from orchestrator.domain.problem import Conflict, Remedy
from orchestrator.domain.run import Run, RunOutcome
from orchestrator.domain.task import THE_PERSON, Actor, Author, Move, Role, Status, Task
from orchestrator.store.store import Store

_MOST_ROUNDS = 2


def send_findings_back(store: Store, review_id: str, report: Report, by: str) -> list[Task]:
    """Reopen the work that a review failed, and make the review wait for it. Call inside a transaction.

    Returns nothing if a person has to decide: the rounds are used up, or there is no author to send it to.
    """
    review = store.tasks.get(review_id)
    # A pass does not start the count again. Two reviews that took turns to fail would otherwise go on for ever.
    rounds = rounds_since_block(store, review.id, RunOutcome.REVIEW_FAILED)
    if review.status not in (Status.RUNNING, Status.READY) or rounds >= _MOST_ROUNDS:
        return []
    findings = _findings(review, report)
    authors = _authors(store, review, findings)
    if not authors or not all(may_run_again(store, author) for author in authors):
        return []
    sent = _send_to(store, review, authors, findings, Author(review.assignee or by, Role.AGENT))
    payload = {"sent_to": [author.id for author in authors]}
    end_run(store, store.tasks.get(review.id), RunEnd(RunOutcome.REVIEW_FAILED, payload=payload, report=report.on_run))
    return sent


def request_changes(store: Store, task: Task, words: str, actor: Actor, writer: Author | None = None) -> list[Task]:
    """Send a task's work back, inside the caller's transaction. Returns the tasks that got the words.

    Given a review that has failed, the words and its findings go to the authors of the work.
    `writer` is whose the words are, if they are not the actor's own.
    """
    writer = writer or author_of(store, actor)
    findings = _findings_if_failed(store, task)
    authors = _authors(store, task, f"{words}\n{findings}") if findings else []
    if actor.is_agent and (risky := next((one for one in authors or [task] if is_risky(store, one)), None)):
        raise Conflict("What ", risky, " does cannot be taken back, so only a person can have it run again.")
    if authors:
        return _send_to(store, task, authors, f"{words}\n\n{findings}", writer)
    if task.status not in (Status.DONE, Status.REVIEW, Status.BLOCKED):
        then = [] if task.closed else [Remedy("comment", (task.id,), "WORDS", "To tell its worker something")]
        raise Conflict(task, f" has no work to send back: its status is {task.status}.", *then)
    waiters = store.links.dependants(task.id)
    failed = {one.id: found for one in waiters if (found := _findings_if_failed(store, one))}
    by = _with_findings(store, writer, [one for one in waiters if one.id in failed])
    for review in _reopen(store, task, "\n\n".join([words, *failed.values()]), by):
        renew_rounds(store, review.id)
    for review_id in failed:
        editing.unblock(store, review_id)
    return [store.tasks.get(task.id)]


def renew_rounds(store: Store, review_id: str) -> None:
    """The work that a person asks for is new, so its review may send it back as often as it could the old."""
    store.progress.record(review_id, renewed_after=len(store.runs.of(review_id)))
    store.events.add(review_id, "review_renewed")


def unblock(store: Store, task: Task, reason: str | None = None, by: Author = THE_PERSON) -> Task:
    """Unblock a task. A failed review with nothing new to read would fail again, so its work goes back first."""
    if not reason and (authors := goes_back_to(store, task)):
        reviewer = Author(task.assignee or by.name, Role.AGENT)
        _send_to(store, task, authors, _findings_if_failed(store, task) or "", reviewer)
        return store.tasks.get(task.id)
    return editing.unblock(store, task.id, reason, by)


def goes_back_to(store: Store, task: Task) -> list[Task]:
    """The tasks that would get a failed review's findings, if it were unblocked now."""
    findings, blocked = _findings_if_failed(store, task), store.events.last_block(task.id)
    if not (findings and blocked) or blocked.has_comment_since:
        return []
    authors = _authors(store, task, findings)
    is_unchanged = all(store.events.was_completed_before(author.id, blocked) for author in authors)
    return authors if is_unchanged and all(may_run_again(store, author) for author in authors) else []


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


def _authors(store: Store, review: Task, findings: str) -> list[Task]:
    """The tasks whose ids the findings name. Else the last tasks before the review that are no reviews."""
    if store.parts.subtasks(review.id):
        return []
    roots = store.parts.ancestors(review.id)
    # A subtask also waits for what its root waits for, which is not the work that it reviews.
    plan = {task.id for task in store.parts.descendants(roots[-1].id)} if roots else None
    work = {
        task.id: task
        for task in reachable(store.links.prerequisites, review)
        # Another review may have sent the same work back a moment ago.
        if (task.status == Status.DONE or (not task.closed and store.events.changes_wanted(task.id)))
        and (plan is None or task.id in plan)
        and not last_verdict(store, task)
    }
    if named := [task for task in work.values() if task.id in findings]:
        return named
    if roots:
        # Work in another epic goes back only if the findings name it.
        work = {task.id: task for task in store.parts.subtasks(roots[0].id) if task.id in work}
    direct = {task.id for task in store.links.prerequisites(review.id)}
    # A later task's worktree has the earlier one's files. A scratch folder does not.
    passed_on = {
        earlier.id
        for task in work.values()
        for earlier in store.links.prerequisites(task.id)
        if earlier.id not in direct or earlier.workspace_kind == task.workspace_kind != "scratch"
    }
    return [task for task in work.values() if task.id not in passed_on]


def may_run_again(store: Store, task: Task) -> bool:
    """Whether a worker did the task, and doing it twice is harmless."""
    return bool(task.assignee and task.started_at) and not is_risky(store, task)


def is_risky(store: Store, task: Task) -> bool:
    """A person has approved such a task to run once."""
    if store.progress.of(task.id).needed_approval:
        return True
    source, own = store.parts.plan_key(task.id), store.plans.live(task.id)
    planned = json.loads(own.content)["tasks"] if own else []
    if source:
        planned += [one for one in json.loads(store.plans.get(source[0]).content)["tasks"] if one["key"] == source[1]]
    return any(one.get("risk") for one in planned)


def _with_findings(store: Store, by: Author, reviews: list[Task]) -> Author:
    """Words that go with the findings of these reviews carry their mark."""
    return Author(by.name, Role.DERIVED) if any(reads_outsiders(store, one) for one in reviews) else by


def _send_to(store: Store, review: Task, authors: list[Task], words: str, by: Author) -> list[Task]:
    by = _with_findings(store, by, [review])
    for author in authors:
        # The review may have waited for it only through another task, whose branch will not have the new work.
        link(store, author.id, review.id)
        _reopen(store, store.tasks.get(author.id), words, by)
    if store.tasks.get(review.id).status == Status.BLOCKED:
        editing.unblock(store, review.id)
    settle(store, store.tasks.get(review.id))
    return [store.tasks.get(author.id) for author in authors]


def _reopen(store: Store, task: Task, words: str, by: Author) -> list[Task]:
    """Queue the task again, with the reviews and roots that have accepted its old work. Returns those reviews."""
    accepted = [one for one in finished_chain(store.links.dependants, task) if one.status == Status.DONE]
    roots = {root.id for root in store.parts.ancestors(task.id)}
    store.comments.add(task.id, by.name, words, by.role)
    store.events.add(task.id, "changes_requested", {"by": by.name, "comment": words})
    if task.status == Status.BLOCKED:
        editing.unblock(store, task.id)
    elif task.status in (Status.DONE, Status.REVIEW):
        reset_status(store, task, Move.REOPEN)
    passed = [one for one in accepted if one.id not in roots and last_verdict(store, one)]
    for review in passed:
        link(store, task.id, review.id)
    for one in [*passed, *(one for one in accepted if one.id in roots)]:
        reset_status(store, store.tasks.get(one.id), Move.REOPEN)
    return passed
