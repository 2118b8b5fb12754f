"""The tables of a run's phases and outcomes, and the facts that a run leaves."""

import pytest

from orchestrator.board import runs
from orchestrator.board.create import NewTask, create
from orchestrator.board.editing import unblock
from orchestrator.board.runs import RunEnd, end_run
from orchestrator.domain.run import OUTCOMES, RUN_MOVES, RunOutcome, RunPhase, Stop, StopCause, Worker
from orchestrator.store.sqlite import in_memory

# The outcome; then the task's status and failures, having had one; then the run's status and its event.
ENDINGS = """
completed          done     0  done               completed
delegated          ready    0  done               dependency_wait
blocked            blocked  1  blocked            blocked
review_failed      ready    0  review_failed      review_failed
deferred           ready    1  deferred           deferred
new_comments       ready    1  new_comments       new_comments
unchecked          ready    1  unchecked          check_pending
check_failed       ready    2  check_failed       check_failed
base_failed        ready    1  base_failed        base_failed
sandbox_refused    ready    1  sandbox_refused    sandbox_refused
uncollected        ready    2  uncollected        uncollected
spawn_failed       ready    2  spawn_failed       spawn_failed
crashed            ready    2  crashed            crashed
timed_out          ready    2  timed_out          timed_out
stale              ready    1  stale              stale
reclaimed          ready    1  reclaimed          reclaimed
stopped            ready    1  stopped            stopped
rate_limited       ready    1  rate_limited       rate_limited
over_budget        ready    1  over_budget        over_budget
conversation_lost  ready    1  conversation_lost  conversation_lost
"""
ROWS = [line.split() for line in ENDINGS.strip().splitlines()]


@pytest.fixture
def store():
    with in_memory() as store, store.transaction():
        yield store


@pytest.fixture
def running(store):
    task = create(store, NewTask("Work", assignee="backend"))
    return runs.claim(store, store.tasks.update(task, consecutive_failures=1).id)


def test_every_outcome_has_its_consequences():
    assert set(OUTCOMES) == set(RunOutcome)
    assert {row[0] for row in ROWS} == {outcome for outcome, then in OUTCOMES.items() if then.move}


@pytest.mark.parametrize(("outcome", "status", "failures", "run_status", "event"), ROWS)
def test_an_outcome_decides_what_follows(store, running, outcome, status, failures, run_status, event):
    task = end_run(store, running, RunEnd(RunOutcome(outcome), "why"), failure_limit=3)
    (run,) = store.runs.of(task.id)
    assert (task.status, task.consecutive_failures, task.claim_lock) == (status, int(failures), None)
    assert (run.outcome, run.status) == (outcome, run_status)
    assert [one.kind for one in store.events.of(task.id) if one.run_id == run.id] == ["claimed", event]


@pytest.mark.parametrize(
    ("end", "limit", "status", "failures"),
    [
        (RunEnd(RunOutcome.CRASHED, "why"), 2, "blocked", 2),
        (RunEnd(RunOutcome.CRASHED, "why", final="terminal_provider"), 9, "blocked", 2),
        (RunEnd(RunOutcome.UNCOLLECTED, "why", is_excused=True), 1, "ready", 1),
        (RunEnd(RunOutcome.STALE, "why"), 1, "ready", 1),
    ],
)
def test_only_a_failure_that_counts_gives_up(store, running, end, limit, status, failures):
    task = end_run(store, running, end, limit)
    assert (task.status, task.consecutive_failures) == (status, failures)
    assert ("gave_up" in [event.kind for event in store.events.of(task.id)]) == (status == "blocked")


def test_an_outcome_of_another_program_is_kept_and_has_no_consequences(store, running):
    store.runs.update(running.current_run_id, outcome="scheduled", ended_at=store.now())
    (run,) = store.runs.of(running.id)
    assert (run.outcome, run.consequences.move, run.consequences.is_failure) == ("scheduled", None, False)


@pytest.mark.parametrize("start", RunPhase)
@pytest.mark.parametrize("wanted", RunPhase)
def test_a_run_makes_only_the_moves_in_the_table(store, running, start, wanted):
    store.runs.record(running.id, running.current_run_id, phase=start)
    runs.enter(store, running, wanted)
    assert store.runs.facts(running.current_run_id).phase == (wanted if wanted in RUN_MOVES[start] else start)


@pytest.mark.parametrize(
    ("start", "after_refusal"),
    [(None, None), ("prepare", "prepare"), ("execute", "execute"), ("collect", "execute"), ("check", "execute")],
)
def test_a_refused_report_sends_the_run_back_and_an_ending_settles_it(store, running, start, after_refusal):
    store.runs.record(running.id, running.current_run_id, phase=start)
    with runs.reporting(store, running):
        runs.enter(store, running, RunPhase.COLLECT)
    assert store.runs.facts(running.current_run_id).phase == after_refusal
    with runs.reporting(store, running):
        end_run(store, running, RunEnd(RunOutcome.CHECK_FAILED, "why"))
    assert store.runs.facts(running.current_run_id).phase == (start and "settle")


@pytest.mark.parametrize(
    ("story", "status"),
    [
        ("refused refused", "blocked"),
        ("refused conflict refused", "blocked"),
        ("refused rerun refused", "blocked"),
        ("conflict refused", "running"),
        ("refused collected refused", "running"),
        ("refused rerun collected rerun refused", "running"),
        ("refused refused unblocked refused", "running"),
    ],
)
def test_the_second_refusal_that_counts_blocks_the_task(store, running, story, status):
    for step in story.split():
        task = store.tasks.get(running.id)
        if step == "collected":
            runs.record_collection(store, task.id, task.current_run_id, "c0ffee")
        elif step == "rerun":
            runs.claim(store, end_run(store, task, runs.reclaimed(task, "why")).id)
        elif step == "unblocked":
            runs.claim(store, unblock(store, task.id).id)
        else:
            runs.record_refusal(store, task, task.current_run_id, "why", is_known_cause=step == "refused")
    assert store.tasks.get(running.id).status == status


@pytest.mark.parametrize(
    ("stored", "stop"),
    [
        (None, None),
        ("timed_out", Stop(StopCause.TIMED_OUT)),
        ("stopped: a: b", Stop(StopCause.STOPPED, "a: b")),
        ("by hand: ", Stop(StopCause.RECLAIMED)),
    ],
)
def test_an_earlier_releases_request_to_stop_is_understood(store, stored, stop):
    store.workers.put(Worker(1, "t_1", "backend", 0, "", "", "command"))
    store._db.write("UPDATE triago_workers SET stop_reason = ?", [stored])
    assert store.workers.find(1).stop == stop


def test_a_guard_says_when_it_ends_and_a_retry_lifts_it(store, running):
    done = end_run(store, running, RunEnd(RunOutcome.COMPLETED))
    guard = runs.respawn_guard(store, done)
    assert (guard.problem.code, guard.until) == ("recent_success", store.runs.of(done.id)[0].ended_at + 3600)
    runs.record_retry(store, done.id, "user")
    assert runs.respawn_guard(store, done) is None
