"""One card in full, as its drawer shows it: its moves, its plans, and the notices at its top."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from decomposer.coverage import restates_coverage
from orchestrator.backlog.assessment import standing
from orchestrator.board import delivery, moves
from orchestrator.board.board import Board
from orchestrator.board.details import (
    delivery_json,
    detail,
    investigation_of,
    plan_json,
    row_json,
    spending_json,
    wording_json,
)
from orchestrator.board.investigations import is_under_way
from orchestrator.board.situation import Situation
from orchestrator.board.takeovers import why_not_to_open
from orchestrator.board.waits import HOLDS, waits_of, why_not_running
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import Ender, NeedKind, Wait, WaitKind
from orchestrator.landing.status import worktree_status
from orchestrator.llm.ledger import spending
from orchestrator.planning.documents import coverage_now, plans_in_force
from orchestrator.planning.proposals import changes as changes
from orchestrator.planning.proposals import waiting as waiting
from orchestrator.planning.subject import unchanged
from orchestrator.store.store import Store
from orchestrator.views.columns import Mention, Need, ShownWait, Tile, need_of, outage_of, tile
from orchestrator.views.diagnostics import Diagnostic, ShownDiagnostic, diagnose_each
from orchestrator.views.graph import Node, graph_of, leading_to, proposed_nodes
from orchestrator.views.wording import Button, ShownRemedy, shown

# The drawer has a panel or a countdown for each of these, or the board has a banner.
_TOLD_ELSEWHERE = {WaitKind.SUGGESTION, WaitKind.BEING_PLANNED, WaitKind.EDITING, WaitKind.NO_PLANNER}
# The waits and the diagnostics that tell of one trouble. Any other is a topic by itself.
_TOPICS = {
    code: codes[0]
    for codes in (
        (*HOLDS, "limit_reached", "needs_approval"),
        (WaitKind.GAVE_UP, "repeated_failures", "repeated_crashes", "workspace_failed", "work_not_collected"),
        (WaitKind.PARKED, WaitKind.QUESTIONS, "stuck_in_triage"),
        (WaitKind.STRANDED, "stranded_dependant"),
        (WaitKind.PREREQUISITES, "subtask_gave_up"),
    )
    for code in codes
}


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
    diagnostics = diagnose_each(situation, [task])
    face, need = tile(situation, task, diagnostics), need_of(situation, task)
    family = [task, *(step.task for step in card.tree)]
    hermes_fields = {
        "task": row(store, task),
        "comments": [asdict(one) | {"task_id": task.id} | delivery_json(card, one) for one in card.comments],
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
        **_findings(store, task, card.proposal),
        "told": {one.id: delivery.told(store, one) for one in family if one.status == Status.RUNNING},
        "routing_reason": card.routing_reason,
        "proposal": card.proposal and proposal_json(store, card.proposal),
        "suggestion": assessed and assessed.json(),
        "investigation": investigation_of(card),
        "is_being_investigated": is_under_way(board, store, task.id),
        "rewrite": rewrite_of(store, task),
        "can_take_over": task.id not in store.takeovers.all() and not why_not_to_open(board, store, task),
        "can_undo": bool(live or card.steps),
        "authors": card.authors,
        "written_by": card.authors.label(task.created_by),
        "originals": list(map(wording_json, card.originals)),
        "check": card.check,
        "projects_check": card.projects_check,
        "worktree": worktree_status(board, store, task),
        "spending": spending(card.calls),
        **spending_json(card),
        "diagnostics": list(map(ShownDiagnostic.of, diagnostics)),
    }


def _findings(store: Store, task: Task, proposal: StoredPlan | None) -> dict[str, Any]:
    """The requirements and the other notes of the card's proposal, or else of its plan as that stands now."""
    if proposal:
        plan = plan_json(proposal)
        requirements, notes = plan.get("requirements", []), plan["notes"]
    else:
        requirements = [one.model_dump() for one in coverage_now(store, task)]
        notes = [note for newest in plans_in_force(store, task)[-1:] for note in newest["notes"]]
    others = [note for note in notes if not (requirements and restates_coverage(note))]
    return {"requirements": requirements, "notes": others}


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


@dataclass(frozen=True)
class Reply:
    """A field for a person's words. They become a comment, and then the card is unblocked or planned."""

    then: Literal["unblock", "decompose"]
    label: str
    action: str


