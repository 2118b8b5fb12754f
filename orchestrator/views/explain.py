"""Says why a task is not running. It reads no config, so that `show` stays quick."""

import time

from orchestrator.board.board import Board
from orchestrator.board.card import current_retry_state, how_to_go_on, proposal_over
from orchestrator.board.dependencies import open_prerequisites
from orchestrator.board.details import awaits_review
from orchestrator.board.holds import STOPS, HoldCause, hold_reason, holder
from orchestrator.board.pause import halt_notice
from orchestrator.board.spending import is_held_for_budget
from orchestrator.board.team import team
from orchestrator.domain.problem import Problem
from orchestrator.domain.task import Move, Status, Task, next_steps
from orchestrator.hermes.hiding import gateway_dispatches
from orchestrator.store.store import Store
from orchestrator.triage import automation
from orchestrator.triage.assessment import awaits_decision


def why_not_running(board: Board, store: Store, task: Task) -> str | None:
    if task.closed or task.status == Status.RUNNING:
        return None
    why, halt = _own_reason(store, task), halt_notice(board.home)
    if why is None:
        return halt or (_in_triage if task.status == Status.TRIAGE else _in_the_queue)(board, store, task)
    return f"{why}. Also, {halt}" if halt else why


def _own_reason(store: Store, task: Task) -> str | None:
    """What the task itself waits for. None if it only waits for automation."""
    if proposal := store.plans.proposal(task.id):
        steps = f"`triago approve {task.id}`, `revise` or `reject`"
        return f"a proposal waits for you, because {proposal.waits_because}. To go on: {steps}"
    if task.status == Status.BLOCKED:
        event = store.events.latest(task.id, "blocked")
        reason = (event and event.text("reason")) or task.last_failure_error or "no reason was given"
        state = "awaiting review" if awaits_review(store, task) else "blocked"
        return f"{state}: {reason.rstrip('.')}. To go on: triago unblock {task.id}"
    if found := awaits_decision(store, task):
        steps = f"`triago triage --accept {task.id}`, or `--dismiss`"
        return f"triage would close it ({found.label}): {found.reason.rstrip('.')}. To go on: {steps}"
    if held := holder(store, task.id):
        return _on_hold(store, task, held)
    if task.status == Status.TRIAGE:
        return None
    if task.status == Status.REVIEW:
        return str(Problem("review", "awaiting review", next_steps(task, Move.CLAIM)))
    if task.status not in (Status.TODO, Status.READY):
        return f"its status is {task.status}, which the dispatcher leaves alone"
    if waits_for := open_prerequisites(store, task.id):
        stuck = [other for other in waits_for if other.status in (Status.BLOCKED, Status.ARCHIVED)]
        trouble = "".join(f". {other.id} {_trouble(store, other)}" for other in stuck)
        has_stuck_subtask = any(store.parts.root(other.id) == task for other in stuck)
        offer = f". To plan around it: triago replan {task.id}" if has_stuck_subtask else ""
        return f"it waits for {', '.join(f'{other.title} ({other.id})' for other in waits_for)}{trouble}{offer}"
    if root_id := proposal_over(store, task.id):
        return f"a change to its plan waits for you: triago approve {root_id}"
    if not task.assignee:
        return f"it needs an assignee: triago assign {task.id} PROFILE"
    return None


def _on_hold(store: Store, task: Task, held: str) -> str:
    reason, subject = hold_reason(store, held), "it" if held == task.id else f"its root {held}"
    if store.holds.cause_of(held) in STOPS:
        return f"{subject} was stopped{f' ({reason})' if reason else ''}. To go on: triago resume {held}"
    if store.holds.cause_of(held) == HoldCause.RED_BASE:
        return f"{subject} waits, because {reason}. To run its agent again now: triago retry {held}"
    if is_held_for_budget(store, held):
        return f"{subject} is held, because {reason}"
    return f"{subject} is held{f', because {reason}' if reason else ''}. To go on: triago release {held}"


