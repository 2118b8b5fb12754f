"""What every prompt about a card needs: a shorter version to fall back on."""

from collections.abc import Callable
from dataclasses import replace

from prompts.model import Example, Prompt
from specifier.card import Card


def prompt_for(card: Card, system: str, request: Callable[[Card], str], examples: tuple[Example, ...] = ()) -> Prompt:
    """Build a prompt about a card, with shorter versions that leave out its code, and then its repository too."""
    leaner = None
    if card.repository:
        bare = replace(card, repository="", code="")
        leaner = Prompt(system, request(bare), examples, left_out="the repository's files")
    if card.code:
        leaner = Prompt(system, request(replace(card, code="")), examples, leaner, left_out="the excerpts of code")
    return Prompt(system, request(card), examples, leaner)
