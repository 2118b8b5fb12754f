"""The `eval` verb: its flags, and its results as text."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, actor, at_least, board_of, say_result
from orchestrator.cli.output import ProgressLine, one_line, say, say_json, table
from orchestrator.domain.problem import UsageError

if TYPE_CHECKING:
    from orchestrator.operations.evaluating import Setup

Record = dict[str, Any]


def register(verbs: Verbs) -> None:
    parser = verbs.add("eval", _eval, "measure plans, duplicates, tags or files on cases with known answers")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("cases", nargs="?", metavar="CASES.jsonl", help="its fields say what is measured")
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
    parser.add_argument("--sources", metavar="FOLDER", help="the wheels of cases about files (default: beside them)")


def _eval(args: argparse.Namespace) -> None:
    from orchestrator.operations.evaluating import evaluate, evaluate_shortlist, kind_of_cases, load_cases

    path = None if args.from_board else Path(args.cases).expanduser()
    kind = kind_of_cases(path) if path else "plans"
    if args.sources and kind != "files":
        raise UsageError(f"--sources is for cases about files, and these measure {kind}.")
    if path and kind != "plans":
        _eval_search(args, path, kind)
        return
    board, setups = board_of(args), _setups(args)
    with ProgressLine() as progress:
        cases = load_cases(board, path, progress)[: args.limit]
        if args.shortlist:
            runs = evaluate_shortlist(cases, Path(args.shortlist).expanduser())
        else:
            runs = evaluate(board, actor(), cases, setups, progress, fresh=args.fresh, on_count=progress.count)
    if args.json:
        say_json(runs[0] if len(runs) == 1 and not args.shortlist else {"runs": runs})
    else:
        say(_shortlist_text(runs) if args.shortlist else _evaluation_text(runs, args.worst))


def _eval_search(args: argparse.Namespace, path: Path, kind: str) -> None:
    from orchestrator.operations.evaluating import evaluate_search

    if given := [name for name in ("model", "strategy", "prompts", "fresh", "shortlist") if getattr(args, name)]:
        raise UsageError(f"--{given[0]} is for cases with plans. Those in {path} measure {kind}, and ask no model.")
    with ProgressLine() as progress:
        runs = evaluate_search(path, args.limit, args.sources and Path(args.sources).expanduser(), progress.count)
    rows = [[name, *(_shown(run[key]) for run in runs)] for key, name in _SEARCH_FIGURES.items() if key in runs[0]]
    say_result(args, {"kind": kind, "runs": runs}, table(rows))


def _shown(figure: object) -> str:
    return "no such cases" if figure is None else f"{figure:.3f}" if isinstance(figure, float) else str(figure)


def _setups(args: argparse.Namespace) -> "list[Setup]":
    """One setup, or two to compare. A flag that is given only once applies to both."""
    from orchestrator.operations.evaluating import Setup

    choices: list[list[Any]] = [args.model or [None], args.strategy or [None], args.prompts or [None]]
    sides = max(map(len, choices))
    if sides > 2:
        raise UsageError("Two runs can be compared. Give --model, --strategy and --prompts at most twice each.")
    return [Setup(*(given[side % len(given)] for given in choices)) for side in range(sides)]


def _f1(value: float | None) -> str:
    return "none to find" if value is None else f"{value:.2f}"


def _cost(run: Record) -> str:
    if run["cost_usd"] is None:
        return "unknown"
    return f"{'over ' if run['unpriced_calls'] else ''}${run['cost_usd'] / run['cases']:.4f}"


_FIGURES: dict[str, Callable[[Record], object]] = {
    "Model": lambda run: run["model"],
    "Strategy": lambda run: run["strategy"],
    "Prompts": lambda run: run["prompts"] or "the home's",
    "Cases": lambda run: run["cases"],
    "Node F1": lambda run: _f1(run["node_f1"]),
    "Edge F1": lambda run: _f1(run["edge_f1"]),
    "Valid plans": lambda run: f"{run['valid']:.0%}",
    "Split or not, right": lambda run: f"{run['split_accuracy']:.0%}",
    "More tasks than gold": lambda run: f"{run['padded']:.0%}",
    "Empty or repeated bodies": lambda run: f"{run['bad_bodies']:.0%}",
    "Repairs": lambda run: run["repairs"],
    "Calls a card": lambda run: f"{run['calls'] / run['cases']:.1f}",
    "Tokens a card": lambda run: (
        f"{run['input_tokens'] / run['cases']:,.0f} in, {run['output_tokens'] / run['cases']:,.0f} out"
    ),
    "Cost a card": _cost,
    "Seconds a card": lambda run: f"{run['seconds_per_card']:.1f} (median {run['median_seconds']:.1f})",
}


_SEARCH_FIGURES = {
    "matching": "Matched by",
    "cases": "Cases",
    "with_duplicate": "Cases with a duplicate",
    "first": "  The answer is first",
    "in_first_five": "  The answer is in the first five",
    "in_first_ten": "  The answer is in the first ten",
    "with_lines": "Cases with a changed line",
    "line_in_prompt": "  The planner is shown one",
    "mean_prompt": "  Characters in its prompt",
    "longest_prompt": "  In the longest",
    "flagged": "  Flagged",
    "flagged_rightly": "  The duplicate itself is flagged",
    "without_duplicate": "Cases with none",
    "flagged_wrongly": "  Flagged",
    "boards": "Boards",
    "accuracy": "The first tag is right",
    "no_answer": "No tag is suggested",
    "several_tags": "Several are suggested",
}


def _evaluation_text(runs: Sequence[Record], most_cases: int) -> str:
    rows = [[name, *(str(figure(run)) for run in runs)] for name, figure in _FIGURES.items()]
    if len(runs) == 1:
        worst = [_case({"plan": row}) for row in runs[0]["results"][:most_cases] if row["score"] < 1]
        return "\n\n".join([table(rows), "The worst cases:", *worst]) if worst else table(rows)
    second = {row["id"]: row for row in runs[1]["results"]}
    pairs = [(row, second[row["id"]]) for row in runs[0]["results"]]
    differing = [(a, b) for a, b in pairs if a["score"] != b["score"]]
    differing.sort(key=lambda pair: -abs(pair[0]["score"] - pair[1]["score"]))
    wins = sum(a["score"] > b["score"] for a, b in differing)
    verdict = f"Cases in which A is better: {wins}. B: {len(differing) - wins}. Level: {len(pairs) - len(differing)}."
    biggest_gaps = [_case({"A": a, "B": b}) for a, b in differing[:most_cases]]
    return "\n\n".join([table([["", "A", "B"], *rows]), verdict, *biggest_gaps])


def _shortlist_text(runs: Sequence[Record]) -> str:
    rows = [
        [
            run["matching"],
            f"{run['offered']} of {run['profiles']}",
            f"{run['assignees_kept']:.0%}",
            f"{run['cases_with_all_kept']:.0%} of {run['cases']}",
        ]
        for run in runs
    ]
    return table([["Matched by", "Profiles offered", "Gold assignees kept", "Cases with all kept"], *rows])


def _case(sides: dict[str, Record]) -> str:
    first = next(iter(sides.values()))
    rows = _graph("gold", first["gold"])
    for side, row in sides.items():
        label = f"{side} {row['score']:.2f}"
        rows += _graph(label, row["tasks"]) or [[label, "no plan", row["failure"]]]
    return f"{first['id']}  {one_line(first['title'])}\n{indent(table(rows), '  ')}"


def _graph(label: str, tasks: Sequence[Record]) -> list[list[str]]:
    numbers = {task["key"]: str(number) for number, task in enumerate(tasks, 1)}

    def node(task: Record) -> str:
        after = f", after {' and '.join(numbers[need] for need in task['needs'])}" if task["needs"] else ""
        return f"{numbers[task['key']]}. {task['assignee']}{after}"

    return [["" if index else label, node(task), task.get("title", "")] for index, task in enumerate(tasks)]
