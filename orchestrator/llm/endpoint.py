"""Chooses the model for a job, with its address and key.

The first of these that names a model wins: `--model`, the job's slot under `auxiliary` in the config, the config's main
model, a provider's key in the environment, and the embedded model.
"""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from orchestrator.config import Config, ConfigFile, ModelSettings, Slot, without_url_secrets
from orchestrator.credentials import Credentials
from orchestrator.errors import ConfigError, UsageError
from orchestrator.providers import CUSTOM, EMBEDDED, PROVIDERS, SIGN_IN_ONLY, Api, Provider, canonical, split_shorthand

_TIMEOUTS: dict[Slot, float] = {"kanban_decomposer": 180, "triage_specifier": 120, "profile_describer": 60}
_EMBEDDED_TIMEOUT = 900
_API_MODES: dict[str, Api] = {"anthropic_messages": "anthropic", "chat_completions": "openai"}
_ACCESS = {"provider", "base_url", "api_key", "key_env", "api_mode"}


@dataclass(frozen=True)
class Key:
    value: str = field(default="", repr=False)
    # The setting or variable that holds it.
    name: str = ""
    source_name: str = ""

    @property
    def origin(self) -> str:
        return f"{self.name} in {self.source_name}"


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    api: Api
    base_url: str = field(repr=False)
    key: Key
    # True if `base_url` is the provider's own address, to which its key from the environment may be sent.
    at_provider: bool
    self_hosted: bool
    timeout: float
    slot: str
    why: str
    settings: ModelSettings = field(repr=False)
    named_by_config: bool = False
    # How the model is asked for a plan: in one request, or in several small ones.
    strategy: Literal["direct", "guided"] = "direct"

    @property
    def label(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def address(self) -> str:
        return without_url_secrets(self.base_url)

    @property
    def identity(self) -> str:
        return f"{self.label} {self.address}".strip()

    @property
    def access(self) -> str:
        """A fingerprint of the model, the server and the key. It is safe to store."""
        return sha256(f"{self.label} {self.base_url} {self.key.value}".encode()).hexdigest()[:12]

    def redact(self, text: str) -> str:
        """Replace the key in a text with [key]. Some servers repeat it in their errors."""
        url = urlsplit(self.base_url)
        in_url = [url.password or url.username or "", *(value for _, value in parse_qsl(url.query) if len(value) > 15)]
        for secret in [self.key.value, *in_url]:
            # Servers that need no key are given a word such as "ollama", which is no secret.
            if len(secret) >= 8 or (len(secret) > 3 and not secret.isalpha()):
                text = text.replace(secret, "[key]")
        return text


def resolve(config: Config, credentials: Credentials, slot: Slot, override: str | None = None) -> Endpoint:
    own = _first([file.slot(slot) for file in config.files])
    main = _first([file.model for file in config.files])
    configured = _with_main(own, main)
    if override is not None:
        settings, why = _overridden(override, configured, main), "--model"
    elif own.names_a_model:
        settings, why = configured, f"set by auxiliary.{slot}"
    else:
        settings, why = configured, "the main model"
    if settings.provider == "auto":
        provider, reason = _provider_by_key(settings, credentials)
        why = f"{why}, and {reason}" if settings.model else reason
        settings = settings.model_copy(update={"provider": provider})
    endpoint = _endpoint(settings, credentials, slot, why, own.timeout or main.timeout)
    sections = [*(file.slot(slot) for file in config.files), *(file.model for file in config.files)]
    strategy = next((section.strategy for section in sections if section.strategy), None)
    return replace(
        endpoint,
        named_by_config=override is None and configured.names_a_model,
        strategy=strategy or ("guided" if endpoint.api == "embedded" else "direct"),
    )


def resolve_for_worker(config: Config, credentials: Credentials) -> Endpoint:
    """The model for a profile's own work: its main model if it has one, otherwise the planning model."""
    mains = tuple(ConfigFile(model=file.model) for file in config.files)
    named = any(file.model.names_a_model for file in mains)
    return resolve(Config(mains) if named else config, credentials, "kanban_decomposer")


def parse_override(override: str) -> tuple[str, str]:
    prefix, _, name = override.strip().partition(":")
    if canonical(prefix) not in PROVIDERS:
        raise UsageError(f"--model takes PROVIDER:NAME, where PROVIDER is one of {', '.join(PROVIDERS)}.")
    return canonical(prefix), name


def _first(candidates: list[ModelSettings]) -> ModelSettings:
    """Choose the first config file's section that names a model.

    Sections are never mixed, because one file's key must not be sent to another file's address.
    """
    normalized = [_normalized(settings) for settings in candidates]
    tuned = next((settings for settings in normalized if settings.timeout), normalized[0])
    return next((settings for settings in normalized if settings.names_a_model), tuned)


def _normalized(settings: ModelSettings) -> ModelSettings:
    provider, model = canonical(settings.provider), settings.model
    if provider == "auto" and (parts := split_shorthand(model))[0]:
        provider, model = parts
    if settings.base_url and provider in ("auto", EMBEDDED):
        provider = CUSTOM
    return settings.model_copy(update={"provider": provider, "model": model})


def _with_main(own: ModelSettings, main: ModelSettings) -> ModelSettings:
    """Fill in a slot's settings from the main model's. The key is borrowed only if both use the same server."""
    same_server = _same_origin(own.base_url, main.base_url) if own.base_url else own.provider in ("auto", main.provider)
    if not same_server:
        return own.model_copy(update={"model": own.model or (main.model if own.base_url else "")})
    borrowed = main.model_dump(include=None if own.model in ("", main.model) else _ACCESS)
    if own.api_key or own.key_env:
        borrowed |= {"api_key": "", "key_env": ""}
    return ModelSettings(**borrowed | own.model_dump(exclude_defaults=True))


def _overridden(override: str, *known: ModelSettings) -> ModelSettings:
    provider, name = parse_override(override)
    base = next((settings for settings in known if settings.provider == provider), None)
    if base is None:
        return ModelSettings(provider=provider, model=name)
    return base if name in ("", base.model) else ModelSettings(**base.model_dump(include=_ACCESS), model=name)


def _provider_by_key(settings: ModelSettings, credentials: Credentials) -> tuple[str, str]:
    if settings.api_key or settings.key_env:
        raise ConfigError("The config has a key but not whose it is. Set provider or base_url beside it.")
    keys = {name: _provider_access(p, credentials)[0] for name, p in PROVIDERS.items() if p.default_model}
    keyed = [name for name, key in keys.items() if key.value]
    if not keyed and not settings.model:
        return EMBEDDED, "no model or key is configured"
    if not keyed:
        raise ConfigError(
            f"The config names the model '{settings.model}' but no provider, and no provider's key is set. "
            "Run `triago config set model.provider NAME`."
        )
    name = next((name for name in keyed if settings.model.startswith(PROVIDERS[name].prefixes)), keyed[0])
    return name, f"{keys[name].name} is set in {keys[name].source_name}"


def _provider_access(provider: Provider, credentials: Credentials) -> tuple[Key, str]:
    """The provider's key from the environment or .env, and the address that the key was set for."""
    found = ((source, name) for source in credentials.sources for name in provider.key_names if name in source.values)
    holder, name = next(found, (None, ""))
    # If a source has a different key, its address belongs to that key and is not used.
    keyless = [s for s in credentials.sources if not any(name in s.values for name in provider.key_names)]
    urls = (source.values.get(provider.url_name) for source in [holder, *keyless] if source)
    key = Key(holder.values[name], name, holder.name) if holder else Key()
    return key, next(filter(None, urls), provider.base_url)


def _endpoint(
    settings: ModelSettings, credentials: Credentials, slot: Slot, why: str, timeout: float | None
) -> Endpoint:
    name = settings.provider
    provider = _provider(settings, slot)
    provider_key, provider_url = _provider_access(provider, credentials)
    base_url = credentials.expand(settings.base_url, "base_url") or provider_url
    if name == CUSTOM:
        # OPENAI_BASE_URL and its key are the usual way to name a compatible server.
        provider_key, provider_url = _provider_access(PROVIDERS["openai"], credentials)
        base_url = base_url or (provider_url if credentials.get("OPENAI_BASE_URL") else "")
    if provider.api != "embedded":
        _check_url(base_url, name)
    at_provider = _same_origin(base_url, provider_url)
    key = _configured_key(settings, credentials) or (provider_key if at_provider else Key())
    if not key.value and not provider.self_hosted and _same_origin(base_url, provider.base_url):
        raise ConfigError(f"{name} needs a key. Set {provider.key_names[0]} in the environment or in the home's .env.")
    if not (key.value.isascii() and key.value.isprintable()):
        raise ConfigError(f"{key.origin} has characters that no key has. Paste it again.")
    model = credentials.expand(settings.model, "the model's name") or provider.default_model
    if not model:
        raise ConfigError(f"No model is named for {name}. Run `triago config set model.default NAME`.")
    api = provider.api if provider.api == "embedded" else _API_MODES.get(settings.api_mode, provider.api)
    return Endpoint(
        provider=name,
        model=model,
        api=api,
        base_url=_api_root(name, api, base_url),
        key=key,
        at_provider=at_provider,
        self_hosted=provider.self_hosted,
        timeout=timeout or (_EMBEDDED_TIMEOUT if api == "embedded" else _TIMEOUTS[slot]),
        slot=slot,
        why=why,
        settings=settings,
    )


def _provider(settings: ModelSettings, slot: Slot) -> Provider:
    name = settings.provider
    has_own_access = settings.base_url and (name not in SIGN_IN_ONLY or settings.api_key or settings.key_env)
    if name in PROVIDERS or has_own_access:
        return PROVIDERS.get(name, PROVIDERS[CUSTOM])
    problem = f"Only Hermes can sign in to {name}" if name in SIGN_IN_ONLY else f"The provider '{name}' is unknown"
    raise ConfigError(
        f"{problem}. Set auxiliary.{slot}.provider to one of {', '.join(PROVIDERS)}, "
        f"or give auxiliary.{slot}.base_url and its key."
    )


def _configured_key(settings: ModelSettings, credentials: Credentials) -> Key | None:
    if settings.api_key:
        return Key(credentials.expand(settings.api_key, "api_key"), "api_key", "config.yaml")
    if settings.key_env:
        return Key(credentials.require(settings.key_env, "key_env"), settings.key_env, ".env or the environment")
    return None


def _api_root(provider: str, api: Api, base_url: str) -> str:
    """Adjust a base_url to what the SDK expects. Hermes's config may have an extra /v1 or /chat/completions."""
    root, mark, query = base_url.partition("?")
    root = root.rstrip("/").removesuffix("/v1" if api == "anthropic" else "/chat/completions")
    return (f"{root}/openai" if provider == "gemini" and root.endswith("/v1beta") else root) + mark + query


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    return None


def _same_origin(one: str, other: str) -> bool:
    return one == other or (_origin(one) is not None and _origin(one) == _origin(other))


def _check_url(url: str, provider: str) -> None:
    if _origin(url) is None:
        raise ConfigError(
            f"{provider} needs a base_url such as http://localhost:8000/v1. Run `triago config set model.base_url URL`."
        )
