"""Measuring plans, duplicates, tags and files on cases with known answers. No card is made or changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import InvalidInput, Remedy, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.evaluation.cases import Case, board_cases, fields_in, read_cases, read_roster
from orchestrator.evaluation.search import duplicates_report, files_report, labels_report
from orchestrator.llm import embeddings
from orchestrator.llm.transport import Progress, Silent
from orchestrator.operations.permissions import require_person
from prompts import overrides

if TYPE_CHECKING:
    from orchestrator.evaluation.plans import Runner


@frozen
class Setup:
    """One side of a comparison. None means what the home would use."""

    model: str | None = None
    strategy: Literal["direct", "guided"] | None = None
    # A folder of templates, or "built-in".
    prompts: str | None = None


def load_cases(board: Board, path: Path | None, progress: Progress) -> list[Case]:
    """With no path, the cases are the board's plans that a person approved or corrected."""
    if path:
        return read_cases(path)
    cases, passed_over = board_cases(board)
    if passed_over:
        progress.notice(f"Passed over, because an assignee is no longer a routable profile: {', '.join(passed_over)}.")
    if not cases:
        raise InvalidInput(
            "This board has no plan that you approved or corrected.",
            Remedy("plan", rest="IDEA --preview", purpose="To make one"),
        )
    return cases


def kind_of_cases(path: Path) -> str:
    """What a file's cases measure: "plans", "duplicates", "labels" or "files"."""
    fields = fields_in(path)
    kinds = {"gold": "plans", "duplicates": "duplicates", "label": "labels", "file": "files"}
    return next((kind for field, kind in kinds.items() if field in fields), "plans")


def evaluate_search(
    path: Path, limit: int | None, sources: Path | None, on_count: Callable[[int, int], None]
) -> list[dict[str, Any]]:
    """One report for matching by words, and for cards a second if the encoder is installed. No model is asked."""
    if (kind := kind_of_cases(path)) == "files":
        return [files_report(path, limit, sources or path.parent, on_count)]
    measure = duplicates_report if kind == "duplicates" else labels_report
    return [
        {"matching": "words and meaning" if similarity else "words"} | measure(path, limit, similarity, on_count)
        for similarity in dict.fromkeys([None, embeddings.similarity(Silent(), may_download=False)])
    ]


def evaluate_shortlist(cases: Sequence[Case], roster: Path) -> list[dict[str, Any]]:
    """One report for matching by words, and a second if the sentence encoder is installed."""
    from orchestrator.evaluation.plans import shortlist_report

    others, measures = read_roster(roster), dict.fromkeys([None, embeddings.similarity(Silent(), may_download=False)])
    return [shortlist_report(cases, others, similarity) for similarity in measures]


def evaluate(
    board: Board,
    actor: Actor,
    cases: Sequence[Case],
    setups: Sequence[Setup],
    progress: Progress,
    *,
    fresh: bool = False,
    on_count: Callable[[int, int], None] = lambda done, total: None,
) -> list[dict[str, Any]]:
    """One report for each setup. Earlier answers are reused unless `fresh`."""
    from orchestrator.evaluation.plans import ResultCache, Runner
    from orchestrator.llm.connection import Connection
    from orchestrator.llm.endpoint import resolve

    require_person(actor, "run an evaluation")
    home, settings = board.home, config.load(board.home)
    # Both sides are resolved first, so that a mistake in the second costs nothing.
    endpoints = [resolve(settings, Credentials.load(home), "kanban_decomposer", setup.model) for setup in setups]
    folders = [_prompt_folder(setup.prompts) if setup.prompts else home.prompt_overrides for setup in setups]
    home.ensure()
    reports = []
    for setup, endpoint, folder in zip(setups, endpoints, folders, strict=True):
        overrides.use(folder)
        endpoint = replace(endpoint, strategy=setup.strategy or endpoint.strategy)
        with Connection(endpoint) as connection:
            cache = ResultCache(home, endpoint, settings.kanban.max_plan_tasks)
            figures = _measure(Runner(board, connection, settings.kanban, cache), cases, fresh, progress, on_count)
        reports.append({"model": endpoint.label, "strategy": endpoint.strategy, "prompts": setup.prompts} | figures)
    return reports


def _prompt_folder(written: str) -> Path:
    folder = overrides.BUILT_IN if written == "built-in" else Path(written).expanduser()
    if not any((overrides.BUILT_IN / path.name).exists() for path in folder.glob("*")):
        raise InvalidInput(
            f"{written} is not a folder with templates in it.", Remedy("prompts list", purpose="To see their names")
        )
    return folder


def _measure(
    runner: "Runner", cases: Sequence[Case], fresh: bool, progress: Progress, on_count: Callable[[int, int], None]
) -> dict[str, Any]:
    from orchestrator.evaluation.plans import report

    for case in cases if fresh else ():
        runner.results.forget(case)
    results = {case.id: result for case in cases if (result := runner.results.find(case))}
    if reused := len(results):
        progress.notice(f"Reusing an earlier run's answers for {_cases(reused)} of {len(cases)}. --fresh asks again.")
    try:
        on_count(reused, len(cases))
        for case, result in runner.run([case for case in cases if case.id not in results], progress):
            results[case.id] = result
            on_count(len(results), len(cases))
    except (TriagoError, KeyboardInterrupt):
        again = "Run it again without --fresh" if fresh else "Run it again"
        progress.notice(f"Stopped after {len(results)} of {_cases(len(cases))}. {again} to go on.")
        raise
    return {"reused": reused} | report(cases, results)


def _cases(number: int) -> str:
    return "1 case" if number == 1 else f"{number:,} cases"
