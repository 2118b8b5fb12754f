"""Chooses the model for a job, with its address and key.

The first of these that names a model wins: `--model`, the job's slot under `auxiliary` in the config, the config's main
model, `kanban.default_planner`, a provider's key in the environment, and the embedded model.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field, replace
from hashlib import sha256
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from orchestrator import agents
from orchestrator.agents.hermes_installation import has_plugin
from orchestrator.agents.programs import Asker, Invocation, Mention, Planner
from orchestrator.config import (
    SLOTS,
    Config,
    ConfigFile,
    ModelSettings,
    Slot,
    config_paths,
    split_shorthand,
    without_url_secrets,
)
from orchestrator.credentials import GIT_LOCATION_NAME, Credentials
from orchestrator.domain.problem import ConfigError, Remedy, UsageError
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.providers import (
    CUSTOM,
    EMBEDDED,
    KIMI_CODE_URL,
    PROVIDERS,
    SIGN_IN_ONLY,
    Api,
    Provider,
    canonical,
    native_name,
    ollama_url,
)
from orchestrator.secrecy.known import is_secret

# A model that thinks may write 32,000 tokens before its plan ends, which takes ten minutes at 55 a second.
_TIMEOUTS: dict[Slot, float] = {"kanban_decomposer": 600, "triage_specifier": 300, "profile_describer": 120}
# A server that is busy is not waited for that long, unless the config gives a timeout.
_PATIENCE: dict[Slot, float] = {"kanban_decomposer": 180, "triage_specifier": 120, "profile_describer": 60}
_EMBEDDED_TIMEOUT = 900
_QUOTED_CHARACTERS = 600
_NO_MODEL = "no model or key is configured"
_API_MODES: dict[str, Api] = {"anthropic_messages": "anthropic", "chat_completions": "openai"}
_ATTACH = Remedy("attach", purpose="To ask through Hermes")
_ACCESS = {"provider", "base_url", "api_key", "key_env", "api_mode"}
# These say that a process is part of a worker's run, or of Claude Code's own.
_CALLERS_RUN = re.compile(r"HERMES_(KANBAN_\w+|EPHEMERAL_\w+|PROFILE)|CLAUDECODE|CLAUDE_CODE_ENTRYPOINT")
# Hermes keeps the token of a Claude subscription in ANTHROPIC_TOKEN. The API does not take it as a key.
_OAUTH_TOKEN = ("sk-ant-oat", "eyJ", "cc-")


@frozen
class Key:
    value: str = field(default="", repr=False)
    # The setting or variable that holds it.
    name: str = ""
    source_name: str = ""

    @property
    def origin(self) -> str:
        return f"{self.name} in {self.source_name}"


@frozen
class Endpoint:
    provider: str
    model: str
    api: Api
    key: Key
    timeout: float
    # For how many of those seconds to keep trying a server that is busy.
    patience: float
    slot: str
    settings: ModelSettings = field(repr=False)
    base_url: str = field(default="", repr=False)
    # True if `base_url` is the provider's own address, to which its key from the environment may be sent.
    at_provider: bool = False
    self_hosted: bool = False
    why: str = ""
    named_by_config: bool = False
    # How the model is asked for a plan: in one request, or in several small ones.
    strategy: Literal["direct", "guided"] = "direct"
    ca_bundle: str = ""
    # For an agent: how its program starts, and the provider that it signs in to, if not its usual one.
    program: Invocation | None = None
    agents_provider: str = ""

    @property
    def label(self) -> str:
        return f"{self.provider}:{self.model}" if self.model else self.provider

    @property
    def small(self) -> bool:
        """Whether the model gets the help that a small one needs."""
        return self.api == "embedded" if self.settings.small is None else self.settings.small

    @property
    def ignores_schemas(self) -> bool:
        """Ollama's cloud takes a schema and does not apply it. A local Ollama passes its `cloud` models on to there."""
        host = urlsplit(self.base_url).hostname
        return self.provider == "ollama-cloud" or host == "ollama.com" or self.model.endswith((":cloud", "-cloud"))

    @property
    def weak_kind(self) -> str:
        """What to call a model whose automatic plans a person should see first. Empty for any other."""
        return "the embedded model" if self.api == "embedded" else "a small model" if self.small else ""

    @property
    def effort(self) -> str:
        return effort if isinstance(effort := self.settings.reasoning_effort, str) else ""

    @property
    def is_last_resort(self) -> bool:
        """Whether this is the embedded model, chosen only because nothing else is set."""
        return self.why == _NO_MODEL

    @property
    def address(self) -> str:
        return without_url_secrets(self.base_url)

    @property
    def identity(self) -> str:
        return f"{self.label} {self.address}".strip()

    @property
    def access(self) -> str:
        """A fingerprint of the model, the server and the key. It is safe to store."""
        return sha256(f"{self.label} {self.base_url}{self.agents_provider} {self.key.value}".encode()).hexdigest()[:12]

    def redact(self, text: str) -> str:
        """Replace the key in a text with [key]. Some servers repeat it in their errors."""
        url = urlsplit(self.base_url)
        in_url = [url.password or url.username or "", *(value for _, value in parse_qsl(url.query) if len(value) > 15)]
        for secret in [self.key.value, *in_url]:
            # Servers that need no key are given a word such as "ollama", which is no secret.
            if len(secret) >= 8 or (len(secret) > 3 and not secret.isalpha()):
                text = text.replace(secret, "[key]")
        return text

    def quoted(self, text: str) -> str:
        """A provider's words as one short line, without the key."""
        text = " ".join(self.redact(text).split()).rstrip(".")
        return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]} [...]"


