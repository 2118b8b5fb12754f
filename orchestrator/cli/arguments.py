"""What the verbs share: how they are declared, common flags, short ids, and acting on several tasks."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from orchestrator.cli.output import say, say_json, warn
from orchestrator.domain.problem import Conflict, InvalidInput, UnknownTask
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.home import Home
from orchestrator.limits import MAX_NUMBER, MAX_TEXT_BYTES

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.operations.tasks import NewTask
    from orchestrator.store.tasks import TaskFilter

Handler = Callable[[argparse.Namespace], int | None]
_ID_ARGUMENTS = ("id", "ids", "parent", "task", "part_of", "against")
# Those that name a file to read a text from.
FILE_ARGUMENTS = ("body_file", "file")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# The lines to print about one task, and what to add to its JSON.
Printout = tuple[list[str], dict[str, Any]]


class _Undeclared:
    """Takes the declarations of a verb that is not the one being run, and ignores them."""

    def __getattr__(self, _: str) -> Callable[..., "_Undeclared"]:
        return lambda *_, **__: self


class Verbs:
    """Declares verbs on a parser. Each verb gets `--board`, `--json` and expansion of short ids."""

    def __init__(self, parser: argparse.ArgumentParser, only: str | None = None) -> None:
        """With `only`, other verbs are left out. Declaring them all would take a tenth of a quick command's time."""
        self._only = only
        self._subparsers = parser.add_subparsers(metavar="VERB", required=True, title="verbs", prog=parser.prog)
        self.summaries: dict[str, str] = {}

    def add(
        self, name: str, handler: Handler, summary: str, *, aliases: Sequence[str] = (), json: bool = True
    ) -> argparse.ArgumentParser:
        parser = self._parser(name, summary, aliases)
        parser.set_defaults(handler=lambda args: handler(_with_full_ids(args)), verb_parser=parser)
        # The default is suppressed, so that it does not overwrite a --board given before the verb.
        parser.add_argument("--board", metavar="SLUG", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        if json:
            parser.add_argument("--json", action="store_true", help="print JSON")
        return parser

    def add_for_task(self, name: str, handler: Handler, summary: str) -> argparse.ArgumentParser:
        parser = self.add(name, handler, summary)
        parser.add_argument("id", metavar="ID")
        return parser

    def group(self, name: str, summary: str) -> "Verbs":
        return Verbs(self._parser(name, summary))

    def _parser(self, name: str, summary: str, aliases: Sequence[str] = ()) -> argparse.ArgumentParser:
        self.summaries[name] = summary
        if self._only not in (None, name, *aliases):
            return cast(argparse.ArgumentParser, _Undeclared())
        return self._subparsers.add_parser(name, aliases=aliases, help=summary, description=summary)


def full_id(args: argparse.Namespace, written: str) -> str:
    if re.fullmatch("t_[0-9a-f]{8}", written):
        return written
    from orchestrator.board.details import id_starting_with

    with board_of(args).read() as store:
        return id_starting_with(store, written)


def board_of(args: argparse.Namespace) -> "Board":
    from orchestrator.board.board import Board

    board = Board.locate(Home.locate(), args.board)
    if not (args.board or hasattr(args, "has_named_project")) and board.home.project_board:
        args.has_named_project = True
        warn(f"Project: {board.slug}")
    return board


def actor() -> Actor:
    return Actor.of(os.environ)


def at_least(least: int, most: int = MAX_NUMBER) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be between {least} and {most:,}")
        return int(text)

    return number


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="PROVIDER:NAME",
        help="use this model; an agent, such as `claude`, uses its own login, and `local` is embedded",
    )


def duration(text: str) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([smhd]?)", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a duration such as 90, 30m, 2h or 1d")
    return round(float(match[1]) * _SECONDS_IN[match[2]])


def dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d{1,9}(\.\d*)?|\.\d+)", text.strip()):
        raise argparse.ArgumentTypeError(f"'{text}' is not an amount of dollars, such as 5 or 0.50")
    return float(text.strip().removeprefix("$"))


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('must be a JSON object, such as {"tests_run": 14}')
    return value


