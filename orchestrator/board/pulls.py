"""What happens to a card's pull request on the board. Call what writes inside a transaction."""

from collections.abc import Callable, Iterable, Mapping

from orchestrator.board import amending
from orchestrator.board.editing import note
from orchestrator.board.holds import HoldCause, hold, holder
from orchestrator.domain.pull import Feedback, Pull
from orchestrator.domain.pull import PullRequestState as State
from orchestrator.domain.task import Actor, Author, Task
from orchestrator.store.store import Store

STALLED_EVENT, CLOSED_EVENT = "pull_request_stalled", "pull_request_closed"
TRIAGO = Actor("triago")
# Feedback by its kind and item, each with its thread.
Items = Mapping[tuple[str, str], str | None]


def record_push(store: Store, task_id: str, url: str, commit: str) -> Pull:
    """The pull request at this address is open, and its branch is now at the commit."""
    pull = store.pulls.find(task_id)
    # An earlier release may have kept the same address without its scheme.
    if pull is None or pull.state == State.MERGED or _without_scheme(pull.url) != _without_scheme(url):
        store.pulls.add(pull := Pull(task_id, url, head=commit))
        # Hermes starts no task for a day after a comment with a pull request's whole address.
        note(store, task_id, "pull_request", f"Its pull request is {_without_scheme(url)}")
        return pull
    state = State.ANSWERING if pull.round_from else State.OPEN
    if pull.state == State.STALLED and not pull.round_from:
        if commit == pull.head:
            return pull
        # The person has dealt with what it stalled on.
        store.pulls.close_unanswered(task_id)
    # If the last commit had checks, then this one's are on their way.
    checks = pull.checks if commit == pull.head else pull.checks and "pending"
    return store.pulls.update(pull, url=url, state=state, head=commit, checks=checks, heard_outsider=False, reason="")


def _without_scheme(url: str) -> str:
    return url.partition("://")[2] or url


def is_left_alone(store: Store, task: Task) -> bool:
    """Whether the card is finished, and neither a worker nor a person has a hand on it or on its plan."""
    family = {task.id, *(one.id for one in store.parts.descendants(task.id))}
    busy = {*store.takeovers.all(), *(worker.task_id for worker in store.workers.all())}
    return task.finished and family.isdisjoint(busy) and not holder(store, task.id)


def begin_round(
    store: Store,
    pull: Pull,
    items: Items,
    words: str,
    outsiders_texts: Iterable[tuple[Author, str]],
    can_edit: Callable[[str], bool],
    *,
    tip: str,
    about: str,
    heard_outsider: bool,
) -> None:
    """Sends the work back and records what for, in one transaction, so that no kill can have it sent twice."""
    number = pull.rounds + 1
    sent = amending.request_changes(store, store.tasks.get(pull.task_id), words, TRIAGO, tip, can_edit)
    for author, text in outsiders_texts:
        for task in sent:
            store.comments.add(task.id, author.name, text, author.role)
    store.pulls.forget_unanswered(pull.task_id)
    _record_feedback(store, pull, items, number)
    facts = {"rounds": number, "round_from": tip, "heard_outsider": heard_outsider or pull.heard_outsider}
    store.pulls.update(pull, state=State.FIXING, reason=about, **facts)
    store.events.add(pull.task_id, "pull_request_round", {"round": number, "about": about})


def _record_feedback(store: Store, pull: Pull, items: Items, round_number: int) -> None:
    for (kind, item), thread in items.items():
        store.pulls.put_feedback(Feedback(pull.task_id, kind, item, round_number, thread))


def end_round(store: Store, pull: Pull) -> None:
    """Nothing is left to fix or to answer."""
    store.pulls.close_unanswered(pull.task_id)
    store.pulls.update(pull, state=State.OPEN, round_from=None, heard_outsider=False, reason="")


def stall(store: Store, pull: Pull, reason: str, items: Items | None = None) -> None:
    """`items` is the feedback that gets no round. It is recorded, so that only new feedback has one tried again."""
    given = {(one.kind, one.item) for one in store.pulls.feedback(pull.task_id)}
    _record_feedback(store, pull, {key: thread for key, thread in (items or {}).items() if key not in given}, 0)
    if (pull.state, pull.reason) != (State.STALLED, reason):
        store.pulls.update(pull, state=State.STALLED, reason=reason)
        store.events.add(pull.task_id, STALLED_EVENT, {"reason": reason})


def renew_rounds(store: Store, pull: Pull, by: str) -> None:
    """A person lets a stalled pull request go on. Feedback that a round has left as it was is given again."""
    store.pulls.forget_unanswered(pull.task_id)
    store.pulls.update(pull, state=State.OPEN, forgiven_rounds=pull.rounds, round_from=None, reason="")
    store.events.add(pull.task_id, "retried", {"by": by})


def record_end(store: Store, pull: Pull, state: State) -> None:
    """It was merged or closed. A run that is under way may finish, but none is started for feedback that is moot."""
    task = store.tasks.get(pull.task_id)
    family = [task, *store.parts.descendants(task.id)]
    is_queued = not (task.closed or amending.needs_no_agent(store, task) or any(one.current_run_id for one in family))
    if pull.state == State.FIXING and is_queued:
        hold(store, task.id, TRIAGO.name, HoldCause.LASTING_STOP, f"its pull request was {state} before its fix")
    store.pulls.update(pull, state=state)
    note(store, task.id, "pull_request", f"Its pull request {pull.number} was {state}.")
