"""`stop`, `pause` and `resume`."""

import json
import os
import subprocess

import pytest

from tests.support.doors import Refused, through
from tests.support.replies import PLAN
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until


def running(crew, *flags, script=SLEEPS):
    crew.hire(script)
    task = crew.task(*flags)
    assert task in crew.started("--all-boards")
    return task


def outcomes(triago, task, *flags):
    return [run["outcome"] for run in triago("runs", task, "--json", *flags).json]


@through()
def test_a_stopped_task_stays_stopped_until_it_is_resumed(triago, crew, door):
    task = running(crew, "--max-retries", "1")
    (pid,) = crew.pids()
    door.stop(task)
    assert not is_alive(pid)
    assert crew.started() == []
    assert triago.show(task)["not_running"] == f"it was stopped. To go on: triago resume {task}"
    door.resume(task)
    assert crew.started() == [task]
    assert outcomes(triago, task) == ["stopped", None]


@through()
def test_stop_all_ends_the_runs_of_every_board(triago, crew, door):
    triago("boards", "create", "other")
    tasks = [running(crew), running(crew, "--board", "other")]
    pids = crew.pids()
    door.stop_all()
    assert len(pids) == 2 and not any(map(is_alive, pids))
    assert crew.started("--all-boards") == []
    door.resume()
    assert sorted(crew.started("--all-boards")) == sorted(tasks)


@through()
def test_a_pause_lets_runs_finish_and_starts_nothing(triago, crew, door, tmp_path):
    first = running(crew, script=f"while [ ! -e {tmp_path}/go ]; do sleep 0.02; done; {COMPLETES}")
    second = crew.task("--parent", first)
    door.pause()
    (tmp_path / "go").touch()
    until(lambda: triago.status(second) == "ready")
    report = crew.dispatch()
    assert report["spawned"] == [] and "automation is paused" in report["notices"][0]
    door.resume()
    assert until(crew.started) == [second]


@through("cli", "chat")
def test_a_worker_can_neither_stop_nor_resume(triago, door, monkeypatch):
    task, other = triago.create(), triago.create()
    triago("claim", task), triago("pause")
    monkeypatch.setenv("HERMES_KANBAN_TASK", task)
    for attempt in (lambda: door.stop(other), door.stop_all, door.pause, door.resume, lambda: door.resume(other)):
        with pytest.raises(Refused, match="Only a person"):
            attempt()


@pytest.mark.sqlite_only
def test_a_stop_neither_costs_an_attempt_nor_gives_one(triago, crew, home):
    (home / "config.yaml").write_text("kanban: {max_runs: 2, failure_limit: 2, max_judge_rounds: 1}")
    task = running(crew, script="exit 3")
    until(lambda: not any(map(is_alive, crew.pids())))
    crew.hire(SLEEPS)
    for _ in range(3):
        assert crew.started() == [task]
        triago("stop", "--all"), triago("resume")
    crew.hire("exit 3")
    assert crew.run()["spawned"]
    assert crew.dispatch()["auto_blocked"] == [task]
    assert outcomes(triago, task) == ["crashed", "stopped", "stopped", "stopped", "crashed"]


@pytest.mark.one_quick_case
def test_stopping_a_root_stops_its_plan(triago, crew, serve):
    serve(lambda _: json.dumps(PLAN))
    card = triago.card()
    triago("decompose", card)
    for name in {task["assignee"] for task in PLAN["tasks"]}:
        crew.hire(SLEEPS, name)
    started = crew.started()
    assert triago("stop", card, "--reason", "wrong repository", "--json").json["stopped"] == started != []
    assert crew.pids() == crew.started() == []
    assert f"its root {card} was stopped (wrong repository)" in triago.show(started[0])["not_running"]
    assert f"triago resume {card}" in triago("resume", started[0], status=1).err
    triago("resume")
    assert crew.started() == started


@pytest.mark.one_quick_case
def test_the_end_of_a_pause_does_not_start_what_was_stopped_or_held_for_its_own_sake(triago, crew):
    crew.hire(SLEEPS)
    stopped, held, both, free = (crew.task() for _ in range(4))
    triago("stop", stopped, both), triago("hold", held, both), triago("stop", held), triago("pause")
    assert stopped in triago("resume").out
    assert crew.started() == [free]
    assert stopped in triago("resume").out and crew.started() == []
    assert [(one["kind"], one["task_id"]) for one in triago("diagnostics", "--json").json] == [("stopped", stopped)]
    triago("resume", stopped)
    assert crew.started() == [stopped]
    assert triago("resume").out == "Nothing is paused or stopped.\n"


