"""The verbs for chats: subscriptions to notifications, and `slash`, which answers a `/kanban` message."""

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Printout, Verbs, actor, board_of, for_each_task, text_from
from orchestrator.cli.output import counted, say, say_json, table, warn
from orchestrator.domain.problem import UsageError
from orchestrator.home import Home

if TYPE_CHECKING:
    from orchestrator.board.board import Board


def register(verbs: Verbs) -> None:
    start = verbs.add("notify-subscribe", _subscribe, "have a chat or webhook told about a task and its whole graph")
    listing = verbs.add("notify-list", _list, "list subscriptions, and how their delivery is going")
    listing.add_argument("id", metavar="ID", nargs="?")
    end = verbs.add("notify-unsubscribe", _unsubscribe, "end a subscription to a task and its subtasks")
    for parser in (start, end):
        parser.add_argument("id", metavar="ID")
        parser.add_argument(
            "--platform", metavar="NAME", required=True, help="telegram, slack, discord, matrix, email, webhook, ..."
        )
        parser.add_argument(
            "--chat-id", required=True, help="the chat's id, or a webhook's or Apprise's URL; - reads standard input"
        )
        parser.add_argument("--thread-id")
    start.add_argument("--user-id")
    start.add_argument("--notifier-profile", metavar="PROFILE", help="whose bot sends it (default: the active profile)")

    slash = verbs.add("slash", _slash, "answer a chat's /kanban message, for a bot to send back")
    slash.add_argument("text", nargs="?", help="without it, the message and its origin are read as JSON from stdin")
    for name in ("--platform", "--chat-id", "--thread-id", "--user-id"):
        slash.add_argument(name, help="where the message came from")
    slash.add_argument("--markdown", action="store_true", help="reply in a code block")


def _chat_id(args: argparse.Namespace) -> str:
    return (text_from("chat id", args.chat_id, None) or "").strip()


@for_each_task
def _subscribe(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.board.situation import no_dispatcher
    from orchestrator.operations.notifying import Recipient, subscribe

    recipient = Recipient(args.platform, _chat_id(args), args.thread_id, args.user_id, args.notifier_profile)
    address = recipient.check()
    state = subscribe(board, actor(), task_id, recipient)
    if not state.is_healthy:
        warn(f"triago: {state.text}.")
    elif (absence := no_dispatcher(board.home)) and absence.code == "no_dispatcher":
        warn(f"Messages wait while {absence}")
    return [f"Subscribed {address} to {task_id}"], asdict(address) | {"delivery": state.text}


@for_each_task
def _unsubscribe(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.notifying import Recipient, unsubscribe

    recipient = Recipient(args.platform, _chat_id(args), args.thread_id)
    address = recipient.check()
    unsubscribe(board, actor(), task_id, recipient)
    return [f"Unsubscribed {address} from {task_id}"], asdict(address)


def _list(args: argparse.Namespace) -> None:
    from orchestrator.notify.subscriptions import delivery_states

    board = board_of(args)
    with board.read() as store:
        found = store.subscriptions.of(store.tasks.get(args.id).id) if args.id else store.subscriptions.all()
        states = delivery_states(board.home, store)
        unsent = Counter(message.address for message in store.outbox.all() if args.id in (None, message.task_id))
    if args.json:
        columns = ("user_id", "notifier_profile", "created_at", "last_event_id")
        rows = [
            {"task_id": one.task_id, **asdict(one.address), **{name: getattr(one, name) for name in columns}}
            | {"delivery": states[one.address].text}
            for one in found
        ]
        say_json(rows)
        return
    say(table([[one.task_id, str(one.address), states[one.address].text] for one in found]) or "No subscriptions.")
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
