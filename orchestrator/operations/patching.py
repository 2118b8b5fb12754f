"""Any set of a person's changes to one task, as a form or a drag between columns makes them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from orchestrator import limits
from orchestrator.board import reviews
from orchestrator.board.board import Board
from orchestrator.board.card import set_preview
from orchestrator.board.completion import Report, check_report, has_new_subtasks
from orchestrator.board.dependencies import lacks_assignee, must_wait, open_prerequisites, prerequisites_first, settle
from orchestrator.board.editing import (
    Edit,
    assign,
    assignee_name,
    check_edit,
    check_erases_nothing,
    comment,
    edit,
    reopen,
    reset_status,
)
from orchestrator.board.holds import (
    HoldCause,
    end_passing_hold,
    hold,
    open_edit_window,
    release,
)
from orchestrator.board.lifecycle import restore, unblock
from orchestrator.board.runs import claim
from orchestrator.domain.problem import Conflict, InvalidInput, TriagoError
from orchestrator.domain.task import Actor, Move, Status, Task, destination
from orchestrator.operations import completing, runs
from orchestrator.operations.permissions import opened, require_person
from orchestrator.operations.runs import stop_run_and_change
from orchestrator.operations.tasks import Changed, check_assignee, workspace_change
from orchestrator.store.store import Store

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
    workspace: str | None = None
    # Whether a plan that automation makes for it waits for approval.
    preview: bool | None = None
    # Whether a task that is moved to todo is held there, if it would otherwise become ready again.
    stay: bool = False


def patch(board: Board, actor: Actor, task_id: str, wanted: Patch) -> Changed:
    """A refused patch changes nothing, except that edits stand when the task's check then fails."""
    require_person(actor, "move a task")
    _check(wanted)
    with opened(board, actor, task_id) as (store, task):
        warnings = check_assignee(board, actor, wanted.assignee)
        status = None if wanted.status == task.status else wanted.status
        if wanted.block_reason and wanted.status != Status.BLOCKED:
            raise InvalidInput(f"block_reason goes with a move to blocked. Add it to {task_id} as a comment instead.")
        # On the way to done, these are the run's report and not an edit of it.
        report = Report(wanted.edit.result, wanted.edit.summary, wanted.edit.metadata)
        completes = status == Status.DONE and task.status != Status.ARCHIVED
        if completes:
            check_report(report)
            wanted = replace(wanted, edit=replace(wanted.edit, result=None, summary=None, metadata=None))

        move = workspace_change(board, wanted.workspace)

        def change() -> None:
            move(store, task_id)
            _change(store, actor, store.tasks.get(task_id), wanted, status)

        requeues = status not in (None, *_ENDINGS) or (wanted.reclaim and wanted.assignee is not None)
        if task.status == Status.RUNNING and requeues and not wanted.unless_running:
            stop_run_and_change(board, store, task_id, f"moved to {status}" if status else "reassigned", change)
        else:
            with store.transaction():
                change()
        if completes:
            completing.complete(board, actor, task_id, report, skip_check=wanted.skip_check)
        elif status == Status.RUNNING:
            runs.make_folder_for_claim(board, store, store.tasks.get(task_id))
        elif status == Status.BLOCKED:
            runs.block(board, actor, task_id, wanted.block_reason)
        elif status == Status.ARCHIVED:
            runs.archive(board, actor, task_id)
        if status in _ENDINGS:
            end_passing_hold(store, task_id, actor.name)
        return Changed(store.tasks.get(task_id), warnings)


def patch_each(board: Board, actor: Actor, ids: Iterable[str], wanted: Patch) -> dict[str, Changed | TriagoError]:
    """One task's refusal stops no other. Prerequisites go first, and the results are in the order of `ids`."""
    ids, results = list(dict.fromkeys(ids)), dict[str, Changed | TriagoError]()
    with board.kept_open() as board:
        with board.read() as store:
            in_order = prerequisites_first(store, ids)
        with _kept_from_agents(board, actor, ids) if wanted.status == Status.DONE else nullcontext():
            for task_id in in_order:
                try:
                    results[task_id] = patch(board, actor, task_id, wanted)
                except TriagoError as error:
                    results[task_id] = error
    return {task_id: results[task_id] for task_id in ids}


@contextmanager
def _kept_from_agents(board: Board, actor: Actor, ids: list[str]) -> Iterator[None]:
    """Completing one of these tasks frees the next, which no agent must take. One that is then refused stays held."""
    require_person(actor, "move a task")
    given = set(ids)
    with board.read() as store:
        free = [task for task in map(store.tasks.find, ids) if task and not (task.closed or store.holds.has(task.id))]
        at_risk = [task.id for task in free if any(other.id in given for other in open_prerequisites(store, task.id))]
    if not at_risk:
        yield
        return
    with board.write() as store:
        with store.transaction():
            for task_id in at_risk:
                hold(store, task_id, actor.name, HoldCause.MOVED, "it was to be completed by hand")
        yield
        with store.transaction():
            for task_id in filter(store.links.is_waiting, at_risk):
                end_passing_hold(store, task_id, actor.name)


