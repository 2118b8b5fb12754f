"""An investigation of a bug report: one agent's try at a failing test, and what Triago's own checks made of it."""

import re
from enum import StrEnum
from textwrap import indent

from orchestrator.domain.problem import Remedy
from orchestrator.domain.records import frozen

# pytest's section of warnings, and the paragraphs in which compilers and other runners give one.
_WARNINGS = (
    r"(?mi)^=+ warnings summary .*\n(?:(?!=+ ).*\n)*"
    r"|^(?:warning|npm warn|\(node:\d+\)|\S+:\d+: \w*Warning)\b.*\n(?:[ \d].*\n)*\n?"
)


class Finding(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not_reproduced"
    UNKNOWN = "unknown"


class Doubt(StrEnum):
    """Why a finding is unknown."""

    RED_BASE = "red_base"
    NOT_STARTED = "not_started"
    STOPPED = "stopped"
    # The agent's account met a usage limit, or has no credit or login.
    ACCOUNT = "account"
    OVER_BUDGET = "over_budget"
    TIMED_OUT = "timed_out"
    NO_REPORT = "no_report"
    # The agent says that it reproduced the bug, and the check shows no failure.
    UNCONFIRMED = "unconfirmed"
    # The test does not load, or fails whatever the code does.
    BAD_TEST = "bad_test"
    FLAKY = "flaky"
    # A check hung, or could not be run.
    UNCHECKED = "unchecked"
    # A person said that the test is wrong.
    DROPPED = "dropped"


# These say nothing of the card, so `--all` takes it again.
PASSING_DOUBTS = (Doubt.RED_BASE, Doubt.NOT_STARTED, Doubt.STOPPED, Doubt.ACCOUNT)


@frozen
class BugTest:
    """A test file as the agent left it."""

    path: str
    content: str
    # The file on the base. None if it is new.
    before: str | None = None
    is_executable: bool = False

    @property
    def additions(self) -> list[str] | None:
        """Each run of lines that the agent added. None if it also changed or removed a line."""
        from difflib import SequenceMatcher

        old, new = (self.before or "").splitlines(), self.content.splitlines()
        if new[: len(old)] == old:
            return ["\n".join(new[len(old) :])]
        steps = [step for step in SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if step[0] != "equal"]
        if any(kind != "insert" for kind, *_ in steps):
            return None
        return ["\n".join(new[start:end]) for *_, start, end in steps]

    @property
    def added(self) -> str:
        return "\n...\n".join(lines.strip("\n") for lines in self.additions or [self.content])


@frozen
class Suspect:
    """A line of the base that the agent blames."""

    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}"


@frozen
class Investigation:
    id: int
    # The bug report.
    task_id: str
    # A digest of the report's words when the agent was given them.
    basis: str
    base_commit: str
    profile: str
    author: str
    created_at: int
    # Whether the agent was given an outsider's text.
    is_derived: bool = False
    # The card that holds the agent's run, with its log and its cost. None if no agent was started.
    by_task: str | None = None
    # A Finding. None until it has ended.
    outcome: str | None = None
    # A Doubt, if the outcome is unknown.
    doubt: str | None = None
    reason: str = ""
    # What the agent tried, in its own words.
    tried: str = ""
    # The end of what Triago's own check printed.
    output: str = ""
    # The commit with which the tests came onto the fixer's branch.
    given_commit: str | None = None
    tests: tuple[BugTest, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    questions: tuple[str, ...] = ()
    # The other files that the agent changed, which Triago did not take.
    left_out: tuple[str, ...] = ()

    @property
    def is_conclusive(self) -> bool:
        return self.outcome in (Finding.REPRODUCED, Finding.NOT_REPRODUCED)

    @property
    def label(self) -> str:
        return (self.outcome or "unfinished").replace("_", " ")

    @property
    def paths(self) -> list[str]:
        return [test.path for test in self.tests]


def how_to_drop(task_id: str) -> Remedy:
    return Remedy("triage --drop-test", (task_id,), purpose="If the test is wrong, a person can drop it")


def _failure_in(output: str, most: int) -> str:
    """The end of a check's output. Runners print their warnings after the failure, which those would push out."""
    return (output if len(output) <= most else re.sub(_WARNINGS, "", f"{output}\n").rstrip())[-most:]


def described(found: Investigation, most: int | None = None) -> str:
    """`most` is the number of characters that each long part may have."""
    cut = "[the rest is left out]"

    def start(text: str) -> str:
        return text if most is None or len(text) <= most else f"{text[:most]}\n{cut}"

    parts = {
        **{f"Test {one.path}{'' if one.before is None else ', added lines'}": start(one.added) for one in found.tests},
        "The check's output": found.output if most is None else _failure_in(found.output, most),
        "Suspect lines, by its agent's word": "\n".join(map(str, found.suspects)),
        "What its agent tried": start(found.tried),
        "Questions for the reporter": "\n".join(f"- {question}" for question in found.questions),
        "Its agent's other changes, which were not taken": start(", ".join(found.left_out)),
    }
    head = f"{found.label.capitalize()}, on commit {found.base_commit[:12]}. {found.reason}".strip()
    return "\n".join([head, *(f"{name}:\n{indent(text, '    ')}" for name, text in parts.items() if text)])
