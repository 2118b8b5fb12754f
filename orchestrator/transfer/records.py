"""One row of named texts, from a table or from JSON, becomes an item."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from orchestrator import limits
from orchestrator.domain import Status
from orchestrator.errors import InvalidInput
from orchestrator.transfer.dates import read_date, seconds, spelt
from orchestrator.transfer.item import Item, Remark
from orchestrator.transfer.vocabulary import DATE_ROLES, PRIORITIES, RANKS, ROLES, STATUSES, YES, folded

_ISSUE_URL = re.compile(r"https?://\S+/(issues|pull)/\d+")
# Jira writes a comment as date;author;text.
_JIRA_COMMENT = re.compile(r"([^;\n]{6,40});([^;\n]{1,200});(.+)", re.DOTALL)


@lru_cache(maxsize=256)
def roles_of(names: tuple[str, ...]) -> tuple[str | None, ...]:
    """What each column is for. A card has one title and one description; the runners-up are details."""
    roles = [ROLES.get(folded(name)) for name in names]
    for role, source in (("title", "title" if "title" in roles else "description"), ("description", "description")):
        ranked = sorted((RANKS[folded(names[place])], place) for place, has in enumerate(roles) if has == source)
        for number, (_, place) in enumerate(ranked):
            roles[place] = role if number == 0 else None if role == source else source
    return tuple(roles)


class Records:
    """Reads the rows of one file, and notes once what it could not interpret."""

    def __init__(self, notes: list[str], day_first: bool | None = None) -> None:
        self._notes = notes
        self._day_first = day_first
        self._noted: set[str] = set()

    def item(self, where: str, names: tuple[str, ...], texts: Sequence[str]) -> Item:
        item = Item(where, "")
        found: dict[str, list[tuple[str, str]]] = {}
        for name, role, written in zip(names, roles_of(names), texts, strict=False):
            if text := written.replace("\r\n", "\n").strip():
                if role in ("key", "url", "status", "done", "dropped", "resolution", "parent"):
                    found.setdefault(role, []).append((folded(name), text))
                self._take(item, name, role, text)
        if not item.title:
            raise InvalidInput(f"{where.capitalize()} has no title. Give it one, or remove it.")
        best = {role: [text for _, text in sorted(pairs, key=lambda p: RANKS[p[0]])] for role, pairs in found.items()}
        urls = [url for url in best.get("url", ()) if _ISSUE_URL.fullmatch(url)]
        item.keys = [*best.get("key", ()), *urls, *(url.rpartition("/")[2] for url in urls)]
        item.unique_key = next(iter(urls), None) or dict(found.get("key", ())).get("issuekey")
        item.parent = next(iter(best.get("parent", ())), None)
        item.status = self._status(item, best)
        return item

    def _take(self, item: Item, name: str, role: str | None, text: str) -> None:
        if role == "title":
            item.title = text
        elif role == "description":
            item.description = text
        elif role == "tags":
            add_tags(item, _listed(text))
        elif role in ("needs", "blocks"):
            (item.needs if role == "needs" else item.blocks).append(text)
        elif role == "comments" and not text.isdigit():
            item.remarks.append(self._remark(text))
        elif role == "priority" and folded(text) in PRIORITIES:
            item.priority = PRIORITIES[folded(text)]
            item.details.append((name, text))
        elif role in DATE_ROLES and (moment := self._date(text)):
            if role == "created":
                item.created_at = seconds(moment)
            elif role != "date":
                item.closed_at = seconds(moment)
            item.details.append((name, spelt(moment)))
        elif role != "parent":
            item.details.append((name, text))
            if role == "priority":
                self._note(role, item, f"the priority '{text}' could rank either way", "Write high, low or P0 to P4")
            elif role in DATE_ROLES and len(text) > 4 and re.search(r"\d", text):
                self._note("date", item, f"'{text}' under {name} is not clearly one date", "Write it as 2026-03-25")

    def _status(self, item: Item, best: dict[str, list[str]]) -> Status:
        said = [STATUSES.get(folded(text)) for text in best.get("status", ())]
        # A reopened item may still carry the date on which it was closed.
        if said and said[0] == Status.TRIAGE:
            return Status.TRIAGE
        if Status.DONE in said:
            said += [STATUSES.get(folded(text)) for text in best.get("resolution", ())]
        for role, status in (("done", Status.DONE), ("dropped", Status.ARCHIVED)):
            ticked = any(folded(text) in YES or read_date(text, True) for text in best.get(role, ()))
            if ticked and Status.DONE not in said:
                said.append(status)
        if said and not any(said):
            word = best["status"][0]
            self._note(f"status {folded(word)}", item, f"the status '{word}' is taken as open", "Write done if closed")
        return next((status for status in (Status.ARCHIVED, Status.DONE) if status in said), Status.TRIAGE)

    def _date(self, text: str) -> datetime | None:
        return read_date(text, self._day_first)

    def _remark(self, text: str) -> Remark:
        if (match := _JIRA_COMMENT.fullmatch(text)) and (moment := self._date(match[1])):
            return Remark(match[2].strip() or "import", match[3], seconds(moment))
        return Remark("import", text)

    def _note(self, kind: str, item: Item, what: str, remedy: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._notes.append(f"{item.where.capitalize()} and any like it: {what}, and is kept as text. {remedy}.")


def _listed(text: str) -> list[str]:
    return re.split(r"[,;\n]", text)


def add_tags(item: Item, labels: Sequence[str]) -> None:
    for label in filter(None, map(str.strip, labels)):
        if len(label) <= limits.MAX_NAME_CHARACTERS and label.isprintable():
            item.tags.append(label)
        else:
            item.details.append(("Label", label))
