"""The pause that keeps automation from starting anything, on every board of a home and on every host."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.home import Home
from orchestrator.store.backend import backend_of


@dataclass(frozen=True)
class Pause:
    by: str = ""
    since: int = 0
    reason: str = ""

    def __str__(self) -> str:
        when = time.strftime(" since %Y-%m-%d %H:%M", time.localtime(self.since)) if self.since else ""
        return f"automation is paused{when}{f' ({self.reason})' if self.reason else ''}"

    @property
    def notice(self) -> str:
        return f"{self}. To go on: triago resume"


def pause_file(home: Home) -> Path:
    return home.state_folder / "pause.json"


def current_pause(home: Home) -> Pause | None:
    content = backend_of(home).read(pause_file(home))
    try:
        fields = None if content is None else json.loads(content)
        return None if fields is None else Pause(str(fields["by"]), int(fields["since"]), str(fields["reason"]))
    except (ValueError, TypeError, KeyError):
        # Only `resume` ends a pause, so a damaged record of one still counts.
        return Pause()


def store_pause(home: Home, pause: Pause | None) -> None:
    backend_of(home).write(pause_file(home), json.dumps(pause and asdict(pause)))
