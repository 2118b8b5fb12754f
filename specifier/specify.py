"""Asks a model for a card's spec."""

from prompts.model import Model
from prompts.render import render
from specifier import small
from specifier.card import Card
from specifier.prompt import prompt_for
from specifier.spec import Spec


def specify(model: Model, card: Card) -> Spec:
    if model.small:
        return small.specify(model, card, _request)
    return model.ask(prompt_for(card, render("specify.system.md", small=False), _request), Spec)


def _request(card: Card, language: str = "") -> str:
    return render("specify.request.md", card=card, language=language)
