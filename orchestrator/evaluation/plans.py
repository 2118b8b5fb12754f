"""Runs the planner on evaluation cases, and measures how close its plans come to the gold plans.

No card is created or changed, but each request is added to the board's record of calls. Results are cached on disk, so
an interrupted run does not pay for a case twice.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from statistics import fmean, median
from typing import Any

from pydantic import BaseModel, ValidationError

import decomposer
import specifier
from decomposer.decompose import decompose
from decomposer.plan import Plan, Score, score, summary
from decomposer.routing import shortlist
from orchestrator.board.board import Board
from orchestrator.config import KanbanSettings
from orchestrator.domain.problem import ModelError
from orchestrator.domain.records import frozen
from orchestrator.evaluation.cases import Case
from orchestrator.home import Home
from orchestrator.llm.connection import Connection, map_concurrently
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import Ledger, Spending, spending
from orchestrator.llm.transport import Failure, Progress
from orchestrator.workspaces.outgoing import gate_for
from profiles.profile import DEFAULT, Profile
from prompts import overrides
from prompts.model import Similarity

_REJECTED = ("invalid", "truncated", "empty")
# Failures that count against the card. Any other is the provider's, and stops the run instead of scoring every case as
# a bad plan.
_CARD_FAILURES = ("too_long", "refused", "timeout")


class Result(BaseModel):
    plan: Plan
    # Why there are no tasks, if there are none.
    failure: str = ""
    repairs: int
    seconds: float
    spending: Spending


class ResultCache:
    """Keeps a file for each case's result. Its path is a hash of everything that could change the plan."""

    def __init__(self, home: Home, endpoint: Endpoint, max_tasks: int) -> None:
        packages = [Path(str(package.__file__)).parent for package in (decomposer, specifier)]
        files = [path for folder in [*overrides.search_path(), *packages] for path in sorted(folder.glob("*.*"))]
        planner = [(path.name, sha256(path.read_bytes()).hexdigest()) for path in files if path.is_file()]
        tuning = endpoint.settings.model_dump(
            include={"context_length", "max_tokens", "reasoning_effort", "extra_body", "small"}
        )
        self._folder = (
            home.state_folder / "evals" / _digest(endpoint.identity, endpoint.strategy, tuning, max_tasks, planner)
        )

    def find(self, case: Case) -> Result | None:
        try:
            return Result.model_validate_json(self._path(case).read_bytes())
        except (FileNotFoundError, ValidationError):
            # A file may be incomplete if the process was killed. The case is then run again.
            return None

    def keep(self, case: Case, result: Result) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path(case).write_text(result.model_dump_json(), encoding="utf-8")

    def forget(self, case: Case) -> None:
        self._path(case).unlink(missing_ok=True)

    def _path(self, case: Case) -> Path:
        # The gold plan is not in the hash, so correcting it needs no new request.
        roster = [(profile.name, profile.description) for profile in case.roster if profile.routable]
        return self._folder / f"{_digest(case.id, asdict(case.card), roster, case.owner)}.json"


def _digest(*values: object) -> str:
    return sha256(json.dumps(values).encode()).hexdigest()[:16]


@frozen
class Runner:
    board: Board
    connection: Connection
    settings: KanbanSettings
    results: ResultCache

    def run(self, cases: Sequence[Case], progress: Progress) -> Iterator[tuple[Case, Result]]:
        """Plan the cases, and yield each result when it is ready."""
        if cases:
            # Load first, so that the loading time is not counted against a card.
            self.connection.transport.prepare(progress)
            self.connection.warm_up()
        return map_concurrently(self.connection, lambda case: (case, self._planned(case, progress)), cases)

    def _planned(self, case: Case, progress: Progress) -> Result:
        with self.board.write() as store:
            ledger, started, is_final = Ledger(store, "eval"), time.monotonic(), True
            try:
                plan = decompose(
                    self.connection.model(ledger, gate_for(self.board, store), progress),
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
                if isinstance(error, Failure) and error.kind not in _CARD_FAILURES:
                    raise
                plan, failure = Plan(), str(error)
                is_final = not (isinstance(error, Failure) and error.kind == "timeout")
            seconds, calls = time.monotonic() - started, ledger.calls
        repairs = sum(call.outcome in _REJECTED for call in calls[:-1])
        result = Result(plan=plan, failure=failure, repairs=repairs, seconds=seconds, spending=spending(calls))
        if is_final:
            self.results.keep(case, result)
        return result


def report(cases: Sequence[Case], results: Mapping[str, Result]) -> dict[str, Any]:
    """The figures of one run. Under `results`, each case's plan is shown beside its gold plan, worst first."""
    scores = {case.id: score(results[case.id].plan.tasks, case.gold) for case in cases}
    spent = [result.spending for result in results.values()]
    seconds = [result.seconds for result in results.values()]
    costs = [one.cost_usd for one in spent if one.cost_usd is not None]
    shares = {name: value and round(value, 4) for name, value in summary(list(scores.values())).items()}
    return {
        "cases": len(cases),
        **shares,
        "repairs": sum(result.repairs for result in results.values()),
        "calls": sum(one.calls for one in spent),
        "input_tokens": sum(one.input_tokens for one in spent),
        "output_tokens": sum(one.output_tokens for one in spent),
        "cost_usd": round(sum(costs), 8) if costs else None,
        "unpriced_calls": sum(one.unpriced_calls for one in spent),
        "seconds_per_card": round(fmean(seconds), 2),
        "median_seconds": round(median(seconds), 2),
        "results": [
            _row(case, results[case.id], scores[case.id])
            for case in sorted(cases, key=lambda case: scores[case.id].overall)
        ],
    }


def _row(case: Case, result: Result, scored: Score) -> dict[str, Any]:
    return {
        "id": case.id,
        "title": case.card.title,
        "score": round(scored.overall, 4),
        "failure": result.failure or None,
        "seconds": round(result.seconds, 2),
        "tasks": [task.model_dump() for task in result.plan.tasks],
        "notes": result.plan.notes,
        "gold": [task.model_dump() for task in case.gold],
    }


def shortlist_report(cases: Sequence[Case], others: Sequence[Profile], similarity: Similarity | None) -> dict[str, Any]:
    """How often the shortlist keeps the profiles that a case needs. No model is asked.

    The profiles in `others` are added to each case's roster, to make it large enough to need a shortlist.
    """
    sizes, offered, found = [], [], []
    for case in cases:
        # Sorted by name, like a real roster.
        by_name = {profile.name: profile for profile in [*others, *case.roster] if profile.routable}
        roster = [by_name[name] for name in sorted(by_name)]
        names = {profile.name for profile in shortlist(lambda: similarity, case.card, roster)}
        sizes.append(len(roster))
        offered.append(len(names))
        found.append([name in names for name in {task.assignee for task in case.gold}])
    return {
        "matching": "words and meaning" if similarity else "words",
        "cases": len(cases),
        "profiles": round(fmean(sizes)),
        "offered": round(fmean(offered)),
        "assignees_kept": round(fmean(kept for case in found for kept in case), 4),
        "cases_with_all_kept": round(fmean(map(all, found)), 4),
    }
