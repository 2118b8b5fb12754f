"""The verbs that move tasks on and off a board: import, export, backup and migrate."""

import argparse
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import IO, TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, add_workspace_flag, board_of, say_result
from orchestrator.cli.output import counted, escape_controls, say, say_json, table, warn
from orchestrator.domain.problem import InvalidInput
from orchestrator.home import Home

if TYPE_CHECKING:
    from orchestrator.operations.transfer import Report

_FORMATS = ["list", "markdown", "text", "csv", "jira", "linear", "json", "github", "taskmaster", "beads"]
_FORMATS += ["trello", "speckit", "kiro", "backlog-md", "triago", "table", "stories", "xlsx"]
_MAX_LISTED = 20


def register(verbs: Verbs) -> None:
    bring = verbs.add("import", _import, "bring a backlog, or an export, onto the board")
    bring.add_argument(
        "file", metavar="FILE", help="Markdown, CSV, .xlsx, JSON or a Backlog.md folder; - is standard input"
    )
    bring.add_argument("--plan", action="store_true", help="do not hold the cards, so that automation may take them")
    bring.add_argument("--dry-run", action="store_true", help="say what would be added, and write nothing")
    bring.add_argument("--include-closed", action="store_true", help="add closed items too, as done or archived")
    bring.add_argument(
        "--format", metavar="F", type=str.lower, choices=_FORMATS, help=f"{', '.join(_FORMATS)}; by default, detected"
    )
    bring.add_argument(
        "--map", metavar="FIELD=COLUMN", action="append", help="name a field's column, as in title=Résumé; repeatable"
    )
    bring.add_argument("--sheet", metavar="NAME", action="append", help="read this sheet of a workbook; repeatable")
    bring.add_argument("--tenant", metavar="T", help="give every new card this tenant")
    add_workspace_flag(bring, "for every new card")
    bring.add_argument("--trust", action="store_true", help="take all its text for your own, none for an outsider's")
    bring.add_argument("--with-checks", action="store_true", help="restore an export's checks: they are shell commands")

    take = verbs.add("export", _export, "write the whole board as JSON, or its tasks as CSV", json=False)
    take.add_argument("file", metavar="FILE", nargs="?", default="-", help="by default, standard output")
    take.add_argument("--format", type=str.lower, choices=["json", "csv"], help="by default json, or csv for FILE.csv")

    migrate = verbs.add("migrate", _migrate, "move a SQLite board to the server in TRIAGO_DATABASE_URL")
    migrate.add_argument("--all-boards", action="store_true", help="cover every board")
    backup = verbs.add("backup", _backup, "take a consistent copy of a SQLite board, even while it is in use")
    backup.add_argument("file", metavar="FILE", nargs="?", help="by default, a new one in the home's triago/backups")


def _import(args: argparse.Namespace) -> None:
    from orchestrator.operations.transfer import Options, import_tasks

    flags = (args.plan, args.dry_run, args.include_closed, args.with_checks)
    options = Options(
        *flags, args.tenant, args.workspace, tuple(args.map or ()), tuple(args.sheet or ()), trusted=args.trust
    )
    board, path = board_of(args), Path(args.file)
    name = "" if args.file == "-" else str(path.parent.resolve() / path.name)
    try:
        with _opened(args.file) as file:
            report = import_tasks(board, actor(), file, options, name, args.format)
    except InvalidInput as error:
        source = "standard input" if args.file == "-" else args.file
        raise InvalidInput(f"Nothing was imported from {source}. ", error) from None
    if report.checks_left_out:
        report.notes.insert(
            0,
            f"Left out {counted(report.checks_left_out, 'check')}. They are shell commands: read them under "
            "triago_checks in the file, then import it again with --with-checks.",
        )
    if not args.json:
        _print_import_report(report, args.dry_run)
        return
    # A dry run's ids are left out, since a real import would give the cards different ones.
    tasks = [asdict(task) | ({"id": None} if args.dry_run else {}) for task in report.tasks]
    updated = [{"id": one.id, "changes": one.changes} for one in report.updated]
    say_json({"dry_run": args.dry_run, "imported": len(tasks), **vars(report), "tasks": tasks, "updated": updated})


