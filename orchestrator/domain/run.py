"""A run of a task, the process that works on it, and the runner that hosts it."""

from dataclasses import field
from enum import StrEnum
from typing import Any

from orchestrator.domain.records import frozen
from orchestrator.domain.task import Move


class RunPhase(StrEnum):
    # The worktree is being made and set up. This does not count against the run's time limit.
    PREPARE = "prepare"
    # The worker is working.
    EXECUTE = "execute"
    # The worker has reported, and its work is being committed.
    COLLECT = "collect"
    # The project's check and the task's own are running.
    CHECK = "check"
    # The run has its outcome. Its worker may still be exiting.
    SETTLE = "settle"


# The phases that each may change to. A report that is refused sends the run back to its worker.
RUN_MOVES: dict[RunPhase, set[RunPhase]] = {
    RunPhase.PREPARE: {RunPhase.EXECUTE, RunPhase.SETTLE},
    RunPhase.EXECUTE: {RunPhase.COLLECT, RunPhase.CHECK, RunPhase.SETTLE},
    RunPhase.COLLECT: {RunPhase.EXECUTE, RunPhase.CHECK, RunPhase.SETTLE},
    RunPhase.CHECK: {RunPhase.EXECUTE, RunPhase.COLLECT, RunPhase.SETTLE},
    RunPhase.SETTLE: set(),
}


class RunOutcome(StrEnum):
    # The report was accepted.
    COMPLETED = "completed"
    # A root's judge added tasks.
    DELEGATED = "delegated"
    # The worker or a person blocked the task.
    BLOCKED = "blocked"
    # A review sent the work back to its authors.
    REVIEW_FAILED = "review_failed"
    # The task gained a prerequisite while it ran.
    DEFERRED = "deferred"
    # A comment came too late for the worker to act on it. The next run's brief has it.
    NEW_COMMENTS = "new_comments"
    # The report has yet to go through the commit and the check. The next run repeats it.
    UNCHECKED = "unchecked"
    # The work fails its check.
    CHECK_FAILED = "check_failed"
    # The work fails the project's check, and so does its base.
    BASE_FAILED = "base_failed"
    # No agent was started, because the project's set-up or check passes only outside the sandbox.
    SANDBOX_REFUSED = "sandbox_refused"
    # The work could not be put on its branch.
    UNCOLLECTED = "uncollected"
    # The worker could not be started.
    SPAWN_FAILED = "spawn_failed"
    # The worker was killed, or exited with an error or with no report.
    CRASHED = "crashed"
    # The worker ran past the task's time limit, or past 24 hours if it has none.
    TIMED_OUT = "timed_out"
    # The worker has run for 4 hours, with no heartbeat in the last hour.
    STALE = "stale"
    # A person took the task back, or a claim with no living worker expired.
    RECLAIMED = "reclaimed"
    # A person stopped the run.
    STOPPED = "stopped"
    # The agent met a usage limit, or has no credit or login.
    RATE_LIMITED = "rate_limited"
    # The agent reached a budget, or the daily limit.
    OVER_BUDGET = "over_budget"
    # The conversation to resume is gone, so the next run starts afresh.
    CONVERSATION_LOST = "conversation_lost"
    # A Hermes worker asked for a review.
    REVIEW_REQUESTED = "review_requested"
    # A reviewer in Hermes sent the work back.
    CHANGES_REQUESTED = "changes_requested"


@frozen(slots=True)
class Consequences:
    """What follows from one outcome."""

    # What happens to the task. None if that is for another program to do.
    move: Move | None = None
    # Whether it counts towards the task's limit on failures, or starts that count again.
    is_failure: bool = False
    is_success: bool = False
    # Whether the run says nothing about its task, and so does not count towards kanban.max_runs.
    is_free: bool = False
    # Whether the run's own process ends it so. That process then gets some time to exit by itself.
    is_reported: bool = False
    # Whether the worker died or hung, for which its conversation may be to blame.
    is_breakdown: bool = False
    # The run's status and the event that Hermes expects, where they are not the outcome's own word.
    status: str | None = None
    event: str | None = None


