"""Runs a person's shell commands in a workspace, and captures their output, or a worker's, in the task's log."""

import json
import os
import re
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.domain.landing import Project
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckResult, TimedOut
from orchestrator.domain.task import Task
from orchestrator.home import PYTHON, Home
from orchestrator.limits import COMMAND_SECONDS
from orchestrator.runs import environment, turns
from orchestrator.sandbox.policy import Policy
from orchestrator.secrecy.known import DATABASE_PASSWORD, Known
from orchestrator.store import log_file
from orchestrator.store.log_file import abridged
from orchestrator.store.store import Store
from orchestrator.workspaces.changes import restore, survey
from orchestrator.workspaces.exclusions import noting_generated
from orchestrator.workspaces.sandboxed import remove_temporary
from orchestrator.workspaces.worktree import Worktree
from profiles.profile import DEFAULT

if TYPE_CHECKING:
    from orchestrator.config import KanbanSettings

# The writer gets only what Python needs to start. With a run's variables, it would be stopped as part of that run.
_FOR_PYTHON = ("PYTHON", "LD_", "DYLD_", "HOME")


@frozen
class Capture:
    # The pipe to give a process as its standard output.
    output: int
    control: socket.socket

    def finish(self) -> int | None:
        """Wait until the output so far is in the file, and return its size before any cut. None if the writer died."""
        with suppress(OSError, ValueError):
            self.control.sendall(b"\n")
            return int(self.control.recv(32))
        return None


