"""Which comments a run has been shown, and which it has yet to see."""

from collections.abc import Iterable

from orchestrator.domain.records import frozen
from orchestrator.domain.task import Comment, Role, Task
from orchestrator.store.authors import OWN_NAMES
from orchestrator.store.store import Store


def comments_for(store: Store, task: Task) -> list[Comment]:
    """What people, or the agents that act for them, have written on the task and on the roots above it."""
    cards = [task, *store.parts.ancestors(task.id)]
    found = [one for card in cards for one in store.comments.without_notes(card.id) if _is_direction(store, card, one)]
    return sorted(found, key=lambda comment: comment.id)


def _is_direction(store: Store, card: Task, comment: Comment) -> bool:
    # It directs nobody, and the run may have the network. The next run's brief has it, fenced.
    if comment.role.is_marked or is_imported(store, card, comment):
        return False
    # A person may have a profile's name, as when their shell sets HERMES_PROFILE.
    if comment.role == Role.PERSON:
        return True
    return not (comment.author in OWN_NAMES or store.runs.task_run_by(comment.author, comment.created_at))


def is_imported(store: Store, card: Task, comment: Comment) -> bool:
    return store.imports.has(card.id) and not store.events.was_written_here(card.id, comment)


def unseen(store: Store, task: Task, run_id: int | None) -> list[Comment]:
    if not (comments := comments_for(store, task)) or (run := store.runs.find(run_id)) is None:
        return []
    # Nothing records what another dispatcher put in its brief, so only the time can tell.
    since = 0 if store.runs.facts(run.id).phase else run.started_at
    shown = {one.comment_id for one in store.deliveries.to_run(run.id) if one.shown_at}
    return [comment for comment in comments if comment.id not in shown and comment.created_at >= since]


@frozen
class Told:
    """Something that a running agent has been told since it began."""

    comment_id: int
    body: str
    # When its program was given the comment, and when its model read it. None until then.
    sent_at: int | None
    shown_at: int | None


def told(store: Store, task: Task) -> list[Told]:
    if (run := store.runs.find(task.current_run_id)) is None:
        return []
    times = {one.comment_id: (one.sent_at, one.shown_at) for one in store.deliveries.to_run(run.id)}
    new = [one for one in comments_for(store, task) if one.created_at >= run.started_at]
    return [Told(one.id, one.body, *times.get(one.id, (None, None))) for one in new]


def record(store: Store, task: Task, comments: Iterable[Comment], *, is_shown: bool = True) -> None:
    """Record that the task's current run has these comments. If not `is_shown`, its model has yet to read them."""
    if task.current_run_id and (ids := [comment.id for comment in comments]):
        with store.transaction():
            for comment_id in ids:
                store.deliveries.add(task, comment_id, is_shown=is_shown)
