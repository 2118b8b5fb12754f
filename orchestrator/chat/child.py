"""Has a message answered by a process of its own, for a server that answers many at once."""

import json
import subprocess
from dataclasses import asdict

from orchestrator.board.board import Board
from orchestrator.chat.message import ChatMessage, Reply
from orchestrator.dispatch.presets import PYTHON
from orchestrator.errors import TriagoError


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
