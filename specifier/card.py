"""A card as the model is shown it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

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
    # The author's own text, if a model has since rewritten the card.
    originals: tuple[str, ...] = ()
    house_rules: str = ""
    # A summary of the repository in which the work will be done.
    repository: str = ""
    # Set when a person asks for changes to a plan: that plan, and all their feedback so far.
    proposal: str = ""
    feedback: tuple[str, ...] = ()
    # The name, type and size of each attached file.
    attachments: tuple[str, ...] = ()
    # Outlines and excerpts of the repository's files that the card most likely concerns.
    code: str = ""
    # Each path that the repository tracks, and whether a model may be told of it. None if there is no repository.
    tracked: Mapping[str, bool] | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The title and the body. The title is left out if it only repeats the start of the body."""
        is_repeated = self.body.lstrip().startswith(self.title.rstrip(".…"))
        return self.body.strip() if is_repeated and self.body.strip() else f"{self.title}\n{self.body}".strip()

    @property
    def all_words(self) -> str:
        """Everything that people have written on the card, including comments."""
        return "\n".join([self.text, *self.originals, *(comment.body for comment in self.comments)])
