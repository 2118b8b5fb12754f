"""Three ways to keep automation from a card.

A hold lasts until a person releases it. An edit window lasts a short time, while a person writes the card. A preview
request lets the card be planned, but makes the plan wait for approval.
"""

from orchestrator.domain import Status
from orchestrator.store.store import Store

EDIT_WINDOW_SECONDS = 30


def hold(store: Store, task_id: str, by: str) -> None:
    with store.transaction():
        if store.holds.add(store.tasks.get(task_id).id):
            store.events.add(task_id, "held", {"by": by})


def release(store: Store, task_id: str, by: str) -> None:
    with store.transaction():
        if store.holds.remove(store.tasks.get(task_id).id):
            store.events.add(task_id, "released", {"by": by})


def holder(store: Store, task_id: str) -> str | None:
    """The id of the task whose hold covers this task: the task itself, or a root above it. None if it is not held."""
    seen: set[str] = set()
    current: str | None = task_id
    while current and current not in seen:
        if store.holds.has(current):
            return current
        seen.add(current)
        root = store.parts.root(current)
        current = root.id if root else None
    return None


def open_edit_window(store: Store, task_id: str) -> int | None:
    """Open or extend a triage card's edit window, and return when it ends.

    The window ends by itself, so a browser tab that is closed does not keep the card from automation.
    """
    with store.transaction():
        if store.tasks.get(task_id).status == Status.TRIAGE:
            store.edit_windows.put(task_id, store.now() + EDIT_WINDOW_SECONDS)
    return store.edit_windows.end_of(task_id)


def ask_for_preview(store: Store, task_id: str, by: str) -> None:
    """Record that a person wants to see the plan first, even if automation makes it. Call inside a transaction."""
    if not is_preview_wanted(store, task_id):
        store.events.add(task_id, "preview_requested", {"by": by})


def is_preview_wanted(store: Store, task_id: str) -> bool:
    last = store.events.latest(task_id, "preview_requested", "specified", "decomposed")
    return last is not None and last.kind == "preview_requested"
