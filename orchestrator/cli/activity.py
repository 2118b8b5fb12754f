"""The verbs that show what has been happening: tail, watch, log, cost and calls."""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from orchestrator.cli.arguments import Verbs, actor, at_least, board_of, full_id
from orchestrator.cli.output import (
    escape_controls,
    moment,
    money,
    one_line,
    say,
    say_json,
    say_large_json,
    spent,
    table,
)
from orchestrator.domain.plan import Call
from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Event, Task

_TAIL_BYTES = 4096
_LOOK_BACK_EVENTS = 20
_MAX_CARDS_LISTED = 20


def register(verbs: Verbs) -> None:
    tail = verbs.add_for_task("tail", _tail, "print a task's events, and go on as more come")
    watch = verbs.add("watch", _watch, "print the whole board's events as they come")
    watch.add_argument("--assignee", metavar="PROFILE", type=str.lower, help="only this profile's tasks")
    watch.add_argument("--tenant", metavar="NAME", help="only this tenant's tasks")
    watch.add_argument("--kinds", metavar="KIND,...", default="", help="such as completed,blocked,gave_up")
    for parser in (tail, watch):
        parser.add_argument("--interval", metavar="SECONDS", type=_interval, default=0.25, help="between looks")
        # A chat sets this to False, since it sends one reply and cannot wait for more events.
        parser.set_defaults(follows=True)

    log = verbs.add_for_task("log", _log, "print what a task's workers wrote")
    log.add_argument("--tail", metavar="BYTES", type=at_least(0), nargs="?", const=_TAIL_BYTES, help="only the end")
    log.add_argument("--raw", action="store_true", help="an agent's own JSON, and not a transcript")

    cost = verbs.add("cost", _cost, "add up what Triago's model calls and your agents' runs have cost")
    cost.add_argument("--days", metavar="N", type=at_least(1), help="only the last N days")
    cost.add_argument("--all-boards", action="store_true", help="cover every board")
    calls = verbs.add("calls", _calls, "list the requests made to models, failed ones too")
    # The argument may be a profile's name, which takes precedence over a prefix of a task's id.
    calls.set_defaults(expands_ids=False)
    calls.add_argument(
        "id", metavar="ID", nargs="?", help="this task's or profile's, with the exact prompts and replies"
    )


