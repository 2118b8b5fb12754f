"""What the board itself says about a card, with no model: its labels, the links that it states, and past cards."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten

from decomposer.assess import Case, SimilarCard
from orchestrator.board.card import read_card
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store
from orchestrator.transfer.item import BLOCKS, DUPLICATES, WAITS_FOR, ids_in, statements
from orchestrator.transfer.records import is_cancelling_label, labelled_priority
from orchestrator.transfer.references import imported_as, tracker_id
from orchestrator.triage.assessment import Assessment, Verdict, closed_as, comments_on, is_topic
from orchestrator.triage.related import likely_tags, related_cards
from prompts.model import Similarity

_PRECEDENTS = 5
_MOST_MENTIONED = 10
_NUMBERED = re.compile(r"(\D*)([0-9]{1,18})")
_EXCERPT_CHARACTERS = 300


@dataclass(frozen=True)
class Evidence:
    # What people decided, such as the label `wontfix`, and the links that they state. It outranks a model's opinion.
    stated: Assessment
    # What follows from its words, and from the cards that resemble it. A model's opinion outranks it.
    inferred: Assessment
    # The card as a model is shown it.
    case: Case


def gather(store: Store, task: Task, similarity: Similarity | None) -> Evidence:
    texts, tags = [f"{task.title}.\n{task.body or ''}", *comments_on(store, task)], store.tasks.tags(task.id)
    said = dict.fromkeys(found for text in texts for found in statements(text))
    mentioned = list(dict.fromkeys(written for text in texts for written in ids_in(text)))[:_MOST_MENTIONED]
    named = _cards_named(store, task, [*(written for _, written in said), *mentioned])

    def stated_as(relation: str) -> list[str]:
        return [named[written].id for how, written in said if how == relation and written in named]

    related = related_cards(store, task, similarity=similarity, limit=_PRECEDENTS)
    near = {other.id: other for other in [*named.values(), *(one.task for one in related)]}
    originals = _possible_originals(store, task, near.values(), stated_as(DUPLICATES))
    inferred = Assessment(tags=list(filter(is_topic, likely_tags(store, task, similarity=similarity))))
    claims = [(other, "It is said to be a duplicate of") for other in stated_as(DUPLICATES)]
    claims += [(one.task.id, "Its words are much like those of") for one in related if one.likely_duplicate]
    if claim := next((claim for claim in claims if claim[0] in originals), None):
        reason = f"{claim[1]} “{near[claim[0]].title}”."
        inferred = replace(inferred, verdict=Verdict.DUPLICATE, duplicate_of=claim[0], reason=reason)
    stated = Assessment(priority=labelled_priority(tags), waits_for=stated_as(WAITS_FOR), blocks=stated_as(BLOCKS))
    label = next(filter(is_cancelling_label, tags), "")
    if inferred.duplicate_of and "duplicate" in label.casefold():
        reason = f"It has the tag {label}. {inferred.reason}"
        stated = replace(stated, verdict=Verdict.DUPLICATE, duplicate_of=inferred.duplicate_of, reason=reason)
    elif label:
        stated = replace(stated, verdict=Verdict.DECLINE, reason=f"It has the tag {label}.")
    precedents = tuple(_precedent(store, other, other.id in originals) for other in near.values())
    case = Case(task.id, read_card(store, task), _settings(store, task), task.priority, precedents)
    return Evidence(stated, inferred, case)


def _cards_named(store: Store, task: Task, ids: Iterable[str]) -> dict[str, Task]:
    found = {one: store.tasks.find(one) or store.tasks.find(imported_as(store, task, one) or "") for one in ids}
    return {written: other for written, other in found.items() if other and other.id != task.id}


def _possible_originals(store: Store, task: Task, near: Iterable[Task], stated: Sequence[str]) -> set[str]:
    """The cards that this one may be called a duplicate of."""
    earlier = store.assessments.of(task.id)
    dismissed = {Assessment.of(one).duplicate_of for one in earlier if one.state == AssessmentState.DISMISSED}
    return {
        other.id
        for other in near
        if other.id not in dismissed
        and (other.id in stated or _came_first(store, other, task))
        and not ((closed := closed_as(store, other)) and closed.duplicate_of == task.id)
    }


def _came_first(store: Store, other: Task, task: Task) -> bool:
    """Of two cards that say the same, the one to keep is the one that is further along, or else the older."""
    if (other.status == Status.TRIAGE) != (task.status == Status.TRIAGE):
        return task.status == Status.TRIAGE
    # An export may have no dates, and list the newest first.
    theirs, ours = (_NUMBERED.fullmatch(tracker_id(store, one)) for one in (other, task))
    if theirs and ours and theirs[1] == ours[1] and theirs[2] != ours[2]:
        return int(theirs[2]) < int(ours[2])
    if other.created_at != task.created_at:
        return other.created_at < task.created_at
    return store.cards.was_made_before(other.id, task.id)


def _precedent(store: Store, task: Task, may_be_original: bool) -> SimilarCard:
    fate = "done" if task.finished else "closed without being done" if task.closed else f"open, in {task.status}"
    if closed := closed_as(store, task):
        fate = f"closed by a person ({closed.label}): {closed.reason}"
    elif (last := store.assessments.latest(task.id)) and last.state == AssessmentState.DISMISSED:
        found = Assessment.of(last)
        fate += f"; a person turned down the suggestion '{found.label}'" if found.verdict else ""
    parts = [
        fate,
        _settings(store, task),
        f"split into {len(tasks)} tasks" if (tasks := store.parts.subtasks(task.id)) else "",
    ]
    excerpt = shorten((task.body or "")[: 4 * _EXCERPT_CHARACTERS], _EXCERPT_CHARACTERS, placeholder=" …")
    return SimilarCard(task.id, task.title, excerpt, "; ".join(filter(None, parts)), task.priority, may_be_original)


def _settings(store: Store, task: Task) -> str:
    values = {"tags": ", ".join(store.tasks.tags(task.id)), "priority": task.priority, "assignee": task.assignee}
    values["id in its tracker"] = tracker_id(store, task)
    return "; ".join(f"{name}: {value}" for name, value in values.items() if value)
