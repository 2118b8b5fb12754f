"""Makes holds and waiting proposals bind Hermes too. It knows neither, but it leaves a `scheduled` task alone."""

from collections.abc import Iterable
from functools import cached_property

from orchestrator.board.card import standing
from orchestrator.board.holds import holder
from orchestrator.board.neighbour import Neighbour, hermes_uses_home, neighbour
from orchestrator.domain import Status, Task
from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store.holds import HIDEABLE
from orchestrator.store.store import Store

# An answer given in Hermes passes through no transaction of ours.
_LOOK_AGAIN_SECONDS = 30


def update_hidden(home: Home, store: Store, task_ids: Iterable[str]) -> None:
    """Hide these tasks and their subtasks from Hermes, or reveal them, inside the caller's transaction."""
    if store.hidden.is_empty() and not hermes_uses_home(home):
        return
    hider = _Hider(home, store)
    roots = {*task_ids, *store.hidden.expired()}
    for task_id in roots | {task.id for root in roots for task in store.parts.descendants(root)}:
        hider.update(task_id)


def update_all_hidden(home: Home, store: Store) -> None:
    """For when Hermes has come, gone, or been attached or detached."""
    with store.transaction():
        update_hidden(home, store, store.hidden.candidates())


class _Hider:
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store

    @cached_property
    def _hermes(self) -> Neighbour:
        return neighbour(self._home)

    def update(self, task_id: str) -> None:
        store, task = self._store, self._store.tasks.find(task_id)
        if task and task.status in HIDEABLE:
            is_kept = self._waits_for_a_person(task)
            ends_at = None if is_kept or task.status != Status.TRIAGE else self._busy_until(task)
            if (is_kept or ends_at) and self._would_be_taken(task):
                store.hidden.hide(task, ends_at)
                return
        if store.hidden.has(task_id):
            store.hidden.reveal(task_id)

    def _would_be_taken(self, task: Task) -> bool:
        return self._hermes is Neighbour.UNATTACHED or (
            self._hermes is Neighbour.ATTACHED and task.status != Status.TRIAGE
        )

    def _waits_for_a_person(self, task: Task) -> bool:
        store = self._store
        proposals = (store.plans.in_state(one.id, "waiting") for one in (task, store.parts.root(task.id)) if one)
        return bool(holder(store, task.id) or any(proposals))

    def _busy_until(self, task: Task) -> int | None:
        """While it is being planned or written, or is parked until its text changes."""
        store = self._store
        if (lease := store.leases.find(task.id)) and lease.expires_at > store.now():
            return lease.expires_at
        if (retry_state := standing(store, task)) and retry_state.next_at is None:
            return store.now() + _LOOK_AGAIN_SECONDS
        ends_at = store.edit_windows.end_of(task.id)
        if not (ends_at and self._would_be_taken(task)) or is_held(self._home.daemon_lock, by_sharers=True):
            return ends_at
        # Only a daemon would reveal it on time. Without one, no grace is promised against a running gateway.
        if is_held(self._home.gateway_lock):
            store.edit_windows.put(task.id, store.now())
        return None
