"""Who is acting: a person, the worker of one run, or an agent that routes work. See operations/permissions.py."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.domain import Task
from orchestrator.errors import Conflict


@dataclass(frozen=True)
class Actor:
    name: str = "user"
    # A worker's task and run.
    task_id: str | None = None
    run_id: str | None = None
    # An agent that a person has given the MCP tools, outside any run.
    is_orchestrator: bool = False

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Actor":
        task_id, run_id = (environ.get(f"HERMES_KANBAN_{name}") or None for name in ("TASK", "RUN_ID"))
        return cls(environ.get("HERMES_PROFILE") or "user", task_id, run_id)

    @property
    def is_worker(self) -> bool:
        return self.task_id is not None

    @property
    def is_agent(self) -> bool:
        return self.is_worker or self.is_orchestrator

    def check_run_is_current(self, own: Task) -> None:
        """Keeps a worker that has reported, or that was replaced, from changing what a later run sees."""
        if self.run_id and self.run_id != str(own.current_run_id):
            raise Conflict(f"Run {self.run_id} of {own.id} is over, so this is refused. Stop working on it.")


PERSON = Actor()
