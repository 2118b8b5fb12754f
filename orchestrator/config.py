"""The settings in config.yaml: their types and defaults, and reading and changing them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from orchestrator.errors import ConfigError
from orchestrator.home import Home
from orchestrator.providers import canonical, split_shorthand
from profiles import yaml_file
from profiles.profile import ProfileError

Slot = Literal["kanban_decomposer", "triage_specifier", "profile_describer"]
SLOTS: tuple[Slot, ...] = get_args(Slot)

_SECRET_NAME = re.compile(
    r"(key|token|secret|password|passphrase|authorization|credentials?|(?<![a-z])pat)s?$|^(env|headers)$", re.IGNORECASE
)
_SYNONYMS = {"default": "model", "model": "default", "key_env": "api_key_env", "api_key_env": "key_env"}
_SECRET_VALUE = re.compile(r"\b(sk|pk|gh[a-z]|github_pat|xox[a-z]|hf|xai)[-_][\w-]{8,}")
_NOT_TEXT = re.compile(r"[Tt]rue|[Ff]alse|null|-?(0|[1-9]\d*)(\.\d+)?|\{.*\}|\[.*\]")
_URL_SECRET = re.compile(r"(?<=://)[^/\s]*@|\?\S*")


class _Section(BaseModel):
    # Unknown keys are Hermes's own, so they are left alone.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_unset(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v not in (None, "")} if isinstance(data, dict) else data


class ModelSettings(_Section):
    provider: str = "auto"
    model: str = Field(default="", validation_alias=AliasChoices("default", "model"))
    base_url: str = ""
    api_key: str = Field(default="", repr=False)
    key_env: str = Field(default="", validation_alias=AliasChoices("key_env", "api_key_env"))
    api_mode: str = ""
    timeout: float | None = Field(default=None, gt=0, le=86400)
    context_length: int | None = Field(default=None, gt=0)
    max_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: str | bool = ""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        return {"model": data} if isinstance(data, str) else data

    @property
    def names_a_model(self) -> bool:
        return canonical(self.provider) != "auto" or bool(self.model or self.base_url)


class KanbanSettings(_Section):
    orchestrator_profile: str = ""
    default_assignee: str = ""
    max_plan_tasks: int = Field(default=12, ge=1, le=1000)
    auto_decompose: bool = True
    auto_decompose_per_tick: int = Field(default=3, ge=0)
    auto_promote_children: bool = True
    plan_approval: Literal["risky", "always", "never"] = "risky"
    max_question_rounds: int = Field(default=2, ge=0)
    daily_auto_calls: int = Field(default=200, ge=0)
    daily_spend_usd: float = Field(default=10, ge=0)
    dispatch_interval_seconds: float = Field(default=60, gt=0)
    dispatch_stale_timeout_seconds: int = Field(default=4 * 3600, ge=0)
    failure_limit: int | None = Field(default=None, ge=1)
    dispatch_failure_limit: int = Field(default=5, ge=1)
    max_spawn: int = Field(default=4, ge=0)
    max_in_progress: int | None = Field(default=None, ge=0)
    max_in_progress_per_profile: int | None = Field(default=None, ge=0)
    max_judge_rounds: int = Field(default=3, ge=1)
    worker_log_rotate_bytes: int = Field(default=2 * 1024 * 1024, ge=1)
    worker_log_backup_count: int = Field(default=1, ge=0, le=100)

    @property
    def approval(self) -> str:
        return self.plan_approval if self.auto_promote_children else "always"


class _Auxiliary(_Section):
    kanban_decomposer: ModelSettings = ModelSettings()
    triage_specifier: ModelSettings = ModelSettings()
    profile_describer: ModelSettings = ModelSettings()


class ConfigFile(_Section):
    model: ModelSettings = ModelSettings()
    auxiliary: _Auxiliary = _Auxiliary()
    kanban: KanbanSettings = KanbanSettings()

    def slot(self, slot: Slot) -> ModelSettings:
        settings: ModelSettings = getattr(self.auxiliary, slot)
        return settings


@dataclass(frozen=True)
class Config:
    # The active profile's file, then the home's.
    files: tuple[ConfigFile, ...]

    @cached_property
    def kanban(self) -> KanbanSettings:
        merged: dict[str, Any] = {}
        for file in reversed(self.files):
            merged |= file.kanban.model_dump(exclude_unset=True)
        return KanbanSettings(**merged)


def config_paths(home: Home) -> list[Path]:
    paths = [folder / "config.yaml" for folder in home.setting_folders]
    return [path for path in paths[:-1] if path.exists()] + paths[-1:]


def load(home: Home) -> Config:
    try:
        return Config(tuple(_loaded(yaml_file.read_text(path), path) for path in config_paths(home)))
    except ProfileError as error:
        raise ConfigError(str(error)) from None


@lru_cache(maxsize=64)
def _loaded(text: str, path: Path) -> ConfigFile:
    # A daemon reads the file at every tick, and parsing is the slow part.
    return _validated(yaml_file.parse(text, path), path)


def get_value(home: Home, key: str = "") -> Any:
    """The value in force, defaults included and secrets hidden. With no key, all that Triago reads."""
    defaults = ConfigFile().model_dump()
    if not key:
        shown = {name: get_value(home, name) for name in ("model", "kanban")}
        return shown | {"auxiliary": {slot: get_value(home, f"auxiliary.{slot}") for slot in SLOTS}}
    parts = _parts(key)
    found = [value for path in _paths_for(home, parts) if (value := _dig(_read(path), parts)) is not None]
    default = _dig(defaults, parts)
    if parts == ["kanban"] and all(isinstance(value, dict) for value in found):
        return _hidden(key, {k: v for section in [default, *reversed(found)] for k, v in section.items()})
    if not found and _field_type(parts) is None:
        raise ConfigError(f"{key} is not set.")
    return _hidden(parts[-1], found[0] if found else {} if isinstance(default, dict) else default)


def set_value(home: Home, key: str, text: str) -> Path:
    """Write one setting and return the file. A value that Triago could not read back is refused."""
    parts = _parts(key)
    home.ensure()
    path = _paths_for(home, parts)[0]
    try:
        with yaml_file.edit(path) as data:
            section = _section_for(data, parts)
            value = _typed(parts, text)
            if isinstance(old := section.get(parts[-1]), dict) and old:
                raise ConfigError(
                    f"{key} is a section, and setting it would drop its keys ({', '.join(map(str, old))}). "
                    f"Set one of them, such as {key}.{next(iter(old))}."
                )
            section[parts[-1]] = value
            if _field_type(parts[:-1]) is ModelSettings and (synonym := _SYNONYMS.get(parts[-1])) in section:
                section[synonym] = value
            # Only this key is judged, so that a file with two bad values can be mended one at a time.
            alone: Any = value
            for part in reversed(parts):
                alone = {part: alone}
            _validated(alone, None)
    except ProfileError as error:
        raise ConfigError(str(error)) from None
    return path


def is_known(key: str) -> bool:
    return _field_type(_parts(key)) is not None


def _paths_for(home: Home, parts: list[str]) -> list[Path]:
    """The files that bear on a key. A model's section comes whole from the first file that names one."""
    paths = config_paths(home)
    section = next((parts[:depth] for depth in (1, 2) if _field_type(parts[:depth]) is ModelSettings), None)
    for path in paths if section else ():
        with suppress(ValidationError):
            if ModelSettings.model_validate(_dig(_read(path), section or []) or {}).names_a_model:
                return [path]
    return paths


