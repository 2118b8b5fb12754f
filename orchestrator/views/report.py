"""What the work has come to: the report of `triago status`, and the diff of a task.

The modules that run git are imported only for a board that has a finished branch, since they are slow to load.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.board import polls
from orchestrator.board.amending import change_notes
from orchestrator.board.automation import halt, paused_profiles
from orchestrator.board.board import Board
from orchestrator.board.bounds import AgentSpending, usage_of_plan
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.situation import Situation, no_dispatcher
from orchestrator.board.waits import PULL_WAITS, first_wait
from orchestrator.domain.landing import Land, Landing, LandingState
from orchestrator.domain.merge_queue import UNMERGEABLE, Standing
from orchestrator.domain.problem import TriagoError, WorkspaceError
from orchestrator.domain.proof import Proof
from orchestrator.domain.pull import Pull, PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.domain.wait import NeedKind, WaitKind
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.planning.documents import gap_count, gap_notes, gaps_of
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.activity import cost_report
from orchestrator.views.columns import MAX_PER_KIND, hindrances, inbox, order_of
from orchestrator.views.diagnostics import diagnose
from orchestrator.views.wording import LOOKS

if TYPE_CHECKING:
    from orchestrator.workspaces.merged import Results

_DEFAULT_SECONDS = 24 * 3600
_MOST_FINISHED = 1000
PATCH_CHARACTERS = 2_000_000
# The report names these for the whole home, and not for each board.
_TOLD_ONCE = (WaitKind.PROFILE_PAUSED, WaitKind.NO_DISPATCHER)


@frozen
class Line:
    board: str
    task_id: str
    title: str
    detail: str
    since: int
    command: str
    # For a finished root: how many of its document's requirements have no task.
    gaps: int = 0
    # For work that waits to be merged, and touches tests.
    proof: Proof | None = None
    # Under Needs you and Ready to merge: its group in LOOKS, the code of its problem, and its place.
    kind: str = ""
    code: str = ""
    order: tuple[int, ...] = ()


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
    for lines in (report.needs_you, report.ready_to_merge):
        lines.sort(key=lambda line: line.order)
    report.finished.sort(key=lambda line: -line.since)
    report.cost = {name: value for name, value in cost_report(readable, since).items() if not name.startswith("by_")}
    agents = report.cost["agents"]
    report.cost["agents"] = {name: value for name, value in agents.items() if not name.startswith("by_")}
    report.notices[:0] = [str(pause.problem) for pause in paused_profiles(home, time.time()).values()]
    if halted := halt(home) or (no_dispatcher(home) if is_queued else None):
        report.notices.insert(0, str(halted))
    return report


def needs_of(board: Board, store: Store, most_per_kind: int) -> Report:
    """The parts of a board's report that wait for a person."""
    report = Report(0)
    _Section(board, store, report, most_per_kind, is_read_elsewhere=True).fill_needs(Situation(board, store))
    report.needs_you.sort(key=lambda line: line.order)
    return report


def diff_json(board: Board, task_id: str, *, stat: bool = False, most: int | None = PATCH_CHARACTERS) -> dict[str, Any]:
    """A patch of over `most` characters is cut, and marked as `truncated`."""
    from orchestrator.landing.diff import diff_of

    with board.read() as store:
        task = store.tasks.get(task_id)
        diff = asdict(diff_of(board, store, task, with_patch=not stat))
        diff["notes"][:0] = map(str, gap_notes(store, task))
    for branch in diff["branches"]:
        patch = branch["patch"].encode(errors="surrogateescape").decode(errors="replace")
        branch |= {"patch": patch[:most], "truncated": most is not None and len(patch) > most}
    return {"task_id": task.id} | diff