def test_a_pause_keeps_automation_from_the_model_but_not_a_person(triago, crew, serve):
    server, card = serve(lambda _: json.dumps(PLAN)), triago.card()
    triago("pause")
    assert crew.dispatch()["auto_decomposed"] == server.requests == []
    triago("decompose", card)
    assert len(server.requests) == 1


def test_a_pause_during_a_request_stops_the_repairs_and_costs_the_card_nothing(triago, crew, serve):
    def pause_and_ramble(_):
        assert triago.start("pause").communicate()[1] == ""
        return "no plan"

    server, card = serve(pause_and_ramble), triago.card()
    crew.dispatch()
    assert len(server.requests) == 1
    serve(lambda _: json.dumps(PLAN))
    triago("resume")
    assert [one["task_id"] for one in crew.dispatch()["auto_decomposed"]] == [card]


def test_a_pause_shows_wherever_one_would_look(triago, api):
    task, card = triago.create("A task", "--assignee", "backend"), triago.card()
    triago("pause", "--reason", "release day")
    for words in (["show", task], ["show", card], ["list"], ["stats"], ["diagnostics"], ["dispatch"], ["create", "B"]):
        result = triago(*words)
        assert "(release day). To go on: triago resume" in " ".join((result.out + result.err).split()), words
    assert "release day" in triago("doctor", "--offline", status=None).out
    assert "No task is in trouble" not in triago("diagnostics").out
    assert len(triago("list", "--json").json) == 3
    assert api.http.get("/status").json()["pause"]["reason"] == "release day"


def test_a_daemon_obeys_a_pause_from_before_it_started(triago, crew, daemon):
    crew.hire(COMPLETES)
    task = crew.task()
    triago("pause")
    assert "automation is paused" in daemon().stdout.readline()
    assert triago.status(task) == "ready"
    triago("resume")
    until(lambda: triago.status(task) == "done")


@pytest.mark.sqlite_only
def test_a_damaged_record_of_a_pause_still_pauses(triago, crew, home):
    crew.hire(SLEEPS)
    task = crew.task()
    triago("pause")
    (home / "triago/pause.json").write_text("")
    assert crew.started() == []
    triago("resume")
    assert crew.started() == [task]


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_damaged_board_does_not_keep_the_others_running(triago, crew, home):
    triago("boards", "create", "a-damaged"), triago("boards", "create", "z-busy")
    running(crew, "--board", "z-busy")
    (pid,) = crew.pids()
    (home / "kanban/boards/a-damaged/kanban.db").write_bytes(b"not a board" * 999)
    assert "board a-damaged" in triago("stop", "--all", status=1).err
    assert not is_alive(pid)


@pytest.mark.sqlite_only
def test_stop_all_ends_a_claim_by_hand_and_another_programs_worker(triago):
    by_hand, foreign = triago.create(), triago.create()
    triago("claim", by_hand), triago("claim", foreign)
    with subprocess.Popen(
        ["sleep", "300"], env=os.environ | {"HERMES_KANBAN_TASK": foreign}, process_group=0
    ) as worker:
        # The clock has been set since the claim.
        triago.sql("UPDATE task_runs SET started_at = started_at - 7200")
        triago.sql("UPDATE tasks SET worker_pid = ? WHERE id = ?", worker.pid, foreign)
        triago("stop", "--all")
        assert worker.wait(30) < 0
    assert outcomes(triago, by_hand) == outcomes(triago, foreign) == ["stopped"]


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_pause_hides_the_queue_from_hermes(triago, crew, home):
    (home / "sessions").mkdir()
    tasks = [crew.task(), triago.card()]
    triago("pause")
    tasks.append(crew.task())
    triago.sql("INSERT INTO tasks (id, title, status, created_at) VALUES ('t_theirs', 'Theirs', 'ready', 1)")
    crew.dispatch()
    assert triago.sql("SELECT DISTINCT status FROM tasks") == [("scheduled",)]
    assert [triago.status(task) for task in tasks] == ["ready", "triage", "ready"]
    triago("resume")
    assert sorted(triago.sql("SELECT status FROM tasks")) == [("ready",)] * 3 + [("triage",)]


