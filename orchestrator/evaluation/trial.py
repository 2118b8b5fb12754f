"""Runs the planner on cases. No card is made or changed, and each request goes into the board's record of calls."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from decomposer.decompose import decompose
from decomposer.plan import Plan
from orchestrator.board.board import Board
from orchestrator.config import KanbanSettings
from orchestrator.errors import ModelError
from orchestrator.evaluation.cases import Case
from orchestrator.evaluation.results import Result, Results
from orchestrator.llm.connection import Connection
from orchestrator.llm.ledger import Ledger, spending
from orchestrator.llm.transport import Failure, Progress
from orchestrator.triage.models import side_by_side
from profiles.profile import DEFAULT

_REJECTED = ("invalid", "truncated", "empty")
# Any other failure is the provider's, and would be scored as a bad plan for every case.
_THE_CARDS_OWN = ("too_long", "refused", "timeout")


@dataclass(frozen=True)
class Trial:
    board: Board
    connection: Connection
    settings: KanbanSettings
    results: Results

    def run(self, cases: Sequence[Case], progress: Progress) -> Iterator[tuple[Case, Result]]:
        """Results as they come."""
        by_id = {case.id: case for case in cases}
        if cases:
            # Loading is no part of a card's seconds.
            self.connection.transport.prepare(progress)
            self.connection.warm_up()
        return side_by_side(self.connection, lambda key: (by_id[key], self._planned(by_id[key], progress)), by_id)

    def _planned(self, case: Case, progress: Progress) -> Result:
        with self.board.write() as store:
            ledger, started, is_final = Ledger(store, "eval"), time.monotonic(), True
            try:
                plan = decompose(
                    self.connection.model(ledger, progress),
                    case.card,
                    case.roster,
                    strategy=self.connection.endpoint.strategy,
                    max_tasks=self.settings.max_plan_tasks,
                    may_ask=self.settings.max_question_rounds > 0,
                    owner=case.owner,
                    fallback=self.settings.default_assignee or case.owner or DEFAULT,
                )
                failure = f"it asked: {' '.join(plan.questions)}" if plan.questions else ""
            except ModelError as error:
                if isinstance(error, Failure) and error.kind not in _THE_CARDS_OWN:
                    raise
                plan, failure = Plan(), str(error)
                is_final = not (isinstance(error, Failure) and error.kind == "timeout")
            seconds, calls = time.monotonic() - started, ledger.calls
        repairs = sum(call.outcome in _REJECTED for call in calls[:-1])
        result = Result(plan=plan, failure=failure, repairs=repairs, seconds=seconds, spending=spending(calls))
        if is_final:
            self.results.keep(case, result)
        return result
