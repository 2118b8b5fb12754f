"""What is wrong, kept apart from what helps. A sentence never holds a command: each front door renders the remedies.

A problem is written in pieces, so that it knows which of its words stand for cards:

    Conflict("Cannot merge ", task, ": it is not done.", Remedy("show", (task.id,), purpose="To see why"))
"""

import re
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, Protocol, TypeAlias

from orchestrator.domain.records import frozen


class _Card(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...


# Text is kept as it is. A problem or an error brings its sentence and its remedies.
Piece: TypeAlias = "str | _Card | Remedy | Problem | BaseException"


@frozen
class Remedy:
    """One step that helps, such as `triago unblock ID`. The command line shows a command, and the page a button."""

    # One of Triago's verbs. If it is empty, `rest` is plain advice.
    verb: str
    # The cards that the verb acts on.
    subjects: tuple[str, ...] = ()
    rest: str = ""
    # What the step achieves, such as "To go on".
    purpose: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.verb and "triago", self.verb, *self.subjects, self.rest]))

    @property
    def advice(self) -> str:
        """The step as it follows a sentence in a terminal."""
        purpose = self.purpose or (self.verb and "Run")
        return f"{purpose}: {self}" if purpose else self.rest


@frozen
class Problem:
    # A stable name for programs and tests, such as "unknown_task".
    code: str
    sentence: str
    remedies: tuple[Remedy, ...] = ()
    # The sentence as a page words it, with titles for cards' ids. Empty if that is the same.
    for_page: str = field(default="", compare=False)

    @staticmethod
    def of(code: str, *pieces: Piece) -> "Problem":
        parts = [_as_problem(piece) for piece in pieces]
        remedies = tuple(dict.fromkeys(remedy for part in parts for remedy in part.remedies))
        return Problem(code, "".join(p.sentence for p in parts), remedies, "".join(p.plain for p in parts))

    @staticmethod
    def stored(row: Sequence[Any]) -> "Problem":
        """Reads what `astuple` made of a problem, after it has been through JSON."""
        code, sentence, remedies, for_page = row
        steps = tuple(Remedy(verb, tuple(subjects), *rest) for verb, subjects, *rest in remedies)
        return Problem(code, sentence, steps, for_page)

    @property
    def plain(self) -> str:
        return self.for_page or self.sentence

    def general(self) -> "Problem":
        """Without the remedies that name a card, for a line that speaks for many."""
        return replace(self, remedies=tuple(one for one in self.remedies if not one.subjects))

    def ended(self) -> "Problem":
        """With a full stop, unless it has one or ends in a program's output."""
        is_ended = self.sentence.endswith((".", "?", "!")) or "\n" in self.sentence
        return self if is_ended else Problem.of(self.code, self, ".")

    def __str__(self) -> str:
        """The problem as a terminal shows it."""
        steps = [remedy.advice for remedy in self.remedies]
        if "\n" in self.sentence or not steps:
            return "\n".join([self.sentence, *steps])
        return f"{self.ended().sentence} {'. '.join(steps)}"


def titled(card: _Card) -> Problem:
    """A piece that names a card by its title and its id. A card by itself is a piece that names only its id."""
    return Problem("", f"{card.title} ({card.id})", for_page=f"“{card.title}”")


def problem_of(error: BaseException) -> Problem:
    return error.problem if isinstance(error, TriagoError) else Problem(_code_of(error), str(error))


def _as_problem(piece: Piece) -> Problem:
    match piece:
        case Problem():
            return piece
        case str():
            return Problem("", piece)
        case Remedy():
            return Problem("", "", (piece,))
        case BaseException():
            return problem_of(piece)
    return Problem("", piece.id, for_page=f"“{piece.title}”")


def _code_of(error: BaseException) -> str:
    return re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z])", "_", type(error).__name__).lower().lstrip("_")


class TriagoError(Exception):
    """An expected failure. Its text is the problem as a terminal shows it, and its code is by default its class."""

    def __init__(self, *pieces: Piece, code: str = "") -> None:
        self.problem = Problem.of(code or _code_of(self), *pieces)
        super().__init__(str(self.problem))

    def reword(self, *pieces: Piece) -> None:
        """Gives the error another sentence as it passes. One of the pieces is usually the error itself."""
        self.problem = Problem.of(self.problem.code, *pieces)
        self.args = (str(self.problem),)


class UsageError(TriagoError):
    """The command was called wrongly."""


class InvalidInput(TriagoError):
    pass


class UnknownTask(TriagoError):
    def __init__(self, task_id: str) -> None:
        super().__init__(Problem("", f"unknown task id {task_id}", for_page="This board has no such card."))


class Conflict(TriagoError):
    """The board's present state forbids the change."""


class WorkspaceError(TriagoError):
    """Something is wrong with a task's folder or branch. The text is a clause, which callers put in a sentence."""


class StoreError(TriagoError):
    pass


class ConfigError(TriagoError):
    pass


class ModelError(TriagoError):
    """No usable reply came from the model."""
