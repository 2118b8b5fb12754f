"""A person's decision on an assessment: accepting it, dismissing it, and taking either back.

Each runs inside the caller's transaction. None asks for a plan, approves one or releases a hold.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator.backlog.assessment import (
    Assessment,
    Verdict,
    awaits_decision,
    basis_of,
    changes_since,
    check_assessable,
    circumstances,
    closed_as,
    may_assign,
    may_link,
)
from orchestrator.backlog.records import labelled_priority
from orchestrator.board.card import ask_questions
from orchestrator.board.dependencies import link, unlink
from orchestrator.board.editing import archive, assign, prioritize, priority_is_set, reset_status
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Move, Status, Task
from orchestrator.store.events import BY_TRIAGE
from orchestrator.store.plans import StoredAssessment
from orchestrator.store.store import Store


@dataclass
class Decided:
    task: Task
    # In words: what was changed, and what was left as it is.
    changed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    # Whether the card has left triage for it, being small and released already.
    has_started: bool = False

    def json(self) -> dict[str, Any]:
        return {"task_id": self.task.id, "ok": True, "changed": self.changed, "unchanged": self.kept} | (
            {"started": True} if self.has_started else {}
        )


def suggestion(store: Store, task: Task) -> StoredAssessment:
    """The assessment that waits for a decision. Raises Conflict if there is none."""
    stored = store.assessments.latest(task.id)
    if not stored or stored.state != AssessmentState.SUGGESTED:
        why = f"Its assessment was {stored.state} already." if stored else "It has not been assessed."
        raise Conflict(task, f" has no suggestion. {why}")
    return stored


def accept(
    store: Store, task: Task, by: str, is_profile: Callable[[str], object], *, by_person: bool = True, reason: str = ""
) -> Decided:
    stored = suggestion(store, task)
    check_assessable(store, task)
    if changed := changes_since(store, task, stored):
        what = f"The original of {task.id}" if changed == {"original"} else task.id
        raise Conflict(f"{what} has changed since the card was assessed. Assess it again.")
    found, change = Assessment.of(stored), _Change(store, Decided(task), by)
    if found.closes:
        change.close(replace(found, reason=reason or found.reason))
    else:
        change.improve(found, is_profile)
        if by_person:
            store.cards.update(task.id, is_vouched_for=True)
    _settle(store, stored, AssessmentState.ACCEPTED, by, change.record | {"by_person": by_person})
    return change.decided


def close(store: Store, task: Task, by: str, duplicate_of: str | None, reason: str) -> Decided:
    """Archive a card on a person's own verdict, which later assessments of similar cards learn from."""
    verdict = Verdict.DUPLICATE if duplicate_of else Verdict.DECLINE
    found = Assessment(verdict, reason, duplicate_of=duplicate_of and store.tasks.get(duplicate_of).id)
    last, basis = store.assessments.latest(task.id), basis_of(store, task)
    if last and last.state == AssessmentState.SUGGESTED:
        # Kept, so that `undo` can give back the suggestion that was paid for.
        store.assessments.move(last, AssessmentState.OVERRULED)
    payload = asdict(found) | circumstances(store, task, found) | {"is_own": True}
    store.assessments.add(task.id, basis=basis, payload=payload, model=None, author=by)
    return accept(store, task, by, bool)


def dismiss(store: Store, task: Task, by: str) -> Decided:
    _settle(store, suggestion(store, task), AssessmentState.DISMISSED, by, {})
    return Decided(task)


def last_decision(store: Store, task: Task) -> StoredAssessment | None:
    """The decision that `undo` takes back. None if there is none, or if the card's plan is newer."""
    decided = (
        one
        for one in store.assessments.of(task.id)
        if one.state in (AssessmentState.ACCEPTED, AssessmentState.DISMISSED)
    )
    stored = next(decided, None)
    has_plan = store.plans.live(task.id) or store.plans.proposal(task.id) or store.parts.subtasks(task.id)
    return None if stored and stored.is_overtaken and has_plan else stored


