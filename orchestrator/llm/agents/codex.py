"""Codex as a model."""

import json
import re
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.llm.agents.process import AgentProcess, saved, system_and_request
from orchestrator.llm.prices import price
from orchestrator.llm.transport import Answer, Request, Usage
from orchestrator.llm.usage import token_count

# Codex has no single switch for its tools. The user's config is still read, since it may say where the model is.
_FEATURES_OFF = [
    *("shell_tool", "unified_exec", "view_image", "image_generation", "browser_use", "computer_use", "multi_agent"),
    *("apps", "plugins", "hooks", "goals", "sleep_tool", "tool_suggest", "unbounded_connection_retries"),
]
_SETTINGS: dict[str, Any] = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "agents.enabled": False,
    "tools.update_plan.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
    "approval_policy": "never",
    "notify": [],
    "skills.include_instructions": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
}
_FLAGS = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "read-only"]
_STATUS = re.compile(r"""status["']?:? ?(\d{3})\b""")


class Codex(AgentProcess):
    how_to_sign_in = "Sign in with `codex login`"

    def _ask(self, request: Request, files: Path) -> Answer:
        endpoint = self._endpoint
        system, text = system_and_request(request)
        settings = _SETTINGS | {"model_instructions_file": saved(files / "system", system)}
        settings |= {f"mcp_servers.{name}.enabled": False for name in self._mcp_servers(request, files)}
        settings |= {"model_reasoning_effort": endpoint.effort} if endpoint.effort else {}
        args = [*_FLAGS, *_as_args(settings), "--output-schema", saved(files / "schema", json.dumps(request.schema))]
        args += [f"--model={endpoint.model}"] if endpoint.model else []
        login = self._run(request, files, ["login", "status"])
        finished = self._run(request, files, [*args, "-"], text)
        events = {event.get("type"): event for event in finished.events}
        if "turn.completed" not in events:
            failed = events.get("turn.failed", {}).get("error") or events.get("error") or {}
            said = failed.get("message") or finished.last_words
            raise self._failure(said, int(status[1]) if (status := _STATUS.search(said)) else None)
        items = [event["item"] for event in finished.events if event.get("type") == "item.completed"]
        replies = [item["text"] for item in items if item.get("type") == "agent_message"]
        usage = _usage(events["turn.completed"].get("usage"))
        usage = replace(usage, billed_usd=self._billed(login.out + login.err, usage))
        return Answer(replies[-1] if replies else "", False, usage)

    def _mcp_servers(self, request: Request, files: Path) -> list[str]:
        """The user's servers. They can only be turned off by name."""
        listed = self._run(request, files, ["mcp", "list", "--json", *_as_args(_SETTINGS)])
        if listed.status:
            raise self._failure(listed.last_words)
        return [server["name"] for server in json.loads(listed.out)]

    def _billed(self, login: str, usage: Usage) -> float | None:
        """Codex reports no price, and does not say in its output who pays."""
        environment = self._program.environment
        path = Path(environment.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
        config = tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        provider = config.get("model_provider", "openai")
        if provider != "openai" and not config.get("model_providers", {}).get(provider, {}).get("requires_openai_auth"):
            return None
        if "CODEX_API_KEY" in environment or "API key" in login:
            model = f"openai:{self._endpoint.model or config.get('model', '')}"
            return price(model, "ok", int(time.time()), usage.input_tokens, usage.cached_tokens, usage.output_tokens)
        return 0 if "using ChatGPT" in login else None


def _as_args(settings: dict[str, Any]) -> list[str]:
    return [f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]


def _usage(usage: Any) -> Usage:
    # If the server reported no tokens, Codex says 0.
    counts = [token_count(usage, f"{name}_tokens") for name in ("input", "cached_input", "output")]
    return Usage(*counts) if counts[0] else Usage()