@dataclass
class Notice:
    text: str
    remedies: list[ShownRemedy]
    icon: str = "TriangleAlert"
    tone: str = ""
    title: str = ""
    # Other cards to look at.
    cards: list[Mention] = field(default_factory=list)
    reply: Reply | None = None


def notices(tile: Tile, need: Need | None, waits: Sequence[Wait], diagnostics: Sequence[Diagnostic]) -> list[Notice]:
    """A diagnostic that tells of the same trouble as an earlier notice only adds its remedies to that."""
    by_topic: dict[str, Notice] = {}
    for code, notice in _of_waits(tile, need, waits):
        by_topic.setdefault(_TOPICS.get(code, code), notice)
    for one in diagnostics:
        notice = by_topic.setdefault(_TOPICS.get(one.code, one.code), Notice(one.plain, []))
        notice.remedies += shown(one).remedies
        notice.tone = notice.tone or ("warning" if one.severity == "warning" else "danger")
    for notice in by_topic.values():
        notice.remedies = _offered(notice, tile)
    return list(by_topic.values())


def _of_waits(tile: Tile, need: Need | None, waits: Sequence[Wait]) -> Iterator[tuple[str, Notice]]:
    """What the card needs, or else its first wait. A hold is told in any case, since nothing else would end it."""
    if need and need.kind not in (NeedKind.PROPOSAL, NeedKind.SUGGESTION):
        yield WaitKind.PARKED if need.verb else need.problem.code, _of_need(tile, need, waits)
    for wait in waits:
        if wait.kind in HOLDS or (wait is waits[0] and not need and not _is_evident(tile, wait)):
            icon = "Pause" if wait.ended_by is Ender.PERSON else "Clock"
            stuck = tile.stuck_subtasks if wait.kind == WaitKind.PREREQUISITES else []
            remedies = list(shown(wait.problem).remedies)
            yield wait.kind, Notice(wait.problem.plain, remedies, icon, "danger" if stuck else "", cards=stuck)


def _is_evident(tile: Tile, wait: Wait) -> bool:
    if wait.kind == WaitKind.PREREQUISITES:
        return tile.is_root and not tile.stuck_subtasks
    return wait.kind in _TOLD_ELSEWHERE or (wait.kind, tile.status) == (WaitKind.NO_DISPATCHER, Status.TRIAGE)


def _of_need(tile: Tile, need: Need, waits: Sequence[Wait]) -> Notice:
    look, is_blocked = need.look, tile.status == Status.BLOCKED
    notice = Notice(need.text, list(need.problem.remedies), look.icon, look.tone, look.badge)
    if is_blocked:
        label = "Your answer" if need.kind == NeedKind.QUESTION else "A note for the next attempt"
        notice.reply = Reply("unblock", label, "Send back" if need.kind == NeedKind.REVIEW else "Unblock")
    match need.kind:
        case NeedKind.QUESTION:
            notice.title = "Its worker asks" if is_blocked else "The planner asks"
            notice.reply = notice.reply or Reply("decompose", "Your answers", "Answer and plan")
        case NeedKind.FAILURE:
            notice.title = "The work failed" if is_blocked else "Planning failed"
        case NeedKind.REVIEW:
            notice.remedies.insert(0, _button("complete", tile, Button("Accept", "move", Status.DONE)))
    if need.verb:
        notice.remedies.insert(0, _button(need.verb, tile, Button("Try again", "ask", need.verb)))
    is_retried = all(wait.ended_by is not Ender.PERSON for wait in waits) and tile.status == Status.TRIAGE
    if need.verb == "decompose" and is_retried:
        notice.text += "\nIn Auto mode, Triago tries again by itself."
    return notice


def _button(verb: str, tile: Tile, button: Button) -> ShownRemedy:
    return replace(shown(Problem("", "", (Remedy(verb, (tile.id,)),))).remedies[0], button=button)


def _offered(notice: Notice, tile: Tile) -> list[ShownRemedy]:
    """Each button once. The card is open already, and a reply or a request for a plan stands for some verbs."""
    covered = ["show", *(["unblock", "comment", "request-changes"] if notice.reply else [])]
    covered += ["retry"] if tile.status == Status.TRIAGE and notice.title else []
    offered: dict[object, ShownRemedy] = {}
    for one in notice.remedies:
        if one.verb not in covered or one.subjects != (tile.id,):
            does = (one.button.action, one.button.target, one.subjects) if one.button else one
            offered.setdefault(does, one)
    return list(offered.values())
