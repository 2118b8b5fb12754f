"""dispatch, daemon, gc and mcp."""

import argparse
import os
import threading
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, at_least, board_of
from orchestrator.cli.output import counted, log, say, say_json, warn
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.dispatch.tick import Tick
    from orchestrator.triage.outcome import Outcome


def register(verbs: Verbs) -> None:
    dispatch = verbs.add("dispatch", _dispatch, "run one tick on the current board: supervise, start work, decompose")
    dispatch.add_argument("--dry-run", action="store_true", help="say what it would do, and do nothing")
    dispatch.add_argument("--all-boards", action="store_true")
    daemon = verbs.add("daemon", _daemon, "keep dispatching, on every board unless --board names one", json=False)
    daemon.add_argument("--pidfile", metavar="PATH", type=Path)
    daemon.add_argument("-v", "--verbose", action="store_true", help="also print promotions and guarded tasks")
    # Hermes asks for it, so its users' service files have it.
    daemon.add_argument("--force", action="store_true", help=argparse.SUPPRESS)
    for parser in (dispatch, daemon):
        parser.add_argument("--max", metavar="N", type=at_least(0), help="start at most N workers a board in one tick")
        parser.add_argument("--failure-limit", metavar="N", type=at_least(1), help="instead of kanban.failure_limit")

    collect = verbs.add("gc", _gc, "delete closed tasks' spent workspaces, old events and old logs")
    collect.add_argument("--event-retention-days", metavar="N", type=at_least(0), default=30, help="30 by default")
    collect.add_argument("--log-retention-days", metavar="N", type=at_least(0), default=30, help="30 by default")
    verbs.add("mcp", _mcp, "serve the kanban tools to an agent, over standard input and output", json=False)


def _lines(tick: "Tick", *, verbose: bool, dry_run: bool = False) -> list[str]:
    lines = []
    for board, report in tick.reports.items():
        started = "would start" if dry_run else "started"
        told = [f"{started} {one['task_id']} for {one['assignee']} {_where(one)}" for one in report.spawned]
        listed = {"crashed": report.crashed, "timed out": report.timed_out, "stale": report.stale}
        listed |= {"blocked": report.auto_blocked, "given to the default assignee": report.auto_assigned_default}
        if verbose:
            listed |= {"unassigned": report.skipped_unassigned, "guarded": report.respawn_guarded}
            listed |= {"at their profile's limit": report.skipped_per_profile_capped}
        told += [f"{what}: {', '.join(ids)}" for what, ids in listed.items() if ids]
        told += [f"reclaimed {counted(report.reclaimed, 'expired claim')}"] * bool(report.reclaimed)
        told += [f"promoted {counted(report.promoted, 'task')}"] * bool(report.promoted and verbose)
        lines += [f"[{board.slug}] {line}" if len(tick.reports) > 1 else line for line in told]
    return lines + [f"{'would decompose' if dry_run else 'decomposing'} {task_id}" for task_id in tick.auto.started]


def _where(spawned: dict[str, str]) -> str:
    return f"on {spawned['station']}" if "station" in spawned else f"in {spawned['workspace']}"


def _planned(outcome: "Outcome") -> str:
    from orchestrator.cli.plan_view import spent

    cost = f" ({spent(outcome.calls)})" if outcome.calls else ""
    return f"{outcome.task_id}: {'' if outcome.ok else 'not decomposed: '}{outcome.reason}{cost}"


def _dispatch(args: argparse.Namespace) -> int:
    from orchestrator.cli.progress import Ticker
    from orchestrator.dispatch.once import dispatch_once
    from orchestrator.dispatch.report import TickReport
    from orchestrator.dispatch.tick import Options

    if args.all_boards and args.board:
        raise UsageError("Give --board or --all-boards, not both.")
    board = board_of(args)
    options = Options(None if args.all_boards else board, args.dry_run, args.max, args.failure_limit)
    with Ticker() as ticker:
        done = dispatch_once(board.home, options, ticker.update)
    tick = done.tick
    if args.json:
        plans = {"auto_decomposed": [outcome.json() for outcome in done.decomposed], "notices": tick.all_notices}
        would = {"would_decompose": tick.auto.started} if args.dry_run else {}
        say_json(TickReport.total(tick.reports.values()) | plans | would)
    else:
        say(
            "\n".join([*_lines(tick, verbose=True, dry_run=args.dry_run), *map(_planned, done.decomposed)])
            or "Nothing started."
        )
    for notice in tick.all_notices:
        warn(f"triago: {notice}")
    return 1 if tick.broken else 0


def stop_on_signal() -> threading.Event:
    import signal

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def _daemon(args: argparse.Namespace) -> None:
    keep_dispatching(args, stop_on_signal())


def keep_dispatching(args: argparse.Namespace, stop: threading.Event) -> None:
    from contextlib import ExitStack

    from orchestrator.dispatch.daemon import run_daemon
    from orchestrator.dispatch.tick import Options
    from orchestrator.home import Home

    home = Home.locate()
    is_pinned = args.board or home.environ.get("HERMES_KANBAN_DB") or home.environ.get("HERMES_KANBAN_BOARD")
    options = Options(board_of(args) if is_pinned else None, most=args.max, failure_limit=args.failure_limit)
    standing: set[str] = set()

    def on_tick(tick: "Tick") -> None:
        # What stays true from tick to tick is said once.
        lasting = [*tick.all_notices, *(_lines(tick, verbose=True) if args.verbose else ())]
        for line in dict.fromkeys([*_lines(tick, verbose=False), *(line for line in lasting if line not in standing)]):
            log(line)
        standing.clear()
        standing.update(lasting)

    with ExitStack() as stack:
        home.ensure()
        if args.pidfile:
            args.pidfile.write_text(f"{os.getpid()}\n")
            stack.callback(args.pidfile.unlink, missing_ok=True)
        log(f"dispatching {options.board.storage if options.board else f'every board in {home.root}'}")
        run_daemon(home, options, stop, on_tick, lambda outcome: log(_planned(outcome)))
    log("stopped. Workers that are running go on, and the next dispatcher adopts them")


def _gc(args: argparse.Namespace) -> None:
    from orchestrator.dispatch.cleanup import Collected, collect

    board, done = board_of(args), Collected()
    if board.exists():
        with board.write() as store:
            done = collect(board, store, event_days=args.event_retention_days, log_days=args.log_retention_days)
    if args.json:
        say_json(asdict(done))
        return
    workspaces, events = counted(len(done.workspaces), "workspace"), counted(done.events, "event")
    say(f"Deleted {workspaces}, {events} and {counted(done.logs, 'log')}.")
    for folder in done.workspaces:
        say(f"Deleted {folder}")
    for folder, reason in done.kept.items():
        say(f"Kept {folder}: {reason}")
    if done.kept:
        warn("To delete a worktree anyway, with all that it holds: git worktree remove --force FOLDER")


def _mcp(args: argparse.Namespace) -> None:
    from orchestrator.mcp.server import build_server

    build_server(board_of(args)).run("stdio")
