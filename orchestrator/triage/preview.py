"""A person's wish to see a card's plan first. It stays on the card, in case automation ends up making that plan."""

from orchestrator.store.store import Store


def ask_for_preview(store: Store, task_id: str, by: str) -> None:
    """Inside the caller's transaction."""
    if not is_preview_wanted(store, task_id):
        store.events.add(task_id, "preview_requested", {"by": by})


def is_preview_wanted(store: Store, task_id: str) -> bool:
    last = store.events.latest(task_id, "preview_requested", "specified", "decomposed")
    return last is not None and last.kind == "preview_requested"
