"""What the board itself says about a card, with no model: its labels, the links that it states, and past cards."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import shorten

from decomposer.assess import Case, Precedent
from orchestrator.board.card import read_card
from orchestrator.domain import Status, Task
from orchestrator.store.assessments import State
from orchestrator.store.store import Store
from orchestrator.transfer.item import BLOCKS, WAITS_FOR
from orchestrator.transfer.mentions import DUPLICATES, statements
from orchestrator.transfer.records import is_cancelling_label, labelled_priority
from orchestrator.transfer.references import imported_as
from orchestrator.triage.assessment import QUESTIONER, Assessment, Verdict, closed_as
from orchestrator.triage.related import likely_tags, related_cards
from prompts.model import Similarity

_PRECEDENTS = 5
_EXCERPT_CHARACTERS = 300


@dataclass(frozen=True)
class Evidence:
    # What people wrote on the card, such as the label `wontfix`. It outranks a model's opinion.
    stated: Assessment
    # What follows from the cards that resemble it. A model's opinion outranks it.
    inferred: Assessment
    # The card as a model is shown it.
    case: Case


def gather(store: Store, task: Task, similarity: Similarity | None) -> Evidence:
    tags, named = store.tasks.tags(task.id), list(_named_cards(store, task))
    related = related_cards(store, task, similarity=similarity, limit=_PRECEDENTS)
    dismissed = {
        one.payload.get("duplicate_of") for one in store.assessments.of(task.id) if one.state == State.DISMISSED
    }
    near = {other.id: other for other in [*(other for _, other in named), *(one.task for one in related)]}
    stated_originals = [other for relation, other in named if relation == DUPLICATES and other.id not in dismissed]
    originals = {one.id for one in near.values() if one.id not in dismissed and _came_first(store, one, task)}
    likely = next((one.task for one in related if one.likely_duplicate and one.task.id in originals), None)
    inferred = Assessment(tags=[tag for tag in likely_tags(store, task, similarity=similarity) if is_topic(tag)])
    if likely:
        reason = f"Its words are much like those of “{likely.title}” ({likely.status})."
        inferred = replace(inferred, verdict=Verdict.DUPLICATE, duplicate_of=likely.id, reason=reason)
    stated = Assessment(
        priority=labelled_priority(tags),
        waits_for=[other.id for relation, other in named if relation == WAITS_FOR],
        blocks=[other.id for relation, other in named if relation == BLOCKS],
    )
    label = next(filter(is_cancelling_label, tags), "")
    if stated_originals:
        reason = f"It is said to be a duplicate of “{stated_originals[0].title}”."
        stated = replace(stated, verdict=Verdict.DUPLICATE, duplicate_of=stated_originals[0].id, reason=reason)
    elif likely and "duplicate" in label.casefold():
        reason = f"It has the tag {label}. {inferred.reason}"
        stated = replace(stated, verdict=Verdict.DUPLICATE, duplicate_of=likely.id, reason=reason)
    elif label:
        stated = replace(stated, verdict=Verdict.DECLINE, reason=f"It has the tag {label}.")
    precedents = tuple(_precedent(store, other, other.id in originals) for other in near.values())
    return Evidence(
        stated, inferred, Case(task.id, read_card(store, task), _settings(store, task), task.priority, precedents)
    )


def is_topic(tag: str) -> bool:
    """A tag such as `wontfix` or `P0` is a decision, which has its own place in an assessment."""
    return not is_cancelling_label(tag) and labelled_priority([tag]) is None


def _named_cards(store: Store, task: Task) -> Iterator[tuple[str, Task]]:
    comments = [one.body for one in store.comments.without_notes(task.id) if one.author != QUESTIONER]
    texts = [f"{task.title}.\n{task.body or ''}", *comments]
    for relation, written in dict.fromkeys(found for text in texts for found in statements(text)):
        other = store.tasks.find(written) or store.tasks.find(imported_as(store, task, written) or "")
        if other and other.id != task.id:
            yield relation, other


def _came_first(store: Store, other: Task, task: Task) -> bool:
    """Of two cards that say the same, the one to keep is the one that is further along, or else the older."""

    def rank(one: Task) -> tuple[bool, int, int]:
        created = store.events.latest(one.id, "created")
        return one.status == Status.TRIAGE, one.created_at, created.id if created else 0

    return rank(other) < rank(task) and not ((closed := closed_as(store, other)) and closed.duplicate_of == task.id)


def _precedent(store: Store, task: Task, may_be_original: bool) -> Precedent:
    fate = "done" if task.finished else "closed without being done" if task.closed else f"open, in {task.status}"
    if closed := closed_as(store, task):
        fate = f"closed by a person ({closed.label}): {closed.reason}"
    elif (last := store.assessments.latest(task.id)) and last.state == State.DISMISSED:
        found = Assessment.of(last)
        fate += f"; a person turned down the suggestion '{found.label}'" if found.verdict else ""
    parts = [
        fate,
        _settings(store, task),
        f"split into {len(tasks)} tasks" if (tasks := store.parts.subtasks(task.id)) else "",
    ]
    excerpt = shorten((task.body or "")[: 4 * _EXCERPT_CHARACTERS], _EXCERPT_CHARACTERS, placeholder=" …")
    return Precedent(task.id, task.title, excerpt, "; ".join(filter(None, parts)), task.priority, may_be_original)


def _settings(store: Store, task: Task) -> str:
    values = {"tags": ", ".join(store.tasks.tags(task.id)), "priority": task.priority, "assignee": task.assignee}
    return "; ".join(f"{name}: {value}" for name, value in values.items() if value)
