"""Applies a stored plan to the board, in one transaction and only once. `undo` takes it back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from decomposer import graph
from decomposer.plan import Plan, PlanTask
from orchestrator import limits
from orchestrator.board.card import ask_questions, note_planned
from orchestrator.board.create import detach, hand_up, insert_subtask, remove_from_plan, subtask_of
from orchestrator.board.dependencies import settle
from orchestrator.board.editing import Edit, archive, assign, edit, unblock
from orchestrator.board.holds import end_passing_hold, hold
from orchestrator.board.outsiders import role_of_planner
from orchestrator.board.runs import UNCLAIMED
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.domain.plan import WRITTEN_BY_PERSON, PlanState, StoredPlan
from orchestrator.domain.problem import Conflict, Remedy, titled
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Author, Move, Role, Status, Task
from orchestrator.home import Home
from orchestrator.planning.subject import Subject, read_subject, unchanged
from orchestrator.store.store import Store

# Added to a root's comments, because a worker that Hermes starts gets no brief from Triago but reads those.
_JUDGING = (
    "Once they are done, this card's worker is to judge the whole: compare their results with the request, and do "
    "not redo their work. If the request is met, complete the card. Otherwise create a task for each gap. Then, "
    'if your brief has a part called "judge the whole", complete the card as that says. If it has none, link this '
    "card to wait for the new tasks, and block with the kind `dependency`."
)
# A card's texts, and what a person calls each.
_TEXTS = {"title": "title", "body": "description"}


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
    """Apply the plan, and return the ids of its subtasks in the plan's order. For a tree, those at the top."""
    plan = Plan.model_validate_json(stored.content)
    with store.transaction():
        state = PlanState.APPLIED if stored.verb == "replan" else PlanState.LIVE if plan.tasks else PlanState.ASKED
        store.plans.move(stored, state)
        subject = unchanged(store, stored.task_id, stored.verb, stored.basis)
        root = subject.task
        end_passing_hold(store, root.id, author)
        if state == PlanState.ASKED:
            ask_questions(store, root.id, plan.questions, by=author)
            return []
        check_sizes(plan)
        note_planned(store, root.id)
        _drop_cancelled(store, root)
        if stored.verb == "replan":
            return _replace_open_part(store, subject, stored, plan, author)
        store.planning.set_preview(root.id, False)
        store.plans.note_replaced(stored, root)
        if plan.fans_out:
            return _fan_out(store, subject, stored, plan, owners.for_root(root), author)
        _rewrite(store, root, stored, plan, author)
        return []


def start_unplanned(store: Store, task: Task, model: str, by: str) -> None:
    """Send a card on as it is. It gets a plan of one task, its own text, so that `undo` and `history` serve it too."""
    itself = PlanTask(key="card", title=task.title, body=task.body or "", assignee=task.assignee)
    rationale = "It was accepted as ready and small, and released."
    content = Plan(rationale=rationale, tasks=(itself,), owner=task.assignee, is_risk_assessed=True).model_dump_json()
    facts = {"basis": read_subject(store, task.id, "specify").basis, "content": content, "model": model, "author": by}
    stored = store.plans.propose(task.id, verb="specify", **facts, waits_because=None)
    store.plans.move(stored, PlanState.LIVE)
    store.plans.note_replaced(stored, task)
    note_planned(store, task.id)
    store.events.add(task.id, "specified", {"changed_fields": []})
    _add_plan_note(store, task.id, (), by, f"Started with no plan. {rationale}")
    _leave_triage(store, task)