class _OnlyHermesSignsIn(ConfigError):
    """Triago has no way into this provider, but Hermes may."""


def resolve(config: Config, credentials: Credentials, slot: Slot, override: str | None = None) -> Endpoint:
    home = credentials.home
    is_attached = has_plugin(folder := _settings_folder(config, home))
    own = _first([_normalized(file.slot(slot), file, is_attached) for file in config.files])
    main = _first([_normalized(file.model, file, is_attached) for file in config.files])
    configured = _with_main(own, main)
    why = f"set by auxiliary.{slot}" if own.names_a_model else "the main model"
    if not (configured.names_a_model or configured.api_key or configured.key_env) and config.kanban.default_planner:
        agent, name = split_shorthand(config.kanban.default_planner)
        configured = configured.model_copy(update={"provider": agent, "model": name})
        why = "set by kanban.default_planner"
    settings, why = (configured, why) if override is None else (_overridden(override, configured, main), "--model")
    if settings.provider == "auto":
        provider, reason = _provider_by_key(settings, credentials)
        why = f"{why}, and {reason}" if settings.model else reason
        settings = settings.model_copy(update={"provider": provider})
    timeout = own.timeout or main.timeout
    if settings.provider == agents.HOST and agents.planner(main.provider):
        raise ConfigError(
            f"Hermes reads `model` too, and cannot use {main.provider} there. Choose its model with `hermes model`."
        )
    try:
        if agents.planner(settings.provider):
            endpoint = _agent(settings, credentials, slot, timeout, folder)
        else:
            endpoint = _endpoint(settings, credentials, slot, timeout)
    except _OnlyHermesSignsIn:
        if not (is_attached and settings.provider in (configured.provider, main.provider, *SIGN_IN_ONLY)):
            raise
        endpoint, why = _agent(settings, credentials, slot, timeout, folder), f"{why}, on {settings.provider}"
    sections = [*(file.slot(slot) for file in config.files), *(file.model for file in config.files)]
    strategy = next((section.strategy for section in sections if section.strategy), None)
    return replace(
        endpoint,
        why=why,
        named_by_config=override is None and configured.names_a_model,
        strategy=strategy or ("guided" if endpoint.small else "direct"),
    )


