"""A write that is sent again with the same Idempotency-Key is done once, and gets its first reply again.

Each key has a file in the home, so that this holds through a restart. The file is made before the write begins, and
gets the reply when it ends. So a file with no reply means that a server stopped in between.
"""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.domain.problem import Problem
from orchestrator.home import Home
from orchestrator.web.context import refusal

_KEPT_SECONDS = 24 * 3600
_SWEEP_SECONDS = 3600
_REUSED = Problem("key_reused", "This Idempotency-Key was used for another request.")
_NO_RECORD = Problem("no_reply", "No reply came, and the server has no record that this was done.")
_UNKNOWN = Problem("outcome_unknown", "The server failed during this request, so it is not known whether it was done.")

router = APIRouter(tags=["Home"])


@router.get("/replies/{key}")
async def first_reply(key: str, request: Request) -> Response:
    """The reply to the write that had this `Idempotency-Key`, or 404 if none succeeded. Nothing is done again."""
    replies: Replies = request.app.state.replies
    return await replies.first(key)


class Replies:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.state_folder / "replies"
        self._turns = WeakValueDictionary[str, anyio.Lock]()
        self._swept_at = 0.0

    @asynccontextmanager
    async def turn(self, key: str) -> AsyncIterator[Path]:
        """The key's file. A repeat may arrive while the first is still at work, and then waits."""
        async with self._turns.setdefault(key, anyio.Lock()):
            yield self._folder / sha256(key.encode()).hexdigest()

    async def first(self, key: str) -> Response:
        async with self.turn(key) as file:
            return await anyio.to_thread.run_sync(
                lambda: _first_reply(file) if file.exists() else refusal(404, _NO_RECORD)
            )

    def claim(self, file: Path, asked: str) -> Response | None:
        """The reply to a repeat. None for a key that is new."""
        # A full disk must not keep a person from stopping a run.
        with suppress(OSError):
            self._home.ensure()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._sweep()
            try:
                file.touch(mode=0o600, exist_ok=False)
            except FileExistsError:
                return _first_reply(file, asked)
        return None

    def _sweep(self) -> None:
        if (now := time.time()) > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            for file in self._folder.iterdir():
                if file.stat().st_mtime < now - _KEPT_SECONDS:
                    file.unlink(missing_ok=True)


class Idempotency:
    def __init__(self, app: ASGIApp, replies: Replies) -> None:
        self._app, self._replies = app, replies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive) if scope["type"] == "http" and scope["method"] != "GET" else None
        if request is not None and (key := request.headers.get("idempotency-key")):
            await self._once(key, request, send)
        else:
            await self._app(scope, receive, send)

    async def _once(self, key: str, request: Request, send: Send) -> None:
        scope, body = request.scope, await request.body()
        asked = sha256(repr((request.method, scope["path"], scope["query_string"])).encode() + body).hexdigest()
        async with self._replies.turn(key) as file:
            if earlier := await anyio.to_thread.run_sync(self._replies.claim, file, asked):
                await earlier(scope, request.receive, send)
                return
            start, *parts = await self._answer(scope, body)
            await anyio.to_thread.run_sync(_keep, file, asked, start["status"], b"".join(p["body"] for p in parts))
        for message in (start, *parts):
            await send(message)

    async def _answer(self, scope: Scope, body: bytes) -> list[Message]:
        messages: list[Message] = []

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        async def collect(message: Message) -> None:
            messages.append(message)

        await self._app(scope, replay, collect)
        return messages


def _keep(file: Path, asked: str, status: int, body: bytes) -> None:
    """A refusal is not kept, since its cause may have gone by the time of the repeat."""
    with suppress(OSError):
        if status < 400:
            file.write_text(json.dumps([asked, status, body.decode()]))
        else:
            file.unlink()


def _first_reply(file: Path, asked: str | None = None) -> Response:
    try:
        first_asked, status, body = json.loads(file.read_text())
    except (ValueError, OSError):
        return refusal(409, _UNKNOWN)
    if asked not in (None, first_asked):
        return refusal(422, _REUSED)
    return Response(body, status, media_type="application/json")
