"""Reads the file ESTOP, which a newer Hermes's `hermes pause` writes and its `hermes resume` deletes."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator.home import Home
from orchestrator.limits import storable


@dataclass(frozen=True)
class EmergencyStop:
    file: Path
    since: int
    reason: str


def emergency_stop(home: Home) -> EmergencyStop | None:
    """The stop that a Hermes started here would obey: the active profile's, or the whole home's."""
    for folder in home.setting_folders:
        if (fields := _fields_of(file := folder / "ESTOP")) is None:
            continue
        if (ends_at := _moment(fields.get("expires_at"))) is None or time.time() < ends_at:
            since = int(_moment(fields.get("engaged_at")) or 0)
            return EmergencyStop(file, since, storable(str(fields.get("reason") or "")))
    return None


def _fields_of(file: Path) -> dict[str, Any] | None:
    """None if there is no file. One that is empty or cannot be read still stops work, as it does in Hermes."""
    try:
        fields = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _moment(written: object) -> float | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(written))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
