"""Chooses a task's station: one that has its profile, its folder, the work that it builds on, and a free place."""

import time
from collections import Counter
from collections.abc import Sequence

from orchestrator.board.board import Board
from orchestrator.board.boards import details
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.crew import Post
from orchestrator.dispatch.lanes import Lane, NoLane
from orchestrator.dispatch.remote.registry import REPOSITORY, nobody_offers, registry
from orchestrator.domain import Station, Status, Task, Worker
from orchestrator.store.store import Store

_ANSWER_SECONDS = 2


class AllHosts:
    def __init__(self, board: Board, settings: KanbanSettings, stations: Sequence[Station], *, dry_run: bool) -> None:
        self._board, self._settings, self._dry_run = board, settings, dry_run
        self._stations = stations
        self._living = [station for station in stations if station.is_alive]
        self._answered: dict[str, dict[str, bool | None]] = {}
        self._hosts = {station.name: station.host for station in stations}

    def fullness(self, workers: Sequence[Worker]) -> str | None:
        if self._settings.max_spawn == 0:
            return "kanban.max_spawn allows 0 workers"
        return None

    def is_busy(self, assignee: str, workers: Sequence[Worker]) -> bool:
        offering = [station for station in self._living if assignee.lower() in station.offers]
        return bool(offering) and not _with_room(offering, workers)

    def post_for(self, store: Store, task: Task, workers: Sequence[Worker]) -> Post | NoLane | None:
        assignee = str(task.assignee).lower()
        offers = {station.name: station.offers[assignee] for station in self._living if assignee in station.offers}
        if not offers:
            return NoLane(nobody_offers(assignee))
        is_root = bool(store.parts.subtasks(task.id))
        lanes = {name: offer.judging_lane if is_root else offer.lane for name, offer in offers.items()}
        if not (able := [station for station in self._living if lanes.get(station.name)]):
            name, offer = next(iter(offers.items()))
            return NoLane(f"on {self._hosts[name]}, {offer.remedy}")
        fitting = self._with_workspace(store, task, able, workers)
        if isinstance(fitting, NoLane):
            return fitting
        # What its own earlier attempt left is worth waiting for, while that host takes runs.
        own = None if _may_go_without(store, task) else store.workspaces.of(task.id).host
        fitting = [station for station in fitting if station.host == own and station.places] or fitting
        near = {store.workspaces.of(one.id).host for one in [task, *store.links.prerequisites(task.id)]}
        load = Counter(worker.station for worker in workers)
        ranked = sorted(_with_room(fitting, workers), key=lambda s: (s.host not in near, load[s.name] / s.places))
        return Post(Lane(lanes[ranked[0].name]), ranked[0].name) if ranked else None

    def _with_workspace(
        self, store: Store, task: Task, able: list[Station], workers: Sequence[Worker]
    ) -> list[Station] | NoLane:
        known = store.workspaces.of(task.id)
        if task.workspace_kind == "dir":
            questions = [str(task.workspace_path)]
        # Format 6 may have begun a bare `worktree` in a scratch folder, where it goes on.
        elif task.workspace_kind == "worktree" and (known.branch or not known.path):
            # Until it is resolved, the first of these that lies in a repository is meant.
            unresolved = [task.workspace_path, details(self._board)["default_workdir"], known.repository]
            questions = [REPOSITORY + one for one in ([known.repository] if known.branch else unresolved) if one]
        else:
            return able
        if hosts := self._hosts_of_related_work(store, task, workers):
            able = [station for station in able if {station.host} == hosts]
        if not able:
            where = f"the work that it builds on is on {' and '.join(sorted(hosts))}"
            return NoLane(
                f"{where}, and no running worker has all that and its profile. To go elsewhere: triago retry {task.id}"
            )
        if not questions:
            return able
        for question in questions:
            having = self._answers(question)
            if any(having.values()):
                break
            if None in having.values():
                return []
        # One that has not answered yet may still have it.
        if all(having.get(station.name) is False for station in able):
            return NoLane(f"no running worker that has its profile has the folder {question.removeprefix(REPOSITORY)}")
        return [station for station in able if having.get(station.name)]

    def _answers(self, question: str) -> dict[str, bool | None]:
        """Whether each station has the folder. A new question is worth a short wait, or one tick would do nothing."""
        if question in self._answered:
            return self._answered[question]
        stations = self._stations
        if not self._dry_run and registry(self._board.home).ask_about(question):
            deadline = time.monotonic() + _ANSWER_SECONDS
            while any(s.is_alive and question not in s.folders for s in stations) and time.monotonic() < deadline:
                time.sleep(0.05)
                stations = registry(self._board.home).all()
        # A dry run may ask nothing, and hopes for the best.
        unanswered = True if self._dry_run else None
        self._answered[question] = {
            s.name: s.folders.get(question, unanswered if s.is_alive else False) for s in stations
        }
        return self._answered[question]

    def _hosts_of_related_work(self, store: Store, task: Task, workers: Sequence[Worker]) -> set[str]:
        """Files and branches stay where they were made, so a plan that works in a folder keeps to one host."""
        if _may_go_without(store, task):
            return set()
        root = store.parts.root(task.id)
        related = [*store.links.prerequisites(task.id), *([root, *store.parts.subtasks(root.id)] if root else [])]
        running_on = {worker.task_id: self._hosts.get(worker.station or "") for worker in workers}
        hosts = (
            running_on.get(other.id)
            or ((other.finished or other.status == Status.BLOCKED) and store.workspaces.of(other.id).host)
            for other in related
            if other.id != task.id and _same_files(store, task, other)
        )
        return {host for host in hosts if host}

    def on_its_host(self, post: Post, workers: Sequence[Worker]) -> Sequence[Worker]:
        return [w for w in workers if self._hosts.get(w.station or "") == self._hosts[str(post.station)]]

    def hand_over(self, store: Store, worker: Worker) -> None:
        store.workers.put(worker)
        store.deliver(str(worker.station), worker.run_id)

    def start(self, store: Store, task: Task, post: Post) -> None:
        """The station does."""


def _may_go_without(store: Store, task: Task) -> bool:
    latest = store.events.latest(task.id, "retried", "claimed")
    return latest is not None and latest.kind == "retried"


def _same_files(store: Store, task: Task, other: Task) -> bool:
    if task.workspace_kind == "dir":
        return (other.workspace_kind, other.workspace_path) == ("dir", task.workspace_path)
    repositories = {store.workspaces.of(one.id).repository for one in (task, other)} - {None}
    is_same_plan = store.parts.root(other.id) in (task, store.parts.root(task.id) or task)
    return other.workspace_kind == "worktree" and (is_same_plan or len(repositories) < 2)


def _with_room(stations: Sequence[Station], workers: Sequence[Worker]) -> list[Station]:
    load = Counter(worker.station for worker in workers)
    return [station for station in stations if load[station.name] < station.places]
