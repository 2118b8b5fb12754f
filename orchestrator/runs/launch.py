"""Starts one worker for a claimed task."""

import json
import os
import pickle
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from orchestrator import agents, processes
from orchestrator.agents.programs import Job, Program, has_flag
from orchestrator.board import delivery
from orchestrator.board.board import Board, folder_name
from orchestrator.board.checks import checks_of
from orchestrator.board.editing import note
from orchestrator.domain.problem import Conflict
from orchestrator.domain.proof import PROOF_RUNS
from orchestrator.domain.records import frozen
from orchestrator.domain.run import RunPhase, Worker
from orchestrator.domain.task import Task
from orchestrator.home import PYTHON
from orchestrator.limits import COMMAND_SECONDS
from orchestrator.processes import PIPE, Command
from orchestrator.runs import confinement, environment, metering
from orchestrator.runs.brief import worker_context
from orchestrator.runs.lanes import CHECK, Lane
from orchestrator.runs.shell import captured, open_log
from orchestrator.runs.turns import port_of
from orchestrator.sandbox import relay
from orchestrator.sandbox.policy import outside as outside_sandbox
from orchestrator.secrecy.known import Known
from orchestrator.store.hermes_versions import EFFORT, PROVIDER
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import Prepared, expected_folder, make_folder
from prompts.render import render

if TYPE_CHECKING:
    from orchestrator.config import KanbanSettings

# An agent needs some limit for a call of its tools. A week fits every one's timer.
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600
# This script leads the worker's process group. It starts the agent only once its own pid is on the board. Normally the
# dispatcher records the pid and then writes "go". If the dispatcher has died, the script registers itself. Afterwards
# it writes the agent's exit status to a file, where any later dispatcher can find it. The agent's command line is
# passed as arguments, so the shell never interprets it.
#
# Its standard error arrives as the log writer's socket, because sh can name only the descriptors 0 to 9. The script
# ends once the writer has saved the output, so whoever sees the worker dead finds the log complete.
_LEADER = """
exec 3>&2 2>&1
python=$1 lane=$2 input=$3 status=$4; shift 4
read -r go || "$python" -P -m orchestrator.dispatch.register $$ "$lane" || exit
"$@" <"$input" 3>&-
code=$?
umask 077
echo $code >"$status"
exec >&- 2>&-
echo >&3
read -r saved <&3
"""


@frozen
class Handover:
    """What runs/driver.py needs to start an agent."""

    lane: str
    job: Job
    command: Command
    # How often an agent that ends with no report is asked for one.
    most_asks: int = 2

    def driver(self, board: Board) -> Command:
        (file := self.job.brief.with_name("handover")).touch(mode=0o600)
        file.write_bytes(pickle.dumps(self))
        # It is not confined, so it must find no program or module among the agent's files.
        variables = outside_sandbox(environment.for_triago_process(board.home), self.job.workspace)
        variables |= {**self.job.identity, "TRIAGO_BRIEF": str(self.job.brief)}
        return Command("run", [*PYTHON, "orchestrator.runs.driver", str(file)], file.parent, variables)


def launch(board: Board, store: Store, task: Task, lane: Lane, settings: "KanbanSettings") -> processes.Child:
    """Start the worker and record its pid. Raises TriagoError or OSError if it could not be started."""
    run_id = task.current_run_id or 0
    folder = board.run_folder(task.id, run_id)
    for private in (folder.parent, folder):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    known = Known.of(board.home)
    if task.workspace_kind == "worktree":
        workspace = expected_folder(board, store, task)
        command, stdin = _worktree_run(board, task, lane, workspace), os.devnull
    else:
        workspace = make_folder(board, store, _with_checked_folder(board, store, task, lane))
        command, stdin = worker_command(board, store, store.tasks.get(task.id), lane, Prepared(workspace), known)
    leader = [_LEADER, PYTHON[0], lane.name, stdin, str(folder / "status")]
    with (
        _log_for_attempt(board, store, task, settings) as log,
        captured(log, known.secrets_in_output, settings.worker_log_rotate_bytes, folder) as capture,
    ):
        process = processes.start(command, PIPE, capture.output, capture.control.fileno(), leader=leader)
    assert process.stdin
    try:
        register(store, task.id, run_id, process.pid, lane.name, workspace, event="spawned")
    except BaseException:
        process.kill()
        process.communicate()
        raise
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(b"go\n")
    return process


