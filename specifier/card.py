"""A card as the model is shown it."""

from dataclasses import dataclass

MAX_TITLE_CHARACTERS = 500


@dataclass(frozen=True)
class Remark:
    author: str
    body: str


@dataclass(frozen=True)
class Prerequisite:
    title: str
    body: str = ""
    handoff: str = ""


@dataclass(frozen=True)
class Card:
    title: str
    body: str = ""
    comments: tuple[Remark, ...] = ()
    prerequisites: tuple[Prerequisite, ...] = ()
    # What its author wrote, if a model has since rewritten it.
    originals: tuple[str, ...] = ()
    house_rules: str = ""
    # A digest of the repository in which it will be worked.
    repository: str = ""
    # When a person asks for changes: what was proposed, and all that they have said about it.
    proposal: str = ""
    feedback: tuple[str, ...] = ()
