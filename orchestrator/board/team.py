"""The profiles that work can be routed to: the home's own, and if the board spans hosts, those of every host."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.home import Home
from orchestrator.store.backend import backend_of
from profiles.profile import Profile, ProfileError
from profiles.roster import Roster
from profiles.starters import is_starter


@dataclass(frozen=True)
class Team:
    """The reading half of a Roster."""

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


def team(home: Home) -> Roster | Team:
    # The living last, so that their descriptions win.
    if not (runners := sorted(backend_of(home).runners(), key=lambda runner: runner.is_alive)):
        return home.roster
    offered = {
        name: Profile(name, offer.description, offer.description_auto, offer.routable)
        for runner in runners
        for name, offer in runner.offers.items()
    }
    # A starter that nobody has touched is only a suggestion, and would draw work that no host runs.
    own = {p.name: p for p in home.roster.all() if not is_starter(p) and (p.description or p.name not in offered)}
    return Team(dict(sorted((offered | own).items(), key=lambda entry: (entry[0] != "default", entry[0]))))