def text_from(what: str, inline: str | None, path: str | None) -> str | None:
    """Text given inline, in a file, or with `-` on standard input."""
    if path is None and inline != "-":
        return inline
    from_input = path in (None, "-")
    source = "standard input" if from_input else path
    # Twice the limit allows for Windows line ends, and still stops an endless stream.
    most = 2 * MAX_TEXT_BYTES + 3
    with nullcontext(sys.stdin.buffer) if from_input else Path(str(path)).expanduser().open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise InvalidInput(f"The {what} in {source} is longer than the limit of 1 MB ({MAX_TEXT_BYTES:,} bytes).")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InvalidInput(f"The {what} in {source} is not UTF-8 text. Save it as UTF-8.") from None


def change_each(args: argparse.Namespace, ids: list[str], change: Callable[["Board", str], Printout]) -> int:
    """Applies `change` to each task and prints the result.

    A refusal stops no other task, but makes the exit status 1.
    """
    if not (board := board_of(args)).exists():
        raise UnknownTask(ids[0])
    status = 0
    with board.kept_open() as board:
        for task_id in dict.fromkeys(ids):
            try:
                lines, details = change(board, task_id)
            except (UnknownTask, Conflict) as error:
                warn(f"triago: {error}")
                status, lines, details = 1, [], {"ok": False, "reason": str(error), "code": error.problem.code}
            if args.json:
                say_json({"task_id": task_id, "ok": True} | details, one_line=True)
            elif lines:
                say("\n".join(lines))
    return status


def for_each_task(change: Callable[[argparse.Namespace, "Board", str], Printout]) -> Handler:
    """Makes the handler of a verb that changes the task `id`, or each of `ids`."""
    return lambda args: change_each(args, args.ids if "ids" in args else [args.id], partial(change, args))


def budget_note(board: "Board", task: Task) -> list[str]:
    """For a task that was let go on. Ending its hold does not raise its budget."""
    from orchestrator.board.bounds import over_budget, tightest_budget

    with board.read() as store:
        budget = tightest_budget(store, task)
    if not budget or budget.left > 0:
        return []
    return [f"It still cannot be billed: {over_budget(budget)}. To go on: triago edit {budget.task_id} --budget USD"]


def say_result(args: argparse.Namespace, value: Any, text: str) -> None:
    """Prints the value with --json, and otherwise the text."""
    if args.json:
        say_json(value)
    else:
        say(text)


def warn_of(warnings: Iterable[object]) -> None:
    for warning in warnings:
        warn(f"triago: {warning}")


def warn_if_paused(board: "Board") -> bool:
    from orchestrator.board.automation import halt

    if notice := halt(board.home):
        warn(f"triago: {notice}")
    return notice is not None


def add_body_flags(parser: argparse.ArgumentParser) -> None:
    body = parser.add_mutually_exclusive_group()
    body.add_argument("--body", metavar="TEXT", help="the details; - reads standard input")
    body.add_argument("--body-file", metavar="PATH", help="read the details from a file")


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--result", metavar="TEXT", help="a short line on the task")
    parser.add_argument("--summary", metavar="TEXT", help="the handoff to later tasks; - reads standard input")
    parser.add_argument("--metadata", metavar="JSON", type=json_object, help="facts that go with the handoff")


def add_card_flags(parser: argparse.ArgumentParser) -> None:
    add_body_flags(parser)
    parser.add_argument("--assignee", metavar="PROFILE", help="the profile that does it")
    parser.add_argument("--parent", metavar="ID", action="append", default=[], help="wait for this task (repeatable)")
    parser.add_argument("--tenant", metavar="NAME", help="a namespace for the task")
    parser.add_argument("--priority", metavar="N", type=int, help="higher goes first (default: 0)")
    add_workspace_flag(parser, "by default a worktree in a project, and else scratch")
    parser.add_argument("--branch", metavar="NAME", help="the branch of a worktree workspace")
    parser.add_argument("--max-runtime", metavar="TIME", type=duration, help="for one run: 90, 30m, 2h, 1d")
    parser.add_argument("--max-retries", metavar="N", type=int, help="block the task at its Nth failure")
    parser.add_argument("--budget", metavar="USD", type=dollars, help="the most that its agents may be billed, in all")
    parser.add_argument("--skill", metavar="NAME", action="append", default=[], help="for the worker (repeatable)")
    parser.add_argument("--tag", metavar="TAG", action="append", default=[], help="a label (repeatable)")
    parser.add_argument(
        "--check", metavar="CMD", default="", help="a shell command that must pass in its workspace before it is done"
    )
    parser.add_argument("--hold", action="store_true", help="keep it from all automation until `release`")
    parser.add_argument("--idempotency-key", metavar="KEY", help="reuse the unarchived task that has this key")
    add_workflow_flags(parser, "stored for other programs")


