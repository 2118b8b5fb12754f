"""Making one task wait for another, and undoing that."""

from orchestrator.board.readiness import settle
from orchestrator.domain import Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store


def link(store: Store, prerequisite_id: str, waiter_id: str) -> Task:
    with store.transaction():
        prerequisite, waiter = store.tasks.get(prerequisite_id), store.tasks.get(waiter_id)
        if store.links.add(prerequisite.id, waiter.id):
            store.events.add(waiter.id, "linked", {"parent": prerequisite.id, "child": waiter.id})
        return settle(store, waiter)


def unlink(store: Store, prerequisite_id: str, waiter_id: str) -> Task:
    with store.transaction():
        waiter = store.tasks.get(waiter_id)
        if not store.links.remove(prerequisite_id, waiter.id):
            raise Conflict(f"{waiter.id} does not wait for {prerequisite_id}.")
        store.events.add(waiter.id, "unlinked", {"parent": prerequisite_id, "child": waiter.id})
        return settle(store, waiter)
