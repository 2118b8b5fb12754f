"""Runs the app on a socket, in a thread, until it is told to stop."""

import errno
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from orchestrator.errors import TriagoError

_SHUTDOWN_SECONDS = 2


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
    # asyncio sets this only on a socket that it made. Without it, each answer in two parts waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # At a lower level the log would hold the WebSocket's address, and so the token.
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
