"""Investigating bug reports: which cards get an agent's run, starting those runs, and dropping a test that is wrong."""

import re
import time
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from typing import Any

from orchestrator import agents, config, limits
from orchestrator.backlog.assessment import Assessment, awaits_decision, check_assessable
from orchestrator.board import investigations
from orchestrator.board.automation import current_pause, paused_profiles
from orchestrator.board.board import Board
from orchestrator.board.bounds import AgentSpending, over_budget, tightest_budget
from orchestrator.board.investigations import conclude, investigation_json, is_outdated, is_under_way, unknown
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.waits import is_kept_offline
from orchestrator.dispatch import investigator
from orchestrator.dispatch.investigator import Order
from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS
from orchestrator.domain.investigation import PASSING_DOUBTS, Doubt, Investigation
from orchestrator.domain.problem import Conflict, Problem, Remedy, TriagoError, UnknownTask
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Task
from orchestrator.llm.transport import Progress, Silent
from orchestrator.operations.assessing import chosen_cards
from orchestrator.operations.permissions import changing, require_no_agent, require_person
from orchestrator.planning.daily_limits import agents_problem, billed_to_agents
from orchestrator.processes import Child, wait
from orchestrator.runs.confinement import is_sandboxed, network_gap
from orchestrator.runs.copies import Checked
from orchestrator.runs.lanes import Lane, lane_of
from orchestrator.runs.metering import may_be_billed
from orchestrator.runs.reproducing import Bench, project_of
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.workspaces import locating
from orchestrator.workspaces.base_branch import Base

BUDGET_USD, SECONDS = 2.0, 20 * 60
_BUG_TAG = re.compile(r"(?<![a-z])(?<!not.a.)(?<!not.)(bugs?|defect|regression|crash)(?![a-z])", re.IGNORECASE)
_OTHER_TAG = re.compile(r"feature|enhancement|question|doc(s|umentation)|idea|chore|story|epic|not.+bug", re.IGNORECASE)
_BUG_TITLE = re.compile(
    r"\b(bug|regression|crash(es|ed)?|fails?|failing|broken|wrong(ly)?|incorrect(ly)?|hangs|panics?|raises|throws"
    r"|traceback|segfault|does(n.t| not) work|(?-i:\w+(Error|Exception)))\b",
    re.IGNORECASE,
)
_FAILURE_QUOTED = re.compile(
    r"Traceback \(most recent call|\b[A-Z]\w*(Error|Exception)\b|\bpanicked at |^panic: |Segmentation fault"
    r"|^\s+at \S.*:\d+(:\d+)?\)?$",
    re.MULTILINE,
)


@frozen
class InvestigateRequest:
    # None stands for every bug report in triage that `wanted` matches.
    ids: list[str] | None = None
    wanted: TaskFilter = field(default_factory=TaskFilter)
    # The profile whose agent investigates, in place of each card's own.
    profile: str | None = None
    # The bounds of each run. None is the default.
    budget_usd: float | None = None
    max_runtime_seconds: int | None = None
    # Whether to pay again for a card that has not changed.
    fresh: bool = False
    # Only say what would be done.
    dry_run: bool = False


@dataclass
class Investigated:
    budget_usd: float
    max_runtime_seconds: int
    # The cards that get a run, each with the profile that does it.
    runs: dict[str, str] = field(default_factory=dict)
    # Those of the profiles that run with all the person's rights.
    unsandboxed: list[str] = field(default_factory=list)
    # The cards whose run was paid for earlier, and lacks only its verdict.
    unfinished: list[str] = field(default_factory=list)
    # The cards that need no run, by the reason.
    passed_over: dict[str, list[str]] = field(default_factory=dict)
    # The cards that could not be investigated.
    refused: dict[str, Problem] = field(default_factory=dict)
    found: list[Investigation] = field(default_factory=list)
    cards: list[dict[str, Any]] = field(default_factory=list)
    spending: AgentSpending = field(default_factory=lambda: AgentSpending.of([]))

    @property
    def ok(self) -> bool:
        return not self.refused and all(one.is_conclusive for one in self.found)

    @property
    def announcement(self) -> str:
        count, (minutes, seconds) = len(self.runs), divmod(self.max_runtime_seconds, 60)
        lasting = f"{self.max_runtime_seconds} s" if seconds else f"{minutes} min"
        lines = [f"This pays for {count:,} agent run{'s' * (count != 1)}."]
        if count:
            names = ", ".join(
                name + " (no sandbox)" * (name in self.unsandboxed) for name in dict.fromkeys(self.runs.values())
            )
            lines[0] += f" Each is stopped at ${self.budget_usd:,.2f} or after {lasting}. Profiles: {names}."
        if self.unfinished:
            lines.append(f"To finish at no cost: {_some(self.unfinished)}")
        return "\n".join([*lines, *(f"Passed over, {why}: {_some(ids)}" for why, ids in self.passed_over.items())])

    def json(self) -> dict[str, Any]:
        bounds = {"budget_usd": self.budget_usd, "max_runtime_seconds": self.max_runtime_seconds}
        passed_over = {task_id: why for why, ids in self.passed_over.items() for task_id in ids}
        refused = {task_id: str(problem) for task_id, problem in self.refused.items()}
        plan = {
            "runs": self.runs,
            "unsandboxed": self.unsandboxed,
            "unfinished": self.unfinished,
            **bounds,
            "passed_over": passed_over,
            "refused": refused,
        }
        return {"ok": self.ok, **plan, "cards": self.cards, "agent_spending": asdict(self.spending)}


