"""A board as columns: a page of each for the dashboard, or all of it in Hermes's shape."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.board.diagnostics import Diagnostic, diagnose_each
from orchestrator.board.shapes import row_json
from orchestrator.domain import Status, Task
from orchestrator.overview.tiles import LinkCounts, Tile, progress_of, tile
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter

_ALL = 2**31 - 1


@dataclass(frozen=True)
class Column:
    name: str
    tasks: list[Tile]
    has_more: bool


@dataclass(frozen=True)
class FirstPages:
    columns: list[Column]
    tenants: list[str]
    assignees: list[str]
    latest_event_id: int
    now: int


def _statuses(store: Store, wanted: TaskFilter) -> dict[str, list[str]]:
    """Each column's statuses. One of another program's making is drawn under todo, as Hermes draws it."""
    columns: dict[str, list[str]] = {s: [s] for s in Status if s != Status.ARCHIVED or wanted.include_archived}
    columns[Status.TODO] += [status for status in store.columns.values_of("status") if status not in set(Status)]
    return columns


def _page(store: Store, statuses: list[str], wanted: TaskFilter, offset: int, limit: int) -> Column:
    tasks = store.columns.page(statuses, replace(wanted, include_archived=True), offset, limit + 1)
    return Column(statuses[0], [tile(store, task) for task in tasks[:limit]], len(tasks) > limit)


def column(store: Store, name: Status, wanted: TaskFilter, offset: int, limit: int) -> Column:
    return _page(store, _statuses(store, TaskFilter(include_archived=True))[name], wanted, offset, limit)


def first_pages(store: Store, wanted: TaskFilter, limit: int) -> FirstPages:
    pages = [_page(store, statuses, wanted, 0, limit) for statuses in _statuses(store, wanted).values()]
    return FirstPages(pages, **_around(store))


def counts(store: Store, wanted: TaskFilter) -> dict[str, int]:
    """Apart from the pages, because counting is the one read that grows with the board."""
    anywhere = replace(wanted, include_archived=True)
    return {name: store.columns.count(statuses, anywhere) for name, statuses in _statuses(store, wanted).items()}


def whole_board(store: Store, wanted: TaskFilter) -> dict[str, Any]:
    anywhere = replace(wanted, include_archived=True)
    columns = [
        {"name": name, "tasks": [_card(store, task) for task in store.columns.page(statuses, anywhere, 0, _ALL)]}
        for name, statuses in _statuses(store, wanted).items()
    ]
    return {"columns": columns} | _around(store)


def _around(store: Store) -> dict[str, Any]:
    return {
        "tenants": store.columns.values_of("tenant"),
        "assignees": store.columns.values_of("assignee"),
        "latest_event_id": store.events.last_id(),
        "now": store.now(),
    }


def _card(store: Store, task: Task) -> dict[str, Any]:
    dependants = store.links.dependants(task.id)
    card = row_json(task, store.runs.latest_summary(task.id), store.now()) | {
        "link_counts": LinkCounts(len(store.links.prerequisites(task.id)), len(dependants)),
        "comment_count": store.comments.count(task.id),
        "progress": progress_of(store.parts.subtasks(task.id) or dependants),
    }
    found = diagnose_each(store, [task])
    return card | {"diagnostics": found, "warnings": _warnings(found)} if found else card


def _warnings(found: list[Diagnostic]) -> dict[str, Any]:
    return {"count": len(found), "kinds": Counter(one.kind for one in found), "highest_severity": found[0].severity}
