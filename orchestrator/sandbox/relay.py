"""Carries a `triago` command from inside a sandbox, where the board is hidden, to a process outside.

Each sandboxed run has a relay: a small server on a Unix socket in the run's folder. A client sends the run's token, its
arguments and its three standard streams, and gets back an exit status. Nothing else crosses, so the process outside has
an environment and a working folder that the worker cannot choose. `cli/relayed.py` decides what it may be asked.

The server runs as a script, with only the standard library, so that it starts at once.
"""

import hmac
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

# Holds TOKEN@SOCKET. Some agents keep a variable from their commands if its name has the word "token".
VARIABLE = "TRIAGO_RELAY"
# It has a folder to itself, because Codex can open only a whole folder inside a hidden one.
_SOCKET = "relay/socket"
_MOST_REQUEST_BYTES = 16_000_000
_POLL_SECONDS = 0.5


def socket_in(run_folder: Path) -> Path:
    return Path(os.path.realpath(run_folder), _SOCKET)


def start(run_folder: Path, command: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    """Starts a run's relay, which appends each request's arguments to `command`. Returns the client's variable.

    The relay is in no process group of the run, and ends by itself once the run's worker has.
    """
    token = secrets.token_hex(16)
    server = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        cwd=run_folder,
        env={name: value for name, value in os.environ.items() if name.startswith(("LD_", "DYLD_"))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert server.stdin
    assert server.stdout
    with server.stdin as settings:
        settings.write(json.dumps([token, list(command), dict(variables)]).encode())
    # A sandbox can let in only a socket that exists.
    with server.stdout as output:
        failure = output.read().decode(errors="replace").strip()
    # Nothing else waits for it, and it would stay a zombie under a daemon.
    threading.Thread(target=server.wait, daemon=True).start()
    if failure:
        raise OSError(f"the run's relay did not start: {failure.splitlines()[-1]}")
    return {VARIABLE: f"{token}@{socket_in(run_folder)}"}


def ask(address: str, arguments: Sequence[str], stdin: int) -> int | None:
    """Has the relay run a command on this process's output. Returns its status, or None if no relay took it."""
    token, _, path = address.partition("@")
    with socket.socket(socket.AF_UNIX) as relay, suppress(OSError, ValueError):
        # A socket's whole path may have only about 100 bytes.
        with chdir(Path(path).parent):
            relay.connect(Path(path).name)
        socket.send_fds(relay, [b" "], [stdin, 1, 2])
        relay.sendall(json.dumps([token, list(arguments)]).encode() + b"\n")
        return int(relay.recv(16))
    return None


def _serve() -> None:
    token, command, variables = json.load(sys.stdin)
    with socket.socket(socket.AF_UNIX) as server:
        Path(_SOCKET).parent.mkdir(exist_ok=True)
        server.bind(_SOCKET)
        server.listen()
        server.settimeout(_POLL_SECONDS)
        with Path(os.devnull).open("wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        # The run's leader writes `status` when the worker has ended, and the folder is removed once it is reaped.
        while Path(_SOCKET).exists() and not Path("status").exists():
            with suppress(TimeoutError):
                arguments = (server.accept()[0], token, command, variables)
                threading.Thread(target=_answer, args=arguments, daemon=True).start()


def _answer(client: socket.socket, token: str, command: list[str], variables: dict[str, str]) -> None:
    with client, suppress(OSError, ValueError, TypeError):
        with ExitStack() as received:
            streams = socket.recv_fds(client, 1, 3)[1]
            for stream in streams:
                received.callback(os.close, stream)
            with client.makefile("rb") as request:
                given, arguments = json.loads(request.readline(_MOST_REQUEST_BYTES))
            if not hmac.compare_digest(given, token):
                return
            stdin, stdout, stderr = streams
            child = subprocess.Popen(
                [*command, *arguments], cwd="/", env=variables, stdin=stdin, stdout=stdout, stderr=stderr
            )
        threading.Thread(target=_end_with_client, args=(client, child), daemon=True).start()
        status = child.wait()
        client.sendall(b"%d" % (status if status >= 0 else 128 - status))


def _end_with_client(client: socket.socket, child: "subprocess.Popen[bytes]") -> None:
    """An agent that gives up on a command expects it to stop."""
    with suppress(OSError):
        client.recv(1)
    child.terminate()


if __name__ == "__main__":
    _serve()