def _some(ids: list[str], most: int = 10) -> str:
    return " ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")


def investigate(
    board: Board, actor: Actor, request: InvestigateRequest, progress: Progress | None = None
) -> Investigated:
    """Returns once every run has its verdict. It changes no card's status or words."""
    require_person(actor, "start an investigation")
    limits.check_budget(request.budget_usd)
    limits.check_number("run-time limit in seconds", request.max_runtime_seconds, 1)
    if request.budget_usd is not None or request.max_runtime_seconds or request.fresh:
        require_no_agent(actor, "change an investigation's bounds, or pay for one again")
    if actor.is_agent and (pause := current_pause(board.home)):
        raise Conflict(pause.problem)
    if actor.is_agent and not config.load(board.home).kanban.max_spawn:
        raise Conflict("kanban.max_spawn is 0, so only a person can start an investigation.")
    budget = BUDGET_USD if request.budget_usd is None else request.budget_usd
    result, shown = Investigated(budget, request.max_runtime_seconds or SECONDS), progress or Silent()
    with board.read() as store:
        project = project_of(store)
        if not (base := Base.of(locating.repository_at(board, project.repository), project.base)):
            raise Conflict(
                f"The project's base branch {project.base} is gone.", Remedy("project", rest="--base BRANCH")
            )
        chooser = _Chooser(board, store, actor, request, result)
        orders = list(filter(None, (chooser.order(task, base.tip) for task in chooser.cards())))
    result.unsandboxed = [name for name in sorted(set(result.runs.values())) if not is_sandboxed(board.home, name)]
    shown.notice(result.announcement)
    if orders and not request.dry_run:
        with board.write() as store:
            _Batch(board, store, result, shown).run(orders)
    return result


def drop_test(board: Board, actor: Actor, task_id: str) -> Investigation:
    """The card's work no longer has to keep or pass the test. A branch that was given the file still has it."""
    require_no_agent(actor, "drop the test that reproduces a bug")
    if not board.exists():
        raise UnknownTask(task_id)
    with changing(board, actor, task_id) as (store, task):
        return investigations.drop_test(store, task, actor.name)


def why_no_bug_report(store: Store, task: Task) -> str | None:
    """People's tags come first, then a model's assessment, and last the card's words."""
    stored, tags = store.assessments.latest(task.id), store.tasks.tags(task.id)
    if any(map(_BUG_TAG.search, tags)):
        return None
    if stored and (is_bug := stored.payload.get("is_bug")) is not None:
        return None if is_bug else "assessed as no bug report (name it to include it)"
    if any(map(_OTHER_TAG.search, tags)):
        return "tagged as other work than a bug (name it to include it)"
    texts = [task.body or "", *(one.body for one in store.comments.without_notes(task.id))]
    if _BUG_TITLE.search(task.title) or any(map(_FAILURE_QUOTED.search, texts)):
        return None
    return "no tag, title or quoted error shows a bug (name it, or have triage assess it first)"