@contextmanager
def _log_for_attempt(board: Board, store: Store, task: Task, settings: "KanbanSettings") -> Iterator[IO[bytes]]:
    """A task's attempts share one log, so one that follows another's output gets a heading."""
    with open_log(board.log(task.id), settings) as log:
        start = log.seek(0, os.SEEK_END)
        _write_private(board.run_folder(task.id, task.current_run_id or 0) / "log-start", str(start))
        if start:
            log.write(f"\n--- Attempt {len(store.runs.of(task.id))} ---\n".encode())
        yield log


def worker_command(
    board: Board, store: Store, task: Task, lane: Lane, prepared: Prepared, known: Known
) -> tuple[Command, str]:
    """Write the brief. Returns the command to start in the prepared folder, and the file for its standard input."""
    folder, profile = board.run_folder(task.id, task.current_run_id or 0), task.assignee or ""
    brief = board.brief_file(task.id, task.current_run_id or 0)
    with store.snapshot():
        context = worker_context(board, store, task.id, hurried=task.workspace_kind != "worktree", names_conflict=False)
        is_root, comments = bool(store.parts.subtasks(task.id)), delivery.comments_for(store, task)
    if lane.name != CHECK:
        delivery.record(store, task, comments)
    unmerged = [prepared.conflict.source.branch] if prepared.conflict else []
    program, resume = agents.in_lane(lane.name), metering.conversation_to_resume(store, task, lane.name)
    resume = resume if resume and program and program.resumes(lane.argv[0]) else None
    if program:
        confinement.check_may_start(board.home, store, task)
    policy = confinement.begin_run(board, store, task, prepared.path)
    uses_tools = program is None or program.uses_tools
    may_mend = bool(program and program.reads_answers)
    guidance = render(
        "worker.md", uses_tools=uses_tools, may_mend=may_mend, is_root=is_root, task=task, unmerged=unmerged
    )
    if program and (policy or program.confinement.allow_list):
        guidance += "\n" + render("sandbox.md", policy=policy, allowed=program.confinement.allow_list)
    if resume:
        guidance = f"{render('resumed.md')}\n\n{guidance}"
    if task.workspace_kind == "worktree":
        guidance += "\n\n" + render("worktree.md", task=task, prepared=prepared)
    _write_private(brief, f"{guidance}\n\n{context}\n")

    identity = environment.identity(board, task, prepared.path)
    # Triago's own code gets the dispatcher's environment, since a worker's PATH leads to programs that it can write.
    variables = outside_sandbox(environment.for_triago_process(board.home), prepared.path)
    if policy:
        outside = variables | identity | {"TRIAGO_BRIEF": str(brief)}
        identity |= relay.start(folder, [*PYTHON, "orchestrator.cli.relayed"], outside)
    if program:
        given = environment.for_profile(board.home, known, profile)
        environment.save_for_run(folder, given.inherited_secrets)
        variables = dict(given.variables)
        if project := store.project.of(store.workspaces.of(task.id)):
            variables = environment.in_project(board.home, variables, project, prepared.path)
        variables["PORT"] = port_of(board.home, folder)
    variables |= identity | {"TRIAGO_BRIEF": str(brief)}
    budget = _allowance(board, store, task, lane, program) if program else None
    if lane.name != CHECK:
        metering.write_start(folder, lane.name, variables, prepared.path, resume, budget)
    if program is None:
        module = "orchestrator.workers.repeat_report" if lane.name == CHECK else "orchestrator.workers.model"
        # Not in the task's folder, where a relative entry of PATH or PYTHONPATH would lead to an agent's code.
        return Command("run", [*PYTHON, module], folder, variables), os.devnull

    checks, extras = checks_of(store, task), store.tasks.extras(task.id)
    job = Job(
        argv=lane.argv,
        task_id=task.id,
        run_id=task.current_run_id or 0,
        profile=profile,
        workspace=prepared.path,
        brief=brief,
        server=[*PYTHON, "orchestrator", "mcp"],
        identity=identity,
        environ=variables,
        check_seconds=_check_seconds(store, task, checks),
        checks=checks,
        model=task.model_override,
        provider=str(extras.get(PROVIDER) or ""),
        effort=str(extras.get(EFFORT) or ""),
        budget_usd=budget,
        resume=resume,
        resumed_usd=sum(run.usd or 0 for run in store.usage.of(task.id) if run.conversation == resume) if resume else 0,
        skills=task.skills,
        goal_mode=bool(task.goal_mode),
        board_is_file=board.backend.hermes_can_open and not policy,
        extra_args=lane.extra_args,
    )
    job = replace(job, policy=policy and program.confinement.widened(policy, job))
    call = program.invocation(job)
    for kind, text in call.notes.items():
        note(store, task.id, kind, text)
    executable = str(prepared.path / call.argv[0]) if "/" in call.argv[0] else call.argv[0]
    if not shutil.which(executable, path=call.environment.get("PATH")):
        raise Conflict(f"'{call.argv[0]}' is not an executable that the worker can find")
    around = None if program.confinement.is_its_own else job.policy
    command = Command("worker", call.argv, prepared.path, call.environment, around)
    if program.protocol:
        return Handover(lane.name, job, command).driver(board), os.devnull
    return command, str(brief) if call.reads_brief else os.devnull


