"""Who may reach the server, and what a browser may do with its answers."""

import ipaddress
import secrets
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from orchestrator.web.context import refusal

PREFIX = "/api/plugins/kanban"
TOKEN_HEADER = "X-Hermes-Session-Token"
# Followed by a version, under which no file ever changes.
VERSIONED = "/static/@"
MAX_REQUEST_BYTES = 2 * 1024 * 1024

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Access:
    def __init__(self, environ: Mapping[str, str], host: str = "127.0.0.1", also: Collection[str] = ()) -> None:
        self.token = environ.get("HERMES_DASHBOARD_SESSION_TOKEN", "").strip() or secrets.token_urlsafe(32)
        # A single-use code for the browser that `serve` opens. Other users of the machine can read that browser's
        # command line, so the real token must not appear there.
        self.launch_code: str | None = secrets.token_urlsafe(32)
        self.is_local = host == "localhost" or bool((address := _address(host)) and address.is_loopback)
        own = [] if self.is_local else [host, socket.gethostname(), f"{socket.gethostname()}.local"]
        self._names = {name.lower() for name in ["localhost", *own, *also]}

    def knows_host(self, header: str) -> bool:
        """Whether the Host header is one of this server's. This guards against DNS rebinding.

        Another site can point its own domain name at this machine, but it cannot do that with an IP address.
        """
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            address = _address(name)
            return name in self._names or bool(address and (address.is_loopback or not self.is_local))
        return False

    def admits(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = [bearer.strip() if scheme.lower() == "bearer" else "", request.headers.get(TOKEN_HEADER, "")]
        # A browser can set no header on a WebSocket.
        if request.scope["type"] == "websocket":
            offered.append(request.query_params.get("token", ""))
        if self.launch_code and request.scope["path"] == f"{PREFIX}/session" and _among(self.launch_code, offered):
            self.launch_code = None
            return True
        return _among(self.token, offered)


class Guard:
    """Checks each request's host, origin, token and size.

    It is middleware, so that no route can be added without it.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = _caching(scope["path"], message["status"])
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        answer = self._app
        if refused := self._refusal(HTTPConnection(scope)):
            status, detail = refused
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            is_http = scope["type"] == "http"
            answer = refusal(status, detail, challenge) if is_http else WebSocketClose(1008)
        return await answer(scope, receive, send_guarded)

    def _refusal(self, request: HTTPConnection) -> tuple[int, str] | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._access.knows_host(host):
            return 400, "This server does not answer to that Host. Start it with --allow-host NAME if it should."
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            return 403, "A request from another Origin is refused."
        if not (_is_static(request.scope["path"]) and request.scope["type"] == "http") and not self._access.admits(
            request
        ):
            return 401, f"Give the token that the server printed, as a Bearer or in {TOKEN_HEADER}."
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_REQUEST_BYTES:
            return 413, f"The request is longer than the limit of 2 MB ({MAX_REQUEST_BYTES:,} bytes)."
        return None


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _among(secret: str, offered: list[str]) -> bool:
    return any(secrets.compare_digest(secret.encode(), one.encode()) for one in offered)


def _caching(path: str, status: int) -> str:
    if path.startswith(VERSIONED) and status == 200:
        return "max-age=31536000, immutable"
    return "no-cache" if _is_static(path) else "no-store"


def _is_static(path: str) -> bool:
    """Whether the path is one of the page's static files. They hold no data, and must load before the page signs in."""
    return path in ("/", "/docs") or path.startswith("/static/")