@pytest.mark.parametrize("words", [[], ["--all", "t_00000000"]])
def test_stop_needs_ids_or_all(triago, words):
    assert "or --all" in triago("stop", *words, status=2).err


def test_a_check_that_ignores_sigterm_ends_with_its_run(triago, crew, tmp_path):
    running(crew, "--check", f"trap '' TERM; echo $$ >{tmp_path}/pid; sleep 300", script=COMPLETES)
    pid = until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
    triago("stop", "--all")
    assert not is_alive(pid)


@pytest.mark.sqlite_only
def test_a_backup_from_a_pause_runs_in_another_home(triago, crew, home):
    (home / "sessions").mkdir()
    crew.hire(SLEEPS)
    task = crew.task()
    triago("pause")
    (home / "sessions").rmdir(), (home / "triago/pause.json").unlink()
    assert crew.started() == [task]


def test_stopping_a_task_stops_the_cards_that_its_workers_added(triago, crew):
    crew.hire(SLEEPS, "writer")
    request = running(crew, script=f"triago create Helper --assignee writer; {COMPLETES}")
    until(lambda: triago.status(request) == "done")
    other = crew.task(assignee="writer")
    (helper,) = set(crew.started()) - {other}
    assert triago("stop", request, "--json").json["stopped"] == [helper]
    assert (crew.started(), triago.status(other)) == ([], "running")
    assert [(one["kind"], one["task_id"]) for one in triago("diagnostics", "--json").json] == [("stopped", helper)]
    triago("resume", request)
    assert crew.started() == [helper]


def test_what_a_stopped_check_wrote_is_not_committed(triago, crew, repository, tmp_path):
    check = f"[ -e {tmp_path}/began ] || {{ echo x >junit.xml; touch {tmp_path}/began; sleep 300; }}"
    task = running(crew, "--workspace", f"worktree:{repository}", "--check", check, script=f"echo x >work; {COMPLETES}")
    until((tmp_path / "began").exists)
    triago("stop", task), triago("resume", task)
    until(lambda: crew.run() and triago.status(task) == "done")
    changed = ["git", "-C", repository, "diff", "--name-only", f"HEAD..triago/{task}"]
    assert subprocess.check_output(changed, text=True).split() == ["work"]


def test_stop_all_ends_what_a_finished_run_left(triago, crew, tmp_path):
    task = running(crew, script=f"setsid sh -c 'echo $$ >{tmp_path}/pid; exec sleep 300' & {COMPLETES}")
    until(lambda: crew.run() and triago.status(task) == "done" and not crew.pids())
    assert is_alive(pid := (tmp_path / "pid").read_text())
    assert triago("stop", "--all", "--json").json["leftovers"] == 1
    assert not is_alive(pid)


@pytest.mark.hosts
def test_a_shell_without_the_servers_url_does_not_claim_to_have_stopped_it(triago, crew, monkeypatch):
    running(crew)
    monkeypatch.delenv("TRIAGO_DATABASE_URL")
    assert "TRIAGO_DATABASE_URL is not set here" in triago("stop", "--all", status=1).err


def test_a_config_that_halts_the_daemon_is_named_and_not_replaced(triago, crew, daemon, home):
    triago("config", "set", "kanban.max_spawn", "0")
    task, _ = crew.task(), daemon()
    (home / "config.yaml").unlink()
    until(lambda: "had settings, and is gone" in triago.show(task)["not_running"])
    assert "had settings" in triago("diagnostics").err
    assert "had settings" in triago("config", "set", "kanban.max_runs", "20", status=1).err
    (home / "config.yaml").write_text("kanban: {max_spawn: 0}")
    until(lambda: not triago("list").err)


@through()
@pytest.mark.one_quick_case
def test_resume_does_not_lift_hermess_emergency_stop(triago, crew, door, home):
    crew.hire(SLEEPS)
    free, stopped = crew.task(), crew.task()
    triago("stop", stopped)
    (home / "ESTOP").touch()
    for _ in range(2):
        with pytest.raises(Refused, match="hermes resume"):
            door.resume()
        assert crew.started() == []
        triago("pause")
    triago("resume", status=1)
    (home / "ESTOP").unlink()
    assert until(crew.started) == [free]