def _opened(name: str) -> AbstractContextManager[IO[bytes] | Path]:
    if name == "-":
        return nullcontext(sys.stdin.buffer)
    path = Path(name).expanduser()
    return nullcontext(path) if path.is_dir() else path.open("rb")


def _print_import_report(report: "Report", dry_run: bool) -> None:
    if listed := report.tasks if dry_run else report.tasks[:_MAX_LISTED]:
        say(table([[task.status, task.title] if dry_run else [task.id, task.status, task.title] for task in listed]))
    if more := len(report.tasks) - len(listed):
        say(f"and {more:,} more")
    added = counted(len(report.tasks), "card") + (f" and {counted(report.links, 'link')}" if report.links else "")
    say(f"{'Would import' if dry_run else 'Imported'} {added} (read as {report.format}).")
    if report.updated:
        say(f"{'Would update' if dry_run else 'Updated'} {counted(len(report.updated), 'card')}:")
        for one in report.updated[:_MAX_LISTED]:
            say(f"  {one.id} {'; '.join(one.changes)}.")
    if unchanged := report.already_there - len(report.updated):
        say(f"Already on the board, and left unchanged: {unchanged:,}.")
    if report.closed_left_out:
        say(f"Closed, and left out: {report.closed_left_out:,}. --include-closed adds them.")
    if report.from_outsiders:
        say(
            f"Written by outsiders: {report.from_outsiders:,}. Models are told not to obey those cards, "
            "and sandboxed agents work on them offline."
        )
    if report.checks_restored:
        say(f"{'Would restore' if dry_run else 'Restored'} {counted(report.checks_restored, 'check')}.")
    if report.held and not dry_run:
        say(f"Held: {report.held:,}. `triago release ID` lets automation take a card.")
    for note in report.notes[:_MAX_LISTED]:
        warn(note)
    if report.notes[_MAX_LISTED:]:
        warn(f"And {counted(len(report.notes) - _MAX_LISTED, 'more note')}; --json prints them all.")


def _export(args: argparse.Namespace) -> None:
    from orchestrator.operations.transfer import export_file, export_text

    chosen = args.format or ("csv" if args.file.lower().endswith(".csv") else "json")
    if args.file != "-":
        count = export_file(board_of(args), actor(), Path(args.file).expanduser(), chosen)
        say(f"Exported {counted(count, 'task')} to {args.file}.")
        return
    on_terminal = sys.stdout.isatty()
    # Written as bytes, so that a redirected export is exact UTF-8 in any locale.
    pieces = export_text(board_of(args), actor(), chosen)
    sys.stdout.buffer.writelines((escape_controls(text) if on_terminal else text).encode() for text in pieces)
    sys.stdout.buffer.flush()


def _backup(args: argparse.Namespace) -> None:
    from orchestrator.operations.transfer import backup

    target, count = backup(board_of(args), actor(), Path(args.file).expanduser() if args.file else None)
    say_result(args, {"path": str(target), "tasks": count}, f"Copied {counted(count, 'task')} to {target}")


def _migrate(args: argparse.Namespace) -> None:
    from orchestrator.operations.transfer import migrate

    for slug, copied, malformed in migrate(Home.locate(), actor(), args.board, all_boards=args.all_boards):
        if args.json:
            say_json({"board": slug} | asdict(copied), one_line=True)
        else:
            tasks, rows = counted(copied.rows["tasks"], "task"), counted(sum(copied.rows.values()), "row")
            say(f"Moved board {slug}: {tasks}, {rows} in all, each compared with the file. The file is kept.")
        if malformed:
            listed = ", ".join(malformed[:_MAX_LISTED]) + (" and more" if malformed[_MAX_LISTED:] else "")
            warn(f"Malformed values were copied as they are shown, and only the file has their bytes: {listed}.")
        if copied.foreign_tables:
            warn(f"Another program's tables stay in the file: {', '.join(copied.foreign_tables)}.")
