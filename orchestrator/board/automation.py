"""The state of automation that all boards and dispatchers of a home share: its pace, pauses and consent."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.home import Home
from orchestrator.store import backend_of


class _Model(Protocol):
    """What consent and a pause need to know of an Endpoint."""

    @property
    def api(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def identity(self) -> str: ...
    @property
    def access(self) -> str: ...
    @property
    def named_by_config(self) -> bool: ...


@dataclass
class State:
    # When the recent automatic attempts began, and the board of the last one.
    attempts: list[float] = field(default_factory=list)
    last_board: str = ""
    last_success: float = 0
    # The models that a person has used by hand, which automation may therefore use too.
    used_by_hand: list[str] = field(default_factory=list)
    # The pause after a provider's failure. `paused_access` identifies the model and key that failed, so that the pause
    # ends early if either changes.
    outages: int = 0
    paused_until: float = 0
    paused_access: str = ""
    # Why auto-decompose is not working, for `show`.
    notice: str = ""

    def resume(self) -> None:
        self.outages, self.paused_until, self.paused_access, self.notice = 0, 0, "", ""


def state_file(home: Home) -> Path:
    return home.state_folder / "automation.json"


def read(home: Home) -> State:
    try:
        return State(**json.loads(backend_of(home).read(state_file(home)) or b"{}"))
    except (ValueError, TypeError):
        # Starting afresh is safe: automation loses its consent to the models that were used by hand, and gains none.
        return State()


@contextmanager
def changing(home: Home) -> Iterator[State]:
    """Yield the state under a lock, and save it afterwards if it was changed."""
    with backend_of(home).locked(home.state_folder / "automation.lock", wait=30) as has_lock:
        if not has_lock:
            raise Conflict(f"Another process keeps {home.state_folder / 'automation.lock'} locked.")
        state = read(home)
        before = asdict(state)
        yield state
        if asdict(state) != before:
            backend_of(home).write(state_file(home), json.dumps(asdict(state)))


def note_use_by_hand(home: Home, endpoint: _Model) -> None:
    """Record a person's successful call. That allows automation to use the model, and ends a pause for its provider."""
    state = read(home)
    is_new = not endpoint.named_by_config and endpoint.identity not in state.used_by_hand
    if is_new or state.paused_access == endpoint.access:
        with changing(home) as state:
            state.used_by_hand = list(dict.fromkeys([*state.used_by_hand, endpoint.identity]))
            if state.paused_access == endpoint.access:
                state.resume()


def lacking_consent(state: State, endpoint: _Model) -> Problem | None:
    """Why automation may not use this model, or None. The config must name it, or a person must have used it."""
    if endpoint.named_by_config or endpoint.identity in state.used_by_hand:
        return None
    # Do not suggest the embedded model: it is only the last resort, and may not be installed.
    is_embedded = endpoint.api == "embedded"
    choose = Remedy("config set", (), f"model {'PROVIDER:NAME' if is_embedded else endpoint.label}", "To choose one")
    then = Remedy("doctor", purpose="Then") if is_embedded else Remedy("plan", (), "IDEA", "Or use it once by hand")
    return Problem("no_model", "you have not chosen a model", (choose, then))