def undo(store: Store, task: Task, stored: StoredAssessment, by: str) -> Decided:
    """Take back a decision. What a person has changed since then stays."""
    change = _Change(store, Decided(task), by)
    change.revert(stored.replaced)
    if stored.replaced.get("by_person") and not store.cards.of(task.id).is_released:
        store.cards.update(task.id, is_vouched_for=False)
    if stored.state == AssessmentState.DISMISSED:
        change.decided.changed.append(f"no longer dismissed: {Assessment.of(stored).label or 'its suggestions'}")
    latest, *earlier = store.assessments.of(task.id)
    if latest.id == stored.id and not stored.payload.get("is_own"):
        store.assessments.move(stored, AssessmentState.SUGGESTED)
    else:
        store.assessments.remove(stored)
        if latest.id == stored.id and earlier and earlier[0].state == AssessmentState.OVERRULED:
            store.assessments.move(earlier[0], AssessmentState.SUGGESTED)
    store.events.add(task.id, "assessment_undone", {"by": by})
    return change.decided


def _settle(store: Store, stored: StoredAssessment, state: AssessmentState, by: str, record: dict[str, Any]) -> None:
    store.events.add(stored.task_id, f"assessment_{state}", {"verdict": stored.payload["verdict"], "by": by})
    store.assessments.move(stored, state, record)


