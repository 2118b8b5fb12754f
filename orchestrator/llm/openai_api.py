"""OpenAI's chat completions, and every server that copies them."""

import json
from typing import Any
from urllib.parse import urlsplit

import openai

from orchestrator.llm.hosted import Hosted, joined_text
from orchestrator.llm.transport import Answer, Failure, Format, Request
from orchestrator.providers import CallUsage, openai_usage


class OpenAiApi(Hosted):
    sdk = openai
    formats: tuple[Format, ...] = ("json_schema", "json_object", "text")

    async def _post(self, request: Request) -> str:
        endpoint = self._endpoint
        options = self._client_options("OpenAI-Organization", "OpenAI-Project")
        # Without a key, the SDK would read OPENAI_API_KEY and send it to this server, which may not be OpenAI's.
        async with openai.AsyncOpenAI(api_key=endpoint.key.value or "none", **options) as client:
            response = await client.chat.completions.with_raw_response.create(
                timeout=None, extra_body=endpoint.settings.extra_body, **self._arguments(request)
            )
            return str(response.text)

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
        text = joined_text(message.get("content"))
        return Answer(text if text.strip() else _json_in_reasoning(message), finish == "length", usage)

    def _error_in_success(self, part: dict[str, Any], usage: CallUsage) -> Failure:
        """OpenRouter sends status 200 before it has asked the model, so the real status is in the body."""
        code = part["error"].get("code") if isinstance(part.get("error"), dict) else None
        if isinstance(code, int) and 400 <= code < 600:
            return self._status_failure(code, json.dumps(part["error"]), {}, usage)
        return self._empty_success(json.dumps(part), usage)


def _json_in_reasoning(message: dict[str, Any]) -> str:
    """LM Studio applies the schema to some models' reasoning, which then holds the reply.

    Reasoning with anything else in it is not used, because an object there may be a draft that the model rejected.
    """
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    try:
        return (
            str(reasoning)
            if isinstance(reasoning, str) and isinstance(json.loads(reasoning, strict=False), dict)
            else ""
        )
    except ValueError:
        return ""
