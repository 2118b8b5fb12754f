"""The MCP server and its kanban_* tools. A tool's docstring is what the agent reads about it.

If the environment names a task, the server acts as that task's worker. Otherwise it acts as an orchestrator: an agent
that a person has given the tools, outside any run.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import wraps
from importlib.metadata import version
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from orchestrator.board import details
from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board
from orchestrator.board.outsiders import OwnWords, Reader
from orchestrator.board.team import team
from orchestrator.domain.problem import InvalidInput, ModelError, Remedy, StoreError, TriagoError, problem_of
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.landing.status import worktree_status
from orchestrator.limits import check_filled, check_number
from orchestrator.mcp.abridging import abridged
from orchestrator.operations import (
    assessing,
    comments,
    completing,
    patching,
    planning,
    runs,
    stopping,
    takeover,
    tasks,
    transfer,
)
from orchestrator.operations.tasks import WorkspaceKind
from orchestrator.runs.brief import worker_context
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.report import diff_json, report_on
from prompts.outsiders import Source, fenced, with_notice
from prompts.overrides import HomeFileError
from prompts.render import render

Json = dict[str, Any]
_FOR_ALL = ("show", "list", "complete", "block", "heartbeat", "comment", "create", "link", "unblock")
_FOR_ORCHESTRATORS = (
    *("plan", "decompose", "specify", "edit", "next", "claim", "triage", "investigate", "related"),
    *("import", "sync", "status", "diff", "request_changes", "stop", "pause", "open", "resume"),
)
# A client asks the person before it calls a tool, unless the tool is said only to read or to add.
_ONLY_READ = ("show", "list", "next", "related", "status", "diff")
# These replace a person's words, end a run, or lift a stop.
_DESTRUCTIVE = ("edit", "stop", "pause", "open", "resume")
_PROGRESS_SECONDS = 10
_NO_BOARD = (
    "There was no board at {}. If the person has one, this server was not given their HERMES_HOME or "
    "TRIAGO_DATABASE_URL. Tell them to set that in this server's entry in their agent's settings."
)
# An agent's context is small.
_MOST_IMPORTED = 50
_PATCH_CHARACTERS = 100_000


@frozen
class Tools:
    board: Board
    actor: Actor

    @property
    def names(self) -> tuple[str, ...]:
        return _FOR_ALL if self.actor.is_worker else _FOR_ALL + _FOR_ORCHESTRATORS

    def advice(self, remedy: Remedy) -> str:
        """A remedy as a call of one of this agent's tools. If it has no such tool, as the command."""
        name = remedy.verb.replace("-", "_")
        if name not in self.names or len(remedy.subjects) != 1 or "--" in remedy.rest:
            return remedy.advice
        return f"{remedy.purpose or 'Next'}: call kanban_{name} with task_id {remedy.subjects[0]}"

    def sentence(self, text: str) -> str:
        """An error's sentence may quote an outsider's title. It may also say that the board cannot be read."""
        with suppress(TriagoError, OSError), self.board.read() as store:
            return with_notice(Reader.for_actor(store, self.actor).sentence(text))
        return text

    def _id(self, task_id: str | None) -> str:
        if chosen := task_id or self.actor.task_id:
            return chosen
        raise InvalidInput("Give task_id.")

    def kanban_show(self, task_id: str | None = None, full: bool = False) -> Json:
        """Read a task, by default your own: its text, comments and runs, and in worker_context its brief.

        The brief is always whole. Without `full`, a long result leaves out repeats, and `left_out` names them.
        """
        with self.board.read() as store:
            detail = details.detail(store, self._id(task_id))
            worktree = worktree_status(self.board, store, detail.task)
            context = worker_context(self.board, store, detail.task.id, actor=self.actor)
        shown = details.detail_json(detail) | {"worker_context": context, "worktree": worktree and asdict(worktree)}
        return shown if full else abridged(shown)

    def kanban_list(
        self,
        assignee: str | None = None,
        status: Status | None = None,
        tenant: str | None = None,
        include_archived: bool = False,
        limit: int = 50,
        search: str = "",
    ) -> Json:
        """List tasks in the order in which they would start, and the profiles that work can be given to.

        `search` has words, "phrases" and #tags, all of which a task must have.
        """
        check_number("limit", limit, 1)
        wanted = TaskFilter(
            status, assignee and assignee.lower(), tenant, (), include_archived, search, limit=limit + 1
        )
        with self.board.read() as store:
            found = store.tasks.matching(wanted)
        fields = ("id", "title", "status", "assignee", "priority", "tenant")
        return {
            "tasks": [{name: getattr(task, name) for name in fields} for task in found[:limit]],
            "truncated": len(found) > limit,
            **({"paused": str(pause)} if (pause := current_pause(self.board.home)) else {}),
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
        report = completing.Report(result, summary, metadata, created_cards or ()).with_verdict(verdict)
        done = completing.complete(self.board, self.actor, self._id(task_id), report)
        response = {"ok": True, "status": done.task.status, "waits_for": [task.id for task in done.outcome.waits_for]}
        return response | ({"left_out_of_commit": done.left_out} if done.left_out else {})

    def kanban_block(self, reason: str, task_id: str | None = None) -> Json:
        """End your run because it needs a person. The reason says what you need from them."""
        check_filled("reason", reason)
        runs.block(self.board, self.actor, self._id(task_id), reason)
        return {"ok": True, "status": "blocked"}

    def kanban_heartbeat(self, note: str | None = None, task_id: str | None = None) -> Json:
        """Show that you are still working. Call it at least once an hour. It returns any new comments for you."""
        new = runs.heartbeat(self.board, self.actor, self._id(task_id), note)
        return {"ok": True} | ({"new_comments": new} if new else {})

    def kanban_comment(self, task_id: str, body: str) -> Json:
        """Add a lasting note to any task. The result says when the task's worker gets it."""
        return {"ok": True} | comments.comment(self.board, self.actor, task_id, body).json()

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
        workspace_kind: WorkspaceKind | None = None,
        workspace_path: str | None = None,
        workflow_template_id: str | None = None,
        current_step_key: str | None = None,
        budget_usd: float | None = None,
        model: str | None = None,
        part_of: str | None = None,
    ) -> Json:
        """Add a task for the profile `assignee`. It waits for `parents`. `triage` makes it a rough idea.

        `part_of` makes it a subtask of that task, which then waits for it.

        Leave the workspace out, unless the task needs another than the board's usual one. Give `model` only
        if the person named one for the task's worker. A worker cannot give it.
        """
        if not (assignee or triage or part_of):
            raise InvalidInput(f"The assignee must be one of {', '.join(team(self.board.home).names())}.")
        new = tasks.NewTask(
            title,
            body,
            assignee,
            parents or (),
            tenant or None,
            priority,
            triage,
            tasks.workspace_of(workspace_kind, workspace_path),
            idempotency_key=idempotency_key,
            max_runtime_seconds=max_runtime_seconds,
            skills=skills or (),
            created_by=self.actor.name,
            workflow_template_id=workflow_template_id,
            current_step_key=current_step_key,
            model_override=model,
            budget_usd=budget_usd,
            part_of=part_of,
        )
        made = tasks.create(self.board, self.actor, new)
        return _standing(made.task) | {"task_id": made.task.id} | made.warning_json

    def kanban_link(self, parent_id: str, child_id: str) -> Json:
        """Make child_id wait until parent_id is done. For a worker, child_id is its own task or one that it added."""
        return _standing(tasks.link(self.board, self.actor, parent_id, child_id))

    def kanban_unblock(self, task_id: str) -> Json:
        """Put a blocked task back in the queue. A worker can do this only for its own subtasks."""
        return {"ok": True, "status": tasks.unblock(self.board, self.actor, task_id).status}

    def kanban_plan(
        self,
        idea: str,
        body: str | None = None,
        preview: bool = False,
        budget_usd: float | None = None,
        depth: int | None = None,
        fresh: bool = False,
        against: str | None = None,
    ) -> Json:
        """Make a card from a rough idea, and have a model split it into routed tasks, which other agents then do.

        The idea's first line is the title. With preview, the plan waits for the person's approval.
        So does a plan of several levels. `depth` is the most levels, by default 2.
        The idea may be a whole requirements document. For an edited one, only the change is planned, against the
        earlier card or the card `against`. With `fresh`, all of it is.
        """
        from orchestrator.operations.documents import Given, submit_idea

        new = tasks.NewTask("", body, created_by=self.actor.name, budget_usd=budget_usd)
        request = planning.PlanRequest("decompose", author=self.actor.name, preview=preview, depth=depth)
        made = submit_idea(self.board, self.actor, idea, new, request, Given(fresh=fresh, against=against))
        outcome = (
            planning.plan(self.board, self.actor, made.task.id, made.request(request)) if made.verb else made.unplanned
        )
        return (
            self._outcome_json(outcome) | made.warning_json | made.news_json | {"workspace": made.task.workspace_label}
        )

    def kanban_edit(
        self,
        task_id: str,
        title: str | None = None,
        body: str | None = None,
        priority: int | None = None,
        assignee: str | None = None,
        add_tags: list[str] | None = None,
        remove_tags: list[str] | None = None,
        workspace_kind: WorkspaceKind | None = None,
        workspace_path: str | None = None,
        model: str | None = None,
    ) -> Json:
        """Change a task. What you leave out stays as it is. A new workspace also applies to its open subtasks.

        `model` is for the task's worker. An empty one goes back to the profile's.
        """
        change = tasks.Edit(title, body, priority, add_tags or (), remove_tags or (), model_override=model)
        wanted = patching.Patch(change, assignee=assignee, workspace=tasks.workspace_of(workspace_kind, workspace_path))
        changed = patching.patch(self.board, self.actor, task_id, wanted)
        return {"ok": True, "task": details.task_json(changed.task)} | changed.warning_json

    def kanban_next(self, assignee: str | None = None) -> Json:
        """The ready task that should be done first, or null. This changes nothing: claim the task to work on it."""
        task, pause = runs.next_task(self.board, assignee), current_pause(self.board.home)
        return {"ok": True, "task": task and details.task_json(task)} | ({"paused": str(pause)} if pause else {})

    def kanban_claim(self, task_id: str, minutes: int = 60) -> Json:
        """Take a ready task, to do it yourself. Work in the folder that this returns, and follow the brief.

        End with kanban_complete or kanban_block. The claim lapses after these minutes, unless you send heartbeats.
        """
        check_number("number of minutes", minutes, 1)
        claimed = runs.claim(self.board, self.actor, task_id, minutes * 60)
        with self.board.read() as store:
            task = store.tasks.get(task_id)
            brief = worker_context(self.board, store, task_id, names_conflict=not claimed.worktree)
        if claimed.worktree:
            brief = f"{render('worktree.md', task=task, prepared=claimed.worktree)}\n\n{brief}"
        folder = task.workspace_path if claimed.worktree or task.workspace_kind == "dir" else None
        return {"ok": True, "task_id": task.id, "folder": folder, "expires": task.claim_expires, "brief": brief}

    def kanban_request_changes(self, task_id: str, body: str) -> Json:
        """Send finished work back to its author, with what to change. It goes on, on the same branch.

        For a finished plan, one new subtask makes the change. `sent_back` has the tasks that will run.
        """
        from orchestrator.operations.landing import request_changes

        return {"ok": True, "sent_back": [task.id for task in request_changes(self.board, self.actor, task_id, body)]}

    def kanban_decompose(self, task_id: str, depth: int | None = None) -> Json:
        """Have a model split a triage card, or a subtask that has not started, into at most `depth` levels of tasks."""
        return self._plan("decompose", task_id, depth)

    def kanban_specify(self, task_id: str) -> Json:
        """Have a model rewrite a triage card as the spec of one task."""
        return self._plan("specify", task_id)

    def kanban_import(
        self,
        path: str,
        dry_run: bool = False,
        include_closed: bool = False,
        format: transfer.Reading | None = None,
        map: list[str] | None = None,
        sheet: list[str] | None = None,
    ) -> Json:
        """Add a backlog file from this folder as held cards in triage: Markdown, CSV, .xlsx or a tracker's JSON.

        If it is not clear what the cards are, the error names format, map (as in title=COLUMN) or sheet to give.
        """
        options = transfer.Options(
            dry_run=dry_run, include_closed=include_closed, mapping=tuple(map or ()), sheets=tuple(sheet or ())
        )
        # Refusals, notes and titles quote the file, and anyone may have written that.
        try:
            report = transfer.import_from_folder(self.board, self.actor, path, options, format)
        except InvalidInput as error:
            quoting = replace(error.problem, sentence=fenced(error.problem.sentence, Source()), for_page="")
            error.reword("Nothing was imported. ", quoting)
            raise
        tasks = [
            {"title": fenced(task.title, Source())} if dry_run else {"id": task.id, "title": task.title}
            for task in report.tasks[:_MOST_IMPORTED]
        ]
        notes = fenced("\n".join(report.notes[:_MOST_IMPORTED]), Source())
        return {"ok": True, **vars(report), "imported": len(report.tasks), "tasks": tasks, "notes": notes}

    def kanban_sync(self) -> Json:
        """Bring the board up to date with the project's issues. It posts nothing."""
        from orchestrator.operations.syncing import sync

        done = sync(self.board, self.actor).json()
        return done | {name: done.get(name, [])[-_MOST_IMPORTED:] for name in ("news", "added", "changed")}

    def kanban_triage(
        self, task_ids: list[str] | None = None, action: Literal["assess", "list", "accept", "dismiss"] = "assess"
    ) -> Json:
        """Triage these cards, or with no task_ids all that are in triage.

        assess suggests a verdict, priority, tags, assignee and links for each, and changes nothing. list gives the
        suggestions that wait. Use accept and dismiss only when the person asks. Only the person can close a card.
        """
        if action == "list":
            waiting = assessing.suggestions(self.board, TaskFilter())
            return replace(
                waiting, cards=[c for c in waiting.cards if task_ids is None or c.task.id in task_ids]
            ).json()
        if action == "assess":
            return assessing.assess(self.board, self.actor, assessing.AssessRequest(task_ids)).json()
        return assessing.decide(self.board, self.actor, task_ids, TaskFilter(), accept=action == "accept").json()

    def kanban_investigate(self, task_ids: list[str] | None = None, dry_run: bool = False) -> Json:
        """Pay for one agent run on each of these bug reports, or on all in triage, to get a test that reproduces it.

        It takes minutes, so use it only when the person asks. dry_run says how many runs that would be.
        """
        from orchestrator.operations.investigating import InvestigateRequest, investigate

        return investigate(self.board, self.actor, InvestigateRequest(task_ids, dry_run=dry_run)).json()

    def kanban_related(self, task_id: str, limit: int = 10) -> Json:
        """The cards that resemble a card, with likely duplicates marked, and the files that it is likely to touch."""

        return {"ok": True} | assessing.related_json(self.board, task_id, limit)

    def kanban_status(self, hours: int = 24) -> Json:
        """What needs the person, what is ready to merge, what runs, and what finished and was spent in these hours."""
        check_number("number of hours", hours, 1)
        since = max(0, int(time.time()) - hours * 3600)
        return {"ok": True} | asdict(report_on(self.board.home, [self.board], since))

    def kanban_diff(self, task_id: str, stat: bool = False) -> Json:
        """What a task or a whole plan changed in its repository. With stat, only the files."""
        with self.board.read() as store:
            Reader.for_actor(store, self.actor).check_may_diff(task_id)
        return {"ok": True} | diff_json(self.board, task_id, stat=stat, most=_PATCH_CHARACTERS)

    def kanban_stop(self, task_id: str, reason: str = "") -> Json:
        """End a task's run, and its subtasks' runs, and hold it until it is resumed."""
        return {"ok": True, "stopped": [task.id for task in stopping.stop(self.board, self.actor, task_id, reason)]}

    def kanban_pause(self, reason: str = "", stop_runs: bool = False) -> Json:
        """Start nothing new on any board. With stop_runs, also end every run now."""
        return stopping.pause(self.board.home, self.actor, reason, stop_runs=stop_runs).json()

    def kanban_open(self, task_id: str) -> Json:
        """Take a task over: end its run, and get its folder. No worker starts there until kanban_resume.

        On finished work, it gives the folder in which to try the result.
        """
        return takeover.take_over(self.board, self.actor, task_id).json()

    def kanban_resume(self, task_id: str | None = None) -> Json:
        """Let a stopped task go on, or hand back one that you opened. With no task_id, end the pause.

        Use it only when the person asks you to.
        """
        if task_id:
            return stopping.resume_task(self.board, self.actor, task_id).json()
        return stopping.resume(self.board.home, self.actor, only_pause=True).json()

    def _plan(self, verb: planning.Verb, task_id: str, depth: int | None = None) -> Json:
        request = planning.PlanRequest(verb, author=self.actor.name, depth=depth)
        return self._outcome_json(planning.plan_each(self.board, self.actor, [task_id], request)[0])

    def _outcome_json(self, outcome: planning.Outcome) -> Json:
        # A planner's questions, its reason for an approval and the faults of its reply hold a model's words.
        is_own = not isinstance(outcome.error, ModelError) if outcome.error else outcome.ok and not outcome.proposal
        result = outcome.json() | ({"reason": OwnWords(outcome.reason)} if is_own else {})
        if not (problem := outcome.error and outcome.error.problem):
            return result
        return result | {"code": problem.code, "remedies": list(map(self.advice, problem.remedies))}


