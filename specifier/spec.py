"""The spec that a model writes for a card, and the prompt that shows a model a card."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from prompts.model import Example, Line, Points, Prompt, Reply, Text, at_most
from specifier.card import MAX_TITLE_CHARACTERS, Card

RISKS = ("deletes_data", "deploys", "pays", "sends_outside", "irreversible")
_HARMLESS = ("none", "no", "false", "low", "safe", "reversible")

Title = Annotated[Line, at_most(MAX_TITLE_CHARACTERS)]


def _risk_name(written: object) -> str | None:
    """Empty for harmless work, and None if the reply does not say.

    An unknown word counts as a risk, which at worst makes a plan wait for approval.
    """
    word = "" if written is None else "_".join(str(written).lower().split())
    if not word:
        return None
    return "" if word in _HARMLESS else word if word in RISKS else "irreversible"


Risk = Annotated[str | None, BeforeValidator(_risk_name), WithJsonSchema({"type": "string", "enum": ["none", *RISKS]})]


def section(heading: str, points: Sequence[str], marker: str = "- ") -> str:
    # Indenting keeps a point's later lines inside its list item.
    items = [marker + indent(point, "  ").lstrip() for point in points]
    return f"## {heading}\n\n" + ("\n".join(items) or "None stated.")


def acceptance_section(criteria: Sequence[str]) -> str:
    return section("Acceptance criteria", criteria, "- [ ] ")


class Spec(Reply):
    title: Title
    goal: Text
    approach: Points
    acceptance: Points
    out_of_scope: Points = Field(default_factory=list)
    risk: Risk = Field(default_factory=lambda: None)

    @field_validator("approach", "acceptance")
    @classmethod
    def _has_a_point(cls, points: list[str]) -> list[str]:
        if not points:
            raise ValueError("needs at least one entry")
        return points

    def markdown(self) -> str:
        sections = [
            f"## Goal\n\n{self.goal}",
            section("Approach", self.approach),
            acceptance_section(self.acceptance),
            section("Out of scope", self.out_of_scope),
        ]
        return "\n\n".join(sections)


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
