"""What the OpenAI and Anthropic APIs share: sending one request within a deadline, and classifying errors."""

import asyncio
import json
import os
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl

import httpx2

from orchestrator.errors import ConfigError
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import Answer, Failure, Progress, Request, Usage

_NAMES_THE_FORMAT = re.compile(
    r"response[_ ]?(format|schema|mime)|json[_ ]?(schema|object|mode)"
    r"|output_(config\.)?format|output_config(?!\.effort)|structured[_ ]output",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient_(quota|balance|credits)|credit[_ ]balance|(usage|spend)_limit_(exceeded|reached)|API usage limits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|(incorrect|invalid)[_ ]api[_ ]key", re.IGNORECASE)
_QUOTED_CHARACTERS = 600


class Hosted(ABC):
    sdk: ModuleType

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # Loading the certificates is slow, so it is done once, and not at all for plain HTTP.
        secure = endpoint.base_url.lower().startswith("https")
        try:
            self._tls = httpx2.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        except OSError as error:
            raise ConfigError(f"Cannot load the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error}.") from None

    @abstractmethod
    async def _post(self, request: Request) -> str:
        """Send through the SDK, and return the body of a successful response."""

    @abstractmethod
    def _answer(self, body: dict[str, Any]) -> Answer: ...

    def context_window(self) -> int | None:
        return None

    def prepare(self, progress: Progress) -> None:
        return

    def close(self) -> None:
        return

    def send(self, request: Request, progress: Progress) -> Answer:
        try:
            # The SDKs' timeout applies to each read, so a server that trickles bytes would never trigger it.
            text = asyncio.run(asyncio.wait_for(self._post(request), request.seconds))
        except (TimeoutError, self.sdk.APITimeoutError):
            raise Failure("timeout", "no answer came") from None
        except self.sdk.APIStatusError as error:
            raise self._status_failure(error.status_code, error.response.text, error.response.headers) from None
        except self.sdk.APIError as error:
            cause = self._quote(str(error.__cause__ or "") or str(error))
            raise Failure(
                "unreachable",
                f"cannot reach {self._endpoint.address} ({cause}). Check that the server is up and base_url is right",
            ) from None
        try:
            return self._answer(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._empty_success(text) from None

    def _empty_success(self, body: str, usage: Usage | None = None) -> Failure:
        return Failure("error", f"the server answered 200 with no reply: {self._quoted_error(body)}", usage=usage)

    def _refusal(self, words: str, usage: Usage) -> Failure:
        return Failure("refused", f"the model refused: {self._quote(words)}", usage=usage)

    def _client_options(self, *own_headers: str) -> dict[str, Any]:
        """Options for the SDK's client. They keep the key, and headers from the environment, from other servers."""
        endpoint = self._endpoint
        custom = os.environ.get(f"{self.sdk.__name__.upper()}_CUSTOM_HEADERS", "").splitlines()
        ambient = [*own_headers, *(line.partition(":")[0].strip() for line in custom if ":" in line)]
        meant_for_here = endpoint.at_provider and endpoint.provider == self.sdk.__name__
        root, _, query = endpoint.base_url.partition("?")
        try:
            http_client = self.sdk.DefaultAsyncHttpxClient(follow_redirects=False, verify=self._tls)
        except (ValueError, httpx2.InvalidURL):
            raise Failure(
                "unreachable", "a *_PROXY variable is not an http://, https:// or socks5:// address"
            ) from None
        return {
            "base_url": root,
            "default_query": dict(parse_qsl(query)),
            "max_retries": 0,
            "default_headers": {} if meant_for_here else dict.fromkeys(ambient, self.sdk.omit),
            "http_client": http_client,
        }

    def _status_failure(self, status: int, body: str, headers: Mapping[str, str]) -> Failure:
        endpoint = self._endpoint
        said = f"HTTP {status}: {self._quoted_error(body)}"
        if status == 402 or (status in (400, 403, 429) and _OUT_OF_CREDIT.search(body)):
            return Failure(
                "billing", f"{said}. Add credit or raise the limit at {endpoint.provider}, or use another model"
            )
        if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
            no_key = "No key is set for this address: give api_key or key_env beside base_url in the config"
            return Failure("auth", f"{said}. " + (f"Check {endpoint.key.origin}" if endpoint.key.value else no_key))
        if status in (400, 404, 415, 422, 500, 501) and _NAMES_THE_FORMAT.search(_error_message(body)):
            return Failure("format_refused", said)
        if status in (408, 429) or status >= 500:
            return Failure("busy", said, retry_after=_retry_after(headers))
        if status == 404 or status < 400:
            return Failure("no_model", f"{said}. Check the model's name, and the address {endpoint.address}")
        return Failure("error", said)

    def _quoted_error(self, body: str) -> str:
        return self._quote(_error_message(body)) or "(an empty response)"

    def _quote(self, text: str) -> str:
        text = " ".join(self._endpoint.redact(text).split()).rstrip(".")
        return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]} [...]"


def _error_message(body: str) -> str:
    """The error message in a response, wherever the provider nests it. Any echo of our request is left out."""

    def words(found: Any) -> Iterator[str]:
        if isinstance(found, dict):
            found = [
                found.get(name) for name in ("error", "message", "detail", "msg", "metadata", "raw", "param", "loc")
            ]
        if isinstance(found, list):
            for item in found:
                yield from words(item)
        elif isinstance(found, str):
            yield found

    try:
        return " | ".join(dict.fromkeys(words(json.loads(body)))) or body
    except (ValueError, RecursionError):
        return body


def token_count(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) and 0 <= usage < 2**31 else None


def joined_text(content: Any) -> str:
    """A reply's text. The content may be a string, or a list of blocks, of which reasoning blocks are skipped."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(block["text"] for block in content if block.get("type") == "text")


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "")
    try:
        if re.fullmatch(r"[\d.]+", value):
            return float(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
