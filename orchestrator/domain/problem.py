"""What is wrong, kept apart from what helps. A sentence never holds a command: each front door renders the remedies."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Problem:
    # A stable name for programs and tests, such as "unknown_task".
    code: str
    sentence: str
    remedies: tuple[Remedy, ...] = ()

    def __str__(self) -> str:
        """The problem as a terminal shows it."""
        steps = [f"{one.purpose}: {one}" if one.purpose else str(one) for one in self.remedies]
        return ". ".join([self.sentence.rstrip("."), *steps]) if steps else self.sentence


class TriagoError(Exception):
    """An expected failure. Its text is the problem as a terminal shows it."""

    def __init__(self, sentence: str, *remedies: Remedy, code: str = "") -> None:
        by_class = re.sub(r"(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()
        self.problem = Problem(code or by_class, sentence, remedies)
        super().__init__(str(self.problem))


class UsageError(TriagoError):
    """The command was called wrongly."""


class InvalidInput(TriagoError):
    pass


class UnknownTask(TriagoError):
    def __init__(self, task_id: str) -> None:
        super().__init__(f"unknown task id {task_id}")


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