def resolve_for_worker(config: Config, credentials: Credentials) -> Endpoint:
    """The model for a profile's own work: its main model if it has one, otherwise the planning model."""
    mains = tuple(file.model_copy(update={"auxiliary": ConfigFile().auxiliary}) for file in config.files)
    named = any(file.model.names_a_model for file in mains)
    return resolve(Config(mains) if named else config, credentials, "kanban_decomposer")


def parse_override(override: str) -> tuple[str, str]:
    prefix, _, name = override.strip().partition(":")
    if agents.planner(prefix.lower()):
        return prefix.lower(), name
    if canonical(prefix) not in {*PROVIDERS, *SIGN_IN_ONLY}:
        known = ", ".join([*agents.planners(), *PROVIDERS])
        raise UsageError(f"--model takes PROVIDER:NAME, where PROVIDER is one of {known}.")
    return canonical(prefix), name


def _settings_folder(config: Config, home: Home) -> Path:
    """The profile in which Hermes is asked: the active one if it names a model, since Hermes inherits none."""
    file = config.files[0]
    names_a_model = any(one.names_a_model for one in (file.model, *map(file.slot, SLOTS)))
    return config_paths(home)[0].parent if names_a_model else home.root


def _first(normalized: list[ModelSettings]) -> ModelSettings:
    """Choose the first config file's section that names a model.

    Sections are never mixed, because one file's key must not be sent to another file's address.
    """
    tuned = next((settings for settings in normalized if settings.timeout), normalized[0])
    return next((settings for settings in normalized if settings.names_a_model), tuned)


def _normalized(settings: ModelSettings, file: ConfigFile, is_attached: bool) -> ModelSettings:
    """A section with Triago's own name for its provider, however Hermes or a shorthand spells it."""
    provider, model = canonical(settings.provider), settings.model
    if _names_an_agent(settings, is_attached):
        provider = settings.provider.lower()
    elif provider not in {"auto", *PROVIDERS, *SIGN_IN_ONLY} and (entry := file.custom_provider(provider)):
        return _with_main(*(one.model_copy(update={"provider": CUSTOM}) for one in (settings, entry)))
    elif provider == "auto" and (parts := split_shorthand(model))[0]:
        provider, model = (provider, model) if settings.base_url and agents.planner(parts[0]) else parts
    if settings.base_url and provider in ("auto", EMBEDDED):
        provider = CUSTOM
    return settings.model_copy(update={"provider": provider, "model": model})


def _names_an_agent(settings: ModelSettings, is_attached: bool) -> bool:
    planner = agents.planner(settings.provider.lower())
    mention = Mention(settings.model, bool(settings.api_key or settings.key_env), is_attached)
    return bool(planner and not settings.base_url and planner.is_meant(mention))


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
        # `small` describes the model beside it. Where there is none, it is meant for whichever is used.
        return ModelSettings(provider=provider, model=name, small=None if known[0].names_a_model else known[0].small)
    return base if name in ("", base.model) else ModelSettings(**base.model_dump(include=_ACCESS), model=name)


def _provider_by_key(settings: ModelSettings, credentials: Credentials) -> tuple[str, str]:
    if settings.api_key or settings.key_env:
        raise ConfigError("The config has a key but not whose it is. Set provider or base_url beside it.")
    keys = {name: _provider_access(p, credentials)[0] for name, p in PROVIDERS.items() if p.default_model}
    # ANTHROPIC_AUTH_TOKEN comes last, because it is often exported for Claude Code alone.
    keyed = sorted((name for name in keys if keys[name].value), key=lambda name: keys[name].name.endswith("AUTH_TOKEN"))
    if not keyed and not settings.model:
        return EMBEDDED, _NO_MODEL
    if not keyed:
        raise ConfigError(
            f"The config names the model '{settings.model}' but no provider, and no provider's key is set.",
            Remedy("config set", rest="model.provider NAME", purpose="To name one"),
        )
    # Only OpenRouter takes a name of the form MAKER/MODEL as it stands.
    bare = settings.model if "openrouter" in keyed else settings.model.rpartition("/")[2]
    name = next((name for name in keyed if bare.startswith(PROVIDERS[name].prefixes)), keyed[0])
    return name, f"{keys[name].name} is set in {keys[name].source_name}"


