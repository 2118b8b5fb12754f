"""The model lane: a worker with no tools, for work that is only reading and writing text, and for judging."""

import sys
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from decomposer.routing import shortlist
from orchestrator import config
from orchestrator.agents import PROVIDER_IS_UNUSABLE
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.create import NewTask
from orchestrator.board.team import team
from orchestrator.config import KanbanSettings
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import ConfigError, TriagoError
from orchestrator.domain.task import Actor, Task
from orchestrator.home import Home
from orchestrator.llm.connection import Connection
from orchestrator.llm.endpoint import resolve_for_worker
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.repair import BadReply
from orchestrator.llm.transport import Failure, Silent
from orchestrator.operations import completing, runs, tasks
from orchestrator.planning import daily_limits
from orchestrator.runs.brief import PATCH_CHARACTERS, worker_context
from orchestrator.runs.lanes import KnownGap, known_gap, who_can_edit
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import gate_for
from profiles.roster import soul_of
from prompts import overrides
from prompts.model import Model, Note, Prompt, Reply, Text
from prompts.overrides import HomeFileError
from prompts.render import examples, render
from specifier.card import Card
from specifier.spec import Risk, Title

_SMALL_PATCH_CHARACTERS = 3000


class Work(Reply):
    outcome: Literal["done", "blocked"]
    summary: Text
    result: Note = Field(default_factory=str)


class Gap(Reply):
    title: Title
    body: Text
    assignee: Text
    risk: Risk = Field(default_factory=lambda: None)


class Verdict(Reply):
    summary: Text
    outcome: Literal["done", "more", "blocked"]
    tasks: list[Gap] = Field(default_factory=list)


class PlainVerdict(Reply):
    """For a small model, which lists the finished tasks again when it is offered new ones."""

    summary: Text
    outcome: Literal["done", "blocked"]


def work(board: Board, store: Store, actor: Actor, model: Model, settings: KanbanSettings) -> None:
    """Asks the model to do the task, or to judge it if it is a root, and reports the result."""
    task_id = str(actor.task_id)
    task, most = store.tasks.get(task_id), _SMALL_PATCH_CHARACTERS if model.small else PATCH_CHARACTERS

    def ask(patch_characters: int) -> Work | Verdict | PlainVerdict:
        with store.snapshot():
            context = worker_context(board, store, task_id, patch_characters, has_tools=False)
        return _ask(board, store, task, model, settings, context)

    try:
        reply = ask(most)
    except Failure as error:
        if error.kind != "too_long" or task.workspace_kind != "worktree":
            raise
        # The patch is the one part of the brief that is not a person's or a worker's words.
        reply = ask(0)
    result = reply.result if isinstance(reply, Work) else ""
    print(f"{reply.outcome}: {reply.summary}\n\n{result}".strip())
    if reply.outcome == "blocked":
        runs.block(board, actor, task_id, reply.summary)
        return
    with store.transaction():
        for gap in reply.tasks if isinstance(reply, Verdict) else ():
            reason = _reason_to_wait(gap, settings)
            new = NewTask(gap.title, gap.body, gap.assignee, created_by=actor.name, needs_approval=reason)
            tasks.create(board, actor, new)
    completing.complete(board, actor, task_id, Report(result or None, reply.summary))


def _ask(
    board: Board, store: Store, task: Task, model: Model, settings: KanbanSettings, context: str
) -> Work | Verdict | PlainVerdict:
    home, subtasks = board.home, store.parts.subtasks(task.id)
    if not subtasks:
        soul = soul_of(home.roster.folder(str(task.assignee)))
        few_shot = examples("model_worker.examples.toml", lambda case: case["brief"]) if model.small else ()
        return model.ask(Prompt(render("model_worker.system.md", soul=soul), context, few_shot), Work)
    gap, involved = known_gap(store, task), [part.assignee or "" for part in subtasks]
    if gap and model.small:
        # A small model is not offered new tasks, so this one is made without it.
        assignee = who_can_edit(home, store, task) or involved[0]
        added = Gap.model_construct(title=gap.title, body=gap.body, assignee=assignee, risk="")
        return Verdict(summary=f"One task was added: {gap.title}", outcome="more", tasks=[added])
    roster = shortlist(model.similarity, Card(task.title, task.body or ""), team(home).all(), keep=involved)
    prompt = Prompt(render("judge.system.md", roster=roster, small=model.small), context)
    if model.small:
        return model.ask(prompt, PlainVerdict)
    return model.ask(prompt, _verdict_schema([profile.name for profile in roster], settings.max_plan_tasks, gap))


def main() -> int:
    board = Board.locate(Home.locate())
    actor = Actor.of(board.home.environ)
    own, task_id = replace(board.home, profile=actor.name), str(actor.task_id)
    overrides.use(own.prompt_overrides)
    try:
        # The limits come from the dispatcher's config, so that a profile's own config cannot raise them.
        settings = config.load(replace(own, profile=None)).kanban
        with (
            board.kept_open() as board,
            board.write() as store,
            Connection(resolve_for_worker(config.load(own), Credentials.load(own))) as connection,
        ):

            def check_before_call() -> None:
                actor.check_run_is_current(store.tasks.get(task_id))
                daily_limits.check_calls(own, settings, store.clock())

            ledger = Ledger(store, "work", task_id, actor.name, check_before_call, automatic=True)
            try:
                work(board, store, actor, connection.model(ledger, gate_for(board, store), Silent()), settings)
            except (BadReply, Failure) as error:
                if isinstance(error, Failure) and error.kind not in ("refused", "too_long"):
                    raise
                # Block the task, since a retry would pay to send the same brief and fail in the same way.
                runs.block(board, actor, task_id, str(error))
    except (TriagoError, HomeFileError) as error:
        print(f"triago: {error}", file=sys.stderr)
        is_final = isinstance(error, ConfigError) or (
            isinstance(error, Failure) and error.kind in ("auth", "billing", "no_model")
        )
        return PROVIDER_IS_UNUSABLE if is_final else 1
    return 0


def _reason_to_wait(gap: Gap, settings: KanbanSettings) -> str:
    if settings.approval != "risky":
        return "a judge added it, and every plan needs approval here" if settings.approval == "always" else ""
    if gap.risk is None:
        return "a judge added it, and did not say whether it can be taken back"
    return gap.risk and f"a judge added it, and it cannot be taken back ({gap.risk.replace('_', ' ')})"


def _verdict_schema(names: list[str], max_tasks: int, gap: KnownGap | None) -> "type[Verdict]":
    """A Verdict that also checks its new tasks: their number, and that each assignee is one of `names`."""

    class Checked(Verdict):
        @model_validator(mode="after")
        def _is_consistent(self) -> Self:
            if (self.outcome == "more") != bool(self.tasks) or len(self.tasks) > max_tasks:
                raise ValueError(f"give 1 to {max_tasks} tasks if the outcome is 'more', and otherwise none")
            if gap and self.outcome == "done":
                raise ValueError(f"the outcome cannot be 'done', because this still needs a task: {gap.title}")
            if unknown := [task.assignee for task in self.tasks if task.assignee.lower() not in names]:
                raise ValueError(f"'{unknown[0]}' is not on the team ({', '.join(names)})")
            return self

    return Checked


if __name__ == "__main__":
    sys.exit(main())
