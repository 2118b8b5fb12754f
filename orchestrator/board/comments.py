"""Commenting on a task."""

from orchestrator import limits
from orchestrator.store.store import Store


def comment(store: Store, task_id: str, author: str, body: str) -> None:
    limits.check_name("author", author)
    limits.check_filled("comment", body)
    with store.transaction():
        store.comments.add(store.tasks.get(task_id).id, author, body)
        store.events.add(task_id, "commented", {"author": author, "len": len(body)})
