"""Subscribes an address to a task and its subtasks, and unsubscribes it."""

from dataclasses import replace

from orchestrator import limits
from orchestrator.board.review_requests import REVIEW_REQUESTED
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Status, Task
from orchestrator.home import Home
from orchestrator.notify import addresses
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import Address, Subscription

# The owner of a subscription to a URL. No profile has this name, so every Hermes gateway ignores the subscription.
_NO_BOT = "(triago)"
_EVENTS_OF_STATUS: dict[str, tuple[str, ...]] = {
    Status.DONE: ("completed",),
    Status.BLOCKED: ("blocked", "gave_up"),
    Status.REVIEW: (REVIEW_REQUESTED,),
}


def address_of(platform: str, chat_id: str, thread_id: str | None) -> Address:
    """Check an address, and return it in the form that the board stores. A URL is replaced by its name."""
    chat_id = chat_id.strip()
    limits.check_text("chat id", chat_id)
    chat_id = addresses.name_of(chat_id) if addresses.is_url(chat_id) else chat_id
    for what, name in (("platform", platform), ("chat id", chat_id), ("thread id", thread_id or None)):
        limits.check_name(what, name)
    return Address(platform.strip().lower(), chat_id, (thread_id or "").strip())


def subscribe(home: Home, store: Store, wanted: Subscription, *, has_seen_its_plan: bool = False) -> Subscription:
    """Subscribe to a task and its subtasks.

    If the task is already done, blocked or in review, the subscriber is told so. Older events are not sent.
    """
    limits.check_name("user id", wanted.user_id)
    limits.check_name("profile", wanted.notifier_profile)
    owner = _NO_BOT if addresses.is_name(wanted.address.chat_id) else wanted.notifier_profile or home.active_profile
    wanted = replace(wanted, notifier_profile=owner)
    with store.transaction():
        _add(store, wanted, store.tasks.get(wanted.task_id))
        if has_seen_its_plan:
            store.subscriptions.follow_to(wanted, store.events.last_id())
        subscribe_subtasks(store, wanted)
    return wanted


def subscribe_subtasks(store: Store, subscription: Subscription) -> None:
    """Give each open subtask its own subscription, because Hermes's gateway does not know about subtasks."""
    for task in store.parts.descendants(subscription.task_id):
        if not task.closed and _add(store, own := replace(subscription, task_id=task.id), task):
            store.subscriptions.inherit_extras(subscription, own)


def _add(store: Store, subscription: Subscription, task: Task) -> bool:
    """Returns False if the subscription was there already."""
    present = (
        store.events.latest(task.id, *_EVENTS_OF_STATUS[task.status]) if task.status in _EVENTS_OF_STATUS else None
    )
    cursor = present.id - 1 if present else store.events.last_id()
    if is_new := store.subscriptions.add(replace(subscription, last_event_id=cursor)):
        store.subscriptions.follow_to(subscription, 0)
    return is_new


def unsubscribe(store: Store, task_id: str, address: Address) -> None:
    """Unsubscribe from a task and its subtasks. Messages that have not been sent yet are dropped."""
    with store.transaction():
        ids = [task_id, *(task.id for task in store.parts.descendants(task_id))]
        rows = [Subscription(one, address) for one in ids]
        if not sum(store.subscriptions.remove(row) + store.outbox.withdraw(row) for row in rows):
            raise Conflict(f"{address} is not subscribed to {task_id}. `triago notify-list` shows who is.")
