"""A chat's message and its reply, and answering the message in a child process."""

import json
import subprocess
from dataclasses import asdict, dataclass
from typing import ClassVar

from orchestrator.domain.problem import TriagoError
from orchestrator.home import PYTHON, Home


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