def undo(store: Store, task_id: str, by: str, *, force: bool) -> Undone:
    """Take back a card's plan, and leave the card in triage, on hold. The caller must stop any running workers."""
    with store.transaction():
        card, levels = store.tasks.get(task_id), store.parts.tree(task_id)
        subtasks = levels[card.id]
        live = store.plans.live(card.id)
        if not (live or subtasks):
            drop = (
                [Remedy("reject", (card.id,), purpose="To drop its proposal")] if store.plans.proposal(card.id) else []
            )
            raise Conflict(card, " has no plan to undo.", *drop, code="no_plan")
        before = _before_plan(store, card) if live and live.replaced else None
        if not force:
            _check_loses_nothing(store, card, before)
        moved = store.tasks.move(card, Move.UNDO, completed_at=None, **UNCLAIMED)
        if card.current_run_id:
            store.runs.close(card.current_run_id, RunOutcome.RECLAIMED)
        cancelled = [
            gone for task in subtasks if not task.closed for gone in [task, *archive(store, task.id).cancelled]
        ]
        # A finished epic stays whole. The finished tasks of any other epic pass to the card.
        loose = list(subtasks)
        for task in loose:
            loose += [] if task.finished else levels.get(task.id, [])
        kept = [task for task in loose if task.finished]
        above = store.parts.root(card.id)
        for task in kept:
            if above:
                hand_up(store, task, above)
            else:
                detach(store, task)
        for task in reversed(loose):
            if not task.finished:
                remove_from_plan(store, moved, task)
        for task in kept:
            store.links.add(task.id, card.id)
        if before:
            moved = _restore(store, moved, before)
        store.plans.mark_undone(card.id)
        store.cards.update(card.id, is_plan_refused=True)
        store.events.add(
            card.id, "undone", {"revision": live and live.revision, "cancelled": [t.id for t in cancelled], "by": by}
        )
        hold(store, card.id, by)
        for waiter in store.links.dependants(card.id):
            settle(store, waiter)
        return Undone(moved, cancelled, kept)


def check_sizes(plan: Plan) -> None:
    for task in plan.tasks:
        limits.check_title(task.title)
        limits.check_text("planned body", task.body)


def save_original_text(store: Store, task: Task, planned_on: str) -> None:
    """Save a task's text before it is replaced, unless a plan for the card `planned_on` wrote that text."""
    applied = store.plans.of(planned_on, PlanState.LIVE, PlanState.RETIRED, PlanState.APPLIED, PlanState.UNDONE)
    if not any(_wrote(plan, task) for plan in applied):
        store.plans.keep_revision(task, store.authors.of(task).least_trusted)


def _wrote(plan: StoredPlan, task: Task) -> bool:
    """A plan that left a card's text as it found it did not write that text."""

    def has_text(entry: dict[str, Any]) -> bool:
        return (entry.get("title"), entry.get("body")) == (task.title, task.body)

    return any(map(has_text, json.loads(plan.content)["tasks"])) and not has_text(json.loads(plan.replaced or "{}"))


def _drop_cancelled(store: Store, root: Task) -> None:
    """Take the tasks that were archived unfinished out of a plan."""
    tasks = store.parts.descendants(root.id)
    cancelled = {task.id: task for task in tasks if task.closed and not task.finished}
    for task in tasks:
        above = store.parts.ancestors(task.id) if cancelled and task.finished else []
        if above and above[0].id in cancelled:
            hand_up(store, task, next(epic for epic in above if epic.id not in cancelled))
    for task in cancelled.values():
        remove_from_plan(store, root, task)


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
    writer = _writer(store, root, stored)
    store.authors.put(root.id, **{part: writer for part in ("title", "body") if part in changed})
    store.events.add(root.id, "specified", {"changed_fields": changed})
    _add_plan_note(store, root.id, plan.notes, author, f"Specified by {stored.model}. The original words are kept.")
    _leave_triage(store, root, **text)


def _writer(store: Store, root: Task, stored: StoredPlan) -> Author:
    """A plan that a person has edited keeps the mark too, since most of its words are still the model's."""
    role = role_of_planner(store, root)
    if stored.model != WRITTEN_BY_PERSON:
        return Author(stored.model, role)
    return Author(stored.author, role if role.is_marked else Role.PERSON)


def _leave_triage(store: Store, root: Task, **changes: Any) -> None:
    """A subtask that is split before it starts was never in triage."""
    if root.status == Status.TRIAGE:
        settle(store, store.tasks.move(root, Move.PLAN, **changes))
    else:
        settle(store, store.tasks.update(root, **changes))


