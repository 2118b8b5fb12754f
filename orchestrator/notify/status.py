"""How each subscribed address is doing, in words."""

import time
from dataclasses import dataclass

from orchestrator.home import Home
from orchestrator.notify.routes import route
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import Address


@dataclass(frozen=True)
class DeliveryState:
    is_well: bool
    text: str


def delivery_state(home: Home, address: Address, profile: str | None) -> DeliveryState:
    way = route(home, address, profile)
    if way.is_served_by_hermes or way.is_relayed:
        return DeliveryState(True, "sent by Hermes's gateway")
    if way.send:
        return DeliveryState(True, "sent by the dispatcher")
    return DeliveryState(False, f"nothing can be sent yet: {way.problem}")


def delivery_states(home: Home, store: Store) -> dict[Address, DeliveryState]:
    owners = {one.address: one.notifier_profile for one in store.subscriptions.all()}
    states = {address: delivery_state(home, address, owner) for address, owner in owners.items()}
    for head in store.outbox.heads():
        if head.error:
            when = time.strftime("%H:%M:%S", time.localtime(head.next_at))
            states[head.address] = DeliveryState(False, f"{head.error}. The next try is at {when}")
    return states