def _check_seconds(store: Store, task: Task, checks: Sequence[str]) -> int:
    """Completing may run the set-up and each check, one after another, wait for their turns, and make the proof."""
    project = store.project.of(store.workspaces.of(task.id))
    waiting = _LONGEST_WAIT_SECONDS if project and not project.checks_overlap else 0
    each = task.max_runtime_seconds or COMMAND_SECONDS
    proving = PROOF_RUNS * (COMMAND_SECONDS + each) if project and project.check else 0
    return waiting + COMMAND_SECONDS + max(1, len(checks)) * each + proving


def _allowance(board: Board, store: Store, task: Task, lane: Lane, program: Program) -> float | None:
    """For a program that takes a limit. It would also apply that to a subscription's use, which is not billed."""
    takes_ours = program.budget_flag and not has_flag(lane.extra_args, program.budget_flag)
    if not takes_ours or metering.is_on_subscription(store, str(task.assignee), lane.name):
        return None
    # Imported here, because every worktree's run loads this module, and most need no settings.
    from orchestrator import config
    from orchestrator.planning import daily_limits

    settings = config.load(replace(board.home, profile=None)).kanban
    left_today = settings.daily_agent_usd - daily_limits.billed_to_agents(board.home, store.clock())
    return metering.share(store, task, left_today, settings.max_spawn)


def _worktree_run(board: Board, task: Task, lane: Lane, workspace: Path) -> Command:
    """The command that runs dispatch/worktree_run.py, which makes the worktree and then starts the worker.

    A checkout can be slow, so it must not happen in the tick.
    """
    folder = board.run_folder(task.id, task.current_run_id or 0)
    variables = environment.for_triago_process(board.home) | environment.identity(board, task, workspace)
    variables.pop("GIT_CEILING_DIRECTORIES")
    argv = [*PYTHON, "orchestrator.dispatch.worktree_run", json.dumps(astuple(lane))]
    variables["TRIAGO_BRIEF"] = str(board.brief_file(task.id, task.current_run_id or 0))
    return Command("run", argv, folder, variables)


def _with_checked_folder(board: Board, store: Store, task: Task, lane: Lane) -> Task:
    """A worker that writes the board itself deletes its scratch folder. A task with a check gets one that it spares."""
    is_new_scratch = task.workspace_kind == "scratch" and not task.workspace_path
    if (
        is_new_scratch
        and (program := agents.in_lane(lane.name))
        and program.writes_the_board
        and store.checks.of(task.id)
    ):
        return replace(task, workspace_path=str(board.checked_workspaces / folder_name(task.id)))
    return task


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")


def register(store: Store, task_id: str, run_id: int, pid: int, lane: str, folder: Path, *, event: str) -> None:
    fingerprint = processes.fingerprint(pid)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.current_run_id != run_id or fingerprint is None:
            raise Conflict(f"run {run_id} of {task_id} ended before its worker started")
        if task.worker_pid == pid:
            return
        store.tasks.update(task, worker_pid=pid)
        # Restart the run's clock, so that making the workspace does not use up the time limit.
        store.runs.update(run_id, worker_pid=pid, started_at=store.now())
        store.runs.record(
            task.id, run_id, phase=RunPhase.PREPARE if task.workspace_kind == "worktree" else RunPhase.EXECUTE
        )
        # If a runner starts the worker, the dispatcher has already stored the worker's row.
        worker = store.workers.find(run_id) or Worker(run_id, task.id, task.assignee or "", 0, "", "", lane)
        store.workers.put(replace(worker, pid=pid, fingerprint=fingerprint, folder=str(folder), lane=lane))
        details = {} if event == "spawned" else {"started_at": processes.started_at(pid)}
        store.events.add(
            task.id, event, {"pid": pid} | details | ({"station": worker.runner} if worker.runner else {}), run_id
        )
