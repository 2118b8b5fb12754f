"""Reads the JSON of GitHub, Jira, Trello, Task Master and beads, and any other list of objects with titles."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from orchestrator.backlog.cards import former_identities
from orchestrator.backlog.item import Comment, Item, counted
from orchestrator.backlog.records import (
    STATUSES,
    VAGUE_TITLES,
    Columns,
    Records,
    add_tags,
    normalized,
    quoted,
    read_date,
    timestamp,
    usual_role,
)
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Role, Status

_WRAPPERS = ("issues", "items", "cards", "data", "nodes", "bugs")
_NAMES = ("name", "displayName", "display_name", "title", "label")
# Where a custom field of Asana or Redmine has its value.
_VALUES = ("display_value", "value")
_BEADS_WAITS = ("blocks", "waits-for", "conditional-blocks")


def kind_of(document: Any) -> str:
    if _contexts(document):
        return "taskmaster"
    entries = objects(_entries(document))
    names = {name for entry in entries for name in entry}
    links = (link for entry in entries for link in objects(entry.get("dependencies")))
    if "issue_type" in names or any("depends_on_id" in link for link in links):
        return "beads"
    return "github" if "number" in names else "json"


def check_flat(document: Any, columns: Columns) -> None:
    """Refuse JSON from an unknown source if it has items that `read_entries` would not make into cards."""
    entries = _entries(document)
    for holder in objects([document, *entries]):
        for name, value in holder.items():
            if value is not entries and not columns.role(name) and (inner := _items_in(value)):
                raise InvalidInput(
                    f"It is not clear what the cards are. The file has {counted(len(inner), 'item')} nested under "
                    f"{quoted([name])}, with the fields {quoted(list(inner[0]))}. Make them one list. Or, for a card "
                    "from each outer item, use --format json."
                )


def _items_in(value: Any) -> list[dict[str, Any]]:
    """The objects of a list that have a title and a description or a status. People and labels have only names."""
    found = []
    for one in objects(value) if isinstance(value, list) else ():
        roles = {usual_role(name) for name in one if name not in VAGUE_TITLES}
        if ("title" in roles and roles & {"body", "status", "done"}) or ("name" in one and roles >= {"body", "status"}):
            found.append(one)
    return found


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
        has_title = any(usual_role(name) == "title" and name not in VAGUE_TITLES for name in document)
        others = (value for value in document.values() if "name" not in document and _items_in(value))
        return [document] if has_title else next(chain(wrapped, others), [document])
    if not isinstance(document, list):
        raise InvalidInput("The JSON is not a list of items.")
    # `gh api --paginate --slurp` gives a list of pages.
    return [entry for page in document for entry in (page if isinstance(page, list) else [page])]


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
    labels, comments, details = [], [], []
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
        elif role not in ("body", "id") and (named := _names(value)):
            # Only the name has a meaning. The rest, such as a milestone's description, is kept.
            fields.append((name, "; ".join(named)))
            for shown, one in zip(named, many(value), strict=True):
                if rest := text_of({key: inner for key, inner in one.items() if inner != shown}):
                    details.append((f"{name} {shown}", rest))
                if records.columns.role(shown) in ("status", "priority") and (held := first_text(one, *_VALUES)):
                    fields.append((shown, held))
                if role == "status" and one.get("is_closed") is True:
                    fields.append(("closed", "true"))
        else:
            fields.append((name, text_of(value)))
    names, texts = tuple(name for name, _ in fields), [text for _, text in fields]
    item = records.item(where, names, texts, labels)
    item.former_identities += former_identities(item, names, texts)
    item.details += details
    item.source_comments += [comment for comment in comments if comment.text.strip()]
    # `gh` shows the standing of commenters, but not of an issue's author, who may be one of them.
    is_known = any(one.author == item.author != "import" and one.role == Role.PERSON for one in comments)
    item.role = Role.PERSON if is_known else _role(entry)
    return item


def _names(value: Any) -> list[str]:
    """The name of an object such as {"id": 2, "name": "Closed"}, or of each in a list. Empty for any other value."""
    names = [first_text(one, *_NAMES) if isinstance(one, dict) and "login" not in one else "" for one in many(value)]
    return names if all(names) else []


def _role(entry: dict[str, Any]) -> Role | None:
    """Only these two show write access. GitHub's MEMBER and COLLABORATOR may be people who can only read."""
    is_owner = first_text(entry, "authorAssociation", "author_association") == "OWNER"
    return Role.PERSON if is_owner or entry.get("viewerDidAuthor") is True else None


def _comment(comment: Any) -> Comment:
    if not isinstance(comment, dict):
        return Comment("import", text_of(comment))
    text = first_text(comment, "body", "text") if {"body", "text"} & set(comment) else text_of(comment)
    written = read_date(first_text(comment, "createdAt", "created_at"))
    author, is_hidden = first_text(comment, "author", "user") or "import", comment.get("isMinimized") is True
    return Comment(author, text.replace("\r\n", "\n"), timestamp(written), is_hidden, _role(comment))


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


# A status may have any name, but its category has one of these keys in every language.
_CATEGORIES = {"new": "To Do", "indeterminate": "In Progress", "done": "Done"}
_BLOCKING = re.compile("block|bloq", re.IGNORECASE)
_OTHER_SIDE = {"inward": "outward", "outward": "inward"}
_MARKS = {"code": "`", "strong": "**", "em": "*", "strike": "~~"}


def is_jira(document: Any) -> bool:
    return any("key" in issue and isinstance(issue.get("fields"), dict) for issue, _ in _jira_issues(document))


