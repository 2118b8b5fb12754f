"""Reads the tokens and the price from a provider's `usage`. A figure that is missing or absurd stays unknown."""

from typing import Any

from orchestrator.llm.transport import Usage


def token_count(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) and 0 <= usage < 2**31 else None


def dollars(amount: Any) -> float | None:
    return float(amount) if isinstance(amount, int | float) and 0 <= amount < 1e6 else None


def openai_usage(usage: Any, *, from_openrouter: bool = False) -> Usage:
    prompt, output, total = (token_count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    if prompt and total:
        # xAI and Gemini bill thinking as output, but count it only in the total.
        output = max(output or 0, total - prompt)
    billed = _openrouter_price(usage) if from_openrouter and isinstance(usage, dict) else None
    return Usage(prompt, token_count(usage, "prompt_tokens_details", "cached_tokens"), output, billed)


def _openrouter_price(usage: dict[str, Any]) -> float | None:
    cost = dollars(usage.get("cost"))
    if cost is None or not usage.get("is_byok"):
        return cost
    # With the user's own key for the model, `cost` is only OpenRouter's fee.
    upstream = dollars((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def anthropic_usage(usage: Any) -> Usage:
    fresh, read, written, output = (
        token_count(usage, f"{name}_tokens") for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Usage(None if fresh is None else fresh + (read or 0) + (written or 0), read, output)
