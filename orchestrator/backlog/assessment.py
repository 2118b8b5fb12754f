"""An assessment: what triage suggests for a card, whether it still fits, and the order in which to do the work."""

import json
from collections.abc import Sequence
from dataclasses import asdict, field, fields
from enum import StrEnum
from hashlib import sha256
from typing import Any

from decomposer.graph import needs_first
from orchestrator.board.card import QUESTIONER, remark_of
from orchestrator.board.investigations import evidence_on
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Role, Status, Task
from orchestrator.store.plans import StoredAssessment
from orchestrator.store.store import Store

_NOT_STARTED = (Status.TRIAGE, Status.TODO, Status.READY)
_SIZES = {"small": 0, "large": 2}


class Verdict(StrEnum):
    READY = "ready"
    NEEDS_INFORMATION = "needs_information"
    DUPLICATE = "duplicate"
    FIXED = "fixed"
    DECLINE = "decline"


@frozen
class Assessment:
    """Suggestions for one card. A field that is empty suggests no change."""

    # None if no model was asked, and nothing on the board speaks against the card.
    verdict: str | None = None
    reason: str = ""
    questions: Sequence[str] = ()
    duplicate_of: str | None = None
    priority: int | None = None
    size: str | None = None
    split: bool | None = None
    tags: Sequence[str] = ()
    assignee: str | None = None
    waits_for: Sequence[str] = ()
    blocks: Sequence[str] = ()
    # "none", or the kind of step that cannot be taken back. None if no model said, which is not the same as "none".
    risk: str | None = None
    by_small_model: bool = False
    # Whether the card reports a bug. None if no model said.
    is_bug: bool | None = None
    # The lines that show it to be fixed, each as "PATH:LINE: text".
    citations: Sequence[str] = ()
    # Whether a model was to be asked and gave no opinion, so that this comes from the board alone.
    lacks_opinion: bool = False
    # The model's reply about the card, kept so that the card is not paid for again.
    opinion: dict[str, Any] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, stored: StoredAssessment) -> "Assessment":
        return cls(**{one.name: stored.payload[one.name] for one in fields(cls) if one.name in stored.payload})

    @property
    def closes(self) -> bool:
        return self.verdict in (Verdict.DUPLICATE, Verdict.FIXED, Verdict.DECLINE)

    @property
    def digest(self) -> str:
        """Tells the suggestion that a person was shown from one that has taken its place."""
        return sha256(json.dumps([getattr(self, one.name) for one in fields(self) if one.compare]).encode()).hexdigest()

    @property
    def label(self) -> str:
        if self.verdict == Verdict.DUPLICATE:
            return f"duplicate of {self.duplicate_of}"
        return (self.verdict or "").replace("_", " ")


@frozen
class Assessed:
    """A card with its assessment, as a row of the table."""

    task: Task
    assessment: Assessment
    state: str = AssessmentState.SUGGESTED
    model: str | None = None
    is_outdated: bool = False
    # Why the model gave no opinion, if it was to be asked.
    error: str | None = None
    # The titles of the cards that the assessment names.
    titles: dict[str, str] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        suggested = {name: value for name, value in asdict(self.assessment).items() if name != "opinion"}
        standing = {name: getattr(self, name) for name in ("state", "model", "is_outdated", "error", "titles")}
        card = {"id": self.task.id, "title": self.task.title, "own_priority": self.task.priority}
        return card | suggested | standing | {"digest": self.assessment.digest}


def comments_on(store: Store, task: Task) -> list[str]:
    """A card's comments, without Triago's own notes and questions."""
    said = [
        one for one in store.comments.without_notes(task.id) if one.author != QUESTIONER or one.role == Role.OUTSIDER
    ]
    return [remark_of(one).body for one in said]


def basis_of(store: Store, task: Task) -> str:
    """A digest of the words that people wrote on a card. Accepting an assessment leaves it as it is."""
    return sha256(json.dumps([task.title, task.body or "", comments_on(store, task)]).encode()).hexdigest()


def is_topic(tag: str) -> bool:
    """A tag such as `wontfix` or `P0` is a decision, which has its own place in an assessment."""
    # Imported here, since `show` needs this module but not the readers of files.
    from orchestrator.backlog.records import is_cancelling_label, labelled_priority

    return not is_cancelling_label(tag) and labelled_priority([tag]) is None


def circumstances(store: Store, task: Task, found: Assessment) -> dict[str, Any]:
    """What an assessment rests on besides the card's words: deciding tags, an investigation, and any original."""
    evidence = evidence_on(store, task.id)
    labels = [tag for tag in store.tasks.tags(task.id) if not is_topic(tag)]
    own = {"labels": labels, "investigation": evidence and f"{evidence.outcome} {evidence.created_at}"}
    if not (original := store.tasks.find(found.duplicate_of or "")):
        return own | {"original": None}
    # An original that was itself closed as a duplicate lives on in another card.
    successor = closed.duplicate_of if (closed := closed_as(store, original)) else None
    is_dropped = original.closed and not original.finished and successor in (None, task.id)
    words = json.dumps([original.title, original.body or "", is_dropped])
    return own | {"original": sha256(words.encode()).hexdigest()}


