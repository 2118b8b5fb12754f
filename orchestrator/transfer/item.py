"""The values that an import passes around: the items read from a file, the options, and the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.domain import Status
from orchestrator.errors import InvalidInput

MAX_ROWS = 100_000
_INLINE_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class Comment:
    author: str
    text: str
    created_at: int | None = None


@dataclass(slots=True)
class Item:
    """One entry of a backlog. `needs`, `blocks` and `parent` name other items as the file does."""

    where: str
    title: str
    description: str = ""
    # The names by which other items refer to this one, its id first. They are unique only within `scope`.
    keys: list[str] = field(default_factory=list)
    scope: str = ""
    # An id that no other project's file would use.
    unique_key: str | None = None
    status: Status = Status.TRIAGE
    priority: int = 0
    assignee: str | None = None
    tenant: str | None = None
    created_at: int | None = None
    closed_at: int | None = None
    tags: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    parent: str | None = None
    # Fields that a card has no column for, as (name, text).
    details: list[tuple[str, str]] = field(default_factory=list)
    source_comments: list[Comment] = field(default_factory=list)
    # True for a row of Triago's own CSV. Its body must stay unchanged, so its details go into a comment.
    verbatim: bool = False

    @property
    def closed(self) -> bool:
        return self.status != Status.TRIAGE

    @property
    def label(self) -> str:
        return self.keys[0] if self.keys and not self.keys[0].startswith("line ") else f"'{self.title}'"

    def body(self) -> str:
        return self.description if self.verbatim else "\n\n".join(filter(None, [self.description, self._details()]))

    def comments(self) -> list[Comment]:
        return (
            [*self.source_comments, Comment("import", self._details())]
            if self.verbatim and self.details
            else self.source_comments
        )

    def _details(self) -> str:
        sections, lines = [], []
        for name, text in self.details:
            if "\n" in text or len(text) > _INLINE_CHARACTERS:
                sections.append(f"## {name}\n\n{text}")
            else:
                lines.append(f"- {name}: {text}")
        return "\n\n".join([*sections, "## Imported fields\n\n" + "\n".join(lines)] if lines else sections)


@dataclass(frozen=True)
class Options:
    plan: bool = False
    dry_run: bool = False
    include_closed: bool = False
    with_checks: bool = False
    tenant: str | None = None
    # As `create` takes it. Empty for the board's default.
    workspace: str = ""
    author: str = "user"


@dataclass(frozen=True, slots=True)
class Added:
    id: str
    title: str
    status: str


@dataclass
class Report:
    format: str = ""
    tasks: list[Added] = field(default_factory=list)
    held: int = 0
    links: int = 0
    already_there: int = 0
    closed_left_out: int = 0
    checks_restored: int = 0
    checks_left_out: int = 0
    notes: list[str] = field(default_factory=list)


def check_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InvalidInput(f"The file has more than the limit of {MAX_ROWS:,} rows in an import. Split it.")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any InvalidInput from the block with a position in the file, such as "Line 3"."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{where[:1].upper()}{where[1:]}: {error}") from None
