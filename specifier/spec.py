"""The spec that a model writes for a card: its schema, its risk and its Markdown."""

from collections.abc import Sequence
from textwrap import indent
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from prompts.model import Line, Points, Reply, Text, at_most
from specifier.card import MAX_TITLE_CHARACTERS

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
