"""Takes one card through triage: lease it, ask the model, store the plan, apply it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from decomposer.direct import draft_plan
from decomposer.plan import Plan
from decomposer.routing import routable, route, route_spec
from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.config import Config, Slot
from orchestrator.domain import StoredPlan
from orchestrator.errors import ConfigError, InvalidInput, ModelError, StoreError, TriagoError, UnknownTask
from orchestrator.llm.connection import Connection
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Progress
from orchestrator.store.store import Store
from orchestrator.triage import lease
from orchestrator.triage.apply import Owners, apply
from orchestrator.triage.automation import note_use_by_hand
from orchestrator.triage.card import CardChanged, basis, plannable, read_card, unchanged
from orchestrator.triage.outcome import Outcome, Verb
from profiles.profile import Profile
from prompts.model import Model
from specifier.card import Card
from specifier.specify import specify

SLOT_OF: dict[Verb, Slot] = {"decompose": "kanban_decomposer", "specify": "triage_specifier"}


@dataclass(frozen=True)
class Planner:
    """Safe to share between threads: each card opens the board for itself."""

    board: Board
    verb: Verb
    connection: Connection
    roster: list[Profile]
    owners: Owners
    max_tasks: int
    author: str
    automatic: bool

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
        home, settings = board.home, config.kanban
        roster = home.roster.all()
        if verb == "decompose" and not routable(roster):
            raise ConfigError("No profile is routable. Run `triago profile set NAME --routable`.")
        find = home.roster.find
        owners = Owners(
            find(settings.orchestrator_profile),
            find(settings.default_assignee),
            home.active_profile,
            not settings.auto_promote_children,
        )
        return cls(
            board, verb, connection, roster, owners, settings.max_plan_tasks, author or home.active_profile, automatic
        )

    def plan(self, task_id: str, progress: Progress) -> Outcome:
        """An expected failure is an outcome, so that it stops no other card."""
        if not self.board.path.exists():
            return self._failed(task_id, UnknownTask(task_id))
        try:
            with self.board.write() as store:
                with store.transaction():
                    card = read_card(store, plannable(store, task_id))
                    held = lease.take(store, task_id, self.connection.endpoint.timeout)
                try:
                    return self._plan_leased(store, held, card, progress)
                finally:
                    held.release()
        except TriagoError as error:
            return self._failed(task_id, error)
        except Exception as error:
            # A fault of ours must not abandon the other cards' calls, which are already paid for.
            return self._failed(task_id, TriagoError(self.connection.endpoint.redact(f"unexpected error: {error!r}")))

    def _plan_leased(self, store: Store, held: lease.HeldLease, card: Card, progress: Progress) -> Outcome:
        task_id, shown = held.task_id, basis(card)

        def worth_paying_for() -> None:
            held.renew()
            unchanged(store, task_id, shown)

        ledger = Ledger(store, self.verb, task_id=task_id, guard=worth_paying_for)
        try:
            stored = self._paid_for(store, task_id, shown)
            if stored is None:
                plan = self._ask(self.connection.model(ledger, progress), card, store, task_id)
                with store.transaction():
                    stored = store.plans.propose(
                        task_id,
                        verb=self.verb,
                        basis=shown,
                        content=plan.model_dump_json(),
                        model=self.connection.endpoint.label,
                        author=self.author,
                    )
            outcome = self._applied(store, stored)
        except (ModelError, CardChanged, InvalidInput) as error:
            self._note_failure(store, task_id, str(error))
            outcome = self._failed(task_id, error)
        except TriagoError as error:
            outcome = self._failed(task_id, error)
        if not self.automatic and any(call.outcome == "ok" for call in ledger.calls):
            note_use_by_hand(self.board.home, self.connection.endpoint)
        return replace(outcome, calls=ledger.calls)

    def _paid_for(self, store: Store, task_id: str, shown: str) -> StoredPlan | None:
        """A plan that a killed process stored but did not apply."""
        stored = store.plans.in_state(task_id, "proposed")
        if not stored or (stored.basis, stored.verb, stored.model) != (
            shown,
            self.verb,
            self.connection.endpoint.label,
        ):
            return None
        owners = self.owners.for_unknown_assignee(store.tasks.get(task_id))
        allowed = {None, owners, *routable(self.roster)}
        tasks = Plan.model_validate_json(stored.content).tasks
        return stored if len(tasks) <= self.max_tasks and all(task.assignee in allowed for task in tasks) else None

    def _ask(self, model: Model, card: Card, store: Store, task_id: str) -> Plan:
        if self.verb == "specify":
            return route_spec(specify(model, card), card, self.roster)
        draft = draft_plan(model, card, self.roster, self.max_tasks)
        # Read after the call, during which the card may have been assigned.
        root = store.tasks.get(task_id)
        return route(draft, card, self.roster, owner=root.assignee, fallback=self.owners.for_unknown_assignee(root))

    def _applied(self, store: Store, stored: StoredPlan) -> Outcome:
        try:
            child_ids = apply(store, stored, self.owners, self.author)
        except StoreError:
            # The plan is still good, and the next try applies it without paying again.
            raise
        except TriagoError:
            with store.transaction():
                store.plans.settle(stored, "stale")
            raise
        plan = Plan.model_validate_json(stored.content)
        done = Outcome(self.verb, stored.task_id, True, "", child_ids, notes=plan.notes)
        if not plan.tasks:
            asked = " ".join(plan.questions)
            return replace(
                done, ok=False, reason=f"the planner has questions. Answer in a comment, then run it again: {asked}"
            )
        if plan.fans_out:
            return replace(done, reason=f"decomposed into {len(child_ids)} children")
        reason = "specified" if self.verb == "specify" else "single task (no fanout)"
        return replace(done, reason=reason, new_title=plan.tasks[0].title)

    def _note_failure(self, store: Store, task_id: str, reason: str) -> None:
        note = f"Could not {self.verb}: {reason}"
        with suppress(UnknownTask), store.transaction():
            store.events.add(store.tasks.get(task_id).id, f"{self.verb}_failed", {"reason": reason, "by": self.author})
            if note not in [comment.body for comment in store.comments.of(task_id)[-1:]]:
                store.comments.add(task_id, self.author, note, is_note=True)

    def _failed(self, task_id: str, error: TriagoError) -> Outcome:
        reason = "unknown task id" if isinstance(error, UnknownTask) else str(error)
        return Outcome(self.verb, task_id, False, reason, error=error)
