"""What a Hermes that shares the home would do to the tasks that we keep from automation."""

from enum import Enum, auto

from orchestrator.home import Home
from orchestrator.locks import is_held


class Neighbour(Enum):
    ABSENT = auto()
    # Its gateway asks us what to decompose. It still starts any task that is ready.
    ATTACHED = auto()
    UNATTACHED = auto()


def is_shared(home: Home) -> bool:
    """Whether Hermes has ever run here. These are files that only it makes."""
    traces = (home.root / "sessions", home.kanban_root / "kanban.db.init.lock", home.gateway_lock)
    return any(path.exists() for path in traces)


def neighbour(home: Home) -> Neighbour:
    if not is_shared(home):
        return Neighbour.ABSENT
    # A gateway that started before `attach` has not loaded the plugin.
    asks_us = home.plugin_proof.exists() and (
        not is_held(home.gateway_lock) or is_held(home.plugin_lock, by_sharers=True)
    )
    return Neighbour.ATTACHED if asks_us else Neighbour.UNATTACHED
