"""Builds the prompt about a card, with what can be left out of it."""

from collections.abc import Callable
from dataclasses import replace

from prompts.model import Example, Prompt
from specifier.card import Card


def prompt_for(card: Card, system: str, request: Callable[[Card], str], examples: tuple[Example, ...] = ()) -> Prompt:
    leaner = None
    if card.repository:
        leaner = Prompt(system, request(replace(card, repository="")), examples, left_out="the repository's files")
    return Prompt(system, request(card), examples, leaner)
