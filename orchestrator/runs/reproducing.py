"""The two ends of an investigation's run: the copy in which its agent works, and the verdict on what that left there.

The verdict rests on Triago's own checks of clean copies, which get the agent's tests and nothing else of its work.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from orchestrator.board.board import Board, folder_name
from orchestrator.board.completion import Report
from orchestrator.board.investigations import unknown
from orchestrator.domain.investigation import BugTest, Doubt, Finding, Investigation, Suspect
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Run, RunOutcome
from orchestrator.domain.task import Task
from orchestrator.runs import confinement
from orchestrator.runs.copies import Checked, check_on
from orchestrator.runs.shell import Shell
from orchestrator.sandbox.policy import Policy
from orchestrator.secrecy.known import Known
from orchestrator.secrecy.masking import Mask
from orchestrator.store.store import Store
from orchestrator.workspaces import bug_tests, locating, submodules
from orchestrator.workspaces.outgoing import gate_for
from orchestrator.workspaces.own_repository import OwnRepository, forget_folders
from orchestrator.workspaces.preparing import check_out, fetch_as_person
from orchestrator.workspaces.sandboxed import remove_temporary, save_policy
from orchestrator.workspaces.worktree import Worktree

_MOST_SUSPECTS, _MOST_QUESTIONS, _MOST_LEFT_OUT = 10, 5, 50
_LINE_CHARACTERS = 200
_DOUBTS = {
    RunOutcome.OVER_BUDGET: Doubt.OVER_BUDGET,
    RunOutcome.TIMED_OUT: Doubt.TIMED_OUT,
    RunOutcome.STOPPED: Doubt.STOPPED,
    RunOutcome.RECLAIMED: Doubt.STOPPED,
    RunOutcome.RATE_LIMITED: Doubt.ACCOUNT,
    RunOutcome.SPAWN_FAILED: Doubt.NOT_STARTED,
}
# What test runners, compilers and linters print when the check failed before any test could show a bug.
_DID_NOT_RUN = re.compile(
    r"ERROR collecting|errors? during collection|fixture '\w+' not found|Failed to import test module"
    r"|^(E\s+)?(NameError|ModuleNotFoundError|ReferenceError): "
    r"|Test suite failed to run|Failed Suites|Cannot find module"
    r"|\[(build|setup) failed\]|could not compile|COMPILATION ERROR|Compilation failed|error (TS|CS)\d+"
    r"|error occurred (while loading|outside of examples)|^Would reformat|^Found \d+ errors?\b",
    re.MULTILINE,
)
# Lines of a test that exercise nothing: comments, imports, headings, and closing brackets.
_FRAME = re.compile(
    r"""\s*($|#|//|/?\*|@|\"\"\"|[})\];]+\s*$|(import|from|use|package|class|describe|it|test|mod|if __name__)\b"""
    r"|(async |pub )?(def|func|fn|function)\b.*[:{]\s*$|unittest\.main)"
)
_JUST_FAILS = re.compile(
    r"""\s*(assert\W*(False|false|0|\d+ *== *\d+)\W*($|["'])|(pytest\.|self\.|assert\.)?fail\(|t\.(Fail|Fatal|Error)"""
    r"|(panic|todo|unimplemented)!|raise |throw |exit [1-9]|false\s*$|self\.assertTrue\(False|expect\((true|false)\))"
)
_PLACE = re.compile(r"(?:\./)?(.+?):(\d{1,9})(?!\d)")
_TEST_NAME = re.compile(r"\b[Tt]est\w{3,}")


def project_of(store: Store) -> Project:
    if not (project := store.project.get()):
        make = Remedy("project", rest="--check COMMAND", purpose="In the repository")
        raise Conflict("An investigation runs the project's check, and this board has no project.", make)
    if not project.check:
        give = Remedy("project", rest="--check COMMAND", purpose="To set one")
        raise Conflict("An investigation runs the project's check, and the project has none.", give)
    return project


