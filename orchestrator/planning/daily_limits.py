"""The daily limits that pause automation. They cover all boards together, and reset at local midnight.

The calls that a restore copied do not count. They were counted where they were made.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from typing import Any, TypeVar

from orchestrator.board import automation
from orchestrator.board.board import Board, all_boards
from orchestrator.config import KanbanSettings
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import FLAT_RATE_TOKENS, RATE_SECONDS, Tally, price
from orchestrator.store.database import BoardFileError, NewerFormat
from orchestrator.store.store import Store

T = TypeVar("T")


class LimitReached(Conflict):
    pass


@frozen
class Today:
    automatic_calls: int
    calls_left: int
    # Includes the calls that a person made, since they cost the same money.
    spent_usd: float | None
    problem: str | None


def today(home: Home, settings: KanbanSettings, now: float) -> Today:
    def read(store: Store, midnight: int) -> tuple[int, list[Any]]:
        return store.calls.count_automatic(midnight), store.calls.sums(midnight, RATE_SECONDS, FLAT_RATE_TOKENS)

    used, tally = 0, Tally()
    for automatic, sums in _on_each_board(home, now, read):
        used += automatic
        for model, outcome, at, prompt, cached, output, usd, is_priced, calls in sums:
            amount = price(model, outcome, at, prompt, cached, output, usd, calls, is_priced=is_priced)
            tally.add(amount, prompt, output, calls)
    spent = tally.cost_usd
    problem = _out_of_calls(used, settings)
    if (spent or 0) >= settings.daily_spend_usd:
        limit = f"kanban.daily_spend_usd (${settings.daily_spend_usd:g})"
        problem = f"today's spending of ${spent or 0:.2f} has reached the limit {limit}"
    return Today(used, max(0, settings.daily_auto_calls - used), spent, problem)


def check_agent_may_ask(home: Home, settings: KanbanSettings, endpoint: Endpoint) -> None:
    """An agent's request for a plan is automation, under the same consent and limits as the dispatcher's."""
    lacking = automation.lacking_consent(automation.read(home), endpoint)
    if problem := lacking or today(home, settings, datetime.now().timestamp()).problem:
        raise LimitReached("Ask the user: ", problem, ".")


def check_calls(home: Home, settings: KanbanSettings, now: float) -> None:
    """Raise LimitReached if today's calls are used up. Called before each request, so repairs and retries count too."""
    used = sum(_on_each_board(home, now, lambda store, midnight: store.calls.count_automatic(midnight)))
    if problem := _out_of_calls(used, settings):
        raise LimitReached(problem)


def billed_to_agents(home: Home, now: float) -> float:
    """What agents have been billed today as workers, including the runs that are under way."""
    # While hosts are upgraded one by one, a board that this one cannot read must not stop the work on all the others.
    billed = _on_each_board(home, now, lambda store, midnight: store.usage.billed_since(midnight), NewerFormat)
    return round(sum(billed), 8)


def agents_problem(billed_usd: float, limit_usd: float) -> str | None:
    if billed_usd < limit_usd:
        return None
    return f"agents have been billed ${billed_usd:.2f} today, and kanban.daily_agent_usd is ${limit_usd:g}"


def _out_of_calls(used: int, settings: KanbanSettings) -> str | None:
    if used < settings.daily_auto_calls:
        return None
    return f"today's automatic calls have reached the limit kanban.daily_auto_calls ({settings.daily_auto_calls})"


def _on_each_board(home: Home, now: float, read: Callable[[Store, int], T], *skipped: type[Exception]) -> list[T]:
    """`read` is given a board and the time at which today began."""
    midnight = int(datetime.combine(datetime.fromtimestamp(now), time.min).timestamp())
    boards = [*all_boards(home), *([Board.locate(home)] if home.environ.get("HERMES_KANBAN_DB") else [])]
    found = []
    for board in {board.path.resolve(): board for board in boards}.values():
        # Skip a damaged board file, so that it stops no other board. An error from a database server is not skipped,
        # because that would make the day look cheaper than it was.
        with suppress(BoardFileError, *skipped), board.read() as store:
            found.append(read(store, midnight))
    return found
