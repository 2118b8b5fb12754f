"""Proposals: which plans must wait for approval, and how a person approves, rejects or replaces one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from decomposer import graph
from decomposer.coverage import is_coverage_note, with_coverage
from decomposer.decompose import replan_schema, unsplit
from decomposer.plan import Plan, as_document, difference
from decomposer.routing import assigned, shortfalls, with_edits_credited
from decomposer.schema import Offer, draft_schema, overlap_notes, profile_name
from orchestrator.board.card import CardChanged, how_to_go_on, how_to_keep, note_planned, valid_lease
from orchestrator.board.holds import hold, release
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.domain.plan import WRITTEN_BY_PERSON, PlanState, StoredPlan
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy
from orchestrator.domain.task import Status
from orchestrator.domain.titles import titled_idea
from orchestrator.home import Home
from orchestrator.planning import attempts
from orchestrator.planning.apply import Owners, apply, check_sizes
from orchestrator.planning.attempts import Outcome, applied_outcome
from orchestrator.planning.documents import document_of, finished_before
from orchestrator.planning.subject import Subject, read_subject
from orchestrator.search.cards import duplicate_notes
from orchestrator.store.store import Store
from profiles.profile import Profile
from prompts.model import faults_in
from specifier.document import Document

_UNSPLIT = "is large, and was not split. Until it starts, it can be decomposed by itself."


def reason_to_wait(plan: Plan, settings: KanbanSettings, *, unvetted: str = "") -> str | None:
    """Why a plan needs approval, or None. `unvetted` is the caller's reason to distrust an automatic plan, if any."""
    if settings.approval != "risky":
        return "every plan needs approval here" if settings.approval == "always" else None
    risky = [
        f"'{task.title}' {task.risk.replace('irreversible', 'is irreversible').replace('_', ' ')}"
        for task in plan.tasks
        if task.risk
    ]
    if risky:
        return f"a step cannot be taken back: {'; '.join(risky)}"
    # A replan that only adds to an epic that is under way is no tree itself.
    is_tree = any(graph.ancestors(plan.tasks).values())
    return f"it is a tree of {len(plan.tasks)} tasks" if is_tree else unvetted or None


def with_gaps(store: Store, plan: Plan, subject: Subject, document: Document) -> Plan:
    """The plan with notes on what it leaves undone: epics that were not split, and requirements that have no task."""
    for task in unsplit(plan) if plan.fans_out else ():
        plan = plan.noting(f"'{task.title}' {_UNSPLIT}")
    if document == Document() or not (plan.tasks or subject.fixed):
        return plan
    return with_coverage(plan, document, subject.fixed, finished_before(store, subject.task))


def store_plan(
    store: Store, subject: Subject, plan: Plan, *, verb: str, model: str, author: str, waits_because: str | None
) -> StoredPlan:
    """Store a plan, as a proposal if `waits_because` is given. Call inside a transaction."""
    if len(plan.tasks) == 1 and verb != "replan" and model != WRITTEN_BY_PERSON:
        # A model may give the whole idea back as the card's title.
        title, body = titled_idea((only := plan.tasks[0]).title, only.body)
        plan = plan.model_copy(update={"tasks": (only.model_copy(update={"title": title, "body": body}),)})
    derived = {
        "owner": subject.task.assignee,
        "notes": tuple(dict.fromkeys([*plan.notes, *overlap_notes(plan.tasks)])),
        "side_effects": tuple(side_effects(store, subject, plan)),
        "fixed_titles": {task.key: task.title for task in subject.fixed},
    }
    content = plan.model_copy(update=derived).model_dump_json()
    task_id = subject.task.id
    stored = store.plans.propose(
        task_id,
        verb=verb,
        basis=subject.basis,
        content=content,
        model=model,
        author=author,
        waits_because=waits_because,
    )
    if plan.tasks or verb == "replan":
        store.editions.note_planned(task_id)
    if waits_because:
        note_planned(store, task_id)
        store.events.add(
            task_id, "proposed", {"revision": stored.revision, "verb": verb, "because": waits_because, "by": author}
        )
    return stored


def side_effects(store: Store, subject: Subject, plan: Plan) -> list[str]:
    """Notes on what approving a replan would cancel or unblock, which its list of tasks does not show."""
    kept = {task.key for task in plan.tasks}
    epics = {key: subject.subtasks[key] for key in graph.children(plan.tasks) if key in subject.subtasks}
    notes = []
    for key, task in [*(subject.open_tasks | epics).items(), ("", subject.task)] if subject.subtask_states else ():
        if key in subject.open_tasks and key not in kept:
            check = store.checks.of(task.id)
            notes.append(f"Approving cancels '{task.title}'" + (f", and with it its check: {check}" if check else "."))
        elif task.status == Status.BLOCKED:
            reason = next((run.summary or run.error for run in reversed(store.runs.of(task.id))), None)
            notes.append(f"Approving unblocks '{task.title}', which is blocked: {reason or 'no reason was given'}")
    return notes


