"""A card as the model is shown it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from prompts.outsiders import DERIVED, Source, fenced
from specifier import MAX_TITLE_CHARACTERS as MAX_TITLE_CHARACTERS


@dataclass(frozen=True)
class Remark:
    author: str
    body: str
    source: Source | None = None

    @property
    def fenced(self) -> "Remark":
        return replace(self, author=self.source.speaker, body=fenced(self.body, self.source)) if self.source else self


@dataclass(frozen=True)
class Prerequisite:
    title: str
    body: str = ""
    handoff: str = ""
    source: Source | None = None

    @property
    def fenced(self) -> "Prerequisite":
        title, body = (fenced(text, self.source) for text in (self.title, self.body))
        return replace(self, title=title, body=body, handoff=fenced(self.handoff, self.source and DERIVED))


@dataclass(frozen=True)
class Sibling:
    """A task of the plan that a card is a part of."""

    title: str
    body: str = ""
    status: str = ""
    # Set if the card's own tasks may need this one.
    key: str = ""
    needs: tuple[str, ...] = ()
    # How many epics it lies under.
    level: int = 0
    # Whether it is the card itself.
    is_own: bool = False


@dataclass(frozen=True)
class Requirement:
    # Its line in the document, as in "L42". Further sentences of a paragraph are "L42.2" and so on.
    id: str
    # The heading and the list items that it stands under.
    context: str
    text: str
    # The id and the heading of each section that it lies in, outermost first. An id is the heading's line, as in "S40".
    sections: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # How it was quoted in earlier editions of the document, before it was moved or renumbered.
    former_quotes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def line(self) -> int:
        return int(self.id.removeprefix("L").partition(".")[0])

    @property
    def quote(self) -> str:
        return f"{self.context}: {self.text}" if self.context else self.text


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
    # For a subtask: the request of each root above it, outermost first, and the tasks beside it.
    wholes: tuple[str, ...] = ()
    siblings: tuple[Sibling, ...] = ()
    # The one of `wholes` with which the text ends that other parts' requests begin with too.
    last_shared: str = ""
    # Set if the card is a requirements document, or has a share of one.
    requirements: tuple[Requirement, ...] = ()
    # Excerpts of the repository's files that the card most likely concerns, and the best of them for a short context.
    code: str = ""
    less_code: str = ""
    # Each path that the repository tracks, and whether a model may be told of it. None if there is no repository.
    tracked: Mapping[str, bool] | None = field(default=None, repr=False, compare=False)
    # Each is set if that text is an outsider's, or derived from one's. `wholes` and `siblings` come fenced already.
    title_source: Source | None = None
    body_source: Source | None = None
    originals_source: Source | None = None
    # What an investigation of the bug has found. It comes fenced.
    investigation: str = ""

    @property
    def fenced(self) -> "Card":
        """The card for a prompt. Whatever counts or copies its words takes the card itself."""
        return replace(
            self,
            title=fenced(self.title, self.title_source),
            body=fenced(self.body, self.body_source),
            comments=tuple(comment.fenced for comment in self.comments),
            prerequisites=tuple(other.fenced for other in self.prerequisites),
            originals=tuple(fenced(text, self.originals_source) for text in self.originals),
            proposal=fenced(self.proposal, self.derived),
        )

    @property
    def derived(self) -> Source | None:
        """The source of whatever is taken or written from the card."""
        own = (self.title_source, self.body_source, self.originals_source, *(one.source for one in self.comments))
        return DERIVED if any(own) else None

    @property
    def text(self) -> str:
        """The title and the body. The title is left out if it only repeats the start of the body."""
        is_repeated = self.body.lstrip().startswith(self.title.rstrip(".…"))
        return self.body.strip() if is_repeated and self.body.strip() else f"{self.title}\n{self.body}".strip()

    @property
    def request(self) -> str:
        """The card as those who plan a part of it read it."""
        return "\n\n".join([self.text, *self.originals, *(f"{one.author}: {one.body}" for one in self.comments)])

    @property
    def all_words(self) -> str:
        """Everything that people have written on the card, including comments."""
        return "\n".join([self.text, *self.originals, *(comment.body for comment in self.comments)])
