"""A message from a chat, its reply, and having it answered by a process of its own."""

import json
import subprocess
from dataclasses import asdict, dataclass

from orchestrator.board.board import Board
from orchestrator.errors import TriagoError
from orchestrator.home import PYTHON


@dataclass(frozen=True)
class ChatMessage:
    text: str
    # Where it came from. With a platform and a chat, a card that it creates is subscribed to.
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


def answer_in_child(board: Board, message: ChatMessage) -> Reply:
    """`board` is the one that it acts on, unless the message names another."""
    home = board.home
    place = {"HERMES_HOME": str(home.root / "profiles" / home.active_profile), "HERMES_KANBAN_BOARD": board.slug}
    done = subprocess.run(
        [*PYTHON, "orchestrator", "slash", "--json"],
        input=json.dumps(asdict(message)).encode(),
        env={**home.environ, **place},
        capture_output=True,
        check=False,
    )
    try:
        return Reply(**json.loads(done.stdout))
    except ValueError:
        raise TriagoError(f"The command ended with status {done.returncode}, and gave no reply.") from None