@frozen
class _Section:
    """Adds one board's lines to a report."""

    board: Board
    store: Store
    report: Report
    most_per_kind: int = MAX_PER_KIND
    # Whether its commands may be typed where another board is the current one.
    is_read_elsewhere: bool = False
    # What the search for unmerged work has found out about each repository.
    _results: "dict[str | None, Results]" = field(default_factory=dict)

    def fill(self) -> None:
        situation = Situation(self.board, self.store)
        gaps = self.fill_needs(situation)
        self.report.notices += sorted(gaps - set(self.report.notices))
        self._fill_progress(situation)

    def fill_needs(self, situation: Situation) -> set[str]:
        """Adds all that waits for a person, which the board's subscribers are told too. Returns what it left out."""
        store, report = self.store, self.report
        needs: dict[str, Line] = {}
        for line in self._needs(situation):
            needs.setdefault(line.task_id, line)
        gaps = self._add_unmerged(needs) if store.columns.done_on_a_branch() else set()
        report.needs_you += map(self._placed, needs.values())
        report.notices += polls.lasting_failures(self.board) if store.project.get() else []
        return gaps

    def _add_unmerged(self, needs: dict[str, Line]) -> set[str]:
        from orchestrator.backlog import late_changes
        from orchestrator.landing.finished import unmerged_work
        from orchestrator.landing.status import standing

        store, report = self.store, self.report
        unmerged = unmerged_work(self.board, store)
        self._results.update(unmerged.results)
        for task, fault in unmerged.behind.items():
            line = self._line(task, f"its branch {fault.sentence}", "edit", "--status ready")
            needs[task.id] = replace(line, kind="behind")
        # Work that a person has open is listed under Needs you, until they hand it back.
        for task in (one for one in unmerged.tasks if not store.takeovers.find(one.id)):
            proof, pull = unmerged.proofs.get(task.id), store.pulls.find(task.id)
            if task.id in needs and needs[task.id].code in PULL_WAITS:
                needs[task.id] = replace(needs[task.id], proof=proof)
                continue
            if (not pull or pull.is_open) and (late := late_changes.problem_of(store, task)):
                detail = late.sentence + (f". Its pull request {pull.url} is open" if pull else "")
                needs[task.id] = replace(self._line(task, detail, "show"), proof=proof, kind="merge", code=late.code)
                continue
            if why := unmerged.stranded.get(task.id):
                detail = "; ".join(filter(None, [unmerged.doubts.get(task.id), why.rstrip(".")]))
                needs[task.id] = replace(self._line(task, detail, "diff"), proof=proof, kind="unmergeable")
                continue
            landing = standing(self._results[store.workspaces.of(task.id).repository], task)
            # The daemon sends a pull request's conflict to its agent by itself.
            is_carried = pull and pull.number and landing and landing.code == "pull_request"
            if pull and (is_carried or not pull.is_open):
                line = replace(self._with_pull(task, pull), proof=proof, kind="merge")
                report.ready_to_merge.append(self._placed(line))
                continue
            is_pushed = pull and self._at_tip(task).pushed
            if landing and (landing.code in ("pull_request", "pushed") or (is_pushed and landing.code == "held")):
                # Automation has no more to do with it.
                landing = None
            refusal = unmerged.faults.get(task.id)
            # Work from before the setting stays where it was listed.
            if landing and (not landing.needs_person or (landing.code == "not_queued" and not refusal)):
                line = replace(self._landing(task, landing), proof=proof, kind="merge")
                report.ready_to_merge.append(self._placed(line))
                continue
            if landing and (not refusal or landing.code == UNMERGEABLE):
                kind = "unmergeable" if landing.code == UNMERGEABLE else "merge"
                needs.setdefault(task.id, replace(self._landing(task, landing), proof=proof, kind=kind))
                continue
            if refusal:
                line = self._line(task, refusal.splitlines()[0].rstrip("."), "merge", "--resolve")
                needs[task.id] = replace(line, proof=proof, kind="unmergeable")
                continue
            if why := unmerged.set_aside.get(task.id):
                needs[task.id] = replace(self._line(task, why.rstrip("."), "diff"), proof=proof, kind="set_aside")
                continue
            known = store.workspaces.of(task.id)
            verb = "merge" if known.separate_base_branch else "diff"
            listed = self._with_pull(task, pull) if pull else self._stacked(task)
            line = listed or self._finished(task, "; ".join([*change_notes(store, task), str(known.branch)]), verb)
            if doubt := unmerged.doubts.get(task.id):
                line = replace(line, detail=f"{doubt}; {line.detail}")
            report.ready_to_merge.append(self._placed(replace(line, proof=proof, kind="merge")))
        return unmerged.gaps

    def _stacked(self, task: Task) -> Line | None:
        for other in finished_chain(self.store.links.prerequisites, task):
            if (pull := self.store.pulls.find(other.id)) and pull.is_open:
                return self._finished(task, f"Its pull request can be opened once {pull.url} has landed", "pr")
        return None

    def _at_tip(self, task: Task) -> Landing:
        """The record for the branch as it is now, to which a person may have added commits."""
        known = self.store.workspaces.of(task.id)
        return self.store.landings.get(task.id, str(self._results[known.repository].tip(known)))

    def _with_pull(self, task: Task, pull: Pull) -> Line:
        known, landings = self.store.workspaces.of(task.id), self.store.landings
        own = self._at_tip(task)
        if pull.state == PullRequestState.MERGED and own.state == LandingState.MERGED:
            return self._finished(task, f"{pull.url} is merged, but your {known.base_branch} lacks it. Pull", "show")
        if pull.state == PullRequestState.MERGED and own.pushed:
            return self._finished(task, f"{pull.url} was rewritten and merged, and may lack some of this", "diff")
        if pull.state == PullRequestState.MERGED:
            return self._finished(task, f"It has changes that were not merged with {pull.url}", "pr")
        if not own.pushed and any(one.pushed for one in landings.of(task.id)):
            return self._finished(task, f"Its latest changes are not in {pull.url} yet", "pr")
        return self._finished(task, f"Its pull request is {pull.url} ({pull.standing})", "show")

    def _landing(self, task: Task, landing: Standing) -> Line:
        step, detail = landing.remedy, landing.reason
        if landing.needs_person:
            detail = f"not {'merged' if landing.policy == Land.MERGE else 'pushed'} by itself: {detail}"
        command = self._command(step.verb, step.subjects[0], step.rest) if step.subjects else str(step)
        return replace(self._line(task, detail, "show"), command=command, code=landing.code)

    def _placed(self, line: Line) -> Line:
        if line.order:
            return line
        kind = line.kind or NeedKind.FAILURE
        order = order_of(self.store, self.store.tasks.find(line.task_id), LOOKS[kind], line.since)
        return replace(line, kind=kind, order=order)

    def _fill_progress(self, situation: Situation) -> None:
        store, report = self.store, self.report
        report.held += store.columns.count_held()
        for task in store.queue.running():
            run, root = store.runs.find(task.current_run_id), store.parts.root(task.id)
            detail = (task.assignee or "claimed by hand") + (f", for {root.title}" if root else "")
            if ended := first_wait(situation, task, {WaitKind.WORKER_ENDED}):
                detail = ended.problem.sentence
            report.running.append(
                replace(self._line(task, detail, "log"), since=run.started_at if run else store.now())
            )
        done = store.columns.finished_since(report.since, _MOST_FINISHED + 1)
        # A merge that was undone is still on record, and its work is then listed above.
        unmerged = {one.task_id for one in report.needs_you + report.ready_to_merge if one.board == self.board.slug}
        for task in done[:_MOST_FINISHED]:
            landed = "" if task.id in unmerged or not task.branch_name else self._landed(task)
            summary = summary_of(store, task).partition("\n")[0]
            spent = AgentSpending.of(usage_of_plan(store, task.id))
            detail = "; ".join(filter(None, [landed, str(spent) if spent.runs > spent.unknown_runs else "", summary]))
            report.finished.append(self._finished(task, detail, "show"))
        if len(done) > _MOST_FINISHED:
            report.notices.append(f"only the last {_MOST_FINISHED:,} finished tasks of {self.board.slug} are listed")
        report.waiting += sum(
            store.columns.count(one, TaskFilter()) for one in (Status.TRIAGE, Status.TODO, Status.READY)
        )

    def _landed(self, task: Task) -> str:
        known, pull = self.store.workspaces.of(task.id), self.store.pulls.find(task.id)
        if self.store.landings.get(task.id, str(known.head_commit)).state != LandingState.MERGED:
            return "merged" if self._is_merged(task, known.repository) else ""
        return f"merged in #{pull.number}" if pull and pull.state == PullRequestState.MERGED else "merged"

    def _is_merged(self, task: Task, repository: str | None) -> bool:
        """A merge is on record only if Triago made it, and only for the card that was named."""
        if (results := self._results.get(repository)) is None:
            return False
        from orchestrator.landing.finished import merged_into

        try:
            return bool(merged_into(results, task))
        except WorkspaceError:
            return False

    def _finished(self, task: Task, detail: str, verb: str) -> Line:
        if gaps := gaps_of(self.store, task):
            detail = "; ".join(filter(None, [gap_count(gaps), detail]))
        return replace(self._line(task, detail, verb), gaps=len(gaps))

    def _needs(self, situation: Situation) -> Iterator[Line]:
        """The dashboard's inbox, and trouble from `diagnostics`."""
        store = self.store
        for item in inbox(situation, self.most_per_kind):
            steps = (one for one in item.need.problem.remedies if one.subjects == (item.id,))
            command = next(
                (self._command(one.verb, item.id, one.rest) for one in steps), self._command("show", item.id)
            )
            line = Line(self.board.slug, item.id, item.title, item.need.text, item.need.since, command)
            yield replace(line, kind=item.need.kind, code=item.need.problem.code, order=item.order)
        for found in diagnose(situation):
            # A stuck subtask is in the inbox itself.
            if found.severity != "warning" and found.code != "subtask_gave_up":
                since = store.events.last_at(found.task_id)
                command = self._command("diagnostics --task", found.task_id)
                yield Line(self.board.slug, found.task_id, found.title, found.sentence, since, command, code=found.code)
        general = {str(one.problem.general()) for one in hindrances(situation, _TOLD_ONCE)}
        self.report.notices += sorted(general - set(self.report.notices))

    def _line(self, task: Task, detail: str, verb: str, rest: str = "") -> Line:
        return Line(
            self.board.slug, task.id, task.title, detail, task.completed_at or 0, self._command(verb, task.id, rest)
        )

    @cached_property
    def _board_flag(self) -> str:
        assumed = DEFAULT_BOARD if self.is_read_elsewhere else self.board.home.current_board
        return "" if self.board.slug == assumed else f"--board {self.board.slug} "

    def _command(self, verb: str, task_id: str, rest: str = "") -> str:
        return f"triago {self._board_flag}{verb} {shlex.quote(task_id)} {rest}".strip()


def summary_of(store: Store, task: Task) -> str:
    return (store.runs.latest_summary(task.id) or task.result or "").strip()
