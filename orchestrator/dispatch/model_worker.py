"""The model lane: a worker with no tools, for work that is only reading and writing text, and for judging."""

import sys
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from orchestrator import config
from orchestrator.board.actor import Actor
from orchestrator.board.blocking import block
from orchestrator.board.board import Board
from orchestrator.board.completion import Report, complete
from orchestrator.board.context import worker_context
from orchestrator.board.create import NewTask
from orchestrator.board.subtasks import create_as
from orchestrator.credentials import Credentials
from orchestrator.dispatch.supervise import PROVIDER_IS_UNUSABLE
from orchestrator.errors import ConfigError, TriagoError
from orchestrator.home import Home
from orchestrator.llm.connection import Connection
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.repair import BadReply
from orchestrator.llm.resolve import resolve_for_worker
from orchestrator.llm.transport import Failure, Silent
from orchestrator.store.store import Store
from profiles.profile import ProfileError
from profiles.traits import soul_of
from prompts.model import Model, Note, Prompt, Reply, Text
from prompts.render import render
from specifier.spec import Title


class Work(Reply):
    outcome: Literal["done", "blocked"]
    summary: Text
    result: Note = Field(default_factory=str)


class Gap(Reply):
    title: Title
    body: Text
    assignee: Text


def _verdict_schema(names: list[str], max_tasks: int) -> "type[Verdict]":
    class Checked(Verdict):
        @model_validator(mode="after")
        def _is_consistent(self) -> Self:
            if (self.outcome == "more") != bool(self.tasks) or len(self.tasks) > max_tasks:
                raise ValueError(f"give 1 to {max_tasks} tasks if the outcome is 'more', and otherwise none")
            if unknown := [task.assignee for task in self.tasks if task.assignee.lower() not in names]:
                raise ValueError(f"'{unknown[0]}' is not on the team ({', '.join(names)})")
            return self

    return Checked


class Verdict(Reply):
    summary: Text
    outcome: Literal["done", "more", "blocked"]
    tasks: list[Gap] = Field(default_factory=list)


def work(store: Store, home: Home, actor: Actor, model: Model, max_tasks: int) -> None:
    task_id = str(actor.task_id)
    with store.snapshot():
        context, is_root = worker_context(store, task_id), bool(store.parts.subtasks(task_id))
    reply: Work | Verdict
    if is_root:
        team = [profile for profile in home.roster.all() if profile.routable]
        schema = _verdict_schema([profile.name for profile in team], max_tasks)
        reply = model.ask(Prompt(render("judge.system.md", team=team), context), schema)
    else:
        soul = soul_of(home.roster.folder(actor.name))
        reply = model.ask(Prompt(render("model_worker.system.md", soul=soul), context), Work)
    result = reply.result if isinstance(reply, Work) else ""
    print(f"{reply.outcome}: {reply.summary}\n\n{result}".strip())
    with store.transaction():
        if reply.outcome == "blocked":
            block(store, task_id, reply.summary, actor)
            return
        for gap in reply.tasks if isinstance(reply, Verdict) else ():
            create_as(store, actor, NewTask(gap.title, gap.body, gap.assignee, created_by=actor.name))
        complete(store, task_id, Report(result or None, reply.summary), actor)


def main() -> int:
    home = Home.locate()
    actor = Actor.of(home.environ)
    home = replace(home, profile=actor.name)
    task_id = str(actor.task_id)
    try:
        settings = config.load(home)
        with (
            Board.locate(home).write() as store,
            Connection(resolve_for_worker(settings, Credentials.load(home))) as connection,
        ):
            ledger = Ledger(
                store, "work", task_id, actor.name, lambda: actor.check_may_change(store.tasks.get(task_id))
            )
            try:
                work(store, home, actor, connection.model(ledger, Silent()), settings.kanban.max_plan_tasks)
            except (BadReply, Failure) as error:
                if isinstance(error, Failure) and error.kind not in ("refused", "too_long"):
                    raise
                # The same brief would only be paid for again.
                block(store, task_id, str(error), actor)
    except (TriagoError, ProfileError) as error:
        print(f"triago: {error}", file=sys.stderr)
        is_final = isinstance(error, ConfigError) or (
            isinstance(error, Failure) and error.kind in ("auth", "billing", "no_model")
        )
        return PROVIDER_IS_UNUSABLE if is_final else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
