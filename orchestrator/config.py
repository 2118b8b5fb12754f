"""The settings in config.yaml: their types and defaults, and reading them."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from orchestrator import agents
from orchestrator.domain.problem import ConfigError
from orchestrator.domain.records import frozen
from orchestrator.home import SANDBOX_SWITCH, Home
from orchestrator.providers import EMBEDDED, PROVIDERS, canonical
from profiles import yaml_file
from profiles.profile import ProfileError

Slot = Literal["kanban_decomposer", "triage_specifier", "profile_describer"]
SLOTS: tuple[Slot, ...] = get_args(Slot)

# A line that is neither blank, a comment nor the start of the document.
_HAS_CONTENT = re.compile(r"^[ \t]*(?!---\s*$)[^\s#]", re.MULTILINE)
# Our name for each field of a server's entry in Hermes's config, and the names that it may have there.
_ENTRY_FIELDS = {
    "base_url": ("api", "url", "base_url"),
    "model": ("default_model", "model"),
    "api_mode": ("api_mode", "transport"),
    **{name: (name,) for name in ("api_key", "key_env", "extra_body")},
}
_HOST = re.compile(r"(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)+", re.IGNORECASE)
_URL_SECRET = re.compile(r"(?<=://)[^/\s]*@|\?\S*")


class _Section(BaseModel):
    # Hermes keeps its own settings in the same file, so unknown keys are ignored.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_unset(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v not in (None, "")} if isinstance(data, dict) else data

    @field_validator("*", mode="before")
    @classmethod
    def _a_switch_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and {kind, *get_args(kind)} & {int, float}:
            raise PydanticCustomError("number_type", "must be a number, not true or false")
        return value


class ModelSettings(_Section):
    # A provider, or an agent that plans. `auto` goes by the model's name and the keys that are set.
    provider: str = "auto"
    # The model's name. By default it is the provider's default model.
    model: str = Field(default="", validation_alias=AliasChoices("default", "model"))
    # The server's address. Without a `provider`, it means any OpenAI-compatible server.
    base_url: str = ""
    # The key, or `${VARIABLE}`.
    api_key: str = Field(default="", repr=False)
    # The variable that holds the key.
    key_env: str = Field(default="", validation_alias=AliasChoices("key_env", "api_key_env"))
    # `chat_completions` or `anthropic_messages`. By default it is the provider's.
    api_mode: str = ""
    # Seconds for all of a card's requests together. By default 600 to decompose, 300 to specify, 120 to describe a
    # profile, and 900 for the embedded model.
    timeout: float | None = Field(default=None, gt=0, le=86400)
    # The model's context size in tokens. Set it for a server of your own, where Triago cannot look it up.
    context_length: int | None = Field(default=None, gt=0)
    # The most tokens in one reply, thinking included. By default 32,000 for a current hosted model, doubled after a
    # reply is cut off. A server of your own is sent no limit.
    max_tokens: int | None = Field(default=None, gt=0)
    # `direct` asks for a whole plan at once. `guided` asks in small steps, and is the default for a small model.
    strategy: Literal["direct", "guided"] | None = None
    # Whether the model gets the help for small models. By default only the embedded model does.
    small: bool | None = None
    # Passed to the provider.
    reasoning_effort: str | bool = ""
    # Added to each request.
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        return {"model": data} if isinstance(data, str) else data

    @property
    def names_a_model(self) -> bool:
        return canonical(self.provider) != "auto" or bool(self.model or self.base_url)


class KanbanSettings(_Section):
    # The profile that judges each plan's result. By default the card's assignee, else the active profile.
    orchestrator_profile: str = ""
    # The profile that gets a task whose assignee is missing or unknown.
    default_assignee: str = ""
    # The agent that plans if no model is named: `claude`, `codex` or `hermes`, with an optional `:NAME`. It is apart
    # from `model` because Hermes reads that too.
    default_planner: str = ""
    # The most tasks in one level of a model's plan.
    max_plan_tasks: int = Field(default=12, ge=1, le=1000)
    # The most tasks in a plan with epics.
    max_tree_tasks: int = Field(default=200, ge=1, le=1000)
    # Whether `triago serve` also dispatches. Hermes's gateway reads the same setting.
    dispatch_in_gateway: bool = True
    # Whether the dispatcher plans triage cards by itself.
    auto_decompose: bool = True
    # The most automatic attempts to plan in one `dispatch_interval_seconds`, over all boards.
    auto_decompose_per_tick: int = Field(default=3, ge=0)
    # False is Hermes's way to say `plan_approval: always`.
    auto_promote_children: bool = True
    # Which plans wait for your approval.
    plan_approval: Literal["risky", "always", "never"] = "risky"
    # How many times the planner may ask questions about one card.
    max_question_rounds: int = Field(default=2, ge=0)
    # The most requests to models that automation and agents may have Triago make in a day.
    daily_auto_calls: int = Field(default=200, ge=0)
    # Automation asks no model once Triago's own calls have cost this much today.
    daily_spend_usd: float = Field(default=10, ge=0)
    # The most that agents may be billed as workers in a day.
    daily_agent_usd: float = Field(default=50, ge=0)
    # The longest gap between ticks, and the gap between polls of GitHub.
    dispatch_interval_seconds: float = Field(default=60, gt=0)
    # A run older than this is restarted if it sent no heartbeat in the last hour. 0 means never.
    dispatch_stale_timeout_seconds: int = Field(default=4 * 3600, ge=0)
    # How many failures in a row block a task. A task's own `--max-retries` overrides it.
    failure_limit: int | None = Field(default=None, ge=1)
    # The same, if `failure_limit` is not set.
    dispatch_failure_limit: int = Field(default=5, ge=1)
    # The most workers on this host, over all boards. 0 starts none.
    max_spawn: int = Field(default=4, ge=0)
    # The most running tasks on one board.
    max_in_progress: int | None = Field(default=None, ge=0)
    # The most workers of one profile, over all boards.
    max_in_progress_per_profile: int | None = Field(default=None, ge=0)
    # How many times a root's judge may add tasks.
    max_judge_rounds: int = Field(default=3, ge=1)
    # A task is held after this many runs. `release` starts the count again.
    max_runs: int = Field(default=10, ge=1)
    # The longest run of a task that has no `--max-runtime`. Time asleep does not count. 0 means no limit.
    max_runtime_seconds: int = Field(default=24 * 3600, ge=0)
    # The longest chain of cards that workers add. A card beyond it is held.
    max_generations: int = Field(default=3, ge=0)
    # The most cards that workers add for one of yours. Further cards are held, and at ten times this refused.
    max_descendants: int = Field(default=50, ge=0)
    # A larger log is rotated before the task's next run. One run keeps at most twice this, from the start and the end
    # of its output.
    worker_log_rotate_bytes: int = Field(default=2 * 1024 * 1024, ge=1)
    # How many rotated logs are kept.
    worker_log_backup_count: int = Field(default=1, ge=0, le=100)

    @field_validator("default_planner")
    @classmethod
    def _is_an_agent(cls, value: str) -> str:
        if value and not agents.planner(split_shorthand(value)[0]):
            raise PydanticCustomError("agent", f"must be one of {', '.join(agents.planners())}, with an optional :NAME")
        return value

    @property
    def approval(self) -> str:
        return self.plan_approval if self.auto_promote_children else "always"

    @property
    def failures_allowed(self) -> int:
        return self.failure_limit or self.dispatch_failure_limit


class _Auxiliary(_Section):
    kanban_decomposer: ModelSettings = ModelSettings()
    triage_specifier: ModelSettings = ModelSettings()
    profile_describer: ModelSettings = ModelSettings()


class PageSettings(_Section):
    # The tenant that the page's filter starts with. New cards take the filter's tenant.
    default_tenant: str = ""
    # Whether the Running column is grouped by assignee.
    lane_by_profile: bool = True
    # Whether the Archived column is shown.
    include_archived_by_default: bool = False
    # If false, a card's text is shown as it was written.
    render_markdown: bool = True


class _Dashboard(_Section):
    kanban: PageSettings = PageSettings()


class SandboxSettings(_Section):
    """Only the home's config.yaml sets these, and not a profile's."""

    # False sandboxes no worker.
    enabled: bool = True
    # Hidden paths that workers may read. Each begins with `/` or `~/`.
    read: list[str] = []
    # More paths that workers may write.
    write: list[str] = []
    # The Unix sockets to which workers may connect.
    sockets: list[str] = []
    # The hosts that a card with an outsider's text may reach.
    hosts: list[str] = []

    @field_validator("read", "write", "sockets")
    @classmethod
    def _are_whole_paths(cls, paths: list[str]) -> list[str]:
        if not all(path == "~" or path.startswith(("/", "~/")) for path in paths):
            raise PydanticCustomError("path", "each path must begin with / or ~/")
        return paths

    @field_validator("hosts")
    @classmethod
    def _are_hosts(cls, hosts: list[str]) -> list[str]:
        if not all(map(_HOST.fullmatch, hosts)):
            raise PydanticCustomError("host", "each must be a host, such as example.org or *.example.org, with no port")
        return hosts


class ConfigFile(_Section):
    model: ModelSettings = ModelSettings()
    auxiliary: _Auxiliary = _Auxiliary()
    kanban: KanbanSettings = KanbanSettings()
    dashboard: _Dashboard = _Dashboard()
    sandbox: SandboxSettings = SandboxSettings()
    # Hermes's two lists of servers. They are checked only when a model names one of their entries.
    custom_providers: Any = Field(default=None, repr=False)
    providers: Any = Field(default=None, repr=False)

    def custom_provider(self, name: str) -> ModelSettings | None:
        """The entry that Hermes means by `custom:NAME`, or by NAME alone."""
        by_key = self.providers.items() if isinstance(self.providers, dict) else ()
        listed = self.custom_providers if isinstance(self.custom_providers, list) else ()
        for key, entry in [*by_key, *(("", entry) for entry in listed)]:
            if not isinstance(entry, dict) or entry.get("enabled") is False:
                continue
            if _slug(name.removeprefix("custom:")) in {_slug(key), _slug(entry.get("name", ""))} - {""}:
                fields = {
                    field: next(filter(None, map(entry.get, names)), None) for field, names in _ENTRY_FIELDS.items()
                }
                return validated({"model": fields}, None).model
        return None

    def slot(self, slot: Slot) -> ModelSettings:
        settings: ModelSettings = getattr(self.auxiliary, slot)
        return settings


@frozen
class Config:
    # The active profile's file, then the home's.
    files: tuple[ConfigFile, ...]

    @cached_property
    def kanban(self) -> KanbanSettings:
        return KanbanSettings(**_merged([file.kanban for file in self.files]))

    @property
    def sandbox(self) -> SandboxSettings:
        return self.files[-1].sandbox

    @property
    def page(self) -> PageSettings:
        return PageSettings(**_merged([file.dashboard.kanban for file in self.files]))


def config_paths(home: Home) -> list[Path]:
    paths = [folder / "config.yaml" for folder in home.setting_folders]
    return [path for path in paths[:-1] if path.exists()] + paths[-1:]


def load(home: Home) -> Config:
    files = []
    try:
        for folder in home.setting_folders:
            text = yaml_file.read_text(path := folder / "config.yaml")
            refuse_if_emptied(path, text)
            if folder == home.root or path.exists():
                files.append(_loaded(text, path))
    except ProfileError as error:
        raise ConfigError(str(error)) from None
    return Config(tuple(files))


def sandbox_of(home: Home) -> SandboxSettings:
    """The sandbox's settings in force, which no profile can change."""
    settings = load(replace(home, profile=None)).sandbox
    return settings.model_copy(update={"enabled": False}) if home.environ.get(SANDBOX_SWITCH) == "off" else settings


