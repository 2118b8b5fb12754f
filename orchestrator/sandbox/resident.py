"""Runs many short commands in one sandbox, which stays until this process ends.

Starting a sandbox takes several times as long as a git command, and a task runs git hundreds of times.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from orchestrator.sandbox.policy import Policy
from orchestrator.sandbox.wrapping import wrapped

_MOST_IDLE = 4
# A request is a line of JSON and then the input. The answer is the status and two lengths, and then the two outputs.
_SERVER = """
import json, os, signal, subprocess, sys
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: None)
requests, answers = sys.stdin.buffer, sys.stdout.buffer
while line := requests.readline():
    argv, variables, size, seconds = json.loads(line)
    # The sandbox itself sets these.
    variables |= {name: value for name, value in os.environ.items() if name.lower().endswith(("tmpdir", "_proxy"))}
    try:
        done = subprocess.run(argv, env=variables, input=requests.read(size), capture_output=True, timeout=seconds)
        status, out, err = done.returncode, done.stdout, done.stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        status, out, err = 127, b"", os.fsencode(str(error))
    answers.writelines([b"%d %d %d\\n" % (status, len(out), len(err)), out, err])
    answers.flush()
"""

_Server = subprocess.Popen[bytes]
_idle: list[tuple[object, _Server]] = []
_lock = threading.Lock()


def run(
    policy: Policy, argv: Sequence[str], variables: Mapping[str, str], stdin: bytes, seconds: int
) -> "subprocess.CompletedProcess[bytes]":
    """Raises OSError if the sandbox ends before the command has."""
    # A folder that is made again is another mount, although it has the same path.
    key = (policy, [_identity(path) for path in policy.writable])
    server = _take(key) or _start(policy, variables)
    assert server.stdin
    assert server.stdout
    try:
        request = json.dumps([list(argv), policy.environment(variables), len(stdin), seconds])
        server.stdin.writelines([request.encode(), b"\n", stdin])
        server.stdin.flush()
        header = server.stdout.readline(1000)
        try:
            status, *sizes = map(int, header.split())
            out, err = (_exactly(server.stdout, size) for size in sizes)
        except ValueError:
            said = server.stderr.read(1000).decode(errors="replace") if server.stderr and not header else ""
            raise OSError(f"its sandbox has ended. {said}".strip()) from None
    except BaseException:
        _end(server)
        raise
    with _lock:
        _idle.append((key, server))
        surplus = _idle.pop(0)[1] if len(_idle) > _MOST_IDLE else None
    if surplus:
        _end(surplus)
    return subprocess.CompletedProcess(argv, status, out, err)


def _identity(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


def _take(key: object) -> _Server | None:
    with _lock:
        found = next((at for at, (other, _) in enumerate(_idle) if other == key), None)
        server = None if found is None else _idle.pop(found)[1]
    if server and server.poll() is not None:
        _end(server)
        return None
    return server


def _start(policy: Policy, variables: Mapping[str, str]) -> _Server:
    for folder in (policy.temporary, policy.caches):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    argv, inside = wrapped(policy, [sys.executable, "-I", "-S", "-c", _SERVER], Path("/"), variables)
    # Stopping a run signals its whole process group, and the run's work is collected after that.
    argv = ["/bin/sh", "-c", 'trap "" TERM INT; exec "$@"', "triago-sandbox", *argv]
    return subprocess.Popen(
        argv, cwd="/", env=inside, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) != size:
        raise ValueError
    return data


def _end(server: _Server) -> None:
    """It exits when its input ends."""
    for stream in filter(None, (server.stdin, server.stdout, server.stderr)):
        with suppress(OSError):
            stream.close()
    threading.Thread(target=server.wait, daemon=True).start()
