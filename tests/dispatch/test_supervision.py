"""What becomes of workers that fail, hang or outlive their dispatcher."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from orchestrator.board.runs import this_host
from orchestrator.domain.problem import StoreError
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until


def pid_in(home, task, name="child"):
    path = home / "kanban/workspaces" / task / name
    return int(until(lambda: path.exists() and path.read_text().strip()))


@pytest.mark.parametrize(
    ("flags", "settings", "limit", "source"),
    [
        ([], "{}", 5, "dispatcher"),
        ([], "{dispatch_failure_limit: 1}", 1, "dispatcher"),
        ([], "{failure_limit: 2, dispatch_failure_limit: 1}", 2, "dispatcher"),
        (["--max-retries", "3"], "{failure_limit: 1}", 3, "task"),
    ],
)
@pytest.mark.sqlite_only
def test_crashes_trip_the_breaker(triago, crew, home, flags, settings, limit, source):
    (home / "config.yaml").write_text(f"kanban: {settings}")
    crew.hire("exit 3")
    task = crew.task(*flags)
    for _ in range(limit):
        assert crew.run()["spawned"]
    assert crew.run()["auto_blocked"] == [task]
    (gave_up,) = triago.events(task, "gave_up")
    assert (gave_up["failures"], gave_up["effective_limit"], gave_up["limit_source"]) == (limit, limit, source)
    assert "status 3" in triago.show(task)["not_running"]
    assert [run["outcome"] for run in triago("runs", task, "--json").json] == ["crashed"] * limit
    triago("unblock", task)
    assert crew.started() == [task]


@pytest.mark.parametrize(
    ("status", "event", "mark"), [(0, "protocol_violation", "protocol_violation"), (78, "crashed", "terminal_provider")]
)
@pytest.mark.sqlite_only
def test_exits_that_another_try_cannot_mend_block_at_once(triago, crew, status, event, mark):
    crew.hire(f"exit {status}")
    task = crew.task()
    crew.run()
    assert crew.dispatch()["auto_blocked"] == [task]
    assert triago.events(task, event)[0]["exit_code"] == status
    assert triago.events(task, "gave_up")[0][mark]


@pytest.mark.parametrize(("command", "flags"), [("no-such-program", []), ("true", ["--workspace", "dir:/no/such"])])
@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_start_that_fails_counts_once_a_tick(triago, crew, command, flags):
    triago("profile", "set", "backend", "--command", command)
    task = crew.task(*flags)
    assert (crew.dispatch("--failure-limit", "2")["spawn_failed"], triago.status(task)) == ([task], "ready")
    assert crew.dispatch("--failure-limit", "2")["auto_blocked"] == [task]
    assert [(event["failures"], "such" in event["error"]) for event in triago.events(task, "spawn_failed")] == [
        (1, True),
        (2, True),
    ]


@pytest.mark.sqlite_only
def test_a_timeout_ends_the_whole_group_and_tools_outside_it(triago, crew, home):
    crew.hire(f"{SLEEPS} & echo $! > child; setsid {SLEEPS} & echo $! > tool; wait")
    task = crew.task("--max-runtime", "30", "--max-retries", "1")
    crew.dispatch()
    pids = [pid_in(home, task), pid_in(home, task, "tool")]
    triago.sql("UPDATE task_runs SET started_at = started_at - 60")
    assert crew.dispatch()["timed_out"] == [task]
    until(lambda: not any(map(is_alive, pids)))
    (event,) = triago.events(task, "timed_out")
    assert (event["limit_seconds"], event["sigkill"], event["elapsed_seconds"] >= 60) == (30, False, True)


@pytest.mark.sqlite_only
def test_a_claim_stands_until_a_stubborn_worker_is_dead(triago, crew, home):
    crew.hire(f"trap '' TERM; echo $$ > child; {SLEEPS}")
    task = crew.task("--max-runtime", "30", "--max-retries", "1")
    crew.dispatch()
    child = pid_in(home, task)
    assert crew.later(60).stopping
    assert crew.later(1).stopping
    assert (triago.status(task), is_alive(child)) == ("running", True)
    until(lambda: not crew.later(5).stopping)
    assert (triago.events(task, "timed_out")[0]["sigkill"], is_alive(child)) == (True, False)


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_killed_leaders_children_end_before_the_retry(triago, crew, home):
    crew.hire(f"echo $$ > child; {SLEEPS}")
    task = crew.task()
    crew.dispatch()
    child, (leader,) = pid_in(home, task), crew.pids()
    os.kill(leader, signal.SIGKILL)
    until(lambda: not is_alive(leader))
    assert crew.dispatch("--max", "0")["crashed"] == [task]
    assert not is_alive(child)


@pytest.mark.sqlite_only
def test_a_living_worker_keeps_its_claim_until_it_is_stale(triago, crew):
    crew.hire(SLEEPS)
    task = crew.task()
    crew.dispatch()
    crew.later(3 * 3600)
    assert (triago.status(task), len(triago.events(task, "claim_extended"))) == ("running", 1)
    triago.sql("UPDATE tasks SET last_heartbeat_at = unixepoch() + ?", 4 * 3600)
    crew.later(3601)
    assert triago.events(task, "stale") == []
    triago("hold", task)
    until(lambda: not crew.later(3601).stopping)
    assert triago.events(task, "stale")[0]["terminated"]
    assert triago.sql("SELECT status, consecutive_failures FROM tasks") == [("ready", 0)]


@pytest.mark.sqlite_only
def test_a_worker_that_lingers_after_its_report_is_reaped(triago, crew):
    crew.hire(f"{COMPLETES}; {SLEEPS}")
    task = crew.task()
    crew.dispatch()
    (pid,) = crew.pids()
    until(lambda: triago.status(task) == "done")
    assert crew.later(100).live_workers == 1
    until(lambda: crew.later(21).live_workers == 0)
    assert (triago.events(task, "terminal_worker_reaped"), is_alive(pid)) == ([{"pid": pid}], False)


@pytest.mark.one_quick_case
def test_a_claim_by_hand_expires_unless_it_beats(triago, crew):
    quiet, beating = triago.create(), triago.create()
    for task in (quiet, beating):
        triago("claim", task, "--ttl", "60")
    triago("claim", quiet, status=1)
    triago("heartbeat", beating, "--note", "half way")
    crew.later(61)
    assert [triago.status(task) for task in (quiet, beating)] == ["ready", "running"]
    assert list(triago.events(quiet, "reclaimed")[0]) == ["stale_lock"]
    assert triago.events(beating, "heartbeat") == [{"note": "half way"}]


@pytest.mark.parametrize("is_the_worker", [True, False])
@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_another_programs_worker_is_adopted_but_a_reused_pid_is_left_alone(triago, crew, is_the_worker):
    task = triago.create("Theirs", "--max-runtime", "30")
    triago("claim", task)
    with subprocess.Popen(SLEEPS.split(), start_new_session=True) as process:
        triago.sql("UPDATE tasks SET worker_pid = ?, claim_lock = ?", process.pid, f"{this_host()}:1")
        triago.sql("UPDATE task_runs SET started_at = started_at - ?", 0 if is_the_worker else 500)
        crew.dispatch()
        assert triago.status(task) == ("running" if is_the_worker else "ready")
        until(lambda: not crew.later(60).stopping)
        assert is_alive(process.pid) != is_the_worker
        process.kill()


def test_a_report_from_an_outdated_run_or_about_another_task_is_refused(triago, monkeypatch):
    task, other = triago.create(), triago.create()
    for verb in ("claim", "reclaim", "claim"):
        triago(verb, task)
    monkeypatch.setenv("HERMES_KANBAN_TASK", task)
    monkeypatch.setenv("HERMES_KANBAN_RUN_ID", "1")
    for words in (["complete"], ["block", "why"], ["heartbeat"], ["create", "x"], ["edit", task, "--body", "x"]):
        assert "Run 1" in triago(*words, status=1).err
    monkeypatch.setenv("HERMES_KANBAN_RUN_ID", "2")
    for verb in ("complete", "block", "archive", "unblock"):
        assert "worker of" in triago(verb, other, status=1).err
    triago("block", "need", "a key")
    assert triago.events(task, "blocked") == [{"reason": "need a key"}]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["reclaim"], "ready"),
        (["reassign", "writer", "--reclaim"], "ready"),
        (["archive"], "archived"),
        (["block", "stop"], "blocked"),
    ],
)
@pytest.mark.one_quick_case
def test_ending_a_run_by_hand_stops_its_worker_first(triago, crew, home, words, status):
    crew.hire(f"echo $$ > child; {SLEEPS}")
    task = crew.task()
    crew.dispatch()
    child = pid_in(home, task)
    assert "--reclaim" in triago("reassign", task, "writer", status=1).err
    triago(words[0], task, *words[1:])
    assert (is_alive(child), triago.status(task), crew.pids()) == (False, status, [])
    assert [run["outcome"] for run in triago.show(task)["runs"]] == ["blocked" if status == "blocked" else "reclaimed"]


# A dispatcher that dies after starting a worker, before it has recorded the pid.
DIES_UNRECORDED = """
import os, sys
from orchestrator.runs import launch
from orchestrator.cli.main import main
def die(store, task_id, run_id, pid, *_, **__):
    print(pid, flush=True)
    if sys.argv[1] == "reclaimed":
        from orchestrator.board.runs import end_run, reclaimed
        with store.transaction(): end_run(store, task := store.tasks.get(task_id), reclaimed(task, "by hand"))
    os.kill(os.getpid(), 9)