def _read(path: Path) -> dict[Any, Any]:
    try:
        return yaml_file.read(path)
    except ProfileError as error:
        raise ConfigError(str(error)) from None


def _validated(data: dict[Any, Any], path: Path | None) -> ConfigFile:
    try:
        return ConfigFile.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "must be a section of `key: value` lines" if first["type"] == "model_type" else first["msg"]
        where = f"{path}: " if path else ""
        raise ConfigError(f"{where}bad value for {'.'.join(map(str, first['loc']))}: {problem}.") from None


def _parts(key: str) -> list[str]:
    parts = key.split(".")
    if not all(part.strip() for part in parts):
        raise ConfigError(f"'{key}' is not a key. Keys look like kanban.default_assignee.")
    return parts


def _dig(data: Any, parts: list[str]) -> Any:
    for part in parts:
        data = data.get(part) if isinstance(data, Mapping) else None
    return data


def _field_type(parts: list[str]) -> Any:
    found: Any = ConfigFile
    for part in parts:
        fields = getattr(found, "model_fields", {})
        field = fields.get({"default": "model", "api_key_env": "key_env"}.get(part, part))
        if field is None:
            return None
        found = field.annotation
    return found


def _section_for(data: dict[Any, Any], parts: list[str]) -> dict[Any, Any]:
    for depth, part in enumerate(parts[:-1], 1):
        value = data.get(part)
        if value in (None, ""):
            data[part] = {}
        elif isinstance(value, str) and _field_type(parts[:depth]) is ModelSettings:
            provider, name = split_shorthand(value)
            spelled = {"provider": provider, "default" if depth == 1 else "model": name}
            data[part] = {field: text for field, text in spelled.items() if text}
        elif getattr(getattr(value, "anchor", None), "value", None):
            raise ConfigError(f"{'.'.join(parts[:depth])} is shared through a YAML anchor. Edit it by hand.")
        elif not isinstance(value, dict):
            raise ConfigError(f"{'.'.join(parts[:depth])} holds a value, so it cannot also hold {parts[depth]}.")
        data = data[part]
    return data


def _typed(parts: list[str], text: str) -> Any:
    """What the text means in YAML, unless the setting is known to be text or looks like a key."""
    kind = _field_type(parts)
    if kind is bool and text.lower() in ("yes", "no", "on", "off"):
        return text.lower() in ("yes", "on")
    is_text = kind is str or (kind is None and _SECRET_NAME.search(parts[-1]))
    if not is_text and _NOT_TEXT.fullmatch(text):
        return yaml_file.parse(f"value: {text}", Path("The value"))["value"]
    return yaml_file.scalar(text)


def _hidden(name: str, value: Any) -> Any:
    is_secret = _SECRET_NAME.search(name) and name != "max_tokens"
    if isinstance(value, dict):
        return {str(key): _hidden(name if is_secret else str(key), item) for key, item in value.items()}
    if isinstance(value, list):
        # In a list of arguments, a value is named by the flag before it.
        return [
            _hidden(name if is_secret else str(before), item) for before, item in zip(["", *value], value, strict=False)
        ]
    if value and is_secret and not re.fullmatch(r"\$\{\w+\}", str(value)):
        return "(hidden)"
    if not isinstance(value, str):
        return value
    return _SECRET_VALUE.sub("(hidden)", without_url_secrets(value) if "://" in value else value)


def without_url_secrets(url: str) -> str:
    """A URL without its user, password and query, any of which may be a key."""
    return _URL_SECRET.sub("", url)