def _fan_out(
    store: Store, subject: Subject, stored: StoredPlan, plan: Plan, root_assignee: str, author: str
) -> list[str]:
    """Apply a plan of several tasks: create them as subtasks, and make the card wait for them."""
    root, subtasks = subject.task, _build(store, subject, stored, plan, author)
    ids = [subtasks[task.key].id for task in plan.tasks if not task.part_of]
    _leave_triage(store, root, assignee=root_assignee)
    _note_split(store, store.tasks.get(root.id), ids, stored, author, *plan.notes)
    for subtask in subtasks.values():
        settle(store, subtask)
    return ids


def _replace_open_part(store: Store, subject: Subject, stored: StoredPlan, plan: Plan, author: str) -> list[str]:
    """Apply a replan: amend, cancel and add subtasks. Those that are running or finished stay as they are."""
    root, own = subject.task, {task.id for task in subject.subtasks.values()}
    planned = {task.key: task for task in plan.tasks}
    for task in subject.open_tasks.values():
        for other in store.links.prerequisites(task.id):
            if other.id in own:
                store.links.remove(other.id, task.id)
    subtasks = _build(store, subject, stored, plan, author)
    cancelled = [subtasks.pop(key) for key in subject.open_tasks if key not in planned]
    # Tasks come after their epics, so this takes them out first.
    for task in reversed(cancelled):
        archive(store, task.id)
    for task in reversed(cancelled):
        remove_from_plan(store, root, task)
    added = [task.id for key, task in subtasks.items() if key not in subject.subtasks]
    store.events.add(root.id, "replanned", {"added": added, "cancelled": [task.id for task in cancelled]})
    _add_plan_note(store, root.id, plan.notes, author, f"Replanned by {stored.model}. {plan.rationale}".strip())
    for epic in [root, *(subtasks[key] for key in graph.children(plan.tasks) if key and key not in planned)]:
        if epic.status == Status.BLOCKED:
            unblock(store, epic.id)
        elif epic.status == Status.TRIAGE:
            store.tasks.move(epic, Move.PLAN)
    for task in [*subtasks.values(), root]:
        settle(store, store.tasks.get(task.id))
    return [subtasks[key].id for key in planned]


def _build(store: Store, subject: Subject, stored: StoredPlan, plan: Plan, author: str) -> dict[str, Task]:
    """Put each of the plan's tasks under its epic or the root, and link it. Returns every subtask by its key."""
    tasks, writer = {"": subject.task} | subject.subtasks, _writer(store, subject.task, stored)
    own = {task.id for task in subject.subtasks.values()}
    was_part_of = {task.key: task.part_of for task in subject.subtask_states}
    for task in plan.tasks:
        if was_part_of.get(task.key, task.part_of) != task.part_of:
            store.links.remove(tasks[task.key].id, tasks[was_part_of[task.key]].id)
    # What each epic waits for outside the plan.
    outside: dict[str, list[str]] = {}
    for task in graph.in_tree_order(plan.tasks):
        epic = tasks[task.part_of]
        if task.part_of not in outside:
            outside[task.part_of] = [other.id for other in store.links.prerequisites(epic.id) if other.id not in own]
        if (existing := tasks.get(task.key)) is None:
            tasks[task.key] = subtask_of(store, epic, task.title, task.body, task.assignee, author)
            insert_subtask(store, epic, tasks[task.key], writer, outside[task.part_of], stored.id, task.key)
            continue
        _amend(store, subject.task, existing, task, writer)
        tasks[task.key] = store.tasks.get(existing.id)
        store.links.add(existing.id, epic.id)
        if was_part_of[task.key] != task.part_of:
            store.parts.add(existing.id, epic.id)
            for prerequisite_id in outside[task.part_of]:
                store.links.add(prerequisite_id, existing.id)
        store.parts.rekey(existing.id, stored.id, task.key)
    del tasks[""]
    needs = graph.inherited_needs([*subject.fixed, *plan.tasks])
    for task in plan.tasks:
        for need in needs[task.key]:
            store.links.add(tasks[need].id, waiter_id := tasks[task.key].id)
            store.events.add(waiter_id, "linked", {"parent": tasks[need].id, "child": waiter_id})
    for key, parts in graph.children(plan.tasks).items():
        if key and key not in was_part_of.values():
            _note_split(store, tasks[key], [tasks[one.key].id for one in parts], stored, author)
    return tasks


