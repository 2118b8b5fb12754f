"""The profiles that work can be routed to: those in the home, and those that runners on other hosts offer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.store import backend_of
from profiles.profile import Profile, ProfileError, is_starter

if TYPE_CHECKING:
    from profiles.roster import Roster


@frozen
class Team:
    """The profiles of all hosts, with the same methods for reading as a Roster."""

    profiles: Mapping[str, Profile]

    def names(self) -> list[str]:
        return list(self.profiles)

    def all(self) -> list[Profile]:
        return list(self.profiles.values())

    def find(self, written: str) -> str | None:
        name = written.strip().lower()
        return name if name in self.profiles else None

    def get(self, written: str) -> Profile:
        if (name := self.find(written)) is None:
            raise ProfileError(f"There is no profile '{written}' on any host.")
        return self.profiles[name]


def team(home: Home) -> "Roster | Team":
    # Living runners come last, so that their descriptions replace those of stopped runners.
    if not (runners := sorted(backend_of(home).runners(), key=lambda runner: runner.is_alive)):
        return home.roster
    offered = {
        name: Profile(name, offer.description, offer.description_auto, offer.routable)
        for runner in runners
        for name, offer in runner.offers.items()
    }
    # An unedited starter profile is left out, because it would attract tasks that no host runs.
    own = {p.name: p for p in home.roster.all() if not is_starter(p) and (p.description or p.name not in offered)}
    return Team(dict(sorted((offered | own).items(), key=lambda entry: (entry[0] != "default", entry[0]))))
