"""The dispatcher's part in running on several hosts: choosing runners, and taking back a lost runner's runs."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.board.board import Board, board_details
from orchestrator.board.investigations import is_under_way
from orchestrator.board.situation import no_runner
from orchestrator.board.waits import is_kept_offline
from orchestrator.dispatch.schedule import Placement
from orchestrator.dispatch.supervise import Supervisor
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.run import Runner, Worker
from orchestrator.domain.task import Status, Task
from orchestrator.locks import poll
from orchestrator.runs.lanes import Lane, NoLane
from orchestrator.store.store import Store

# A question to the runners is a folder's path. With this prefix, it asks whether the folder lies in a git repository.
REPOSITORY = "repository around "
_ANSWER_SECONDS = 2


class AllHosts:
    """The Executor of a board that spans hosts.

    A task goes to a runner that has its profile, its folder, the work that it builds on, and a free slot.
    """

    def __init__(self, board: Board, runners: Sequence[Runner], *, dry_run: bool) -> None:
        self._board, self._dry_run = board, dry_run
        self._runners = runners
        self._living = [runner for runner in runners if runner.is_alive]
        self._answered: dict[str, dict[str, bool | None]] = {}
        self._hosts = {runner.name: runner.host for runner in runners}

    def placement_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Placement | NoLane | None:
        assignee = str(task.assignee).lower()
        offers = {runner.name: runner.offers[assignee] for runner in self._living if assignee in runner.offers}
        if not offers:
            return NoLane(no_runner(assignee))
        is_root = bool(store.parts.subtasks(task.id))
        lanes = {name: offer.judging_lane if is_root else offer.lane for name, offer in offers.items()}
        if not (able := [runner for runner in self._living if lanes.get(runner.name)]):
            name, offer = next(iter(offers.items()))
            return NoLane(Problem("no_lane", f"on {self._hosts[name]}, {offer.remedy}"))
        if is_kept_offline(store, task):
            able = [runner for runner in able if not offers[runner.name].network_gap] or able
        fitting = self._with_workspace(store, task, able, workers)
        if isinstance(fitting, NoLane):
            return fitting
        # A task that has run before waits for the host that has its files, as long as that host takes runs.
        own = None if _may_change_host(store, task) else store.workspaces.of(task.id).host
        at_home = [runner for runner in fitting if runner.host == own and runner.slots]
        if own and fitting and not at_home and store.workspaces.of(task.id).edited_by:
            retry = Remedy("retry", (task.id,), purpose="To go elsewhere without them")
            sentence = f"your edits are on {own}, where no live runner has its profile"
            return NoLane(Problem("edits_elsewhere", sentence, (retry,)))
        fitting = at_home or fitting
        near = {store.workspaces.of(one.id).host for one in [task, *store.links.prerequisites(task.id)]}
        load = Counter(worker.runner for worker in workers)
        free = [runner for runner in fitting if load[runner.name] < runner.slots]
        ranked = sorted(free, key=lambda runner: (runner.host not in near, load[runner.name] / runner.slots))
        if not ranked:
            return None
        name = ranked[0].name
        return Placement(Lane(lanes[name]), name, offers[name].network_gap)

    def _with_workspace(
        self, store: Store, task: Task, able: list[Runner], workers: Sequence[Worker]
    ) -> list[Runner] | NoLane:
        """The runners among `able` that have the task's folder and the work that the task builds on."""
        known = store.workspaces.of(task.id)
        if task.workspace_kind == "dir":
            questions = [str(task.workspace_path)]
        elif task.workspace_kind == "worktree" and not known.is_scratch:
            # While the task's repository is unknown, it is the first of these folders that lies in one.
            unresolved = [task.workspace_path, board_details(self._board)["default_workdir"], known.repository]
            questions = [REPOSITORY + one for one in ([known.repository] if known.branch else unresolved) if one]
        else:
            return able
        if hosts := self._hosts_of_related_work(store, task, workers):
            able = [runner for runner in able if {runner.host} == hosts]
        if not able:
            where = f"the work that it builds on is on {' and '.join(sorted(hosts))}"
            retry = Remedy("retry", (task.id,), purpose="To go elsewhere")
            return NoLane(
                Problem("work_elsewhere", f"{where}, and no live runner has all that and its profile", (retry,))
            )
        if not questions:
            return able
        for question in questions:
            having = self._answers(question)
            if any(having.values()):
                break
            if None in having.values():
                return []
        # A runner that has not answered yet may still have the folder.
        if all(having.get(runner.name) is False for runner in able):
            folder = question.removeprefix(REPOSITORY)
            return NoLane(Problem("no_folder", f"no live runner that has its profile has the folder {folder}"))
        return [runner for runner in able if having.get(runner.name)]

    def _answers(self, question: str) -> dict[str, bool | None]:
        """Whether each runner has the folder, or None if it has not answered.

        A new question gets a short wait, because otherwise a single `triago dispatch` would start nothing.
        """
        if question in self._answered:
            return self._answered[question]
        backend, runners = self._board.backend, self._runners
        if not self._dry_run and backend.runner_registry().ask_about(question):
            poll(
                lambda: all(question in one.folders for one in backend.runners() if one.is_alive), _ANSWER_SECONDS, 0.05
            )
            runners = backend.runners()
        # A dry run cannot store a question, so it assumes that the folder is there.
        unanswered = True if self._dry_run else None
        self._answered[question] = {
            runner.name: runner.folders.get(question, unanswered if runner.is_alive else False) for runner in runners
        }
        return self._answered[question]

    def _hosts_of_related_work(self, store: Store, task: Task, workers: Sequence[Worker]) -> set[str]:
        """The hosts that have work which this task builds on.

        Files and branches stay where they were made, so a plan that works in a folder keeps to one host.
        """
        if _may_change_host(store, task):
            return set()
        related = store.links.prerequisites(task.id)
        for top in store.parts.ancestors(task.id)[-1:]:
            related += [top, *store.parts.descendants(top.id)]
        running_on = {worker.task_id: self._hosts.get(worker.runner or "") for worker in workers}
        hosts = (
            running_on.get(other.id)
            or ((other.finished or other.status == Status.BLOCKED) and store.workspaces.of(other.id).host)
            for other in related
            if other.id != task.id and _same_files(store, task, other)
        )
        return {host for host in hosts if host}

    def workers_on_host(self, placement: Placement, workers: Sequence[Worker]) -> Sequence[Worker]:
        return [w for w in workers if self._hosts.get(w.runner or "") == self._hosts[str(placement.runner)]]

    def start(self, store: Store, task: Task, placement: Placement) -> None:
        """Nothing to do: the runner starts the worker when the run is delivered."""


