"""What keeps automation from starting anything: a pause, Hermes's emergency stop, or a config that cannot be read."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.hermes.emergency_stop import emergency_stop
from orchestrator.home import Home
from orchestrator.store.backend import backend_of

# A notice is one line, and is repeated for each waiting task.
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Pause:
    """It holds on every board of a home, and on every host."""

    by: str = ""
    since: int = 0
    reason: str = ""
    # The ESTOP file, if this is Hermes's emergency stop and not Triago's own pause.
    file: str = ""

    def __str__(self) -> str:
        when = time.strftime(" since %Y-%m-%d %H:%M", time.localtime(self.since)) if self.since else ""
        why = " ".join(self.reason.split())
        if len(why) > _SHOWN_CHARACTERS:
            why = f"{why[:_SHOWN_CHARACTERS]}…"
        whose = " by Hermes's emergency stop" if self.file else ""
        return f"automation is paused{whose}{when}{f' ({why})' if why else ''}"

    @property
    def problem(self) -> Problem:
        theirs = Remedy("", (), f"hermes resume, or delete {self.file}", "To go on")
        return Problem("paused", str(self), (theirs if self.file else Remedy("resume", purpose="To go on"),))


def pause_file(home: Home) -> Path:
    return home.state_folder / "pause.json"


def current_pause(home: Home) -> Pause | None:
    """What automation must obey."""
    return own_pause(home) or hermes_pause(home)


def hermes_pause(home: Home) -> Pause | None:
    stop = emergency_stop(home)
    return Pause("hermes", stop.since, stop.reason, str(stop.file)) if stop else None


def own_pause(home: Home) -> Pause | None:
    """The pause that `triago resume` ends."""
    content = backend_of(home).read(pause_file(home))
    try:
        fields = None if content is None else json.loads(content)
        return None if fields is None else Pause(str(fields["by"]), int(fields["since"]), str(fields["reason"]))
    except (ValueError, TypeError, KeyError):
        # Only `resume` ends a pause, so a damaged record of one still counts.
        return Pause()


def store_pause(home: Home, pause: Pause | None) -> None:
    backend_of(home).write(pause_file(home), json.dumps(pause and asdict(pause)))


def halt(home: Home) -> Problem | None:
    """Why nothing starts, if nothing does. It reads no config, so that commands stay quick."""
    return pause.problem if (pause := current_pause(home)) else config_problem(home)


def config_problem(home: Home) -> Problem | None:
    with suppress(OSError):
        notice = _config_problem_file(home).read_text(encoding="utf-8")
        # Without a daemon to delete it, the record may be out of date.
        return Problem("broken_config", notice) if notice and backend_of(home).is_taken(home.daemon_lock) else None
    return None


def record_config_problem(home: Home, notice: str) -> None:
    """Store why this host's dispatcher starts nothing. An empty notice clears it."""
    with suppress(OSError):
        if notice:
            _config_problem_file(home).write_text(notice, encoding="utf-8")
        else:
            _config_problem_file(home).unlink(missing_ok=True)


def _config_problem_file(home: Home) -> Path:
    return home.state_folder / "config-problem"
