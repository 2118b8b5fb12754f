"""Applies a stored plan to the board, in one transaction and only once. `undo` takes it back."""

import json
from dataclasses import dataclass

from decomposer.plan import Plan, PlanTask
from orchestrator import limits
from orchestrator.board.card import cancelled_subtasks
from orchestrator.board.create import insert_subtask, remove_from_plan, subtask_of
from orchestrator.board.dependencies import settle
from orchestrator.board.editing import Edit, assign, edit
from orchestrator.board.holds import hold
from orchestrator.board.lifecycle import archive, unblock
from orchestrator.board.runs import UNCLAIMED
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.domain import Move, Status, StoredPlan, Task
from orchestrator.errors import Conflict
from orchestrator.home import Home
from orchestrator.store.store import Store
from orchestrator.triage.backoff import await_answer
from orchestrator.triage.subject import Subject, unchanged

# Added to a root's comments, because a worker that Hermes starts gets no brief from Triago but reads those.
_JUDGING = (
    "Once they are done, this card's worker is to judge the whole: compare their results with the request, and do "
    "not redo their work. If the request is met, complete the card. Otherwise create a task for each gap. Then, "
    'if your brief has a part called "judge the whole", complete the card as that says. If it has none, link this '
    "card to wait for the new tasks, and block with the kind `dependency`."
)


@dataclass(frozen=True)
class Owners:
    """Who takes the work that a plan leaves unassigned."""

    orchestrator: str | None
    default_assignee: str | None
    active: str

    @classmethod
    def of(cls, home: Home, settings: KanbanSettings) -> "Owners":
        find = team(home).find
        return cls(find(settings.orchestrator_profile), find(settings.default_assignee), home.active_profile)

    def for_root(self, root: Task) -> str:
        return self.orchestrator or root.assignee or self.active

    def for_unknown_assignee(self, root: Task) -> str:
        return self.default_assignee or root.assignee or self.active


@dataclass(frozen=True)
class Undone:
    card: Task
    cancelled: list[Task]
    # Finished subtasks. They stay as prerequisites of the card, so the model sees them when it plans again.
    kept: list[Task]


def apply(store: Store, stored: StoredPlan, owners: Owners, author: str) -> list[str]:
    """Apply the plan, and return the ids of its subtasks in the plan's order."""
    plan = Plan.model_validate_json(stored.content)
    with store.transaction():
        state = "applied" if stored.verb == "replan" else "live" if plan.tasks else "asked"
        if not store.plans.settle(stored, state):
            raise Conflict("the plan was already applied or replaced")
        subject = unchanged(store, stored.task_id, stored.verb, stored.basis)
        root = subject.task
        if state == "asked":
            _ask(store, root, plan, author)
            return []
        check_sizes(plan)
        store.retry_states.clear(root.id)
        for cancelled in cancelled_subtasks(store, root.id):
            remove_from_plan(store, root, store.tasks.get(cancelled))
        if stored.verb == "replan":
            return _replace_open_part(store, subject, stored, plan, author)
        store.plans.note_replaced(stored, root)
        if plan.fans_out:
            return _fan_out(store, root, stored, plan, owners.for_root(root), author)
        _rewrite(store, root, stored, plan, author)
        return []


def undo(store: Store, task_id: str, by: str, *, force: bool) -> Undone:
    """Take back a card's plan, and leave the card in triage, on hold. The caller must stop any running workers."""
    with store.transaction():
        card, subtasks = store.tasks.get(task_id), store.parts.subtasks(task_id)
        live = store.plans.in_state(card.id, "live")
        if not (live or subtasks):
            waits = store.plans.in_state(card.id, "waiting")
            raise Conflict(
                f"{card.id} has no plan to undo.{f' To drop its proposal: triago reject {card.id}' if waits else ''}"
            )
        started = [
            task
            for task in [card, *store.parts.descendants(card.id)]
            if task.started_at or task.finished or task.status == Status.RUNNING
        ]
        if started and not force:
            listed = ", ".join(f"{task.title} ({task.id}, {task.status})" for task in started)
            raise Conflict(
                f"Work has started on {listed}. With --force, what runs is stopped, and what is finished is kept."
            )
        moved = store.tasks.move(card, Move.UNDO, completed_at=None, **UNCLAIMED)
        if card.current_run_id:
            store.runs.close(card.current_run_id, "reclaimed")
        cancelled = [
            gone for task in subtasks if not task.closed for gone in [task, *archive(store, task.id).cancelled]
        ]
        for task in subtasks:
            if task.finished:
                store.parts.detach(task.id)
            else:
                remove_from_plan(store, moved, task)
        if live and live.replaced:
            moved = _restore(
                store, moved, json.loads(live.replaced), was_rewritten=len(json.loads(live.content)["tasks"]) == 1
            )
        store.plans.mark_undone(card.id)
        store.events.add(
            card.id, "undone", {"revision": live and live.revision, "cancelled": [t.id for t in cancelled], "by": by}
        )
        hold(store, card.id, by)
        for waiter in store.links.dependants(card.id):
            settle(store, waiter)
        return Undone(moved, cancelled, [task for task in subtasks if task.finished])


def check_sizes(plan: Plan) -> None:
    for task in plan.tasks:
        limits.check_title(task.title)
        limits.check_text("planned body", task.body)


def save_original_text(store: Store, task: Task, planned_on: str) -> None:
    """Save a task's text before it is replaced, unless a plan for the card `planned_on` wrote that text."""
    applied = [one for one in store.plans.of(planned_on) if one.state in ("live", "retired", "applied", "undone")]
    written = {(planned["title"], planned["body"]) for one in applied for planned in json.loads(one.content)["tasks"]}
    if (task.title, task.body) not in written:
        store.plans.keep_revision(task)


