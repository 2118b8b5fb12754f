"""The model providers that Triago knows, and how each reports what a call used.

Their names and environment variables are the same as in Hermes.
"""

import re
from typing import Any, Literal

from orchestrator.domain.records import frozen

Api = Literal["openai", "anthropic", "embedded", "agent"]

EMBEDDED = "local"
EMBEDDED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CUSTOM = "custom"
KIMI_CODE_URL = "https://api.kimi.com/coding"


@frozen
class Provider:
    base_url: str = ""
    key_names: tuple[str, ...] = ()
    # Finding a provider's API key is enough to choose that provider only if it has a default model.
    default_model: str = ""
    # The environment variable that overrides `base_url`.
    url_name: str = ""
    api: Api = "openai"
    self_hosted: bool = False
    # How the names of this provider's models begin, such as "claude".
    prefixes: tuple[str, ...] = ()


# With no provider configured, API keys are looked for in this order.
PROVIDERS = {
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "anthropic/claude-sonnet-5.6", "OPENROUTER_BASE_URL"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-6",
        "ANTHROPIC_BASE_URL",
        api="anthropic",
        prefixes=("claude",),
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-6.1-terra",
        "OPENAI_BASE_URL",
        prefixes=("gpt-", "o3", "o4"),
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini-3.8-flash",
        prefixes=("gemini",),
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "deepseek-flash", prefixes=("deepseek",)
    ),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.7", prefixes=("grok",)),
    "zai": Provider("https://api.z.ai/api/paas/v4", ("GLM_API_KEY",)),
    "kimi-coding": Provider(
        "https://api.moonshot.ai/v1", ("KIMI_API_KEY", "KIMI_CODING_API_KEY"), url_name="KIMI_BASE_URL"
    ),
    "kimi-coding-cn": Provider("https://api.moonshot.cn/v1", ("KIMI_CN_API_KEY",)),
    "alibaba": Provider("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",)),
    "minimax": Provider("https://api.minimax.io/anthropic", ("MINIMAX_API_KEY",), api="anthropic"),
    "minimax-cn": Provider(
        "https://api.minimaxi.com/anthropic", ("MINIMAX_CN_API_KEY",), url_name="MINIMAX_CN_BASE_URL", api="anthropic"
    ),
    "azure-foundry": Provider("", ("AZURE_FOUNDRY_API_KEY",), url_name="AZURE_FOUNDRY_BASE_URL"),
    "huggingface": Provider("https://router.huggingface.co/v1", ("HF_TOKEN",)),
    "nvidia": Provider("https://integrate.api.nvidia.com/v1", ("NVIDIA_API_KEY",)),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "ollama-cloud": Provider("https://ollama.com/v1", ("OLLAMA_API_KEY",)),
    "ollama": Provider("http://127.0.0.1:11434/v1", url_name="OLLAMA_HOST", self_hosted=True),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", ("LM_API_KEY",), self_hosted=True),
    "llamacpp": Provider("http://127.0.0.1:8080/v1", self_hosted=True),
    "vllm": Provider("http://127.0.0.1:8000/v1", self_hosted=True),
    CUSTOM: Provider(self_hosted=True),
    EMBEDDED: Provider(default_model=EMBEDDED_MODEL, api="embedded", self_hosted=True),
}

# These need a sign-in that only Hermes can do. On the subscriptions, a call is not billed.
SUBSCRIPTIONS = frozenset({"openai-codex", "xai-oauth", "qwen-oauth", "minimax-oauth", "copilot", "copilot-acp"})
SIGN_IN_ONLY = SUBSCRIPTIONS | {"nous", "bedrock", "vertex"}

_ALIASES = {
    "openai-api": "openai",
    "google": "gemini",
    "embedded": EMBEDDED,
    "llama.cpp": "llamacpp",
    "llama-cpp": "llamacpp",
    "main": "auto",
    # Other spellings that a Hermes config may use.
    **dict.fromkeys(("claude", "claude-code"), "anthropic"),
    **dict.fromkeys(("google-gemini", "google-ai-studio"), "gemini"),
    **dict.fromkeys(("z-ai", "z.ai", "zhipu"), "zai"),
    **dict.fromkeys(("x-ai", "x.ai"), "xai"),
    **dict.fromkeys(("hf", "hugging-face"), "huggingface"),
    **dict.fromkeys(("lm-studio", "lm_studio"), "lmstudio"),
    **dict.fromkeys(("github", "github-copilot", "github-models"), "copilot"),
    **dict.fromkeys(("aws", "aws-bedrock", "amazon-bedrock"), "bedrock"),
    **dict.fromkeys(("qwen-portal", "qwen-cli"), "qwen-oauth"),
    **dict.fromkeys(("grok-oauth", "x-ai-oauth"), "xai-oauth"),
    "minimax-portal": "minimax-oauth",
    **dict.fromkeys(("moonshot", "kimi"), "kimi-coding"),
    **dict.fromkeys(("moonshot-cn", "kimi-cn"), "kimi-coding-cn"),
    **dict.fromkeys(("minimax-china", "minimax_cn"), "minimax-cn"),
    "codex": "openai-codex",
}


def canonical(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def native_name(provider: str, model: str) -> str:
    """A model's name in its maker's own API. A Hermes config may spell it as OpenRouter does."""
    maker, slash, name = model.partition("/")
    if slash and canonical(maker) == provider and provider not in ("openrouter", "nvidia", "huggingface"):
        model = name
    return model.replace(".", "-") if provider == "anthropic" else model


def ollama_url(host: str) -> str:
    """The API's address for a value of OLLAMA_HOST, which may leave out the scheme, the host or the port."""
    scheme, _, rest = host.strip("\"' ").rpartition("://")
    address, slash, path = rest.rstrip("/").partition("/")
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    name, port = re.fullmatch(r"(.*?)(:\d+)?", address, re.DOTALL).groups("" if scheme else ":11434")  # type: ignore[union-attr]
    # The server reads the same variable, and for it these mean every interface.
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(name, name)
    return f"{scheme or 'http'}://{name}{port}{slash}{path}".removesuffix("/v1") + "/v1"


@frozen
class CallUsage:
    """A figure that is missing or absurd stays unknown. `input_tokens` counts the cached ones too."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    billed_usd: float | None = None
    # Those of `input_tokens` that were written to a cache, which some providers charge more for.
    cache_write_tokens: int | None = None


def token_count(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) and 0 <= usage < 2**31 else None


def dollars(amount: Any) -> float | None:
    return float(amount) if isinstance(amount, int | float) and 0 <= amount < 1e6 else None


def openai_usage(usage: Any, *, from_openrouter: bool = False) -> CallUsage:
    prompt, output, total = (token_count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    if prompt and total:
        # xAI and Gemini bill thinking as output, but count it only in the total.
        output = max(output or 0, total - prompt)
    billed = _openrouter_price(usage) if from_openrouter and isinstance(usage, dict) else None
    return CallUsage(prompt, token_count(usage, "prompt_tokens_details", "cached_tokens"), output, billed)


def _openrouter_price(usage: dict[str, Any]) -> float | None:
    cost = dollars(usage.get("cost"))
    if cost is None or not usage.get("is_byok"):
        return cost
    # With the user's own key for the model, `cost` is only OpenRouter's fee.
    upstream = dollars((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def anthropic_usage(usage: Any) -> CallUsage:
    fresh, read, written, output = (
        token_count(usage, f"{name}_tokens") for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return CallUsage(None if fresh is None else fresh + (read or 0) + (written or 0), read, output, None, written)
