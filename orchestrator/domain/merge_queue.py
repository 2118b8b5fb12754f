"""A result's place in the merge queue, and what keeps automation from landing it."""

import json

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.records import frozen

# How often automation sends one result back to its agent.
MOST_ROUNDS = 3
# The code of a refusal that is about the work and its base alone. Any other may be about a person's files.
UNMERGEABLE = "unmergeable"
# The code of the obstacle that an open task waits for the result, and may turn out to be its review.
AWAITS_REVIEW = "awaits_review"


@frozen(slots=True)
class Entry:
    """A result that finished while its project was set to land work. It stays until it has landed or been pushed."""

    task_id: str
    # Its place. A result that finishes again gets a new one, at the end.
    position: int
    # How often automation has sent it back to its agent.
    rounds: int = 0
    # Why the last try failed, as a stored Problem.
    refusal: str | None = None
    # A digest of all that the refusal depends on. It is tried again once that has changed.
    basis: str | None = None
    # After an outage, it is tried again at this time instead. `delays` counts the outages in a row.
    retry_at: int | None = None
    delays: int = 0
    # The code of the obstacle of which a person was last told, or else of the first that a try met.
    told: str | None = None

    @property
    def problem(self) -> Problem | None:
        return Problem.stored(json.loads(self.refusal)) if self.refusal else None


@frozen
class Obstacle:
    """Why automation does not land a result now. The problem's first remedy is the person's command."""

    problem: Problem
    # False if it ends by itself, or is the person's own doing.
    needs_person: bool


@frozen
class Standing:
    """What automation does about an unmerged result."""

    # The project's: "merge" or "pr".
    policy: str
    # "queued" if nothing stands in its way.
    code: str
    reason: str
    needs_person: bool
    # What a person can do.
    remedy: Remedy
    # The reason, with titles for cards' ids.
    plain: str
