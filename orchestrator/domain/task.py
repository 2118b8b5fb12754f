"""A task and its history, the one table of legal changes of status, and who is acting."""

from collections.abc import Mapping
from dataclasses import field, replace
from enum import StrEnum
from typing import Any

from orchestrator.domain.problem import Conflict, Remedy
from orchestrator.domain.records import frozen
from orchestrator.domain.titles import opens_with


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


@frozen(slots=True)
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


class Role(StrEnum):
    """The standing of whoever wrote a text. A name proves nothing, since an outsider chooses their own."""

    PERSON = "person"
    AGENT = "agent"
    OUTSIDER = "outsider"
    # An agent or a model that had been given an outsider's text, and may have repeated or obeyed it.
    DERIVED = "derived"

    @classmethod
    def stored(cls, value: object) -> "Role":
        """A value that is no role, as in an export that was edited, earns no trust."""
        return next((role for role in cls if role == value), cls.OUTSIDER)

    @property
    def is_marked(self) -> bool:
        return self in (Role.OUTSIDER, Role.DERIVED)


@frozen(slots=True)
class Author:
    # Empty if it is not known.
    name: str = "user"
    role: Role = Role.PERSON

    def __str__(self) -> str:
        """The name, with the role unless it is a person's."""
        role = "agent, from an outsider's text" if self.role == Role.DERIVED else self.role
        return self.name if self.role == Role.PERSON else f"{self.name or 'unknown'} ({role})"


THE_PERSON = Author()


@frozen(slots=True)
class Authors:
    """Who wrote a card's text as it stands."""

    title: Author
    body: Author

    @property
    def least_trusted(self) -> Author:
        order = (Role.OUTSIDER, Role.DERIVED, Role.AGENT, Role.PERSON)
        return min(self.body, self.title, key=lambda author: order.index(author.role))

    def label(self, created_by: str | None) -> str:
        """Empty if the person who made the card wrote all of it."""
        if self.title != self.body:
            return f"title: {self.title}; body: {self.body}"
        return "" if self.title == Author(created_by or THE_PERSON.name) else str(self.title)


@frozen(slots=True)
class Comment:
    author: str
    body: str
    created_at: int
    # A note is Triago's own bookkeeping, such as "Decomposed by ...". Briefs and the planner's prompts leave notes out.
    is_note: bool
    id: int
    role: Role


@frozen(slots=True)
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


@frozen(slots=True)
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

    def listed(self, field: str) -> list[str]:
        value = self.payload.get(field) if isinstance(self.payload, dict) else None
        return list(map(str, value)) if isinstance(value, list) else [str(value)] if value else []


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


_UNBLOCK = Remedy("unblock", purpose="To put it back in the queue")
_REOPEN = Remedy("edit", rest="--status ready", purpose="To reopen it")
_NEXT_STEPS: dict[str, tuple[Remedy, ...]] = {
    Status.TRIAGE: (Remedy("decompose", purpose="To plan it"), replace(_REOPEN, purpose="To use it as it is")),
    Status.TODO: (Remedy("show", purpose="To see what it waits for"),),
    Status.READY: (Remedy("claim", purpose="To work on it yourself"),),
    Status.RUNNING: (Remedy("stop", purpose="To stop its run"),),
    Status.BLOCKED: (_UNBLOCK,),
    Status.SCHEDULED: (_UNBLOCK,),
    Status.REVIEW: (
        Remedy("complete", purpose="To accept it"),
        Remedy("request-changes", rest="WORDS", purpose="To send it back"),
    ),
    Status.DONE: (_REOPEN,),
    Status.ARCHIVED: (_REOPEN,),
}


def destination(task: Task, move: Move) -> Status:
    """The status that a move gives the task. Raises Conflict if the move is not legal."""
    sources, target = TRANSITIONS[move]
    # A task with a status that Triago does not know can only be archived.
    if task.status in sources or (move == Move.ARCHIVE and task.status not in set(Status)):
        return target
    verb, _, rest = move.partition(" ")
    cause = f"{rest and ' '}{rest}: its status is {task.status}."
    raise Conflict(f"Cannot {verb} ", task, cause, *next_steps(task, move), code="illegal_move")


def next_steps(task: Task, move: Move) -> tuple[Remedy, ...]:
    """What a person can do in place of a move that was refused."""
    if move == Move.ARCHIVE or task.status == TRANSITIONS[move][1] != Status.RUNNING:
        return ()
    steps = _NEXT_STEPS.get(task.status, (Remedy("show", purpose="To see what it needs"),))
    return tuple(replace(step, subjects=(task.id,)) for step in steps)


@frozen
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


@frozen(slots=True)
class Revision:
    """A card's text as it stood before a model rewrote it."""

    title: str
    body: str | None
    author: Author = field(default=THE_PERSON, compare=False)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, ["" if opens_with(self.body, self.title) else self.title, self.body]))