def waiting(store: Store, task_id: str, revision: int | None = None) -> StoredPlan:
    """The card's proposal. Raises Conflict if there is none, or if `revision` is given and is not its number."""
    task = store.tasks.get(task_id)
    if (stored := store.plans.proposal(task.id)) is None:
        if (partial := store.plans.partial(task.id)) and not valid_lease(store, task.id):
            raise Conflict(task, " has no proposal yet: ", how_to_go_on(store, partial), code="no_proposal")
        history = Remedy("history", (task.id,), purpose="To see its plans")
        raise Conflict(task, " has no proposal that waits for approval.", history, code="no_proposal")
    if revision not in (None, stored.revision):
        now = f" is now revision {stored.revision}, not {revision}. Read it first."
        raise Conflict("The proposal on ", task, now, code="other_revision")
    return stored


def changes(store: Store, stored: StoredPlan) -> list[str] | None:
    """How a proposal differs from the proposal that it replaced, or how a replan differs from the board."""
    new = Plan.model_validate_json(stored.content).tasks
    if stored.verb == "replan":
        subject = read_subject(store, stored.task_id, "replan")
        return difference(
            [task.as_planned for task in subject.subtask_states], [*subject.fixed, *new], by_key_only=True
        )
    before = [one for one in store.plans.of(stored.task_id) if one.id < stored.id]
    if before and before[-1].state == PlanState.SUPERSEDED:
        return difference(Plan.model_validate_json(before[-1].content).tasks, new)
    return None


def approve(home: Home, store: Store, settings: KanbanSettings, task_id: str, by: str, revision: int | None) -> Outcome:
    """Apply exactly the stored plan, with no model call. Approving a first plan also releases the card's hold."""
    with store.transaction():
        stored = waiting(store, task_id, revision)
        if valid_lease(store, task_id):
            raise Conflict("A new version of the plan for ", store.tasks.get(task_id), " is being made. Wait for it.")
        try:
            ids = apply(store, stored, Owners.of(home, settings), by)
        except CardChanged:
            again = Remedy(stored.verb, (task_id,), "" if stored.verb == "replan" else "--preview", "To ask again")
            changed = store.tasks.get(task_id), " has changed since this was proposed."
            raise CardChanged(*changed, how_to_keep(stored), again) from None
        store.events.add(task_id, "approved", {"revision": stored.revision, "by": by})
        if stored.verb != "replan":
            release(store, task_id, by)
        outcome = applied_outcome(stored, ids)
        assignees = {task.assignee for task in Plan.model_validate_json(stored.content).tasks}
        gone = [
            f"There is no profile '{name}', so its tasks will not start."
            for name in assignees
            if name and not team(home).find(name)
        ]
        return replace(outcome, notes=[*outcome.notes, *gone])


def reject(store: Store, task_id: str, by: str, revision: int | None = None) -> StoredPlan:
    """Drop the proposal, or an unfinished tree. A card in triage is held, or automation would pay to plan it again."""
    with store.transaction():
        is_only_partial = not (revision or store.plans.proposal(task_id))
        stored = (is_only_partial and store.plans.partial(task_id)) or waiting(store, task_id, revision)
        if stored.state != PlanState.PARTIAL:
            store.plans.move(stored, PlanState.REJECTED)
        store.plans.drop_partial(task_id)
        store.cards.update(task_id, is_plan_refused=True)
        store.events.add(task_id, "rejected", {"revision": stored.revision, "by": by})
        if stored.verb != "replan" and store.tasks.get(task_id).status == Status.TRIAGE:
            hold(store, task_id, by)
        return stored


def propose_own(
    home: Home,
    store: Store,
    settings: KanbanSettings,
    task_id: str,
    document: Any,
    by: str,
    revision: int | None = None,
    restored: StoredPlan | None = None,
    because: str = "you wrote it",
) -> StoredPlan:
    """Store a plan that a person wrote, edited or `restored`. It must pass the same checks as a model's plan."""
    with store.transaction():
        earlier = waiting(store, task_id, revision) if revision else store.plans.proposal(task_id)
        earlier = restored if restored and restored.state == PlanState.PARTIAL else earlier
        has_graph = bool(store.parts.open_subtasks(task_id))
        verb = earlier.verb if earlier else "replan" if has_graph else "decompose"
        subject = read_subject(store, task_id, verb)
        asked, fallback = document_of(store, subject.task), Owners.of(home, settings).for_unknown_assignee(subject.task)
        offer = Offer(team(home).names(), settings.max_plan_tasks, has_tree=True, requirements=asked.requirements)
        plan = _checked(document, subject, offer, fallback, is_replan=verb == "replan", is_edit=earlier is not None)
        if source := restored or earlier:
            plan = _as_edit_of(store, subject, team(home).all(), Plan.model_validate_json(source.content), plan)
        elif has_graph and (live := store.plans.live(task_id)):
            plan = plan.model_copy(update={"set_aside": _set_aside(Plan.model_validate_json(live.content), plan)})
        plan = with_gaps(store, plan, subject, asked)
        is_risky = any(task.risk for task in plan.tasks)
        why = (is_risky and reason_to_wait(plan, settings)) or because
        # Take the lease from any automatic call under way, so that its result cannot replace this plan.
        attempts.take(store, task_id, 0, automatic=False, overriding=True).release()
        verb = "decompose" if verb == "specify" and plan.fans_out else verb
        model = restored.model if restored else WRITTEN_BY_PERSON
        return store_plan(store, subject, plan, verb=verb, model=model, author=by, waits_because=why)


