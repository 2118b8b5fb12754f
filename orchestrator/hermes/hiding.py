"""Makes a Hermes that uses the same home respect holds, proposals and the pause.

Hermes knows nothing of these, so it would start a held task. But it leaves a `scheduled` task alone. So Triago hides
such a task by storing it as `scheduled`, and keeps the real status in a table of its own.

Hermes's own emergency stop hides nothing. Hermes obeys it, and may lift it when no Triago runs to reveal the tasks.
"""

import os
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from orchestrator.board.card import current_retry_state, has_partial_plan, proposal_over
from orchestrator.board.holds import holder
from orchestrator.board.pause import own_pause
from orchestrator.domain.task import Status, Task
from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store.backend import backend_of
from orchestrator.store.holds import HIDEABLE
from orchestrator.store.store import Store

# How often a parked card is looked at again. A person may answer its questions in Hermes, which Triago is not told of.
_LOOK_AGAIN_SECONDS = 30


class HermesState(Enum):
    ABSENT = auto()
    # The gateway asks Triago which cards to decompose. It still starts any task that is ready.
    ATTACHED = auto()
    UNATTACHED = auto()


def hermes_uses_home(home: Home) -> bool:
    """Whether Hermes has ever run on these boards. This must be cheap, because it is called at every commit."""
    return backend_of(home).hermes_can_open and any(os.access(path, os.F_OK) for path in home.traces_of_hermes)


def hermes_state(home: Home) -> HermesState:
    if not hermes_uses_home(home):
        return HermesState.ABSENT
    # A gateway that started before `attach` has not loaded the plugin.
    gateway_has_plugin = home.plugin_marker.exists() and (
        not is_held(home.gateway_lock) or is_held(home.plugin_lock, by_sharers=True)
    )
    return HermesState.ATTACHED if gateway_has_plugin else HermesState.UNATTACHED


def gateway_dispatches(home: Home) -> bool:
    """Whether a Hermes gateway is dispatching these boards. It never is on PostgreSQL, which Hermes cannot open."""
    return backend_of(home).hermes_can_open and is_held(home.gateway_lock)


def update_hidden(home: Home, store: Store, task_ids: Iterable[str]) -> None:
    """Hide these tasks and their subtasks from Hermes, or reveal them, inside the caller's transaction."""
    if store.hidden.is_empty() and not hermes_uses_home(home):
        return
    hider = _Hider(home, store)
    roots = {*task_ids, *store.hidden.expired()}
    for task_id in roots | {task.id for root in roots for task in store.parts.descendants(root)}:
        hider.update(task_id)


def update_all_hidden(home: Home, store: Store) -> None:
    """Look again at every task that may need hiding, after a change to the pause or to the state of Hermes."""
    with store.transaction():
        update_hidden(home, store, store.hidden.candidates())
    if own_pause(home):
        hide_for_pause(home, store, hermes_state(home))


def hide_for_pause(home: Home, store: Store, hermes: HermesState) -> None:
    """Hide every task that Hermes would take, including those that it has added since the pause began."""
    statuses = [status for status in HIDEABLE if _would_take(hermes, status)]
    if statuses and (task_ids := store.hidden.in_sight(statuses)):
        with store.transaction():
            update_hidden(home, store, task_ids)


def _would_take(hermes: HermesState, status: str) -> bool:
    return hermes is HermesState.UNATTACHED or (hermes is HermesState.ATTACHED and status != Status.TRIAGE)


class _Hider:
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store

    @cached_property
    def _hermes(self) -> HermesState:
        return hermes_state(self._home)

    @cached_property
    def _is_paused(self) -> bool:
        return own_pause(self._home) is not None

    def update(self, task_id: str) -> None:
        store, task = self._store, self._store.tasks.find(task_id)
        if task and task.status in HIDEABLE:
            needs_person = self._is_paused or self._waits_for_a_person(task)
            ends_at = None if needs_person or task.status != Status.TRIAGE else self._busy_until(task)
            if (needs_person or ends_at) and _would_take(self._hermes, task.status):
                store.hidden.hide(task, ends_at)
                return
        if store.hidden.has(task_id):
            store.hidden.reveal(task_id)

    def _waits_for_a_person(self, task: Task) -> bool:
        store = self._store
        return bool(holder(store, task.id) or proposal_over(store, task.id) or has_partial_plan(store, task))

    def _busy_until(self, task: Task) -> int | None:
        """Until when to hide a triage card that is being planned, parked or being edited. None if it need not be."""
        store = self._store
        if (lease := store.leases.find(task.id)) and lease.expires_at > store.now():
            return lease.expires_at
        if (retry_state := current_retry_state(store, task)) and retry_state.next_at is None:
            return store.now() + _LOOK_AGAIN_SECONDS
        ends_at = store.edit_windows.end_of(task.id)
        if not (ends_at and _would_take(self._hermes, task.status)) or is_held(self._home.daemon_lock, by_sharers=True):
            return ends_at
        # Only a daemon would reveal the card when its edit window ends, so without one the card is not hidden. A
        # running gateway may then take the card, so close the window rather than promise what cannot be kept.
        if is_held(self._home.gateway_lock):
            store.edit_windows.put(task.id, store.now())
        return None
