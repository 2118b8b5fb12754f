"""Any set of a person's changes to one task, as a form or a drag between columns makes them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from orchestrator import limits
from orchestrator.board import moves
from orchestrator.board.board import Board
from orchestrator.board.card import set_preview
from orchestrator.board.completion import Report, check_report
from orchestrator.board.dependencies import open_prerequisites, prerequisites_first, settle
from orchestrator.board.editing import (
    Edit,
    assign,
    assignee_name,
    check_edit,
    check_erases_nothing,
    comment,
    edit,
)
from orchestrator.board.holds import (
    HoldCause,
    end_passing_hold,
    hold,
    open_edit_window,
    release,
)
from orchestrator.board.outsiders import author_of, role_of
from orchestrator.board.situation import Situation
from orchestrator.board.waits import HOLDS, first_wait
from orchestrator.domain.problem import Conflict, InvalidInput, Problem, TriagoError
from orchestrator.domain.task import Actor, Move, Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.operations import completing, runs
from orchestrator.operations.permissions import opened, require_person
from orchestrator.operations.runs import stop_run_and_change
from orchestrator.operations.tasks import Changed, after_release, check_assignee, workspace_change
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Destination:
    """Where a task is to go, with what each status takes. With no status, it stays where it is."""

    status: str | None = None
    # For `blocked`.
    reason: str | None = None
    # For `done`.
    skip_check: bool = False
    # For `todo`: whether the task is held there, if it would otherwise become ready again.
    stay: bool = False


@dataclass(frozen=True)
class Oversight:
    """How far automation may go with a task. None leaves that as it is."""

    held: bool | None = None
    # Whether a plan that automation makes for it waits for approval.
    preview: bool | None = None
    # Whether the person is still writing it, so that automation waits a moment.
    is_being_edited: bool = False


class IfRunning(Enum):
    # The person has not seen the task running, so nothing may end its run.
    REFUSE = auto()
    # A move ends the run, and a new assignee by itself is refused.
    STOP_TO_MOVE = auto()
    # A new assignee ends the run too.
    STOP = auto()


@dataclass(frozen=True)
class Patch:
    """None leaves a field as it is, and an empty assignee is nobody."""

    edit: Edit = field(default_factory=Edit)
    # The text that the person started from, by field. If it has changed, their edit would erase another's.
    based_on: dict[str, str] = field(default_factory=dict)
    assignee: str | None = None
    workspace: str | None = None
    oversight: Oversight = Oversight()
    to: Destination = Destination()
    if_running: IfRunning = IfRunning.STOP_TO_MOVE


def patch(board: Board, actor: Actor, task_id: str, wanted: Patch) -> Changed:
    """A refused patch changes nothing, except that edits stand when the task's check then fails."""
    require_person(actor, "move a task")
    _check(wanted)
    with opened(board, actor, task_id) as (store, task):
        warnings = check_assignee(board, actor, wanted.assignee)
        status = None if wanted.to.status == task.status else wanted.to.status
        # On the way to done, these are the run's report and not an edit of it.
        report = Report(wanted.edit.result, wanted.edit.summary, wanted.edit.metadata)
        if status == Status.DONE and task.status != Status.ARCHIVED:
            check_report(report)
            wanted = replace(wanted, edit=replace(wanted.edit, result=None, summary=None, metadata=None))
        move_workspace = workspace_change(board, wanted.workspace)
        steps: tuple[Move, ...] = ()
        start = None

        def change() -> None:
            nonlocal steps, start
            move_workspace(store, task_id)
            steps = _change(store, actor, store.tasks.get(task_id), wanted, status)
            if wanted.oversight.held is False and not wanted.to.status:
                start = after_release(board, store, actor, task_id)

        if task.status == Status.RUNNING and _requeues(wanted, status):
            stop_run_and_change(board, store, task_id, f"moved to {status}" if status else "reassigned", change)
        else:
            with store.transaction():
                change()
        if Move.COMPLETE in steps:
            completing.complete(board, actor, task_id, report, skip_check=wanted.to.skip_check)
        elif Move.CLAIM in steps:
            runs.make_folder_for_claim(board, store, store.tasks.get(task_id))
        elif Move.BLOCK in steps:
            runs.block(board, actor, task_id, wanted.to.reason)
        elif Move.ARCHIVE in steps:
            runs.archive(board, actor, task_id)
        if status in moves.ENDINGS:
            end_passing_hold(store, task_id, actor.name)
        task = store.tasks.get(task_id)
        idle = _why_idle(board, store, task) if status == task.status == Status.READY else None
        return Changed(task, [*warnings, str(idle)] if idle else warnings, start, idle)


