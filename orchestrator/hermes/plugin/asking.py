"""`hermes triago-ask`: one request to a model through Hermes's own sign-in, with no agent and no tools."""

import json
import sys
from importlib import import_module
from typing import Any

# Triago keeps the real deadline, and ends this process at it.
_SECONDS = 86400


def ask(_: object) -> None:
    try:
        answer = _answer(**json.loads(sys.stdin.buffer.read()))
    except Exception as error:
        body = getattr(error, "body", None)
        said = json.dumps(body) if isinstance(body, dict | list) else str(error) or type(error).__name__
        answer = {"error": said, "status": getattr(error, "status_code", None)}
    print(f"\n{json.dumps({'triago_answer': answer})}")


def _answer(provider: str, model: str, **request: Any) -> dict[str, Any]:
    client = import_module("agent.auxiliary_client")
    main = import_module("hermes_cli.config").load_config().get("model")
    main = main if isinstance(main, dict) else {"default": main}
    main_provider = main.get("provider") or "auto"
    if provider and provider != main_provider:
        # At a limit, Hermes would turn to its main model, which may be a paid one that nobody chose for planning.
        client.set_runtime_main(provider, model or "default")
    else:
        provider, model = main_provider, model or main.get("default") or main.get("model") or ""
    response = client.call_llm(provider=provider, model=model or None, timeout=_SECONDS, **request)
    choice, usage = response.choices[0], getattr(response, "usage", None)
    return {
        "provider": provider,
        "model": model,
        "text": choice.message.content or "",
        "finish_reason": getattr(choice, "finish_reason", None),
        "usage": usage and (usage.model_dump() if hasattr(usage, "model_dump") else vars(usage)),
    }
