"""Answers one `/kanban` message, if it is a command that a chat may give. Every bot and gateway comes here."""

import argparse
import io
import json
import re
import shlex
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict
from typing import ClassVar

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.domain.problem import TriagoError, UsageError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.home import PYTHON, Home
from orchestrator.notify import addresses
from orchestrator.notify.messages import as_code, defused, defused_json, masked_reply
from orchestrator.operations.notifying import Recipient, subscribe

# How a chat message becomes a command, and which commands a chat may give. Whatever is not listed here is refused, so a
# new verb or flag is closed to chats until it is added.

_SLASH = re.compile(r"\s*/?(kanban|triago)(@\w+)?(\s+|$)", re.IGNORECASE)
# A phone's keyboard curls quotes, and joins two hyphens into a dash.
_CURLY_QUOTED = r"(?<![^\s=])(?:[“„](.*?)[”“](?!\S)|\u2018(.*?)\u2019(?!\S)|[“„\u2018])"
_DASHED_FLAG = re.compile(r"—[a-z][a-z-]*(=.*)?", re.DOTALL)
_STRAIGHT_QUOTED = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'"""
_QUOTED = re.compile(f"{_STRAIGHT_QUOTED}|{_CURLY_QUOTED}", re.DOTALL)
_STOPPING = re.compile(r"(--board[ =]\S+ )?(stop|pause)\b")
_REASON_FLAG = re.compile(r"\s(--|—)reason(\s|=|$)")
# shlex takes time in proportion to the square of a word's length.
_MOST_SPLIT = 50_000
VERBS = {
    "Plan": "plan decompose specify approve reject revise replan undo history graph triage related",
    "Change": "create comment assign reassign link unlink edit hold release block unblock retry complete archive "
    "request-changes",
    "Look": "status diff list show context runs stats assignees diagnostics cost tail watch log",
    "Run": "stop pause resume dispatch claim heartbeat reclaim init gc",
    "Be told": "notify-subscribe notify-list notify-unsubscribe",
}
_ALLOWED_VERBS = {*" ".join(VERBS.values()).split(), "boards list", "boards show", "profile list"}
# None of these is a command, a path, a model or a setting.
_ALLOWED_ARGUMENTS = frozenset(
    """accept against decline dismiss duplicate_of fresh limit no_model
    all all_boards archived assignee author board body budget raw
    chat_id created_by created_card days depth part_of dry_run
    event_retention_days failure_limit feedback force format full hold id idea idempotency_key ids include_held
    interval json kinds log_retention_days max max_retries max_runtime mend metadata mine note original parent
    platform preview priority profile reason reclaim result revision search severity since skill sort stat status
    summary tag tail task tenant text thread_id title triage ttl untag user_id verdict yaml yes current_step_key
    workflow_template_id""".split()  # noqa: SIM905
)


def words_of(text: str) -> list[str]:
    """Splits a message into arguments: `/kanban create “Fix it” —triage` gives `create`, `Fix it` and `--triage`."""
    command = text[slash.end() :] if (slash := _SLASH.match(text)) else text
    if words := _stop_with_reason(command):
        return words
    limits.check_text("message", text)
    return _split(command)


def _stop_with_reason(command: str) -> list[str] | None:
    """No reason may get a stop or a pause refused. One that is not a single argument is the rest of the message."""
    if not (flag := _REASON_FLAG.search(command, endpos=_MOST_SPLIT)):
        return None
    before, rest = _split_if_possible(command[: flag.start()]), command[flag.end() :].strip()
    if not before or not _STOPPING.match(" ".join(before)):
        return None
    after = _split_if_possible(rest) if len(rest) <= _MOST_SPLIT else []
    # After a bare `stop`, the ids or --all are still to come.
    if after and (len(after) == 1 or before[-1] == "stop" or after[1].startswith(("--json", "--board", "--all"))):
        return [*before, f"--reason={after[0]}", *after[1:]]
    reason = rest.removesuffix(" --all") if before[-1] == "stop" else rest
    return [*before, f"--reason={reason}", *rest[len(reason) :].split()]


