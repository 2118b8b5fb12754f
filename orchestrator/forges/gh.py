"""Requests to GitHub through `gh api`, with the person's login and within GitHub's limits."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from orchestrator.domain.problem import Remedy
from orchestrator.domain.records import frozen
from orchestrator.forges.protocols import ForgeError, Refused, Unavailable
from orchestrator.locks import locked

WRITE_PAUSE_SECONDS = 1.0
_TIMEOUT_SECONDS = 60
# GitHub asks for at least a minute when it names no time.
_RETRY_SECONDS = 60
_KEPT_SECONDS = 7 * 24 * 3600
_ERROR_CHARACTERS = 500
_SIGNED_OUT = 4
_RAW = "--allow-escape-sequences"
# Each of these would change what gh prints, or make it wait.
_VARIABLES = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "GH_DEBUG": "0",
    "NO_COLOR": "1",
    "CLICOLOR_FORCE": "0",
}
_RESPONSE = re.compile(rb"HTTP/\S+ (\d{3})[^\n]*\n((?:[^\r\n]+\r?\n)*)\r?\n")


class Clock(Protocol):
    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


@frozen
class Response:
    status: int
    # With names in lower case.
    headers: Mapping[str, str]
    # What the JSON held, or a download's text. None if neither arrived whole.
    body: Any

    @property
    def etag(self) -> str:
        return self.headers.get("etag", "")

    @property
    def next_query(self) -> str | None:
        """Only the query of the next page's address is used, so no answer can send the login elsewhere."""
        found = re.search(r'<([^>]*)>; *rel="next"', self.headers.get("link", ""))
        return urlsplit(found[1]).query if found else None


