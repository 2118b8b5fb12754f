"""Addresses that are URLs. A URL is its own password, so it stays in a private file, and the board gets a name."""

import json
import re
from hashlib import sha256
from pathlib import Path

from orchestrator.errors import ConfigError, Conflict
from orchestrator.home import Home
from orchestrator.locks import locked

_NAME = re.compile(r"url-[0-9a-f]{12}")


def is_url(chat_id: str) -> bool:
    return "://" in chat_id


def is_name(chat_id: str) -> bool:
    return bool(_NAME.fullmatch(chat_id))


def name_of(url: str) -> str:
    return f"url-{sha256(url.encode()).hexdigest()[:12]}"


def saved_urls(home: Home) -> dict[str, str]:
    try:
        return {name: str(url) for name, url in json.loads(_file(home).read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (ValueError, AttributeError):
        raise ConfigError(f"{_file(home)} is not a JSON object. Delete it, and subscribe its URLs again.") from None


def save(home: Home, url: str) -> None:
    from profiles.yaml_file import replace_text

    with locked(_file(home).with_suffix(".lock"), wait=30) as had:
        if not had:
            raise Conflict(f"Another process keeps {_file(home)} locked.")
        # A new file is readable by its owner alone.
        replace_text(_file(home), json.dumps(saved_urls(home) | {name_of(url): url}, indent=2))


def _file(home: Home) -> Path:
    return home.state_folder / "notify-urls.json"