@frozen
class Bench:
    """Copies of one commit of the base, in which commands get what the investigating profile's workers get."""

    board: Board
    store: Store
    project: Project
    # The report, as if it were assigned to that profile.
    task: Task
    base: str

    @classmethod
    def of(cls, board: Board, store: Store, task_id: str, profile: str, base: str) -> "Bench":
        task = replace(store.tasks.get(task_id), assignee=profile, workspace_kind="worktree", current_run_id=None)
        return cls(board, store, project_of(store), replace(task, max_runtime_seconds=None), base)

    @property
    def copy(self) -> OwnRepository:
        """The agent's folder. It outlives a process that is killed, so that no paid work is lost."""
        folder = self.board.workspaces / f"{folder_name(self.task.id)}.investigation"
        return OwnRepository.at(locating.repository_at(self.board, self.project.repository), folder, "triago-trial")

    def make_copy(self) -> None:
        self.discard_copy()
        (tree := self.copy).make(self.base)
        if policy := self._confine(tree):
            tree.pin_common_dir()
        fetch_as_person(tree, self.base)
        check_out(tree, self.base)
        submodules.fill(tree)
        shell = Shell.of(self.board, self.store, self.board.home, tree.folder, self.project, self.task, policy)
        if (result := shell.set_up(tree)) and result.problem:
            raise WorkspaceError(f"the project's set-up {result}:\n{result.output}")

    def discard_copy(self) -> None:
        if (tree := self.copy).folder.exists():
            with suppress(WorkspaceError):
                forget_folders(tree.repository, [tree.folder])
            remove_temporary(tree.folder)

    def take(self) -> bug_tests.Taken:
        return bug_tests.take(self.copy, self.project, self.base, Mask(Known.of(self.board.home).secrets))

    def check(self, tests: Sequence[BugTest] = (), progress: Callable[[str], None] = lambda _: None) -> Checked:
        def add(trial: Worktree) -> None:
            bug_tests.write(trial, list(tests))

        given = (self.board, self.store, self.board.home, self.project, self.task, self.base)
        return check_on(*given, change=add, confine=self._confine, progress=progress)

    def _confine(self, tree: Worktree) -> Policy | None:
        is_sandboxed = confinement.is_sandboxed(self.board.home, str(self.task.assignee))
        policy = confinement.policy_for(self.board, self.store, self.task, tree.folder) if is_sandboxed else None
        save_policy(tree.state, policy)
        return policy


def claim_in(report: Report) -> bool | None:
    """Whether the agent says that its test shows the bug. None if it does not say."""
    said = str((report.metadata or {}).get("reproduced")).lower()
    return {"true": True, "yes": True, "false": False, "no": False}.get(said)


def objection(board: Board, store: Store, found: Investigation, report: Report) -> str | None:
    """What to tell an agent that is about to report a reproduction which could not be confirmed."""
    if claim_in(report) is False:
        return None
    with suppress(WorkspaceError):
        taken = Bench.of(board, store, found.task_id, found.profile, found.base_commit).take()
        if not taken.tests and (taken.left_out or claim_in(report)):
            left_out = f" It does not take {', '.join(taken.left_out[:_MOST_LEFT_OUT])}." if taken.left_out else ""
            return f"Triago finds no test that it can take.{left_out} Put the test in a new test file."
    return None


def verdict(bench: Bench, run: Run) -> dict[str, Any]:
    """The facts to record of an investigation whose run is over. The check has passed on its base."""
    report = Report.of(run)
    try:
        taken = bench.take()
    except WorkspaceError as error:
        return unknown(Doubt.UNCHECKED, f"Its agent's folder cannot be read: {error}.", tried=report.handoff or "")
    facts = {
        "tried": report.handoff or "",
        "tests": tuple(taken.tests),
        "left_out": tuple(taken.left_out[:_MOST_LEFT_OUT]),
        "suspects": tuple(dict.fromkeys(_suspects(bench, _listed(report, "suspects")[:_MOST_SUSPECTS]))),
        "questions": tuple(_listed(report, "questions")[:_MOST_QUESTIONS]),
    }
    if run.outcome != RunOutcome.COMPLETED:
        # A test that was left half-written fails too.
        doubt = next((doubt for outcome, doubt in _DOUBTS.items() if outcome == run.outcome), Doubt.NO_REPORT)
        why = (run.error or run.summary or str(run.outcome)).partition("\n")[0].rstrip(".")
        return facts | unknown(doubt, f"The run ended with no result: {why}.")
    return facts | _judged(bench, taken.tests, claim_in(report))


