"""Any set of a person's changes to one task, as a form or a drag between columns makes them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from orchestrator import limits
from orchestrator.board.actor import PERSON
from orchestrator.board.assignment import assign, assignee_name
from orchestrator.board.blocking import unblock
from orchestrator.board.board import Board
from orchestrator.board.claims import claim
from orchestrator.board.completion import Report
from orchestrator.board.editing import Edit, check_edit, edit, restate
from orchestrator.board.holds import grant_grace, hold, release
from orchestrator.board.readiness import lacks_assignee, open_prerequisites, settle
from orchestrator.dispatch.checks import complete_checked
from orchestrator.dispatch.stopping import archive_and_stop, block_and_stop, stop_then
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict, InvalidInput, TriagoError
from orchestrator.store.store import Store
from orchestrator.transitions import Move, destination
from orchestrator.workspaces.preparing import make_folder_for_claim

_ENDINGS: dict[str | None, Move] = {
    Status.DONE: Move.COMPLETE,
    Status.BLOCKED: Move.BLOCK,
    Status.ARCHIVED: Move.ARCHIVE,
}


@dataclass(frozen=True)
class Patch:
    """None leaves a field as it is. An empty assignee is nobody."""

    edit: Edit = field(default_factory=Edit)
    status: str | None = None
    assignee: str | None = None
    held: bool | None = None
    block_reason: str | None = None
    skip_check: bool = False
    # Whether a running task's worker may be stopped, to reassign it.
    reclaim: bool = False
    # The text that the person started from, by field. If it has changed, their edit would erase another's.
    based_on: dict[str, str] = field(default_factory=dict)
    # The person has not seen it running, so a move must not end a run.
    unless_running: bool = False
    grace: bool = False


def patch(board: Board, store: Store, task_id: str, wanted: Patch) -> Task:
    """A refused patch changes nothing, except that edits stand when the task's check then fails."""
    _check(wanted)
    task = store.tasks.get(task_id)
    status = None if wanted.status == task.status else wanted.status
    # On the way to done, these are the run's report and not an edit of it.
    report = Report(wanted.edit.result, wanted.edit.summary, wanted.edit.metadata)
    if status == Status.DONE:
        wanted = replace(wanted, edit=replace(wanted.edit, result=None, summary=None, metadata=None))

    def change() -> None:
        if status and wanted.unless_running and store.tasks.get(task_id).status == Status.RUNNING:
            raise Conflict(f"{task_id} has started running, so it was not moved.")
        _edit(store, store.tasks.get(task_id), wanted)
        if status in _ENDINGS:
            _check_can_end(store, store.tasks.get(task_id), _ENDINGS[status])
        elif status:
            _move(store, store.tasks.get(task_id), status)
        if wanted.grace:
            grant_grace(store, task_id)

    leaves_run = status not in (None, *_ENDINGS) or (wanted.reclaim and wanted.assignee is not None)
    if task.status == Status.RUNNING and leaves_run and not wanted.unless_running:
        stop_then(board, store, task_id, f"moved to {status}" if status else "reassigned", change)
    else:
        with store.transaction():
            change()
    if status == Status.DONE:
        complete_checked(board, store, task_id, report, PERSON, skip_check=wanted.skip_check)
    elif status == Status.RUNNING:
        make_folder_for_claim(board, store, store.tasks.get(task_id))
    elif status == Status.BLOCKED:
        block_and_stop(board, store, task_id, (wanted.block_reason or "").strip() or "no reason was given", PERSON)
    elif status == Status.ARCHIVED:
        archive_and_stop(board, store, task_id, PERSON)
    return store.tasks.get(task_id)


def patch_each(board: Board, ids: Iterable[str], wanted: Patch) -> dict[str, str | None]:
    """Why each task was refused, or None. One refusal stops no other task."""
    refusals: dict[str, str | None] = dict.fromkeys(ids)
    with board.write() as store:
        for task_id in refusals:
            try:
                patch(board, store, task_id, wanted)
            except TriagoError as error:
                refusals[task_id] = str(error)
    return refusals


def _check(wanted: Patch) -> None:
    check_edit(wanted.edit)
    assignee_name(wanted.assignee)
    limits.check_text("reason", wanted.block_reason)
    if wanted.status not in (None, *Status):
        raise InvalidInput(f"'{wanted.status}' is not a status. They are {', '.join(Status)}.")


def _edit(store: Store, task: Task, wanted: Patch) -> None:
    for name, text in wanted.based_on.items():
        if (getattr(task, name) or "") not in (text, getattr(wanted.edit, name)):
            raise Conflict(f"The {name} was changed while you were editing it. Read the new one before you replace it.")
    edit(store, task.id, wanted.edit)
    if wanted.assignee is not None:
        assign(store, task.id, wanted.assignee)
    if wanted.held is not None:
        (hold if wanted.held else release)(store, task.id, PERSON.name)
    if wanted.held is False:
        settle(store, store.tasks.get(task.id))


def _check_can_end(store: Store, task: Task, move: Move) -> None:
    destination(task, move)
    if move == Move.COMPLETE and task.status in (Status.TODO, Status.BLOCKED):
        _check_waits_for_nothing(store, task)


def _check_waits_for_nothing(store: Store, task: Task) -> None:
    if waits_for := open_prerequisites(store, task.id):
        listed = ", ".join(f"{other.title} ({other.id})" for other in waits_for)
        raise Conflict(f"{task.id} waits for {listed}. Complete or unlink that first.")


def _move(store: Store, task: Task, status: str) -> None:
    if status in (Status.REVIEW, Status.SCHEDULED):
        raise InvalidInput(f"Only Hermes puts a task in {status}.")
    if not (status == Status.TRIAGE and task.status in (Status.TODO, Status.BLOCKED)):
        _free(store, task)
    task = store.tasks.get(task.id)
    if status == Status.TRIAGE:
        restate(store, task, Move.RETHINK)
    elif status == Status.RUNNING:
        claim(store, task.id)
    elif status == Status.TODO and task.status == Status.READY:
        # As in Hermes, the next tick promotes it again unless it waits for something or is held.
        store.tasks.move(task, Move.DEMOTE)
        store.events.add(task.id, "status", {"status": Status.TODO})


def _free(store: Store, task: Task) -> None:
    """Make it ready, or to do if it has to wait. Every other move starts from there."""
    if task.status in (Status.BLOCKED, Status.SCHEDULED):
        unblock(store, task.id)
    elif task.status == Status.TODO:
        _check_waits_for_nothing(store, task)
        if lacks_assignee(store, task):
            raise Conflict(f"{task.id} needs an assignee first.")
        restate(store, task, Move.PROMOTE)
    elif task.status != Status.READY:
        restate(store, task, Move.REOPEN)
