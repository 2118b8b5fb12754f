"""Unattended work ends: runs, the cards that workers add, and time are all limited."""

import json
import time

import psutil
import pytest

from orchestrator import processes
from orchestrator.runs import awake
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

ADDS = "triago create Next --assignee backend"
HOURS = 3600


def run_to_the_end(crew):
    for count in range(40):
        if not crew.run()["spawned"]:
            return count
    raise AssertionError("it does not end")


def at_limit(triago):
    found = triago("diagnostics", "--json").json
    return {one["task_id"]: one["message"] for one in found if one["kind"] == "limit_reached"}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("verb", ["release", "retry", "resume"])
@pytest.mark.one_quick_case
def test_a_task_that_always_hangs_is_held_until_a_person_sends_it_on(triago, crew, home, verb):
    (home / "config.yaml").write_text("kanban: {max_runs: 3, failure_limit: 2, max_judge_rounds: 1}")
    crew.hire(SLEEPS)
    hanging = crew.task()
    until(lambda: crew.later(5 * HOURS) and at_limit(triago), 20)
    assert [run["outcome"] for run in triago("runs", hanging, "--json").json] == ["stale"] * 3
    assert "it has run 3 times" in at_limit(triago)[hanging]
    assert "ended as stale" in triago.show(hanging)["not_running"]
    triago("resume")
    assert crew.started() == []
    triago(verb, hanging)
    assert crew.started() == [hanging]


@pytest.mark.sqlite_only
def test_a_tasks_own_number_of_tries_is_not_cut_short(triago, crew, home):
    (home / "config.yaml").write_text("kanban: {max_runs: 1, max_judge_rounds: 1}")
    crew.hire("exit 3")
    crew.task("--max-retries", "4")
    assert run_to_the_end(crew) == 4


def test_a_chain_of_successors_ends_after_three_generations(triago, crew, api):
    crew.hire(f"{ADDS}; {COMPLETES}")
    request = crew.task()
    assert run_to_the_end(crew) == 4
    ((held, message),) = at_limit(triago).items()
    assert f"generation 4 of the cards that workers added for {request}" in message
    assert [(one["id"], one["need"]["kind"]) for one in api.http.get("/inbox").json()] == [(held, "held")]
    triago("release", held)
    assert crew.run()["spawned"] and crew.run()["spawned"]


@pytest.fixture
def as_worker(triago, monkeypatch):
    def create(of, *flags, status=0):
        with monkeypatch.context() as patch:
            patch.setenv("HERMES_KANBAN_TASK", of)
            return triago("create", "More", "--assignee", "backend", "--json", *flags, status=status)

    return create


def test_the_cards_of_one_request_share_a_total(triago, team, as_worker):
    (team / "config.yaml").write_text("kanban: {max_descendants: 2}")
    request, other = triago.create(), triago.create()
    first = as_worker(request, "--idempotency-key", "once").json["id"]
    as_worker(request, "--idempotency-key", "once"), as_worker(other), as_worker(first)
    assert at_limit(triago) == {}
    third = as_worker(request)
    assert list(at_limit(triago)) == [third.json["id"]] and "is held for a person" in third.err
    for _ in range(17):
        as_worker(first)
    assert "Add no more" in as_worker(request, status=1).err
    assert len(triago("list", "--json").json) == 23


@pytest.mark.one_quick_case
def test_a_plan_does_not_hide_its_cards_descent(triago, crew, serve, team, as_worker):
    server = serve(lambda _: json.dumps(plan(task("a"), task("b"))))
    (team / "config.yaml").write_text(server.config + "kanban: {max_generations: 1, max_spawn: 0}")
    card = as_worker(triago.create(), "--triage").json["id"]
    crew.dispatch()
    deeper = as_worker(triago.show(card)["subtasks"][0], "--triage").json["id"]
    crew.dispatch()
    assert (list(at_limit(triago)), len(server.requests)) == ([deeper], 1)


@pytest.mark.sqlite_only
def test_cards_that_a_worker_adds_through_hermes_are_counted(triago, crew, home):
    (home / "config.yaml").write_text("kanban: {max_generations: 0}")
    crew.hire(SLEEPS)
    crew.task(), crew.dispatch()
    for task_id, author in (("t_workers", "backend"), ("t_persons", "user")):
        row = (
            "INSERT INTO tasks (id, title, status, assignee, created_by, created_at) VALUES (?, 'N', 'ready', ?, ?, ?)"
        )
        triago.sql(row, task_id, "backend", author, int(time.time()))
        triago.sql("INSERT INTO task_events (task_id, kind, created_at) VALUES (?, 'created', 1)", task_id)
    signed = crew.task("--created-by", "backend")
    assert crew.started() == ["t_persons", signed]
    assert list(at_limit(triago)) == ["t_workers"]


