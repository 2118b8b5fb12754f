"""Keeping a card from all automation."""

from orchestrator.store.store import Store


def hold(store: Store, task_id: str, by: str) -> None:
    with store.transaction():
        if store.holds.add(store.tasks.get(task_id).id):
            store.events.add(task_id, "held", {"by": by})


def release(store: Store, task_id: str, by: str) -> None:
    with store.transaction():
        if store.holds.remove(store.tasks.get(task_id).id):
            store.events.add(task_id, "released", {"by": by})


def holder(store: Store, task_id: str) -> str | None:
    """The task itself or the root above it that is held, since holding a root holds its whole plan."""
    seen: set[str] = set()
    current: str | None = task_id
    while current and current not in seen:
        if store.holds.has(current):
            return current
        seen.add(current)
        root = store.parts.root(current)
        current = root.id if root else None
    return None
