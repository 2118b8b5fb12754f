"""Hermes as a model. The other end is the `triago-ask` command of our plugin."""

import json
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.llm.agents.process import AgentProcess, system_and_request
from orchestrator.llm.prices import price
from orchestrator.llm.transport import Answer, Format, Request, Usage
from orchestrator.llm.usage import openai_usage
from orchestrator.providers import SUBSCRIPTIONS, canonical
from prompts.render import render

# Hermes signs in to these either with a subscription or with a key, and does not say which.
_EITHER_WAY = ("anthropic", "nous", "auto", "custom")


class Hermes(AgentProcess):
    formats: tuple[Format, ...] = ("json_schema", "text")
    how_to_sign_in = "Sign in with `hermes model`"

    def _ask(self, request: Request, files: Path) -> Answer:
        endpoint = self._endpoint
        system, text = system_and_request(request)
        # For some providers, Hermes drops the response format without an error.
        system += "\n\n" + render("reply_schema.md", schema=json.dumps(request.schema, ensure_ascii=False))
        extra_body = dict(endpoint.settings.extra_body)
        if request.format == "json_schema":
            schema = {"name": request.schema_name, "strict": True, "schema": request.schema}
            extra_body["response_format"] = {"type": "json_schema", "json_schema": schema}  # type: ignore[dict-item]
        if endpoint.effort:
            extra_body["reasoning"] = {"effort": endpoint.effort}
        question = {
            "provider": endpoint.hermes_provider,
            "model": endpoint.model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}],
            "max_tokens": request.max_tokens,
            "extra_body": extra_body,
        }
        finished = self._run(request, files, ["triago-ask"], json.dumps(question))
        told = next((event["triago_answer"] for event in finished.events if "triago_answer" in event), None)
        if told is None:
            raise self._failure(f"{finished.last_words.rstrip('.')}. `triago doctor` checks the plugin")
        if "error" in told:
            raise self._failure(told["error"], told["status"])
        provider = canonical(told["provider"])
        usage = openai_usage(told["usage"], from_openrouter=provider == "openrouter")
        usage = replace(usage, billed_usd=_billed(provider, told["model"], usage))
        return Answer(
            told["text"],
            told["finish_reason"] == "length",
            usage if usage.input_tokens else Usage(billed_usd=usage.billed_usd),
        )


def _billed(provider: str, model: str, usage: Usage) -> float | None:
    if provider in SUBSCRIPTIONS:
        return 0
    if provider.partition(":")[0] in _EITHER_WAY or not usage.input_tokens:
        return None
    tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
    return price(f"{provider}:{model}", "ok", int(time.time()), *tokens, usage.billed_usd)
