"""Counts of a board's tasks, in Hermes's shapes."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from orchestrator.domain.task import Status
from orchestrator.store.store import Store


def stats(store: Store) -> dict[str, Any]:
    oldest = store.tasks.oldest_ready()
    return {
        "by_status": {status: n for status, n in store.tasks.count_by_status().items() if status != Status.ARCHIVED},
        "by_assignee": _by_assignee(store),
        "oldest_ready_age_seconds": None if oldest is None else store.now() - oldest,
        "now": store.now(),
    }


def assignees(store: Store, on_disk: Collection[str]) -> list[dict[str, Any]]:
    counts = _by_assignee(store)
    return [
        {"name": name, "on_disk": name in on_disk, "counts": counts.get(name, {})}
        for name in sorted({*counts, *on_disk})
    ]


def _by_assignee(store: Store) -> dict[str, dict[str, int]]:
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for assignee, status, count in store.tasks.count_by_assignee():
        counts[assignee][status] = count
    return dict(counts)
