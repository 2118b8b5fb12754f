"""The one table of legal changes of status."""

from enum import StrEnum

from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict


class Move(StrEnum):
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


_WORKABLE = {Status.TODO, Status.SCHEDULED, Status.READY, Status.RUNNING, Status.BLOCKED, Status.REVIEW}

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
    Move.COMPLETE: (_WORKABLE, Status.DONE),
    Move.ARCHIVE: (set(Status) - {Status.ARCHIVED}, Status.ARCHIVED),
}

_NEXT_STEPS: dict[str, str] = {
    Status.TRIAGE: "To plan it: triago decompose {id}. To use it as it is: triago edit {id} --status ready",
    Status.TODO: "To see what it waits for: triago show {id}",
    Status.READY: "To work on it yourself: triago claim {id}",
    Status.RUNNING: "To stop its run: triago reclaim {id}",
    Status.BLOCKED: "To put it back in the queue: triago unblock {id}",
    Status.SCHEDULED: "To put it back in the queue: triago unblock {id}",
    Status.REVIEW: "To accept it: triago complete {id}. To run it again: triago edit {id} --status ready",
    Status.DONE: "To reopen it: triago edit {id} --status ready",
    Status.ARCHIVED: "To reopen it: triago edit {id} --status ready",
}


def destination(task: Task, move: Move) -> Status:
    sources, target = TRANSITIONS[move]
    # A status of another program's making can only be archived.
    if task.status in sources or (move == Move.ARCHIVE and task.status not in set(Status)):
        return target
    raise Conflict(f"Cannot {move} {task.id}: its status is {task.status}.{next_step(task, move)}")


def next_step(task: Task, move: Move) -> str:
    """A sentence with the command that leads from the task's status towards the move, if there is one."""
    if move == Move.ARCHIVE or task.status == TRANSITIONS[move][1] != Status.RUNNING:
        return ""
    return f" {_NEXT_STEPS.get(task.status, 'To see what it needs: triago show {id}').format(id=task.id)}"
