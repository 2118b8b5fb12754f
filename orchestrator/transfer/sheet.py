"""Triago's own CSV: its columns, and cells that a spreadsheet takes as text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from orchestrator.board.assignment import assignee_name
from orchestrator.domain import Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.transfer.item import Item, located
from orchestrator.transfer.records import Records, add_tags
from orchestrator.transfer.vocabulary import folded

_COLUMNS = (
    "id title body status assignee priority tenant tags waits_for part_of created_at completed_at result comments"
)
_TELLTALE = {"id", "title", "body", "tenant", "waitsfor"}
# A formula, or what would become a number or a date. Apostrophes before one count, so that the guard can be undone.
_NOT_TEXT = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\.?\d[\d .,/:%eE+-]*\Z)")

_WHOLE_NUMBER = re.compile(r"[+\-\u2212]?\d{1,12}(\.0)?")


def guarded(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell) else cell


def lines(store: Store) -> Iterator[str]:
    yield _line(_COLUMNS.split())
    for task in store.tasks.matching(TaskFilter(include_archived=True, sort="created")):
        yield _line(_cells(store, task))


def _cells(store: Store, task: Task) -> list[object]:
    root = store.parts.root(task.id)
    return [
        *(guarded(str(text or "")) for text in (task.id, task.title, task.body, task.status, task.assignee)),
        task.priority if isinstance(task.priority, int) else guarded(str(task.priority)),
        guarded(task.tenant or ""),
        # One a line, since a tag may hold a comma.
        guarded("\n".join(store.tasks.tags(task.id))),
        guarded(", ".join(other.id for other in store.links.prerequisites(task.id))),
        guarded(root.id if root else ""),
        _moment(task.created_at),
        _moment(task.completed_at),
        guarded(task.result or ""),
        guarded("\n\n".join(f"{comment.author}: {comment.body}" for comment in store.comments.of(task.id))),
    ]


def _moment(seconds: int | None) -> str:
    try:
        return "" if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
    except (TypeError, ValueError, OverflowError, OSError):
        return guarded(str(seconds))


def _line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()


def is_ours(names: Sequence[str]) -> bool:
    return {folded(name) for name in names} >= _TELLTALE


def our_item(records: Records, where: str, names: tuple[str, ...], cells: Sequence[str]) -> Item:
    texts = [unguarded(cell) for cell in cells]
    exact: dict[str, str] = {}
    for place, (name, text) in enumerate(zip(map(folded, names), texts, strict=False)):
        is_number = name == "priority" and _WHOLE_NUMBER.fullmatch(text.strip())
        if name not in exact and (is_number or name in ("body", "assignee", "tenant", "tags")):
            exact[name], texts[place] = text, ""
    item = records.item(where, names, texts)
    item.verbatim = True
    item.description = exact.get("body", "")
    if "priority" in exact:
        item.priority = int(float(exact["priority"].replace("\u2212", "-")))
    item.tenant = exact.get("tenant", "").strip() or None
    item.unique_key = next(iter(item.keys), None)
    add_tags(item, exact.get("tags", "").split("\n"))
    with located(where):
        item.assignee = assignee_name(exact.get("assignee"))
    return item
