"""Puts the routes, the page and the guard together, and serves them from a thread."""

import errno
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.gzip import GZipMiddleware

from orchestrator.domain.problem import TriagoError
from orchestrator.home import Home
from orchestrator.views.wording import ShownProblem
from orchestrator.web import idempotency
from orchestrator.web.access import MAX_REQUEST_BYTES, PREFIX, TOKEN_HEADER, Access, Guard
from orchestrator.web.context import answer_failures, refuse_unknown_parameters
from orchestrator.web.jobs import Jobs
from orchestrator.web.page import add_page
from orchestrator.web.routes import board, jobs, landing, planning, running, settings, subscriptions, tasks

_SHUTDOWN_SECONDS = 2


def build_app(home: Home, access: Access, default_board: str | None = None) -> FastAPI:
    work = Jobs()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(work.models):
            yield

    app = FastAPI(
        title="Triago",
        version=version("triago"),
        description=f"Every route needs the token, as a Bearer or in `{TOKEN_HEADER}`. "
        "A write that is sent again with the same `Idempotency-Key` is done once. "
        f"The WebSocket `{PREFIX}/events?since=ID&token=TOKEN` streams the event log.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.home, app.state.board, app.state.jobs, app.state.access = home, default_board, work, access
    app.state.replies = idempotency.Replies(home)
    add_page(app)
    for family in (board, tasks, planning, running, landing, jobs, settings, subscriptions, idempotency):
        app.include_router(
            family.router,
            prefix=PREFIX,
            # `Guard` checks the token. HTTPBearer is here only so that the API docs mention the token.
            dependencies=[Depends(HTTPBearer(auto_error=False)), Depends(refuse_unknown_parameters)],
            responses={"4XX": {"model": ShownProblem, "description": "Refused, with the cause"}},
        )
    app.include_router(board.sockets, prefix=PREFIX)
    answer_failures(app)
    app.add_middleware(idempotency.Idempotency, replies=app.state.replies)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    # `Guard` checks Content-Length. This limits a body that is sent without one.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)
    app.add_middleware(Guard, access=access)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise TriagoError(f"Port {port} is in use, perhaps by another dashboard. Choose one with --port.") from None
        raise TriagoError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, a response sent in two parts waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # At a more verbose level, uvicorn would log the WebSocket's URL, which holds the token.
    config = uvicorn.Config(
        app,
        log_level="error",
        server_header=False,
        proxy_headers=False,
        ws_max_size=1024,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise TriagoError("The dashboard could not start.")
        time.sleep(0.005)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2 * _SHUTDOWN_SECONDS)