def _jira_issues(document: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each issue, and the page that it is on."""
    for page in objects(document):
        yield from ((issue, page) for issue in objects(page.get("issues", page)))


def read_jira(records: Records, document: Any) -> Iterator[Item]:
    count = 0
    page: dict[str, Any] = {}
    for count, (issue, page) in enumerate(_jira_issues(document), 1):
        # With expand=names, Jira says what its custom fields are called.
        yield _jira_item(records, f"issue {count}", issue, next(iter(objects(page.get("names"))), {}))
    if page.get("nextPageToken") or (isinstance(page.get("total"), int) and page["total"] > count):
        records.notes.append(f"Jira's search found more issues than the {count:,} in this file. Import each page.")


def _jira_item(records: Records, where: str, issue: dict[str, Any], names: dict[str, Any]) -> Item:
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


# These say how Trello draws a card, or repeat other fields. `email` is an address through which anyone can comment.
_DISPLAY_FIELDS = {"badges", "limits", "cover", "descData", "pos", "checkItemStates", "manualCoverAttachment", "email"}
_DISPLAY_FIELDS |= {"idBoard", "idLabels", "idChecklists", "idAttachmentCover", "nodeId", "subscribed", "shortLink"}


def is_trello(document: Any) -> bool:
    return isinstance(document, dict) and any("idList" in card for card in objects(document.get("cards")))


def read_trello(records: Records, board: dict[str, Any]) -> Iterator[Item]:
    lists, members, custom_fields = (
        {text_of(one.get("id")): one for one in objects(board.get(name))}
        for name in ("lists", "members", "customFields")
    )
    checklists, comments = defaultdict(list), defaultdict(list)
    for checklist in _in_order(board.get("checklists")):
        checklists[text_of(checklist.get("idCard"))].append(checklist)
    # Actions come newest first.
    for action in reversed(objects(board.get("actions"))):
        if action.get("type") == "commentCard" and isinstance(data := action.get("data"), dict):
            author = first_text(action.get("memberCreator"), "username", "fullName")
            comment = {"text": data.get("text"), "author": author, "createdAt": action.get("date")}
            comments[first_text(data.get("card"), "id")].append(comment)
    open_lists: dict[str, None] = {}
    for number, written in enumerate(many(board.get("cards")), 1):
        card = as_object(where := f"card {number}", written)
        card_id, its_list = text_of(card.get("id")), lists.get(text_of(card.pop("idList", None)), {})
        its_checklists = _in_order(card.pop("checklists", None)) or checklists[card_id]
        list_name, archived = text_of(its_list.get("name")), card.pop("closed", False) or its_list.get("closed")
        fields = {name: value for name, value in card.items() if value and name not in _DISPLAY_FIELDS} | {
            "list": list_name,
            "labels": [first_text(label, "name", "color") for label in many(card.get("labels"))],
            "comments": comments[card_id],
            "idMembers": None,
            "members": [first_text(members.get(text_of(one), one), "username") for one in many(card.get("idMembers"))],
            "attachments": [first_text(one, "url", "name") for one in many(card.get("attachments"))],
            "customFieldItems": None,
        }
        item = item_of(records, where, fields)
        item.details += [_custom_field(one, custom_fields) for one in objects(card.get("customFieldItems"))]
        item.unique_key = f"trello {card_id}" if card_id else None
        status = Status.DONE if card.get("dueComplete") else STATUSES.get(normalized(list_name), Status.TRIAGE)
        if status != Status.TRIAGE or archived:
            item.status = Status.ARCHIVED if status == Status.TRIAGE else status
        elif list_name and normalized(list_name) not in STATUSES:
            open_lists[f"'{list_name}'"] = None
        item.sections += [(text_of(one.get("name")) or "Checklist", _checkboxes(one)) for one in its_checklists]
        if item.status == Status.DONE and any("- [ ] " in text for _, text in item.sections):
            records.notes.append(f"{item.place}, '{item.title}', is done, but has unticked checklist items.")
        yield item
    if open_lists:
        records.notes.append(f"The cards in these lists are taken as open: {', '.join(open_lists)}.")
    if missing := sum(
        max(0, said - len(comments[text_of(card.get("id"))]))
        for card in objects(board.get("cards"))
        for badges in objects(card.get("badges"))
        if isinstance(said := badges.get("comments"), int)
    ):
        records.notes.append(f"The file lacks {missing:,} of the comments, since Trello exports only recent activity.")


def _in_order(value: Any) -> list[dict[str, Any]]:
    def position(entry: dict[str, Any]) -> float:
        try:
            return float(text_of(entry.get("pos")))
        except ValueError:
            return 0

    return sorted(objects(value), key=position)


def _checkboxes(checklist: dict[str, Any]) -> str:
    entries = _in_order(checklist.get("checkItems"))
    return "\n".join(f"- [{'x' if e.get('state') == 'complete' else ' '}] {text_of(e.get('name'))}" for e in entries)


def _custom_field(entry: dict[str, Any], definitions: dict[str, dict[str, Any]]) -> tuple[str, str]:
    field = definitions.get(text_of(entry.get("idCustomField")), {})
    chosen = (
        option.get("value") for option in objects(field.get("options")) if option.get("id") == entry.get("idValue")
    )
    value = first_text(entry.get("value") or next(chosen, None), "text", "number", "date", "checked")
    return text_of(field.get("name")) or "Custom field", value or text_of(entry.get("idValue"))
