"""The state of automation that all boards and dispatchers of a home share: its pace, its consent and its pauses.

A person's pause, Hermes's emergency stop and a config that cannot be read each keep all work from starting. One profile
is paused when its agent meets a usage limit, has no credit, or is not logged in.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.limits import storable
from orchestrator.store import backend_of


class _Model(Protocol):
    """What consent and a pause need to know of an Endpoint."""

    @property
    def api(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def identity(self) -> str: ...
    @property
    def access(self) -> str: ...
    @property
    def named_by_config(self) -> bool: ...


@dataclass
class State:
    # When the recent automatic attempts began, and the board of the last one.
    attempts: list[float] = field(default_factory=list)
    last_board: str = ""
    last_success: float = 0
    # The models that a person has used by hand, which automation may therefore use too.
    used_by_hand: list[str] = field(default_factory=list)
    # The pause after a provider's failure. `paused_access` identifies the model and key that failed, so that the pause
    # ends early if either changes.
    outages: int = 0
    paused_until: float = 0
    paused_access: str = ""
    # Why auto-decompose is not working, for `show`.
    notice: str = ""

    @property
    def outage(self) -> str | None:
        """The notice, while the pause after a provider's failure lasts."""
        return self.notice if time.time() < self.paused_until else None

    def resume(self) -> None:
        self.outages, self.paused_until, self.paused_access, self.notice = 0, 0, "", ""


def state_file(home: Home) -> Path:
    return home.state_folder / "automation.json"


def read(home: Home) -> State:
    try:
        return State(**json.loads(backend_of(home).read(state_file(home)) or b"{}"))
    except (ValueError, TypeError):
        # Starting afresh is safe: automation loses its consent to the models that were used by hand, and gains none.
        return State()


@contextmanager
def changing(home: Home) -> Iterator[State]:
    """Yield the state under a lock, and save it afterwards if it was changed."""
    with backend_of(home).locked(home.state_folder / "automation.lock", wait=30) as has_lock:
        if not has_lock:
            raise Conflict(f"Another process keeps {home.state_folder / 'automation.lock'} locked.")
        state = read(home)
        before = asdict(state)
        yield state
        if asdict(state) != before:
            backend_of(home).write(state_file(home), json.dumps(asdict(state)))


def note_use_by_hand(home: Home, endpoint: _Model) -> None:
    """Record a person's successful call. That allows automation to use the model, and ends a pause for its provider."""
    state = read(home)
    is_new = not endpoint.named_by_config and endpoint.identity not in state.used_by_hand
    if is_new or state.paused_access == endpoint.access:
        with changing(home) as state:
            state.used_by_hand = list(dict.fromkeys([*state.used_by_hand, endpoint.identity]))
            if state.paused_access == endpoint.access:
                state.resume()
    forget_notice(home)


def forget_notice(home: Home) -> None:
    """After a change that may have ended it. The next tick finds it again if it still holds."""
    if (state := read(home)).notice and not state.paused_until:
        with changing(home) as state:
            state.notice = ""


def lacking_consent(state: State, endpoint: _Model) -> Problem | None:
    """Why automation may not use this model, or None. The config must name it, or a person must have used it."""
    if endpoint.named_by_config or endpoint.identity in state.used_by_hand:
        return None
    # Do not suggest the embedded model: it is only the last resort, and may not be installed.
    is_embedded = endpoint.api == "embedded"
    choose = Remedy("config set", (), f"model {'PROVIDER:NAME' if is_embedded else endpoint.label}", "To choose one")
    then = Remedy("doctor", purpose="Then") if is_embedded else Remedy("plan", (), "IDEA", "Or use it once by hand")
    return Problem("no_model", "you have not chosen a model", (choose, then))


# A notice is one line, and is repeated for each waiting task.
_SHOWN_CHARACTERS = 200


