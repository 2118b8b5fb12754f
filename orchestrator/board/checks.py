"""Which checks stand between a task and `done`, and the record of what they gave."""

from dataclasses import asdict, dataclass

from orchestrator.board.dependencies import finished_chain
from orchestrator.domain.task import Event, Task
from orchestrator.store.store import Store

# A report that went through Triago's checks leaves one of these events on its run.
PASSED, SKIPPED, NOT_NEEDED = "check_passed", "check_skipped", "check_not_needed"
_RAN = "check_ran"
# A failure's output is needed to mend it. Of a pass, the last lines say enough.
_PASSED_CHARACTERS = 400


@dataclass(frozen=True)
class Result:
    """What one of a person's shell commands gave."""

    command: str
    # How it failed, such as "exited with status 1". Empty if it passed.
    problem: str
    output: str

    @classmethod
    def of(cls, event: Event) -> "Result":
        return cls(event.text("command"), event.text("problem"), event.text("output"))

    def __str__(self) -> str:
        return f"`{self.command}` {self.problem or 'passed'}"


def checks_of(store: Store, task: Task) -> tuple[str, ...]:
    """The project's check, if the task works in its repository, and then the task's own."""
    return tuple(dict.fromkeys(filter(None, [projects_check(store, task), store.checks.of(task.id)])))


def projects_check(store: Store, task: Task) -> str:
    project = store.project.of(store.workspaces.of(task.id)) if task.workspace_kind == "worktree" else None
    return project.check if project else ""


def record(store: Store, task: Task, result: Result, tree: str | None) -> None:
    """`tree` is git's id of the files that were checked."""
    output = result.output if result.problem else result.output[-_PASSED_CHARACTERS:]
    with store.transaction():
        store.events.add(task.id, _RAN, asdict(result) | {"output": output, "tree": tree}, task.current_run_id)


def results_of(store: Store, task: Task) -> list[Result]:
    """The last result of each of the task's checks."""
    last = {event.text("command"): event for event in store.events.of(task.id) if event.kind == _RAN}
    return [Result.of(event) for event in last.values()]


def failure_in_run(store: Store, task: Task) -> Result | None:
    """The last check of the task's current run, if it failed."""
    event = store.events.latest(task.id, _RAN)
    return Result.of(event) if event and event.run_id == task.current_run_id and event.text("problem") else None


def result_for(store: Store, task: Task, command: str, tree: str) -> Result | None:
    """What the command last gave for exactly these files, in this task or in one that it was built on."""
    for one in [task, *finished_chain(store.links.prerequisites, task)]:
        for event in reversed(store.events.of(one.id)):
            if event.kind == _RAN and (event.text("command"), event.text("tree")) == (command, tree):
                return Result.of(event)
    return None


def was_skipped(store: Store, task: Task) -> bool:
    event = store.events.latest(task.id, PASSED, SKIPPED, NOT_NEEDED)
    return event is not None and event.kind == SKIPPED
