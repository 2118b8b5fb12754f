"""Reads a Trello board's JSON export. A card's list, checklists and comments are kept apart from it there."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from orchestrator.domain.task import Status
from orchestrator.transfer.columns import normalized
from orchestrator.transfer.item import Item
from orchestrator.transfer.records import STATUSES, Records
from orchestrator.transfer.trackers import as_object, first_text, item_of, many, objects, text_of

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
