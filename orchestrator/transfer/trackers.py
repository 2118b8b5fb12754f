"""Reads JSON from `gh issue list`, Task Master and beads, and any other list of objects with titles."""

from collections.abc import Iterator
from typing import Any

from orchestrator.domain.problem import InvalidInput
from orchestrator.transfer.columns import normalized, usual_role
from orchestrator.transfer.dates import read_date, timestamp
from orchestrator.transfer.item import Comment, Item
from orchestrator.transfer.origins import former_identities
from orchestrator.transfer.records import Records, add_tags

_WRAPPERS = ("issues", "items", "cards", "data", "nodes", "bugs")
_BEADS_WAITS = ("blocks", "waits-for", "conditional-blocks")


def kind_of(document: Any) -> str:
    if _contexts(document):
        return "taskmaster"
    names = {name for entry in _entries(document) if isinstance(entry, dict) for name in entry}
    if "issue_type" in names or any("depends_on_id" in link for link in _links(document)):
        return "beads"
    return "github" if "number" in names else "json"


def read_entries(records: Records, document: Any, kind: str) -> Iterator[Item]:
    if kind == "taskmaster":
        yield from _taskmaster(records, document)
        return
    entries = _entries(document)
    if names := [name for entry in entries for name in (entry if isinstance(entry, dict) else ["title"])]:
        records.columns.settle(names, records.notes)
    for number, entry in enumerate(entries, 1):
        where = f"item {number}"
        yield _bead(records, where, as_object(where, entry)) if kind == "beads" else item_of(records, where, entry)


def _entries(document: Any) -> list[Any]:
    if isinstance(document, dict):
        wrapped = (
            value for name, value in document.items() if normalized(name) in _WRAPPERS and isinstance(value, list)
        )
        has_title = any(usual_role(name) == "title" and name != "name" for name in document)
        return [document] if has_title else next(wrapped, [document])
    if not isinstance(document, list):
        raise InvalidInput("The JSON is not a list of items.")
    # `gh api --paginate --slurp` gives a list of pages.
    return [entry for page in document for entry in (page if isinstance(page, list) else [page])]


def _links(document: Any) -> Iterator[dict[str, Any]]:
    for entry in _entries(document):
        if isinstance(entry, dict):
            yield from (link for link in many(entry.get("dependencies")) if isinstance(link, dict))


def as_object(where: str, entry: Any) -> dict[str, Any]:
    if isinstance(entry, str):
        return {"title": entry}
    if not isinstance(entry, dict):
        raise InvalidInput(f"{where.capitalize()} is not an object with a title.")
    return dict(entry)


def many(value: Any) -> list[Any]:
    if isinstance(value, dict) and isinstance(value.get("nodes"), list):
        value = value["nodes"]
    return value if isinstance(value, list) else [] if value is None else [value]


def objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in many(value) if isinstance(one, dict)]


def text_of(value: Any) -> str:
    if isinstance(value, dict):
        if "login" in value:
            return text_of(value["login"])
        filled = {name: text for name, inner in value.items() if (text := text_of(inner))}
        return filled["name"] if set(filled) == {"name"} else ", ".join(f"{n}: {text}" for n, text in filled.items())
    if isinstance(value, list):
        return "; ".join(filter(None, map(text_of, value)))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def first_text(value: Any, *names: str) -> str:
    if not isinstance(value, dict):
        return text_of(value)
    return next((text for name in names if (text := text_of(value.get(name)))), "")


