"""Reading a task with all that belongs to it, and the JSON for tasks, plans and profiles."""

import json
from collections.abc import Mapping
from dataclasses import asdict, field, replace
from typing import Any

from orchestrator.board import investigations
from orchestrator.board.bounds import AgentSpending, Comparison, similar_plans, usage_of_plan
from orchestrator.board.checks import projects_check
from orchestrator.board.holds import holder as holder
from orchestrator.domain.investigation import Investigation
from orchestrator.domain.landing import Workspace
from orchestrator.domain.plan import Call, PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Delivery, Run, RunOutcome, RunUsage
from orchestrator.domain.task import Attachment, Authors, Comment, Event, Revision, Status, Task
from orchestrator.home import Home
from orchestrator.store.database import from_column
from orchestrator.store.hermes_versions import CONTRACT, EFFORT, PROVIDER
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskLine
from profiles.profile import DEFAULT, Profile, ProfileError

_MOST_CANDIDATES = 5
# By the id of a stored plan, and then by key.
_PlannedTasks = dict[int, dict[str, dict[str, Any]]]
_TASK_KEYS = (
    *("id", "title", "body", "assignee", "status", "priority", "tenant", "workspace_kind", "workspace_path"),
    *("branch_name", "project_id", "created_by", "created_at", "started_at", "completed_at", "result", "skills"),
    *("max_retries", "session_id", "workflow_template_id", "current_step_key"),
)


@frozen
class Step:
    """A subtask, and the tasks of its plan that it waits for."""

    task: Task
    waits_for: list[Task]
    # Why the plan chose its assignee.
    reason: str = ""
    # Its entry in the plan that made it, if one did.
    planned: Mapping[str, Any] = field(default_factory=dict)
    # The id of its epic. Empty if it is directly under the root.
    part_of: str = ""
    # Its status, or in its place a wait that only a person can end. Only `show` fills it in.
    standing: str = ""

    @property
    def key(self) -> str:
        return self.task.id

    @property
    def needs(self) -> list[str]:
        return [task.id for task in self.waits_for]


@frozen
class Detail:
    task: Task
    authors: Authors
    tags: list[str]
    root: Task | None
    # Every task that this task waits for, including its own subtasks.
    prerequisites: list[Task]
    dependants: list[Task]
    steps: list[Step]
    # Its subtasks at every level.
    tree: list[Step]
    rationale: str
    routing_reason: str
    originals: list[Revision]
    held_by: str | None
    check: str | None
    projects_check: str
    proposal: StoredPlan | None
    # What a newer Hermes has set on the task, by column: the model's provider and effort, and a completion contract.
    hermes_settings: dict[str, Any]
    attachments: list[Attachment]
    comments: list[Comment]
    deliveries: list[Delivery]
    events: list[Event]
    runs: list[Run]
    # The RunPhase of its current run, if Triago started that.
    phase: str | None
    calls: list[Call]
    usage: list[RunUsage]
    # What agents have spent on the task, its subtasks, and the cards that their workers added.
    agent_spending: AgentSpending
    budget_usd: float | None
    similar_plans: Comparison | None
    investigation: Investigation | None
    # Whether the card's words have changed since that.
    investigation_is_outdated: bool

    @property
    def external_prerequisites(self) -> list[Task]:
        """The prerequisites that are not the task's own subtasks."""
        own = {step.task.id for step in self.steps}
        return [task for task in self.prerequisites if task.id not in own]

    @property
    def latest_summary(self) -> str | None:
        return next((run.summary for run in reversed(self.runs) if run.summary), None)


def id_starting_with(store: Store, written: str) -> str:
    """Expand a prefix such as `1a2b` or `t_1a2b` to the one id that it begins. With no match, return `written`."""
    prefix = written.strip().lower().removeprefix("t_")
    if not prefix or store.tasks.find(written):
        return written
    found = store.tasks.starting_with(f"t_{prefix}", _MOST_CANDIDATES + 1)
    if len(found) > 1:
        listed = ", ".join(f"{task.id} ({' '.join(task.title.split())})" for task in found[:_MOST_CANDIDATES])
        more = " and more" if len(found) > _MOST_CANDIDATES else ""
        raise InvalidInput(f"Several ids begin with '{written}': {listed}{more}. Give more of it.")
    return found[0].id if found else written


