"""Asks a model for a card's spec."""

from typing import Any

from prompts.model import Model, Prompt
from prompts.render import examples, render
from specifier.card import Card
from specifier.language import language_of
from specifier.spec import Spec


def specify(model: Model, card: Card) -> Spec:
    prompt = Prompt(
        render("specify.system.md", small=model.small),
        _request(card, language_of(card) if model.small else ""),
        examples("specify.examples.toml", _example_request) if model.small else (),
    )
    return model.ask(prompt, Spec)


def _request(card: Card, language: str) -> str:
    return render("specify.request.md", card=card, language=language)


def _example_request(case: dict[str, Any]) -> str:
    return _request(Card(case["title"], case.get("body", "")), case.get("language", ""))
