"""A run of a task, the process that works on it, and the runner that hosts it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Run:
    """One attempt at a task."""

    id: int
    profile: str | None
    step_key: str | None
    status: str
    outcome: str | None
    summary: str | None
    error: str | None
    metadata: Any
    worker_pid: int | None
    started_at: int
    ended_at: int | None


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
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
    # Why the worker is being stopped, and when it was sent SIGTERM.
    stop_reason: str | None = None
    stop_sent_at: float | None = None
    killed: bool = False
    # The run's runner, if the board spans hosts. The pid is 0 until the runner has started the worker.
    runner: str | None = None


@dataclass(frozen=True, slots=True)
class Offer:
    """A profile, as a runner publishes it to the other hosts."""

    description: str
    description_auto: bool
    routable: bool
    # The lanes that run the profile's tasks and judge its roots on that host. If one is empty, `remedy` says why.
    lane: str
    judging_lane: str
    remedy: str


@dataclass(frozen=True, slots=True)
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
