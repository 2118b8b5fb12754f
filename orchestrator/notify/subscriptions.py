"""Subscriptions to tasks and boards, and who sends to an address at the moment: Apprise, Hermes's gateway, or both."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from orchestrator import limits, processes
from orchestrator.board.situation import gateway_dispatches
from orchestrator.domain.problem import Conflict, Remedy, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.notify import addresses, digest
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import WHOLE_BOARD, Address, Subscription
from prompts.overrides import HomeFileError

# The owner of a subscription to a URL. No profile has this name, so every Hermes gateway ignores the subscription.
_NO_BOT = "(triago)"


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
    wanted = _with_owner(home, wanted)
    with store.transaction():
        _add(store, wanted, store.tasks.get(wanted.task_id))
        if has_seen_its_plan:
            store.subscriptions.follow_to(wanted, store.events.last_id())
        subscribe_subtasks(store, wanted)
    return wanted


def subscribe_to_board(home: Home, store: Store, wanted: Subscription, news: Sequence[digest.News]) -> Subscription:
    """`news` is what the board has now, which is not sent."""
    wanted = _with_owner(home, wanted)
    with store.transaction():
        store.board_subscriptions.add(wanted)
        digest.start_from(store, wanted.address, news)
    return wanted


def _with_owner(home: Home, wanted: Subscription) -> Subscription:
    limits.check_name("user id", wanted.user_id)
    limits.check_name("profile", wanted.notifier_profile)
    owner = _NO_BOT if addresses.is_name(wanted.address.chat_id) else wanted.notifier_profile or home.active_profile
    return replace(wanted, notifier_profile=owner)


def subscribe_subtasks(store: Store, subscription: Subscription) -> None:
    """Give each open subtask its own subscription, because Hermes's gateway does not know about subtasks."""
    for task in store.parts.descendants(subscription.task_id):
        if not task.closed and _add(store, own := replace(subscription, task_id=task.id), task):
            store.subscriptions.inherit_extras(subscription, own)


def _add(store: Store, subscription: Subscription, task: Task) -> bool:
    """Returns False if the subscription was there already."""
    if is_new := store.subscriptions.add(replace(subscription, last_event_id=store.events.cursor_for(task))):
        store.subscriptions.follow_to(subscription, 0)
    return is_new


def unsubscribe(store: Store, task_id: str, address: Address) -> None:
    """Unsubscribe from a task and its subtasks. Messages that have not been sent yet are dropped."""
    with store.transaction():
        ids = [task_id, *(task.id for task in store.parts.descendants(task_id))]
        rows = [Subscription(one, address) for one in ids]
        if not sum(store.subscriptions.remove(row) + store.outbox.withdraw(row) for row in rows):
            raise Conflict(f"{address} is not subscribed to {task_id}.", Remedy("notify-list", purpose="To see who is"))


def unsubscribe_from_board(store: Store, address: Address) -> None:
    """Its subscriptions to tasks stay."""
    with store.transaction():
        if not store.board_subscriptions.remove(address):
            raise Conflict(f"{address} is not subscribed to the board.", Remedy("notify-list", purpose="To see who is"))
        store.outbox.withdraw(Subscription(WHOLE_BOARD, address))


# Passes a message to the Hermes gateway that started this process. Raises NotSent.
Relay = Callable[[Address, str], None]


@frozen
class Route:
    # None if this process cannot reach the address.
    send: Callable[[str], None] | None
    # True if Hermes's own notifier already reports the end of each run to this address.
    is_served_by_hermes: bool
    # True if a gateway with our plugin is connected to the platform, and so can carry our messages.
    is_relayed: bool
    # Why Apprise cannot reach it.
    problem: str = ""


def route(home: Home, address: Address, profile: str | None, relay: Relay | None = None) -> Route:
    gateways = [] if addresses.is_name(address.chat_id) else _gateways_on(home, address.platform.lower(), profile)
    is_served = bool(gateways) and gateway_dispatches(home)
    is_relayed = bool(gateways) and home.plugin_marker.exists()
    # Another profile's messages must not come from this gateway's bot.
    if relay and home.active_profile in gateways and profile in (None, "", home.active_profile):
        return Route(lambda text: relay(address, text), is_served, is_relayed)
    try:
        url = addresses.apprise_url(home, address, profile)
    except (TriagoError, HomeFileError) as error:
        return Route(None, is_served, is_relayed, str(error))

    def send(text: str) -> None:
        from orchestrator.notify import sending

        sending.send(url, text)

    return Route(send, is_served, is_relayed)


def _gateways_on(home: Home, platform: str, owner: str | None) -> list[str]:
    """The profiles whose gateway is running, is connected to the platform, and serves the subscription's owner."""
    found = []
    for name in home.roster.names():
        with suppress(OSError, ValueError, LookupError, TypeError):
            state = json.loads((home.roster.folder(name) / "gateway_state.json").read_bytes())
            is_connected = state["platforms"][platform]["state"] == "connected" and processes.fingerprint(state["pid"])
            if is_connected and (owner or name) in (name, *state.get("served_profiles", ())):
                found.append(name)
    return found


@frozen
class DeliveryState:
    is_healthy: bool
    text: str


def delivery_state(home: Home, subscription: Subscription) -> DeliveryState:
    way = route(home, subscription.address, subscription.notifier_profile)
    # Hermes's own notifier knows only subscriptions to tasks.
    if (way.is_served_by_hermes and subscription.task_id != WHOLE_BOARD) or way.is_relayed:
        return DeliveryState(True, "sent by Hermes's gateway")
    if way.send:
        return DeliveryState(True, "sent by the dispatcher")
    return DeliveryState(False, f"nothing can be sent yet: {way.problem}")


def delivery_states(home: Home, store: Store) -> dict[Address, DeliveryState]:
    by_address = {one.address: one for one in [*store.subscriptions.all(), *store.board_subscriptions.all()]}
    states = {address: delivery_state(home, one) for address, one in by_address.items()}
    for head in store.outbox.heads():
        if head.error:
            when = time.strftime("%H:%M:%S", time.localtime(head.next_at))
            states[head.address] = DeliveryState(False, f"{head.error}. The next try is at {when}")
    return states


def listing(home: Home, store: Store, task_id: str | None) -> list[dict[str, Any]]:
    """A task's subscriptions, or all of them. One to the whole board has no `task_id`."""
    states = delivery_states(home, store)
    if task_id is None:
        found = [*store.board_subscriptions.all(), *store.subscriptions.all()]
    else:
        found = store.subscriptions.of(store.tasks.get(task_id).id)
    columns = ("user_id", "notifier_profile", "created_at", "last_event_id")
    return [
        {"task_id": one.task_id or None, **asdict(one.address), **{name: getattr(one, name) for name in columns}}
        | {"delivery": states[one.address].text}
        for one in found
    ]
