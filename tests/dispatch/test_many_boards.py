"""One dispatcher serves more boards than it could keep open, or keep a connection for."""

import json
import resource

import pytest

from benchmarks.faults.many_boards import serve
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home
from tests.support.workers import SLEEPS


@pytest.mark.faults
def test_a_daemon_serves_more_boards_than_it_has_descriptors_for():
    assert serve(45, descriptors=150, idle_seconds=1).most_descriptors[0] < 100


@pytest.mark.hosts
def test_connections_do_not_grow_with_the_boards(database):
    assert all(0 < count <= 10 for count in serve(25, database, idle_seconds=0.1).most_connections)


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_one_dispatch_reaches_every_board_and_keeps_to_max_spawn(triago, crew, home):
    (home / "config.yaml").write_text("kanban: {max_spawn: 3}")
    crew.hire(SLEEPS)
    for number in range(10):
        with Board(Home.locate(), f"b{number}", Home.locate().board_file(f"b{number}")).write() as store:
            create(store, NewTask("Work", assignee="backend" if number % 2 else None))
    process = triago.start(
        "dispatch", "--all-boards", "--json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    )
    report = json.loads(process.communicate()[0])
    assert (len(report["spawned"]), len(set(report["skipped_unassigned"])), process.returncode) == (3, 5, 0)
