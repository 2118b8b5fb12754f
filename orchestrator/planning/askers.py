"""Who asks a model about a card: a person, or automation. All that differs between the two is here.

An agent's request counts as automation, as the dispatcher's does.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from decomposer.plan import Plan
from orchestrator.agents.programs import wants_sandbox
from orchestrator.board.automation import note_use_by_hand
from orchestrator.board.board import Board
from orchestrator.board.situation import Situation
from orchestrator.board.waits import BINDING, HOLDS, waits_of
from orchestrator.config import KanbanSettings
from orchestrator.domain.landing import Land
from orchestrator.domain.plan import Call
from orchestrator.domain.records import frozen
from orchestrator.domain.wait import Wait, WaitKind
from orchestrator.llm.endpoint import Endpoint
from orchestrator.planning import daily_limits
from orchestrator.planning.attempts import CardBusy, HeldLease, take
from orchestrator.planning.proposals import reason_to_wait
from orchestrator.store.store import Store

PREVIEW = "you asked to see it first"
# The lease is the attempt's own, and the attempt has been counted as a failure in advance. An agent may be asked to
# plan a card that has questions, or that triage would close.
_OBEYED = BINDING - {WaitKind.BEING_PLANNED, WaitKind.PARKED, WaitKind.QUESTIONS, WaitKind.SUGGESTION}
# A plan that is paid for is kept even if one of these waits has begun since, but it then needs approval.
_INTERRUPTIONS = {
    **dict.fromkeys(HOLDS, "it was held while it was being planned"),
    WaitKind.EDITING: "someone began to edit it while it was being planned",
}


@frozen
class Asker:
    """A person, who chose to pay for this request. So no hold, pause or daily limit stands in their way."""

    board: Board
    settings: KanbanSettings
    endpoint: Endpoint
    is_automatic: ClassVar[bool] = False

    def lease(self, store: Store, task_id: str, *, overriding: bool = False) -> HeldLease:
        return take(store, task_id, self.endpoint.timeout, automatic=self.is_automatic, overriding=overriding)

    def check_may_plan(self, store: Store, task_id: str, *, resumes: bool) -> None:
        """Raises CardBusy if the card waits. `resumes` is whether the request can go on with an unfinished tree."""

    def check_may_spend(self) -> None:
        """Raises LimitReached without consent to the model, or past a daily limit. Asked before each question."""

    def check_calls(self, store: Store) -> None:
        """Raises LimitReached if the day's calls are used up. Asked before each request, so that repairs count."""

    def reason_to_wait(self, store: Store, task_id: str, plan: Plan) -> str | None:
        """Why the plan needs approval, or None."""
        return reason_to_wait(plan, self.settings)

    def note_calls(self, calls: Sequence[Call]) -> None:
        if any(call.outcome == "ok" for call in calls):
            note_use_by_hand(self.board.home, self.endpoint)


class Automation(Asker):
    is_automatic = True

    def check_may_plan(self, store: Store, task_id: str, *, resumes: bool) -> None:
        for wait in self._waits(store, task_id):
            if not (resumes and wait.kind == WaitKind.UNFINISHED_PLAN):
                raise CardBusy(wait.problem, code=wait.kind)

    def check_may_spend(self) -> None:
        daily_limits.check_agent_may_ask(self.board.home, self.settings, self.endpoint)

    def check_calls(self, store: Store) -> None:
        daily_limits.check_calls(self.board.home, self.settings, store.clock())

    def reason_to_wait(self, store: Store, task_id: str, plan: Plan) -> str | None:
        for wait in self._waits(store, task_id):
            if wait.kind in _INTERRUPTIONS:
                return _INTERRUPTIONS[wait.kind]
        reason = reason_to_wait(plan, self.settings, unvetted=self._distrust(store, task_id, plan))
        return reason or (PREVIEW if store.planning.of(task_id).wants_preview else None)

    def note_calls(self, calls: Sequence[Call]) -> None:
        """Automation cannot give itself consent to a model."""

    def _waits(self, store: Store, task_id: str) -> Iterator[Wait]:
        return waits_of(Situation(self.board, store), store.tasks.get(task_id), _OBEYED)

    def _distrust(self, store: Store, task_id: str, plan: Plan) -> str:
        if store.imports.has(task_id) and (reason := self._distrust_import(store, task_id, plan)):
            return reason
        if kind := self.endpoint.weak_kind:
            return f"it is an automatic plan by {kind}"
        unassessed = "it is an automatic plan, and the model did not say whether each step can be taken back"
        return "" if plan.is_risk_assessed else unassessed

    def _distrust_import(self, store: Store, task_id: str, plan: Plan) -> str:
        """A person who releases a card in a project that lands work by itself has asked for it to go on unattended.

        Its text may still have steered the plan, so that must not hand it to a new profile that has no sandbox.
        """
        reason = "it is an automatic plan for an imported card"
        project = store.project.of(store.workspaces.of(task_id))
        if not (project and project.land != Land.MANUAL and store.cards.of(task_id).is_released):
            return reason
        roster = self.board.home.roster
        for name in sorted({one.assignee or "" for one in plan.tasks} - {store.tasks.get(task_id).assignee, ""}):
            if not (roster.find(name) and wants_sandbox(roster.get(name))):
                return f"{reason}, and {name} has no sandbox"
        return ""
