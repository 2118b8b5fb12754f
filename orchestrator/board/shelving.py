"""Makes holds and waiting proposals bind Hermes too. It knows neither, but it leaves a `scheduled` task alone."""

from collections.abc import Iterable
from functools import cached_property

from orchestrator.board.card import standing
from orchestrator.board.holds import holder
from orchestrator.board.neighbour import Neighbour, is_shared, neighbour
from orchestrator.domain import Status, Task
from orchestrator.home import Home
from orchestrator.locks import is_held
from orchestrator.store.shelf import SHELVED_FROM
from orchestrator.store.store import Store

# An answer given in Hermes passes through no transaction of ours.
_LOOK_AGAIN_SECONDS = 30


def reshelve(home: Home, store: Store, task_ids: Iterable[str]) -> None:
    """Put these tasks and their subtasks on the shelf or take them down, inside the caller's transaction."""
    if store.shelf.is_empty() and not is_shared(home):
        return
    shelver = _Shelver(home, store)
    roots = {*task_ids, *store.shelf.lapsed()}
    for task_id in roots | {task.id for root in roots for task in store.parts.descendants(root)}:
        shelver.place(task_id)


def reshelve_all(home: Home, store: Store) -> None:
    """For when Hermes has come, gone, or been attached or detached."""
    with store.transaction():
        reshelve(home, store, store.shelf.candidates())


class _Shelver:
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store

    @cached_property
    def _hermes(self) -> Neighbour:
        return neighbour(self._home)

    def place(self, task_id: str) -> None:
        store, task = self._store, self._store.tasks.find(task_id)
        if task and task.status in SHELVED_FROM:
            is_kept = self._waits_for_a_person(task)
            ends_at = None if is_kept or task.status != Status.TRIAGE else self._busy_until(task)
            if (is_kept or ends_at) and self._would_be_taken(task):
                store.shelf.put(task, ends_at)
                return
        if store.shelf.has(task_id):
            store.shelf.take_down(task_id)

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
        if (setback := standing(store, task)) and setback.next_at is None:
            return store.now() + _LOOK_AGAIN_SECONDS
        ends_at = store.graces.end_of(task.id)
        if not (ends_at and self._would_be_taken(task)) or is_held(self._home.daemon_lock, by_sharers=True):
            return ends_at
        # Only a daemon would take it down on time. Without one, no grace is promised against a running gateway.
        if is_held(self._home.gateway_lock):
            store.graces.put(task.id, store.now())
        return None
