"""One card in full: Hermes's keys, and then ours."""

import json
from dataclasses import asdict
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.details import detail
from orchestrator.board.shapes import row_json
from orchestrator.domain import Task
from orchestrator.llm.ledger import spending
from orchestrator.store.store import Store
from orchestrator.views.columns import Mention, tile
from orchestrator.views.diagnostics import diagnose_each
from orchestrator.views.explain import why_not_running
from orchestrator.views.graph import graph_of
from orchestrator.views.inbox import need_of
from orchestrator.views.plans import proposal_json, rewrite_of
from orchestrator.workspaces.status import worktree_status


def row(store: Store, task: Task) -> dict[str, Any]:
    return row_json(task, store.runs.latest_summary(task.id), store.now())


def card_json(board: Board, store: Store, task_id: str) -> dict[str, Any]:
    card = detail(store, task_id)
    task, live = card.task, store.plans.in_state(task_id, "live")
    theirs = {
        "task": row(store, task),
        "comments": [asdict(comment) | {"task_id": task.id} for comment in card.comments],
        "events": card.events,
        "attachments": store.tasks.attachments(task.id),
        "links": {"parents": [t.id for t in card.prerequisites], "children": [t.id for t in card.dependants]},
        "child_results": [
            asdict(Mention.of(other)) | {"latest_summary": store.runs.latest_summary(other.id), "result": other.result}
            for other in card.dependants
        ],
        "runs": [asdict(run) | {"task_id": task.id} for run in card.runs],
    }
    return theirs | {
        "tile": tile(store, task),
        "need": need_of(store, task),
        "why_not_running": why_not_running(board, store, task),
        "prerequisites": [Mention.of(other) for other in card.outside_prerequisites],
        "dependants": [Mention.of(other) for other in card.dependants if other != card.root],
        "graph": graph_of(store, task.id) if (card.steps or card.root) and not card.proposal else None,
        "rationale": card.rationale,
        "notes": json.loads(live.content)["notes"] if live else [],
        "routing_reason": card.routing_reason,
        "proposal": card.proposal and proposal_json(store, card.proposal),
        "rewrite": rewrite_of(store, task),
        "can_undo": bool(live or card.steps),
        "originals": card.originals,
        "check": card.check,
        "worktree": worktree_status(board, store, task),
        "spending": spending(card.calls),
        "diagnostics": diagnose_each(store, [task]),
    }
