"""Reasons not to start a ready task again just now."""

import re

from orchestrator.dispatch.supervise import needs_waiting
from orchestrator.domain import Task
from orchestrator.store.store import Store

_RATE_WINDOW_SECONDS = 300
_REVIEW_SECONDS = 3600
_PULL_REQUEST_SECONDS = 24 * 3600
_PULL_REQUEST = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+/pull/\d+")

EXPLAINED = {
    "blocker_auth": "its last run met a quota or auth error, so it waits 5 minutes",
    "recent_success": "it was completed within the hour, so it waits for review",
    "active_pr": "a comment links a pull request, so it waits a day for review",
}


def respawn_guard(store: Store, task: Task) -> str | None:
    runs, now = [run for run in store.runs.of(task.id) if run.ended_at], store.now()
    # A person who sends a task back to the queue has had their say about everything before that.
    word = store.events.latest(task.id, "unblocked", "assigned", "status", "retried")
    ending = store.events.latest(task.id, "claimed", "completed", "commented")
    if word and (ending is None or word.id > ending.id):
        return None
    since = word.created_at if word else 0
    if needs_waiting(task.last_failure_error) and (not runs or now - (runs[-1].ended_at or 0) < _RATE_WINDOW_SECONDS):
        return "blocker_auth"
    # A root is meant to be run again.
    if store.parts.subtasks(task.id):
        return None
    if any(run.outcome == "completed" and (run.ended_at or 0) > max(since, now - _REVIEW_SECONDS) for run in runs):
        return "recent_success"
    for comment in store.comments.without_notes(task.id):
        # A link that a person gave before any run is the task's subject, not its result.
        is_result = comment.author == task.assignee or (runs and comment.created_at >= runs[0].started_at)
        if (
            is_result
            and comment.created_at > max(since, now - _PULL_REQUEST_SECONDS)
            and _PULL_REQUEST.search(comment.body)
        ):
            return "active_pr"
    return None
