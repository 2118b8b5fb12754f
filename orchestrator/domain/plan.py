"""What a model proposes for a card, as a plan or an assessment, and the requests that produce it."""

from enum import StrEnum

from orchestrator.domain.problem import Problem
from orchestrator.domain.records import frozen

# Stands for the model of a plan that a person wrote or edited.
WRITTEN_BY_PERSON = "a person"
# The author of the plans that auto-decompose makes.
AUTO_DECOMPOSER = "auto-decomposer"


class PlanState(StrEnum):
    # A tree whose epics are not all planned yet. It cannot be applied, and the next plan takes its place.
    PARTIAL = "partial"
    # Stored, and about to be applied.
    PROPOSED = "proposed"
    # Stored, until a person approves it.
    WAITING = "waiting"
    # Applied, and in force.
    LIVE = "live"
    # A change to the live plan, which has been made.
    APPLIED = "applied"
    # It held only questions, which are now on the card.
    ASKED = "asked"
    # A person said no.
    REJECTED = "rejected"
    # A later proposal came before it was applied.
    SUPERSEDED = "superseded"
    # The card changed before it was applied.
    STALE = "stale"
    # It was live, until a person undid it.
    UNDONE = "undone"
    # It was live, until a later plan took over.
    RETIRED = "retired"


_APPLIED_OR_OVERTAKEN = {PlanState.LIVE, PlanState.APPLIED, PlanState.SUPERSEDED, PlanState.STALE}
# The states that each may change to. A plan begins as partial, proposed or waiting, and is applied at most once.
PLAN_MOVES: dict[str, set[PlanState]] = {
    PlanState.PARTIAL: set(),
    PlanState.PROPOSED: _APPLIED_OR_OVERTAKEN | {PlanState.ASKED},
    PlanState.WAITING: _APPLIED_OR_OVERTAKEN | {PlanState.REJECTED},
    PlanState.LIVE: {PlanState.UNDONE, PlanState.RETIRED},
}


class AssessmentState(StrEnum):
    SUGGESTED = "suggested"
    ACCEPTED = "accepted"
    DISMISSED = "dismissed"
    # A person closed the card on a verdict of their own.
    OVERRULED = "overruled"


_DECIDED = set(AssessmentState) - {AssessmentState.SUGGESTED}
# `undo` takes a decision back.
ASSESSMENT_MOVES: dict[str, set[AssessmentState]] = {AssessmentState.SUGGESTED: _DECIDED} | {
    state: {AssessmentState.SUGGESTED} for state in _DECIDED
}


@frozen(slots=True)
class StoredPlan:
    """A plan as the board keeps it. `content` is its JSON."""

    id: int
    task_id: str
    verb: str
    # A PlanState.
    state: str
    # Digest of the text that the model was shown.
    basis: str
    content: str
    model: str
    author: str
    created_at: int
    # Why the plan needs approval. None if it does not.
    waits_because: str | None
    # JSON of the card's title, body and assignee before the plan was applied, for `undo`.
    replaced: str | None
    # The plan's number among the card's plans, from 1.
    revision: int


@frozen(slots=True)
class Planning:
    """What has happened in planning a card, besides its stored plans."""

    # Whether a person wants to see the card's next plan first, even if automation makes it.
    wants_preview: bool = False
    # The questions that were last put on the card. They are open while its RetryState parks it with no failures.
    questions: tuple[str, ...] = ()
    # Why the last attempt failed. None once the card has been planned, edited, moved, held or retried.
    failure: Problem | None = None
    failed_verb: str | None = None
    # When an attempt last failed or was cancelled.
    ended_at: int = 0


@frozen(slots=True)
class Lease:
    """One process's lock on a card, while it asks a model about the card."""

    token: str
    host: str
    pid: int
    fingerprint: str
    expires_at: int


@frozen(slots=True)
class RetryState:
    """The failed automatic attempts to plan a card. They count only while `basis` is the digest of the card's text."""

    task_id: str
    basis: str
    failures: int
    last_at: int
    # When to try again. None means that the card is parked until its text changes.
    next_at: int | None
    reason: str


@frozen(slots=True)
class Call:
    """One request to a model. Tokens are None where the server reported none."""

    id: int
    task_id: str | None
    profile: str | None
    purpose: str
    model: str
    outcome: str
    error: str | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    milliseconds: int | None
    created_at: int
    automatic: int
    # What the provider or agent said that it billed: 0 on a subscription. If None, the tokens give an estimate.
    billed_usd: float | None = None
    # That amount or that estimate, as it was when the call ended. None if no price was known then.
    cost_usd: float | None = None
    # False until the call ends, and for a call that an earlier release made.
    is_priced: bool = False
    cache_write_tokens: int | None = None
