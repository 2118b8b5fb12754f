"""Long work that the dashboard's server does for a person, such as a merge or a plan."""

import json
from dataclasses import astuple, dataclass, replace
from enum import StrEnum

from orchestrator.domain.problem import Problem

# How long a job that did not fail is shown after it has ended.
SHOWN_SECONDS = 3600


class JobKind(StrEnum):
    DECOMPOSE = "decompose"
    SPECIFY = "specify"
    REPLAN = "replan"
    REVISE = "revise"
    MERGE = "merge"
    PR = "pr"
    # These three are for no single card.
    MERGE_ALL = "merge_all"
    ASSESS = "assess"
    INVESTIGATE = "investigate"


PLANNING = frozenset({JobKind.DECOMPOSE, JobKind.SPECIFY, JobKind.REPLAN, JobKind.REVISE})
LANDING = frozenset({JobKind.MERGE, JobKind.PR})


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Job:
    """A subject has one job at a time, and the next replaces it."""

    # The card's id, or the kind if it is for no single card.
    subject: str
    job_id: str
    kind: str
    # The JSON that was sent.
    request: str
    started_at: int
    state: str = JobState.RUNNING
    ended_at: int | None = None
    # The JSON that a caller who waits would have been given.
    answer: str | None = None
    # A stored Problem, and a JSON object of what else the refusal tells.
    failure: str | None = None
    details: str | None = None
    # How the card stood when the job began, and then when it ended. The outcome holds until the card moves on.
    basis: str | None = None

    @property
    def task_id(self) -> str | None:
        return None if self.subject == self.kind else self.subject

    @property
    def problem(self) -> Problem | None:
        return Problem.stored(json.loads(self.failure)) if self.failure else None

    def failed(self, problem: Problem, **details: object) -> "Job":
        return replace(self, state=JobState.FAILED, failure=json.dumps(astuple(problem)), details=json.dumps(details))
