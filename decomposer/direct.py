"""The direct strategy: the whole plan in one request."""

from collections.abc import Sequence
from typing import Any

from decomposer.mentions import mentions
from decomposer.routing import routable
from decomposer.schema import MAX_QUESTIONS, Draft, draft_schema
from profiles.profile import Profile
from prompts.model import Model, Prompt
from prompts.render import examples, render
from specifier.card import Card


def draft_plan(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int) -> Draft:
    names = routable(roster)
    prompt = Prompt(
        render("decompose.system.md", max_tasks=max_tasks, max_questions=MAX_QUESTIONS, small=model.small),
        _request(card, roster),
        examples("decompose.examples.toml", _example_request) if model.small else (),
    )
    return model.ask(prompt, draft_schema(names, mentions(card, names), max_tasks, model.small))


def _request(card: Card, roster: Sequence[Profile]) -> str:
    # The card comes last, so that everything before it can be served from a prefix cache.
    offered = [profile for profile in roster if profile.routable]
    return render("decompose.request.md", roster=offered, card=card, mentioned=mentions(card, routable(roster)))


def _example_request(case: dict[str, Any]) -> str:
    team = [Profile(name, description) for name, description in case["team"].items()]
    return _request(Card(case["title"], case.get("body", "")), team)
