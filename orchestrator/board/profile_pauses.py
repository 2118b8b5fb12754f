"""Profiles that are paused because their agent met a usage limit, has no credit, or is not logged in."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orchestrator.domain.problem import Problem, Remedy
from orchestrator.home import Home
from orchestrator.store.backend import backend_of

# With no stated reset, a pause is this long at first. It doubles each time that the next run meets the same.
_FIRST_SECONDS, _LONGEST_SECONDS = 300, 3600
# Trouble this soon after a pause is taken to be the same.
_AGAIN_SECONDS = 300
# A stated reset that is further off than any plan's month was misread.
_FURTHEST_RESET_SECONDS = 32 * 24 * 3600


@dataclass(frozen=True)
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
    return {name: pause for name, pause in _read(home).items() if pause.until > now}


def pause_profile(home: Home, met: ProfilePause, now: int, *, is_dry_run: bool = False) -> ProfilePause:
    """`met.until` is the stated reset, or 0. The pause holds on every board and host."""
    with nullcontext(_read(home)) if is_dry_run else _changing(home) as pauses:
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
    with _changing(home) as stored:
        for name in names:
            stored.pop(name, None)
    return True


def pauses_file(home: Home) -> Path:
    return home.state_folder / "paused-profiles.json"


def _read(home: Home) -> dict[str, ProfilePause]:
    try:
        stored = json.loads(backend_of(home).read(pauses_file(home)) or b"[]")
        return {pause.profile: pause for pause in (ProfilePause(**fields) for fields in stored) if pause.until > 0}
    except (ValueError, TypeError):
        # If the cause still holds, the profile's next run pauses it again.
        return {}


@contextmanager
def _changing(home: Home) -> Iterator[dict[str, ProfilePause]]:
    # Without the lock, the worst is that another profile's pause is lost, and is found again by its next run.
    with backend_of(home).locked(home.state_folder / "paused-profiles.lock", wait=5):
        yield (pauses := _read(home))
        backend_of(home).write(pauses_file(home), json.dumps([asdict(pause) for pause in pauses.values()]))
