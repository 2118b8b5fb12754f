"""Runs that the release of format 7 began, or whose facts it kept only as events."""

import json
import shlex
import sys

import pytest

from orchestrator.board import checks
from orchestrator.board.board import Board
from orchestrator.home import Home
from tests.support.git import files_on
from tests.support.release import FORMAT_7, WORK_IN_FORMAT_7, Released, unpack_release
from tests.support.workers import is_alive, until

pytestmark = pytest.mark.sqlite_only

WORKTREE = ("--workspace", "worktree:.")
REPORT = f"env -u PYTHONPATH {shlex.quote(sys.executable)} -P -m orchestrator complete"
NOTE = """
import sys
from orchestrator.board.board import Board
from orchestrator.board.editing import note
from orchestrator.home import Home
with Board.locate(Home.locate()).write() as store:
    note(store, *sys.argv[1:])
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"), FORMAT_7)


@pytest.fixture
def old(source, repository, team, monkeypatch):
    monkeypatch.chdir(repository)
    return Released(source, repository, WORK_IN_FORMAT_7)


def test_a_run_that_was_being_set_up_is_not_timed_out_and_ends_done(triago, crew, old, repository, tmp_path):
    old("profile", "set", "backend", "--command", shlex.join(["sh", "-c", f"echo x > new; {REPORT}"]))
    old("project", "--setup", f"touch {tmp_path}/began; while [ -e {tmp_path}/slow ]; do sleep 0.02; done")
    (tmp_path / "began").replace(tmp_path / "slow")
    task = old.create(*WORKTREE, "--max-runtime", "600")
    old("dispatch")
    until((tmp_path / "began").exists)
    crew.later(700)
    (tmp_path / "slow").unlink()
    until(lambda: crew.run() and not crew.pids())
    assert [run["outcome"] for run in triago.show(task)["runs"]] == ["completed"]
    assert files_on(repository, task, triago.task(task)["branch_name"])["new"] == "x"


@pytest.mark.parametrize("route", ["in place", "export"])
def test_what_the_releases_events_said_outlives_them(triago, old, route):
    checked, skipped = (old.create(*WORKTREE, "--check", "true") for _ in range(2))
    old.work(checked, "touch new")
    old("complete", skipped, "--skip-check")
    old("link", skipped, checked)
    # As `pr` does, which needs GitHub.
    old._python("-c", NOTE, checked, "pull_request", "Its pull request is https://example.com/pull/7")
    if route == "export":
        exported = old("export", "-")
        assert json.loads(exported)["version"] == 7
        triago("boards", "create", "restored", "--switch")
        triago("import", "-", stdin=exported.encode())
    triago.create()
    with Board.locate(Home.locate()).write() as store, store.transaction():
        assert store.events.forget_before(store.now() + 1)
        facts = store.runs.facts(store.runs.of(checked)[-1].id)
        assert (facts.is_collected, facts.is_checked) == (True, True)
        assert facts.commit_id == store.workspaces.of(checked).head_commit
        assert [(one.command, one.problem) for one in store.checks.results(checked)] == [("true", "")]
        assert [checks.was_skipped(store, store.tasks.get(one)) for one in (checked, skipped)] == [False, True]
        assert store.progress.of(checked).lacks_work_of == skipped
        assert store.pulls.url_of(checked) == "https://example.com/pull/7"


def test_a_limit_that_was_guessed_from_a_commands_words_still_counts_as_a_run(triago, crew, old, board):
    old("profile", "set", "backend", "--command", "sh -c 'echo Error: 429 rate limit exceeded; exit 1'")
    task = old.create()
    old("dispatch")
    until(lambda: not any(map(is_alive, crew.pids())))
    old("dispatch")
    for _ in ("read as it is", "migrated"):
        with board.read() as store:
            (run,) = store.runs.of(task)
            assert (run.outcome, store.runs.facts(run.id).limit_is_guessed) == ("rate_limited", True)
        triago.create()
