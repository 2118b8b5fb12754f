"""A person's change to a finished plan. The person has judged the plan, so no judge is paid to pass their words on.

One task makes the change, and the plan's review reads it. The root then only takes in that work and runs its checks.
Whenever more than that has happened, the root is judged as usual.
"""

import json
from collections.abc import Callable

from orchestrator.board import delivery, reviews
from orchestrator.board.completion import Report, awaits_check
from orchestrator.board.create import insert_subtask, subtask_of
from orchestrator.board.dependencies import link, reachable, settle
from orchestrator.board.editing import reset_status
from orchestrator.board.outsiders import author_of
from orchestrator.domain.digests import digest_of
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Actor, Move, Status, Task
from orchestrator.store.store import Store

CHANGE_TITLE = "Make the requested changes"


def request_changes(
    store: Store, task: Task, words: str, actor: Actor, tip: str | None, can_edit: Callable[[str], bool]
) -> list[Task]:
    """Send work back, inside the caller's transaction. Returns the tasks that are to make the change.

    `tip` is the commit that the task's branch has now. `can_edit` tells whether a profile could change its files.
    """
    cards = [task, *store.parts.ancestors(task.id)]
    accepted = [one for one in cards if one.status == Status.DONE and store.parts.subtasks(one.id)]
    for part in store.parts.descendants(accepted[-1].id) if accepted else ():
        if store.progress.of(part.id).sent_back_at is not None:
            store.progress.record(part.id, sent_back_at=None)
    sent = reviews.request_changes(store, task, words, actor)
    if task in accepted and (assignee := _who_is_to_change(store, task, words, can_edit)):
        sent = [_add_task_for(store, store.tasks.get(task.id), words, actor, assignee)]
    for one in sent:
        store.progress.record(one.id, sent_back_at=tip or "")
    for root in map(store.tasks.get, (one.id for one in accepted)):
        if not root.closed:
            store.progress.record(root.id, accepted_basis=_basis(store, root))
    return sent


def needs_no_agent(store: Store, task: Task) -> bool:
    """Whether the task's next run has its report already, and only has to commit and check the work."""
    return bool(awaits_check(store, task) or standing_report(store, task))


def standing_report(store: Store, root: Task) -> Report | None:
    """The root's accepted report, after those of the changes that a person asked for. None if it needs its judge."""
    if not (basis := store.progress.of(root.id).accepted_basis) or basis != _basis(store, root):
        return None
    ended = [run for run in store.runs.of(root.id) if run.outcome]
    if (ended and ended[-1].outcome != RunOutcome.COMPLETED) or store.events.changes_wanted(root.id):
        return None
    changed = _changed(store, root)
    if not (changed and all(_has_made_its_change(store, one) for one in changed)):
        return None
    # No judge has read the change, so its own words come first: a list shows only a report's first line.
    reports = [
        f"{_words_of(store, one)}\n\nThat is the report of {one.id}, on a requested change. The report before it:"
        for one in changed
    ]

    def before(text: str | None) -> str:
        return "\n\n".join([*reports, text or "There was none."])

    return Report(before(root.result), before(ended[-1].summary if ended else root.result))


def change_notes(store: Store, root: Task) -> list[str]:
    """For whoever merges a plan: what the tasks of its last requested change said of it."""
    firsts = {one.id: _words_of(store, one).partition("\n")[0] for one in _changed(store, root)}
    return [f"On the last requested change, {task_id} reported: {first}" for task_id, first in firsts.items()]


def _changed(store: Store, root: Task) -> list[Task]:
    """The tasks that were last asked for a change, the latest first."""
    parts = [one for one in store.parts.descendants(root.id) if store.progress.of(one.id).sent_back_at is not None]
    return sorted(parts, key=lambda one: one.completed_at or 0, reverse=True)


def _words_of(store: Store, task: Task) -> str:
    """Those of its last run. The card's result may be left from an earlier one."""
    runs = store.runs.of(task.id)
    return ((runs[-1].summary if runs else None) or "It left no report.").strip()


def _has_made_its_change(store: Store, task: Task) -> bool:
    """A report with no new commit proves nothing. Nor does one that came before a person's last comment."""
    before, runs = store.progress.of(task.id).sent_back_at, store.runs.of(task.id)
    if not (task.finished and runs) or delivery.unseen(store, task, runs[-1].id):
        return False
    return not before or store.workspaces.of(task.id).head_commit not in (None, before)


def _basis(store: Store, root: Task) -> str:
    """A digest of the request and of the tasks that answer it."""
    parts = sorted(one.id for one in [*store.links.prerequisites(root.id), *store.parts.descendants(root.id)])
    return digest_of(json.dumps([root.title, root.body, parts]))


def _who_is_to_change(store: Store, root: Task, words: str, can_edit: Callable[[str], bool]) -> str | None:
    """The assignee of the task that the words name, by its id or a path of its plan. Else of the first that ran."""

    def is_named(task: Task) -> bool:
        source = store.parts.plan_key(task.id)
        planned = json.loads(store.plans.get(source[0]).content)["tasks"] if source else []
        own = [one for one in planned if source and one["key"] == source[1]]
        paths = [path for one in own for path in (*one.get("paths", ()), *one.get("new_paths", ()))]
        return any(name in words for name in [task.id, *paths])

    authors = [
        one
        for one in store.parts.descendants(root.id)
        if one.finished and one.assignee and not (store.parts.subtasks(one.id) or reviews.last_verdict(store, one))
    ]
    authors.sort(key=lambda one: (not is_named(one), not one.started_at))
    return next(filter(can_edit, dict.fromkeys(str(one.assignee) for one in authors)), None)


def _add_task_for(store: Store, root: Task, words: str, actor: Actor, assignee: str) -> Task:
    """Add the subtask that makes the change. It starts from the root's branch, and the last reviews wait for it."""
    passed = [one for one in store.parts.subtasks(root.id) if one.status == Status.DONE]
    later = {
        one.id: {other.id for other in reachable(store.links.dependants, one)}
        for one in passed
        if reviews.last_verdict(store, one)
    }
    last_reviews = [one for one, after in later.items() if after.isdisjoint(later)]
    waiting = {*last_reviews}.union(*(later[one] for one in last_reviews))
    builds_on = [one.id for one in store.links.prerequisites(root.id) if one.finished and one.id not in waiting]
    task = subtask_of(store, root, CHANGE_TITLE, words, assignee, actor.name)
    insert_subtask(store, root, task, author_of(store, actor), builds_on)
    store.events.add(root.id, "changes_delegated", {"subtask": task.id})
    for review_id in last_reviews:
        reset_status(store, store.tasks.get(review_id), Move.REOPEN)
        link(store, task.id, review_id)
        reviews.renew_rounds(store, review_id)
    settle(store, store.tasks.get(root.id))
    return settle(store, task)
