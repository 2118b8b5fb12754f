"""Cuts a large roster down to the profiles that a card is likeliest to need."""

from collections.abc import Callable, Collection, Sequence

from decomposer.matching import Matcher
from decomposer.mentions import mentions
from profiles.profile import Profile
from prompts.model import Likeness
from specifier.card import Card
from specifier.requirements import clauses

# About 1,400 tokens, which with the rules, the schema and a usual card stays under 2,500.
_ROSTER_BYTES = 5600
_LEAST_PROFILES = 12
_MOST_CLAUSES = 40


def shortlist(
    load_likeness: Callable[[], Likeness | None], card: Card, roster: Sequence[Profile], keep: Collection[str] = ()
) -> list[Profile]:
    """The routable profiles to offer, in the roster's order. Those in `keep` or named on the card are among them."""
    team = [profile for profile in roster if profile.routable]
    if len(team) <= _LEAST_PROFILES or sum(map(_size, team)) <= _ROSTER_BYTES:
        return team
    remarks = "\n".join([*card.feedback, *(comment.body for comment in card.comments)])
    named = {*keep, *mentions(Card(card.title, f"{card.body}\n{remarks}"), [profile.name for profile in team])}
    chosen = {profile for profile in team if profile.name in named}
    for profile in _by_promise(Matcher(team, load_likeness()), team, f"{card.text}\n{remarks}"):
        if len(chosen) >= _LEAST_PROFILES and sum(map(_size, chosen | {profile})) > _ROSTER_BYTES:
            break
        chosen.add(profile)
    return [profile for profile in team if profile in chosen]


def shortlist_notes(offered: Sequence[Profile], roster: Sequence[Profile]) -> list[str]:
    total = sum(profile.routable for profile in roster)
    note = f"The model chose among the {len(offered)} of {total} profiles closest to the card. @name adds another."
    return [note] if len(offered) < total else []


def _by_promise(matcher: Matcher, team: Sequence[Profile], text: str) -> list[Profile]:
    """Each clause's best profile, then each one's second, so that no part of the card crowds out another."""
    places = dict.fromkeys(team, len(team))
    for part in [text, *clauses(text)[:_MOST_CLAUSES]]:
        ranked = sorted(zip(matcher.scores(part), team, strict=True), key=lambda pair: -pair[0])
        for place, (score, profile) in enumerate(ranked):
            if score > 0:
                places[profile] = min(places[profile], place)
    return sorted(team, key=places.__getitem__)


def _size(profile: Profile) -> int:
    # The name is sent twice: in the team, and in the schema.
    return len(f'- {profile.name}: {profile.description}\n"{profile.name}", '.encode())