class Gh:
    """One host's API. Threads and processes that name the same `folder` take turns, and share its limits."""

    def __init__(self, host: str, environ: Mapping[str, str], folder: Path, clock: Clock = time) -> None:
        self.host, self.clock = host, clock
        self._environ, self._folder = {**environ, **_VARIABLES}, folder
        self._swept_at = 0.0

    def get(self, path: str, *, etag: str = "") -> Response:
        """Its status is 304 if the ETag still holds. That costs no quota."""
        return self._request("GET", path, flags=[f"--header=If-None-Match: {etag}"] if etag else [])

    def read(self, path: str) -> Response:
        """Costs no quota if nothing has changed since any process with this folder last read the path."""
        known = Response(*kept) if (kept := self.recall(path)) else None
        response = self.get(path, etag=known.etag if known else "")
        if known and response.status == 304:
            return known
        self.remember(path, [response.status, dict(response.headers), response.body])
        return response

    def recall(self, key: str) -> Any:
        """None if nothing is kept, or if a kill cut it short."""
        with suppress(OSError, ValueError):
            os.utime(file := self._file_of(key))
            return json.loads(file.read_bytes())
        return None

    def remember(self, key: str, value: object) -> None:
        """It is dropped once nobody has asked for it for a week. Losing it only costs quota."""
        file, now = self._file_of(key), time.time()
        with suppress(OSError):
            # The repository may be a private one.
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(json.dumps(value))
            if now - self._swept_at > _KEPT_SECONDS / 7:
                self._swept_at = now
                for old in (one for one in file.parent.iterdir() if now - one.stat().st_mtime > _KEPT_SECONDS):
                    old.unlink()

    def _file_of(self, key: str) -> Path:
        return self._folder / "answers" / sha256(f"{self.host} {key}".encode()).hexdigest()

    def read_all(self, path: str, query: str = "", *, inside: str = "") -> list[Any]:
        """Every item of a list that grows at its end. `inside` names the list, if the answer wraps it."""
        items: list[Any] = []
        for number in count(1):
            # A full page keeps its ETag when another page appears after it, so its remembered links prove nothing.
            body = self.read(f"{path}?{query}{'&' * bool(query)}per_page=100&page={number}").body
            items += (page := body[inside] if inside else body)
            if len(page) < 100:
                break
        return items

    def write(self, method: str, path: str, body: Mapping[str, Any]) -> Any:
        return self._request(method, path, body).body

    def query(self, query: str, **variables: object) -> Any:
        """Reads through GraphQL, which has no free requests."""
        return self._request("POST", "graphql", {"query": query, "variables": variables}).body["data"]

    def download(self, path: str) -> str:
        """Newer versions of gh print no coloured text without a flag, which older ones refuse before any request."""
        try:
            return str(self._request("GET", path, flags=[_RAW], is_json=False).body)
        except _UnknownFlag:
            return str(self._request("GET", path, is_json=False).body)

    def _request(
        self, method: str, path: str, body: object = None, *, flags: Sequence[str] = (), is_json: bool = True
    ) -> Response:
        quota = "graphql" if path == "graphql" else "core"
        is_write = method != "GET" and quota == "core"
        with self._turn() as not_before:
            if not_before.get(quota, 0) > self.clock.time():
                raise self._limited(not_before[quota])
            if is_write and (pause := not_before.get("write", 0) - self.clock.time()) > 0:
                self.clock.sleep(min(pause, WRITE_PAUSE_SECONDS))
            try:
                done = self._run([f"--method={method}", *flags], path, body)
            finally:
                if is_write:
                    not_before["write"] = self.clock.time() + WRITE_PAUSE_SECONDS
            response = self._parse(done, is_json)
            is_spent, is_limited = response.headers.get("x-ratelimit-remaining") == "0", _is_limited(response)
            if is_spent or is_limited:
                # A limit on the pace, unlike a spent quota, holds for both APIs.
                retry_at = self.clock.time() + _seconds_to_wait(response.headers)
                not_before.update(dict.fromkeys([quota] if is_spent else ["core", "graphql"], retry_at))
                if is_limited:
                    raise self._limited(retry_at)
        self._check(response, path.partition("?")[0])
        return response

    @contextmanager
    def _turn(self) -> Iterator[dict[str, float]]:
        """Yields the time before which each kind of request must not be sent, and keeps any change to those."""
        self._folder.mkdir(parents=True, exist_ok=True)
        file, before = self._folder / f"{self.host}.json", {}
        with locked(self._folder / f"{self.host}.lock", wait=_TIMEOUT_SECONDS) as is_ours:
            if not is_ours:
                raise self._outage("another request is taking long")
            # If a kill cut the file short, GitHub will name its limit again.
            with suppress(FileNotFoundError, ValueError):
                before = json.loads(file.read_bytes())
            times = dict(before)
            try:
                yield times
            finally:
                if times != before:
                    file.write_text(json.dumps(times))

    def _run(self, flags: list[str], path: str, body: object) -> "subprocess.CompletedProcess[bytes]":
        if body is not None:
            flags = [*flags, "--header=Content-Type: application/json", "--input=-"]
        try:
            return subprocess.run(
                ["gh", "api", "--include", f"--hostname={self.host}", *flags, path],
                env=self._environ,
                cwd=self._folder,
                input=b"" if body is None else json.dumps(body).encode(),
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except FileNotFoundError:
            advice = Remedy("", rest="See https://cli.github.com")
            raise ForgeError("GitHub's `gh` is not on PATH.", advice, code="gh_missing") from None
        except subprocess.TimeoutExpired:
            raise self._outage(f"no answer came within {_TIMEOUT_SECONDS} s") from None

    def _parse(self, done: "subprocess.CompletedProcess[bytes]", is_json: bool) -> Response:
        """gh's exit status says little: it is 1 for a 304 as well as for a refusal."""
        if not (head := _RESPONSE.match(done.stdout)):
            complaint = done.stderr.decode(errors="replace")
            if done.returncode == _SIGNED_OUT:
                raise self._signed_out()
            if f"unknown flag: {_RAW}" in complaint:
                raise _UnknownFlag
            # The address of a download carries a signature that grants access.
            raise self._outage(re.sub(r'"https?://[^"]*"', "request", complaint))
        lines = [line.partition(":") for line in head[2].decode("latin-1").splitlines()]
        status, content, body = int(head[1]), done.stdout[head.end() :], None
        if is_json or status >= 300:
            with suppress(ValueError):
                body = json.loads(content, strict=False)
        elif not done.returncode:
            body = content.decode("utf-8-sig", errors="replace")
        return Response(status, {name.lower(): value.strip() for name, _, value in lines}, body)

    def _check(self, response: Response, path: str) -> None:
        status, said = response.status, _message(response)
        if status == 401:
            raise self._signed_out()
        if status >= 500 or status == 408:
            raise self._outage(f"HTTP {status}")
        if status >= 300 and status != 304:
            raise Refused(f"{self.host} refused {path}: {_short(said)} (HTTP {status})", status=status)
        if status != 304 and response.body is None:
            raise self._outage("its answer could not be read")
        if path == "graphql" and (errors := response.body.get("errors")):
            # GraphQL answers 200 whatever happened. Its own failures have neither a type nor a place in the query.
            if not any(error.get("type") or error.get("locations") for error in errors):
                raise self._outage(said)
            raise Refused(
                f"{self.host} refused: {_short(said)}", status=404 if "NOT_FOUND" in _types(response) else 422
            )

    def _signed_out(self) -> ForgeError:
        advice = Remedy("", rest=f"gh auth login --hostname {self.host}", purpose="To sign in")
        return ForgeError(f"gh is not signed in to {self.host}.", advice, code="gh_signed_out")

    def _limited(self, retry_at: float) -> Unavailable:
        return Unavailable(f"The rate limit of {self.host} is reached.", code="rate_limited", retry_at=retry_at)

    def _outage(self, cause: str) -> Unavailable:
        retry_at = self.clock.time() + _RETRY_SECONDS
        return Unavailable(f"{self.host} is not answering: {_short(cause)}", code="forge_outage", retry_at=retry_at)


class _UnknownFlag(Exception):
    pass


def _errors(response: Response) -> list[dict[str, Any]]:
    errors = response.body.get("errors") if isinstance(response.body, dict) else None
    return [one if isinstance(one, dict) else {"message": one} for one in errors] if isinstance(errors, list) else []


def _types(response: Response) -> set[str]:
    return {error.get("type", "") for error in _errors(response)}


def _message(response: Response) -> str:
    said = [response.body.get("message")] if isinstance(response.body, dict) else []
    said += [one.get("message") or f"{one.get('field')} is {one.get('code')}" for one in _errors(response)]
    return ". ".join(str(one) for one in said if one)


def _is_limited(response: Response) -> bool:
    if response.status == 403:
        return "retry-after" in response.headers or "rate limit" in _message(response).lower()
    return response.status == 429 or bool(_types(response) & {"RATE_LIMIT", "RATE_LIMITED"})


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    waits = [float(headers["retry-after"])] if headers.get("retry-after", "").isdecimal() else []
    if headers.get("x-ratelimit-remaining") == "0":
        # Both times are GitHub's, so it does not matter if this machine's clock is wrong.
        with suppress(KeyError, ValueError):
            waits.append(int(headers["x-ratelimit-reset"]) - parsedate_to_datetime(headers["date"]).timestamp() + 1)
    return max(waits, default=_RETRY_SECONDS)


def _short(text: str) -> str:
    return " ".join("".join(one if one.isprintable() else " " for one in text[:_ERROR_CHARACTERS]).split())
