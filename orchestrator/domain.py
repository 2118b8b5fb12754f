"""The records on a board, the one table of legal changes of status, and who is acting.

Where Hermes has the same table, field names are its column names. Times are Unix seconds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from orchestrator.errors import Conflict


class Status(StrEnum):
    TRIAGE = "triage"
    TODO = "todo"
    SCHEDULED = "scheduled"
    READY = "ready"
    RUNNING = "running"
    BLOCKED = "blocked"
    REVIEW = "review"
    DONE = "done"
    ARCHIVED = "archived"


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    title: str
    # A plain string, because another program may write a status that Triago does not know.
    status: str
    created_at: int
    body: str | None = None
    assignee: str | None = None
    priority: int = 0
    created_by: str | None = None
    started_at: int | None = None
    completed_at: int | None = None
    workspace_kind: str = "scratch"
    workspace_path: str | None = None
    branch_name: str | None = None
    project_id: str | None = None
    tenant: str | None = None
    result: str | None = None
    idempotency_key: str | None = None
    max_runtime_seconds: int | None = None
    current_run_id: int | None = None
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    skills: tuple[str, ...] = ()
    max_retries: int | None = None
    session_id: str | None = None
    model_override: str | None = None
    claim_lock: str | None = None
    claim_expires: int | None = None
    worker_pid: int | None = None
    last_heartbeat_at: int | None = None
    consecutive_failures: int = 0
    last_failure_error: str | None = None
    goal_mode: int = 0
    goal_max_turns: int | None = None
    block_kind: str | None = None
    block_recurrences: int = 0

    @property
    def closed(self) -> bool:
        return self.status in (Status.DONE, Status.ARCHIVED)

    @property
    def finished(self) -> bool:
        """Whether the task releases its dependants. A task that was archived before it was done does not."""
        return self.status == Status.DONE or (self.status == Status.ARCHIVED and self.completed_at is not None)

    @property
    def workspace_label(self) -> str:
        return ":".join(filter(None, [self.workspace_kind, self.workspace_path]))


@dataclass(frozen=True, slots=True)
class Comment:
    author: str
    body: str
    created_at: int
    # A note is Triago's own bookkeeping, such as "Decomposed by ...". Briefs and the planner's prompts leave notes out.
    is_note: bool
    id: int


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that Hermes has stored for a task. Triago attaches none."""

    id: int
    task_id: str
    filename: str
    stored_path: str
    content_type: str | None
    size: int
    uploaded_by: str | None
    created_at: int

    @property
    def label(self) -> str:
        """One line, such as "plan.pdf (application/pdf, 1,024 bytes)"."""
        facts = ", ".join(filter(None, [self.content_type, f"{self.size:,} bytes"]))
        return " ".join(f"{self.filename} ({facts})".split())

    def __str__(self) -> str:
        return f"{self.label}: {self.stored_path}"


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    task_id: str
    kind: str
    payload: Any
    created_at: int
    run_id: int | None

    def text(self, field: str) -> str:
        """A field of the payload, or "". Another program may have written a payload that has no fields."""
        return str(self.payload.get(field) or "") if isinstance(self.payload, dict) else ""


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


class Move(StrEnum):
    """A kind of change of status. The value is the verb in an error, as in "Cannot send to triage t_1a2b3c4d"."""

    PLAN = "plan"
    PROMOTE = "promote"
    DEMOTE = "demote"
    CLAIM = "claim"
    REQUEUE = "requeue"
    DELEGATE = "delegate"
    BLOCK = "block"
    UNBLOCK = "unblock"
    RETHINK = "send to triage"
    REOPEN = "make ready"
    UNDO = "undo"
    COMPLETE = "complete"
    ARCHIVE = "archive"
    RESTORE = "restore"


_WORKABLE = {Status.TODO, Status.SCHEDULED, Status.READY, Status.RUNNING, Status.BLOCKED, Status.REVIEW}


