"""What a station tells the others of its host."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator.dispatch.lanes import Lane, NoLane, judging_lane, lane_of
from orchestrator.dispatch.remote.registry import REPOSITORY
from orchestrator.domain import Offer
from orchestrator.home import Home
from profiles.profile import DEFAULT
from profiles.starters import is_starter


def offers(home: Home, chosen: Sequence[str]) -> dict[str, Offer]:
    """The chosen profiles, or else all but the starters that nobody gave an agent."""
    found = {}
    for profile in home.roster.all():
        if chosen and profile.name not in chosen:
            continue
        own = lane_of(home, profile.name)
        judging = judging_lane(home, profile.name, own)
        is_idle = not chosen and isinstance(own, NoLane) and own.lacks_agent and is_starter(profile)
        # The default profile judges most roots, which the model lane can do without an agent.
        if not is_idle or profile.name == DEFAULT:
            found[profile.name] = Offer(
                profile.description,
                profile.description_auto,
                routable=profile.routable and not is_idle,
                lane=own.name if isinstance(own, Lane) else "",
                judging_lane=judging.name if isinstance(judging, Lane) else "",
                remedy=own.remedy if isinstance(own, NoLane) else "",
            )
    return found


def answers(questions: Iterable[str]) -> dict[str, bool]:
    return {question: _is_here(question) for question in questions}


def _is_here(question: str) -> bool:
    folder = Path(os.path.expanduser(question.removeprefix(REPOSITORY)))  # noqa: PTH111
    try:
        if question.startswith(REPOSITORY):
            is_bare = (folder / "objects").is_dir()
            return folder.is_absolute() and (
                is_bare or any((one / ".git").exists() for one in [folder, *folder.parents])
            )
        return folder.is_absolute() and folder.is_dir()
    except OSError:
        return False