def _trouble(store: Store, task: Task) -> str:
    event = store.events.latest(task.id, "gave_up", "blocked")
    if task.closed or event is None:
        return f"is {task.status}"
    return f"gave up: {event.text('error')}" if event.kind == "gave_up" else f"is blocked: {event.text('reason')}"


def _in_triage(board: Board, store: Store, task: Task) -> str:
    by_hand = f"To plan it now: triago decompose {task.id}"
    if store.leases.find(task.id):
        from orchestrator.triage.lease import is_taken

        if is_taken(store, task.id):
            return "it is being planned"
    if partial := store.plans.partial(task.id):
        return str(how_to_go_on(store, partial))
    if store.retry_states.find(task.id):
        retry_state = current_retry_state(store, task)
        if retry_state and retry_state.next_at is None:
            reason = retry_state.reason.rstrip(".")
            return f"it is parked: {reason}. Edit it, comment on it, or run: triago retry {task.id}"
        if retry_state and retry_state.next_at and retry_state.next_at > store.now():
            when = time.strftime("%H:%M:%S", time.localtime(retry_state.next_at))
            return f"auto-decompose tries again at {when}, after: {retry_state.reason}"
    if store.edit_windows.end_of(task.id):
        return f"automation leaves it for a moment to whoever is writing it. {by_hand}"
    if store.parts.open_subtasks(task.id):
        return "it is back in triage, but its plan still has unfinished subtasks"
    reason = automation.read(board.home).notice or no_dispatcher(board) or "it waits its turn for auto-decompose"
    return f"{reason.rstrip('.')}. {by_hand}"


def _in_the_queue(board: Board, store: Store, task: Task) -> str:
    from orchestrator.board.profile_pauses import paused_profiles
    from orchestrator.board.runs import GUARD_REASONS
    from orchestrator.dispatch.remote.scheduling import nobody_offers
    from orchestrator.workspaces.preparing import shares_busy_folder, worktree_waits_for

    last, workers = store.events.latest(task.id), store.workers.all()
    profile = str(task.assignee).lower()
    offering = [one for one in board.backend.runners() if one.is_alive and profile in one.offers]
    # Runners come and go, so the last tick's finding that none offers this profile may be out of date.
    is_outdated = offering and last and last.text("remedy") == nobody_offers(profile)
    if last and last.kind == "skipped_nonspawnable" and not is_outdated:
        return last.text("remedy") or f"nothing can run {task.assignee}"
    if pause := paused_profiles(board.home, store.clock()).get(profile):
        return pause.notice
    if last and last.kind == "respawn_guarded" and last.text("reason") == "daily_agent_usd":
        return last.text("remedy")
    if last and last.kind == "respawn_guarded" and not last.text("remedy"):
        reason = GUARD_REASONS.get(last.text("reason"), "a respawn guard holds it")
        return f"{reason}. To run it now: triago retry {task.id}"
    if not team(board.home).find(task.assignee or ""):
        return f"there is no profile '{task.assignee}'"
    if any(worker.task_id == task.id for worker in workers):
        return "the worker of its last run has not ended yet"
    if wait := worktree_waits_for(store, task, {worker.task_id for worker in workers}):
        return wait
    if shares_busy_folder(board, store, task, workers):
        return f"another task is working in {task.workspace_path}"
    if board.backend.spans_hosts and not offering:
        return no_dispatcher(board) or nobody_offers(profile)
    limit = "`triago worker --concurrency`" if offering else "kanban.max_spawn"
    host = store.workspaces.of(task.id).host
    waits_for_host = any(one.host == host and one.slots for one in offering)
    where = f" on {host}, which has its files" if waits_for_host else ""
    return no_dispatcher(board) or f"it waits for a free place{where}: see {limit} and kanban.max_in_progress"


def no_dispatcher(board: Board) -> str | None:
    """Why Triago is not dispatching, or None if its daemon is."""
    if gateway_dispatches(board.home):
        return "dispatching is left to a running Hermes gateway"
    return None if board.backend.is_taken(board.home.daemon_lock) else "no dispatcher is running: start `triago daemon`"