def _provider_access(provider: Provider, credentials: Credentials) -> tuple[Key, str]:
    """The provider's key from the environment or .env, and the address that the key was set for."""
    found = (
        (source, name)
        for source in credentials.sources
        for name in provider.key_names
        if _is_key(name, source.values.get(name, ""))
    )
    holder, name = next(found, (None, ""))
    # If a source has a different key, its address belongs to that key and is not used.
    keyless = [s for s in credentials.sources if not any(name in s.values for name in provider.key_names)]
    urls = (source.values.get(provider.url_name) for source in [holder, *keyless] if source)
    key = Key(holder.values[name], name, holder.name) if holder else Key()
    if url := next(filter(None, urls), ""):
        return key, ollama_url(url) if provider.url_name == "OLLAMA_HOST" else url
    is_kimi_code = key.value.startswith("sk-kimi-") and provider is PROVIDERS["kimi-coding"]
    return key, KIMI_CODE_URL if is_kimi_code else provider.base_url


def _is_key(name: str, value: str) -> bool:
    return bool(value) and not (name == "ANTHROPIC_TOKEN" and value.startswith(_OAUTH_TOKEN))


def _agent(
    settings: ModelSettings, credentials: Credentials, slot: Slot, timeout: float | None, folder: Path
) -> Endpoint:
    """`folder` is the profile whose settings chose the model."""
    agent = settings.provider if agents.planner(settings.provider) else agents.HOST
    home, program = credentials.home, agents.named(agent)
    planner = program.planner
    assert planner
    if settings.provider == agent and (unusable := [name for name in planner.refuses if getattr(settings, name)]):
        raise ConfigError(f"{agent} cannot be given {unusable[0]}. Remove it, and use that program's own settings.")
    # For a provider that it signs in to, Hermes reads any key from the config itself.
    key = (settings.provider == agent and _configured_key(settings, credentials)) or Key()
    if (path := agents.executable(agent, home.environ)) is None:
        raise ConfigError(f"The model is asked through `{agent}`, which is not on PATH. {program.how_to_install}.")
    given = {planner.key_variable if settings.api_key else settings.key_env: key.value} if key.value else {}
    start = Invocation([path], _agents_environment(home.environ, planner, given))
    return Endpoint(
        provider=agent,
        model=credentials.expand(settings.model, "the model's name"),
        api="agent",
        key=key,
        timeout=timeout or _TIMEOUTS[slot],
        patience=timeout or _PATIENCE[slot],
        slot=slot,
        settings=settings,
        program=planner.prepare(start, Asker(home.root, folder, home.environ)),
        agents_provider="" if settings.provider == agent else settings.provider,
    )


def _agents_environment(environ: Mapping[str, str], planner: Planner, key: Mapping[str, str]) -> dict[str, str]:
    """Our environment without its secrets. A program prefers an API key to its login, and the calls are then billed."""
    withheld = {
        name
        for name, value in environ.items()
        if is_secret(name, value) and not re.fullmatch(planner.login_variables, name)
    }
    # An address belongs to the key beside it. Left alone, it would be sent the program's login.
    withheld |= {
        provider.url_name
        for provider in PROVIDERS.values()
        if withheld.intersection(provider.key_names) and key.keys().isdisjoint(provider.key_names)
    }
    return {
        name: value
        for name, value in environ.items()
        if not (name in withheld or _CALLERS_RUN.fullmatch(name) or GIT_LOCATION_NAME.fullmatch(name))
    } | {**key}


