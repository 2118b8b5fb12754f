"""`config get` and `config set`: one key at a time, with secrets hidden and the rest of the file kept."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator import agents
from orchestrator.config import (
    SLOTS,
    ConfigFile,
    ModelSettings,
    config_paths,
    note_in_use,
    refuse_if_emptied,
    split_shorthand,
    validated,
    without_url_secrets,
)
from orchestrator.domain.problem import ConfigError
from orchestrator.home import Home
from profiles import yaml_file
from profiles.profile import ProfileError

_SECRET_NAME = re.compile(
    r"(key|token|secret|password|passphrase|authorization|credentials?|(?<![a-z])pat)s?$|^(env|headers)$", re.IGNORECASE
)
_SYNONYMS = {"default": "model", "model": "default", "key_env": "api_key_env", "api_key_env": "key_env"}
_SECRET_VALUE = re.compile(r"\b(sk|pk|gh[a-z]|github_pat|xox[a-z]|hf|xai)[-_][\w-]{8,}")
_NOT_TEXT = re.compile(r"[Tt]rue|[Ff]alse|null|-?(0|[1-9]\d*)(\.\d+)?|\{.*\}|\[.*\]")


def get_value(home: Home, key: str = "") -> Any:
    """The value in force, with defaults filled in and secrets hidden. With no key, every model and kanban setting."""
    defaults = ConfigFile().model_dump()
    if not key:
        sections = {name: get_value(home, name) for name in ("model", "kanban")}
        return sections | {"auxiliary": {slot: get_value(home, f"auxiliary.{slot}") for slot in SLOTS}}
    parts = _parts(key)
    found = [value for path in _paths_for(home, parts) if (value := _dig(_read(path), parts)) is not None]
    default = _dig(defaults, parts)
    if parts == ["kanban"] and all(isinstance(value, dict) for value in found):
        return _redacted(key, {k: v for section in [default, *reversed(found)] for k, v in section.items()})
    if not found and _field_type(parts) is None:
        raise ConfigError(f"{key} is not set.")
    return _redacted(parts[-1], found[0] if found else {} if isinstance(default, dict) else default)


def set_value(home: Home, key: str, text: str) -> Path:
    """Writes one setting and returns the file's path. A value that Triago could not read back is refused."""
    parts = _parts(key)
    home.ensure()
    path = _paths_for(home, parts)[0]
    try:
        refuse_if_emptied(path, yaml_file.read_text(path))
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
            # Only this key is validated, so that a file with two bad values can be fixed one value at a time.
            alone: Any = value
            for part in reversed(parts):
                alone = {part: alone}
            validated(alone, None)
    except ProfileError as error:
        raise ConfigError(str(error)) from None
    note_in_use(home)
    return path


def is_known(key: str) -> bool:
    return _field_type(_parts(key)) is not None


def _paths_for(home: Home, parts: list[str]) -> list[Path]:
    """The files in which to look for a key, in order of precedence.

    A model's settings are not merged across files. They all come from the first file that names a model.
    """
    paths = config_paths(home)
    if parts[0] == "sandbox":
        return paths[-1:]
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
            if agents.planner(provider):
                # To Hermes, `provider: claude` means Anthropic's API.
                provider, name = "", value
            spelled = {"provider": provider, "default" if depth == 1 else "model": name}
            data[part] = {field: text for field, text in spelled.items() if text}
        elif getattr(getattr(value, "anchor", None), "value", None):
            raise ConfigError(f"{'.'.join(parts[:depth])} is shared through a YAML anchor. Edit it by hand.")
        elif not isinstance(value, dict):
            raise ConfigError(f"{'.'.join(parts[:depth])} holds a value, so it cannot also hold {parts[depth]}.")
        data = data[part]
    return data


def _typed(parts: list[str], text: str) -> Any:
    """Parses `true`, `3` or `[a, b]` as YAML.

    The value stays text if the setting is text, or is named like a secret.
    """
    kind = _field_type(parts)
    if kind is bool and text.lower() in ("yes", "no", "on", "off"):
        return text.lower() in ("yes", "on")
    is_text = kind is str or (kind is None and _SECRET_NAME.search(parts[-1]))
    if not is_text and _NOT_TEXT.fullmatch(text):
        return yaml_file.parse(f"value: {text}", Path("The value"))["value"]
    return yaml_file.scalar(text)


def _redacted(name: str, value: Any) -> Any:
    is_secret = _SECRET_NAME.search(name) and name != "max_tokens"
    if isinstance(value, dict):
        return {str(key): _redacted(name if is_secret else str(key), item) for key, item in value.items()}
    if isinstance(value, list):
        # In a list of arguments such as ["--token", "abc"], the flag before a value tells whether it is secret.
        return [
            _redacted(name if is_secret else str(before), item)
            for before, item in zip(["", *value], value, strict=False)
        ]
    if value and is_secret and not re.fullmatch(r"\$\{\w+\}", str(value)):
        return "(hidden)"
    if not isinstance(value, str):
        return value
    return _SECRET_VALUE.sub("(hidden)", without_url_secrets(value) if "://" in value else value)
