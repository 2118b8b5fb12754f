"""Anthropic's messages API."""

import json
from typing import Any

import anthropic

from orchestrator.llm.budget import reply_limits
from orchestrator.llm.hosted import Hosted, joined_text
from orchestrator.llm.transport import Answer, Failure, Format, Request
from orchestrator.providers import anthropic_usage

_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class AnthropicApi(Hosted):
    sdk = anthropic
    formats: tuple[Format, ...] = ("json_schema", "text")

    async def _post(self, request: Request) -> str:
        endpoint = self._endpoint
        # Without a key, the SDK would read one from the environment and send it to this server, which may be another's.
        async with anthropic.AsyncAnthropic(api_key=endpoint.key.value or "none", **self._client_options()) as client:
            response = await client.messages.with_raw_response.create(
                timeout=None, extra_body=endpoint.settings.extra_body, **self._arguments(request)
            )
            await response.http_response.aread()
            return str(response.http_response.text)

    def _arguments(self, request: Request) -> dict[str, Any]:
        system, *turns = request.messages
        output: dict[str, Any] = {}
        if request.format == "json_schema":
            output["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(request.schema)}
        if (effort := self._endpoint.settings.reasoning_effort) in _EFFORTS:
            output["effort"] = effort
        return {
            "model": self._endpoint.model,
            "system": system["content"],
            "messages": turns,
            # The API insists on a limit.
            "max_tokens": request.max_tokens or reply_limits(self._endpoint.model)[0],
            "output_config": output or anthropic.omit,
        }

    def _answer(self, body: dict[str, Any]) -> Answer:
        usage = anthropic_usage(body.get("usage"))
        if body.get("error") or "content" not in body:
            raise self._empty_success(json.dumps(body), usage)
        text, stop = joined_text(body["content"]), body.get("stop_reason")
        if stop == "refusal":
            explanation = (body.get("stop_details") or {}).get("explanation")
            raise self._refusal(explanation or text or "it gave no reason", usage)
        if stop == "model_context_window_exceeded":
            raise Failure("too_long", "the reply did not fit in the model's context. Shorten the card", usage=usage)
        return Answer(text, stop in ("max_tokens", "schema_enforcement_failed"), usage)
