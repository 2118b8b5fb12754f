"""`triage --investigate` and `triage --drop-test`."""

import argparse
from textwrap import indent

from orchestrator.cli.arguments import actor, board_of, dollars, duration, filter_of, interruptible, say_result, warn_of
from orchestrator.cli.output import ProgressLine, one_line, say, say_json
from orchestrator.domain.problem import UsageError


def add_flags(triage: argparse.ArgumentParser, act: "argparse._MutuallyExclusiveGroup") -> None:
    act.add_argument(
        "--investigate", action="store_true", help="have an agent write a failing test for each bug report"
    )
    act.add_argument("--drop-test", action="store_true", help="free the named cards from a test that is wrong")
    triage.add_argument("--by", metavar="PROFILE", help="who investigates (default: the card's assignee)")
    triage.add_argument("--budget", metavar="USD", type=dollars, help="for each investigation (default: 2)")
    triage.add_argument("--max-runtime", metavar="TIME", type=duration, help="for each investigation (default: 20m)")
    triage.add_argument("--dry-run", action="store_true", help="only say which cards would be investigated or started")


def check_flags(args: argparse.Namespace) -> None:
    if not args.investigate and (args.by or args.budget is not None or args.max_runtime is not None):
        raise UsageError("--by, --budget and --max-runtime go with --investigate.")
    if args.dry_run and not (args.investigate or args.start):
        raise UsageError("--dry-run goes with --investigate or --start.")
    if args.investigate and args.model:
        raise UsageError("An investigation uses a profile's agent, so give --by PROFILE in place of --model.")
    if args.investigate and not (args.ids or args.all):
        raise UsageError("Name the cards to investigate, or give --all.")
    if args.drop_test and (not args.ids or args.model or args.fresh):
        raise UsageError("--drop-test takes the ids of cards, and nothing else.")


class _Printed:
    """For a dry run, whose announcement is its result."""

    def update(self, status: str) -> None:
        pass

    def notice(self, text: str) -> None:
        say(text)

    def wait(self, seconds: float, cause: str) -> None:
        pass


def investigate(args: argparse.Namespace) -> int:
    from orchestrator.operations import investigating

    bounds = args.by, args.budget, args.max_runtime
    request = investigating.InvestigateRequest(args.ids or None, filter_of(args), *bounds, args.fresh, args.dry_run)
    with interruptible(), ProgressLine() as progress:
        shown = _Printed() if args.dry_run and not args.json else progress
        result = investigating.investigate(board_of(args), actor(), request, shown)
    warn_of(result.refused.values())
    if args.json:
        say_json(result.json())
        return int(not result.ok)
    for found, card in zip(result.found, result.cards, strict=True):
        remarks = [
            found.reason,
            *(f"test: {path}" for path in found.paths),
            *(f"suspect: {suspect}" for suspect in found.suspects),
            *(f"? {question}" for question in found.questions),
        ]
        say(f"{found.task_id}  {found.label}  {one_line(card['title'])}")
        say(indent("\n".join(map(one_line, remarks)), "  "))
    if result.found:
        say("\nFor the evidence: triago show ID. To assess the cards with it: triago triage ID...")
    if result.spending.runs:
        say(f"Agents: {result.spending}.")
    return int(not result.ok)


def drop_tests(args: argparse.Namespace) -> int:
    from orchestrator.operations.investigating import drop_test

    dropped = [drop_test(board_of(args), actor(), task_id) for task_id in dict.fromkeys(args.ids)]
    lines = [f"{one.task_id} no longer has to pass {one_line(', '.join(one.paths))}." for one in dropped]
    if any(one.given_commit for one in dropped):
        lines.append("A branch that has the test keeps it. Its next worker is told to mend it or take it out.")
    say_result(args, {"ok": True, "dropped": [one.task_id for one in dropped]}, "\n".join(lines))
    return 0