def detail(store: Store, task_id: str) -> Detail:
    task = store.tasks.get(task_id)
    proposal = store.plans.proposal(task.id)
    tree = tree_of(store, task.id)
    live, extras = store.plans.live(task.id), store.tasks.extras(task.id)
    found = investigations.standing(store, task.id)
    return Detail(
        task=task,
        authors=store.authors.of(task),
        tags=store.tasks.tags(task.id),
        root=store.parts.root(task.id),
        prerequisites=store.links.prerequisites(task.id),
        dependants=store.links.dependants(task.id),
        steps=_top_level(tree),
        tree=tree,
        rationale=json.loads(live.content).get("rationale", "") if live else "",
        routing_reason=_step(store, task, [], "", {}).reason,
        originals=originals(store, task),
        held_by=holder(store, task.id),
        check=store.checks.of(task.id),
        projects_check=projects_check(store, task),
        proposal=proposal,
        hermes_settings={name: extras.get(name) for name in (PROVIDER, EFFORT, CONTRACT)},
        attachments=store.tasks.attachments(task.id),
        comments=store.comments.of(task.id),
        deliveries=store.deliveries.of_comments_on(task.id),
        events=store.events.of(task.id),
        runs=store.runs.of(task.id),
        phase=store.runs.facts(task.current_run_id).phase,
        calls=store.calls.of(task.id),
        usage=store.usage.of(task.id),
        agent_spending=AgentSpending.of(usage_of_plan(store, task.id)),
        budget_usd=store.usage.budget_of(task.id),
        similar_plans=similar_plans(store, len(json.loads(proposal.content)["tasks"])) if proposal else None,
        investigation=found,
        investigation_is_outdated=bool(found and investigations.is_outdated(store, found)),
    )


def steps(store: Store, root_id: str) -> list[Step]:
    """A root's own subtasks as they stand on the board now, each with the siblings that it waits for."""
    return _top_level(tree_of(store, root_id))


def tree_of(store: Store, root_id: str) -> list[Step]:
    """A root's subtasks at every level, epics before their tasks.

    A step does not list the waits that the tree implies: an epic's for its tasks, and theirs for what the epic needs.
    """
    levels = store.parts.tree(root_id)
    epic_of = {task.id: "" if above == root_id else above for above, tasks in levels.items() for task in tasks}
    inherited: dict[str, set[str]] = {"": set()}
    found, plans = list[Step](), _PlannedTasks()
    for task in (task for tasks in levels.values() for task in tasks):
        implied = inherited[epic_of[task.id]]
        waits_for = [
            other
            for other in store.links.prerequisites(task.id)
            if other.id in epic_of and other.id not in implied and not _is_under(other.id, task.id, epic_of)
        ]
        inherited[task.id] = implied | {other.id for other in waits_for}
        found.append(_step(store, task, waits_for, epic_of[task.id], plans))
    return found


def originals(store: Store, task: Task) -> list[Revision]:
    """The earlier texts of the card that a person wrote and a model replaced."""
    return [wording for wording in store.plans.revisions(task.id) if wording != Revision(task.title, task.body)]


def handoff(store: Store, task: Task) -> str:
    """The summary, result and metadata that a finished task left for its dependants."""
    if not task.finished:
        return ""
    last = {run.outcome: run for run in store.runs.of(task.id)}
    # Work that was accepted in review is described by the request, and not by whoever accepted it.
    asked = last.get(RunOutcome.REVIEW_REQUESTED)
    was_reviewed = asked and (request := store.events.review_request(task.id)) and request.stands
    runs = [run for run in (asked if was_reviewed else None, last.get(RunOutcome.COMPLETED)) if run]
    parts = [*(run.summary for run in runs), task.result]
    parts += [f"Metadata: {json.dumps(run.metadata, ensure_ascii=False)}" for run in runs if run.metadata]
    return "\n\n".join(dict.fromkeys(part for part in parts if isinstance(part, str) and part))