def _interval(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError("must be more than 0, and at most a day")
    return float(text)


def _tail(args: argparse.Namespace) -> None:
    with board_of(args).read() as store:
        task, cursor = store.tasks.get(args.id), store.events.last_id()
        earlier = store.events.of(task.id)
    for event in earlier:
        _print(args, event, task)
    _follow(args, cursor, lambda event, _: event.task_id == task.id)


def _watch(args: argparse.Namespace) -> None:
    kinds = set(args.kinds.replace(",", " ").split())

    def is_wanted(event: Event, task: Task | None) -> bool:
        matches = all(getattr(args, name) in (None, getattr(task, name, None)) for name in ("assignee", "tenant"))
        return matches and (not kinds or event.kind in kinds)

    with board_of(args).read() as store:
        cursor = store.events.last_id() - (0 if args.follows else _LOOK_BACK_EVENTS)
    _follow(args, cursor, is_wanted)


def _follow(args: argparse.Namespace, cursor: int, is_wanted: Callable[[Event, Task | None], bool]) -> None:
    """Prints the events after `cursor`. If `args.follows`, goes on until Ctrl-C, which is not an error."""
    board = board_of(args)
    try:
        while True:
            with board.read() as store:
                events = [(event, store.tasks.find(event.task_id)) for event in store.events.after(cursor)]
            for event, task in events:
                cursor = event.id
                if is_wanted(event, task):
                    _print(args, event, task)
            if not args.follows:
                return
            if not events:
                time.sleep(args.interval)
    except KeyboardInterrupt:
        return


def _print(args: argparse.Namespace, event: Event, task: Task | None) -> None:
    from orchestrator.cli.task_view import payload_text

    if args.json:
        say_json(asdict(event), one_line=True)
    else:
        title = f" ({one_line(task.title)})" if task else ""
        payload = one_line(payload_text(event.payload))
        say(f"{moment(event.created_at)}  {event.task_id}{title}  {event.kind}  {payload}".rstrip())


def _log(args: argparse.Namespace) -> None:
    from orchestrator.views.activity import pieces_of

    board = board_of(args)
    with board.read() as store:
        task_id = store.tasks.get(args.id).id
        if actor().is_worker and store.authors.marked_among([task_id]):
            raise Conflict(f"A worker cannot read the log of {task_id}, which has an outsider's text. Use `show`.")
    log = board.open_log(task_id)
    pieces = pieces_of(log, args.tail, raw=args.raw or args.json) if log else iter(())
    if args.json:
        opening = json.dumps({"task_id": args.id, "path": str(board.log(args.id)), "log": ""}, indent=2)
        print(opening.removesuffix('"\n}'), end="")
        for piece in pieces:
            print(json.dumps(piece)[1:-1], end="")
        say('"\n}')
        return
    last = ""
    for last in pieces:
        print(escape_controls(last), end="")
    if not last.endswith("\n"):
        say("" if log else "No worker has run this task.")


def _cost(args: argparse.Namespace) -> None:
    from orchestrator import config
    from orchestrator.board.board import all_boards
    from orchestrator.views.activity import cost_report
    from orchestrator.views.status import today_json

    board, now = board_of(args), time.time()
    report = cost_report(
        all_boards(board.home) if args.all_boards else [board], int(now - args.days * 86400) if args.days else 0
    )
    settings = config.load(board.home).kanban
    today = today_json(board.home, settings)
    if args.json:
        say_large_json(report | {"today": today})
        return

    def row(name: str, sums: dict[str, Any], remark: str = "") -> list[str]:
        counts = [f"{sums[field]:,}" for field in ("calls", "input_tokens", "output_tokens")]
        return [name, *counts, money(sums["cost_usd"], sums["unpriced_calls"]), remark]

    cards = sorted(report["by_card"], key=lambda card: (-(card["cost_usd"] or 0), -card["input_tokens"]))
    sections = [
        [row(model["model"], model) for model in report["by_model"]],
        [row(day["day"], day) for day in report["by_day"]],
        [row(card["task_id"] or "no card", card, card["title"] or "") for card in cards[:_MAX_CARDS_LISTED]],
    ]
    rows = [["TRIAGO", "CALLS", "IN", "OUT", "COST", ""], row("total", report)]
    say(table([*rows, *(line for section in sections if section for line in [[""] * 6, *section])]))
    if len(cards) > _MAX_CARDS_LISTED:
        say(f"and {len(cards) - _MAX_CARDS_LISTED:,} cheaper cards, which --json lists")
    if report["agents"]["runs"]:
        say(f"\n{_agents_table(report['agents'])}\n\nBilled in all, as far as is known: {money(report['total_usd'])}")
    used = f"{today['automatic_calls']} of {settings.daily_auto_calls} automatic calls"
    spent = "an unknown share" if today["spent_usd"] is None else money(today["spent_usd"])
    say(f"\nToday, over all boards: {used}, and {spent} of ${settings.daily_spend_usd:g}.")
    say(f"Agents have been billed {money(today['agents_billed_usd'])} of ${settings.daily_agent_usd:g} today.")
    if today["problem"]:
        say(f"Automation is paused: {today['problem']}.")
    if today["agents_problem"]:
        say(f"Billed work waits: {today['agents_problem']}.")


def _agents_table(agents: dict[str, Any]) -> str:
    def row(name: str, sums: dict[str, Any], remark: str = "") -> list[str]:
        counts = [f"{sums[field]:,}" for field in ("runs", "input_tokens", "cached_tokens", "output_tokens")]
        covered = money(sums["subscription_usd"]) if sums["subscription_runs"] else "-"
        return [name, *counts, money(sums["billed_usd"], sums["unknown_runs"]), covered, remark]

    def dearest(rows: list[dict[str, Any]], kind: str) -> list[list[str]]:
        rows = sorted(rows, key=lambda one: (-(one["billed_usd"] or 0), -one["input_tokens"]))
        shown = [row(one["task_id"], one, f"{kind}{one_line(one['title'] or '')}") for one in rows[:_MAX_CARDS_LISTED]]
        return shown + ([["", *[""] * 6, f"and {more:,} more"]] if (more := len(rows) - len(shown)) else [])

    sections = [
        [row(one["model"], one) for one in agents["by_model"]],
        [row(one["day"], one) for one in agents["by_day"]],
        dearest(agents["by_plan"], "whole plan: "),
        dearest(agents["by_card"], ""),
    ]
    rows = [["AGENTS", "RUNS", "IN", "CACHED", "OUT", "BILLED", "SUBSCRIPTION", ""], row("total", agents)]
    return table([*rows, *(line for section in sections if section for line in [[""] * 8, *section])])


def _calls(args: argparse.Namespace) -> None:
    from orchestrator.views.activity import call_json

    board = board_of(args)
    with board.read() as store:
        if not args.id:
            calls = store.calls.since(0)
        elif profile := board.home.roster.find(args.id):
            calls = [call for call in store.calls.since(0) if call.profile == profile]
        else:
            calls = store.calls.of(store.tasks.get(full_id(args, args.id)).id)
        records = [call_json(store, call) if args.id else asdict(call) for call in calls]
    if args.json:
        say_json(records)
        return
    heading = ["WHEN", "FOR", "PURPOSE", "MODEL", "IN", "OUT", "OUTCOME"]
    say(f"{table([heading, *map(_row, calls)])}\n\n{spent(calls)}." if calls else "No calls.")
    for number, call in enumerate(records if args.id else (), 1):
        for role, content in [*((one["role"], one["content"]) for one in call["request"]), ("reply", call["reply"])]:
            say(f"\n--- call {number}, {role} ---\n{'(none)' if content is None else content}")


def _row(call: Call) -> list[str]:
    tokens = ["?" if count is None else str(count) for count in (call.input_tokens, call.output_tokens)]
    outcome = ": ".join(filter(None, [call.outcome, call.error]))
    return [moment(call.created_at), call.task_id or call.profile or "-", call.purpose, call.model, *tokens, outcome]
