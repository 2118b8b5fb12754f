"""What every prompt about a card needs: a shorter version to fall back on."""

from collections.abc import Callable
from dataclasses import replace

from prompts.model import Example, Prompt
from specifier.card import Card


def prompt_for(card: Card, system: str, request: Callable[[Card], str], examples: tuple[Example, ...] = ()) -> Prompt:
    """Build a prompt about a card, with shorter versions without the code, the repository and the plan around it."""
    leaner, bare = None, replace(card, repository="", code="")
    if card.wholes:
        left_out = f"{'the repository and ' if card.repository else ''}the plan that the card is a part of"
        leaner = Prompt(system, request(replace(bare, wholes=(), siblings=())), examples, left_out=left_out)
    if card.repository:
        leaner = Prompt(system, request(bare), examples, leaner, "the repository's files")
    if card.code:
        leaner = Prompt(system, request(replace(card, code="")), examples, leaner, "the excerpts of code")
    return Prompt(system, request(card), examples, leaner)
