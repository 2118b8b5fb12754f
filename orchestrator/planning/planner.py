"""Takes one card through triage: lease it, ask the model, store the plan, and apply it or leave it for a person."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from decomposer import graph
from decomposer.coverage import requoted
from decomposer.decompose import decompose, draft_replan, plan_epic, still_to_plan
from decomposer.plan import Plan, as_text
from decomposer.routing import Precedent, assigned, idle_mentions, routable, route_spec
from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.board.card import CardChanged, how_to_go_on, note_failure, set_preview
from orchestrator.board.team import team
from orchestrator.config import Config, KanbanSettings, Slot
from orchestrator.domain.landing import Workspace
from orchestrator.domain.plan import WRITTEN_BY_PERSON, PlanState, StoredPlan
from orchestrator.domain.problem import (
    ConfigError,
    Conflict,
    InvalidInput,
    ModelError,
    Problem,
    Remedy,
    StoreError,
    TriagoError,
    UnknownTask,
    WorkspaceError,
)
from orchestrator.domain.task import PERSON, THE_PERSON, Author, Status, Task
from orchestrator.llm.connection import Connection
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Progress
from orchestrator.planning.apply import Owners, apply, check_sizes
from orchestrator.planning.askers import PREVIEW, Asker, Automation
from orchestrator.planning.attempts import (
    HeldLease,
    Outcome,
    Verb,
    applied_outcome,
    overrides_automation,
    waiting_outcome,
)
from orchestrator.planning.context import with_repository
from orchestrator.planning.documents import document_of, is_document, unplanned_edits
from orchestrator.planning.proposals import store_plan, with_gaps
from orchestrator.planning.subject import Subject, read_subject, unchanged, with_plan_around
from orchestrator.search.cards import duplicate_notes, related_cards
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.locating import base_for_planning
from orchestrator.workspaces.masked_copy import masked_copy
from orchestrator.workspaces.outgoing import gate_for
from orchestrator.workspaces.tracked import tracked_at
from profiles.profile import Profile
from prompts.model import Model
from prompts.outsiders import fenced
from prompts.overrides import HomeFileError
from specifier.card import Card
from specifier.spec import specify

SLOT_OF: dict[Verb, Slot] = {
    "decompose": "kanban_decomposer",
    "specify": "triage_specifier",
    "replan": "kanban_decomposer",
}

_EDITED = "The document has been edited. Change the plan only as far as these edits call for:"


@dataclass(frozen=True)
class Planner:
    """Plans cards on one board. It is safe to share between threads, because each `plan` opens the board anew."""

    board: Board
    verb: Verb
    connection: Connection
    roster: list[Profile]
    settings: KanbanSettings
    owners: Owners
    author: str
    asker: Asker
    preview: bool = False
    # What a person wants changed. The model sees it together with the card's proposal, if there is one.
    feedback: str = ""
    feedback_by: Author = THE_PERSON
    # How many levels the plan may have. None is as many as the plan that is being revised or resumed, or the default.
    depth: int | None = None
    # Whether a card that is no document gets one level, so that an attempt which nobody watches stays one request.
    one_level: bool = True
    # Whether a person has said yes in advance to a document's plan, if it is one that needs no approval otherwise.
    confirmed: bool = False

    @classmethod
    def of(
        cls,
        board: Board,
        config: Config,
        verb: Verb,
        connection: Connection,
        author: str | None,
        *,
        automatic: bool = False,
    ) -> "Planner":
        limits.check_name("author", author)
        home, roster = board.home, team(board.home).all()
        if verb != "specify" and not routable(roster):
            raise ConfigError("No profile is routable.", Remedy("profile set", rest="NAME --routable"))
        owners = Owners.of(home, config.kanban)
        asker = (Automation if automatic else Asker)(board, config.kanban, connection.endpoint)
        return cls(board, verb, connection, roster, config.kanban, owners, author or home.active_profile, asker)

    def plan(self, task_id: str, progress: Progress) -> Outcome:
        """Plan one card. A failure is returned as an outcome and not raised, so that it stops no other card."""
        if not self.board.exists():
            return self._failed(task_id, UnknownTask(task_id))
        try:
            with self.board.write() as store:
                with store.transaction():
                    subject = read_subject(store, task_id, self.verb)
                    held = self.asker.lease(store, task_id, overriding=overrides_automation(self.verb, self.preview))
                    planner = self._for_card(store, subject)
                    self.asker.check_may_plan(store, task_id, resumes=planner.depth != 1)
                    if self.preview and self.verb != "replan":
                        set_preview(store, task_id, self.author)
                    if self.feedback:
                        note, by = f"Feedback on the plan: {self.feedback}", self.feedback_by
                        store.comments.add(task_id, by.name, note, by.role, is_note=True)
                try:
                    return planner._plan_leased(held, subject, progress)
                finally:
                    held.release()
        except (TriagoError, HomeFileError) as error:
            return self._failed(task_id, error)
        except Exception as error:
            # A bug in Triago must not abandon the other cards' calls, which are already paid for.
            return self._failed(task_id, TriagoError(self.connection.endpoint.redact(f"unexpected error: {error!r}")))

    def _for_card(self, store: Store, subject: Subject) -> "Planner":
        """This planner with what follows from the card itself, whoever asks."""
        task = subject.task
        if not is_document(store, task):
            return replace(self, depth=1) if self.one_level else self
        has_plan = self.verb == "replan" or (self.verb == "decompose" and store.plans.proposal(task.id))
        if not (has_plan and (edits := unplanned_edits(store, task))):
            return self
        listed = fenced("\n".join(f"- {line}" for line in edits), subject.card.derived)
        return replace(self, feedback=f"{_EDITED}\n{listed}\n\n{self.feedback}".strip())

    def _plan_leased(self, held: HeldLease, subject: Subject, progress: Progress) -> Outcome:
        store, task_id = held.store, subject.task.id

        def check_before_request() -> None:
            unchanged(store, task_id, self.verb, subject.basis)
            self.asker.check_may_plan(store, task_id, resumes=self.depth != 1)
            self.asker.check_calls(store)

        automatic = self.asker.is_automatic
        ledger = Ledger(store, self.verb, task_id, guard=check_before_request, automatic=automatic, renew=held.renew)
        try:
            base = base_for_planning(self.board, store, subject.task)
            plan = self._reusable_plan(store, subject) or self._ask(ledger, held, subject, base, progress)
            outcome = self._apply_or_propose(store, self._store_plan(held, subject, plan, base))
        except (ModelError, CardChanged, InvalidInput) as error:
            is_kept = isinstance(error, CardChanged) and self.verb == "decompose"
            partial = store.plans.partial(task_id) if is_kept else None
            failure = CardChanged(how_to_go_on(store, partial)) if partial else error
            self._note_failure(store, task_id, failure.problem)
            outcome = self._failed(task_id, failure)
        except TriagoError as error:
            outcome = self._failed(task_id, error)
        self.asker.note_calls(ledger.calls)
        return replace(outcome, calls=ledger.calls)

    def _reusable_plan(self, store: Store, subject: Subject) -> Plan | None:
        """A plan that an earlier process stored but did not apply, if it still fits. Reusing it saves a call."""
        stored = store.plans.in_state(subject.task.id, PlanState.PROPOSED)
        same_question = (subject.basis, self.verb, self.connection.endpoint.label)
        if not stored or self.feedback or (stored.basis, stored.verb, stored.model) != same_question:
            return None
        plan = Plan.model_validate_json(stored.content)
        allowed = {None, subject.task.assignee, self.owners.for_unknown_assignee(subject.task), *routable(self.roster)}
        is_usable = plan.owner == subject.task.assignee and all(task.assignee in allowed for task in plan.tasks)
        is_within_limit = all(
            len(level) <= self.settings.max_plan_tasks for level in graph.children(plan.tasks).values()
        )
        return plan if is_usable and is_within_limit else None

    def _ask(
        self, ledger: Ledger, held: HeldLease, subject: Subject, base: Workspace | None, progress: Progress
    ) -> Plan:
        store, root = held.store, subject.task
        gate = gate_for(self.board, store, base.repository if base else None)
        copy = self._copy_to_read(ledger, gate, root, base, progress)
        model, document = self.connection.model(ledger, gate, progress, copy), document_of(store, root)
        card = replace(subject.card, house_rules=self.board.house_rules(), requirements=document.requirements)
        card = with_repository(card, model, self.board.home, gate, tracked_at(root, base))
        card = with_plan_around(store, root, card)
        splits_epics = not model.small and self.connection.endpoint.strategy == "direct"
        if self.verb == "decompose" and (self.depth or 1) > 1 and not splits_epics:
            raise InvalidInput(f"{self.connection.endpoint.label} plans one level at a time, so it takes no depth")
        plan = self._partial_plan(store, subject, progress) or self._first_level(model, store, subject, card)
        if self.verb == "decompose" and splits_epics:
            plan = self._plan_epics(model, held, subject, replace(card, feedback=plan.feedback), plan, progress)
        check_sizes(plan)
        plan = with_gaps(store, requoted(plan, document), subject, document)
        idle = idle_mentions(card, self.roster, plan.tasks) if plan.is_tree and self.verb == "decompose" else []
        return plan.noting(*idle, *duplicate_notes(store, root, [task.title for task in plan.tasks]))

    def _copy_to_read(
        self, ledger: Ledger, gate: Gate, task: Task, base: Workspace | None, progress: Progress
    ) -> Path | None:
        """A copy of the card's repository, if the model can be held to one. `guided` asks too often for that."""
        if not (self.connection.transport.can_read and self.connection.endpoint.strategy == "direct"):
            return None
        try:
            if (tracked := tracked_at(task, base)) and tracked.readable:
                progress.update("copying the repository for the planner")
                return masked_copy(self.board.home, tracked, gate, ledger.keep_alive)
        except WorkspaceError as error:
            # A `dir:` folder need not be a repository.
            if base:
                progress.notice(f"The planner gets only excerpts of the repository: {error}")
        return None

    def _first_level(self, model: Model, store: Store, subject: Subject, card: Card) -> Plan:
        root, most = subject.task, self.settings.max_plan_tasks
        fallback = self.owners.for_unknown_assignee(root)
        revised = store.plans.proposal(root.id) if self.feedback else None
        before = revised or (store.plans.live(root.id) if self.verb == "replan" else None)
        earlier = Plan.model_validate_json(before.content) if before else Plan(depth=limits.DEFAULT_DEPTH)
        if self.feedback:
            feedback = (*(earlier.feedback if revised else ()), self.feedback)
            card = replace(card, proposal=as_text(earlier) if revised else "", feedback=feedback)
        if self.verb == "specify":
            plan = route_spec(specify(model, card), card, self.roster, owner=root.assignee)
        elif self.verb == "replan":
            draft = draft_replan(model, card, subject.subtask_states, self.roster, most)
            plan = assigned(draft, routable(self.roster), fallback, list(subject.subtasks), card.requirements)
        else:
            rounds = len(store.plans.of(root.id, PlanState.ASKED))
            # Questions hold up only a card in triage. A subtask would start without their answers.
            may_ask = rounds < self.settings.max_question_rounds and root.status == Status.TRIAGE
            plan = decompose(
                model,
                card,
                self.roster,
                strategy=self.connection.endpoint.strategy,
                max_tasks=most,
                may_ask=may_ask and not self.feedback,
                owner=root.assignee,
                fallback=fallback,
                precedents=precedents(model, store, root, self.settings.default_assignee),
                depth=self.depth or earlier.depth,
                earlier=earlier.tasks,
            )
        set_aside = tuple(dict.fromkeys([*earlier.set_aside, *plan.set_aside]))
        return plan.model_copy(update={"feedback": card.feedback, "set_aside": set_aside})

    def _partial_plan(self, store: Store, subject: Subject, progress: Progress) -> Plan | None:
        """The tree that an interrupted run had paid for, if it still fits. Any model may go on with it."""
        stored = store.plans.partial(subject.task.id)
        if not stored or stored.verb != self.verb:
            return None
        plan = Plan.model_validate_json(stored.content)
        if self.feedback and plan.feedback[-1:] != (self.feedback,):
            return None
        plan = plan.model_copy(update={"depth": self.depth or plan.depth})
        if stored.basis != subject.basis:
            # Going on would have needed no request, so nobody has asked to pay.
            if not (self.feedback or still_to_plan(plan)):
                raise CardChanged(how_to_go_on(store, stored))
            progress.notice(
                f"{stored.task_id} has changed since its unfinished plan was made, so planning starts again."
            )
            return None
        progress.notice(f"Going on with the {len(plan.tasks)} tasks that {stored.model} planned for {stored.task_id}.")
        return plan

    def _plan_epics(
        self, model: Model, held: HeldLease, subject: Subject, card: Card, plan: Plan, progress: Progress
    ) -> Plan:
        """Plan the epics in turn. The tree so far is stored after each reply, so that none is paid for twice."""
        root, limit = subject.task, self.settings.max_tree_tasks
        fallback, judge = self.owners.for_unknown_assignee(root), self.owners.orchestrator
        announced: set[str] = set()
        while pending := still_to_plan(plan):
            if (room := min(self.settings.max_plan_tasks, limit - len(plan.tasks))) < 2:
                return plan.noting(f"The plan has reached its limit of {limit} tasks (kanban.max_tree_tasks).")
            if not announced:
                self._save_partial(held, subject, plan)
            if (epic := pending[0]).key not in announced:
                announced.update(one.key for one in pending)
                progress.notice(
                    f"Epics to plan for {root.id}: {len(pending)}, at one request each. The limit is {plan.depth} "
                    f"levels and {limit} tasks. If this stops, the next decompose goes on from there."
                )
            self.asker.check_may_spend()
            try:
                plan = plan_epic(model, card, plan, epic, self.roster, max_tasks=room, fallback=fallback, judge=judge)
            except ModelError as error:
                kept = f"The {len(plan.tasks)} tasks so far are kept, and the next decompose goes on from them"
                cause = error.problem.sentence.rstrip(".")
                error.reword(f"the epic '{epic.title}': {cause}. {kept}", *error.problem.remedies)
                raise
            self._save_partial(held, subject, plan)
        return plan

    def _save_partial(self, held: HeldLease, subject: Subject, plan: Plan) -> None:
        content, label = plan.model_dump_json(), self.connection.endpoint.label
        with held.store.transaction():
            held.renew()
            held.store.plans.save_partial(
                subject.task.id, basis=subject.basis, content=content, model=label, author=self.author
            )

    def _store_plan(self, held: HeldLease, subject: Subject, plan: Plan, base: Workspace | None) -> StoredPlan:
        store = held.store
        with store.transaction():
            # Renewing fails if a person has taken over the card during the call.
            held.renew()
            own = "a replan always does" if self.verb == "replan" else PREVIEW if self.preview else None
            if not (own or self.confirmed or self.settings.approval == "never") and is_document(store, subject.task):
                own = "it is a plan for a document"
            waits_because = None if plan.questions else self.asker.reason_to_wait(store, subject.task.id, plan) or own
            if waits_because:
                unchanged(store, subject.task.id, self.verb, subject.basis)
            if base and plan.tasks and base.base_branch == store.workspaces.of(subject.task.id).base_branch:
                # The work starts from the commit that the model was shown.
                store.workspaces.update(subject.task.id, base_commit=base.base_commit)
            label = self.connection.endpoint.label
            return store_plan(
                store, subject, plan, verb=self.verb, model=label, author=self.author, waits_because=waits_because
            )

    def _apply_or_propose(self, store: Store, stored: StoredPlan) -> Outcome:
        if stored.waits_because:
            return waiting_outcome(stored)
        try:
            return applied_outcome(stored, apply(store, stored, self.owners, self.author))
        except StoreError:
            # The plan is still good, and the next try applies it without paying again.
            raise
        except TriagoError:
            with suppress(Conflict), store.transaction():
                store.plans.move(stored, PlanState.STALE)
            raise

    def _note_failure(self, store: Store, task_id: str, problem: Problem) -> None:
        action = "revise the plan" if self.feedback and self.verb != "replan" else self.verb
        note = f"Could not {action}: {problem}"
        with suppress(UnknownTask), store.transaction():
            note_failure(store, task_id, self.verb, problem, self.author, by_hand=not self.asker.is_automatic)
            if note not in [comment.body for comment in store.comments.of(task_id)[-1:]]:
                store.comments.note(task_id, note, self.author)

    def _failed(self, task_id: str, error: TriagoError | HomeFileError) -> Outcome:
        error = error if isinstance(error, TriagoError) else ConfigError(str(error))
        reason = "unknown task id" if isinstance(error, UnknownTask) else error.problem.sentence
        return Outcome(self.verb, task_id, False, reason, error=error)


