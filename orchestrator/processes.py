"""Starts the code that Triago does not trust, tells whether a process lives, and ends it with its group.

A process is identified by its pid and its start time, since a pid alone can be reused.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import IO, Literal

import psutil

from orchestrator.domain.records import frozen
from orchestrator.sandbox.policy import Policy
from orchestrator.sandbox.wrapping import wrapped

Child = subprocess.Popen[bytes]
PIPE, STDOUT = subprocess.PIPE, subprocess.STDOUT
# "run" is Triago's own code in a worker's place, such as the model lane, or what prepares a worktree.
# "session" is a person's own shell or agent, in the folder of a task that they have taken over.
Purpose = Literal["worker", "check", "set-up", "planner", "run", "session"]
_Stream = IO[bytes] | int | None


@frozen
class Command:
    purpose: Purpose
    argv: Sequence[str]
    folder: Path
    # Its whole environment.
    variables: Mapping[str, str] = field(repr=False)
    # What it is confined to. With None, it has all the person's rights.
    policy: Policy | None = None


def start(
    command: Command, stdin: _Stream, stdout: _Stream = None, stderr: _Stream = None, *, leader: Sequence[str] = ()
) -> Child:
    """Every agent, check and set-up command starts here.

    `leader` is a shell script of Triago's own, with its first arguments. It leads a new session, and gets the command
    as the rest of its arguments. Without one, the command stays in our process group, and ends with it.
    """
    # Always through a shell, so that a script with no #! line starts too. The shell never interprets the arguments.
    script, *arguments = leader or ['exec "$@"']
    argv, variables = command.argv, command.variables
    if command.policy:
        argv, variables = wrapped(command.policy, argv, command.folder, variables)
    return subprocess.Popen(
        ["/bin/sh", "-c", script, f"triago-{command.purpose}", *arguments, *argv],
        cwd=command.folder,
        env=variables,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=bool(leader),
    )


def wait(process: Child, seconds: float) -> int | None:
    """Its exit status, or None if it still runs after that time."""
    with suppress(subprocess.TimeoutExpired):
        return process.wait(seconds)
    return None


def kill_with_children(process: Child) -> None:
    """For a child in our own process group. An agent's command may be only a script that starts the real program."""
    if process.poll() is not None:
        return
    children: list[psutil.Process] = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    process.wait()


class ProcessGroups:
    """Watches and ends process groups. A group is given by its leader's `pid` and fingerprint, `known_as`.

    Agents start their tools in new process groups, which a signal to the agent's group would miss. So a caller can pass
    `mark`, the run's value of TRIAGO_BRIEF. Every process that inherited that value counts as part of the group.
    """

    is_dry_run = False

    def leader_lives(self, pid: int, known_as: str) -> bool:
        return fingerprint(pid) == known_as

    def any_lives(self, pid: int, known_as: str, mark: str | None = None) -> bool:
        return self.leader_lives(pid, known_as) or bool(self._orphans(pid, known_as) or _marked(mark))

    def end(self, pid: int, known_as: str, mark: str | None = None, *, force: bool) -> None:
        number = signal.SIGKILL if force else signal.SIGTERM
        members = self._orphans(pid, known_as)
        with suppress(psutil.Error):
            if self.leader_lives(pid, known_as):
                members = [psutil.Process(pid)]
        targets = {*members, *_marked(mark)}
        for member in members:
            with suppress(psutil.Error):
                targets.update(member.children(recursive=True))
        in_other_groups = [target for target in targets if _group_of(target.pid) != pid]
        if members:
            with suppress(OSError):
                os.killpg(pid, number)
        for target in in_other_groups:
            with suppress(psutil.Error):
                target.send_signal(number)

    def _orphans(self, pid: int, known_as: str) -> list[psutil.Process]:
        """The members of a group whose leader has exited. While any is alive, the leader's pid cannot be reused."""
        if pid <= 1 or not known_as.startswith(f"{boot()}/") or fingerprint(pid) is not None:
            return []
        try:
            os.killpg(pid, 0)
        except OSError:
            return []
        return [p for p in psutil.process_iter() if _group_of(p.pid) == pid and fingerprint(p.pid)]


class DryRunProcessGroups(ProcessGroups):
    """For a dry run. No signal is sent, and a group that would have been ended counts as dead."""

    is_dry_run = True

    def __init__(self) -> None:
        self._ended: set[int] = set()

    def leader_lives(self, pid: int, known_as: str) -> bool:
        return pid not in self._ended and super().leader_lives(pid, known_as)

    def any_lives(self, pid: int, known_as: str, mark: str | None = None) -> bool:
        return pid not in self._ended and super().any_lives(pid, known_as, mark)

    def end(self, pid: int, known_as: str, mark: str | None = None, *, force: bool) -> None:
        self._ended.add(pid)


def end_leftovers(is_ours: Callable[[str], bool], seconds: float) -> int:
    """End the processes whose TRIAGO_BRIEF passes the test, killing them after `seconds`. Returns how many."""
    found = [one for one in psutil.process_iter() if is_ours(variable_of(one.pid, "TRIAGO_BRIEF") or "")]
    return len(end_all(found, seconds))


def end_all(found: list[psutil.Process], seconds: float) -> list[int]:
    """End these processes, killing them after `seconds`. Returns the pids of those that are now dead."""
    deadline = time.monotonic() + seconds
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(number)
        while any(fingerprint(process.pid) for process in found) and time.monotonic() < deadline:
            time.sleep(0.02)
        deadline += 1
    return [process.pid for process in found if not fingerprint(process.pid)]


def fingerprint(pid: int) -> str | None:
    """Identifies a living process by the machine's boot and its own start time. None if the process is dead.

    Setting the clock does not change a fingerprint.
    """
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # The public create_time() is adjusted by the boot time, which moves when the clock is set. This is the kernel's
        # own figure, by which psutil tells processes apart.
        return f"{boot()}/{process._proc.create_time(monotonic=True):.2f}"  # type: ignore[attr-defined]
    except (psutil.Error, ValueError, OverflowError):
        return None


def started_at(pid: int) -> float | None:
    with suppress(psutil.Error, ValueError, OverflowError):
        return psutil.Process(pid).create_time()
    return None


@cache
def boot() -> str:
    """An id for the machine's current boot."""
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
    identity = Path("/proc/sys/kernel/random/boot_id")
    return identity.read_text().strip() if identity.exists() else ""


def variable_of(pid: int, name: str) -> str | None:
    """A variable in the environment that a process was started with."""
    with suppress(psutil.Error, OSError, ValueError, OverflowError):
        return psutil.Process(pid).environ().get(name)
    return None


def _group_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid)
    return None


def _marked(mark: str | None) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter() if mark else ():
        with suppress(psutil.Error, OSError):
            if process.environ().get("TRIAGO_BRIEF") == mark and process.pid != os.getpid():
                found.append(process)
    return found
