"""One card in full, with its plans as a person reviews them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from orchestrator.backlog.assessment import standing
from orchestrator.board import moves
from orchestrator.board.board import Board
from orchestrator.board.details import detail, plan_json, row_json, spending_json
from orchestrator.board.situation import Situation
from orchestrator.board.waits import HOLDS, waits_of, why_not_running
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import Conflict, Problem
from orchestrator.domain.task import Task
from orchestrator.landing.status import worktree_status
from orchestrator.llm.ledger import spending
from orchestrator.planning.proposals import changes as changes
from orchestrator.planning.proposals import waiting as waiting
from orchestrator.planning.subject import unchanged
from orchestrator.store.store import Store
from orchestrator.views.columns import Mention, ShownWait, need_of, outage_of, tile
from orchestrator.views.diagnostics import ShownDiagnostic, diagnose_each
from orchestrator.views.graph import Node, graph_of, leading_to, proposed_nodes
from orchestrator.views.notices import notices


@dataclass(frozen=True)
class Option:
    status: str
    # Why the card cannot go there. None if it can.
    refusal: str | None
    # What a person should know first, a sentence each.
    effects: list[str]
    # Whether the card has to be held, to stay there.
    holds: bool


def options_together(store: Store, ids: Iterable[str], status: str) -> dict[str, Option]:
    return {task.id: _option(store, task, status, route) for task, route in moves.decide_together(store, ids, status)}


def _option(store: Store, task: Task, status: str, route: moves.Route | Problem) -> Option:
    if isinstance(route, Problem):
        return Option(status, route.plain, [], holds=False)
    return Option(status, None, moves.effects(store, task, route), route.holds)


def row(store: Store, task: Task) -> dict[str, Any]:
    return row_json(task, store.runs.latest_summary(task.id), store.now())


def card_json(board: Board, store: Store, task_id: str) -> dict[str, Any]:
    card = detail(store, task_id)
    task, live = card.task, store.plans.live(task_id)
    assessed = standing(store, task)
    situation = Situation(board, store)
    why, waits = why_not_running(situation, task), list(waits_of(situation, task))
    face, need, diagnostics = tile(situation, task), need_of(situation, task), diagnose_each(store, [task])
    hermes_fields = {
        "task": row(store, task),
        "comments": [asdict(comment) | {"task_id": task.id} for comment in card.comments],
        "events": card.events,
        "attachments": card.attachments,
        "links": {"parents": [t.id for t in card.prerequisites], "children": [t.id for t in card.dependants]},
        "child_results": [
            asdict(Mention.of(other)) | {"latest_summary": store.runs.latest_summary(other.id), "result": other.result}
            for other in card.dependants
        ],
        "runs": [asdict(run) | {"task_id": task.id} for run in card.runs],
    }
    return hermes_fields | {
        "tile": face,
        "need": need,
        "why_not_running": why and why.plain,
        "waits": list(map(ShownWait.of, waits)) if why else [],
        "notices": notices(face, need, [wait for wait in waits if why or wait.kind in HOLDS], diagnostics),
        "moves": [_option(store, task, to, moves.decide(store, task, to)) for to in moves.TARGETS if to != task.status],
        "preview": store.planning.of(task.id).wants_preview,
        "rejected": next(
            (one.revision for one in store.plans.of(task.id)[-1:] if one.state == PlanState.REJECTED), None
        ),
        "outage": outage_of(store, task),
        "prerequisites": [Mention.of(other) for other in card.external_prerequisites],
        "dependants": [Mention.of(other) for other in card.dependants if other != card.root],
        "graph": graph_of(situation, task.id) if (card.steps or card.root) and not card.proposal else None,
        "rationale": card.rationale,
        "notes": json.loads(live.content)["notes"] if live else [],
        "routing_reason": card.routing_reason,
        "proposal": card.proposal and proposal_json(store, card.proposal),
        "suggestion": assessed and assessed.json(),
        "rewrite": rewrite_of(store, task),
        "can_undo": bool(live or card.steps),
        "originals": card.originals,
        "check": card.check,
        "projects_check": card.projects_check,
        "worktree": worktree_status(board, store, task),
        "spending": spending(card.calls),
        **spending_json(card),
        "diagnostics": list(map(ShownDiagnostic.of, diagnostics)),
    }


def proposal_json(store: Store, stored: StoredPlan) -> dict[str, Any]:
    """A proposal with its graph. A replan's graph includes the subtasks that the replan cannot change."""
    plan = plan_json(stored)
    assignee = store.tasks.get(stored.task_id).assignee
    if len(plan["tasks"]) == 1 and stored.verb != "replan" and assignee != plan["owner"]:
        # Another program has reassigned the card, and approval keeps that.
        plan["tasks"][0] |= {"assignee": assignee, "reason": ""}
    nodes = proposed_nodes(stored)
    try:
        subject = unchanged(store, stored.task_id, stored.verb, stored.basis)
    except Conflict:
        return plan | {"is_stale": True, "changes": None, "graph": None}
    fixed = [
        Node(t.key, t.title, t.assignee, t.status, t.needs, t.part_of) for t in subject.subtask_states if t.is_fixed
    ]
    known = {node.id for node in [*fixed, *nodes]}
    fixed = [replace(n, needs=tuple(filter(known.__contains__, n.needs))) for n in fixed]
    graph = leading_to(subject.task, [*fixed, *nodes])
    return plan | {"is_stale": False, "changes": changes(store, stored), "graph": graph}


def rewrite_of(store: Store, task: Task) -> dict[str, Any] | None:
    """The text before and after the live plan, if that plan rewrote the card instead of splitting it."""
    live = store.plans.live(task.id)
    planned = json.loads(live.content)["tasks"] if live else []
    if not (live and live.replaced and len(planned) == 1):
        return None
    after = {name: planned[0][name] for name in ("title", "body", "assignee")}
    return {"before": json.loads(live.replaced), "after": after, "model": live.model}