OUTCOMES: dict[RunOutcome, Consequences] = {
    RunOutcome.COMPLETED: Consequences(Move.COMPLETE, is_success=True, is_reported=True, status="done"),
    RunOutcome.DELEGATED: Consequences(
        Move.DELEGATE, is_success=True, is_reported=True, status="done", event="dependency_wait"
    ),
    RunOutcome.BLOCKED: Consequences(Move.BLOCK, is_reported=True),
    RunOutcome.REVIEW_FAILED: Consequences(Move.DELEGATE, is_success=True, is_reported=True),
    RunOutcome.DEFERRED: Consequences(Move.REQUEUE, is_reported=True),
    RunOutcome.NEW_COMMENTS: Consequences(Move.REQUEUE, is_free=True, is_reported=True),
    RunOutcome.UNCHECKED: Consequences(Move.REQUEUE, is_reported=True, event="check_pending"),
    RunOutcome.CHECK_FAILED: Consequences(Move.REQUEUE, is_failure=True, is_reported=True),
    RunOutcome.BASE_FAILED: Consequences(Move.REQUEUE, is_free=True, is_reported=True),
    RunOutcome.SANDBOX_REFUSED: Consequences(Move.REQUEUE, is_free=True, is_reported=True),
    RunOutcome.UNCOLLECTED: Consequences(Move.REQUEUE, is_failure=True, is_reported=True),
    RunOutcome.SPAWN_FAILED: Consequences(Move.REQUEUE, is_failure=True, is_reported=True),
    RunOutcome.CRASHED: Consequences(Move.REQUEUE, is_failure=True, is_breakdown=True),
    RunOutcome.TIMED_OUT: Consequences(Move.REQUEUE, is_failure=True, is_breakdown=True),
    RunOutcome.STALE: Consequences(Move.REQUEUE, is_breakdown=True),
    RunOutcome.RECLAIMED: Consequences(Move.REQUEUE),
    RunOutcome.STOPPED: Consequences(Move.REQUEUE, is_free=True),
    RunOutcome.RATE_LIMITED: Consequences(Move.REQUEUE, is_free=True),
    RunOutcome.OVER_BUDGET: Consequences(Move.REQUEUE),
    RunOutcome.CONVERSATION_LOST: Consequences(Move.REQUEUE, is_free=True),
    RunOutcome.REVIEW_REQUESTED: Consequences(is_reported=True),
    RunOutcome.CHANGES_REQUESTED: Consequences(is_reported=True),
}


@frozen(slots=True)
class Run:
    """One attempt at a task."""

    id: int
    profile: str | None
    step_key: str | None
    status: str
    # A plain string, because another program may write an outcome that is no RunOutcome.
    outcome: str | None
    summary: str | None
    error: str | None
    metadata: Any
    worker_pid: int | None
    started_at: int
    ended_at: int | None

    @property
    def consequences(self) -> Consequences:
        """Nothing follows from an outcome that Triago does not know."""
        return next((then for outcome, then in OUTCOMES.items() if outcome == self.outcome), Consequences())


@frozen(slots=True)
class RunFacts:
    """What Triago knows of a run, beyond the columns that it shares with Hermes."""

    # A RunPhase. None unless Triago started the run's worker.
    phase: str | None = None
    # Whether a check is running in the worktree, so that any new file there is the check's.
    check_is_writing: bool = False
    # Whether the run's work is on the task's branch, and at which commit.
    is_collected: bool = False
    commit_id: str | None = None
    # Why the work could not be put there, and whether the worker could have known that cause.
    refusal: str | None = None
    refusal_counts: bool = False
    # Whether any refusal has counted since the work was last collected.
    was_warned: bool = False
    # Whether the work, as last collected, has been through its checks.
    is_checked: bool = False
    # Whether a person on another host gave the report, and skipped the check.
    skips_check: bool = False
    # Whether the worker gave an unclear verdict, and so must give a clear one.
    owes_verdict: bool = False
    # Whether its usage limit was only guessed from a command's plain words. Such a run is not free.
    limit_is_guessed: bool = False
    # Whether it was claimed for a task that holds an outsider's text. None unless Triago claimed it.
    reads_outsiders: bool | None = None
    # Whether a driver holds the agent's conversation, and can pass a comment on in mid-turn.
    is_listening: bool = False
    # How long it has waited for its checks' turns. No time limit counts that.
    waited_seconds: int = 0
    # How many failed checks have gone back to the worker.
    failed_checks: int = 0
    # Set while its last report is back with the worker: the run's RunOutcome and error if no other report follows.
    returned_as: str | None = None
    returned_because: str | None = None


@frozen(slots=True)
class Delivery:
    """A comment's way to one run."""

    run_id: int
    comment_id: int
    sent_at: int
    # None while it waits in the agent's input, as during a long command.
    shown_at: int | None


class Arrival(StrEnum):
    """When a new comment reaches a worker."""

    NOW = "now"
    NEXT_REPORT = "next_report"
    NEXT_RUN = "next_run"


