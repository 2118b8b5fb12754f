"""Which checks stand between a task and `done`, and the record of what they gave."""

from dataclasses import asdict, replace

from orchestrator.board.dependencies import finished_chain
from orchestrator.domain.run import CheckResult
from orchestrator.domain.task import Task
from orchestrator.store.store import Store

# A failure's output is needed to mend it. Of a pass, the last lines say enough.
_PASSED_CHARACTERS = 400


def checks_of(store: Store, task: Task) -> tuple[str, ...]:
    """The project's check, if the task works in its repository, and then the task's own."""
    return tuple(dict.fromkeys(filter(None, [projects_check(store, task), store.checks.of(task.id)])))


def commands_of(store: Store, task: Task) -> tuple[str, ...]:
    """Its checks, and the set-up that comes before them."""
    project = store.project.of(store.workspaces.of(task.id))
    return (*([project.setup] if project and project.setup else []), *checks_of(store, task))


def projects_check(store: Store, task: Task) -> str:
    project = store.project.of(store.workspaces.of(task.id)) if task.workspace_kind == "worktree" else None
    return project.check if project else ""


def record(store: Store, task: Task, result: CheckResult, tree: str | None) -> None:
    """`tree` is git's id of the files that were checked."""
    result = result if result.problem else replace(result, output=result.output[-_PASSED_CHARACTERS:])
    with store.transaction():
        store.checks.add_result(task, result, tree)
        store.events.add(task.id, "check_ran", asdict(result) | {"tree": tree}, task.current_run_id)


def record_passage(store: Store, task: Task, by: str, *, skipped: bool, has_run: bool) -> None:
    """Record that a report has been through the task's checks. Call inside a transaction."""
    store.runs.record(task.id, task.current_run_id, is_checked=True)
    store.progress.record(task.id, check_skipped=skipped)
    kind = "check_skipped" if skipped else "check_passed" if has_run else "check_not_needed"
    store.events.add(task.id, kind, {"by": by}, task.current_run_id)


def results_of(store: Store, task: Task) -> list[CheckResult]:
    """The last result of each of the task's checks. The failure of one that has been replaced no longer counts."""
    last = {result.command: result for result in store.checks.results(task.id)}
    return [one for one in last.values() if not one.problem or one.command in commands_of(store, task)]


def failure_in_run(store: Store, task: Task) -> CheckResult | None:
    """The last check of the task's current run, if it failed."""
    results = store.checks.results(task.id, run_id=task.current_run_id)
    return results[-1] if results and results[-1].problem else None


def result_for(store: Store, task: Task, command: str, tree: str) -> CheckResult | None:
    """What the command last gave for exactly these files, in this task or in one that it was built on."""
    chain = [task, *finished_chain(store.links.prerequisites, task)]
    return next(
        (found[-1] for one in chain if (found := store.checks.results(one.id, command=command, tree=tree))), None
    )


def was_skipped(store: Store, task: Task) -> bool:
    return bool(store.progress.of(task.id).check_skipped)
