"""The model providers that Triago knows. Their names and environment variables are the same as in Hermes."""

from dataclasses import dataclass
from typing import Literal

Api = Literal["openai", "anthropic", "embedded"]

EMBEDDED = "local"
EMBEDDED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CUSTOM = "custom"


@dataclass(frozen=True)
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
        ("ANTHROPIC_API_KEY", "ANTHROPIC_TOKEN"),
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
    "kimi-coding": Provider("https://api.moonshot.ai/v1", ("KIMI_API_KEY",)),
    "alibaba": Provider("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",)),
    "minimax": Provider("https://api.minimax.io/anthropic", ("MINIMAX_API_KEY",), api="anthropic"),
    "huggingface": Provider("https://router.huggingface.co/v1", ("HF_TOKEN",)),
    "nvidia": Provider("https://integrate.api.nvidia.com/v1", ("NVIDIA_API_KEY",)),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "ollama-cloud": Provider("https://ollama.com/v1", ("OLLAMA_API_KEY",)),
    "ollama": Provider("http://127.0.0.1:11434/v1", self_hosted=True),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", ("LM_API_KEY",), self_hosted=True),
    "llamacpp": Provider("http://127.0.0.1:8080/v1", self_hosted=True),
    "vllm": Provider("http://127.0.0.1:8000/v1", self_hosted=True),
    CUSTOM: Provider(self_hosted=True),
    EMBEDDED: Provider(default_model=EMBEDDED_MODEL, api="embedded", self_hosted=True),
}

# These need a sign-in that only Hermes can do.
SIGN_IN_ONLY = frozenset(
    {"nous", "openai-codex", "xai-oauth", "qwen-oauth", "minimax-oauth", "copilot", "copilot-acp", "bedrock", "vertex"}
)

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
    "moonshot": "kimi-coding",
}


def canonical(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def split_shorthand(written: str) -> tuple[str, str]:
    """Splits PROVIDER:NAME. The provider is empty if the text is only a model's name, such as qwen3:8b."""
    prefix, colon, name = written.strip().partition(":")
    provider = canonical(prefix)
    return (provider, name) if provider in PROVIDERS and (colon or provider == EMBEDDED) else ("", written)
