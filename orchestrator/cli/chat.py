"""The verbs for chats: subscriptions to notifications, and `slash`, which answers a `/kanban` message."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Printout, Verbs, actor, board_of, change_each, text_from
from orchestrator.cli.output import counted, say, say_json, table, warn
from orchestrator.domain.problem import UsageError
from orchestrator.home import Home

if TYPE_CHECKING:
    from orchestrator.board.board import Board

_ADDRESS = ("platform", "chat_id", "thread_id")


def register(verbs: Verbs) -> None:
    start = verbs.add("notify-subscribe", _subscribe, "have a chat or webhook told about the board, or one task")
    listing = verbs.add("notify-list", _list, "list subscriptions, and how their delivery is going")
    listing.add_argument("id", metavar="ID", nargs="?")
    end = verbs.add("notify-unsubscribe", _unsubscribe, "end a subscription to the board, or to one task")
    for parser in (start, end):
        parser.add_argument("id", metavar="ID", nargs="?", help="this task and its subtasks; without it, the board")
        parser.add_argument(
            "--platform", metavar="NAME", required=True, help="telegram, slack, discord, matrix, email, webhook, ..."
        )
        parser.add_argument(
            "--chat-id", required=True, help="the chat's id, or a webhook's or Apprise's URL; - reads standard input"
        )
        parser.add_argument("--thread-id", help="a thread or topic in that chat")
    start.add_argument("--user-id", help="the subscriber's id on that platform")
    start.add_argument("--notifier-profile", metavar="PROFILE", help="whose bot sends it (default: the active profile)")

    slash = verbs.add("slash", _slash, "answer a chat's /kanban message, for a bot to send back")
    slash.add_argument("text", nargs="?", help="without it, the message and its origin are read as JSON from stdin")
    for name in ("--platform", "--chat-id", "--thread-id", "--user-id"):
        slash.add_argument(name, help="where the message came from")
    slash.add_argument("--markdown", action="store_true", help="reply in a code block")


def _chat_id(args: argparse.Namespace) -> str:
    return (text_from("chat id", args.chat_id, None) or "").strip()


def _subscribe(args: argparse.Namespace) -> int:
    return _change(args, _subscribed)


def _unsubscribe(args: argparse.Namespace) -> int:
    return _change(args, _unsubscribed)


def _change(args: argparse.Namespace, change: Callable[[argparse.Namespace, "Board", str | None], Printout]) -> int:
    if args.id is not None:
        return change_each(args, [args.id], partial(change, args))
    lines, details = change(args, board_of(args), None)
    if args.json:
        say_json({"task_id": None, "ok": True} | details, one_line=True)
    else:
        say("\n".join(lines))
    return 0


def _subscribed(args: argparse.Namespace, board: "Board", task_id: str | None) -> Printout:
    from orchestrator.board.situation import no_dispatcher
    from orchestrator.operations.notifying import Recipient, subscribe, subscribe_to_board

    recipient = Recipient(args.platform, _chat_id(args), args.thread_id, args.user_id, args.notifier_profile)
    address = recipient.check()
    if task_id is None:
        state = subscribe_to_board(board, actor(), recipient)
        lines = [f"Subscribed {address} to the board {board.slug}"]
        lines += ["From now on it is told what needs you and what has landed. For what waits already: triago status"]
    else:
        state, lines = subscribe(board, actor(), task_id, recipient), [f"Subscribed {address} to {task_id}"]
    if not state.is_healthy:
        warn(f"triago: {state.text}.")
    elif (absence := no_dispatcher(board.home)) and absence.code == "no_dispatcher":
        warn(f"Messages wait while {absence}")
    return lines, asdict(address) | {"delivery": state.text}


def _unsubscribed(args: argparse.Namespace, board: "Board", task_id: str | None) -> Printout:
    from orchestrator.operations.notifying import Recipient, unsubscribe, unsubscribe_from_board

    recipient = Recipient(args.platform, _chat_id(args), args.thread_id)
    address = recipient.check()
    if task_id is None:
        unsubscribe_from_board(board, actor(), recipient)
    else:
        unsubscribe(board, actor(), task_id, recipient)
    return [f"Unsubscribed {address} from {task_id or f'the board {board.slug}'}"], asdict(address)


def _list(args: argparse.Namespace) -> None:
    from orchestrator.notify.subscriptions import delivery_states, listing

    board = board_of(args)
    with board.read() as store:
        found, states = listing(board.home, store, args.id or None), delivery_states(board.home, store)
        unsent = Counter(message.address for message in store.outbox.all() if args.id in (None, message.task_id))
    if args.json:
        say_json(found)
        return
    rows = [
        [one["task_id"] or "the board", ":".join(filter(None, map(one.get, _ADDRESS))), one["delivery"]]
        for one in found
    ]
    say(table(rows) or "No subscriptions.")
    for address, count in unsent.items():
        trouble = f": {states[address].text}" if address in states and not states[address].is_healthy else ""
        say(f"{counted(count, 'message')} for {address} not sent yet{trouble}")


def _slash(args: argparse.Namespace) -> int:
    from pydantic import TypeAdapter

    from orchestrator.chat.slash import ChatMessage, CommandLine, answer

    message = ChatMessage(args.text, args.platform, args.chat_id, args.thread_id, args.user_id, args.markdown)
    if args.text is None:
        try:
            message = TypeAdapter(ChatMessage).validate_python(json.loads(sys.stdin.buffer.read()))
        except ValueError:
            raise UsageError('Give the message, or JSON such as {"text": "/kanban list"} on standard input.') from None

    parse = partial(args.parser.parse_args, namespace=argparse.Namespace(board=args.board))
    reply = answer(Home.locate(), message, CommandLine(parse, args.attempt))
    if args.json:
        say_json(asdict(reply), one_line=True)
    else:
        say(reply.text)
    return 0 if reply.ok else 1