def _split_if_possible(text: str) -> list[str]:
    with suppress(UsageError):
        return _split(text)
    return []


def _split(command: str) -> list[str]:
    try:
        words = shlex.split(_QUOTED.sub(_straightened, command))
    except ValueError:
        raise UsageError(
            'A quote is not closed, so nothing was done. Put text that has an apostrophe in "double quotes".'
        ) from None
    return [f"--{word[1:]}" if _DASHED_FLAG.fullmatch(word) else word for word in words]


def verb_of(args: argparse.Namespace) -> str:
    return str(args.verb_parser.prog.partition(" ")[2])


def check(args: argparse.Namespace) -> None:
    """Refuses a verb or flag that a chat may not use.

    The parsed arguments are checked, not the text, so that an abbreviation or an alias cannot get past.
    """
    if (verb := verb_of(args)) not in _ALLOWED_VERBS:
        raise UsageError(f"`{verb}` cannot be used from a chat. Run it in a terminal.")
    for action in args.verb_parser._actions:
        value, name = getattr(args, action.dest, action.default), (action.option_strings or [action.dest])[0]
        if value != action.default and action.dest not in _ALLOWED_ARGUMENTS:
            raise UsageError(f"A chat cannot set commands, paths or config, so {name} needs a terminal.")
        if value in ("-", ["-"]) and verb not in ("stop", "pause"):
            raise UsageError("A chat has no standard input. Give the text itself, in quotes.")
    if any(skill.strip().startswith(("/", "~")) or ".." in skill for skill in getattr(args, "skill", None) or ()):
        raise UsageError("A chat cannot set paths. Give the skill's name.")
    if verb == "edit" and args.budget is not None:
        raise UsageError("A chat cannot change a budget. Do that in a terminal.")
    chat_id = getattr(args, "chat_id", "").strip()
    if verb == "notify-subscribe" and (addresses.is_url(chat_id) or addresses.is_name(chat_id)):
        raise UsageError("A chat cannot subscribe a URL. Do that in a terminal.")


def _straightened(match: re.Match[str]) -> str:
    if match.lastindex:
        return shlex.quote(match[match.lastindex])
    # A curly quote is not closed. Fail now, or the rest of the message would be searched again for each one.
    if len(match[0]) == 1:
        raise ValueError("an opening quote alone")
    return match[0]


@frozen
class ChatMessage:
    # Read by pydantic, when a bot sends the message as JSON. A mistyped key must not pass for a missing one.
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    text: str
    # Where the message came from. If both platform and chat are given, that chat is subscribed to any card that the
    # message creates.
    platform: str | None = None
    chat_id: str | None = None
    thread_id: str | None = None
    user_id: str | None = None
    # Whether the chat reads Markdown. The reply is then a code block.
    markdown: bool = False


@frozen
class Reply:
    ok: bool
    text: str
    truncated: bool = False


def answer_in_child(home: Home, slug: str | None, message: ChatMessage) -> Reply:
    """Runs `triago slash` in a child process, because the verbs print and a server's threads share one stdout.

    The command acts on the board that the message names, else on `slug`, else on the current one.
    """
    location = {"HERMES_HOME": str(home.root / "profiles" / home.active_profile)}
    location |= {"HERMES_KANBAN_BOARD": slug} if slug else {}
    done = subprocess.run(
        [*PYTHON, "orchestrator", "slash", "--json"],
        input=json.dumps(asdict(message)).encode(),
        env={**home.environ, **location},
        capture_output=True,
        check=False,
    )
    try:
        return Reply(**json.loads(done.stdout))
    except ValueError:
        raise TriagoError(f"The command ended with status {done.returncode}, and gave no reply.") from None


MAX_REPLY_CHARACTERS = 3800
_LOG_BYTES = 1_000_000
_FOOTER = "\n… (truncated; use `triago …` in your terminal for the full output)"


