"""Daemons and runners beside a Triago of another release. The earlier ones are real, from the project's history."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.store import backend_of
from orchestrator.store.database import NewerFormat
from tests.support.release import FORMAT_6, FORMAT_7, Released, unpack_release
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

VERBS = [["daemon"], ["serve", "--port", "0", "--no-open"]]


@pytest.fixture(scope="module", params=[FORMAT_6, FORMAT_7])
def source(request, tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"), request.param)


@pytest.fixture
def old(triago, source, crew):
    """Starts a command of the earlier release."""
    started = []

    def start(*words, **variables):
        started.append(triago.start(*words, env=os.environ | {"PYTHONPATH": str(source)} | variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def dispatching(process):
    assert any("dispatching" in line for line in process.stdout)
    return process


def work_for(old, triago, crew):
    """Gives the earlier release a task on a board of its own format. Returns it, with its worker's pid."""
    assert old("profile", "set", "backend", "--command", shlex.join(["sh", "-c", SLEEPS])).wait() == 0
    task = json.loads(old("create", "Old", "--assignee", "backend", "--json").stdout.read())["id"]
    return task, until(crew.pids)[0]


def assert_stopped(triago, task, pid):
    assert not is_alive(pid)
    assert [run["outcome"] for run in triago("runs", task, "--json").json] == ["stopped"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("verb", VERBS, ids=["daemon", "serve"])
@pytest.mark.one_quick_case
def test_stop_all_ends_an_earlier_daemon_and_its_worker(triago, crew, old, verb):
    daemon = dispatching(old(*verb))
    task, pid = work_for(old, triago, crew)
    assert "daemon of an earlier release" in triago("doctor", "--offline", status=None).out
    assert f"(pid {daemon.pid})" in triago("stop", "--all").err
    assert daemon.poll() == 0
    assert_stopped(triago, task, pid)


@pytest.mark.sqlite_only
def test_a_pause_ends_only_this_homes_earlier_daemon(triago, crew, old, daemon, tmp_path):
    elsewhere = dispatching(old("daemon", HERMES_HOME=str(tmp_path / "elsewhere")))
    earlier = dispatching(old("daemon"))
    _, pid = work_for(old, triago, crew)
    current = daemon()
    triago("pause")
    assert (earlier.poll(), elsewhere.poll(), current.poll(), is_alive(pid)) == (0, None, None, True)


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_holder_of_the_lock_that_is_no_daemon_is_not_signalled(triago, crew, home):
    triago.create(), (home / "triago").mkdir(exist_ok=True)
    script = "import fcntl, sys; fcntl.flock(file := open(sys.argv[1], 'ab'), fcntl.LOCK_SH); print(); input()"
    command = [sys.executable, "-uc", script, home / "triago/daemon.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "daemon.lock" in triago("stop", "--all", status=1).err
        holder.communicate(b"\n")
    assert holder.returncode == 0


@pytest.mark.hosts
def test_stop_all_ends_an_earlier_daemon_and_runner_on_a_server(triago, crew, old):
    daemon, runner = dispatching(old("daemon")), old("worker")
    task, pid = work_for(old, triago, crew)
    said = triago("stop", "--all").err
    assert f"(pid {daemon.pid})" in said and f"(pid {runner.pid})" in said
    assert None not in (daemon.poll(), runner.poll())
    assert_stopped(triago, task, pid)


@pytest.mark.hosts
def test_an_earlier_daemon_that_the_server_cannot_point_to_is_named_and_not_signalled(triago, old, database):
    triago.create()
    ((folder,),) = triago.sql("SHOW unix_socket_directories")
    daemon = dispatching(old("daemon", TRIAGO_DATABASE_URL=f"{database}?host={folder}"))
    home = Home.locate()
    until(lambda: backend_of(home).is_taken(home.old_daemon_lock))
    said = triago("stop", "--all", status=1).err
    assert str(daemon.pid) in said.partition("may be pid")[2]
    assert daemon.poll() is None


def upgrade(triago, database):
    triago.sql("UPDATE triago.boards SET version = 999" if database else "INSERT INTO triago_migrations VALUES (999)")


@pytest.mark.parametrize("verb", VERBS, ids=["daemon", "serve"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_daemon_exits_at_a_format_that_it_does_not_know(triago, crew, database, verb, is_open):
    triago("config", "set", "kanban.dispatch_interval_seconds", "3600")
    crew.hire(SLEEPS)
    task = crew.task()
    triago("pause")
    if not is_open:
        upgrade(triago, database)
    with triago.start(*verb) as daemon:
        try:
            if is_open:
                assert any("automation is paused" in line for line in daemon.stdout)
                upgrade(triago, database)
            triago("resume", status=1)
            assert daemon.wait(60) == 1
        finally:
            daemon.kill()
        assert "newer Triago (format 999)" in daemon.stderr.read()
    assert triago.sql("SELECT status FROM tasks WHERE id = ?", task) == [("ready",)]


def test_an_open_connection_writes_nothing_once_the_board_is_upgraded(triago, database):
    task = triago.create()
    with Board.locate(Home.locate()).write() as store:
        upgrade(triago, database)
        with pytest.raises(NewerFormat), store.transaction():
            store.events.add(task, "late", {})


@pytest.mark.sqlite_only
def test_a_worker_that_first_prints_after_an_upgrade_in_place_is_logged_and_metered(triago, crew, tmp_path):
    (release := tmp_path / "release").mkdir()
    (installed := tmp_path / "installed").symlink_to(unpack_release(release, FORMAT_7))
    old, upgraded = Released(installed, tmp_path), tmp_path / "upgraded"
    usage = json.dumps({"type": "triago.usage", "usd": 2, "billing": "billed"})
    script = f"until [ -e {upgraded} ]; do sleep 0.05; done; echo '{usage}'; {COMPLETES}"
    old("profile", "set", "backend", "--command", shlex.join(["sh", "-c", script]))
    task = old.create()
    old("dispatch")
    (pid,) = crew.pids()
    # A second command gives the log writer, which imports far less, the time to start.
    old("list")
    installed.unlink(), installed.symlink_to(Path(__file__).parents[2]), upgraded.touch()
    until(lambda: not is_alive(pid))
    crew.dispatch()
    shown = triago.show(task)
    assert (triago.status(task), shown["agent_spending"]["billed_usd"]) == ("done", 2)
