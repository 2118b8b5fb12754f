"""The verbs that keep work running: serve, dashboard, dispatch, daemon, gc, mcp and worker."""

import argparse
import gc
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from orchestrator.cli.arguments import Verbs, actor, at_least, board_of, say_result, warn_of
from orchestrator.cli.output import ProgressLine, counted, log, say, spent, warn
from orchestrator.domain.problem import TriagoError, UsageError
from orchestrator.home import Home

if TYPE_CHECKING:
    from socket import socket

    from orchestrator.operations.dispatching import Tick
    from orchestrator.operations.planning import Outcome
    from orchestrator.operations.serving import Page, Service

_PORT = 9120
_LOOPBACK = "127.0.0.1"
_EXPOSED = "Other machines can reach it, without encryption. Whoever has the token can run commands as you."
_FALSE_WORDS = ("0", "false", "no", "off")


def register(verbs: Verbs) -> None:
    for name, summary in (
        ("serve", "run the dashboard and the dispatcher together"),
        ("dashboard", "serve the page and its REST API, without a dispatcher"),
    ):
        parser = verbs.add(name, _serve, summary, json=False)
        parser.set_defaults(dispatches=name == "serve", max=None, failure_limit=None, verbose=False, pidfile=None)
        meaning = f"{_PORT} by default; 0 takes a free one"
        parser.add_argument("--port", metavar="N", type=at_least(0, most=65535), default=_PORT, help=meaning)
        parser.add_argument("--host", metavar="ADDRESS", default=_LOOPBACK, help="listen there, not on loopback")
        parser.add_argument(
            "--allow-host", metavar="NAME", action="append", default=[], help="also answer to this name (repeatable)"
        )
        parser.add_argument("--no-open", action="store_true", help="do not open a browser")
        parser.set_defaults(install=False, uninstall=False, as_service=False)
        if name == "serve":
            service = parser.add_mutually_exclusive_group()
            service.add_argument("--install", action="store_true", help="run it as a service, now and at each login")
            service.add_argument("--uninstall", action="store_true", help="stop and remove that; its workers go on")
            # The installed service is started with this.
            service.add_argument("--as-service", action="store_true", help=argparse.SUPPRESS)

    dispatch = verbs.add("dispatch", _dispatch, "run one tick on the current board: supervise, start work, decompose")
    dispatch.add_argument("--dry-run", action="store_true", help="say what it would do, and do nothing")
    dispatch.add_argument("--all-boards", action="store_true", help="cover every board")
    daemon = verbs.add("daemon", _daemon, "keep dispatching, on every board unless --board names one", json=False)
    daemon.add_argument("--pidfile", metavar="PATH", type=Path, help="keep the daemon's pid in this file while it runs")
    daemon.add_argument("-v", "--verbose", action="store_true", help="also print promotions and guarded tasks")
    # Accepted and ignored. Hermes's daemon requires --force, so its users' service files pass it.
    daemon.add_argument("--force", action="store_true", help=argparse.SUPPRESS)
    for parser in (dispatch, daemon):
        parser.add_argument("--max", metavar="N", type=at_least(0), help="start at most N workers a board in one tick")
        parser.add_argument("--failure-limit", metavar="N", type=at_least(1), help="instead of kanban.failure_limit")

    collect = verbs.add("gc", _gc, "delete closed tasks' spent workspaces, old events and old logs")
    collect.add_argument("--event-retention-days", metavar="N", type=at_least(0), default=30, help="30 by default")
    collect.add_argument("--log-retention-days", metavar="N", type=at_least(0), default=30, help="30 by default")
    verbs.add("mcp", _mcp, "serve the kanban tools to an agent, over standard input and output", json=False)

    worker = verbs.add(
        "worker", _worker, "start a runner: it runs this host's profiles for boards on PostgreSQL", json=False
    )
    worker.add_argument("--profile", metavar="P", action="append", default=[], help="only this one (repeatable)")
    worker.add_argument("--concurrency", metavar="N", type=at_least(1), help="runs at once (default: kanban.max_spawn)")
    worker.add_argument(
        "--patience",
        metavar="SECONDS",
        type=at_least(5),
        default=30,
        help="how long it may be silent before its runs go to other hosts (30)",
    )
    worker.add_argument(
        "--connect-hermes", action="store_true", help="first add Triago's MCP server to the profiles that Hermes runs"
    )


def _serve(args: argparse.Namespace) -> int:
    from orchestrator.operations.permissions import require_person
    from orchestrator.operations.serving import Service

    if args.install or args.uninstall:
        return _install(args) if args.install else _uninstall()
    # Whoever has the page's token acts as a person.
    require_person(actor(), "serve the dashboard")
    service = Service(Home.locate())
    if args.as_service:
        with service.prepare_log().open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
    elif (args.port, args.host, args.allow_host) == (_PORT, _LOOPBACK, []) and (page := service.page()):
        say(f"The service is running.\n{_whereabouts(args, service, page)}")
        return 0
    _serve_here(args, service)
    return 0