class _Chooser:
    """Decides, before anything is paid, which cards get a run and by whom."""

    def __init__(
        self, board: Board, store: Store, actor: Actor, request: InvestigateRequest, result: Investigated
    ) -> None:
        self._board, self._store, self._actor, self._request, self._result = board, store, actor, request, result
        self._settings = config.load(board.home).kanban
        self._lanes: dict[str, Lane | Problem] = {}
        self._team = [board.home.active_profile, *(one.name for one in board.home.roster.all() if one.routable)]
        self._limits, self._network_gap = _Limits(board, store), cache(partial(network_gap, board.home))

    def cards(self) -> list[Task]:
        ids, store = self._request.ids, self._store
        # A card may have moved on while its investigation was interrupted.
        open_ids = [
            one for one in dict.fromkeys(ids or ()) if (last := store.investigations.latest(one)) and _is_paid(last)
        ]
        rest = ids and [one for one in ids if one not in open_ids]
        return [
            *map(store.tasks.get, open_ids),
            *chosen_cards(store, rest, self._request.wanted, self._result.refused),
        ]

    def order(self, task: Task, base_commit: str) -> Order | None:
        result, last = self._result, self._store.investigations.latest(task.id)
        if why := self._why_pass_over(task, last):
            result.passed_over.setdefault(why, []).append(task.id)
            return None
        if last and _is_paid(last):
            result.unfinished.append(task.id)
            profile = last.profile
        else:
            try:
                profile = result.runs[task.id] = self._profile_for(task)
            except TriagoError as error:
                result.refused[task.id] = Problem.of(error.problem.code, task, " is not investigated: ", error)
                return None
        bounds = result.budget_usd, result.max_runtime_seconds
        return Order(task.id, profile, base_commit, self._actor.name, *bounds, last.id if last else None)

    def _why_pass_over(self, task: Task, last: Investigation | None) -> str | None:
        store, is_named = self._store, self._request.ids is not None
        if is_under_way(self._board, store, task.id):
            return "being investigated now"
        if last and _is_paid(last):
            return None
        if not is_named and (why := why_no_bug_report(store, task)):
            return why
        if not is_named and awaits_decision(store, task):
            return "triage would close it"
        if self._request.fresh or not (found := investigations.standing(store, task.id)) or is_outdated(store, found):
            return None
        is_retried = not found.is_conclusive and (is_named or not found.outcome or found.doubt in PASSING_DOUBTS)
        return None if is_retried else "investigated already and unchanged (--fresh pays again)"

    def _profile_for(self, task: Task) -> str:
        """The first that has an agent of: the card's assignee, the suggested one, the default, and the team."""
        store = self._store
        if (workspace := store.workspaces.of(task.id)).repository and not store.project.of(workspace):
            raise Conflict(f"its repository, {workspace.repository}, is not the project's.")
        stored = store.assessments.latest(task.id)
        wanted = [task.assignee, stored and Assessment.of(stored).assignee, self._settings.default_assignee]
        wanted += self._team
        names = [
            name.strip().lower() for name in ([self._request.profile] if self._request.profile else wanted) if name
        ]
        name = next((name for name in names if isinstance(self._lane(name), Lane)), names[0])
        if not isinstance(lane := self._lane(name), Lane):
            raise Conflict(lane)
        if is_kept_offline(store, task) and (gap := self._network_gap(name)):
            other = Remedy("triage --investigate", (task.id,), "--by PROFILE", "To use a sandboxed profile")
            raise Conflict(f"it has an outsider's text, and would have the network: {gap}.", other)
        self._limits.check(task, name, lane)
        return name

    def _lane(self, name: str) -> Lane | Problem:
        if name not in self._lanes:
            if not isinstance(lane := lane_of(self._board.home, name), Lane):
                self._lanes[name] = lane.problem
            elif not agents.in_lane(lane.name):
                self._lanes[name] = Problem("no_agent", f"profile '{name}' is only a model, and cannot write a test.")
            else:
                self._lanes[name] = lane
        return self._lanes[name]


def _is_paid(last: Investigation) -> bool:
    """Whether its agent was started, and it has no verdict yet."""
    return bool(last.by_task) and not last.outcome


class _Limits:
    """The limits that would keep any other run from starting, as they stand now."""

    def __init__(self, board: Board, store: Store) -> None:
        limit, now = config.load(board.home).kanban.daily_agent_usd, store.clock()
        self._store, self._pauses = store, paused_profiles(board.home, now)
        self._today = agents_problem(billed_to_agents(board.home, now), limit)
        self._may_be_billed = cache(partial(may_be_billed, store))

    def check(self, task: Task, profile: str, lane: Lane) -> None:
        if pause := self._pauses.get(profile):
            raise Conflict(pause.problem)
        if not self._may_be_billed(profile, lane.name):
            return
        if self._today:
            raise Conflict(f"{self._today}.", code="daily_limit")
        if (budget := tightest_budget(self._store, task)) and budget.left <= 0:
            raise Conflict(f"{over_budget(budget)}.", Remedy("edit", (budget.task_id,), "--budget USD", "To go on"))


