"""Keeping a card from automation: until it is released, while a person writes it, or until they have seen its plan."""

from orchestrator.domain import Status
from orchestrator.store.store import Store

GRACE_SECONDS = 30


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


def grant_grace(store: Store, task_id: str) -> int | None:
    """Start a triage card's grace again, and return its end. It lapses by itself, so a closed page holds nothing."""
    with store.transaction():
        if store.tasks.get(task_id).status == Status.TRIAGE:
            store.edit_windows.put(task_id, store.now() + GRACE_SECONDS)
    return store.edit_windows.end_of(task_id)


def ask_for_preview(store: Store, task_id: str, by: str) -> None:
    """Records a person's wish to see the plan first, in case automation makes it. Inside the caller's transaction."""
    if not is_preview_wanted(store, task_id):
        store.events.add(task_id, "preview_requested", {"by": by})


def is_preview_wanted(store: Store, task_id: str) -> bool:
    last = store.events.latest(task_id, "preview_requested", "specified", "decomposed")
    return last is not None and last.kind == "preview_requested"