# For each move: the statuses that allow it, and the status that it leads to.
TRANSITIONS: dict[Move, tuple[set[Status], Status]] = {
    Move.PLAN: ({Status.TRIAGE}, Status.TODO),
    Move.PROMOTE: ({Status.TODO}, Status.READY),
    Move.DEMOTE: ({Status.READY}, Status.TODO),
    Move.CLAIM: ({Status.READY}, Status.RUNNING),
    Move.REQUEUE: ({Status.RUNNING}, Status.READY),
    Move.DELEGATE: ({Status.RUNNING}, Status.TODO),
    Move.BLOCK: (_WORKABLE - {Status.BLOCKED}, Status.BLOCKED),
    Move.UNBLOCK: ({Status.BLOCKED, Status.SCHEDULED}, Status.READY),
    Move.RETHINK: ({Status.TODO, Status.READY, Status.BLOCKED}, Status.TRIAGE),
    Move.REOPEN: ({Status.TRIAGE, Status.REVIEW, Status.DONE, Status.ARCHIVED}, Status.READY),
    Move.UNDO: (_WORKABLE | {Status.TRIAGE, Status.DONE}, Status.TRIAGE),
    Move.COMPLETE: (_WORKABLE | {Status.TRIAGE}, Status.DONE),
    Move.ARCHIVE: (set(Status) - {Status.ARCHIVED}, Status.ARCHIVED),
    Move.RESTORE: ({Status.ARCHIVED}, Status.DONE),
}


_NEXT_STEPS: dict[str, str] = {
    Status.TRIAGE: "To plan it: triago decompose {id}. To use it as it is: triago edit {id} --status ready",
    Status.TODO: "To see what it waits for: triago show {id}",
    Status.READY: "To work on it yourself: triago claim {id}",
    Status.RUNNING: "To stop its run: triago stop {id}",
    Status.BLOCKED: "To put it back in the queue: triago unblock {id}",
    Status.SCHEDULED: "To put it back in the queue: triago unblock {id}",
    Status.REVIEW: "To accept it: triago complete {id}. To send it back: triago request-changes {id} WORDS",
    Status.DONE: "To reopen it: triago edit {id} --status ready",
    Status.ARCHIVED: "To reopen it: triago edit {id} --status ready",
}


def destination(task: Task, move: Move) -> Status:
    """The status that a move gives the task. Raises Conflict if the move is not legal."""
    sources, target = TRANSITIONS[move]
    # A task with a status that Triago does not know can only be archived.
    if task.status in sources or (move == Move.ARCHIVE and task.status not in set(Status)):
        return target
    verb, _, rest = move.partition(" ")
    raise Conflict(
        f"Cannot {' '.join([verb, task.id, rest]).rstrip()}: its status is {task.status}.{next_step(task, move)}"
    )


def next_step(task: Task, move: Move) -> str:
    """A hint to append to a refusal, such as " To put it back in the queue: triago unblock ID". May be empty."""
    if move == Move.ARCHIVE or task.status == TRANSITIONS[move][1] != Status.RUNNING:
        return ""
    return f" {_NEXT_STEPS.get(task.status, 'To see what it needs: triago show {id}').format(id=task.id)}"


@dataclass(frozen=True)
class Actor:
    """Who asks for an operation: a person, a worker, or an agent that acts for a person."""

    name: str = "user"
    # Set only for a worker: the task and the run that it was started for.
    task_id: str | None = None
    run_id: str | None = None
    # An agent that a person has given the MCP tools, outside any run.
    is_orchestrator: bool = False

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Actor":
        task_id, run_id = (environ.get(f"HERMES_KANBAN_{name}") or None for name in ("TASK", "RUN_ID"))
        return cls(environ.get("HERMES_PROFILE") or "user", task_id, run_id)

    @property
    def is_worker(self) -> bool:
        return self.task_id is not None

    @property
    def is_agent(self) -> bool:
        return self.is_worker or self.is_orchestrator

    def check_run_is_current(self, own: Task) -> None:
        """Refuse a worker whose run is over, so that it cannot change what a later run sees. `own` is its task."""
        if self.run_id and self.run_id != str(own.current_run_id):
            raise Conflict(f"Run {self.run_id} of {own.id} is over, so this is refused. Stop working on it.")


PERSON = Actor()


