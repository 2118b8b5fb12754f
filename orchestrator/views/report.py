"""The report that `triago status` prints, and a task's diff as the other front doors give it."""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

from orchestrator.board.automation import halt, paused_profiles
from orchestrator.board.board import Board
from orchestrator.board.bounds import AgentSpending, usage_of_plan
from orchestrator.board.situation import Situation, no_dispatcher
from orchestrator.board.waits import first_wait
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.home import Home
from orchestrator.landing.diff import diff_of
from orchestrator.landing.finished import unmerged_work
from orchestrator.planning.documents import gap_count, gap_notes, gaps_of
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.activity import cost_report
from orchestrator.views.columns import inbox
from orchestrator.views.diagnostics import diagnose_with_titles

_DEFAULT_SECONDS = 24 * 3600
_MOST_FINISHED = 1000
_PATCH_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Line:
    board: str
    task_id: str
    title: str
    detail: str
    since: int
    command: str
    # For a finished root: how many of its document's requirements have no task.
    gaps: int = 0


@dataclass
class Report:
    since: int
    needs_you: list[Line] = field(default_factory=list)
    ready_to_merge: list[Line] = field(default_factory=list)
    running: list[Line] = field(default_factory=list)
    # Whole plans and lone tasks. A subtask is not listed.
    finished: list[Line] = field(default_factory=list)
    # How many tasks are in triage, waiting or ready.
    waiting: int = 0
    # How many open tasks are on hold.
    held: int = 0
    # What the calls to models cost, as in `triago cost`.
    cost: dict[str, Any] = field(default_factory=dict)
    # Why nothing runs, and what the report had to leave out.
    notices: list[str] = field(default_factory=list)


def report_on(home: Home, boards: Sequence[Board], since: int | None) -> Report:
    since = int(time.time()) - _DEFAULT_SECONDS if since is None else since
    report, readable, is_queued = Report(since), [], False
    for board in filter(Board.exists, boards):
        try:
            with board.read() as store:
                _Section(board, store, report).fill()
                is_queued |= store.hidden.any_in_sight([Status.READY, Status.RUNNING])
            readable.append(board)
        except TriagoError as error:
            if len(boards) == 1:
                raise
            report.notices.append(f"board {board.slug} is left out: {error}")
    for lines in (report.needs_you, report.ready_to_merge, report.finished):
        lines.sort(key=lambda line: -line.since)
    report.cost = {name: value for name, value in cost_report(readable, since).items() if not name.startswith("by_")}
    agents = report.cost["agents"]
    report.cost["agents"] = {name: value for name, value in agents.items() if not name.startswith("by_")}
    report.notices[:0] = [str(pause.problem) for pause in paused_profiles(home, time.time()).values()]
    if halted := halt(home) or (no_dispatcher(home) if is_queued else None):
        report.notices.insert(0, str(halted))
    return report


def diff_json(
    board: Board, task_id: str, *, stat: bool = False, most: int | None = _PATCH_CHARACTERS
) -> dict[str, Any]:
    """A patch of over `most` characters is cut, and marked as `truncated`."""
    with board.read() as store:
        task = store.tasks.get(task_id)
        diff = asdict(diff_of(board, store, task, with_patch=not stat))
        diff["notes"][:0] = map(str, gap_notes(store, task))
    for branch in diff["branches"]:
        patch = branch["patch"].encode(errors="surrogateescape").decode(errors="replace")
        branch |= {"patch": patch[:most], "truncated": most is not None and len(patch) > most}
    return {"task_id": task.id} | diff