# Most related cards were assigned by a model, so more are read than are likely to count.
_MOST_RELATED = 30


def precedents(model: Model, store: Store, card: Task, default_assignee: str) -> list[Precedent]:
    """How people assigned the cards that resemble a card. Learning from a model's choices would repeat its mistakes.

    Only a small model's jobs are routed by likeness, so for any other model nothing is looked up.
    """
    if not model.small:
        return []
    return [
        Precedent(one.task.title, one.task.assignee)
        for one in related_cards(store, card, limit=_MOST_RELATED)
        if one.task.assignee and _is_persons_choice(store, one.task, default_assignee)
    ]


def _is_persons_choice(store: Store, task: Task, default_assignee: str) -> bool:
    # A root's assignee is its judge, and a request for a review hands a task to its reviewer.
    if store.parts.subtasks(task.id) or store.events.review_request(task.id):
        return False
    if (assigned := store.events.last_assignment(task.id)) and assigned.value == task.assignee:
        # The dispatcher leaves the same event when it gives a task to the default assignee.
        return task.assignee != default_assignee.lower()
    source = store.parts.plan_key(task.id)
    plan = store.plans.get(source[0]) if source else store.plans.live(task.id)
    # A plan that had to wait can reach the board only by being approved.
    if plan and plan.state != PlanState.UNDONE and (plan.waits_because or plan.model == WRITTEN_BY_PERSON):
        return True
    created, facts = store.events.creation(task.id), store.cards.of(task.id)
    if created is None or created.assignee != task.assignee or source:
        return False
    return bool(facts.imported) or not (facts.by_task or created.is_subtask or task.created_by != PERSON.name)