def left_out_of(workspace: Workspace) -> dict[str, str]:
    """The names of the files that a task's commits left out, by reason."""
    stored = from_column(workspace.left_out)
    return stored if isinstance(stored, dict) else {}


def asks_for_review(report: str) -> bool:
    return report.lstrip().lower().startswith("review-required:")


def awaits_review(store: Store, task: Task | TaskLine) -> bool:
    block = store.events.last_block(task.id) if task.status == Status.BLOCKED else None
    return block is not None and asks_for_review(block.reason)


def waiting_labels(store: Store, tasks: list[TaskLine]) -> dict[str, str]:
    """By id, what a task awaits from a person, where its status does not say so."""
    labels = {task.id: " (awaiting review)" for task in tasks if awaits_review(store, task)}
    return labels | dict.fromkeys(store.plans.proposed_for(), " (awaiting approval)")


def outline(store: Store, tasks: list[TaskLine], *, nested: bool) -> list[tuple[TaskLine, int, bool]]:
    """Each task with its depth and whether it is held. With `nested`, a subtask follows its root, if that is listed."""
    root_of, held, taken_over = store.parts.all_roots(), store.holds.all(), store.takeovers.all()

    def above(task_id: str) -> list[str]:
        chain: list[str] = []
        while (root_id := root_of.get(chain[-1] if chain else task_id)) and root_id not in chain:
            chain.append(root_id)
        return chain

    position = {task.id: number for number, task in enumerate(tasks)}
    entries = []
    for task in tasks:
        roots = above(task.id)
        path = [position[one] for one in [*reversed(roots if nested else []), task.id] if one in position]
        is_open = task.status not in (Status.DONE, Status.ARCHIVED)
        entries.append((path, task, task.id in taken_over or (is_open and not held.isdisjoint([task.id, *roots]))))
    return [(task, len(path) - 1, is_held) for path, task, is_held in sorted(entries, key=lambda entry: entry[0])]


def task_json(task: Task) -> dict[str, Any]:
    return {key: getattr(task, key) for key in _TASK_KEYS}


def delivery_json(detail: Detail, comment: Comment) -> dict[str, Any]:
    own = [one for one in detail.deliveries if one.comment_id == comment.id]
    deliveries = [{"run_id": one.run_id, "sent_at": one.sent_at, "shown_at": one.shown_at} for one in own]
    return {"delivered": bool(own), "deliveries": deliveries}


def detail_json(detail: Detail) -> dict[str, Any]:
    return {
        "task": task_json(detail.task),
        "latest_summary": detail.latest_summary,
        "parents": [task.id for task in detail.prerequisites],
        "children": [task.id for task in detail.dependants],
        "comments": [
            {"author": c.author, "body": c.body, "created_at": c.created_at, "role": c.role} | delivery_json(detail, c)
            for c in detail.comments
        ],
        "events": [
            {"kind": e.kind, "payload": e.payload, "created_at": e.created_at, "run_id": e.run_id}
            for e in detail.events
        ],
        "runs": [asdict(run) for run in detail.runs],
        # Hermes's output ends here. Triago adds the keys below.
        "authors": asdict(detail.authors),
        "root": detail.root and detail.root.id,
        "subtasks": [step.task.id for step in detail.steps],
        "tree": [_step_json(step, detail.task) for step in detail.tree],
        "tags": detail.tags,
        "phase": detail.phase,
        "held": detail.held_by is not None,
        "check": detail.check,
        "model_override": detail.task.model_override,
        **detail.hermes_settings,
        "attachments": [asdict(attachment) for attachment in detail.attachments],
        "proposal": detail.proposal and plan_json(detail.proposal),
        "originals": list(map(wording_json, detail.originals)),
        "calls": [asdict(call) for call in detail.calls],
        "investigation": investigation_of(detail),
        **spending_json(detail),
    }


