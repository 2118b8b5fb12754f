"""The report that `triago status` prints, and a task's diff as the other front doors give it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.pause import halt_notice
from orchestrator.domain import Status, Task
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.columns import Item, inbox
from orchestrator.views.cost import cost_report
from orchestrator.views.diagnostics import diagnose_with_titles
from orchestrator.views.explain import no_dispatcher
from orchestrator.workspaces import locating
from orchestrator.workspaces.results import diff_of, is_unmerged

DEFAULT_SECONDS = 24 * 3600
# Each branch takes several git commands.
MOST_BRANCHES = 50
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
    # What the calls to models cost, as in `triago cost`.
    cost: dict[str, Any] = field(default_factory=dict)
    # Why nothing runs, and what the report had to leave out.
    notices: list[str] = field(default_factory=list)


def report_on(home: Home, boards: Sequence[Board], since: int) -> Report:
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
    if halt := halt_notice(home) or (no_dispatcher(boards[0]) if is_queued else None):
        report.notices.insert(0, halt)
    return report


def diff_json(
    board: Board, task_id: str, *, stat: bool = False, most: int | None = _PATCH_CHARACTERS
) -> dict[str, Any]:
    """A patch of over `most` characters is cut, and marked as `truncated`."""
    with board.read() as store:
        task = store.tasks.get(task_id)
        diff = asdict(diff_of(board, store, task, with_patch=not stat))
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
        report.needs_you += self._needs()
        report.ready_to_merge += self._unmerged()
        for task in store.queue.running():
            run, root = store.runs.find(task.current_run_id), store.parts.root(task.id)
            detail = (task.assignee or "claimed by hand") + (f", for {root.title}" if root else "")
            report.running.append(self._line(task, detail, run.started_at if run else store.now(), "log"))
        done = store.columns.finished_since(report.since, _MOST_FINISHED + 1)
        for task in done[:_MOST_FINISHED]:
            summary = (store.runs.latest_summary(task.id) or task.result or "").strip().partition("\n")[0]
            report.finished.append(self._line(task, summary, task.completed_at or 0, "show"))
        if len(done) > _MOST_FINISHED:
            report.notices.append(f"only the last {_MOST_FINISHED:,} finished tasks of {self.board.slug} are listed")
        report.waiting += sum(
            store.columns.count(one, TaskFilter()) for one in (Status.TRIAGE, Status.TODO, Status.READY)
        )

    def _needs(self) -> Iterator[Line]:
        """The dashboard's inbox, and then the other tasks that have an error in `diagnostics`."""
        items = inbox(self.store)
        for item in items:
            yield Line(self.board.slug, item.id, item.title, item.need.text, item.need.since, self._next_step(item))
        listed = {item.id for item in items}
        for found, title in diagnose_with_titles(self.store):
            # A stuck subtask is in the inbox itself.
            if found.task_id not in listed and found.severity != "warning" and found.kind != "subtask_gave_up":
                listed.add(found.task_id)
                last, command = (
                    self.store.events.latest(found.task_id),
                    self._command("diagnostics --task", found.task_id),
                )
                yield Line(
                    self.board.slug, found.task_id, title, found.message, last.created_at if last else 0, command
                )

    def _next_step(self, item: Item) -> str:
        has_branch = bool(self.store.workspaces.of(item.id).head_commit)
        verb, rest = {
            "question": ("comment", " ANSWER"),
            "review": ("diff" if has_branch else "show", ""),
            "blocked": ("unblock", " --reason ANSWER"),
            "assignee": ("assign", " PROFILE"),
        }.get(item.need.kind, ("show", ""))
        return self._command(verb, item.id) + rest

    def _unmerged(self) -> Iterator[Line]:
        store = self.store
        tasks = store.columns.done_on_a_branch(MOST_BRANCHES + 1)
        if len(tasks) > MOST_BRANCHES:
            self.report.notices.append(
                f"only the last {MOST_BRANCHES} finished branches of {self.board.slug} were looked at. "
                "`triago gc` puts the merged ones aside"
            )
        for task in tasks[:MOST_BRANCHES]:
            known = store.workspaces.of(task.id)
            if locating.is_elsewhere(self.board, known):
                self.report.notices.append(f"the branches that are on {known.host} were not looked at")
                continue
            git, tip = locating.repository_of(self.board, known).git, str(known.head_commit)
            if git.ask("rev-parse", "--git-dir") is None:
                self.report.notices.append(f"the repository {known.repository} cannot be read")
                continue
            # Merging a later task's branch brings this one with it.
            later = (store.workspaces.of(one.id) for one in finished_chain(store.links.dependants, task))
            if any(
                one.head_commit and git.is_ancestor(git.tip_of(str(known.branch)) or tip, one.head_commit)
                for one in later
            ):
                continue
            if is_unmerged(git, known):
                yield self._line(task, str(known.branch), task.completed_at or 0, "diff")
        self.report.notices[:] = dict.fromkeys(self.report.notices)

    def _line(self, task: Task, detail: str, since: int, verb: str) -> Line:
        return Line(self.board.slug, task.id, task.title, detail, since, self._command(verb, task.id))

    def _command(self, verb: str, task_id: str) -> str:
        where = "" if self.board.slug == self.board.home.current_board else f" --board {self.board.slug}"
        return f"triago{where} {verb} {shlex.quote(task_id)}"