@frozen
class CommandLine:
    """The CLI's parser and error handling. They are passed in, since this package may not import `cli`.

    The verbs print their output, so one process can answer only one message at a time.
    """

    parse: Callable[[list[str]], argparse.Namespace]
    # Runs a step, prints its expected failure if it has one, and returns the exit status.
    attempt: Callable[[Callable[[], int | None]], int]


def answer(home: Home, message: ChatMessage, command_line: CommandLine) -> Reply:
    out, err, wants_json = io.StringIO(), io.StringIO(), False
    # For output that has the newest lines last: how many characters to keep from the end.
    latest: int | None = None
    slug: str | None = None

    def step() -> int:
        nonlocal wants_json, latest, slug
        words = words_of(message.text)
        if words[:1] in ([], ["help"], ["-h"], ["--help"], ["?"]):
            print(_help())
            return 0
        args = command_line.parse(words)
        check(args)
        wants_json, slug = getattr(args, "json", False), getattr(args, "board", None)
        if (verb := verb_of(args)) in ("tail", "watch", "log"):
            latest = sys.maxsize
        if verb == "log":
            # Read far more than fits and cut it after masking, since an API key that was cut in two would be missed.
            latest, args.tail = args.tail or latest, _LOG_BYTES
        return _run(home, message, args, command_line)

    with redirect_stdout(out), redirect_stderr(err):
        status = command_line.attempt(step)
    # Warnings on stderr are left out of a JSON reply, which would otherwise not parse.
    is_json = wants_json and bool(out.getvalue())
    parts = [out] if is_json else [err, out] if len(out.getvalue()) > MAX_REPLY_CHARACTERS // 2 else [out, err]
    text = masked_reply(home, slug, "\n".join(filter(None, (part.getvalue().strip("\n") for part in parts))))
    if latest and status == 0 and not is_json:
        text = text[-latest:]
    text = (defused_json if is_json else defused)(text) or "(no output)"
    wrap = as_code if message.markdown else str
    if len(wrap(text)) <= MAX_REPLY_CHARACTERS:
        return Reply(status == 0, wrap(text))
    room = MAX_REPLY_CHARACTERS - len(wrap("") + _FOOTER)
    return Reply(status == 0, wrap(text[-room:] if latest else text[:room]) + _FOOTER, truncated=True)


def _run(home: Home, message: ChatMessage, args: argparse.Namespace, command_line: CommandLine) -> int:
    args.follows, verb = False, verb_of(args)
    # A script that asks for JSON is expected to manage its own subscriptions.
    origin = _origin(message) if verb in ("create", "plan") and not args.json else None
    if origin is None:
        return int(args.handler(args) or 0)
    # The idempotency key lets this function find the new card, even if planning the card fails.
    args.idempotency_key = args.idempotency_key or f"chat-{uuid.uuid4().hex}"
    board = Board.locate(home, args.board)
    status = command_line.attempt(lambda: args.handler(args))
    with board.read() as store:
        task = store.tasks.by_idempotency_key(args.idempotency_key)
    if task is None:
        return status
    try:
        state = subscribe(board, Actor.of(home.environ), task.id, origin, has_seen_its_plan=verb == "plan")
    except TriagoError as error:
        print(f"(not subscribed: {error})")
        return status
    promise = f"you will be told when {task.id} completes, blocks or needs you"
    print(f"(subscribed: {promise})" if state.is_healthy else f"(subscribed, but {state.text})")
    return status


def _origin(message: ChatMessage) -> Recipient | None:
    if not (message.platform and message.chat_id):
        return None
    if addresses.is_url(message.chat_id):
        raise UsageError("A chat's id cannot be a URL. Subscribe the URL once in a terminal, and use the name it gets.")
    recipient = Recipient(message.platform, message.chat_id, message.thread_id, message.user_id or None)
    recipient.check()
    return recipient


def _help() -> str:
    verbs = [f"{group}: {', '.join(names.split())}" for group, names in VERBS.items()]
    return "\n".join(['Try: plan "your idea", or: list', *verbs, "VERB -h shows a verb's flags."])
