"""Which checks stand between a task and `done`, and the record of what they gave."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from orchestrator.board.dependencies import finished_chain
from orchestrator.domain.run import CheckResult, CheckStanding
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


def record(store: Store, task: Task, result: CheckResult, tree: str | None, version: str | None = None) -> None:
    """`tree` is git's id of the files that were checked. For a merge, `version` is that of the work's own files."""
    result = result if result.problem else replace(result, output=result.output[-_PASSED_CHARACTERS:])
    with store.transaction():
        store.checks.add_result(task, result, tree, version)
        store.events.add(task.id, "check_ran", asdict(result) | {"tree": tree}, task.current_run_id)


def record_passage(store: Store, task: Task, by: str, *, skipped: bool, has_run: bool) -> None:
    """Record that a report has been through the task's checks. Call inside a transaction."""
    store.runs.record(task.id, task.current_run_id, is_checked=True)
    store.progress.record(task.id, check_skipped=skipped)
    kind = "check_skipped" if skipped else "check_passed" if has_run else "check_not_needed"
    store.events.add(task.id, kind, {"by": by}, task.current_run_id)


def standings(store: Store, task: Task, tree: str | None) -> list[CheckStanding]:
    """Each of the task's checks, for the version of its work that has these files. None is for work with no branch.

    What a replaced check gave is told until all the present ones have run.
    """
    ever = {one.command: one for one in store.checks.results(task.id)}
    here = {one.command: one for one in store.checks.on_version(task.id, tree)} if tree else ever
    shared = projects_check(store, task)
    if tree and shared and shared not in here and (result := result_for(store, task, shared, tree)):
        here[shared] = result
    commands, due = commands_of(store, task), checks_of(store, task)
    present = []
    for command in dict.fromkeys(commands):
        if result := here.get(command):
            present.append(CheckStanding(command, result.problem, result.output))
        elif command in due:
            earlier = "" if command not in ever else "failed" if ever[command].problem else "passed"
            present.append(CheckStanding(command, has_run=False, earlier=earlier))
    if due and all(command in here for command in due):
        return present
    replaced = (one for one in here.values() if one.command not in commands)
    return [*(CheckStanding(one.command, one.problem, one.output, is_replaced=True) for one in replaced), *present]


def doubt_in(found: Sequence[CheckStanding]) -> str | None:
    """A clause for a list of finished work, if this version has not passed all its checks."""
    if failed := next((one for one in found if one.problem and not one.is_replaced), None):
        return f"its check {failed.problem}"
    has_run = all(one.has_run for one in found)
    if any(one.problem for one in found):
        return "it failed an earlier check" + ("" if has_run else ", and the present one has not run")
    return None if has_run else "its check has not run on this version"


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
