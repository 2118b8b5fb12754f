"""What the planner made of each case. It is kept on disk, so that an interrupted run pays for no case twice."""

import json
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

import decomposer
import specifier
from decomposer.plan import Plan
from orchestrator.evaluation.cases import Case
from orchestrator.home import Home
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import Spending
from prompts import overrides


class Result(BaseModel):
    plan: Plan
    # Why there are no tasks, if there are none.
    failure: str = ""
    repairs: int
    seconds: float
    spending: Spending


class Results:
    """A file for each case, under a digest of everything that could change its plan."""

    def __init__(self, home: Home, endpoint: Endpoint, max_tasks: int) -> None:
        packages = [Path(str(package.__file__)).parent for package in (decomposer, specifier)]
        files = [path for folder in [*overrides.search_path(), *packages] for path in sorted(folder.glob("*.*"))]
        planner = [(path.name, sha256(path.read_bytes()).hexdigest()) for path in files if path.is_file()]
        tuning = endpoint.settings.model_dump(
            include={"context_length", "max_tokens", "reasoning_effort", "extra_body"}
        )
        self._folder = (
            home.state_folder / "evals" / _digest(endpoint.identity, endpoint.strategy, tuning, max_tasks, planner)
        )

    def find(self, case: Case) -> Result | None:
        try:
            return Result.model_validate_json(self._path(case).read_bytes())
        except (FileNotFoundError, ValidationError):
            # A file that was cut short by a kill is as good as none.
            return None

    def keep(self, case: Case, result: Result) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path(case).write_text(result.model_dump_json(), encoding="utf-8")

    def forget(self, case: Case) -> None:
        self._path(case).unlink(missing_ok=True)

    def _path(self, case: Case) -> Path:
        # The gold is left out, so that a corrected label is scored at no cost.
        roster = [(profile.name, profile.description) for profile in case.roster if profile.routable]
        return self._folder / f"{_digest(case.id, asdict(case.card), roster, case.owner)}.json"


def _digest(*values: object) -> str:
    return sha256(json.dumps(values).encode()).hexdigest()[:16]