def investigation_of(detail: Detail) -> dict[str, Any] | None:
    found = detail.investigation
    return investigations.investigation_json(found, is_outdated=detail.investigation_is_outdated) if found else None


def wording_json(wording: Revision) -> dict[str, Any]:
    return {"title": wording.title, "body": wording.body, "author": wording.author.name, "role": wording.author.role}


def spending_json(detail: Detail) -> dict[str, Any]:
    return {
        "usage": [asdict(run) for run in detail.usage],
        "agent_spending": asdict(detail.agent_spending),
        "budget_usd": detail.budget_usd,
        "similar_plans": detail.similar_plans and asdict(detail.similar_plans) | {"text": str(detail.similar_plans)},
    }


def plan_json(stored: StoredPlan) -> dict[str, Any]:
    names = ("revision", "verb", "state", "model", "author", "created_at", "waits_because")
    replaced = {"replaced": json.loads(stored.replaced) if stored.replaced else None}
    plan: dict[str, Any] = json.loads(stored.content)
    if (side_effects := plan.pop("side_effects", ())) and stored.state == PlanState.WAITING:
        plan["notes"] = list(dict.fromkeys([*plan["notes"], *side_effects]))
    return {name: getattr(stored, name) for name in names} | replaced | plan


def row_json(task: Task, latest_summary: str | None, now: int) -> dict[str, Any]:
    """A task as Hermes's REST routes give it: every column."""
    began = task.started_at or task.created_at
    spans = {
        "created_age_seconds": (task.created_at, now),
        "started_age_seconds": (task.started_at, now),
        "time_to_complete_seconds": (began, task.completed_at),
    }
    age = {name: None if a is None or b is None else b - a for name, (a, b) in spans.items()}
    columns = {name: getattr(task, name) for name in task.__dataclass_fields__}
    return columns | {"goal_mode": bool(task.goal_mode), "latest_summary": latest_summary, "age": age}


def profile_json(home: Home, profile: Profile) -> dict[str, Any]:
    from profiles.roster import model_of, skills_of

    folder = home.roster.folder(profile.name)
    problem = profile.problem
    try:
        provider, model = model_of(folder)
    except ProfileError as error:
        provider, model, problem = "", "", problem or str(error)
    return {
        "name": profile.name,
        "is_default": profile.name == DEFAULT,
        "model": model or None,
        "provider": provider or None,
        "description": profile.description,
        "description_auto": profile.description_auto,
        "skill_count": len(skills_of(folder)),
        "routable": profile.routable,
        "agent": profile.agent or None,
        "command": profile.command or None,
        "env_passthrough": list(profile.env_passthrough),
        "sandbox": profile.sandbox,
        "path": str(folder),
        "problem": problem or None,
    }


def _top_level(tree: list[Step]) -> list[Step]:
    top = {step.task.id: step for step in tree if not step.part_of}
    return [replace(step, waits_for=[task for task in step.waits_for if task.id in top]) for step in top.values()]


def _is_under(task_id: str, epic_id: str, epic_of: dict[str, str]) -> bool:
    while task_id and task_id != epic_id:
        task_id = epic_of[task_id]
    return bool(task_id)


def _step(store: Store, task: Task, waits_for: list[Task], part_of: str, plans: _PlannedTasks) -> Step:
    """`plans` keeps each plan that has been read, since a tree's plan is large and all its tasks share it."""
    planned: dict[str, Any] = {}
    if source := store.parts.plan_key(task.id):
        plan_id, key = source
        if plan_id not in plans:
            plans[plan_id] = {one["key"]: one for one in json.loads(store.plans.get(plan_id).content)["tasks"]}
        planned = plans[plan_id].get(key, {})
    reason = planned.get("reason", "") if planned.get("assignee") == task.assignee else ""
    return Step(task, waits_for, reason, planned, part_of)


def _step_json(step: Step, root: Task) -> dict[str, Any]:
    facts = {name: getattr(step.task, name) for name in ("id", "title", "status", "assignee")}
    return facts | {"part_of": step.part_of or root.id, "needs": step.needs}