@dataclass(frozen=True, slots=True)
class Revision:
    """A card's text as it stood before a model rewrote it."""

    title: str
    body: str | None

    def __str__(self) -> str:
        return f"{self.title}\n\n{self.body}" if self.body else self.title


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


class WorktreeState(StrEnum):
    PLANNED = "planned"
    # The files are being checked out. No worker has run there yet.
    MAKING = "making"
    MADE = "made"
    # `gc` removed the worktree, because its work was merged.
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class Workspace:
    """What Triago knows of a task's folder. `path` is set only if the folder belongs to this task alone."""

    task_id: str
    path: str | None = None
    repository: str | None = None
    branch: str | None = None
    # The host on which the task last ran. None if the board is on one host.
    host: str | None = None
    # A WorktreeState. None for a scratch folder, and for a worktree whose repository has not been resolved yet.
    state: str | None = None
    # None if the card was made on a detached HEAD, or by a version of Triago that stored no base branch.
    base_branch: str | None = None
    base_commit: str | None = None
    # The last commit that was seen to hold the work of the task and of all its prerequisites.
    head_commit: str | None = None
    # The author of the task's commits, as "NAME <ADDRESS>".
    author: str | None = None
    # JSON: the names of the files that were left out of the task's commits, by reason.
    left_out: str | None = None
    # A later state of the base that the task's branch must take in. Once it has, this becomes `base_commit`.
    base_to_merge: str | None = None
    # The base commit on which the project's check was found to fail. The task waits for each such base only once.
    red_base: str | None = None

    @property
    def separate_base_branch(self) -> str | None:
        """The base branch, unless the card works on top of an existing branch, which is then its own base."""
        return self.base_branch if self.base_branch != self.branch else None

    def inherited(self, task_id: str, branch: str | None) -> "Workspace":
        """The workspace for a subtask: the same repository and base, with a branch and a folder of its own."""
        shared = Workspace(task_id, None, self.repository, base_branch=self.base_branch, base_commit=self.base_commit)
        own = replace(shared, branch=branch, state=WorktreeState.PLANNED, base_to_merge=self.base_to_merge)
        return own if self.state else shared


@dataclass(frozen=True, slots=True)
class Tip:
    """A commit that a task's branch has been at. It tells whose work a history holds."""

    commit_id: str
    task_id: str
    # Triago makes a commit that takes a cancelled task's work out, and one that puts it back. These name that work.
    withdraws: str | None = None
    restores: str | None = None


class LandingState(StrEnum):
    # Nothing stands against a merge. The work may have been pushed.
    OPEN = "open"
    # The last merge conflicted, or failed its check.
    REFUSED = "refused"
    # The base branch and its checkout are being moved, or that was interrupted.
    MOVING = "moving"
    MERGED = "merged"


_TRIED = {LandingState.REFUSED, LandingState.MOVING, LandingState.MERGED}
# The states that each may change to. Merged work is tried again once the base no longer has it.
LANDING_MOVES: dict[str, set[LandingState]] = {
    LandingState.OPEN: _TRIED,
    LandingState.REFUSED: _TRIED,
    LandingState.MOVING: {LandingState.MERGED, LandingState.OPEN},
    LandingState.MERGED: _TRIED,
}


@dataclass(frozen=True, slots=True)
class Landing:
    """What has become of one version of a task's finished work. Its own commits are `start..tip`.

    A record proves a merge only while the base branch still has `landed_at`.
    """

    task_id: str
    tip: str
    # A LandingState.
    state: str = LandingState.OPEN
    start: str | None = None
    # The base branch, and its commit at the last try.
    base_branch: str | None = None
    onto: str | None = None
    # The commit of the base branch that has the work.
    landed_at: str | None = None
    # "fast-forward", "merge" or "squash" for a merge of Triago's, and "found" for one that was proved afterwards.
    how: str | None = None
    # Why the last merge was refused.
    fault: str | None = None
    # The commit that `pr` pushed.
    pushed: str | None = None


@dataclass(frozen=True, slots=True)
class Project:
    """A repository that has a board of its own. The two shell commands are a person's, and may be empty."""

    repository: str
    base: str
    setup: str = ""
    check: str = ""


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
