"""Commits a stored plan to the board: whole, once, and only onto the text that it was made from."""

from dataclasses import dataclass

from decomposer.graph import stages
from decomposer.plan import Plan
from orchestrator import limits
from orchestrator.board.holds import hold
from orchestrator.board.readiness import settle
from orchestrator.board.subtasks import insert_subtask, subtask_of
from orchestrator.domain import StoredPlan, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move
from orchestrator.triage.backoff import await_answer
from orchestrator.triage.card import cancelled_subtasks, unchanged


@dataclass(frozen=True)
class Owners:
    """Who takes the work that a plan leaves unassigned."""

    orchestrator: str | None
    default_assignee: str | None
    active: str
    # Whether a new graph is held until a person releases it.
    hold_graphs: bool = False

    def for_root(self, root: Task) -> str:
        return self.orchestrator or root.assignee or self.active

    def for_unknown_assignee(self, root: Task) -> str:
        return self.default_assignee or root.assignee or self.active


def apply(store: Store, stored: StoredPlan, owners: Owners, author: str) -> list[str]:
    """Return the ids of the new subtasks, in the plan's order."""
    plan = Plan.model_validate_json(stored.content)
    with store.transaction():
        previous = store.plans.in_state(stored.task_id, "live")
        if not store.plans.settle(stored, "live" if plan.tasks else "asked"):
            raise Conflict("the plan was already applied or replaced")
        root = unchanged(store, stored.task_id, stored.basis)
        if not plan.tasks:
            _ask(store, root, plan, author)
            return []
        for task in plan.tasks:
            limits.check_title(task.title)
            limits.check_text("planned body", task.body)
        store.setbacks.clear(root.id)
        for cancelled in cancelled_subtasks(store, root.id):
            if store.links.remove(cancelled, root.id):
                store.events.add(root.id, "unlinked", {"parent": cancelled, "child": root.id})
        if plan.fans_out:
            if owners.hold_graphs:
                hold(store, root.id, author)
            return _fan_out(store, root, stored, plan, owners.for_root(root), author)
        if not _is_wording_of(previous, root):
            store.plans.keep_revision(root, stored.id)
        _rewrite(store, root, stored, plan, author)
        return []


def _is_wording_of(stored: StoredPlan | None, task: Task) -> bool:
    planned = Plan.model_validate_json(stored.content).tasks if stored else ()
    return any((task.title, task.body) == (other.title, other.body) for other in planned)


def _ask(store: Store, root: Task, plan: Plan, author: str) -> None:
    # Not a note: the next plan has to see the questions beside their answers.
    questions = "\n".join(f"- {question}" for question in plan.questions)
    store.comments.add(root.id, "planner", f"Questions before this can be planned:\n{questions}")
    store.events.add(root.id, "questions_asked", {"questions": plan.questions, "by": author})
    await_answer(store, root.id)


def _rewrite(store: Store, root: Task, stored: StoredPlan, plan: Plan, author: str) -> None:
    (spec,) = plan.tasks
    text = {"title": spec.title, "body": spec.body, "assignee": root.assignee or spec.assignee}
    changed = [name for name, value in text.items() if value != getattr(root, name)]
    store.events.add(root.id, "specified", {"changed_fields": changed})
    audit = f"Specified by {stored.model}. The original words: `triago show {root.id} --original`"
    store.comments.add(root.id, author, "\n".join([audit, *plan.notes]), is_note=True)
    settle(store, store.tasks.move(root, Move.PLAN, **text))


def _fan_out(store: Store, root: Task, stored: StoredPlan, plan: Plan, root_assignee: str, author: str) -> list[str]:
    inherited = [prerequisite.id for prerequisite in store.links.prerequisites(root.id)]
    subtasks = {}
    for planned in plan.tasks:
        subtask = subtasks[planned.key] = subtask_of(store, root, planned.title, planned.body, planned.assignee, author)
        insert_subtask(store, root, subtask, inherited, plan_id=stored.id, plan_key=planned.key)
    for planned in plan.tasks:
        waiter = subtasks[planned.key]
        for need in planned.needs:
            store.links.add(subtasks[need].id, waiter.id)
            store.events.add(waiter.id, "linked", {"parent": subtasks[need].id, "child": waiter.id})
    ids = [subtask.id for subtask in subtasks.values()]
    store.tasks.move(root, Move.PLAN, assignee=root_assignee)
    store.events.add(root.id, "decomposed", {"child_ids": ids, "root_assignee": root_assignee})
    audit = f"Decomposed by {stored.model} into {', '.join(ids)}."
    store.comments.add(root.id, author, "\n".join([audit, *plan.notes]), is_note=True)
    for key in stages({planned.key: planned.needs for planned in plan.tasks})[0]:
        settle(store, subtasks[key])
    return ids
