"""OpenAI's chat completions, and every server that copies them."""

import json
from typing import Any
from urllib.parse import urlsplit

import openai

from orchestrator.llm.hosted import Hosted, joined_text, token_count
from orchestrator.llm.transport import Answer, Format, Request, Usage


class OpenAiApi(Hosted):
    sdk = openai
    formats: tuple[Format, ...] = ("json_schema", "json_object", "text")

    async def _post(self, request: Request) -> str:
        endpoint = self._endpoint
        options = self._client_options("OpenAI-Organization", "OpenAI-Project")
        # Without a key, the SDK would read OPENAI_API_KEY and send it to this server, which may not be OpenAI's.
        async with openai.AsyncOpenAI(api_key=endpoint.key.value or "none", **options) as client:
            response = await client.chat.completions.with_raw_response.create(
                timeout=request.seconds, extra_body=endpoint.settings.extra_body, **self._arguments(request)
            )
            return str(response.text)

    def _arguments(self, request: Request) -> dict[str, Any]:
        # No temperature is sent, because reasoning models refuse it.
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
        if isinstance(effort := endpoint.settings.reasoning_effort, str) and effort:
            arguments["reasoning_effort"] = effort
        return arguments

    def _answer(self, body: dict[str, Any]) -> Answer:
        usage = Usage(
            token_count(body, "usage", "prompt_tokens"),
            token_count(body, "usage", "prompt_tokens_details", "cached_tokens"),
            token_count(body, "usage", "completion_tokens"),
        )
        if body.get("error") or not body.get("choices"):
            raise self._empty_success(json.dumps(body), usage)
        choice = body["choices"][0]
        finish = choice.get("finish_reason")
        if choice.get("error") or finish in ("error", "insufficient_system_resource"):
            raise self._empty_success(json.dumps(choice), usage)
        message = choice.get("message") or {}
        if message.get("refusal") or str(finish).startswith("content_filter"):
            raise self._refusal(str(message.get("refusal") or "the provider's content filter stopped it"), usage)
        return Answer(joined_text(message.get("content")), finish == "length", usage)
