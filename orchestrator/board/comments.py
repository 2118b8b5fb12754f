"""Commenting on a task."""

from orchestrator import limits
from orchestrator.store.store import Store


def comment(store: Store, task_id: str, author: str, body: str) -> None:
    limits.check_name("author", author)
    limits.check_filled("comment", body)
    with store.transaction():
        store.comments.add(store.tasks.get(task_id).id, author, body)
        store.events.add(task_id, "commented", {"author": author, "len": len(body)})


def note(store: Store, task_id: str, kind: str, text: str) -> bool:
    """Triago's own word on a card, said once. It is a comment as well as an event, since gc never deletes comments."""
    with store.transaction():
        if any(comment.is_note and comment.body == text for comment in store.comments.of(task_id)):
            return False
        store.comments.add(task_id, "triago", text, is_note=True)
        store.events.add(task_id, kind, {"comment": text}, store.tasks.get(task_id).current_run_id)
    return True
