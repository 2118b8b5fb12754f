"""Joins Triago to the gateway's chats: commands come in, and notifications go out."""

import asyncio
import fcntl
import json
import logging
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .forwarding import GATEWAY, PLUGIN_LOCK, NoAnswer, command, environment, is_attached, replace, triago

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


def take_over_chat(ctx: Any) -> list[str]:
    """Adds `/triago`, and answers the verbs of `/kanban` that are Triago's."""
    ctx.register_command("triago", _command, "Plan, approve and follow work on the board", "<verb> ...")
    if lacking := replace("hermes_cli.kanban:run_slash", _run_slash):
        return lacking
    ctx.register_hook("pre_gateway_dispatch", _notice)
    return replace("hermes_cli.commands:should_bypass_active_session", _passes_a_busy_agent)


_SEND_SECONDS = 60
_RESTART_SECONDS = 10

# The open lock and the running task live as long as the gateway.
_kept: dict[str, Any] = {}


def _lock(theirs: Callable[..., tuple[Any, str]], *args: Any) -> tuple[Any, str]:
    PLUGIN_LOCK.parent.mkdir(parents=True, exist_ok=True)
    handle, state = theirs(*args)
    if state == "held" and "lock" not in _kept:
        _kept["lock"] = PLUGIN_LOCK.open("ab")
        fcntl.flock(_kept["lock"], fcntl.LOCK_SH)
    return handle, state


def _watch(theirs: Callable[..., Any], runner: Any, *args: Any, **options: Any) -> Any:
    if "relay" not in _kept:
        _kept["relay"] = asyncio.ensure_future(_keep_relaying(runner))
    return theirs(runner, *args, **options)


async def _keep_relaying(runner: Any) -> None:
    while is_attached():
        try:
            await _relay(runner)
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("Triago's notifier stopped: %s", error)
        await asyncio.sleep(_RESTART_SECONDS)


async def _relay(runner: Any) -> None:
    """The child ends when its input does, so it never outlives the gateway."""
    pipe = asyncio.subprocess.PIPE
    words = command(GATEWAY, "relay")
    child = await asyncio.create_subprocess_exec(*words, stdin=pipe, stdout=pipe, env=environment())
    assert child.stdin and child.stdout
    try:
        async for line in child.stdout:
            child.stdin.write(f"{json.dumps(await _sent(runner, **json.loads(line)))}\n".encode())
    finally:
        child.stdin.close()


async def _sent(runner: Any, platform: str, chat_id: str, thread_id: str, text: str) -> bool:
    try:
        (adapter,) = (one for name, one in runner.adapters.items() if name.value == platform.lower())
        sending = adapter.send(chat_id, text, metadata={"thread_id": thread_id} if thread_id else {})
        return bool((await asyncio.wait_for(sending, _SEND_SECONDS)).success)
    except Exception:
        return False


def take_over_watchers() -> list[str]:
    """Shows Triago that the gateway has loaded us, and carries its notifications to the gateway's platforms."""
    return [
        *replace("gateway.kanban_watchers:_acquire_singleton_lock", _lock),
        *replace("gateway.kanban_watchers:GatewayKanbanWatchersMixin._kanban_notifier_watcher", _watch),
    ]