@dataclass
class _Change:
    """Changes one card, and records each step so that it can be taken back."""

    store: Store
    decided: Decided
    by: str
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.store.tasks.get(self.decided.task.id)

    def improve(self, found: Assessment, is_profile: Callable[[str], object]) -> None:
        store, task, kept = self.store, self.task, self.decided.kept
        if found.priority is not None and priority_is_set(store, task):
            kept.append(f"priority {task.priority}, which a person set")
        elif found.priority is not None:
            self._prioritize(task, found.priority)
        if tags := store.tasks.add_tags(task.id, found.tags):
            self._did("tags", tags, f"tagged {', '.join(tags)}", "edited", {"fields": ["tags"]})
        if store.plans.proposal(task.id):
            if found.assignee or found.waits_for or found.blocks or found.questions:
                kept.append("its assignee, links and comments, because its proposal was made for them")
            return
        if found.assignee and not is_profile(found.assignee):
            kept.append(f"its assignee, because there is no profile '{found.assignee}' now")
        elif found.assignee and not may_assign(store, task):
            kept.append(f"its assignee ({task.assignee or 'none'})")
        elif found.assignee:
            self._assign(found.assignee)
        for first, then in [*((one, task.id) for one in found.waits_for), *((task.id, one) for one in found.blocks)]:
            if may_link(store, first, then):
                self._link(first, then)
        if found.questions:
            ask_questions(store, task.id, found.questions, source=BY_TRIAGE)
            self.record["comment_id"] = store.comments.of(task.id)[-1].id
            self.decided.changed.append("asked its questions")

    def close(self, found: Assessment) -> None:
        store, task = self.store, self.task
        original = self._original(found.duplicate_of) if found.duplicate_of else None
        for waiter in store.links.dependants(task.id):
            if waiter.closed:
                continue
            is_live = original and (original.finished or not original.closed)
            if found.verdict == Verdict.FIXED or (original and is_live and self._link(original.id, waiter.id)):
                unlink(store, task.id, waiter.id)
                self.record.setdefault("unlinked", []).append([task.id, waiter.id])
            else:
                self.decided.kept.append(f"{waiter.title} ({waiter.id}) still waits for it")
        archive(store, task.id)
        self.record["status"] = task.status
        if original:
            self._note(task, f"Closed as a duplicate of {original.title} ({original.id}). {found.reason}")
            self._note(original, f"{task.title} ({task.id}) was closed as a duplicate of this card.")
            store.events.add(original.id, "duplicate_closed", {"duplicate": task.id})
            self._pass_on_priority(original)
            if (reverse := awaits_decision(store, original)) and reverse.duplicate_of == task.id:
                dismiss(store, original, self.by)
            said = f"archived as a duplicate of {original.id}"
            self._did("duplicate_of", original.id, said, "closed_as_duplicate", {"duplicate_of": original.id})
        elif found.verdict == Verdict.FIXED:
            places = ", ".join(one.partition(": ")[0] for one in found.citations)
            self._note(task, f"Closed as fixed already. {found.reason}" + (f" See {places}." if places else ""))
            self.decided.changed.append("archived as fixed already")
        else:
            self._note(task, f"Declined. {found.reason}")
            self.decided.changed.append("archived as declined")

    def revert(self, record: dict[str, Any]) -> None:
        store, task = self.store, self.task
        if "status" in record:
            if task.status != Status.ARCHIVED:
                self.decided.kept.append(f"its status ({task.status})")
            else:
                reset_status(store, task, Move.REOPEN)
                if record["status"] == Status.TRIAGE:
                    reset_status(store, self.task, Move.RETHINK)
                self.decided.changed.append(f"back in {self.task.status}")
            self._note(task, "Reopened: closing it was taken back.")
            if original := store.tasks.find(record.get("duplicate_of", "")):
                self._note(original, f"{task.title} ({task.id}) is no longer closed as a duplicate of this card.")
        for task_id, before, after in record.get("priorities", ()):
            if (card := store.tasks.find(task_id)) and card.priority == after:
                self._prioritize(card, before)
            elif card:
                self.decided.kept.append(f"priority {card.priority}, which a person set")
        if "assignee" in record and task.assignee == record["assignee"] and task.status != Status.RUNNING:
            self._assign(None)
        elif "assignee" in record:
            self.decided.kept.append(f"its assignee ({task.assignee or 'none'})")
        if tags := [tag for tag in record.get("tags", ()) if tag in store.tasks.tags(task.id)]:
            store.tasks.remove_tags(task.id, tags)
            self._did("tags", tags, f"untagged {', '.join(tags)}", "edited", {"fields": ["tags"]})
        for first, then in record.get("unlinked", ()):
            self._link(first, then)
        for first, then in record.get("linked", ()):
            if store.tasks.find(first) in store.links.prerequisites(then):
                unlink(store, first, then, source=BY_TRIAGE)
                self.decided.changed.append(f"{then} no longer waits for {first}")
        if "comment_id" in record:
            store.comments.make_note(record["comment_id"])
            self._note(task, "The questions from triage are withdrawn.")
            self.decided.changed.append("withdrew its questions")

    def _original(self, task_id: str) -> Task:
        """The card that stands for a duplicate, which is another one if that too was closed as a duplicate."""
        seen = {self.task.id}
        while task_id not in seen:
            seen.add(task_id)
            closed = closed_as(self.store, original := self.store.tasks.get(task_id))
            if not (closed and closed.duplicate_of):
                return original
            task_id = closed.duplicate_of
        raise Conflict(self.task, " cannot be a duplicate of itself, or of a card that was closed in its favour.")

    def _pass_on_priority(self, original: Task) -> None:
        """An urgent report must not become an ordinary one by being a duplicate."""
        priority = self.task.priority or labelled_priority(self.store.tasks.tags(self.task.id)) or 0
        if priority <= max(original.priority, 0):
            return
        if original.closed or priority_is_set(self.store, original):
            state = original.status if original.closed else f"at priority {original.priority}"
            self.decided.kept.append(f"the original is {state}, although this card had priority {priority}")
        else:
            self._prioritize(original, priority)

    def _prioritize(self, task: Task, priority: int) -> None:
        prioritize(self.store, task, priority, source=BY_TRIAGE)
        self.record.setdefault("priorities", []).append([task.id, task.priority, priority])
        self.decided.changed.append(f"priority {priority}" + ("" if task.id == self.task.id else " for the original"))

    def _assign(self, assignee: str | None) -> None:
        self.record["assignee"] = assign(self.store, self.task.id, assignee, source=BY_TRIAGE).assignee
        self.decided.changed.append(f"assigned to {assignee}" if assignee else "unassigned")

    def _link(self, first: str, then: str) -> bool:
        """Returns whether `then` now waits for `first`, or is that card itself."""
        if first == then or self.store.tasks.find(first) in self.store.links.prerequisites(then):
            return True
        try:
            link(self.store, first, then)
        except Conflict as error:
            self.decided.kept.append(str(error).rstrip("."))
            return False
        self.record.setdefault("linked", []).append([first, then])
        self.decided.changed.append(f"{then} waits for {first}")
        return True

    def _note(self, task: Task, text: str) -> None:
        self.store.comments.note(task.id, text.strip())

    def _did(self, name: str, value: Any, said: str, event: str, payload: dict[str, Any]) -> None:
        self.record[name] = value
        self.decided.changed.append(said)
        self.store.events.add(self.task.id, event, payload | {"source": BY_TRIAGE})
