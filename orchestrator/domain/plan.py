"""A stored plan, and the requests to a model that make one."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class StoredPlan:
    """A plan as the board keeps it. `content` is its JSON, and store/plans.py lists the states."""

    id: int
    task_id: str
    verb: str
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


@dataclass(frozen=True, slots=True)
class Lease:
    """One process's lock on a card, while it asks a model about the card."""

    token: str
    host: str
    pid: int
    fingerprint: str
    expires_at: int


@dataclass(frozen=True, slots=True)
class RetryState:
    """The failed automatic attempts to plan a card. They count only while `basis` is the digest of the card's text."""

    task_id: str
    basis: str
    failures: int
    last_at: int
    # When to try again. None means that the card is parked until its text changes.
    next_at: int | None
    reason: str


@dataclass(frozen=True, slots=True)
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
