"""Runs do not fail each other over a port."""

import time

from orchestrator.board.board import Board
from orchestrator.home import Home
from tests.support.git import folder_of
from tests.support.workers import until

DONE = "triago complete --summary done"


def test_checks_take_turns_and_the_wait_counts_against_no_limit(triago, inside, crew, tmp_path):
    busy, go = tmp_path / "busy", tmp_path / "go"
    go.touch()
    triago(
        "project", "--check", f"mkdir {busy} && until test -e {go}; do sleep 0.05; done && rmdir {busy} && echo $PORT"
    )
    go.unlink()
    crew.hire(f"echo $PORT > port; {DONE}")
    first = crew.task()
    crew.dispatch()
    until(busy.exists)
    second = crew.task("--max-runtime", "1h")
    crew.dispatch()

    def began_and_waits():
        with Board.locate(Home.locate()).read() as store:
            run = store.runs.of(second)[0]
            return store.runs.facts(run.id).waited_seconds and run.started_at

    crew.later(until(began_and_waits) + 3601 - time.time())
    go.touch()
    until(lambda: {triago.status(first), triago.status(second)} == {"done"})

    assert [[run["outcome"] for run in triago.show(one)["runs"]] for one in (first, second)] == [["completed"]] * 2
    ports = [(folder_of(triago, one) / "port").read_text().strip() for one in (first, second)]
    assert [triago.events(one, "check_ran")[-1]["output"] for one in (first, second)] == ports
    assert len(set(map(int, ports))) == 2


def test_checks_overlap_if_the_person_says_so(triago, inside, crew, tmp_path):
    (met := tmp_path / "met").mkdir()
    meets = f"test -e new || exit 0; touch {met}/$PORT; until test $(ls {met} | wc -l) = 2; do sleep 0.05; done"
    triago("project", "--check", meets)
    assert triago("project", "--overlap", "--json").json["checks_overlap"] is True
    crew.hire(f"touch new; {DONE}")
    both = crew.task(), crew.task()
    crew.run()
    assert [triago.status(one) for one in both] == ["done", "done"]