@frozen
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
    """The emergency stop that a Hermes started here would obey: the active profile's, or the whole home's."""
    for folder in home.setting_folders:
        if (fields := _fields_of(file := folder / "ESTOP")) is None:
            continue
        if (ends_at := _moment(fields.get("expires_at"))) is None or time.time() < ends_at:
            since = int(_moment(fields.get("engaged_at")) or 0)
            return Pause("hermes", since, storable(str(fields.get("reason") or "")), str(file))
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


# With no stated reset, a pause is this long at first. It doubles each time that the next run meets the same.
_FIRST_SECONDS, _LONGEST_SECONDS = 300, 3600
# Trouble this soon after a pause is taken to be the same.
_AGAIN_SECONDS = 300
# A stated reset that is further off than any plan's month was misread.
_FURTHEST_RESET_SECONDS = 32 * 24 * 3600


@frozen
class ProfilePause:
    profile: str
    until: int
    # The agent's own words.
    reason: str
    # A task whose run met it, and the board of that task.
    task_id: str
    board: str
    seconds: int = _FIRST_SECONDS
    # The names of the planner's keys that its agent was not given, with commas.
    withheld_keys: str = ""

    def __str__(self) -> str:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.until))
        return f"the profile {self.profile} is paused until {when}: {self.reason.rstrip('.')}"

    @property
    def problem(self) -> Problem:
        sooner = Remedy(f"--board {self.board} retry", (self.task_id,), purpose="To try sooner")
        passing = f"{self.profile} --env-passthrough {self.withheld_keys}"
        give = Remedy("profile set", rest=passing, purpose="To give it the planner's key")
        return Problem("profile_paused", str(self), (give, sooner) if self.withheld_keys else (sooner,))


def paused_profiles(home: Home, now: float) -> dict[str, ProfilePause]:
    return {name: pause for name, pause in _profile_pauses(home).items() if pause.until > now}


def pause_profile(home: Home, met: ProfilePause, now: int, *, is_dry_run: bool = False) -> ProfilePause:
    """`met.until` is the stated reset, or 0. The pause holds on every board and host."""
    with nullcontext(_profile_pauses(home)) if is_dry_run else _changing_profile_pauses(home) as pauses:
        last = pauses.get(met.profile)
        stated = met.until if now < met.until < now + _FURTHEST_RESET_SECONDS else 0
        if last and last.until > now:
            pause = replace(met, seconds=last.seconds) if stated > last.until else last
        elif last and now - last.until < _AGAIN_SECONDS:
            # A reset that was stated and did not help is not believed a second time.
            seconds = min(2 * last.seconds, _LONGEST_SECONDS)
            pause = replace(met, until=max(stated, now + seconds), seconds=seconds)
        else:
            pause = replace(met, until=stated or now + _FIRST_SECONDS)
        pauses[met.profile] = pause
        return pause


def resume_profiles(home: Home, profile: str | None, task_id: str | None = None) -> bool:
    """Ends the pause of a profile, and any pause that names the task. Returns whether there was one."""
    pauses = paused_profiles(home, time.time()).values()
    if not (names := [pause.profile for pause in pauses if pause.profile == profile or pause.task_id == task_id]):
        return False
    with _changing_profile_pauses(home) as stored:
        for name in names:
            stored.pop(name, None)
    return True


def pauses_file(home: Home) -> Path:
    return home.state_folder / "paused-profiles.json"


def _profile_pauses(home: Home) -> dict[str, ProfilePause]:
    try:
        stored = json.loads(backend_of(home).read(pauses_file(home)) or b"[]")
        return {pause.profile: pause for pause in (ProfilePause(**fields) for fields in stored) if pause.until > 0}
    except (ValueError, TypeError):
        # If the cause still holds, the profile's next run pauses it again.
        return {}


@contextmanager
def _changing_profile_pauses(home: Home) -> Iterator[dict[str, ProfilePause]]:
    # Without the lock, the worst is that another profile's pause is lost, and is found again by its next run.
    with backend_of(home).locked(home.state_folder / "paused-profiles.lock", wait=5):
        yield (pauses := _profile_pauses(home))
        backend_of(home).write(pauses_file(home), json.dumps([asdict(pause) for pause in pauses.values()]))
