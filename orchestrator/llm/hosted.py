"""The OpenAI and Anthropic APIs: sending one request within a deadline, and reading its answer or its error.

Each SDK takes a long time to import, so only the one in use is loaded.
"""

import asyncio
import json
import os
import ssl
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from orchestrator.domain.problem import ConfigError
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import (
    Answer,
    Failure,
    Message,
    Progress,
    Request,
    Transport,
    error_message,
    kind_of,
    reply_limits,
    retry_after,
)
from orchestrator.providers import CallUsage, anthropic_usage, openai_usage

_ANTHROPIC_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class _Hosted(Transport):
    sdk_name: str
    client_name: str
    # The client's attribute that asks a model.
    resource: str
    # The headers that the SDK fills in from the environment.
    own_headers: tuple[str, ...] = ()

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._sdk = endpoint, import_module(self.sdk_name)
        # Loading the certificates is slow, so it is done once, and not at all for plain HTTP.
        secure = endpoint.base_url.lower().startswith("https")
        self._tls = _certificates(endpoint.ca_bundle) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    @abstractmethod
    def _arguments(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def _answer(self, body: dict[str, Any]) -> Answer: ...

    def send(self, request: Request, progress: Progress) -> Answer:
        try:
            text = asyncio.run(self._post_in_time(request))
        except (TimeoutError, self._sdk.APITimeoutError):
            raise Failure("timeout", "no answer came") from None
        except self._sdk.APIStatusError as error:
            raise self._status_failure(error.status_code, error.response.text, error.response.headers) from None
        except self._sdk.APIError as error:
            cause = self._endpoint.quoted(str(error.__cause__ or "") or str(error))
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

    async def _post(self, request: Request) -> str:
        """Send through the SDK, and return the body of a successful response."""
        async with self._client() as client:
            response = await attrgetter(self.resource)(client).with_raw_response.create(
                timeout=None, extra_body=self._endpoint.settings.extra_body, **self._arguments(request)
            )
            await response.http_response.aread()
            return str(response.http_response.text)

    def _empty_success(self, body: str, usage: CallUsage | None = None) -> Failure:
        return Failure("error", f"the server answered 200 with no reply: {self._quoted_error(body)}", usage=usage)

    def _refusal(self, words: str, usage: CallUsage) -> Failure:
        return Failure("refused", f"the model refused: {self._endpoint.quoted(words)}", usage=usage)

    def _client(self) -> Any:
        """The SDK's client. It keeps the key, and headers from the environment, from other servers."""
        endpoint = self._endpoint
        custom = os.environ.get(f"{self.sdk_name.upper()}_CUSTOM_HEADERS", "").splitlines()
        ambient = [*self.own_headers, *(line.partition(":")[0].strip() for line in custom if ":" in line)]
        meant_for_here = endpoint.at_provider and endpoint.provider == self.sdk_name
        root, _, query = endpoint.base_url.partition("?")
        try:
            http_client = self._sdk.DefaultAsyncHttpxClient(follow_redirects=False, verify=self._tls)
        except (ValueError, httpx2.InvalidURL):
            raise Failure(
                "unreachable", "a *_PROXY variable is not an http://, https:// or socks5:// address"
            ) from None
        return getattr(self._sdk, self.client_name)(
            # Without a key, the SDK would read one from the environment and send it to what may be another's server.
            api_key=endpoint.key.value or "none",
            base_url=root,
            default_query=dict(parse_qsl(query)),
            max_retries=0,
            default_headers={} if meant_for_here else dict.fromkeys(ambient, self._sdk.omit),
            http_client=http_client,
        )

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
        return self._endpoint.quoted(error_message(body)) or "(an empty response)"


class OpenAiApi(_Hosted):
    """OpenAI's chat completions, and every server that copies them."""

    sdk_name, client_name, resource = "openai", "AsyncOpenAI", "chat.completions"
    own_headers = ("OpenAI-Organization", "OpenAI-Project")
    formats = ("json_schema", "json_object", "text")

    def _arguments(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        arguments: dict[str, Any] = {"model": endpoint.model, "messages": request.messages}
        if request.format == "json_schema":
            schema = {"name": request.schema_name, "strict": True, "schema": request.schema}
            arguments["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.format == "json_object":
            arguments["response_format"] = {"type": "json_object"}
        if request.max_tokens:
            host = urlsplit(endpoint.base_url).hostname or ""
            is_openai = endpoint.provider == "openai" or host.endswith((".openai.com", ".azure.com"))
            arguments["max_completion_tokens" if is_openai else "max_tokens"] = request.max_tokens
        # Other models are sent no temperature, because hosted reasoning models refuse it.
        if endpoint.small and endpoint.self_hosted:
            arguments["temperature"] = request.small_models_temperature
        if endpoint.effort:
            arguments["reasoning_effort"] = endpoint.effort
        return arguments

    def _answer(self, body: dict[str, Any]) -> Answer:
        endpoint = self._endpoint
        is_openrouter = endpoint.provider == "openrouter" or urlsplit(endpoint.base_url).hostname == "openrouter.ai"
        usage = openai_usage(body.get("usage"), from_openrouter=is_openrouter)
        if body.get("error") or not body.get("choices"):
            raise self._error_in_success(body, usage)
        choice = body["choices"][0]
        finish = choice.get("finish_reason")
        if choice.get("error") or finish in ("error", "insufficient_system_resource"):
            raise self._error_in_success(choice, usage)
        message = choice.get("message") or {}
        if message.get("refusal") or str(finish).startswith("content_filter"):
            raise self._refusal(str(message.get("refusal") or "the provider's content filter stopped it"), usage)
        text = _joined_text(message.get("content"))
        return Answer(text if text.strip() else _json_in_reasoning(message), finish == "length", usage)

    def _error_in_success(self, part: dict[str, Any], usage: CallUsage) -> Failure:
        """OpenRouter sends status 200 before it has asked the model, so the real status is in the body."""
        code = part["error"].get("code") if isinstance(part.get("error"), dict) else None
        if isinstance(code, int) and 400 <= code < 600:
            return self._status_failure(code, json.dumps(part["error"]), {}, usage)
        return self._empty_success(json.dumps(part), usage)


class AnthropicApi(_Hosted):
    sdk_name, client_name, resource = "anthropic", "AsyncAnthropic", "messages"
    formats = ("json_schema", "text")

    def _arguments(self, request: Request) -> dict[str, Any]:
        system, *turns = request.messages
        output: dict[str, Any] = {}
        if request.format == "json_schema":
            output["format"] = {"type": "json_schema", "schema": self._sdk.transform_schema(request.schema)}
        if (effort := self._endpoint.settings.reasoning_effort) in _ANTHROPIC_EFFORTS:
            output["effort"] = effort
        return {
            "model": self._endpoint.model,
            "system": system["content"],
            "messages": [self._cacheable(turns[0], request.shared_start), *turns[1:]],
            # The API insists on a limit.
            "max_tokens": request.max_tokens or reply_limits(self._endpoint.model)[0],
            "output_config": output or self._sdk.omit,
        }

    def _cacheable(self, turn: Message, start: str) -> Mapping[str, Any]:
        """Claude caches a prompt only up to a block that is marked. Other makers' copies of the API may refuse one."""
        rest = turn["content"].removeprefix(start)
        if rest == turn["content"] or not rest.strip() or "claude" not in self._endpoint.model:
            return turn
        marked = {"type": "text", "text": start, "cache_control": {"type": "ephemeral"}}
        return {**turn, "content": [marked, {"type": "text", "text": rest}]}

    def _answer(self, body: dict[str, Any]) -> Answer:
        usage = anthropic_usage(body.get("usage"))
        if body.get("error") or "content" not in body:
            raise self._empty_success(json.dumps(body), usage)
        text, stop = _joined_text(body["content"]), body.get("stop_reason")
        if stop == "refusal":
            explanation = (body.get("stop_details") or {}).get("explanation")
            raise self._refusal(explanation or text or "it gave no reason", usage)
        if stop == "model_context_window_exceeded":
            raise Failure("too_long", "the reply did not fit in the model's context. Shorten the card", usage=usage)
        return Answer(text, stop == "max_tokens", usage, missed_schema=stop == "schema_enforcement_failed")


def _json_in_reasoning(message: dict[str, Any]) -> str:
    """LM Studio applies the schema to some models' reasoning, which then holds the reply.

    Reasoning with anything else in it is not used, because an object there may be a draft that the model rejected.
    """
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    with suppress(ValueError):
        if isinstance(reasoning, str) and isinstance(json.loads(reasoning, strict=False), dict):
            return reasoning
    return ""


def _certificates(ca_bundle: str) -> ssl.SSLContext:
    try:
        if ca_bundle:
            return ssl.create_default_context(cafile=Path(ca_bundle).expanduser())
        return httpx2.create_ssl_context()
    except OSError as error:
        where = "HERMES_CA_BUNDLE" if ca_bundle else "SSL_CERT_FILE or SSL_CERT_DIR"
        raise ConfigError(f"Cannot load the certificates in {where}: {error}.") from None


def _joined_text(content: Any) -> str:
    """A reply's text. The content may be a string, or a list of blocks, of which reasoning blocks are skipped."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(block["text"] for block in content if block.get("type") == "text")