def patch_each(board: Board, actor: Actor, ids: Iterable[str], wanted: Patch) -> dict[str, Changed | TriagoError]:
    """One task's refusal stops no other. Prerequisites go first, and the results are in the order of `ids`."""
    ids, results = list(dict.fromkeys(ids)), dict[str, Changed | TriagoError]()
    with board.kept_open() as board:
        with board.read() as store:
            in_order = prerequisites_first(store, ids)
        with _kept_from_agents(board, actor, ids) if wanted.to.status == Status.DONE else nullcontext():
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


def _why_idle(board: Board, store: Store, task: Task) -> Problem | None:
    """A move ends none of these waits, although the task looks ready to whoever moved it."""
    wait = first_wait(Situation(board, store), task, {*HOLDS, WaitKind.PROPOSAL, WaitKind.TAKEN_OVER})
    return Problem.of(wait.kind, task, " will not start: ", wait.problem) if wait else None


def _requeues(wanted: Patch, status: str | None) -> bool:
    """Whether a running task goes back to the queue, for which its worker must be dead first."""
    is_reassigned = wanted.if_running is IfRunning.STOP and wanted.assignee is not None
    return is_reassigned or (wanted.if_running is not IfRunning.REFUSE and status not in (None, *moves.ENDINGS))


def _change(store: Store, actor: Actor, task: Task, wanted: Patch, status: str | None) -> tuple[Move, ...]:
    """The part that is one transaction. `status` is None if the task was there already. Returns the move's steps."""
    if (
        status
        and task.status == Status.RUNNING
        and (wanted.if_running is IfRunning.REFUSE or status not in moves.ENDINGS)
    ):
        raise Conflict(task, " has started running, so it was not moved.", code="started_running")
    _edit(store, actor, task, wanted)
    if status and status not in moves.ENDINGS:
        end_passing_hold(store, task.id, actor.name)
    elif not status and (reason := (wanted.to.reason or "").strip()) and not _is_recorded(store, task, reason):
        # The task is blocked already, so a second reason has no event to carry it.
        comment(store, task.id, actor.name, reason, role_of(store, actor))
    task = store.tasks.get(task.id)
    route = moves.decide(store, task, status or task.status)
    if isinstance(route, Problem):
        refusal = InvalidInput if status not in moves.TARGETS else Conflict
        raise refusal("Cannot move ", task, f" from {task.status} to {status}. ", route, code=route.code)
    stays = wanted.to.stay and wanted.to.status == Status.TODO
    moves.follow(store, task.id, replace(route, holds=route.holds and stays), actor.name)
    if wanted.oversight.preview is not None:
        set_preview(store, task.id, actor.name, wanted.oversight.preview)
    if wanted.oversight.is_being_edited:
        open_edit_window(store, task.id)
    return route.steps


def _is_recorded(store: Store, task: Task, reason: str) -> bool:
    """Whether this reason is on the card, as it is when a client repeats its request."""
    blocked = store.events.last_block(task.id)
    said = [blocked.reason if blocked else "", *(one.body for one in store.comments.of(task.id))]
    return reason in map(str.strip, said)


def _check(wanted: Patch) -> None:
    check_edit(wanted.edit)
    assignee_name(wanted.assignee)
    limits.check_text("reason", wanted.to.reason)
    if wanted.to.status not in (None, *Status):
        raise InvalidInput(f"'{wanted.to.status}' is not a status. They are {', '.join(Status)}.")
    if wanted.to.reason and wanted.to.status != Status.BLOCKED:
        raise InvalidInput("block_reason goes with a move to blocked. Add it as a comment instead.")


def _edit(store: Store, actor: Actor, task: Task, wanted: Patch) -> None:
    for name, text in wanted.based_on.items():
        check_erases_nothing(name, _text_of(store, task, name) or "", text, getattr(wanted.edit, name))
    edit(store, task.id, wanted.edit, author_of(store, actor))
    if wanted.assignee is not None:
        assign(store, task.id, wanted.assignee)
    if wanted.oversight.held is not None:
        (hold if wanted.oversight.held else release)(store, task.id, actor.name)
    if wanted.oversight.held is False and wanted.to.status != Status.TODO:
        settle(store, store.tasks.get(task.id))


def _text_of(store: Store, task: Task, name: str) -> str | None:
    if name == "summary":
        return store.runs.latest_summary(task.id)
    return store.checks.of(task.id) if name == "check" else getattr(task, name)