def _endpoint(settings: ModelSettings, credentials: Credentials, slot: Slot, timeout: float | None) -> Endpoint:
    name = settings.provider
    provider = _provider(settings, slot)
    provider_key, provider_url = _provider_access(provider, credentials)
    base_url = credentials.expand(settings.base_url, "base_url") or provider_url
    if name == CUSTOM:
        # OPENAI_BASE_URL and its key are the usual way to name a compatible server.
        provider_key, provider_url = _provider_access(PROVIDERS["openai"], credentials)
        base_url = base_url or (provider_url if credentials.get("OPENAI_BASE_URL") else "")
    if provider.api != "embedded" and _origin(base_url) is None:
        setting = Remedy("config set", rest="model.base_url URL", purpose="To set it")
        raise ConfigError(f"{name} needs a base_url such as http://localhost:8000/v1.", setting)
    # Azure has no address of its own: each customer has one.
    at_provider = _same_origin(base_url, provider_url) or not provider_url
    key = _configured_key(settings, credentials) or (provider_key if at_provider else Key())
    if not key.value and not provider.self_hosted and _same_origin(base_url, provider.base_url or base_url):
        problem = f"{name} needs a key. Set {provider.key_names[0]} in the environment or in the home's .env."
        if name == "anthropic" and credentials.get("ANTHROPIC_TOKEN"):
            raise _OnlyHermesSignsIn(f"{problem} ANTHROPIC_TOKEN is a sign-in, which only Hermes can use.", _ATTACH)
        raise _OnlyHermesSignsIn(problem)
    if not (key.value.isascii() and key.value.isprintable()):
        raise ConfigError(f"{key.origin} has characters that no key has. Paste it again.")
    model = credentials.expand(settings.model, "the model's name") or provider.default_model
    if not model:
        naming = Remedy("config set", rest="model.default NAME", purpose="To name one")
        raise ConfigError(f"No model is named for {name}.", naming)
    if not provider.self_hosted and _same_origin(base_url, provider.base_url):
        model = native_name(name, model)
    api = _api_at(base_url, provider, settings.api_mode)
    return Endpoint(
        provider=name,
        model=model,
        api=api,
        base_url=_api_root(name, api, base_url),
        key=key,
        at_provider=at_provider,
        self_hosted=provider.self_hosted,
        timeout=timeout or (_EMBEDDED_TIMEOUT if api == "embedded" else _TIMEOUTS[slot]),
        patience=timeout or _PATIENCE[slot],
        slot=slot,
        settings=settings,
        ca_bundle=credentials.get("HERMES_CA_BUNDLE"),
    )


def _api_at(base_url: str, provider: Provider, api_mode: str) -> Api:
    """The API that an address speaks, by the same signs as Hermes uses."""
    if provider.api == "embedded":
        return "embedded"
    root = base_url.partition("?")[0].rstrip("/")
    is_anthropic = root == KIMI_CODE_URL or root.endswith(("/anthropic", "/anthropic/v1"))
    return _API_MODES.get(api_mode, "anthropic" if is_anthropic else provider.api)


def _provider(settings: ModelSettings, slot: Slot) -> Provider:
    name = settings.provider
    has_own_access = settings.base_url and (name not in SIGN_IN_ONLY or settings.api_key or settings.key_env)
    if name in PROVIDERS or has_own_access:
        return PROVIDERS.get(name, PROVIDERS[CUSTOM])
    if name in SIGN_IN_ONLY:
        other = Remedy("config set", rest=f"auxiliary.{slot} PROVIDER:NAME", purpose="To use another model")
        raise _OnlyHermesSignsIn(f"Only Hermes can sign in to {name}.", _ATTACH, other)
    raise _OnlyHermesSignsIn(
        f"The provider '{name}' is unknown. Set auxiliary.{slot}.provider to one of {', '.join(PROVIDERS)}, "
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
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    return None


def _same_origin(one: str, other: str) -> bool:
    return one == other or (_origin(one) is not None and _origin(one) == _origin(other))
