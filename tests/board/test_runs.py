"""The tables of a run's phases and outcomes, and the facts that a run leaves."""

import pytest

from orchestrator.board import runs
from orchestrator.board.create import NewTask, create
from orchestrator.board.runs import RunEnd, end_run
from orchestrator.domain.run import OUTCOMES, RunOutcome
from orchestrator.store.sqlite import in_memory

# The outcome; then the task's status and failures, having had one; then the run's status and its event.
ENDINGS = """
completed          done     0  done               completed
delegated          ready    0  done               dependency_wait
blocked            blocked  1  blocked            blocked
review_failed      ready    0  review_failed      review_failed
deferred           ready    1  deferred           deferred
unchecked          ready    1  unchecked          check_pending
check_failed       ready    2  check_failed       check_failed
base_failed        ready    1  base_failed        base_failed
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