def requeue_lost_runs(supervisor: Supervisor) -> None:
    """Put the runs of lost runners back in the queue."""
    # Read the workers before the runners. In the other order, a runner that joined in between would seem lost.
    if workers := [worker for worker in supervisor.store.workers.all() if worker.runner]:
        not_lost = {runner.name for runner in supervisor.board.backend.runners() if not runner.is_lost}
        for worker in workers:
            # An investigation's process is its run's runner.
            found = supervisor.store.investigations.run_by(worker.task_id)
            if found and is_under_way(supervisor.board, supervisor.store, found.task_id):
                continue
            if worker.runner not in not_lost:
                supervisor.abandon_run(worker, f"contact with {worker.runner} was lost", is_failure=worker.pid > 0)


def _may_change_host(store: Store, task: Task) -> bool:
    """`triago retry` lets a task leave the host that has its files."""
    return store.progress.of(task.id).retried_after == len(store.runs.of(task.id))


def _same_files(store: Store, task: Task, other: Task) -> bool:
    if task.workspace_kind == "dir":
        return (other.workspace_kind, other.workspace_path) == ("dir", task.workspace_path)
    repositories = {store.workspaces.of(one.id).repository for one in (task, other)} - {None}
    is_same_plan = store.parts.root(other.id) in (task, store.parts.root(task.id) or task)
    return other.workspace_kind == "worktree" and (is_same_plan or len(repositories) < 2)
