"""A person's decisions about a plan: approve it, reject it, write their own, or undo it. None asks a model."""

from typing import Any

from orchestrator import config
from orchestrator.backlog import decisions
from orchestrator.backlog.decisions import Decided as Decided
from orchestrator.board.board import Board
from orchestrator.domain.plan import StoredPlan
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Actor, Status
from orchestrator.operations.permissions import changing, opened, require_person
from orchestrator.operations.runs import stopping_ended_runs
from orchestrator.planning import apply, proposals
from orchestrator.planning.attempts import Outcome


def approve(board: Board, actor: Actor, task_id: str, revision: int | None = None) -> Outcome:
    """Commits exactly the stored plan. With `revision`, it refuses unless the proposal is still that one."""
    require_person(actor, "approve a plan")
    with opened(board, actor, task_id) as (store, task):
        settings = config.load(board.home).kanban
        with store.transaction():
            # Approving a first plan releases the card.
            if not actor.is_agent and task.status == Status.TRIAGE:
                store.cards.update(task.id, is_vouched_for=True)
            return proposals.approve(board.home, store, settings, task.id, actor.name, revision)


def reject(board: Board, actor: Actor, task_id: str, revision: int | None = None) -> StoredPlan:
    require_person(actor, "reject a plan")
    with opened(board, actor, task_id) as (store, task):
        return proposals.reject(store, task.id, actor.name, revision)


def write_plan(board: Board, actor: Actor, task_id: str, document: Any, revision: int | None = None) -> StoredPlan:
    """Stores a person's own plan as the card's proposal, if it passes the checks that a model's plan does."""
    require_person(actor, "write a plan")
    with opened(board, actor, task_id) as (store, task):
        settings = config.load(board.home).kanban
        return proposals.propose_own(board.home, store, settings, task.id, document, actor.name, revision)


def undo(board: Board, actor: Actor, task_id: str, *, force: bool = False) -> apply.Undone | Decided:
    """Takes back the card's plan, or a person's decision on its assessment if that is the newer."""
    require_person(actor, "undo a plan")
    with changing(board, actor, task_id) as (store, task):
        if decision := decisions.last_decision(store, task):
            return decisions.undo(store, task, decision, actor.name)
    with (
        opened(board, actor, task_id) as (store, task),
        stopping_ended_runs(board, store, actor, [task, *store.parts.descendants(task.id)], "undone"),
    ):
        return apply.undo(store, task.id, actor.name, force=force)


def restore(board: Board, actor: Actor, task_id: str, revision: int, *, newest: int | None = None) -> StoredPlan:
    """Proposes one of the card's plans again: one that was rejected or edited, or that the card has outdated.

    It refuses to take the place of a later revision than `newest`.
    """
    require_person(actor, "restore a plan")
    settings = config.load(board.home).kanban
    with changing(board, actor, task_id) as (store, task):
        if newest is not None and len(store.plans.of(task.id)) > newest:
            raise Conflict(task, " has had a newer plan since. Its history has them all.", code="other_revision")
        return proposals.restore(board.home, store, settings, task.id, actor.name, revision)