launch.register = die
main(["dispatch"])
"""


@pytest.mark.parametrize("run", ["current", "reclaimed"])
@pytest.mark.sqlite_only
def test_a_worker_whose_dispatcher_died_registers_itself_or_does_not_start(triago, crew, home, run):
    crew.hire(f"echo $$ > child; {SLEEPS}")
    task = crew.task()
    died = subprocess.run([sys.executable, "-c", DIES_UNRECORDED, run], capture_output=True, check=False)
    assert died.returncode == -9, died.stderr
    pid = int(died.stdout)
    if run == "reclaimed":
        until(lambda: not is_alive(pid))
        assert not (home / "kanban/workspaces" / task / "child").exists()
        return
    pid_in(home, task)
    assert triago.events(task, "worker_registered")[0]["pid"] == pid
    crew.later(1000)
    assert (triago.status(task), crew.pids()) == ("running", [pid])


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_tool_that_left_the_group_ends_before_the_retry(triago, crew, home):
    stubborn = f"setsid sh -c 'trap \"\" TERM; echo $$ > child; exec {SLEEPS}'"
    crew.hire(f"{stubborn} & until [ -s child ]; do sleep 0.02; done; exit 1")
    task = crew.task("--max-retries", "1")
    crew.run()
    assert (crew.later(0).stopping, triago.status(task)) == (True, "running")
    until(lambda: not crew.later(5).stopping)
    assert not is_alive(pid_in(home, task))


@pytest.mark.sqlite_only
def test_an_unresolvable_workspace_fails_only_its_task(triago, crew):
    crew.hire(SLEEPS)
    bad, good = crew.task(), crew.task()
    triago.sql("UPDATE tasks SET workspace_kind = 'dir', workspace_path = '~no-such-user/x' WHERE id = ?", bad)
    assert (crew.started(), len(triago.events(bad, "spawn_failed"))) == ([good], 1)


@pytest.mark.sqlite_only
def test_limits_hold_while_the_config_is_unreadable(triago, crew, home):
    crew.hire(SLEEPS)
    task = crew.task("--max-runtime", "30")
    crew.dispatch()
    (home / "config.yaml").write_text("[")
    until(lambda: not crew.later(60).stopping)
    assert len(triago.events(task, "timed_out")) == 1


def test_a_line_number_is_no_auth_error(crew):
    crew.hire("echo 'File x.py, line 401; y.js:429'; exit 1")
    crew.task()
    assert all(crew.run()["spawned"] for _ in range(2))


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_start_whose_failure_cannot_be_recorded_is_tried_again_soon(triago, crew, monkeypatch):
    crew.hire(COMPLETES)
    task = crew.task()

    def fails(error):
        def step(*_):
            raise error

        return step

    with monkeypatch.context() as full_disk:
        full_disk.setattr("orchestrator.runs.launch._write_private", fails(OSError(28, "No space left")))
        full_disk.setattr("orchestrator.dispatch.schedule.end_run", fails(StoreError("the disk is full")))
        crew.dispatch(status=None)
    assert triago.status(task) == "running"
    crew.later(15)
    until(lambda: triago.status(task) == "done")


@pytest.mark.sqlite_only
def test_a_full_disk_starts_nothing_and_costs_no_attempt(triago, crew, monkeypatch):
    crew.hire(COMPLETES)
    task = crew.task()
    with monkeypatch.context() as full_disk:
        full_disk.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4096))
        assert "is full" in crew.dispatch()["notices"][0]
    assert triago.show(task)["runs"] == []
    assert crew.started() == [task]
