"""Claude Code as a model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.claude import uses_a_key
from orchestrator.llm.agents.process import AgentProcess, saved, system_and_request
from orchestrator.llm.transport import Answer, Failure, Request
from orchestrator.llm.usage import anthropic_usage, dollars

# --bare would be shorter, but it also turns off the login. With one turn, a bad reply comes back to our own repair.
_FLAGS = [
    *("--print", "--output-format", "stream-json", "--verbose", "--max-turns", "1", "--tools", ""),
    *("--strict-mcp-config", "--safe-mode", "--disable-slash-commands", "--no-session-persistence"),
]
_VARIABLES = {
    # Even with no tools, it would read and send any file that a card mentions as @PATH.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # One retry lets it refresh its login. The waiting for a busy server is ours, so that it is on record.
    "CLAUDE_CODE_MAX_RETRIES": "1",
}


class Claude(AgentProcess):
    how_to_sign_in = "Sign in with `claude auth login`"

    def _ask(self, request: Request, files: Path) -> Answer:
        endpoint = self._endpoint
        system, text = system_and_request(request)
        args = [
            *_FLAGS,
            "--system-prompt-file",
            saved(files / "system", system),
            "--json-schema",
            json.dumps(request.schema),
        ]
        args += [f"--model={endpoint.model}"] if endpoint.model else []
        args += [f"--effort={endpoint.effort}"] if endpoint.effort else []
        limit = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(request.max_tokens)} if request.max_tokens else {}
        finished = self._run(request, files, args, text, _VARIABLES | limit)
        events = finished.events
        result = next((event for event in events if event.get("type") == "result"), None)
        if result is None:
            raise self._failure(finished.last_words)
        usage = replace(anthropic_usage(result.get("usage")), billed_usd=_billed(events, result))
        if result.get("stop_reason") == "refusal":
            raise Failure("refused", f"the model refused: {self._failure(str(result.get('result')))}", usage=usage)
        if result.get("is_error") and result.get("subtype") != "error_max_turns":
            said = result.get("result") or " ".join(result.get("errors") or []) or finished.last_words
            raise self._failure(said, result.get("api_error_status"), usage)
        return Answer(_reply(events, result), result.get("stop_reason") == "max_tokens", usage)


def _reply(events: list[dict[str, Any]], result: dict[str, Any]) -> str:
    """The model's reply, even if Claude Code found that it does not fit the schema."""
    blocks = [block for event in events if event.get("type") == "assistant" for block in event["message"]["content"]]
    given = [block["input"] for block in blocks if block.get("name") == "StructuredOutput"]
    if structured := result.get("structured_output") or (given and given[-1]):
        return json.dumps(structured, ensure_ascii=False)
    return "".join(block["text"] for block in blocks if block.get("type") == "text")


def _billed(events: list[dict[str, Any]], result: dict[str, Any]) -> float | None:
    """Claude Code gives a price for every call. On a subscription, that is only what the call would have cost."""
    has_key = any(map(uses_a_key, events))
    is_cloud = any(one.get("provider", "firstParty") != "firstParty" for one in result.get("modelUsage", {}).values())
    # Only a subscription has these limits. Past them, it may go on as paid extra usage.
    limits = [event["rate_limit_info"] for event in events if event.get("type") == "rate_limit_event"]
    if has_key or is_cloud or any(limit.get("isUsingOverage") for limit in limits):
        return dollars(result.get("total_cost_usd"))
    return 0 if limits else None
