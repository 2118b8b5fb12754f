"""What a Hermes that shares the home would do to the tasks that we keep from automation."""

import os
from enum import Enum, auto

from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store.backend import backend_of


class Neighbour(Enum):
    ABSENT = auto()
    # Its gateway asks us what to decompose. It still starts any task that is ready.
    ATTACHED = auto()
    UNATTACHED = auto()


def hermes_uses_home(home: Home) -> bool:
    """Whether Hermes has ever run on these boards. It is asked at every commit."""
    return backend_of(home).hermes_can_open and any(os.access(path, os.F_OK) for path in home.traces_of_hermes)


def neighbour(home: Home) -> Neighbour:
    if not hermes_uses_home(home):
        return Neighbour.ABSENT
    # A gateway that started before `attach` has not loaded the plugin.
    asks_us = home.plugin_proof.exists() and (
        not is_held(home.gateway_lock) or is_held(home.plugin_lock, by_sharers=True)
    )
    return Neighbour.ATTACHED if asks_us else Neighbour.UNATTACHED


def gateway_dispatches(home: Home) -> bool:
    """Hermes knows nothing of boards on a server."""
    return backend_of(home).hermes_can_open and is_held(home.gateway_lock)
