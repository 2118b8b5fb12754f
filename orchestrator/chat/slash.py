"""Answers one `/kanban` message, in this process or in a child. Every bot and gateway comes here."""

import argparse
import io
import json
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass
from typing import ClassVar

from orchestrator.board.board import Board
from orchestrator.chat import policy
from orchestrator.chat.policy import words_of
from orchestrator.domain.problem import TriagoError, UsageError
from orchestrator.domain.task import Actor
from orchestrator.home import PYTHON, Home
from orchestrator.notify import addresses
from orchestrator.notify.messages import as_code, defused, defused_json, masked_reply
from orchestrator.operations.notifying import Recipient, subscribe


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
        policy.check(args)
        wants_json, slug = getattr(args, "json", False), getattr(args, "board", None)
        if (verb := policy.verb_of(args)) in ("tail", "watch", "log"):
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
    args.follows, verb = False, policy.verb_of(args)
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
    verbs = [f"{group}: {', '.join(names.split())}" for group, names in policy.VERBS.items()]
    return "\n".join(['Try: plan "your idea", or: list', *verbs, "VERB -h shows a verb's flags."])
