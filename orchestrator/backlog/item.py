"""What an import reads from a file: items and the links that their texts state. Also its options and its report."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Author, Role, Status
from specifier.markdown import without_code

MAX_ROWS = 100_000
DETAILS_HEADING = "Imported fields"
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
    # None if the file does not show it. The comment is then trusted as far as the file's other unsigned text.
    role: Role | None = None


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
    # Its author's name, and their role if the file shows it.
    author: str = ""
    role: Role | None = None
    # Whether it comes from a tracker, in which anyone may have written, and not from a file of the person's own.
    is_from_tracker: bool = False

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

    def role_given(self, shown: Role | None) -> Role:
        return shown or (Role.OUTSIDER if self.is_from_tracker else Role.PERSON)

    def written_by(self, importer: str) -> Author:
        role = self.role_given(self.role)
        return Author(self.author or ("" if role.is_marked else importer), role)

    def body(self) -> str:
        return "\n\n".join(filter(None, [self.description, *(f"## {name}\n\n{text}" for name, text in self.sections)]))

    def comments(self) -> list[Comment]:
        return [*self.source_comments, *filter(None, [self.details_note()])]

    def details_note(self) -> Comment | None:
        return Comment("import", self._details(), is_note=True, role=self.role) if self.details else None

    def _details(self) -> str:
        sections, lines = [], []
        for name, text in self.details:
            if "\n" in text or len(text) > _INLINE_CHARACTERS:
                sections.append(f"## {name}\n\n{text}")
            else:
                lines.append(f"- {name}: {text}")
        return "\n\n".join(filter(None, [DETAILS_HEADING, "\n".join(lines), *sections]))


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
    # The sheets of a workbook that hold cards. By default, their columns tell.
    sheets: tuple[str, ...] = ()
    author: str = "user"
    # Whether the person vouches for all of a tracker's text.
    trusted: bool = False
    # An agent may have written the file that it imports, so no text in it counts as a person's.
    by_agent: bool = False
    # Whether the plan of each new card waits for approval, whoever asks for it.
    preview: bool = False


@dataclass(frozen=True, slots=True)
class Added:
    id: str
    title: str
    status: str


@dataclass(frozen=True, slots=True)
class Updated:
    id: str
    # Each is the rest of a sentence that begins with the card.
    changes: list[str]
    # Why its runs were told to stop, if they were.
    stop_reason: str


@dataclass
class Report:
    format: str = ""
    tasks: list[Added] = field(default_factory=list)
    updated: list[Updated] = field(default_factory=list)
    held: int = 0
    from_outsiders: int = 0
    links: int = 0
    already_there: int = 0
    closed_left_out: int = 0
    checks_restored: int = 0
    checks_left_out: int = 0
    notes: list[str] = field(default_factory=list)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def keep_text(items: list[Item], texts: list[tuple[int, str]], as_notes: bool) -> bool:
    """Add text that is in no card as a comment on the next open card, or on the last one. Returns whether any was.

    Each text comes with the number of cards above it. Closed cards are passed over, because an import usually leaves
    them out and the text would be lost.
    """
    kept: dict[int, list[str]] = {}
    last = max((index for index, item in enumerate(items) if not item.closed), default=len(items) - 1)
    index = 0
    for cards_above, text in texts if items else ():
        while index < last and (index < cards_above or items[index].closed):
            index += 1
        kept.setdefault(index, []).append(text)
    for index, lines in kept.items():
        if (text := "\n".join(lines)).strip():
            items[index].source_comments.append(Comment("import", text, is_note=as_notes))
    return bool(kept)


def check_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InvalidInput(f"The file has more than the limit of {MAX_ROWS:,} rows in an import. Split it.")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any InvalidInput from the block with a position in the file, such as "Line 3"."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{where[:1].upper()}{where[1:]}: ", error) from None


DUPLICATES = "duplicates"
_ID = (
    r"https?://[^\s,)]{1,200}/(?:issues|pull)/\d+|(?:[\w.-]{1,100}/[\w.-]{1,100})?#\d+|t_[0-9a-f]{8,}"
    r"|[a-z]\w{0,20}-\w+(?:\.\d+)*"
)
_STATEMENT = re.compile(
    r"\b(?:(?P<blocks>blocks|blocking)|(?P<duplicates>duplicates|dup(?:e|licate)? of)"
    r"|blocked[ -](?:by|on)|depends[ -]on|dependent on|wait(?:s|ing) (?:for|on))"
    rf"[\s*_:-]{{1,12}}(?:\[[ x]\] )?(?:issues? )?(?P<ids>(?:{_ID})(?:(?:[\s,&*-]|and\b){{1,12}}(?:{_ID}))*)",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:\b(?:not|no longer|never|was|were|previously|if|nothing)|n['\u2019]t)\b(?: \w+)? $", re.I)
_ENDS_AS_QUESTION = re.compile(r"[^.!?,;(\n]{0,40}\?")
_STRUCK = re.compile(r"~~[^~]*~~")
_ISSUE_URL = re.compile(r"(https?://\S+)/([^/]+/[^/]+)/(?:issues|pull)/\d+")
_JIRA_KEY = re.compile(r"[A-Z][A-Z0-9]+-\d+")


def mentions(item: Item) -> Iterator[Reference]:
    """The dependencies that an item states."""
    for relation, written in statements(f"{item.title}.\n{item.body()}"):
        if relation != DUPLICATES and (name := _name(item, written)):
            yield Reference(relation, name)


def statements(text: str) -> Iterator[Reference]:
    """Each relation that the text states, with its other end as written. Code, questions and denials do not count."""
    if not _STATEMENT.search(text):
        return
    text = without_struck(without_code(text) if "`" in text else text)
    for statement in _STATEMENT.finditer(text):
        if not (is_denied(statement) or _ENDS_AS_QUESTION.match(text, statement.end())):
            relation = BLOCKS if statement["blocks"] else DUPLICATES if statement["duplicates"] else WAITS_FOR
            yield from (Reference(relation, written) for written in re.findall(_ID, statement["ids"], re.IGNORECASE))


def ids_in(text: str) -> Iterator[str]:
    """Whatever looks like a card's or an issue's id, in any language."""
    found = (match[0] for match in re.finditer(_ID, text, re.IGNORECASE))
    return (one for one in found if "#" in one or "://" in one or one.startswith("t_") or _JIRA_KEY.fullmatch(one))


def without_struck(text: str) -> str:
    return _STRUCK.sub(" ", text)


def is_denied(statement: re.Match[str]) -> bool:
    """Whether words such as "no longer" come just before it."""
    return bool(_DENIAL.search(statement.string[max(0, statement.start() - 40) : statement.start()]))


def _name(item: Item, written: str) -> str | None:
    """None for a hyphenated word that does not look like the item's own id."""
    repository, is_number, number = written.partition("#")
    if is_number and (url := _ISSUE_URL.fullmatch(item.unique_key or "")):
        return f"{url[1]}/{repository or url[2]}/issues/{number}"
    if is_number or "://" in written or (_JIRA_KEY.fullmatch(written) and _JIRA_KEY.fullmatch(item.label)):
        return written
    return written if item.label.casefold().startswith(written.partition("-")[0].casefold() + "-") else None
