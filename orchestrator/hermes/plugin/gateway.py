"""Shows Triago that the gateway has loaded us, and carries its notifications to the gateway's platforms."""

import asyncio
import fcntl
import json
import logging
from collections.abc import Callable
from typing import Any

from .forwarding import GATEWAY, PLUGIN_LOCK, command, environment, is_attached, replace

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


def take_over() -> list[str]:
    return [
        *replace("gateway.kanban_watchers:_acquire_singleton_lock", _lock),
        *replace("gateway.kanban_watchers:GatewayKanbanWatchersMixin._kanban_notifier_watcher", _watch),
    ]
