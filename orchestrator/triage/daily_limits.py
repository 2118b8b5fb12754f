"""The daily limits that pause automation. They cover all boards together, and reset at local midnight."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time

from orchestrator.board.board import Board, all_boards
from orchestrator.config import KanbanSettings
from orchestrator.domain import Call
from orchestrator.errors import Conflict
from orchestrator.home import Home
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import spending
from orchestrator.store.database import BoardFileError
from orchestrator.triage import automation


class LimitReached(Conflict):
    pass


@dataclass(frozen=True)
class Today:
    automatic_calls: int
    calls_left: int
    # Includes the calls that a person made, since they cost the same money.
    spent_usd: float | None
    problem: str | None


def today(home: Home, settings: KanbanSettings, now: float) -> Today:
    calls = _calls_today(home, now)
    used, spent = sum(call.automatic for call in calls), spending(calls).cost_usd
    problem = _out_of_calls(used, settings)
    if (spent or 0) >= settings.daily_spend_usd:
        limit = f"kanban.daily_spend_usd (${settings.daily_spend_usd:g})"
        problem = f"today's spending of ${spent or 0:.2f} has reached the limit {limit}"
    return Today(used, max(0, settings.daily_auto_calls - used), spent, problem)


def check_agent_may_ask(home: Home, settings: KanbanSettings, endpoint: Endpoint) -> None:
    """An agent's request for a plan is automation, under the same consent and limits as the dispatcher's."""
    problem = automation.lacking_consent(automation.read(home), endpoint)
    if problem := problem or today(home, settings, datetime.now().timestamp()).problem:
        raise LimitReached(f"Ask the user: {problem}.")


def check_calls(home: Home, settings: KanbanSettings, now: float) -> None:
    """Raise LimitReached if today's calls are used up. Called before each request, so repairs and retries count too."""
    if problem := _out_of_calls(sum(call.automatic for call in _calls_today(home, now)), settings):
        raise LimitReached(problem)


def _out_of_calls(used: int, settings: KanbanSettings) -> str | None:
    if used < settings.daily_auto_calls:
        return None
    return f"today's automatic calls have reached the limit kanban.daily_auto_calls ({settings.daily_auto_calls})"


def _calls_today(home: Home, now: float) -> list[Call]:
    midnight = int(datetime.combine(datetime.fromtimestamp(now), time.min).timestamp())
    boards = [*all_boards(home), *([Board.locate(home)] if home.environ.get("HERMES_KANBAN_DB") else [])]
    calls: list[Call] = []
    for board in {board.path.resolve(): board for board in boards}.values():
        # Skip a damaged board file, so that it stops no other board. An error from a database server is not skipped,
        # because that would make the day look cheaper than it was.
        with suppress(BoardFileError), board.read() as store:
            calls += store.calls.since(midnight)
    return calls
