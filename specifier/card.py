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

    @property
    def text(self) -> str:
        """Title and body, without a title that is only the body's beginning."""
        is_repeated = self.body.lstrip().startswith(self.title.rstrip(".…"))
        return self.body.strip() if is_repeated and self.body.strip() else f"{self.title}\n{self.body}".strip()

    @property
    def all_words(self) -> str:
        """All that people have written on it."""
        return "\n".join([self.text, *self.originals, *(comment.body for comment in self.comments)])