def item_of(records: Records, where: str, entry: Any) -> Item:
    fields: list[tuple[str, str]] = []
    labels, comments = [], []
    entry = as_object(where, entry)
    # An issue in another repository may have the same number, so links use the URL where there is one.
    naming = ("url", "number", "id") if "url" in entry else ("number", "id", "key")
    for name, value in entry.items():
        role = records.columns.role(name)
        if role == "tags" and isinstance(value, list | dict):
            labels += [first_text(label, "name", "title") or text_of(label) for label in many(value)]
        elif role == "comments" and isinstance(value, list | dict):
            comments += [_comment(comment) for comment in many(value)]
        elif role in ("depends_on", "blocks", "parent"):
            fields += [(name, first_text(other, *naming) or text_of(other)) for other in many(value)]
        else:
            fields.append((name, text_of(value)))
    names, texts = tuple(name for name, _ in fields), [text for _, text in fields]
    item = records.item(where, names, texts, labels)
    item.former_identities = former_identities(item, names, texts)
    item.source_comments += [comment for comment in comments if comment.text.strip()]
    return item


def _comment(comment: Any) -> Comment:
    if not isinstance(comment, dict):
        return Comment("import", text_of(comment))
    text = first_text(comment, "body", "text") if {"body", "text"} & set(comment) else text_of(comment)
    written = read_date(first_text(comment, "createdAt", "created_at"))
    return Comment(first_text(comment, "author", "user") or "import", text.replace("\r\n", "\n"), timestamp(written))


def _bead(records: Records, where: str, entry: dict[str, Any]) -> Item:
    links = many(entry.pop("dependencies", None))
    if text_of(entry.get("priority")).isdigit():
        entry["priority"] = f"P{entry['priority']}"
    # Always supply a description. Otherwise the `notes` field would be taken for it.
    item = item_of(records, where, {"description": ""} | entry)
    item.unique_key = next(iter(item.keys), None)
    for link in links:
        kind = normalized(first_text(link, "type", "dependency_type")) if isinstance(link, dict) else ""
        other = first_text(link, "depends_on_id", "id") or text_of(link)
        if not kind or kind in map(normalized, _BEADS_WAITS):
            item.needs.append(other)
        elif kind == "parentchild" and item.parent in (None, other):
            item.parent = other
        else:
            item.details.append((first_text(link, "type", "dependency_type"), other))
    return item


def _contexts(document: Any) -> dict[str, list[Any]]:
    """Task Master's lists of tasks by tag. Its older files have one, with no tag."""
    if not isinstance(document, dict):
        return {}
    tagged = {"master": document} if isinstance(document.get("tasks"), list) else document
    return {
        tag: inner["tasks"]
        for tag, inner in tagged.items()
        if isinstance(inner, dict) and isinstance(inner.get("tasks"), list)
    }


def _taskmaster(records: Records, document: Any) -> Iterator[Item]:
    if not (contexts := _contexts(document)):
        raise InvalidInput("This is not a Task Master file: it has no list called tasks.")
    if names := [name for tasks in contexts.values() for task in objects(tasks) for name in task]:
        records.columns.settle(names, records.notes)
    for tag, tasks in contexts.items():
        for number, task in enumerate(tasks, 1):
            for item in _task_with_subtasks(records, f"task {number} of {tag}", task):
                item.scope, item.former_identities = tag, []
                add_tags(item, [tag] if tag != "master" else [])
                yield item


def _task_with_subtasks(records: Records, where: str, written: Any) -> Iterator[Item]:
    task = as_object(where, written)
    subtasks = [as_object(f"a subtask of {where}", subtask) for subtask in many(task.pop("subtasks", None))]
    parent = item_of(records, where, task)
    parent.keys = parent.keys or [f"line {where}"]
    yield parent
    key = parent.keys[0]
    siblings = {text_of(subtask.get("id")) for subtask in subtasks}
    for number, subtask in enumerate(subtasks, 1):
        own = text_of(subtask.get("id")) or str(number)
        item = item_of(records, f"subtask {number} of {where}", subtask | {"id": own if "." in own else f"{key}.{own}"})
        # In a subtask's dependencies, 2 means the sibling subtask 2 if there is one, and otherwise task 2.
        item.needs = [f"{key}.{n}" if n in siblings and n != own and "." not in n else n for n in item.needs]
        item.parent = key
        if "priority" not in subtask:
            item.priority = parent.priority
        if parent.closed and "status" not in subtask:
            item.status = parent.status
        yield item