class _Batch:
    """Starts an investigator for each order, as many at once as there may be workers."""

    def __init__(self, board: Board, store: Store, result: Investigated, progress: Progress) -> None:
        self._board, self._store, self._result, self._progress = board, store, result, progress
        self._running: dict[Order, Child] = {}
        # By the profile, and by whether the check has the network.
        self._bases: dict[tuple[str, bool], Checked] = {}
        self._pause = current_pause(board.home)
        self._settings = config.load(board.home).kanban
        self._taken_up: set[str] = set()
        self._told: set[str] = set()

    def run(self, orders: list[Order]) -> None:
        most, waiting = max(1, self._settings.max_spawn), list(orders)
        try:
            while waiting or self._running:
                if waiting and len(self._running) < most and self._has_room(waiting[0]):
                    self._start(waiting.pop(0))
                    continue
                running = _some([one.task_id for one in self._running])
                self._progress.update(f"investigating {running}" if running else "waiting for a free place")
                time.sleep(0.05)
                for order in [order for order, child in self._running.items() if child.poll() is not None]:
                    self._end(order)
        except BaseException:
            for child in self._running.values():
                child.terminate()
            # One whose agent has reported goes on to its verdict by itself.
            deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
            for child in self._running.values():
                wait(child, max(0, deadline - time.monotonic()))
            raise
        self._result.found.sort(key=lambda one: [order.task_id for order in orders].index(one.task_id))
        store = self._store
        self._result.cards = [
            {"id": one.task_id, "title": store.tasks.get(one.task_id).title}
            | investigation_json(one, is_outdated=is_outdated(store, one))
            for one in self._result.found
        ]
        self._result.spending = AgentSpending.of(
            used for one in self._result.found if one.by_task for used in store.usage.of(one.by_task)
        )

    def _has_room(self, order: Order) -> bool:
        if order.task_id in self._result.unfinished:
            return True
        why = investigator.why_no_room(self._board, self._store, self._settings, order)
        if why and not self._running and why.sentence not in self._told:
            self._told.add(why.sentence)
            self._progress.notice(f"Waiting for other workers to end: {why.sentence}.")
        return not why

    def _start(self, order: Order) -> None:
        try:
            if order.task_id in self._result.unfinished or self._is_worth_a_run(order):
                self._running[order] = investigator.start(self._board, order)
        except Conflict as error:
            self._result.refused[order.task_id] = Problem.of(
                error.problem.code, order.task_id, " is not investigated: ", error
            )

    def _is_worth_a_run(self, order: Order) -> bool:
        """Asked at each card's turn, since the runs before it take time and money."""
        board, store = self._board, self._store
        bench = Bench.of(board, store, order.task_id, order.profile, order.base_commit)
        if (key := (order.profile, reads_outsiders(store, bench.task))) not in self._bases:
            self._bases[key] = bench.check(progress=lambda step: self._progress.update(f"on the base, {step}"))
        if (pause := current_pause(board.home)) and pause != self._pause:
            raise Conflict(pause.problem)
        check_assessable(store, task := store.tasks.get(order.task_id))
        if isinstance(lane := lane_of(board.home, order.profile), Lane):
            _Limits(board, store).check(task, order.profile, lane)
        if (base := self._bases[key]).passed:
            return True
        reason = f"On {bench.project.base} with no new test, {base.reason}. So no agent was paid."
        facts = unknown(Doubt.RED_BASE, reason, output=base.last.output if base.last else "")
        with store.transaction():
            if is_under_way(board, store, task.id):
                raise Conflict("another process is investigating it.")
            begun = investigations.begin(store, task, order.base_commit, order.profile, order.author)
            self._result.found.append(conclude(store, begun, **facts))
        return False

    def _end(self, order: Order) -> None:
        said = self._running.pop(order).communicate()[0].decode(errors="replace").strip()
        last = self._store.investigations.latest(order.task_id)
        if last and last.outcome and (last.id != order.after or order.task_id in self._result.unfinished):
            self._result.found.append(last)
        elif last and _is_paid(last) and not said and order.task_id not in self._taken_up:
            # It was killed. Another settles its run, and pays nothing.
            self._taken_up.add(order.task_id)
            self._running[order] = investigator.start(self._board, order)
        else:
            again = Remedy("triage --investigate", (order.task_id,), purpose="To go on")
            why = said.rpartition("\n")[2] or "Its process was killed."
            self._result.refused[order.task_id] = Problem.of(
                "unfinished", f"{order.task_id} has no verdict. {why}", again
            )
