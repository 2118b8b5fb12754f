"""The kanban_* tools. A docstring here is what the agent reads about the tool."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from orchestrator import config
from orchestrator.board import blocking, claims, comments, completion, dependencies, views
from orchestrator.board.actor import Actor
from orchestrator.board.board import Board
from orchestrator.board.context import worker_context
from orchestrator.board.create import NewTask
from orchestrator.board.shapes import detail_json
from orchestrator.board.subtasks import create_as
from orchestrator.board.team import team
from orchestrator.dispatch.checks import complete_checked
from orchestrator.domain import Status
from orchestrator.errors import InvalidInput
from orchestrator.limits import check_number
from orchestrator.llm.transport import Silent
from orchestrator.store.tasks import TaskFilter
from orchestrator.triage import allowance
from orchestrator.triage.outcome import Verb
from orchestrator.workspaces.status import worktree_status

Json = dict[str, Any]


@dataclass(frozen=True)
class Tools:
    board: Board
    actor: Actor

    def _id(self, task_id: str | None) -> str:
        if chosen := task_id or self.actor.task_id:
            return chosen
        raise InvalidInput("Give task_id.")

    def kanban_show(self, task_id: str | None = None) -> Json:
        """Read a task, by default your own: its text, comments and runs, and in worker_context its brief."""
        with self.board.read() as store:
            detail = views.detail(store, self._id(task_id))
            worktree = worktree_status(self.board, store, detail.task)
            context = worker_context(self.board, store, detail.task.id)
            return detail_json(detail) | {"worker_context": context, "worktree": worktree and asdict(worktree)}

    def kanban_list(
        self,
        assignee: str | None = None,
        status: Status | None = None,
        tenant: str | None = None,
        include_archived: bool = False,
        limit: int = 50,
    ) -> Json:
        """List tasks in the order in which they would start, and the profiles that work can be given to."""
        check_number("limit", limit, 1)
        wanted = TaskFilter(
            status, assignee and assignee.lower(), tenant, include_archived=include_archived, limit=limit + 1
        )
        with self.board.read() as store:
            tasks = store.tasks.matching(wanted)
        fields = ("id", "title", "status", "assignee", "priority", "tenant")
        return {
            "tasks": [{name: getattr(task, name) for name in fields} for task in tasks[:limit]],
            "truncated": len(tasks) > limit,
            "profiles": {
                profile.name: profile.description for profile in team(self.board.home).all() if profile.routable
            },
        }

    def kanban_complete(
        self,
        summary: str | None = None,
        result: str | None = None,
        metadata: Json | None = None,
        created_cards: list[str] | None = None,
        verdict: Literal["pass", "fail"] | None = None,
        task_id: str | None = None,
    ) -> Json:
        """End your task as done. Later tasks read summary and metadata. A review gives its verdict.

        created_cards lists tasks that you created.
        """
        if not (summary or result or "").strip():
            raise InvalidInput("Give a summary or a result.")
        metadata = completion.with_verdict(metadata, verdict)
        report = completion.Report(result, summary, metadata, created_cards or ())
        with self.board.write() as store:
            done = complete_checked(self.board, store, self._id(task_id), report, self.actor)
            status = store.tasks.get(self._id(task_id)).status
            left_out = views.left_out_of(store.workspaces.of(self._id(task_id)))
        told = {"ok": True, "status": status, "waits_for": [task.id for task in done.waits_for]}
        return told | ({"left_out_of_commit": left_out} if left_out else {})

    def kanban_block(self, reason: str, task_id: str | None = None) -> Json:
        """End your run because it needs a person. The reason says what you need from them."""
        with self.board.write() as store:
            blocking.block(store, self._id(task_id), reason, self.actor)
        return {"ok": True, "status": "blocked"}

    def kanban_heartbeat(self, note: str | None = None, task_id: str | None = None) -> Json:
        """Show that you are still working. Call it at least once an hour."""
        with self.board.write() as store:
            claims.heartbeat(store, self._id(task_id), note, self.actor)
        return {"ok": True}

    def kanban_comment(self, task_id: str, body: str) -> Json:
        """Add a lasting note to any task. Its next worker reads it."""
        with self.board.write() as store:
            comments.comment(store, task_id, self.actor.name, body)
        return {"ok": True}

    def kanban_create(
        self,
        title: str,
        assignee: str | None = None,
        body: str | None = None,
        parents: list[str] | None = None,
        skills: list[str] | None = None,
        priority: int = 0,
        tenant: str | None = None,
        triage: bool = False,
        idempotency_key: str | None = None,
        max_runtime_seconds: int | None = None,
    ) -> Json:
        """Add a task for the profile `assignee`. It waits for `parents`. `triage` makes it a rough idea."""
        roster = team(self.board.home)
        if (assignee or not triage) and roster.find(assignee or "") is None:
            raise InvalidInput(f"The assignee must be one of {', '.join(roster.names())}.")
        new = NewTask(
            title,
            body,
            assignee,
            parents or (),
            tenant,
            priority,
            triage,
            idempotency_key=idempotency_key,
            max_runtime_seconds=max_runtime_seconds,
            skills=skills or (),
            created_by=self.actor.name,
        )
        with self.board.write() as store:
            task = create_as(store, self.actor, new)
        return {"ok": True, "task_id": task.id, "status": task.status, "gated": task.status == Status.TODO}

    def kanban_link(self, parent_id: str, child_id: str) -> Json:
        """Make child_id wait until parent_id is done."""
        with self.board.write() as store:
            task = dependencies.link(store, parent_id, child_id)
        return {"ok": True, "status": task.status, "gated": task.status == Status.TODO}

    def kanban_unblock(self, task_id: str) -> Json:
        """Put a blocked task back in the queue. A worker can do this only for its own subtasks."""
        with self.board.write() as store:
            return {"ok": True, "status": blocking.unblock(store, task_id, actor=self.actor).status}

    def kanban_decompose(self, task_id: str) -> Json:
        """Have a model split a triage card into routed tasks."""
        return self._plan("decompose", task_id)

    def kanban_specify(self, task_id: str) -> Json:
        """Have a model rewrite a triage card as the spec of one task."""
        return self._plan("specify", task_id)

    def _plan(self, verb: Verb, task_id: str) -> Json:
        from orchestrator.triage.models import connect
        from orchestrator.triage.planner import SLOT_OF, Planner

        settings = config.load(self.board.home)
        with connect(self.board.home, settings, SLOT_OF[verb], None) as connection:
            allowance.check_agent_may_ask(self.board.home, settings.kanban, connection.endpoint)
            planner = Planner.of(self.board, settings, verb, connection, self.actor.name, automatic=True)
            return planner.plan(task_id, Silent()).json()
