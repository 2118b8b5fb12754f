"""Turns one record, such as a CSV row or a JSON object, into a backlog item.

Each column is given a role by its name: "Summary" and "Task" both hold the title. Statuses and priorities are
recognised in the same way. The names in this module are written in their `normalized` form.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from unicodedata import normalize

from orchestrator import limits
from orchestrator.domain import Status
from orchestrator.errors import InvalidInput
from orchestrator.transfer.dates import format_date, read_date, timestamp
from orchestrator.transfer.item import Comment, Item

# If a file has two columns with the same role, the one whose name comes first here is used.
_COLUMNS = {
    "title": "title summary tasktitle issuetitle taskname cardname subject task name item todo issue story "
    "userstory feature idea action actionitem workitem ticket titel titre titulo título aufgabe",
    "description": "description body carddescription taskdescription desc details notes note content text "
    "beschreibung descripción",
    "key": "issuekey key identifier number issuenumber # id taskid issueid cardid ticketid no nr ref",
    "url": "htmlurl url issueurl",
    "status": "status state statuscategory statereason",
    "done": "done completed complete closed resolved finished completedat closedat completeddate datecompleted",
    "dropped": "canceled cancelled archived canceledat cancelledat archivedat",
    "resolution": "resolution",
    "priority": "priority prio",
    "tags": "labels label tags tag",
    "needs": "dependencies dependson dependency blockedby isblockedby blockedbydependencies needs requires "
    "prerequisites predecessors waitsfor inwardissuelinkblocks",
    "blocks": "blocks blocking blockingdependencies outwardissuelinkblocks",
    "parent": "parentkey parentid parent parentissue parenttask partof epiclink customfieldepiclink",
    "comments": "comments comment",
    "created": "created createdat createdon createddate datecreated creationdate",
    "date": "updated updatedat due duedate dueon deadline date started startdate lastviewed lastmodified",
}
ROLES = {name: role for role, names in _COLUMNS.items() for name in names.split()}
RANKS = {name: rank for rank, name in enumerate(ROLES)}
DATE_ROLES = ("created", "date", "done", "dropped")
YES = {"yes", "y", "true", "x", "1", "checked", "done", "✓", "✔", "✅"}
_PRIORITIES = {
    2: "p0 highest urgent critical blocker",
    1: "p1 high major",
    0: "p2 medium normal nopriority none",
    -1: "p3 low minor",
    -2: "p4 lowest trivial",
}
PRIORITIES = {word: number for number, words in _PRIORITIES.items() for word in words.split()}

_ISSUE_URL = re.compile(r"https?://\S+/(issues|pull)/\d+")
# Jira writes a comment as date;author;text.
_JIRA_COMMENT = re.compile(r"([^;\n]{6,40});([^;\n]{1,200});(.+)", re.DOTALL)


def _meaning(*groups: tuple[str, Status]) -> dict[str, Status]:
    return {word: status for words, status in groups for word in words.split()}


STATUSES = _meaning(
    ("done closed complete completed resolved finished fixed shipped released merged erledigt ✓ ✔ ✅", Status.DONE),
    (
        "canceled cancelled wontdo wontfix duplicate rejected declined archived obsolete notplanned tombstone",
        Status.ARCHIVED,
    ),
    (
        "open opened reopened new todo backlog triage pending ready notstarted started inprogress doing running "
        "blocked review inreview deferred onhold scheduled planned waiting selectedfordevelopment",
        Status.TRIAGE,
    ),
)


@lru_cache(maxsize=4096)
def normalized(name: str) -> str:
    """A name in lower case, without spaces or punctuation. A name that is only a symbol, such as # or ✓, is kept."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", name).casefold()) or name.strip()


@lru_cache(maxsize=256)
def roles_of(names: tuple[str, ...]) -> tuple[str | None, ...]:
    """The role of each column, or None.

    Of several title or description columns, the best-ranked one is used, and the others become details. If there is no
    title column, a description column serves as one.
    """
    roles = [ROLES.get(normalized(name)) for name in names]
    for role, source in (("title", "title" if "title" in roles else "description"), ("description", "description")):
        ranked = sorted((RANKS[normalized(names[index])], index) for index, has in enumerate(roles) if has == source)
        for number, (_, index) in enumerate(ranked):
            roles[index] = role if number == 0 else None if role == source else source
    return tuple(roles)


class Records:
    """Reads the records of one file. Each kind of value that it cannot interpret is reported only once."""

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
                    found.setdefault(role, []).append((normalized(name), text))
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
            item.source_comments.append(self._comment(text))
        elif role == "priority" and normalized(text) in PRIORITIES:
            item.priority = PRIORITIES[normalized(text)]
            item.details.append((name, text))
        elif role in DATE_ROLES and (moment := self._date(text)):
            if role == "created":
                item.created_at = timestamp(moment)
            elif role != "date":
                item.closed_at = timestamp(moment)
            item.details.append((name, format_date(moment)))
        elif role != "parent":
            item.details.append((name, text))
            if role == "priority":
                self._note(role, item, f"the priority '{text}' could rank either way", "Write high, low or P0 to P4")
            elif role in DATE_ROLES and len(text) > 4 and re.search(r"\d", text):
                self._note("date", item, f"'{text}' under {name} is not clearly one date", "Write it as 2026-03-25")

    def _status(self, item: Item, best: dict[str, list[str]]) -> Status:
        said = [STATUSES.get(normalized(text)) for text in best.get("status", ())]
        # A reopened item may still carry the date on which it was closed.
        if said and said[0] == Status.TRIAGE:
            return Status.TRIAGE
        if Status.DONE in said:
            said += [STATUSES.get(normalized(text)) for text in best.get("resolution", ())]
        for role, status in (("done", Status.DONE), ("dropped", Status.ARCHIVED)):
            ticked = any(normalized(text) in YES or read_date(text, True) for text in best.get(role, ()))
            if ticked and Status.DONE not in said:
                said.append(status)
        if said and not any(said):
            word = best["status"][0]
            self._note(
                f"status {normalized(word)}", item, f"the status '{word}' is taken as open", "Write done if closed"
            )
        return next((status for status in (Status.ARCHIVED, Status.DONE) if status in said), Status.TRIAGE)

    def _date(self, text: str) -> datetime | None:
        return read_date(text, self._day_first)

    def _comment(self, text: str) -> Comment:
        if (match := _JIRA_COMMENT.fullmatch(text)) and (moment := self._date(match[1])):
            return Comment(match[2].strip() or "import", match[3], timestamp(moment))
        return Comment("import", text)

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
