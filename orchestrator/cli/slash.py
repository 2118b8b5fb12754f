"""slash: answers a chat's `/kanban` message."""

import argparse
import json
import sys
from dataclasses import asdict

from orchestrator.cli.arguments import Verbs
from orchestrator.cli.output import say, say_json
from orchestrator.errors import UsageError


def register(verbs: Verbs) -> None:
    slash = verbs.add("slash", _slash, "answer a chat's /kanban message, for a bot to send back")
    slash.add_argument("text", nargs="?", help="without it, the message and its origin are read as JSON from stdin")
    for name in ("--platform", "--chat-id", "--thread-id", "--user-id"):
        slash.add_argument(name, help="where the message came from")
    slash.add_argument("--markdown", action="store_true", help="reply in a code block")


def _slash(args: argparse.Namespace) -> int:
    from pydantic import TypeAdapter

    from orchestrator.chat.message import ChatMessage
    from orchestrator.chat.slash import CommandLine, answer
    from orchestrator.cli.failures import attempt
    from orchestrator.home import Home

    message = ChatMessage(args.text, args.platform, args.chat_id, args.thread_id, args.user_id, args.markdown)
    if args.text is None:
        try:
            message = TypeAdapter(ChatMessage).validate_python(json.loads(sys.stdin.buffer.read()))
        except ValueError:
            raise UsageError('Give the message, or JSON such as {"text": "/kanban list"} on standard input.') from None

    def parse(words: list[str]) -> argparse.Namespace:
        parsed: argparse.Namespace = args.parser.parse_args(words, argparse.Namespace(board=args.board))
        return parsed

    reply = answer(Home.locate(), message, CommandLine(parse, attempt))
    if args.json:
        say_json(asdict(reply), one_line=True)
    else:
        say(reply.text)
    return 0 if reply.ok else 1