@pytest.mark.parametrize(
    ("risk", "approval", "waits"),
    [
        ({}, "risky", True),
        ({"risk": None}, "risky", True),
        ({"risk": " "}, "risky", True),
        ({"risk": "None"}, "risky", False),
        ({}, "never", False),
    ],
)
def test_an_automatic_plan_waits_unless_every_risk_was_assessed(triago, crew, serve, team, risk, approval, waits):
    second = {name: value for name, value in task("b").items() if name != "risk"} | risk
    server = serve(lambda _: json.dumps(plan(task("a"), second)))
    (team / "config.yaml").write_text(f"{server.config}kanban: {{plan_approval: {approval}}}")
    automatic = triago.card()
    crew.dispatch()
    assert ("did not say whether" in triago.show(automatic)["not_running"], len(server.requests)) == (waits, 1)
    by_hand = triago.card()
    triago("decompose", by_hand)
    assert triago.status(by_hand) == "todo"


@pytest.mark.parametrize(
    "save", [lambda p: p.write_text(""), lambda p: p.write_text("# Mine\n---\n"), lambda p: p.unlink()]
)
@pytest.mark.one_quick_case
def test_a_config_that_is_being_saved_is_not_read_as_the_defaults(triago, crew, home, save):
    crew.hire(SLEEPS)
    waiting, path = crew.task(), home / "config.yaml"
    path.write_text("kanban: {max_spawn: 0}")
    crew.dispatch()
    save(path)
    report = crew.dispatch(status=1)
    assert report["spawned"] == [] and "had settings" in report["notices"][0]
    path.write_text("{}")
    assert crew.started() == [waiting]


@pytest.mark.sqlite_only
def test_a_profile_that_is_being_saved_starts_no_other_agent(crew, home):
    crew.hire(SLEEPS)
    crew.task()
    (home / "profiles/backend/profile.yaml").write_text("")
    assert "has just been emptied" in crew.dispatch(status=1)["notices"][0]


@pytest.mark.sqlite_only
def test_a_run_that_only_sends_heartbeats_ends_after_a_day(triago, crew, home):
    (home / "config.yaml").write_text("kanban: {dispatch_stale_timeout_seconds: 0}")
    crew.hire(SLEEPS)
    endless, long = crew.task(), crew.task("--max-runtime", "3d")
    crew.dispatch(), crew.later(23 * HOURS)
    assert len(list(filter(is_alive, crew.pids()))) == 2
    crew.later(2 * HOURS)
    until(lambda: crew.later(0) and triago.events(endless, "timed_out"))
    assert triago.events(endless, "timed_out")[0]["limit_seconds"] == 24 * HOURS
    assert triago.events(long, "timed_out") == []


@pytest.fixture
def sleep(monkeypatch):
    """Moves the wall clock on while the monotonic clock stands still, as a laptop's sleep does."""

    def for_(seconds):
        wall = time.time
        monkeypatch.setattr(time, "time", lambda: wall() + seconds)

    return for_


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_only_time_awake_counts(triago, crew, sleep):
    crew.hire(SLEEPS)
    limited, unlimited, by_hand = crew.task("--max-runtime", "30m"), crew.task(), triago.create()
    triago("claim", by_hand), crew.dispatch()
    pids = crew.pids()
    for _ in range(2):
        sleep(9 * HOURS)
        crew.later(60), crew.later(0)
    assert crew.pids() == pids and all(map(is_alive, pids))
    assert [triago.status(one) for one in (limited, unlimited, by_hand)] == ["running"] * 3
    crew.later(30 * 60)
    until(lambda: crew.later(0) and triago.events(limited, "timed_out"))
    assert 30 * 60 < triago.events(limited, "timed_out")[0]["elapsed_seconds"] < 40 * 60
    assert (triago.status(by_hand), triago.events(unlimited, "stale")) == ("ready", [])


def test_a_sleep_that_begins_in_the_middle_of_a_tick_does_not_count(board, team, sleep):
    began = int(time.time())
    known = awake.sleeps_of(board.home, clock=time.time)
    sleep(9 * HOURS)
    assert known.awake_between(began, int(time.time())) < 60


def test_setting_the_clock_does_not_change_who_a_process_is(monkeypatch):
    pid, moves = psutil.Process().pid, iter(range(0, 10**6, 1000))
    before = processes.fingerprint(pid)
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: 1e9 + next(moves))
    assert processes.fingerprint(pid) == before is not None