def add_workspace_flag(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--workspace", default="", help=f"scratch, worktree, worktree:PATH or dir:PATH; {meaning}")


def add_worker_model_flag(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    summary = f"the worker's model, as its agent names it; {meaning}"
    parser.add_argument(flag, metavar="NAME", dest="model_override", help=summary)


def add_workflow_flags(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--workflow-template-id", metavar="NAME", help=meaning)
    parser.add_argument("--step-key", metavar="KEY", dest="current_step_key", help=meaning)


def add_filter_flags(parser: argparse.ArgumentParser, *, with_status: bool = True) -> None:
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--mine", action="store_true", help="those of the acting profile")
    whose.add_argument("--assignee", metavar="PROFILE", type=str.lower, help="only this profile's tasks")
    parser.set_defaults(status=None)
    if with_status:
        parser.add_argument("--status", type=str.lower, choices=[status.value for status in Status])
    parser.add_argument("--tenant", metavar="NAME", help="only this tenant's tasks")
    parser.add_argument("--tag", action="append", default=[], help="only with this tag (repeatable)")
    parser.add_argument("--search", metavar="WORDS", default="", help="only with all these in the title, body or tags")
    add_workflow_flags(parser, "only with this value")


def filter_of(args: argparse.Namespace) -> "TaskFilter":
    from orchestrator.store.tasks import TaskFilter

    assignee = args.assignee
    if args.mine:
        home = board_of(args).home
        assignee = home.environ.get("HERMES_PROFILE") or home.active_profile
    workflow = {"workflow_template_id": args.workflow_template_id, "current_step_key": args.current_step_key}
    return TaskFilter(args.status, assignee, args.tenant, tuple(args.tag), search=args.search, **workflow)


def has_filter(args: argparse.Namespace) -> bool:
    from orchestrator.store.tasks import TaskFilter

    return filter_of(args) != TaskFilter()


def new_task(args: argparse.Namespace, title: str, *, triage: bool, created_by: str | None) -> "NewTask":
    from orchestrator.operations.tasks import NewTask

    return NewTask(
        title=title,
        body=text_from("body", args.body, args.body_file),
        assignee=args.assignee,
        parents=args.parent,
        tenant=args.tenant or None,
        priority=args.priority or 0,
        has_priority=args.priority is not None,
        triage=triage,
        workspace=args.workspace,
        branch=args.branch,
        idempotency_key=args.idempotency_key or None,
        max_runtime_seconds=args.max_runtime,
        max_retries=args.max_retries,
        skills=args.skill,
        tags=args.tag,
        created_by=created_by or actor().name,
        hold=args.hold,
        check=args.check,
        model_override=args.model_override,
        budget_usd=args.budget,
        workflow_template_id=args.workflow_template_id,
        current_step_key=args.current_step_key,
    )


def _with_full_ids(args: argparse.Namespace) -> argparse.Namespace:
    """Replaces each prefix of a task's id, such as `3f`, with the whole id."""
    for name in _ID_ARGUMENTS if getattr(args, "expands_ids", True) else ():
        if value := getattr(args, name, None):
            whole = [full_id(args, one) for one in value] if isinstance(value, list) else full_id(args, value)
            setattr(args, name, whole)
    return args


@contextmanager
def interruptible() -> Iterator[None]:
    """Treats SIGTERM and a closed terminal like Ctrl-C, so that the command cleans up before it ends."""
    # A signal that is ignored, as under nohup, stays so.
    numbers = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