def refuse_if_emptied(path: Path, text: str) -> None:
    """An editor empties or moves a file as it saves it. The defaults may allow what the settings forbade."""
    if not _HAS_CONTENT.search(text) and _in_use_marker(path.parent).exists():
        state = "has none now" if path.exists() else "is gone"
        raise ConfigError(f"{path} had settings, and {state}. If you want the defaults, write {{}} in it.")


def note_in_use(home: Home) -> None:
    """Record which config files have content, so that `load` never takes their sudden emptiness for the defaults."""
    for folder in home.setting_folders:
        marker = _in_use_marker(folder)
        with suppress(OSError, ProfileError):
            if not marker.exists() and _HAS_CONTENT.search(yaml_file.read_text(folder / "config.yaml")):
                marker.parent.mkdir(exist_ok=True)
                marker.touch()


def _in_use_marker(folder: Path) -> Path:
    return folder / "triago" / "config-in-use"


def validated(data: dict[Any, Any], path: Path | None) -> ConfigFile:
    try:
        return ConfigFile.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "must be a section of `key: value` lines" if first["type"] == "model_type" else first["msg"]
        where = f"{path}: " if path else ""
        raise ConfigError(f"{where}bad value for {'.'.join(map(str, first['loc']))}: {problem}.") from None


def without_url_secrets(url: str) -> str:
    """A URL without its user, password and query, any of which may hold an API key."""
    return _URL_SECRET.sub("", url)


def _slug(name: object) -> str:
    return str(name).strip().lower().replace(" ", "-")


def _merged(sections: list[_Section]) -> dict[str, Any]:
    """Merges one section from several files. For each key, the first file that sets it wins."""
    return {k: v for section in reversed(sections) for k, v in section.model_dump(exclude_unset=True).items()}


@lru_cache(maxsize=64)
def _loaded(text: str, path: Path) -> ConfigFile:
    # Cached by content, because a daemon reads the file at every tick and parsing is the slow part.
    return validated(yaml_file.parse(text, path), path)


def split_shorthand(written: str) -> tuple[str, str]:
    """Splits PROVIDER:NAME. The provider is empty if the text is only a model's name, such as qwen3:8b."""
    prefix, colon, name = written.strip().partition(":")
    if agents.planner(prefix.lower()):
        return prefix.lower(), name
    provider = canonical(prefix)
    return (provider, name) if provider in PROVIDERS and (colon or provider == EMBEDDED) else ("", written)