def _judged(bench: Bench, tests: list[BugTest], claim: bool | None) -> dict[str, Any]:
    if claim is False:
        return {"outcome": Finding.NOT_REPRODUCED, "reason": "Its agent found no failure that is due to this bug."}
    if not tests:
        if claim:
            return unknown(Doubt.UNCONFIRMED, "Its agent says that it reproduced the bug, but left no test to take.")
        return {"outcome": Finding.NOT_REPRODUCED, "reason": "Its agent wrote no test."}
    first = bench.check(tests)
    output = first.last.output if first.last else ""
    if first.passed is None:
        return unknown(Doubt.UNCHECKED, f"With the test, {first.reason}.", output=output)
    if first.passed and claim:
        reason = "Its agent says that the test fails, but the check passes with it. The check may not run that file."
        return unknown(Doubt.UNCONFIRMED, reason, output=output)
    if first.passed:
        return {"outcome": Finding.NOT_REPRODUCED, "reason": "The check passes with the test.", "output": output}
    if fault := fault_of(tests, output):
        return unknown(Doubt.BAD_TEST, f"The check fails with the test, but {fault}.", output=output)
    # In turns, so that neither chance nor a service that went down since can pass for the bug.
    for given, side in (((), "without"), (tests, "with")):
        if (again := bench.check(given)).passed is None:
            return unknown(Doubt.UNCHECKED, f"On its second run {side} the test, {again.reason}.", output=output)
        if again.passed == bool(given):
            return unknown(Doubt.FLAKY, f"The check both passed and failed {side} the test.", output=output)
    reason = "The check passed twice without the test, and failed twice with it."
    names = [name for one in tests for name in (PurePosixPath(one.path).stem, *_TEST_NAME.findall(one.added))]
    if not any(name in output for name in names):
        reason += " Its output does not name the test."
    return {"outcome": Finding.REPRODUCED, "reason": reason, "output": output}


def fault_of(tests: Sequence[BugTest], output: str) -> str | None:
    """Why a failure with these tests says nothing about the code, if that can be seen."""
    if found := _DID_NOT_RUN.search(output):
        return f"it seems that the test could not run ({found[0].strip(': ')})"
    for test in tests:
        # The error's last frame is the test's own file. A bug in a parser raises the same error from elsewhere.
        frame = rf'{re.escape(PurePosixPath(test.path).name)}"?(, line |:)\d+\n(.*\n){{0,3}}(Syntax|Indentation)Error'
        if re.search(frame, output) or re.search(rf"{re.escape(test.path)}: (line )?\d+: [Ss]yntax error", output):
            return f"{test.path} has a syntax error"
    lines = [line for test in tests for line in test.added.splitlines() if not _FRAME.match(line) and line != "..."]
    return "the test fails whatever the code does" if lines and all(map(_JUST_FAILS.match, lines)) else None


def _listed(report: Report, name: str) -> list[str]:
    value = (report.metadata or {}).get(name) or []
    items = value if isinstance(value, list) else [value]
    return [" ".join(item.split()) for item in items if isinstance(item, str) and item.strip()]


def _suspects(bench: Bench, places: list[str]) -> Iterator[Suspect]:
    """Those of the places that the base has, each with its line as it is there."""
    git, gate = bench.copy.repository.git, gate_for(bench.board, bench.store)
    for place in filter(None, (_PLACE.match(one.removeprefix(f"{bench.copy.folder}/")) for one in places)):
        content = git.content(f"{bench.base}:{place[1]}") if "\0" not in place[1] else None
        lines = (content or b"").decode(errors="replace").replace("\0", "").removesuffix("\n").split("\n")
        if content and 0 < (number := int(place[2])) <= len(lines):
            yield Suspect(place[1], number, gate.mask(lines[number - 1].strip())[:_LINE_CHARACTERS])