def _change(store: Store, actor: Actor, task: Task, wanted: Patch, status: str | None) -> None:
    """The part that is one transaction. A move that ends the task is only checked here, and is made afterwards."""
    if status and wanted.unless_running and task.status == Status.RUNNING:
        raise Conflict(f"{task.id} has started running, so it was not moved.")
    _edit(store, actor, task, wanted)
    if status == Status.DONE and task.status == Status.ARCHIVED:
        restore(store, store.tasks.get(task.id))
    elif status in _ENDINGS:
        _check_can_end(store, store.tasks.get(task.id), _ENDINGS[status])
    elif status:
        end_passing_hold(store, task.id, actor.name)
        _move(store, store.tasks.get(task.id), status)
    elif (reason := (wanted.block_reason or "").strip()) and not _is_recorded(store, task, reason):
        # The task is blocked already, so a second reason has no event to carry it.
        comment(store, task.id, actor.name, reason)
    if (
        wanted.status == Status.TODO
        and wanted.stay
        and not store.holds.has(task.id)
        and not must_wait(store, store.tasks.get(task.id))
    ):
        hold(store, task.id, actor.name, HoldCause.MOVED)
    if wanted.preview is not None:
        set_preview(store, task.id, actor.name, wanted.preview)
    if wanted.grace:
        open_edit_window(store, task.id)


def _is_recorded(store: Store, task: Task, reason: str) -> bool:
    """Whether this reason is on the card, as it is when a client repeats its request."""
    blocked = store.events.last_block(task.id)
    said = [blocked.reason if blocked else "", *(one.body for one in store.comments.of(task.id))]
    return reason in map(str.strip, said)


def _check(wanted: Patch) -> None:
    check_edit(wanted.edit)
    assignee_name(wanted.assignee)
    limits.check_text("reason", wanted.block_reason)
    if wanted.status not in (None, *Status):
        raise InvalidInput(f"'{wanted.status}' is not a status. They are {', '.join(Status)}.")


def _edit(store: Store, actor: Actor, task: Task, wanted: Patch) -> None:
    for name, text in wanted.based_on.items():
        check_erases_nothing(name, _text_of(store, task, name) or "", text, getattr(wanted.edit, name))
    edit(store, task.id, wanted.edit)
    if wanted.assignee is not None:
        assign(store, task.id, wanted.assignee)
    if wanted.held is not None:
        (hold if wanted.held else release)(store, task.id, actor.name)
    if wanted.held is False and wanted.status != Status.TODO:
        settle(store, store.tasks.get(task.id))


def _text_of(store: Store, task: Task, name: str) -> str | None:
    if name == "summary":
        return store.runs.latest_summary(task.id)
    return store.checks.of(task.id) if name == "check" else getattr(task, name)


def _check_can_end(store: Store, task: Task, move: Move) -> None:
    destination(task, move)
    # A running root that waits for new subtasks is not refused. It goes back to wait for them.
    if move == Move.COMPLETE and not has_new_subtasks(store, task):
        _check_waits_for_nothing(store, task)


def _check_waits_for_nothing(store: Store, task: Task) -> None:
    if waits_for := open_prerequisites(store, task.id):
        listed = ", ".join(f"{other.title} ({other.id})" for other in waits_for)
        raise Conflict(f"{task.id} waits for {listed}. Complete or unlink that first.")


def _move(store: Store, task: Task, status: str) -> None:
    if status in (Status.REVIEW, Status.SCHEDULED):
        raise InvalidInput(f"Only Hermes puts a task in {status}.")
    if task.status == status:
        # The end of its run has put it there.
        return
    if task.status == Status.BLOCKED and status in (Status.READY, Status.TODO):
        reviews.unblock(store, task)
    elif status == Status.TRIAGE and task.closed:
        # It is to be planned anew, so its proposal stays, and its cancelled subtasks stay cancelled.
        reset_status(store, task, Move.REOPEN)
    elif not (status == Status.TRIAGE and task.status in (Status.TODO, Status.BLOCKED)):
        _free(store, task)
    task = store.tasks.get(task.id)
    if status == Status.TRIAGE:
        reset_status(store, task, Move.RETHINK)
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
        reset_status(store, task, Move.PROMOTE)
    elif task.status != Status.READY:
        reopen(store, task)