def _serve_here(args: argparse.Namespace, service: "Service") -> None:
    from orchestrator import config
    from orchestrator.operations.serving import Page
    from orchestrator.web.access import Access
    from orchestrator.web.app import address_of, build_app, serving

    home, stop = board_of(args).home, _stop_on_signal()
    switched_off = home.environ.get("HERMES_KANBAN_DISPATCH_IN_GATEWAY", "").strip().lower() in _FALSE_WORDS
    dispatches = args.dispatches and config.load(home).kanban.dispatch_in_gateway and not switched_off
    access, listener = Access(home.environ, args.host, args.allow_host), _listen(args)
    if args.as_service and (last := service.last_page()):
        access.token = last.token
    home.ensure()
    with serving(build_app(home, access, args.board), listener), ExitStack() as stack:
        _collect_garbage_often()
        address = address_of(listener)
        if args.as_service:
            stack.enter_context(service.showing(Page(address, access.token, os.getpid())))
            log(f"serving {address} from {time.strftime('%Y-%m-%d')}. `triago serve` prints the link, with its token")
        else:
            say(f"Dashboard: {address}/#token={quote(access.token, safe='')}")
        if not access.is_local:
            warn(_EXPOSED)
        if not (args.no_open or args.as_service):
            threading.Thread(target=_open, args=(f"{address}/#token={access.launch_code}",), daemon=True).start()
        if dispatches:
            _keep_dispatching(args, stop)
            return
        if args.dispatches:
            say("kanban.dispatch_in_gateway is off, so no dispatcher was started.")
        stop.wait()


def _listen(args: argparse.Namespace) -> "socket":
    from orchestrator.web.app import listen

    try:
        return listen(args.host, args.port)
    except TriagoError:
        if not args.as_service:
            raise
    # Nobody is there to choose another port, and the work matters more than the page's address.
    log(f"port {args.port} cannot be used, so a free one is taken")
    return listen(args.host, 0)


def _install(args: argparse.Namespace) -> int:
    from orchestrator.operations.serving import Service, install
    from orchestrator.web.access import Access
    from orchestrator.web.app import listen

    home = board_of(args).home
    # An address that is not this machine's is refused now, and not at each start.
    listen(args.host, 0).close()
    flags = [f"--host={args.host}", f"--port={args.port}", *(f"--allow-host={name}" for name in args.allow_host)]
    done = install(home, actor(), ["serve", "--as-service", *flags, *([f"--board={args.board}"] if args.board else [])])
    checked = f", which {done.validated_by} accepts" if done.validated_by else ""
    say(f"{'Updated' if done.is_update else 'Wrote'} {done.file}{checked}.")
    if done.page:
        say(f"{done.manager} has started it, and starts it at each login with this shell's PATH.")
        say(_whereabouts(args, Service(home), done.page))
        say("`triago serve` prints this again, and `triago serve --uninstall` removes it.")
        if args.port and not done.page.address.endswith(f":{args.port}"):
            warn(f"Port {args.port} is in use, so it has taken a free one. It tries {args.port} at each start.")
    if not Access({}, args.host).is_local:
        warn(_EXPOSED)
    warn_of([*done.warnings, *filter(None, [done.problem])])
    return 0 if done.page else 1


def _uninstall() -> int:
    from orchestrator.operations.serving import uninstall

    home = Home.locate()
    if file := uninstall(home, actor()):
        say(f"Stopped the service, and removed {file}.\nWorkers that are running go on. `triago stop --all` ends them.")
    else:
        say(f"No service is installed for {home.root}.")
    return 0


def _whereabouts(args: argparse.Namespace, service: "Service", page: "Page") -> str:
    # The service was not started in this folder, so the link names the folder's project.
    slug = args.board or service.home.project_board
    query = f"?board={quote(slug)}" if slug else ""
    return f"Dashboard: {page.address}/{query}#token={quote(page.token, safe='')}\nLog: {service.log}"


def _collect_garbage_often() -> None:
    """For a process that runs for long. `main.run` has all but switched the collector off, which suits one command."""
    # Objects made at start-up live until exit, so the collector can skip them.
    gc.freeze()
    gc.set_threshold(10_000)


def _open(link: str) -> None:
    import webbrowser

    # With no display, `webbrowser` would start a text browser in the server's terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(link)


def _lines(tick: "Tick", *, verbose: bool, dry_run: bool = False) -> list[str]:
    lines = []
    for board, report in tick.reports.items():
        started = "would start" if dry_run else "started"
        board_lines = [f"{started} {one['task_id']} for {one['assignee']} {_where(one)}" for one in report.spawned]
        listed = {"crashed": report.crashed, "timed out": report.timed_out, "stale": report.stale}
        listed |= {"blocked": report.auto_blocked, "given to the default assignee": report.auto_assigned_default}
        if verbose:
            listed |= {"unassigned": report.skipped_unassigned, "guarded": report.respawn_guarded}
            listed |= {"at their profile's limit": report.skipped_per_profile_capped}
        board_lines += [f"{what}: {', '.join(ids)}" for what, ids in listed.items() if ids]
        if report.reclaimed:
            board_lines.append(f"reclaimed {counted(report.reclaimed, 'expired claim')}")
        if report.promoted and verbose:
            board_lines.append(f"promoted {counted(report.promoted, 'task')}")
        lines += [f"[{board.slug}] {line}" if tick.names_boards else line for line in board_lines]
    lines += map(str, tick.landed)
    return lines + [f"{'would decompose' if dry_run else 'decomposing'} {task_id}" for task_id in tick.auto.started]


