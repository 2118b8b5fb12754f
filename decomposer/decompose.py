"""Card and roster to plan, by either strategy."""

from collections.abc import Sequence
from typing import Literal

from decomposer.direct import draft_plan
from decomposer.guided import draft_guided
from decomposer.plan import Plan
from decomposer.routing import route
from decomposer.shortlist import shortlist, shortlist_notes
from profiles.profile import Profile
from prompts.model import Model
from specifier.card import Card


def decompose(
    model: Model,
    card: Card,
    roster: Sequence[Profile],
    *,
    strategy: Literal["direct", "guided"],
    max_tasks: int,
    may_ask: bool,
    owner: str | None,
    fallback: str,
) -> Plan:
    # Feedback is about a whole plan, so only a question about the whole plan can act on it.
    if strategy == "guided" and not card.feedback:
        draft, notes = draft_guided(model, card, roster, max_tasks)
    else:
        proposed = [profile.name for profile in roster if f'"assignee": "{profile.name}"' in card.proposal]
        team = shortlist(model.likeness, card, roster, keep=[fallback, *filter(None, [owner]), *proposed])
        draft, notes = draft_plan(model, card, team, max_tasks, may_ask=may_ask), shortlist_notes(team, roster)
    plan = route(draft, card, roster, owner=owner, fallback=fallback)
    return plan.model_copy(update={"notes": (*plan.notes, *notes)})
