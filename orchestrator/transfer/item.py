"""The values that an import passes around: the items read from a file, the options, and the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Status

MAX_ROWS = 100_000
_INLINE_CHARACTERS = 120
WAITS_FOR, BLOCKS, PART_OF = "waits for", "blocks", "is part of"


class Reference(NamedTuple):
    relation: str
    name: str


@dataclass(frozen=True, slots=True)
class Comment:
    author: str
    text: str
    created_at: int | None = None
    # A note is shown on the card, but not to a model or a worker.
    is_note: bool = False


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
    # Whether the tracker gave a priority, even one that comes to 0.
    has_priority: bool = False
    assignee: str | None = None
    tenant: str | None = None
    created_at: int | None = None
    closed_at: int | None = None
    tags: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    parent: str | None = None
    # Dependencies read from the item's text, and the items before it in the file's order. Unlike `needs`, these give
    # way if they would form a cycle.
    mentions: list[Reference] = field(default_factory=list)
    follows: list[str] = field(default_factory=list)
    # Further parts of the body, such as acceptance criteria, as (heading, text).
    sections: list[tuple[str, str]] = field(default_factory=list)
    # The tracker's bookkeeping, as (name, text). It becomes a note, so that a model does not take it for requirements.
    details: list[tuple[str, str]] = field(default_factory=list)
    former_identities: list[list[str]] = field(default_factory=list)
    source_comments: list[Comment] = field(default_factory=list)
    # Its parent does not wait for it.
    is_optional: bool = False
    # True for a row of Triago's own CSV. Its text and tags are not interpreted.
    verbatim: bool = False

    @property
    def closed(self) -> bool:
        return self.status != Status.TRIAGE

    @property
    def has_id(self) -> bool:
        return bool(self.keys) and not self.keys[0].startswith("line ")

    @property
    def label(self) -> str:
        return self.keys[0] if self.has_id else f"'{self.title}'"

    @property
    def place(self) -> str:
        """`where`, to start a sentence."""
        return self.where[:1].upper() + self.where[1:]

    def body(self) -> str:
        return "\n\n".join(filter(None, [self.description, *(f"## {name}\n\n{text}" for name, text in self.sections)]))

    def comments(self) -> list[Comment]:
        return [*self.source_comments, *([Comment("import", self._details(), is_note=True)] if self.details else [])]

    def _details(self) -> str:
        sections, lines = [], []
        for name, text in self.details:
            if "\n" in text or len(text) > _INLINE_CHARACTERS:
                sections.append(f"## {name}\n\n{text}")
            else:
                lines.append(f"- {name}: {text}")
        return "\n\n".join(filter(None, ["Imported fields", "\n".join(lines), *sections]))


@dataclass(frozen=True)
class Options:
    plan: bool = False
    dry_run: bool = False
    include_closed: bool = False
    with_checks: bool = False
    tenant: str | None = None
    # As `create` takes it. Empty for the board's default.
    workspace: str = ""
    # Pairs such as "title=Résumé".
    mapping: tuple[str, ...] = ()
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