def _note_split(store: Store, root: Task, ids: list[str], stored: StoredPlan, author: str, *notes: str) -> None:
    store.events.add(root.id, "decomposed", {"child_ids": ids, "root_assignee": root.assignee})
    _add_plan_note(store, root.id, notes, author, f"Decomposed by {stored.model} into {len(ids)} subtasks. {_JUDGING}")


def _amend(store: Store, root: Task, task: Task, planned: PlanTask, writer: Author) -> None:
    """Update an open subtask to match the replan, and unblock it. It keeps its id, comments and runs."""
    if (task.title, task.body) != (planned.title, planned.body):
        save_original_text(store, task, root.id)
        edit(store, task.id, Edit(planned.title, planned.body), writer)
    assign(store, task.id, planned.assignee)
    if task.status == Status.BLOCKED:
        unblock(store, task.id)


def _add_plan_note(store: Store, task_id: str, notes: Sequence[str], author: str, line: str) -> None:
    store.comments.note(task_id, "\n".join([line, *notes]), author)


def _check_loses_nothing(store: Store, card: Task, before: dict[str, Any] | None) -> None:
    """Refuses an undo that would stop work, or replace words that were written after the plan."""
    family = [card, *store.parts.descendants(card.id)]
    started = [task for task in family if task.started_at or task.finished or task.status == Status.RUNNING]
    # What a plan wrote can go back unannounced, since that is what an undo is for.
    plans = store.plans.of(card.id, PlanState.LIVE, PlanState.RETIRED)
    known = [before, *(task for plan in plans for task in json.loads(plan.content)["tasks"])] if before else []
    edited = [
        word for name, word in _TEXTS.items() if known and getattr(card, name) not in [one[name] for one in known]
    ]
    replaced = f"Undo would replace a later edit of the {' and the '.join(edited)} of ", card, "."
    if started:
        listed = [piece for task in started for piece in (", ", titled(task), f" ({task.status})")][1:]
        force_it = Remedy("undo", (card.id,), "--force", "To stop what runs, and keep what is finished")
        also = (" ", *replaced) if edited else ()
        raise Conflict("Work has started on ", *listed, ".", *also, force_it, code="work_has_started")
    if edited:
        force_it = Remedy("undo", (card.id,), "--force", "To go on, with the edit kept in the card's history")
        raise Conflict(*replaced, force_it, code="edited_since")


def _before_plan(store: Store, card: Task) -> dict[str, Any]:
    """The text and the assignee that the card had before its plan. What the plan did not write stays as it is now.

    If an earlier plan had written that text, the card goes back further, to what a person wrote.
    """
    live, *earlier = reversed(store.plans.of(card.id, PlanState.LIVE, PlanState.RETIRED))
    before: dict[str, Any] = json.loads(live.replaced or "{}")
    spec, *others = json.loads(live.content)["tasks"]
    before |= {name: getattr(card, name) for name in _TEXTS if others or spec[name] == (before[name] or "")}
    if not others and card.assignee != spec["assignee"]:
        before["assignee"] = card.assignee
    for plan in earlier:
        written = [(task["title"], task["body"]) for task in json.loads(plan.content)["tasks"]]
        if plan.replaced and written == [(before["title"], before["body"])]:
            # An assignee that a person has chosen since then stays.
            is_chosen = before["assignee"] != json.loads(plan.content)["tasks"][0]["assignee"]
            before = json.loads(plan.replaced) | ({"assignee": before["assignee"]} if is_chosen else {})
    return before


def _restore(store: Store, card: Task, before: dict[str, Any]) -> Task:
    if (before["title"], before["body"]) != (card.title, card.body):
        save_original_text(store, card, card.id)
        for wording in store.plans.revisions(card.id):
            if (wording.title, wording.body) == (before["title"], before["body"]):
                store.authors.put(card.id, title=wording.author, body=wording.author)
    return store.tasks.update(card, **before)