def _as_edit_of(store: Store, subject: Subject, roster: Sequence[Profile], old: Plan, new: Plan) -> Plan:
    """The new plan, with what the old one holds besides its tasks."""
    # An epic with no tasks is one that is still to be planned, so the next revision would fill an emptied one again.
    emptied = graph.children(old.tasks).keys() - graph.children(new.tasks).keys()
    tasks = tuple(task.model_copy(update={"epic": False}) if task.key in emptied else task for task in new.tasks)
    kept = {"feedback": old.feedback, "depth": old.depth, "set_aside": _set_aside(old, new)}
    new = new.model_copy(update=kept | {"tasks": with_edits_credited(old.tasks, tasks)})
    return new.model_copy(update={"notes": (*new.notes, *_notes_after_edit(store, subject, roster, old, new))})


def _set_aside(old: Plan, new: Plan) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old.set_aside, *new.set_aside]))


def _notes_after_edit(
    store: Store, subject: Subject, roster: Sequence[Profile], old: Plan, new: Plan
) -> tuple[str, ...]:
    """Notes that follow from the tasks are worked out again. The others stay, unless the edit has answered them."""
    document = document_of(store, subject.task)
    card = replace(subject.card, requirements=document.requirements)

    def derived(plan: Plan) -> list[str]:
        return [
            *(() if subject.subtask_states else shortfalls(card, plan.tasks, roster)),
            *duplicate_notes(store, subject.task, [task.title for task in plan.tasks]),
            *with_gaps(store, plan.model_copy(update={"notes": ()}), subject, document).notes,
            *overlap_notes(plan.tasks),
        ]

    # A plan that an earlier release stored has its side effects among its notes.
    outdated, edited = {*derived(old), *side_effects(store, subject, old)}, {task.key: task for task in new.tasks}
    # The old notes on requirements may be about a document that has changed since.
    notes = [note for note in old.notes if note not in outdated and not is_coverage_note(note)]
    for task in old.tasks:
        if (now := edited.get(task.key)) and now.assignee == task.assignee:
            notes = [note.replace(f"'{task.title}'", f"'{now.title}'") for note in notes]
        else:
            notes = [note for note in notes if not note.startswith((f"'{task.title}' goes to", "It goes to"))]
    return (*notes, *derived(new))


def restore(
    home: Home,
    store: Store,
    settings: KanbanSettings,
    task_id: str,
    by: str,
    revision: int,
    because: str = "you brought it back",
) -> StoredPlan:
    """Make an earlier revision the proposal. If the card has changed since, it is checked as a person's plan is."""
    with store.transaction():
        old = next((one for one in store.plans.of(task_id) if one.revision == revision), None)
        if old is None or not (plan := Plan.model_validate_json(old.content)).tasks:
            raise InvalidInput(f"{task_id} has no plan with the revision {revision}.")
        subject = read_subject(store, task_id, old.verb)
        # An unfinished tree has no notes on its gaps yet.
        if subject.basis != old.basis or old.state == PlanState.PARTIAL:
            return propose_own(home, store, settings, task_id, as_document(plan), by, restored=old, because=because)
        attempts.take(store, task_id, 0, automatic=False, overriding=True).release()
        why = old.waits_because or because
        return store_plan(store, subject, plan, verb=old.verb, model=old.model, author=by, waits_because=why)


def _checked(document: Any, subject: Subject, offer: Offer, fallback: str, *, is_replan: bool, is_edit: bool) -> Plan:
    """A subtask with no assignee goes to `fallback`. Only a plan of one task, which is the card itself, needs none."""
    names = offer.assignees
    schema = replan_schema(offer, subject.subtask_states, is_whole=is_edit) if is_replan else draft_schema(offer)
    try:
        draft = schema.model_validate(document)
    except ValidationError as error:
        raise InvalidInput(f"The plan is not valid: {faults_in(error)}.") from None
    known = [*names, *filter(None, [subject.task.assignee, *(task.assignee for task in subject.subtasks.values())])]
    for task in draft.tasks:
        if task.assignee and profile_name(task.assignee) not in known:
            problem = f"the assignee of '{task.title}' must be one of {', '.join(names)}, not '{task.assignee}'"
            raise InvalidInput(f"The plan is not valid: {problem}.")
    is_rewrite = len(draft.tasks) == 1 and not is_replan
    plan = assigned(draft, known, None if is_rewrite else fallback, list(subject.subtasks), offer.requirements)
    check_sizes(plan)
    return plan
