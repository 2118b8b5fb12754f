"""`/triago`, and the verbs of `/kanban` that are Triago's."""

import asyncio
import json
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .forwarding import NoAnswer, is_attached, replace, triago

_OUR_VERBS = "decompose|specify|plan|approve|reject|revise|replan|undo|history|graph|hold|release|retry|cost"
_OUR_WORDS = rf"(--board[\s=]+\S+\s+)?({_OUR_VERBS})(\s|$)"
_OURS = re.compile(rf"\s*/(triago(@\w+)?(\s|$)|kanban(@\w+)?\s+{_OUR_WORDS})", re.IGNORECASE)

_message: ContextVar[dict[str, Any] | None] = ContextVar("triago_message", default=None)


def _answer(message: dict[str, Any]) -> str:
    try:
        return str(json.loads(triago("slash", "--json", given=message))["text"])
    except (NoAnswer, ValueError):
        return "Triago gave no answer. Run `triago doctor` in a terminal."


def _notice(event: Any, **_: object) -> dict[str, str] | None:
    """Sends our messages down the path of `/kanban`, which checks the sender and does not wait for a busy agent.

    The text and its origin go round that path, because it would drop the one and alter the other.
    """
    _message.set(None)
    if not (is_attached() and _OURS.match(event.text or "")):
        return None
    source = event.source
    origin = {name: str(getattr(source, name) or "") for name in ("chat_id", "thread_id", "user_id")}
    _message.set({"text": event.text, "platform": source.platform.value, "markdown": True, **origin})
    return {"action": "rewrite", "text": "/kanban triago"}


def _run_slash(theirs: Callable[[str], str], rest: str) -> str:
    if (message := _message.get()) and rest == "triago":
        return _answer(message)
    return _answer({"text": rest}) if re.match(_OUR_WORDS, rest) else theirs(rest)


def _passes_a_busy_agent(theirs: Callable[[str | None], bool], name: str | None) -> bool:
    return name == "triago" or theirs(name)


async def _command(text: str) -> str:
    return await asyncio.to_thread(_answer, _message.get() or {"text": text})


def take_over(ctx: Any) -> list[str]:
    ctx.register_command("triago", _command, "Plan, approve and follow work on the board", "<verb> ...")
    if lacking := replace("hermes_cli.kanban:run_slash", _run_slash):
        return lacking
    ctx.register_hook("pre_gateway_dispatch", _notice)
    return replace("hermes_cli.commands:should_bypass_active_session", _passes_a_busy_agent)
