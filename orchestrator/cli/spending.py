"""cost and calls."""

import argparse
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, at_least, board_of
from orchestrator.cli.output import moment, say, say_json, table

if TYPE_CHECKING:
    from orchestrator.domain import Call

_DEAREST_CARDS = 20


def register(verbs: Verbs) -> None:
    cost = verbs.add("cost", _cost, "add up model calls, tokens and money, by card, model and day")
    cost.add_argument("--days", metavar="N", type=at_least(1), help="only the last N days")
    cost.add_argument("--all-boards", action="store_true")
    calls = verbs.add("calls", _calls, "list the requests made to models, failed ones too")
    calls.add_argument(
        "id", metavar="ID", nargs="?", help="this task's or profile's, with the exact prompts and replies"
    )


def _money(amount: float | None, unpriced: int = 0) -> str:
    return "unknown" if amount is None else f"${amount:,.4f}{f' + {unpriced} unknown' if unpriced else ''}"


def _cost(args: argparse.Namespace) -> None:
    from orchestrator import config
    from orchestrator.board.boards import all_boards
    from orchestrator.triage.cost import cost_report, today_json

    board, now = board_of(args), time.time()
    report = cost_report(
        all_boards(board.home) if args.all_boards else [board], int(now - args.days * 86400) if args.days else 0
    )
    settings = config.load(board.home).kanban
    today = today_json(board.home, settings)
    if args.json:
        say_json(report | {"today": today})
        return

    def row(name: str, sums: dict[str, Any], remark: str = "") -> list[str]:
        counts = [f"{sums[field]:,}" for field in ("calls", "input_tokens", "output_tokens")]
        return [name, *counts, _money(sums["cost_usd"], sums["unpriced_calls"]), remark]

    cards = sorted(report["by_card"], key=lambda card: (-(card["cost_usd"] or 0), -card["input_tokens"]))
    sections = [
        [row(model["model"], model) for model in report["by_model"]],
        [row(day["day"], day) for day in report["by_day"]],
        [row(card["task_id"] or "no card", card, card["title"] or "") for card in cards[:_DEAREST_CARDS]],
    ]
    rows = [["", "CALLS", "IN", "OUT", "COST", ""], row("total", report)]
    say(table([*rows, *(line for section in sections if section for line in [[""] * 6, *section])]))
    if len(cards) > _DEAREST_CARDS:
        say(f"and {len(cards) - _DEAREST_CARDS:,} cheaper cards, which --json lists")
    used = f"{today['automatic_calls']} of {settings.daily_auto_calls} automatic calls"
    say(f"\nToday, over all boards: {used}, and {_money(today['spent_usd'])} of ${settings.daily_spend_usd:g}.")
    if today["problem"]:
        say(f"Automation is paused: {today['problem']}.")


def _calls(args: argparse.Namespace) -> None:
    from orchestrator.cli.plan_view import spent
    from orchestrator.triage.cost import call_json

    board = board_of(args)
    with board.read() as store:
        if not args.id:
            calls = store.calls.since(0)
        elif profile := board.home.roster.find(args.id):
            calls = [call for call in store.calls.since(0) if call.profile == profile]
        else:
            calls = store.calls.of(store.tasks.get(args.id).id)
        told = [call_json(store, call) if args.id else asdict(call) for call in calls]
    if args.json:
        say_json(told)
        return
    heading = ["WHEN", "FOR", "PURPOSE", "MODEL", "IN", "OUT", "OUTCOME"]
    say(f"{table([heading, *map(_row, calls)])}\n\n{spent(calls)}." if calls else "No calls.")
    for number, call in enumerate(told if args.id else (), 1):
        for role, content in [*((one["role"], one["content"]) for one in call["request"]), ("reply", call["reply"])]:
            say(f"\n--- call {number}, {role} ---\n{'(none)' if content is None else content}")


def _row(call: "Call") -> list[str]:
    tokens = ["?" if count is None else str(count) for count in (call.input_tokens, call.output_tokens)]
    outcome = ": ".join(filter(None, [call.outcome, call.error]))
    return [moment(call.created_at), call.task_id or call.profile or "-", call.purpose, call.model, *tokens, outcome]
