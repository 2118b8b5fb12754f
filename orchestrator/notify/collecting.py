"""Turns events into messages in the outbox. A message and the move of its cursor share a transaction."""

from collections.abc import Callable, Iterator

from orchestrator.board.board import Board
from orchestrator.domain import Event, Task
from orchestrator.notify.routes import Route
from orchestrator.notify.subscribing import spread
from orchestrator.notify.wording import PLANNERS_CALLS, RUN_ENDINGS, message
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import Address, Subscription

Router = Callable[[Address, str | None], Route]

_FOLLOWED = (*PLANNERS_CALLS, "decomposed")


def has_news(store: Store, router: Router) -> bool:
    return next(_unread(store, router), None) is not None


def collect(board: Board, store: Store, router: Router) -> None:
    with store.transaction():
        store.subscriptions.forget_removed()
        for one, task, events, has_ended in list(_unread(store, router)):
            if task:
                _queue(board, store, one, task, events)
            if has_ended:
                store.subscriptions.remove(one)


def _unread(store: Store, router: Router) -> Iterator[tuple[Subscription, Task | None, list[Event], bool]]:
    """Each subscription that needs something done, with its task, its events for us, and whether it is over."""
    for one in store.subscriptions.with_news(RUN_ENDINGS, _FOLLOWED):
        route, task = router(one.address, one.notifier_profile), store.tasks.find(one.task_id)
        if task and (route.send is None or _may_be_taken_back(store, task)):
            continue
        events = [
            event
            for event in store.events.of(one.task_id)
            if (event.kind in _FOLLOWED and event.id > (one.followed_to or 0))
            or (event.kind in RUN_ENDINGS and event.id > one.last_event_id and not route.is_served_by_hermes)
        ]
        has_ended = task is None or (task.closed and not route.is_served_by_hermes)
        if events or has_ended or one.followed_to is None:
            yield one, task, events, has_ended


def _may_be_taken_back(store: Store, task: Task) -> bool:
    """A Hermes worker's completion is final only once the dispatcher has seen that worker out."""
    return task.finished and any(w.task_id == task.id and w.lane in ("hermes", "adopted") for w in store.workers.all())


def _queue(board: Board, store: Store, one: Subscription, task: Task, events: list[Event]) -> None:
    if one.followed_to is None or any(event.kind == "decomposed" for event in events):
        spread(store, one)
    for event in events:
        if text := message(board, store, task, event):
            store.outbox.add(one, text)
        if event.kind in RUN_ENDINGS:
            store.subscriptions.advance(one, event.id)
    store.subscriptions.follow_to(one, store.events.last_id())
