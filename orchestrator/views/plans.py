"""A card's plans as a person reviews them."""

import json
from typing import Any

from orchestrator.board.shapes import plan_json
from orchestrator.domain import StoredPlan, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.triage.proposals import changes as changes
from orchestrator.triage.proposals import waiting as waiting
from orchestrator.triage.subject import unchanged
from orchestrator.views.graph import Node, leading_to


def proposal_json(store: Store, stored: StoredPlan) -> dict[str, Any]:
    """With its graph, which for a replan includes the work that it cannot change."""
    plan = plan_json(stored)
    nodes = [Node(t["key"], t["title"], t["assignee"], "proposed", tuple(t["needs"])) for t in plan["tasks"]]
    try:
        subject = unchanged(store, stored.task_id, stored.verb, stored.basis)
    except Conflict:
        return plan | {"is_stale": True, "changes": None, "graph": None}
    fixed = [Node(t.key, t.title, t.assignee, t.status, t.needs) for t in subject.standing if t.is_fixed]
    known = {node.id for node in [*fixed, *nodes]}
    fixed = [Node(n.id, n.title, n.assignee, n.status, tuple(filter(known.__contains__, n.needs))) for n in fixed]
    graph = leading_to(subject.task, [*fixed, *nodes])
    return plan | {"is_stale": False, "changes": changes(store, stored), "graph": graph}


def rewrite_of(store: Store, task: Task) -> dict[str, Any] | None:
    """The text before and after the live plan, if that plan rewrote the card instead of splitting it."""
    live = store.plans.in_state(task.id, "live")
    planned = json.loads(live.content)["tasks"] if live else []
    if not (live and live.replaced and len(planned) == 1):
        return None
    after = {name: planned[0][name] for name in ("title", "body", "assignee")}
    return {"before": json.loads(live.replaced), "after": after, "model": live.model}
