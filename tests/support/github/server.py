"""The HTTP server: logins, ETags, quotas, mishaps and the record of requests."""

import hashlib
import json
import re
import threading
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.github import programs, rest, schemas
from tests.support.github.rest import Reply
from tests.support.github.state import MAINTAINER, ME, Refusal, Site


@dataclass
class Request:
    method: str
    path: str
    query: dict
    # With names in lower case.
    headers: dict = field(repr=False)
    body: object
    user: str | None
    at: float
    # None if the reply was lost.
    status: int | None = None
    # The route's path in GitHub's description.
    template: str | None = None

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def is_write(self):
        return self.body["query"].startswith("mutation") if self.path == "/graphql" else self.method != "GET"


@dataclass
class _Hook:
    pattern: str
    action: object
    times: float
    skip: int


class _Lost(Exception):
    pass


class GitHub(Site):
    """Serves while it is used as a context manager. It starts with `repo`, acme/app, where ME and MAINTAINER can write.

    With `validate`, whatever differs from GitHub's published schemas is listed in `faults`.
    """

    def __init__(self, folder, host="github.localhost", validate=False):
        super().__init__(folder, host)
        self.validate, self.requests, self.faults = validate, [], []
        # The arguments of each call of the quick stand-in for gh.
        self.commands = []
        # Makes the stand-in refuse to print coloured text unless it is told to, as gh does since 2.97.
        self.is_gh_new = False
        # Who gh is signed in as. None makes its token a bad one.
        self.user = ME
        self.quota, self._used, self._resets_at = 5000, Counter(), self.now() + 3600
        # All the quota that was ever spent, by "core" and "graphql".
        self.spent = Counter()
        self._before, self._after = [], []
        self.repo = self.create_repository("acme/app")
        self.repo.grant(ME)
        self.repo.grant(MAINTAINER, "admin")

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def writes(self):
        return [one for one in self.requests if one.is_write]

    def before(self, pattern, action, times=1, skip=0):
        """Calls `action()` before requests that match, such as "POST .*/comments". A Reply from it is the answer."""
        self._before.append(_Hook(pattern, action, times, skip))

    def after(self, pattern, action, times=1, skip=0):
        """Calls `action()` when a request has taken effect and is not yet answered: the moment to kill its sender."""
        self._after.append(_Hook(pattern, action, times, skip))

    def outage(self, pattern="", status=503, times=float("inf"), skip=0):
        """Lasts until `recover`. With no status, connections are dropped."""
        page = Reply(status, b"<html>Unicorn!</html>", {"Content-Type": "text/html"})
        self.before(pattern, (lambda: page) if status else _lose, times, skip)

    def lose_reply(self, pattern="POST /repos", times=1, skip=0):
        self.after(pattern, _lose, times, skip)

    def throttle(self, seconds=30, status=403, says_when=True):
        """The secondary rate limit. It ends when the clock has moved on."""
        until, message = self.time() + seconds, "You have exceeded a secondary rate limit."
        refusal = Reply(status, {"message": message}, {"Retry-After": str(seconds)} if says_when else {})
        self.before("", lambda: refusal if self.time() < until else None, float("inf"))

    def spend_quota(self, resets_in=600, resource="core", left=0):
        self._used[resource], self._resets_at = self.quota - left, self.now() + resets_in

    def recover(self):
        """Ends every mishap, and removes every hook."""
        self._before, self._after, self._used = [], [], Counter()

    def answer(self, method, target, headers, content):
        """Returns the status, the headers and the body's bytes, or None if the connection is to be dropped."""
        url = urlsplit(target)
        with self.lock:
            user = self.user if programs.TOKEN in headers.get("authorization", "") else None
            body = json.loads(content) if content else None
            request = Request(method, url.path, dict(parse_qsl(url.query)), headers, body, user, self.time())
            self.requests.append(request)
            try:
                reply = self._run_hooks(self._before, request) or self._metered(request)
                reply = self._run_hooks(self._after, request) or reply
            except _Lost:
                return None
            except Exception:
                self.faults.append(f"{request}: {traceback.format_exc()}")
                reply = Reply(500, {"message": "The stand-in for GitHub failed"})
            request.status = reply.status
            usual = {"Date": formatdate(self.time(), usegmt=True), "Content-Type": "application/json; charset=utf-8"}
            return reply.status, usual | reply.headers, _encoded(reply.body)

    def _run_hooks(self, hooks, request):
        for hook in hooks:
            if hook.times > 0 and re.match(hook.pattern, str(request)):
                if hook.skip:
                    hook.skip -= 1
                    continue
                hook.times -= 1
                if isinstance(reply := hook.action(), Reply):
                    return reply
        return None

    def _metered(self, request):
        if request.path.startswith("/_logs/"):
            return rest.download(self, request.path.rpartition("/")[2])
        if not request.user:
            return Reply(401, {"message": "Bad credentials"})
        if self.time() >= self._resets_at:
            self._used, self._resets_at = Counter(), self.now() + 3600
        resource = "graphql" if request.path == "/graphql" else "core"
        if self._used[resource] >= self.quota:
            refusal = {"message": "API rate limit exceeded for user ID 1."}
            in_graphql = Reply(200, {"errors": [refusal | {"type": "RATE_LIMITED"}]})
            reply = in_graphql if resource == "graphql" else Reply(403, refusal)
        elif (reply := self._graphql(request) if resource == "graphql" else self._rest(request)).status != 304:
            self._used[resource] += 1
            self.spent[resource] += 1
        used = self._used[resource]
        limits = {"Limit": self.quota, "Used": used, "Remaining": self.quota - used, "Reset": self._resets_at}
        reply.headers |= {
            f"X-RateLimit-{name}": str(value) for name, value in (limits | {"Resource": resource}).items()
        }
        return reply

    def _graphql(self, request):
        from tests.support.github import graph

        return Reply(200, graph.answer(self, request, schemas.graphql_schema() if self.validate else None))

    def _rest(self, request):
        try:
            reply = rest.answer(self, request)
        except Refusal as refusal:
            body = {"message": refusal.message, "documentation_url": self.url, "status": str(refusal.status)}
            reply = Reply(refusal.status, body | ({"errors": list(refusal.errors)} if refusal.errors else {}))
        if self.validate and request.template:
            faults = schemas.request_faults(request) + schemas.reply_faults(request, reply)
            self.faults += [f"{request} ({reply.status}): {one}" for one in faults]
        if request.method == "GET" and reply.status == 200:
            reply.body = _encoded(reply.body)
            reply.headers["ETag"] = etag = f'W/"{hashlib.sha256(reply.body).hexdigest()}"'
            if request.headers.get("if-none-match") == etag:
                return Reply(304, headers={"ETag": etag})
        return reply


def _lose():
    raise _Lost


def _encoded(body):
    return b"" if body is None else body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()


class _Handler(BaseHTTPRequestHandler):
    """The real gh speaks plain HTTP to github.localhost, and reaches this as its proxy."""

    def _content(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        if answer := self.server.github.answer(self.command, self.path, headers, self._content()):
            status, headers, content = answer
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve

    def do_GH(self):
        self.wfile.write(programs.play_gh(self.server.github, self.rfile))

    def handle(self):
        # Tests kill clients.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
