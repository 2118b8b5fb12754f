"""worker, migrate and backup."""

import argparse
import threading
import time
from dataclasses import asdict
from pathlib import Path

from orchestrator.cli.arguments import Verbs, actor, at_least, board_of
from orchestrator.cli.output import counted, log, say, say_json, warn
from orchestrator.home import Home


def register(verbs: Verbs) -> None:
    worker = verbs.add("worker", _worker, "run this host's profiles for the boards on a PostgreSQL server", json=False)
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
    migrate = verbs.add("migrate", _migrate, "move a SQLite board to the server in TRIAGO_DATABASE_URL")
    migrate.add_argument("--all-boards", action="store_true")
    backup = verbs.add("backup", _backup, "take a consistent copy of a SQLite board, even while it is in use")
    backup.add_argument("file", metavar="FILE", nargs="?", help="by default, a new one in the home's triago/backups")


def _worker(args: argparse.Namespace) -> None:
    import signal

    from orchestrator import config
    from orchestrator.dispatch import hermes_mcp
    from orchestrator.store.backend import backend_of

    actor().check_is_person("start a worker")
    # This refuses a home without a server, before the import that needs the postgres extra.
    backend_of(home := Home.locate()).runner_registry()
    from orchestrator.dispatch.remote.runner import Terms, serve_runs

    home.ensure()
    chosen = [home.roster.get(name) for name in args.profile]
    for profile in (chosen or home.roster.all()) if args.connect_hermes else ():
        if not profile.command and profile.agent in ("", "hermes"):
            say(f"Added mcp_servers.triago to {hermes_mcp.connect(home, profile.name)}")
    drain, quit = threading.Event(), threading.Event()

    def on_signal(*_: object) -> None:
        (quit if drain.is_set() else drain).set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    slots = args.concurrency or max(1, config.load(home).kanban.max_spawn)
    serve_runs(home, Terms([profile.name for profile in chosen], slots, args.patience), drain, quit, log)
    log("stopped")


def _migrate(args: argparse.Namespace) -> None:
    from orchestrator.transfer.migration import in_files, migrate
    from orchestrator.triage import automation

    actor().check_is_person("migrate a board")
    home = Home.locate()
    existing = [slug for slug in home.board_slugs() if home.board_file(slug).exists()]
    for slug in existing if args.all_boards and existing else [args.board or home.current_board]:
        copied = migrate(home, slug)
        if args.json:
            say_json({"board": slug} | asdict(copied), one_line=True)
        else:
            tasks, rows = counted(copied.rows["tasks"], "task"), counted(sum(copied.rows.values()), "row")
            say(f"Moved board {slug}: {tasks}, {rows} in all, each compared with the file. The file is kept.")
        if copied.foreign_tables:
            warn(f"Another program's tables stay in the file: {', '.join(copied.foreign_tables)}.")
    with automation.changing(home) as state:
        state.used_by_hand = list(dict.fromkeys([*state.used_by_hand, *automation.read(in_files(home)).used_by_hand]))


def _backup(args: argparse.Namespace) -> None:
    board = board_of(args)
    folder = board.home.state_folder / "backups"
    target = Path(args.file).expanduser() if args.file else folder
    if not args.file and board.path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not args.file or target.is_dir():
        target /= f"{board.slug}-{time.strftime('%Y%m%d-%H%M%S')}.db"
    count = board.storage.back_up(target)
    if args.json:
        say_json({"path": str(target), "tasks": count})
    else:
        say(f"Copied {counted(count, 'task')} to {target}")
