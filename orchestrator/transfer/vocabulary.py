"""What trackers and spreadsheets call their columns, statuses and priorities, all in `folded` form."""

import re
from functools import lru_cache
from unicodedata import normalize

from orchestrator.domain import Status

# Where a file has two columns of one role, the earlier name wins.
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
YES = {"yes", "y", "true", "x", "1", "checked", "done", "✓", "✔", "✅"}

_PRIORITIES = {
    2: "p0 highest urgent critical blocker",
    1: "p1 high major",
    0: "p2 medium normal nopriority none",
    -1: "p3 low minor",
    -2: "p4 lowest trivial",
}
PRIORITIES = {word: number for number, words in _PRIORITIES.items() for word in words.split()}


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """Without letter case, spaces or punctuation, unless a sign is all that there is."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", name).casefold()) or name.strip()
