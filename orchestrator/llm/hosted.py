"""What the OpenAI and Anthropic APIs share: sending one request within a deadline, and reporting errors."""

import asyncio
import json
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl

import httpx2

from orchestrator.domain.problem import ConfigError
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.failures import error_message, kind_of, quoted, retry_after
from orchestrator.llm.transport import Answer, Failure, Progress, Request
from orchestrator.providers import CallUsage


class Hosted(ABC):
    sdk: ModuleType

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # Loading the certificates is slow, so it is done once, and not at all for plain HTTP.
        secure = endpoint.base_url.lower().startswith("https")
        self._tls = _certificates(endpoint.ca_bundle) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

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
            text = asyncio.run(self._post_in_time(request))
        except (TimeoutError, self.sdk.APITimeoutError):
            raise Failure("timeout", "no answer came") from None
        except self.sdk.APIStatusError as error:
            raise self._status_failure(error.status_code, error.response.text, error.response.headers) from None
        except self.sdk.APIError as error:
            cause = quoted(self._endpoint, str(error.__cause__ or "") or str(error))
            raise Failure(
                "unreachable",
                f"cannot reach {self._endpoint.address} ({cause}). Check that the server is up and base_url is right",
            ) from None
        try:
            return self._answer(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._empty_success(text) from None

    async def _post_in_time(self, request: Request) -> str:
        # The SDKs' timeout applies to each read, so a server that trickles bytes would never trigger it.
        posting = asyncio.ensure_future(self._post(request))
        while (seconds := request.seconds_left()) > 0:
            await asyncio.wait([posting], timeout=seconds)
            if posting.done():
                return posting.result()
        raise TimeoutError

    def _empty_success(self, body: str, usage: CallUsage | None = None) -> Failure:
        return Failure("error", f"the server answered 200 with no reply: {self._quoted_error(body)}", usage=usage)

    def _refusal(self, words: str, usage: CallUsage) -> Failure:
        return Failure("refused", f"the model refused: {quoted(self._endpoint, words)}", usage=usage)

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

    def _status_failure(
        self, status: int, body: str, headers: Mapping[str, str], usage: CallUsage | None = None
    ) -> Failure:
        endpoint, kind = self._endpoint, kind_of(status, body)
        no_key = "No key is set for this address: give api_key or key_env beside base_url in the config"
        remedy = {
            "billing": f". Add credit or raise the limit at {endpoint.provider}, or use another model",
            "auth": f". Check {endpoint.key.origin}" if endpoint.key.value else f". {no_key}",
            "too_long": ". Shorten the card, or use a model or server with a larger context",
            "no_model": f". Check the model's name, and the address {endpoint.address}",
        }.get(kind, "")
        wait = retry_after(headers, body) if kind == "busy" else 0
        return Failure(kind, f"HTTP {status}: {self._quoted_error(body)}{remedy}", retry_after=wait, usage=usage)

    def _quoted_error(self, body: str) -> str:
        return quoted(self._endpoint, error_message(body)) or "(an empty response)"


def _certificates(ca_bundle: str) -> ssl.SSLContext:
    try:
        return (
            ssl.create_default_context(cafile=Path(ca_bundle).expanduser())
            if ca_bundle
            else httpx2.create_ssl_context()
        )
    except OSError as error:
        where = "HERMES_CA_BUNDLE" if ca_bundle else "SSL_CERT_FILE or SSL_CERT_DIR"
        raise ConfigError(f"Cannot load the certificates in {where}: {error}.") from None


def joined_text(content: Any) -> str:
    """A reply's text. The content may be a string, or a list of blocks, of which reasoning blocks are skipped."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(block["text"] for block in content if block.get("type") == "text")