@frozen(slots=True)
class Progress:
    """What Triago knows of a task's work across its runs."""

    # When a person last had it tried again, and how many runs it had had by then.
    retried_at: int = 0
    retried_after: int | None = None
    # How many runs a review had had when a person renewed its rounds.
    renewed_after: int = 0
    # Whether it was made on hold because what it does cannot be taken back.
    needed_approval: bool = False
    check_skipped: bool = False
    # Whether a sandboxed agent has worked in its folder, or on a branch that its own takes in.
    has_sandboxed_work: bool = False
    # The note about a merge conflict that is still in its folder.
    conflict: str | None = None
    # The prerequisite whose later work its finished branch lacks.
    lacks_work_of: str | None = None
    # For a finished root whose work a person has sent back: a digest of what its judge had accepted.
    accepted_basis: str | None = None
    # For a task that is to make such a change: the commit that it starts from, or "" if it has no branch.
    sent_back_at: str | None = None


@frozen
class CheckResult:
    """What one of a person's shell commands gave."""

    command: str
    # How it failed, such as "exited with status 1". Empty if it passed.
    problem: str
    output: str

    def __str__(self) -> str:
        return f"`{self.command}` {self.problem or 'passed'}"


@frozen
class CheckStanding:
    """What is known of one command on one version of a task's work."""

    command: str
    # How it failed on this version. Empty if it passed, or has not run.
    problem: str = ""
    output: str = ""
    has_run: bool = True
    # If it has not run: "passed" or "failed", as it last did on another version. Empty if it never ran.
    earlier: str = ""
    # Whether the task no longer has this check.
    is_replaced: bool = False
    # The words that follow the command, wherever it is shown.
    outcome: str = field(init=False, default="")

    def __post_init__(self) -> None:
        outcome = (self.problem or "passed") if self.has_run else "has not run on this version"
        outcome += f" (it {self.earlier} on an earlier one)" if self.earlier else ""
        object.__setattr__(self, "outcome", outcome + " (an earlier check, since replaced)" * self.is_replaced)

    def __str__(self) -> str:
        return f"`{self.command}` {self.outcome}"


class TimedOut(CheckResult):
    """The command was stopped at its time limit, so what it would have given is not known."""


@frozen(slots=True)
class RunUsage:
    """What the worker of one run has used, by its own account. None is unknown."""

    run_id: int
    task_id: str
    profile: str
    lane: str
    # When it was last recorded.
    created_at: int
    model: str | None = None
    # The agent's own id for its conversation.
    conversation: str | None = None
    # The three counts do not overlap.
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    # On a subscription, this is what the same use would have cost.
    usd: float | None = None
    # "billed" or "subscription".
    billing: str | None = None
    # Whether a restore copied it, which makes it history and not new spending.
    restored: int = 0
    # The root that the task was part of. A replan or an undo may part them later, and the money stays spent.
    root_id: str | None = None

    @property
    def is_subscription(self) -> bool:
        return self.billing == "subscription"


class StopCause(StrEnum):
    # The worker has exited, but left processes behind.
    LEFTOVERS = "leftovers"
    # The worker outlived its run.
    REAPED = "reaped"
    TIMED_OUT = "timed_out"
    STALE = "stale"
    RATE_LIMITED = "rate_limited"
    OVER_BUDGET = "over_budget"
    # A person took the task back, or changed its status.
    RECLAIMED = "reclaimed"
    # A person gave `stop`. Such a run counts against no limit, and resets none.
    STOPPED = "stopped"


@frozen(slots=True)
class Stop:
    """Why a worker is being stopped."""

    cause: StopCause
    words: str = ""

    @property
    def is_by_hand(self) -> bool:
        return self.cause in (StopCause.RECLAIMED, StopCause.STOPPED)


@frozen(slots=True)
class Worker:
    """A run's process group, recorded until it is known to be dead."""

    run_id: int
    task_id: str
    profile: str
    pid: int
    # Tells this process from a later one with the same pid. See processes.fingerprint.
    fingerprint: str
    folder: str
    lane: str
    # When it was sent SIGTERM.
    stop_sent_at: float | None = None
    killed: bool = False
    # The run's runner, if the board spans hosts. The pid is 0 until the runner has started the worker.
    runner: str | None = None
    stop: Stop | None = None


@frozen(slots=True)
class Offer:
    """A profile, as a runner publishes it to the other hosts."""

    description: str
    description_auto: bool
    routable: bool
    # The lanes that run the profile's tasks and judge its roots on that host. If one is empty, `remedy` says why.
    lane: str
    judging_lane: str
    remedy: str
    is_sandboxed: bool = False
    # See `sandbox_trials.settings_digest`.
    sandbox_settings: str = ""
    # Why its workers could not be held to the listed hosts there, although they are meant to be.
    network_gap: str = ""


@frozen(slots=True)
class Runner:
    """One `triago worker` process, which starts and supervises the workers on its host."""

    name: str
    host: str
    # How many runs the runner takes at once.
    slots: int
    offers: dict[str, Offer]
    # Whether the host has each folder that a dispatcher has asked about.
    folders: dict[str, bool]
    is_alive: bool
    # Whether the runner has been silent for so long that its runs must go to other runners.
    is_lost: bool
