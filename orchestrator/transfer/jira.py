"""Reads the JSON of Jira's REST API: one issue, a search's answer, or several pages of one."""

import re
import textwrap
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from orchestrator.transfer.columns import usual_role
from orchestrator.transfer.item import Item
from orchestrator.transfer.records import Records
from orchestrator.transfer.trackers import as_object, first_text, item_of, many, objects, text_of

# A status may have any name, but its category has one of these keys in every language.
_CATEGORIES = {"new": "To Do", "indeterminate": "In Progress", "done": "Done"}
_BLOCKING = re.compile("block|bloq", re.IGNORECASE)
_OTHER_SIDE = {"inward": "outward", "outward": "inward"}
_MARKS = {"code": "`", "strong": "**", "em": "*", "strike": "~~"}


def is_jira(document: Any) -> bool:
    return any("key" in issue and isinstance(issue.get("fields"), dict) for issue, _ in _issues(document))


def _issues(document: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each issue, and the page that it is on."""
    for page in objects(document):
        yield from ((issue, page) for issue in objects(page.get("issues", page)))


def read_jira(records: Records, document: Any) -> Iterator[Item]:
    count = 0
    page: dict[str, Any] = {}
    for count, (issue, page) in enumerate(_issues(document), 1):
        # With expand=names, Jira says what its custom fields are called.
        yield _item(records, f"issue {count}", issue, next(iter(objects(page.get("names"))), {}))
    if page.get("nextPageToken") or (isinstance(page.get("total"), int) and page["total"] > count):
        records.notes.append(f"Jira's search found more issues than the {count:,} in this file. Import each page.")


def _item(records: Records, where: str, issue: dict[str, Any], names: dict[str, Any]) -> Item:
    fields = as_object(where, issue.get("fields", {}))
    links, parent = objects(fields.pop("issuelinks", None)), fields.pop("parent", None)
    comments = [
        {"author": _plain(one.get("author")), "body": _plain(one.get("body")), "createdAt": one.get("created")}
        for held in objects(fields.pop("comment", None))
        for one in objects(held.get("comments", held))
    ]
    holders = [*objects(fields.get("status")), {"statusCategory": fields.pop("statusCategory", None)}]
    category = _CATEGORIES.get(first_text(holders[0].get("statusCategory"), "key"))
    entry = {"Issue key": issue.get("key"), "Issue id": issue.get("id"), "Status category": category}
    for name, value in fields.items():
        shown = text_of(names.get(name)) if name.startswith("customfield_") else name
        entry[shown if shown and shown not in entry else name] = _plain(value)
    item = item_of(records, where, entry | {"comments": comments})
    item.parent = first_text(parent, "key", "id") or item.parent
    for link in links:
        for side, names_of_side in (("inward", item.needs), ("outward", item.blocks)):
            if other := first_text(link.get(f"{side}Issue"), "key", "id"):
                if _BLOCKING.search(first_text(link.get("type"), "name")):
                    names_of_side.append(other)
                elif usual_role(words := first_text(link.get("type"), side, "name")) == "depends_on":
                    item.needs.append(other)
                elif usual_role(first_text(link.get("type"), _OTHER_SIDE[side])) == "depends_on":
                    item.blocks.append(other)
                else:
                    item.details.append((words or "Link", other))
    return item


def _plain(value: Any) -> Any:
    """A field as Jira shows it: a person, a version or an option by its name, and rich text as Markdown."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") == "doc":
        return _markdown(value)
    if "filename" in value:
        return f"{text_of(value['filename'])} {text_of(value.get('content'))}"
    shown = first_text(value, "displayName", "name", "value", "key")
    if shown and "child" in value:
        return f"{shown} > {text_of(_plain(value['child']))}"
    return shown or {name: _plain(inner) for name, inner in value.items() if inner and name != "self"}


def _markdown(node: dict[str, Any]) -> str:
    """Render Atlassian Document Format. A node of an unknown type keeps its text."""
    attributes = next(iter(objects(node.get("attrs"))), {})
    children = objects(node.get("content"))
    parts = list(map(_markdown, children))
    match node.get("type"):
        case "text":
            text = text_of(node.get("text"))
            for mark in objects(node.get("marks")):
                sign = _MARKS.get(kind := text_of(mark.get("type")), "")
                text = f"[{text}]({first_text(mark.get('attrs'), 'href')})" if kind == "link" else sign + text + sign
            return text
        case "hardBreak":
            return "\n"
        case "date" if re.fullmatch(r"[0-9]{1,14}", milliseconds := first_text(attributes, "timestamp")):
            return datetime.fromtimestamp(int(milliseconds) // 1000, UTC).date().isoformat()
        case "rule":
            return "---"
        case "paragraph" | "decisionItem":
            return "".join(parts)
        case "heading":
            return "#" * (attributes["level"] if attributes.get("level") in range(1, 7) else 2) + " " + "".join(parts)
        case "codeBlock":
            return f"```{text_of(attributes.get('language'))}\n{''.join(parts)}\n```"
        case "blockquote":
            return textwrap.indent("\n\n".join(parts), "> ", lambda _: True)
        case "taskItem":
            return f"[{'x' if attributes.get('state') == 'DONE' else ' '}] {''.join(parts)}"
        case "bulletList" | "taskList" | "orderedList":
            marks = (f"{n}. " if node["type"] == "orderedList" else "- " for n in range(1, len(parts) + 1))
            return "\n".join(m + textwrap.indent(p, " " * len(m)).lstrip() for m, p in zip(marks, parts, strict=True))
        case "tableRow":
            return "| " + " | ".join(" ".join(part.split()) for part in parts) + " |"
        case "table":
            return "\n".join(
                [*parts[:1], "|" + "---|" * len(many(children and children[0].get("content"))), *parts[1:]]
            )
        case "listItem":
            return "\n".join(parts)
    own = first_text(node, "text") or first_text(attributes, "text", "url", "title", "alt", "shortName", "timestamp")
    return "\n\n".join(filter(None, [own, *parts]))