def _where(spawned: dict[str, str]) -> str:
    return f"on {spawned['station']}" if "station" in spawned else f"in {spawned['workspace']}"


def _planned(outcome: "Outcome") -> str:
    cost = f" ({spent(outcome.calls)})" if outcome.calls else ""
    return f"{outcome.task_id}: {'' if outcome.ok else 'not decomposed: '}{outcome.reason}{cost}"


def _dispatch(args: argparse.Namespace) -> int:
    from orchestrator.operations.dispatching import Options, dispatch

    if args.all_boards and args.board:
        raise UsageError("Give --board or --all-boards, not both.")
    board = board_of(args)
    options = Options(None if args.all_boards else board, args.dry_run, args.max, args.failure_limit)
    with ProgressLine() as progress:
        done = dispatch(board.home, actor(), options, progress.update)
    tick = done.tick
    would = {"would_decompose": tick.auto.started} if args.dry_run else {}
    lines = [*_lines(tick, verbose=True, dry_run=args.dry_run), *map(_planned, done.decomposed)]
    say_result(args, done.json() | would, "\n".join(lines) or "Nothing started.")
    warn_of(tick.all_notices)
    return 1 if tick.broken else 0


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def _daemon(args: argparse.Namespace) -> None:
    _keep_dispatching(args, _stop_on_signal())


def _keep_dispatching(args: argparse.Namespace, stop: threading.Event) -> None:
    from orchestrator.operations import dispatching

    home = Home.locate()
    is_pinned = args.board or home.environ.get("HERMES_KANBAN_DB") or home.environ.get("HERMES_KANBAN_BOARD")
    options = dispatching.Options(
        board_of(args) if is_pinned else None, most=args.max, failure_limit=args.failure_limit
    )
    previous_lines: set[str] = set()

    def on_tick(tick: "Tick") -> None:
        # A notice that repeats from tick to tick is logged only the first time.
        current_lines = [*tick.all_notices, *(_lines(tick, verbose=True) if args.verbose else ())]
        for line in dict.fromkeys(
            [*_lines(tick, verbose=False), *(line for line in current_lines if line not in previous_lines)]
        ):
            log(line)
        previous_lines.clear()
        previous_lines.update(current_lines)

    def on_start() -> None:
        _collect_garbage_often()
        if args.pidfile:
            args.pidfile.write_text(f"{os.getpid()}\n")
            stack.callback(args.pidfile.unlink, missing_ok=True)
        log(f"dispatching {options.board.storage if options.board else f'every board in {home.root}'}")

    with ExitStack() as stack:
        dispatching.keep_dispatching(
            home, actor(), options, stop, on_start, on_tick, lambda outcome: log(_planned(outcome))
        )
    log("stopped. Workers that are running go on, and the next dispatcher adopts them. `triago stop --all` ends them")


def _gc(args: argparse.Namespace) -> None:
    from orchestrator.operations.dispatching import collect_garbage

    days = {"event_days": args.event_retention_days, "log_days": args.log_retention_days}
    done = collect_garbage(board_of(args), actor(), **days)
    workspaces, events = counted(len(done.workspaces), "workspace"), counted(done.events, "event")
    lines = [f"Deleted {workspaces}, {events} and {counted(done.logs, 'log')}."]
    lines += [f"Deleted {folder}" for folder in done.workspaces]
    lines += [f"Kept {folder}: {reason}" for folder, reason in done.kept.items()]
    say_result(args, asdict(done), "\n".join(lines))
    if done.kept and not args.json:
        warn("To free a worktree anyway, with all that it holds, delete its folder and run `triago gc` again.")


def _mcp(args: argparse.Namespace) -> None:
    from orchestrator.mcp.server import build_server

    build_server(board_of(args)).run("stdio")


def _worker(args: argparse.Namespace) -> None:
    from orchestrator.operations.dispatching import connect_hermes, serve_runs

    home = Home.locate()
    for path in connect_hermes(home, actor(), args.profile) if args.connect_hermes else ():
        say(f"Added mcp_servers.triago to {path}")
    drain, quit = threading.Event(), threading.Event()

    def on_signal(*_: object) -> None:
        (quit if drain.is_set() else drain).set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    _collect_garbage_often()
    terms = {"concurrency": args.concurrency, "patience": args.patience}
    serve_runs(home, actor(), args.profile, **terms, drain=drain, quit=quit, log=log)
    log("stopped")
