"""Who is acting: a person, or the worker of one run."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.domain import Task
from orchestrator.errors import Conflict


@dataclass(frozen=True)
class Actor:
    name: str = "user"
    task_id: str | None = None
    run_id: str | None = None

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Actor":
        task_id, run_id = (environ.get(f"HERMES_KANBAN_{name}") or None for name in ("TASK", "RUN_ID"))
        return cls(environ.get("HERMES_PROFILE") or "user", task_id, run_id)

    def check_may_change(self, task: Task) -> None:
        """A worker ends only its own task, and only while its run is the current one."""
        if self.task_id and task.id != self.task_id:
            raise Conflict(f"The worker of {self.task_id} cannot do that to {task.id}. Comment on it instead.")
        if self.task_id and self.run_id and self.run_id != str(task.current_run_id):
            raise Conflict(f"Run {self.run_id} of {task.id} is over, so its report is refused. Stop working on it.")

    def check_is_person(self, what: str) -> None:
        if self.task_id:
            raise Conflict(f"Only a person can {what}, and this is the worker of {self.task_id}.")


PERSON = Actor()
