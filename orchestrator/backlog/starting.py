"""Starting the cards that a person has accepted. A small one starts as it is, with no plan, once it is released."""

from dataclasses import replace

from decomposer.graph import needs_first
from orchestrator.backlog.assessment import Assessment, Verdict, changes_since, is_in_a_plan
from orchestrator.board.dependencies import open_prerequisites
from orchestrator.board.situation import Situation
from orchestrator.board.waits import BINDING, first_wait
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.problem import ConfigError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.planning.documents import is_document
from orchestrator.store.plans import StoredAssessment
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter

# A pause keeps the task from running, and need not keep it in triage.
_OBEYED = BINDING - {WaitKind.PAUSED, WaitKind.EMERGENCY_STOP}


@frozen
class Start:
    """What became of a card that was accepted as ready and small."""

    has_started: bool
    # The rest of a sentence that begins with "It".
    words: str

    def json(self) -> dict[str, object]:
        return {"started": self.has_started, "start_note": f"It {self.words}."}


@frozen
class Accepted:
    """A card whose assessment a person has accepted, and that waits for them to start it."""

    task: Task
    # Why it cannot start as it is. None if it can.
    why_planned: str | None

    def json(self) -> dict[str, object]:
        card = {name: getattr(self.task, name) for name in ("id", "title", "priority", "assignee")}
        return card | {"why_planned": self.why_planned}


def waits_for_start(situation: Situation, task: Task) -> Accepted | None:
    """As `release --all` does, this leaves out a card that was stopped, limited or turned down."""
    store, stored = situation.store, _acceptance(situation.store, task)
    if not stored or is_in_a_plan(store, task) or store.plans.proposal(task.id):
        return None
    facts, found = store.cards.of(task.id), Assessment.of(stored)
    is_started = facts.is_released and not store.holds.has(task.id)
    is_turned_down = facts.is_plan_refused or found.closes or store.holds.cause_of(task.id)
    is_unanswered = found.questions and "words" not in changes_since(store, task, stored)
    if is_started or is_turned_down or is_unanswered:
        return None
    why = _why_planned(situation, task, stored, found) if _is_small(found) else "it was not assessed as ready and small"
    return Accepted(task, why)


def in_starting_order(situation: Situation, wanted: TaskFilter) -> list[Accepted]:
    """The dispatcher's order, with each card after those that it waits for. One that needs a plan starts later."""
    store = situation.store
    accepted = store.assessments.accepted()
    lines = store.tasks.lines(replace(wanted, status=Status.TRIAGE)) if accepted else []
    tasks = list(store.tasks.among([line.id for line in lines if line.id in accepted]))
    found = filter(None, (waits_for_start(situation, task) for task in tasks))
    cards = {one.task.id: one for one in sorted(found, key=lambda one: bool(one.why_planned))}
    needs = {one: [other.id for other in store.links.prerequisites(one) if other.id in cards] for one in cards}
    return [cards[one] for one in needs_first(needs)]


def _acceptance(store: Store, task: Task) -> StoredAssessment | None:
    stored = store.assessments.latest(task.id) if task.status == Status.TRIAGE else None
    # A card that has had a plan since, even one that was undone, is no longer what the person accepted.
    return stored if stored and stored.state == AssessmentState.ACCEPTED and not stored.is_overtaken else None


def _is_small(found: Assessment) -> bool:
    return (found.verdict, found.size) == (Verdict.READY, "small") and not found.split


def start_if_small(situation: Situation, task: Task, by: str) -> Start | None:
    """Call it in the transaction of a person's acceptance or release. None if this is no such card, or not yet."""
    store = situation.store
    if not (stored := _acceptance(store, task)):
        return None
    if not _is_small(found := Assessment.of(stored)) or is_in_a_plan(store, task):
        return None
    if not store.cards.of(task.id).is_released or first_wait(situation, task, _OBEYED):
        return None
    if why := _why_planned(situation, task, stored, found):
        return Start(False, f"needs a plan first, because {why}")
    # Imported here, since it loads pydantic.
    from orchestrator.planning.apply import start_unplanned

    start_unplanned(store, task, str(stored.model), by)
    after = ", ".join(one.id for one in open_prerequisites(store, task.id))
    return Start(True, f"starts as it is, for {task.assignee}" + (f", after {after}" if after else ""))


def _why_planned(situation: Situation, task: Task, stored: StoredAssessment, found: Assessment) -> str | None:
    store = situation.store
    reasons = {
        "an agent accepted its assessment": not stored.replaced.get("by_person"),
        "a small model assessed it": found.by_small_model,
        "its assessment does not say that it can be taken back": found.risk != "none",
        "it has changed since it was assessed": changes_since(store, task, stored),
        "it has no assignee": not task.assignee,
        "it is a document": is_document(store, task),
        "you asked to see its plan": store.planning.of(task.id).wants_preview,
    }
    return next((reason for reason, holds in reasons.items() if holds), None) or _why_config_forbids(situation)


def _why_config_forbids(situation: Situation) -> str | None:
    from orchestrator import config

    try:
        return "every plan needs approval here" if config.load(situation.home).kanban.approval == "always" else None
    except ConfigError:
        return "the config cannot be read"
