"""A small card starts as it is, with no plan, once a person has both accepted its assessment and released it."""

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


def start_if_small(situation: Situation, task: Task, by: str) -> Start | None:
    """Call it in the transaction of a person's acceptance or release. None if this is no such card, or not yet."""
    store = situation.store
    stored = store.assessments.latest(task.id) if task.status == Status.TRIAGE else None
    # A card that has had a plan since, even one that was undone, is no longer what the person accepted.
    if not stored or stored.state != AssessmentState.ACCEPTED or stored.is_overtaken:
        return None
    found = Assessment.of(stored)
    if (found.verdict, found.size) != (Verdict.READY, "small") or found.split or is_in_a_plan(store, task):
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
