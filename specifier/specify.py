"""Asks a model for a card's spec."""

from typing import Any

from prompts.model import Model
from prompts.render import examples, render
from specifier.card import Card
from specifier.fidelity import faithful
from specifier.language import language_of
from specifier.prompt import prompt_for
from specifier.spec import PlainSpec, Spec


def specify(model: Model, card: Card) -> Spec:
    language = language_of(card) if model.small else ""
    prompt = prompt_for(
        card,
        render("specify.system.md", small=model.small),
        lambda shown: _request(shown, language),
        examples("specify.examples.toml", _example_request) if model.small else (),
    )
    return faithful(model.ask(prompt, PlainSpec), card) if model.small else model.ask(prompt, Spec)


def _request(card: Card, language: str) -> str:
    return render("specify.request.md", card=card, language=language)


def _example_request(case: dict[str, Any]) -> str:
    return _request(Card(case["title"], case.get("body", "")), case.get("language", ""))