@dataclass(frozen=True)
class _Section:
    """Adds one board's lines to a report."""

    board: Board
    store: Store
    report: Report

    def fill(self) -> None:
        store, report = self.store, self.report
        needs: dict[str, Line] = {}
        for line in self._needs():
            needs.setdefault(line.task_id, line)
        unmerged = unmerged_work(self.board, store)
        for task, fault in unmerged.behind.items():
            line = self._line(task, f"its branch {fault.sentence}", task.completed_at or 0, "edit")
            needs[task.id] = replace(line, command=f"{line.command} --status ready")
        for task in (task for task in unmerged.tasks if task.id in unmerged.faults):
            line = self._line(
                task, unmerged.faults[task.id].splitlines()[0].rstrip("."), task.completed_at or 0, "merge"
            )
            needs[task.id] = replace(line, command=f"{line.command} --resolve")
        report.needs_you += needs.values()
        report.notices += sorted(unmerged.gaps - set(report.notices))
        for task in (task for task in unmerged.tasks if task.id not in unmerged.faults):
            known, pull = store.workspaces.of(task.id), store.landings.pull_request(task.id)
            detail = f"Its pull request is {pull}" if pull else str(known.branch)
            report.ready_to_merge.append(
                self._finished(task, detail, "merge" if known.separate_base_branch else "diff")
            )
        report.held += store.columns.count_held()
        for task in store.queue.running():
            run, root = store.runs.find(task.current_run_id), store.parts.root(task.id)
            detail = (task.assignee or "claimed by hand") + (f", for {root.title}" if root else "")
            report.running.append(self._line(task, detail, run.started_at if run else store.now(), "log"))
        done = store.columns.finished_since(report.since, _MOST_FINISHED + 1)
        for task in done[:_MOST_FINISHED]:
            summary = (store.runs.latest_summary(task.id) or task.result or "").strip().partition("\n")[0]
            spent = AgentSpending.of(usage_of_plan(store, task.id))
            detail = "; ".join(filter(None, [str(spent) if spent.runs > spent.unknown_runs else "", summary]))
            report.finished.append(self._finished(task, detail, "show"))
        if len(done) > _MOST_FINISHED:
            report.notices.append(f"only the last {_MOST_FINISHED:,} finished tasks of {self.board.slug} are listed")
        report.waiting += sum(
            store.columns.count(one, TaskFilter()) for one in (Status.TRIAGE, Status.TODO, Status.READY)
        )

    def _finished(self, task: Task, detail: str, verb: str) -> Line:
        if gaps := gaps_of(self.store, task):
            detail = "; ".join(filter(None, [gap_count(gaps), detail]))
        return replace(self._line(task, detail, task.completed_at or 0, verb), gaps=len(gaps))

    def _needs(self) -> Iterator[Line]:
        """The dashboard's inbox, and trouble from `diagnostics`."""
        store, situation = self.store, Situation(self.board, self.store)
        for item in inbox(situation):
            steps = (one for one in item.need.problem.remedies if one.subjects == (item.id,))
            command = next((f"{self._command(one.verb, item.id)} {one.rest}".strip() for one in steps), None)
            command = command or self._command("show", item.id)
            yield Line(self.board.slug, item.id, item.title, item.need.text, item.need.since, command)
        for found, title in diagnose_with_titles(store):
            # A stuck subtask is in the inbox itself.
            if found.severity != "warning" and found.code != "subtask_gave_up":
                since = store.events.last_at(found.task_id)
                command = self._command("diagnostics --task", found.task_id)
                yield Line(self.board.slug, found.task_id, title, found.sentence, since, command)
        heads = (task for name in store.queue.ready_assignees() for task in islice(store.queue.ready(name), 1))
        limits = {str(wait.problem) for task in heads if (wait := first_wait(situation, task, {WaitKind.DAILY_LIMIT}))}
        self.report.notices += limits - set(self.report.notices)

    def _line(self, task: Task, detail: str, since: int, verb: str) -> Line:
        return Line(self.board.slug, task.id, task.title, detail, since, self._command(verb, task.id))

    def _command(self, verb: str, task_id: str) -> str:
        where = "" if self.board.slug == self.board.home.current_board else f" --board {self.board.slug}"
        return f"triago{where} {verb} {shlex.quote(task_id)}"
