"""Decides who sends to an address at the moment (Apprise, Hermes's gateway, or both), and reports how that is going."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from orchestrator import processes
from orchestrator.domain.problem import TriagoError
from orchestrator.hermes.hiding import gateway_dispatches
from orchestrator.home import Home
from orchestrator.notify.addresses import apprise_url, is_name
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import Address
from prompts.overrides import HomeFileError

# Passes a message to the Hermes gateway that started this process. Raises NotSent.
Relay = Callable[[Address, str], None]


@dataclass(frozen=True)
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
    gateways = [] if is_name(address.chat_id) else _gateways_on(home, address.platform.lower(), profile)
    is_served = bool(gateways) and gateway_dispatches(home)
    is_relayed = bool(gateways) and home.plugin_marker.exists()
    # Another profile's messages must not come from this gateway's bot.
    if relay and home.active_profile in gateways and profile in (None, "", home.active_profile):
        return Route(lambda text: relay(address, text), is_served, is_relayed)
    try:
        url = apprise_url(home, address, profile)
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


@dataclass(frozen=True)
class DeliveryState:
    is_healthy: bool
    text: str


def delivery_state(home: Home, address: Address, profile: str | None) -> DeliveryState:
    way = route(home, address, profile)
    if way.is_served_by_hermes or way.is_relayed:
        return DeliveryState(True, "sent by Hermes's gateway")
    if way.send:
        return DeliveryState(True, "sent by the dispatcher")
    return DeliveryState(False, f"nothing can be sent yet: {way.problem}")


def delivery_states(home: Home, store: Store) -> dict[Address, DeliveryState]:
    owners = {subscription.address: subscription.notifier_profile for subscription in store.subscriptions.all()}
    states = {address: delivery_state(home, address, owner) for address, owner in owners.items()}
    for head in store.outbox.heads():
        if head.error:
            when = time.strftime("%H:%M:%S", time.localtime(head.next_at))
            states[head.address] = DeliveryState(False, f"{head.error}. The next try is at {when}")
    return states
