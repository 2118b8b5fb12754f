"""A throwaway PostgreSQL server, for tests, faults and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
import psycopg

from orchestrator.store.postgres.connections import forget_idle
from tests.support.folders import MEMORY

PASSWORD = "correct-horse-9"
# The server refuses to run as root.
_USER = "postgres" if os.geteuid() == 0 else None


def _program(name: str) -> str:
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    if found is None:
        raise RuntimeError("Install PostgreSQL's server programs, such as Debian's package postgresql.")
    return str(found)


class Cluster:
    def __init__(self, folder: Path, address: str, durable: bool) -> None:
        self._folder, self._address, self._numbers = folder, address, count()
        with socket.create_server((address, 0)) as probe:
            self._port = probe.getsockname()[1]
        self._settings = ["-h", address, "-p", str(self._port), "-k", str(folder), *["-F"] * (not durable)]
        (folder / "password").write_text(PASSWORD)
        if _USER:
            shutil.chown(folder, _USER)
        options = ["-U", "triago", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([_program("initdb"), "data", *options], cwd=folder, user=_USER, check=True, capture_output=True)
        with (folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://triago:{PASSWORD}@{self._address}:{self._port}/{database}"

    def start(self) -> None:
        with (self._folder / "log").open("ab") as log:
            command = [_program("postgres"), "-D", "data", *self._settings]
            self._process = subprocess.Popen(command, cwd=self._folder, user=_USER, stdout=log, stderr=log)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.05)
        raise RuntimeError((self._folder / "log").read_text()[-2000:])

    def kill(self) -> None:
        """kill -9, of the server and every process of its own."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        for process in [*children, server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        psutil.wait_procs(children, timeout=5)

    def stop(self) -> None:
        # An immediate shutdown, which still gives back its shared memory.
        self._process.send_signal(3)
        self._process.wait()

    @contextmanager
    def database(self) -> Iterator[str]:
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        yield self.url(name)
        forget_idle()
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_cluster(address: str = "127.0.0.1", *, durable: bool = False) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="triago-postgres-", dir=None if durable else MEMORY) as folder:
        cluster = Cluster(Path(folder), address, durable)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()


def as_another_program(url: str, statement: str, values: Sequence[Any] = ()) -> list[Any]:
    with psycopg.connect(url, autocommit=True, options="-c search_path=triago_default,triago") as connection:
        cursor = connection.execute(statement.replace("%", "%%").replace("?", "%s"), values)
        rows = cursor.fetchall() if cursor.description else []
        connection.execute("NOTIFY triago, 'triago_default another'")
        return rows
