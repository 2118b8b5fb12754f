"""Asks a model for a card's spec."""

from prompts.model import Model, Prompt
from prompts.render import examples, render
from specifier.card import Card
from specifier.spec import Spec


def specify(model: Model, card: Card) -> Spec:
    shown = examples("specify.examples.toml", lambda case: _request(Card(case["title"], case.get("body", ""))))
    system = render("specify.system.md", small=model.small)
    return model.ask(Prompt(system, _request(card), shown if model.small else ()), Spec)


def _request(card: Card) -> str:
    return render("card.md", card=card)