def _ask(store: Store, root: Task, plan: Plan, author: str) -> None:
    # This is an ordinary comment and not a note, so that the model later sees the questions beside their answers.
    questions = "\n".join(f"- {question}" for question in plan.questions)
    store.comments.add(root.id, "planner", f"Questions before this can be planned:\n{questions}")
    store.events.add(root.id, "questions_asked", {"questions": plan.questions, "by": author})
    await_answer(store, root.id)


def _rewrite(store: Store, root: Task, stored: StoredPlan, plan: Plan, author: str) -> None:
    """Apply a plan of one task: the card itself gets the new title, body and assignee."""
    (spec,) = plan.tasks
    save_original_text(store, root, root.id)
    # If the card was reassigned after the plan was made, that assignment wins.
    text = {
        "title": spec.title,
        "body": spec.body,
        "assignee": spec.assignee if root.assignee == plan.owner else root.assignee,
    }
    changed = [name for name, value in text.items() if value != getattr(root, name)]
    store.events.add(root.id, "specified", {"changed_fields": changed})
    _add_plan_note(
        store,
        root,
        plan,
        author,
        f"Specified by {stored.model}. The original words: `triago show {root.id} --original`",
    )
    settle(store, store.tasks.move(root, Move.PLAN, **text))


def _fan_out(store: Store, root: Task, stored: StoredPlan, plan: Plan, root_assignee: str, author: str) -> list[str]:
    """Apply a plan of several tasks: create them as subtasks, and make the card wait for them."""
    inherited = [prerequisite.id for prerequisite in store.links.prerequisites(root.id)]
    subtasks = {task.key: _add(store, root, stored, task, inherited, author) for task in plan.tasks}
    ids = [subtask.id for subtask in subtasks.values()]
    _link_subtasks(store, plan, subtasks)
    store.tasks.move(root, Move.PLAN, assignee=root_assignee)
    store.events.add(root.id, "decomposed", {"child_ids": ids, "root_assignee": root_assignee})
    _add_plan_note(store, root, plan, author, f"Decomposed by {stored.model} into {', '.join(ids)}. {_JUDGING}")
    for subtask in subtasks.values():
        settle(store, subtask)
    return ids


def _replace_open_part(store: Store, subject: Subject, stored: StoredPlan, plan: Plan, author: str) -> list[str]:
    """Apply a replan: amend, cancel and add subtasks. Those that are running or finished stay as they are."""
    root, subtasks = subject.task, dict(subject.subtasks)
    own = {task.id for task in subtasks.values()}
    inherited = [other.id for other in store.links.prerequisites(root.id) if other.id not in own]
    planned = {task.key: task for task in plan.tasks}
    cancelled = []
    for key in [task.key for task in subject.subtask_states if not task.is_fixed]:
        task = subtasks[key]
        for other in store.links.prerequisites(task.id):
            if other.id in own:
                store.links.remove(other.id, task.id)
        if key in planned:
            _amend(store, root, task, planned[key])
            store.parts.rekey(task.id, stored.id, key)
        else:
            archive(store, task.id)
            cancelled.append(subtasks.pop(key))
    for task in cancelled:
        remove_from_plan(store, root, task)
    added = {
        key: _add(store, root, stored, task, inherited, author) for key, task in planned.items() if key not in subtasks
    }
    subtasks |= added
    _link_subtasks(store, plan, subtasks)
    changes = {"added": [task.id for task in added.values()], "cancelled": [task.id for task in cancelled]}
    store.events.add(root.id, "replanned", changes)
    _add_plan_note(store, root, plan, author, f"Replanned by {stored.model}. {plan.rationale}".strip())
    if root.status == Status.BLOCKED:
        unblock(store, root.id)
    elif root.status == Status.TRIAGE:
        store.tasks.move(root, Move.PLAN)
    for task in [*subtasks.values(), root]:
        settle(store, store.tasks.get(task.id))
    return [subtasks[key].id for key in planned]


def _amend(store: Store, root: Task, task: Task, planned: PlanTask) -> None:
    """Update an open subtask to match the replan, and unblock it. It keeps its id, comments and runs."""
    if (task.title, task.body) != (planned.title, planned.body):
        save_original_text(store, task, root.id)
        edit(store, task.id, Edit(planned.title, planned.body))
    assign(store, task.id, planned.assignee)
    if task.status == Status.BLOCKED:
        unblock(store, task.id)


def _add(store: Store, root: Task, stored: StoredPlan, task: PlanTask, waits_for: list[str], author: str) -> Task:
    subtask = subtask_of(store, root, task.title, task.body, task.assignee, author)
    insert_subtask(store, root, subtask, waits_for, plan_id=stored.id, plan_key=task.key)
    return subtask


def _link_subtasks(store: Store, plan: Plan, subtasks: dict[str, Task]) -> None:
    for task in plan.tasks:
        waiter = subtasks[task.key]
        for need in task.needs:
            store.links.add(subtasks[need].id, waiter.id)
            store.events.add(waiter.id, "linked", {"parent": subtasks[need].id, "child": waiter.id})


def _add_plan_note(store: Store, root: Task, plan: Plan, author: str, line: str) -> None:
    store.comments.add(root.id, author, "\n".join([line, *plan.notes]), is_note=True)


def _restore(store: Store, card: Task, before: dict[str, str | None], *, was_rewritten: bool) -> Task:
    """Give the card back the assignee that it had before its plan, and also its text if the plan rewrote that."""
    if not was_rewritten:
        return store.tasks.update(card, assignee=before["assignee"])
    save_original_text(store, card, card.id)
    return store.tasks.update(card, **before)