def changes_since(store: Store, task: Task, stored: StoredAssessment) -> set[str]:
    """Which of "words", "labels", "investigation" and "original" have changed since the card was assessed."""
    now = circumstances(store, task, Assessment.of(stored))
    changed = {name for name, value in now.items() if stored.payload.get(name) != value}
    return changed if stored.basis == basis_of(store, task) else changed | {"words"}


def record_assessment(store: Store, task: Task, found: Assessment, basis: str, model: str | None, author: str) -> None:
    """Store an assessment, inside the caller's transaction."""
    before, payload = awaits_decision(store, task), asdict(found) | circumstances(store, task, found)
    store.assessments.add(task.id, basis=basis, payload=payload, model=model, author=author)
    # The dispatcher and the page follow the event log, and must learn that a card begins or ceases to need a person.
    if (before.label if before else "") != (found.label if found.closes else ""):
        store.events.add(task.id, "assessed", {"verdict": found.verdict, "duplicate_of": found.duplicate_of})


def standing(store: Store, task: Task, error: str | None = None) -> Assessed | None:
    """The card's latest assessment, if it has one."""
    if not (stored := store.assessments.latest(task.id)):
        return None
    found = Assessment.of(stored)
    named = filter(None, map(store.tasks.find, [found.duplicate_of or "", *found.waits_for, *found.blocks]))
    titles = {one.id: f"{one.title} ({one.status})" if one.closed else one.title for one in named}
    return Assessed(task, found, stored.state, stored.model, bool(changes_since(store, task, stored)), error, titles)


def awaits_decision(store: Store, task: Task) -> Assessment | None:
    """The assessment that would close this triage card, while no person has accepted or dismissed it."""
    return _closing(store, task, AssessmentState.SUGGESTED) if task.status == Status.TRIAGE else None


def closed_as(store: Store, task: Task) -> Assessment | None:
    """The verdict on which a person archived the card, if they did."""
    return _closing(store, task, AssessmentState.ACCEPTED) if task.status == Status.ARCHIVED else None


def _closing(store: Store, task: Task, state: AssessmentState) -> Assessment | None:
    stored = store.assessments.latest(task.id)
    return found if stored and stored.state == state and (found := Assessment.of(stored)).closes else None


def check_assessable(store: Store, task: Task) -> None:
    if task.status not in _NOT_STARTED:
        raise Conflict(task, f" is {task.status}, and only a card that has not started can be triaged.")
    if is_in_a_plan(store, task):
        raise Conflict(task, " belongs to a plan, so it cannot be triaged.")


def is_in_a_plan(store: Store, task: Task) -> bool:
    return bool(store.parts.open_subtasks(task.id) or store.parts.root(task.id))


def may_assign(store: Store, task: Task) -> bool:
    """Outside triage, an assignee would start the card."""
    last = store.events.last_assignment(task.id)
    return task.status == Status.TRIAGE and not task.assignee and (last is None or last.is_by_triage)


def may_link(store: Store, prerequisite_id: str, waiter_id: str) -> bool:
    """Whether the link would delay work that has not started, and is not one that a person has removed."""
    prerequisite, waiter = store.tasks.find(prerequisite_id), store.tasks.find(waiter_id)
    if not (prerequisite and waiter) or prerequisite.closed or waiter.status not in _NOT_STARTED:
        return False
    if prerequisite in store.links.prerequisites(waiter.id):
        return False
    return prerequisite.id not in store.events.unlinked_by_hand(waiter.id)


def in_working_order(store: Store, rows: Sequence[Assessed]) -> list[Assessed]:
    """Urgent before ordinary, small before large, and old before new, with each card after those that it waits for.

    Cards that need an answer come after the rest, and those to close come last.
    """

    def rank(row: Assessed) -> tuple[bool, bool, int, int, int]:
        found = row.assessment
        priority = row.task.priority if found.priority is None else found.priority
        is_unclear = found.verdict == Verdict.NEEDS_INFORMATION
        return found.closes, is_unclear, -priority, _SIZES.get(found.size or "", 1), row.task.created_at

    ranked = {row.task.id: row for row in sorted(rows, key=rank)}
    places = {task_id: place for place, task_id in enumerate(ranked) if not ranked[task_id].assessment.closes}
    before = {task_id: {one.id for one in store.links.prerequisites(task_id)} for task_id in ranked}
    for task_id, row in ranked.items():
        before[task_id].update(row.assessment.waits_for)
        for waiter in ranked.keys() & row.assessment.blocks:
            before[waiter].add(task_id)
    needs = {task_id: sorted(others & places.keys(), key=places.__getitem__) for task_id, others in before.items()}
    return [ranked[task_id] for task_id in needs_first(needs)]
