"""Hosts as network namespaces on one bridge, each with a home of its own."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
SERVER = "10.77.0.1"


def until(condition: Callable[[], T], what: str, seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"it never happened: {what}"
        time.sleep(0.2)
    return result


def _ip(line: str, within: int | None = None) -> None:
    subprocess.run([*(["nsenter", "-n", "-t", str(within)] if within else []), "ip", *line.split()], check=True)


def make_bridge() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through scripts/loopback-only"
    for line in ("link add hosts type bridge", f"address add {SERVER}/24 dev hosts", "link set hosts up"):
        _ip(line)


def remove_bridge() -> None:
    _ip("link delete hosts")


class Host:
    def __init__(self, name: str, number: int, scratch: Path, url: str) -> None:
        self.name, self.home = name, scratch / name
        self.home.mkdir()
        own = {"HERMES_HOME": str(self.home), "TRIAGO_HOST": name, "TRIAGO_DATABASE_URL": url, "HERMES_BIN": "none"}
        self._environment = os.environ | own
        # It only keeps the namespace, which so outlives a host's crash as a machine does.
        self._keeper = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        keeper = self._keeper.pid
        until(lambda: psutil.Process(keeper).name() == "sleep", "a namespace")
        _ip(f"link add {name} type veth peer name eth0 netns {keeper}")
        _ip(f"link set {name} master hosts up")
        for line in (f"address add 10.77.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up"):
            _ip(line, keeper)

    def start(self, *words: str) -> None:
        command = ["nsenter", "-n", "-t", str(self._keeper.pid), sys.executable, "-P", "-m", "orchestrator", *words]
        with (self.home / "output.log").open("ab") as log:
            self.program = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)

    def connect(self, is_connected: bool) -> None:
        """Cut off, its packets vanish without a word to either side."""
        _ip(f"link set {self.name} {'master hosts' if is_connected else 'nomaster'}")

    def processes(self, variable: str = "TRIAGO_HOST") -> list[psutil.Process]:
        """Its own that have this variable."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                environment = process.environ()
                if environment.get("HERMES_HOME", "").startswith(str(self.home)) and variable in environment:
                    found.append(process)
        return found

    def crash(self) -> None:
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
        self.program.wait()

    def remove(self) -> None:
        self.crash()
        _ip(f"link delete {self.name}")
        self._keeper.kill()
        self._keeper.wait()