def _standing(task: Task) -> Json:
    return {"ok": True, "status": task.status, "gated": task.status == Status.TODO}


class _StrictServer(MCPServer):
    """Refuses an argument that a tool does not take. The SDK would drop it, and the agent would never know."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := [argument for argument in arguments if argument not in known]):
                raise ToolError(f"{name} does not take {', '.join(unknown)}. It takes {', '.join(known)}.")
        ticking = asyncio.ensure_future(_report_progress(context))
        try:
            return await super().call_tool(name, arguments, context)
        finally:
            ticking.cancel()


async def _report_progress(context: Context[Any, Any] | None) -> None:
    """A plan or a check can take minutes, and a client may give up on a call of which it hears nothing."""
    seconds = 0
    while context:
        await asyncio.sleep(_PROGRESS_SECONDS)
        seconds += _PROGRESS_SECONDS
        await context.report_progress(seconds, message=f"still working after {seconds} s")


def build_server(board: Board) -> MCPServer:
    actor = Actor.of(board.home.environ)
    actor = replace(
        actor, name=board.home.environ.get("HERMES_PROFILE") or "agent", is_orchestrator=not actor.is_worker
    )
    tools = Tools(board, actor)
    guidance = render("worker_tools.md", task_id=actor.task_id) if actor.is_worker else render("orchestrator.md")
    server = _StrictServer("triago", instructions=guidance, version=version("triago"), log_level="WARNING")
    for name in tools.names:
        hints = ToolAnnotations(
            read_only_hint=name in _ONLY_READ, destructive_hint=name in _DESTRUCTIVE, open_world_hint=False
        )
        server.add_tool(_with_tool_errors(tools, getattr(tools, f"kanban_{name}")), annotations=hints)
    return server


def _with_tool_errors(tools: Tools, tool: Callable[..., Json]) -> Callable[..., Json]:
    """Turns a tool's expected failures into ToolError, the only exception whose text the SDK shows to the agent.

    Outsiders' text in the result is fenced here, for every tool.
    """

    @wraps(tool)
    def explained(**arguments: object) -> Json:
        missing = ""
        try:
            # An agent starts its servers with few of the person's variables, and so may lead this one to another home.
            missing = "" if tools.board.exists() else _NO_BOARD.format(tools.board.storage)
            result = tool(**arguments) | ({"no_board": missing} if missing else {})
            # A pause acts on the whole home, and this board's being unreadable may be one of its problems.
            excused = (StoreError,) if result.get("problems") else ()
            with suppress(*excused), tools.board.read() as store:
                result = Reader.for_actor(store, tools.actor).result(result)
            return result
        except (TriagoError, HomeFileError, OSError) as error:
            problem = problem_of(error)
            lines = [tools.sentence(problem.sentence), *map(tools.advice, problem.remedies), f"code: {problem.code}"]
            raise ToolError("\n".join(filter(None, [missing, *lines]))) from None

    return explained
