"""eval."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, actor, at_least, board_of
from orchestrator.cli.output import counted, say, say_json, warn
from orchestrator.errors import InvalidInput, TriagoError, UsageError
from prompts import overrides

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.evaluation.cases import Case
    from orchestrator.evaluation.runner import Runner


def register(verbs: Verbs) -> None:
    parser = verbs.add("eval", _eval, "measure the planner on cases with gold graphs")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("cases", nargs="?", metavar="CASES.jsonl", help="its rosters are in rosters/ beside it")
    source.add_argument("--from-board", action="store_true", help="use the plans that you approved or corrected")
    twice = "give it twice to compare"
    parser.add_argument("--model", action="append", metavar="PROVIDER:NAME", help=f"use this model; {twice}")
    parser.add_argument("--strategy", action="append", choices=("direct", "guided"), help=twice)
    parser.add_argument(
        "--prompts", action="append", metavar="FOLDER", help=f"templates to use, or `built-in`; {twice}"
    )
    parser.add_argument("--limit", type=at_least(1), metavar="N", help="only the first N cases")
    parser.add_argument("--worst", type=at_least(0), default=5, metavar="N", help="cases to show (default: 5)")
    parser.add_argument("--fresh", action="store_true", help="ask again, even where an earlier run has the answer")
    parser.add_argument(
        "--shortlist",
        metavar="ROSTER.json",
        help="ask no model: add these profiles, and measure how often the right ones are shortlisted",
    )


def _eval(args: argparse.Namespace) -> None:
    (_measure_shortlist if args.shortlist else _measure_plans)(args)


def _measure_shortlist(args: argparse.Namespace) -> None:
    from orchestrator.cli.evaluation_view import shortlisting
    from orchestrator.evaluation.cases import read_roster
    from orchestrator.evaluation.report import shortlist_report
    from orchestrator.llm import embeddings
    from orchestrator.llm.transport import Silent

    cases, others = _cases(board_of(args), args)[: args.limit], read_roster(Path(args.shortlist).expanduser())
    measures = dict.fromkeys([None, embeddings.similarity(Silent(), may_download=False)])
    runs = [shortlist_report(cases, others, similarity) for similarity in measures]
    if args.json:
        say_json({"runs": runs})
    else:
        say(shortlisting(runs))


def _measure_plans(args: argparse.Namespace) -> None:
    from orchestrator import config
    from orchestrator.cli.evaluation_view import evaluation
    from orchestrator.credentials import Credentials
    from orchestrator.evaluation.runner import ResultCache, Runner
    from orchestrator.llm.connection import Connection
    from orchestrator.llm.endpoint import resolve

    actor().check_is_person("run an evaluation")
    board = board_of(args)
    setups, cases = _setups(args), _cases(board, args)[: args.limit]
    home, settings = board.home, config.load(board.home)
    # Both sides are resolved first, so that a mistake in the second costs nothing.
    endpoints = [resolve(settings, Credentials.load(home), "kanban_decomposer", model) for model, _, _ in setups]
    folders = [_prompt_folder(prompts) if prompts else home.own_prompts for _, _, prompts in setups]
    home.ensure()
    runs = []
    for (_, strategy, prompts), endpoint, folder in zip(setups, endpoints, folders, strict=True):
        overrides.use(folder)
        endpoint = replace(endpoint, strategy=strategy or endpoint.strategy)
        with Connection(endpoint) as connection:
            runner = Runner(
                board, connection, settings.kanban, ResultCache(home, endpoint, settings.kanban.max_plan_tasks)
            )
            figures = _measured(runner, cases, fresh=args.fresh)
        runs.append({"model": endpoint.label, "strategy": endpoint.strategy, "prompts": prompts} | figures)
    if args.json:
        say_json(runs[0] if len(runs) == 1 else {"runs": runs})
    else:
        say(evaluation(runs, args.worst))


def _setups(args: argparse.Namespace) -> list[tuple[Any, ...]]:
    """Model, strategy and prompts for each side. What is given once holds for both."""
    choices = [args.model or [None], args.strategy or [None], args.prompts or [None]]
    sides = max(map(len, choices))
    if sides > 2:
        raise UsageError("Two runs can be compared. Give --model, --strategy and --prompts at most twice each.")
    return [tuple(given[side % len(given)] for given in choices) for side in range(sides)]


def _prompt_folder(written: str) -> Path:
    folder = overrides.BUILT_IN if written == "built-in" else Path(written).expanduser()
    if not any((overrides.BUILT_IN / path.name).exists() for path in folder.glob("*")):
        raise InvalidInput(f"{written} is not a folder with templates in it. `triago prompts list` names them.")
    return folder


def _cases(board: "Board", args: argparse.Namespace) -> "list[Case]":
    from orchestrator.evaluation.cases import board_cases, read_cases

    if not args.from_board:
        return read_cases(Path(args.cases).expanduser())
    cases, passed_over = board_cases(board)
    if passed_over:
        warn(f"Passed over, because an assignee is no longer a routable profile: {', '.join(passed_over)}.")
    if not cases:
        raise InvalidInput("This board has no plan that you approved or corrected. `triago plan --preview` makes one.")
    return cases


def _measured(runner: "Runner", cases: "list[Case]", *, fresh: bool) -> dict[str, Any]:
    from orchestrator.cli.progress import Ticker
    from orchestrator.evaluation.report import report

    for case in cases if fresh else ():
        runner.results.forget(case)
    results = {case.id: result for case in cases if (result := runner.results.find(case))}
    if reused := len(results):
        warn(f"Reusing an earlier run's answers for {counted(reused, 'case')} of {len(cases)}. --fresh asks again.")
    try:
        with Ticker(len(cases) - reused) as ticker:
            for case, result in runner.run([case for case in cases if case.id not in results], ticker):
                with ticker.finishing_one():
                    results[case.id] = result
    except (TriagoError, KeyboardInterrupt):
        remedy = f"Run it again{' without --fresh' * fresh} to go on."
        warn(f"Stopped after {len(results)} of {counted(len(cases), 'case')}. {remedy}")
        raise
    return {"reused": reused} | report(cases, results)
