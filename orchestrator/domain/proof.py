"""What a whole result did to its repository's tests, and what the check gives with and without its change."""

import json
from dataclasses import asdict
from enum import StrEnum
from typing import Any

from orchestrator.domain.records import frozen

# The most runs of the check that one proof may take: one for each answer, and one on the base alone.
PROOF_RUNS = 3
_MOST_NAMED = 5


class Answer(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


@frozen
class Finding:
    answer: Answer
    # Why it is unknown, or why no run was needed.
    reason: str = ""
    # What the check printed, if it failed.
    output: str = ""

    def __str__(self) -> str:
        return f"{self.answer} ({self.reason})" if self.reason else self.answer


ADDS_NONE = Finding(Answer.NO, "it adds none")


@frozen
class Proof:
    """A test is named as `path`, or as `path::name` if only a part of its file is meant."""

    base_tests_pass: Finding
    new_tests_fail_without_change: Finding
    removed: list[str]
    skipped: list[str]
    changed: list[str]
    # All of the above, as people and judges read it. It is always written from them.
    line: str = ""

    def __post_init__(self) -> None:
        named = {"Removed": self.removed, "Skipped": self.skipped, "Changed": self.changed}
        sentences = [f"{what}: {_some(names)}." for what, names in named.items() if names]
        sentences.append(f"The base's tests pass: {self.base_tests_pass}.")
        new = self.new_tests_fail_without_change
        sentences.append("It adds no tests." if new == ADDS_NONE else f"The new tests fail without the change: {new}.")
        object.__setattr__(self, "line", " ".join(sentences))

    @property
    def loses_a_base_test(self) -> bool:
        """Whether one of the base's tests no longer runs, or fails. Only this stops an automatic merge."""
        return bool(self.removed or self.skipped) or self.base_tests_pass.answer == Answer.NO

    def stored(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if name != "line"})

    @classmethod
    def of(cls, stored: str) -> "Proof":
        facts: dict[str, Any] = json.loads(stored)
        for name in ("base_tests_pass", "new_tests_fail_without_change"):
            facts[name] = Finding(**facts[name] | {"answer": Answer(facts[name]["answer"])})
        return cls(**facts)


@frozen(slots=True)
class ProofRecord:
    """The proof of one version of a task's work: the changes from the commit `start` to the commit `tip`."""

    task_id: str
    tip: str
    start: str
    # None if the work touches no test.
    content: str | None
    # The project's check when the proof was made. None if that was not recorded.
    check_command: str | None = None

    @property
    def proof(self) -> Proof | None:
        return Proof.of(self.content) if self.content else None


@frozen(slots=True)
class TreeCheck:
    """What the project's set-up and check gave for one git tree, in a copy. Any task with those files may use it."""

    task_id: str
    tree: str
    setup_command: str
    check_command: str
    # An Answer: whether it passed.
    passed: str
    reason: str
    output: str


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