@contextmanager
def captured(
    file: IO[bytes], secrets: Mapping[str, str], limit: int, run_folder: Path | None = None
) -> Iterator[Capture]:
    """Start a log writer on a file that is open for reading and appending. It goes on after the block."""
    settings = json.dumps({"secrets": secrets, "limit": limit, "run_folder": str(run_folder or "")}).encode()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            writer = subprocess.Popen(
                [*PYTHON, "orchestrator.dispatch.log_writer", str(theirs.fileno()), str(len(settings))],
                cwd="/",
                env={name: value for name, value in os.environ.items() if name.startswith(_FOR_PYTHON)},
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        # Nothing else waits for the writer, which would otherwise stay a zombie under a daemon.
        threading.Thread(target=writer.wait, daemon=True).start()
        assert writer.stdin
        with writer.stdin as pipe:
            ours.sendall(settings)
            yield Capture(pipe.fileno(), ours)


def open_log(path: Path, settings: "KanbanSettings") -> IO[bytes]:
    """Open and lock a task's log for a new run.

    The log is rotated first if it is large, or if a process from an earlier run still writes to it. Two writers on one
    file would cut out each other's output.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    log = _open_private(path)
    if log.tell() > settings.worker_log_rotate_bytes or not log_file.lock(log.fileno()):
        log.close()
        _rotate(path, settings.worker_log_backup_count)
        log = _open_private(path)
        log_file.lock(log.fileno())
    return log


def _open_private(path: Path) -> IO[bytes]:
    path.touch(mode=0o600)
    # Hermes or an older Triago may have made the file. If another user did, its mode is theirs to choose.
    with suppress(PermissionError):
        path.chmod(0o600)
    return path.open("a+b", buffering=0)


def _rotate(log: Path, backups: int) -> None:
    generations = [log, *(Path(f"{log}.{number}") for number in range(1, backups + 1))]
    generations[-1].unlink(missing_ok=True)
    for older, newer in zip(generations[::-1], generations[-2::-1], strict=False):
        with suppress(FileNotFoundError):
            newer.rename(older)


# How much of a command's output is kept.
_FIRST_BYTES, _LAST_BYTES = 1000, 6000
# One of the worktree's records, with the set-up command that last passed there and the commit that it saw.
_SET_UP_RECORD = "triago-set-up"
# Runs its arguments, and kills their process group when standard input ends. That is a pipe from this process, so the
# command cannot outlive it, however it dies.
_WATCHED = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_DEPENDENCY_FILE = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|.*(requirements|constraints).*\.(txt|in)|Pipfile|environment\.ya?ml|package\.json"
    r"|Cargo\.toml|go\.(mod|sum)|Gemfile|composer\.json|mix\.exs|pom\.xml|.*\.(gradle(\.kts)?|csproj|gemspec)"
    r"|.*[.-]lock(b|\.json|\.yaml)?"
)


@frozen
class Shell:
    """A folder, and the environment and the sandbox that commands get there."""

    board: Board
    store: Store
    task: Task | None
    folder: Path
    project: Project | None
    policy: Policy | None
    variables: Mapping[str, str] = field(repr=False)
    secrets: Mapping[str, str] = field(repr=False)
    seconds: int = COMMAND_SECONDS

    @classmethod
    def of(
        cls,
        board: Board,
        store: Store,
        home: Home,
        folder: Path,
        project: Project | None,
        task: Task | None,
        policy: Policy | None,
    ) -> "Shell":
        """The commands get what the task's worker gets. With no task, that is the default profile's."""
        known, profile = Known.of(home), (task and task.assignee) or DEFAULT
        variables = environment.for_profile(home, known, profile).variables
        if project:
            variables = environment.in_project(home, variables, project, folder)
        variables |= environment.in_folder(task.workspace_kind if task else "worktree", folder)
        if task and task.current_run_id:
            # A command has a session of its own. With this variable it counts as part of the run, and is stopped too.
            variables["TRIAGO_BRIEF"] = str(board.brief_file(task.id, task.current_run_id))
        # The password may come from a file of PostgreSQL's own, such as ~/.pgpass.
        secrets = known.secrets_in_output | {board.backend.password(): DATABASE_PASSWORD}
        seconds = (task and task.max_runtime_seconds) or COMMAND_SECONDS
        return cls(board, store, task, folder, project, policy, variables, secrets, seconds)

    def set_up(self, tree: Worktree) -> CheckResult | None:
        """Runs the project's set-up if the worktree is new, or if the files that list dependencies have changed."""
        if not (self.project and (command := self.project.setup)):
            return None
        git, head, record = tree.git, tree.head(), tree.record(_SET_UP_RECORD)
        last_command, last_head = json.loads(record.read_text()) if record.exists() else ("", "")
        if last_command == command and git.commit_of(last_head):
            names = git.changed_between(last_head, head)
            if not any(_DEPENDENCY_FILE.fullmatch(Path(name).name) for name in names):
                return None
        before = set(survey(tree).uncommitted)
        try:
            with noting_generated(tree):
                # A task's time limit is for its work, and does not include this.
                online = self.policy and replace(self.policy, hosts=None)
                result = replace(self, seconds=COMMAND_SECONDS, policy=online)._run("set-up", command)
        finally:
            # The first set-up's edits are not the task's work. A lock file that follows its new dependencies is.
            if not last_command:
                restore(tree, set(survey(tree).uncommitted) - before)
        if not result.problem:
            (draft := record.with_suffix(".new")).write_text(json.dumps([command, head]))
            draft.rename(record)
        return result

    def check(
        self, command: str, tree: Worktree | None = None, progress: Callable[[str], None] = lambda _: None
    ) -> CheckResult:
        with ExitStack() as stack:
            if self.project and not self.project.checks_overlap:
                waiting = partial(progress, "waiting for another check of this project to end")
                stack.enter_context(turns.turn(self.board, self.store, self.task, "checks", waiting))
            if tree and self.project:
                stack.enter_context(noting_generated(tree, only_ignored=True))
            progress(f"running {command}")
            return self._run("check", command)

    def set_up_and_check(
        self, tree: Worktree, commands: Iterable[str], on_start: Callable[[str], None]
    ) -> list[CheckResult]:
        """For a temporary worktree. It stops at the first command that fails, so a failure is the last result."""
        results: list[CheckResult] = []
        if self.project and self.project.setup:
            on_start(f"running {self.project.setup}")
            results += filter(None, [self.set_up(tree)])
        for command in commands:
            if results and results[-1].problem:
                break
            results.append(self.check(command, tree, on_start))
        return results

    @contextmanager
    def _command(self, purpose: processes.Purpose, command: str) -> Iterator[processes.Command]:
        """It has a temporary folder of its own. It has its run's port, or outside a run one of its own too."""
        own, task = Path(tempfile.mkdtemp(prefix="triago-")).resolve(), self.task
        try:
            run = self.board.run_folder(task.id, task.current_run_id) if task and task.current_run_id else own
            variables = {**self.variables, "PORT": turns.port_of(self.board.home, run if run.exists() else own)}
            policy = self.policy and replace(self.policy, temporary=own)
            # A person wrote it, and expects pipes and && to work.
            yield processes.Command(purpose, ["/bin/sh", "-c", command], self.folder, variables, policy)
        finally:
            remove_temporary(own)

    def _run(self, purpose: processes.Purpose, command: str) -> CheckResult:
        with (
            self._command(purpose, command) as shell,
            tempfile.TemporaryFile("a+b") as output,
            captured(output, self.secrets, 2 * _LAST_BYTES) as capture,
        ):
            process = processes.start(shell, processes.PIPE, capture.output, processes.STDOUT, leader=[_WATCHED])
            known_as = processes.fingerprint(process.pid)
            try:
                status = processes.wait(process, self.seconds)
            finally:
                if known_as:
                    processes.ProcessGroups().end(process.pid, known_as, force=True)
                process.communicate()
            text = abridged(output.fileno(), _FIRST_BYTES, _LAST_BYTES, capture.finish())
        said = text.decode(errors="replace").replace("\0", "").strip()
        if status is None:
            return TimedOut(command, f"did not end within {self.seconds} s", said)
        return CheckResult(command, f"exited with status {status}" if status else "", said)
