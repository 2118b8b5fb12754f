"""Finished work says what it did to the tests, and what the check gives with and without its change."""

import json
import os
import signal

import pytest

from orchestrator.board.board import Board
from orchestrator.domain.proof import Proof
from orchestrator.domain.task import PERSON
from orchestrator.home import Home
from orchestrator.landing.finished import finished_work
from orchestrator.landing.pull_request import description
from orchestrator.mcp.server import Tools
from tests.landing.test_gates import DONE, Judged
from tests.support.git import commit_files, folder_of, sh
from tests.support.workers import COMPLETES, until

CHECK = "for one in tests/*.sh; do sh $one || exit 1; done"
DELETES = "echo changed > README; rm tests/test_readme.sh"
FIXES = "touch fixed; echo 'test -e fixed' > tests/test_fixed.sh"
REWRITES = "echo goodbye > README; echo 'grep -q goodbye README' > tests/test_readme.sh"
REMOVED = "Removed: tests/test_readme.sh."


@pytest.fixture
def runs(triago, inside, tmp_path):
    """A project with two tests. Gives the number of times that its check has run since the last call."""
    commit_files(inside, {"tests/test_readme.sh": "grep -q hello README\n", "tests/test_other.sh": "true\n"})
    log = tmp_path / "runs"
    triago("project", "--check", f"echo >> {log}; {CHECK}")

    def count():
        lines = len(log.read_text()) if log.exists() else 0
        log.unlink(missing_ok=True)
        return lines

    count()
    return count


def proof_of(triago, task_id):
    return triago.show(task_id)["worktree"]["proof"]


def answers(triago, task_id):
    proof = proof_of(triago, task_id)
    return proof and f"{proof['base_tests_pass']['answer']} {proof['new_tests_fail_without_change']['answer']}"


@pytest.mark.one_quick_case
@pytest.mark.parametrize(
    ("script", "expected", "extra_runs", "stops"),
    [
        (DELETES, "no no", 1, True),
        ("touch new", None, 0, None),
        (FIXES, "yes yes", 2, False),
        ("touch new; echo true > tests/test_idle.sh", "yes no", 1, False),
        ("echo true > tests/test_idle.sh", "yes no", 0, False),
        (REWRITES, "no yes", 3, True),
        ("echo 'grep -q hell README' > tests/test_readme.sh", "yes no", 1, False),
        ("touch new; rm tests/test_other.sh", "yes no", 1, True),
        ("touch new; mv tests/test_readme.sh tests/test_moved.sh", "yes no", 1, False),
    ],
)
def test_a_result_has_its_answers_for_the_fewest_runs(triago, runs, bench, script, expected, extra_runs, stops):
    task_id = bench.work(script)
    assert (answers(triago, task_id), runs()) == (expected, 1 + extra_runs)
    if facts := proof_of(triago, task_id):
        assert Proof.of(json.dumps(facts)).loses_a_base_test == stops


def test_a_deleted_test_is_named_wherever_the_work_is_shown_and_stops_no_person(triago, runs, bench):
    task_id = bench.work(DELETES)
    runs()
    line = f"{REMOVED} The base's tests pass: no. It adds no tests."
    assert all(line in " ".join(triago(*words).out.split()) for words in (["status"], ["show", task_id]))
    assert triago("status", "--json").json["ready_to_merge"][0]["proof"]["line"] == line
    assert line in triago("context", bench.task("--parent", task_id)).out
    assert runs() == 0
    assert line in triago("merge", task_id).out
    assert (runs(), proof_of(triago, task_id)["line"]) == (1, line)


def test_rest_and_mcp_carry_it(triago, runs, bench, api):
    task_id, mcp = bench.work(DELETES), Tools(Board.locate(Home.locate()), PERSON)
    report, card, review = (
        api.http.get(path).json() for path in ("/report", f"/tasks/{task_id}", f"/tasks/{task_id}/review")
    )
    carriers = [report["ready_to_merge"][0], card["worktree"], review]
    carriers += [mcp.kanban_show(task_id)["worktree"], mcp.kanban_status()["ready_to_merge"][0]]
    carriers += [api.http.post(f"/tasks/{task_id}/merge", json={}).json()]
    assert [one["proof"] for one in carriers] == [proof_of(triago, task_id)] * 6


def test_a_pull_requests_description_has_it(triago, runs, bench):
    task_id, board = bench.work(DELETES), Board.locate(Home.locate())
    with board.read() as store:
        work = finished_work(board, store, store.tasks.get(task_id))
        assert f"## Proof\n\n``````text\n{REMOVED}" in description(work, str)


def test_new_tests_prove_nothing_on_a_base_that_fails_by_itself(triago, inside, runs, bench):
    commit_files(inside, {"README": "broken\n"})
    assert answers(triago, bench.work("echo hello > README; echo true > tests/test_idle.sh")) == "yes unknown"
    assert answers(triago, bench.work("echo true > tests/test_readme.sh")) == "no no"


def test_a_red_base_earns_no_yes_when_both_mixes_of_files_need_a_run(triago, inside, runs, bench):
    commit_files(inside, {"README": "broken\n"})
    assert answers(triago, bench.work("echo hello > README; echo ': idle' >> tests/test_other.sh")) == "yes unknown"


def test_a_base_that_cannot_be_checked_earns_no_yes(triago, inside, runs, bench):
    task_id = bench.task()
    sh(bench.start(task_id).path, FIXES)
    triago("project", "--setup", "test -e tests/test_fixed.sh")
    triago("complete", task_id)
    assert answers(triago, task_id) == "yes unknown"


def test_the_base_is_checked_once_for_all_the_work_on_it(triago, runs, bench):
    bench.work(FIXES), runs()
    assert (answers(triago, bench.work(REWRITES)), runs()) == ("no yes", 3)


def test_the_same_files_are_not_checked_twice(triago, runs, bench):
    task_id = bench.work(REWRITES)
    runs()
    triago("request-changes", task_id, "Look again")
    assert proof_of(triago, task_id) is None
    bench.work("git commit -q --allow-empty -m Looked", task_id=task_id)
    assert (answers(triago, task_id), runs()) == ("no yes", 0)


def test_a_changed_result_never_shows_the_old_proof(triago, inside, runs, bench):
    task_id = bench.work(DELETES)
    triago("request-changes", task_id, "Keep the test")
    bench.work(f"git checkout main -- .; {FIXES}", task_id=task_id)
    assert (answers(triago, task_id), proof_of(triago, task_id)["removed"]) == ("yes yes", [])
    sh(folder_of(triago, task_id), "git rm -q tests/test_other.sh; git commit -qm 'By hand'")
    assert answers(triago, task_id) == "unknown unknown"
    assert all("Removed: tests/test_other.sh." in triago(*words).out for words in (["status"], ["merge", task_id]))


def test_work_that_takes_in_a_later_base_is_held_against_that(triago, inside, runs, bench):
    task_id = bench.work(f"{FIXES}; echo ours >> README", "--assignee", "backend")
    sh(inside, "echo theirs >> README; git rm -q tests/test_other.sh; git commit -qam Later")
    triago("merge", task_id, "--resolve")
    bench.work("echo hello > README", task_id=task_id)
    assert (answers(triago, task_id), proof_of(triago, task_id)["removed"]) == ("yes yes", [])


def test_a_stacked_card_answers_for_what_its_merge_would_bring(triago, runs, bench):
    second = bench.work(FIXES, "--parent", first := bench.work(DELETES))
    assert proof_of(triago, second)["removed"] == ["tests/test_readme.sh"]
    triago("merge", first)
    assert proof_of(triago, second)["removed"] == []


@pytest.mark.parametrize("why", ["skipped", "no check", "earlier release", "set-up", "timeout"])
def test_tests_are_named_even_if_the_answers_are_unknown(triago, inside, runs, bench, why):
    settings = {
        "no check": ["--check", ""],
        "set-up": ["--setup", "! test -e tests/test_readme.sh -a -e new"],
        "timeout": ["--check", "! test -e tests/test_readme.sh -a -e new || sleep 300"],
    }
    triago("project", *settings.get(why, []))
    task_id = bench.task(*["--max-runtime", "5"] * (why == "timeout"))
    sh(bench.start(task_id).path, f"{DELETES}; touch new")
    triago("complete", task_id, *["--skip-check"] * (why == "skipped"))
    if why == "earlier release":
        with Board.locate(Home.locate()).write() as store, store.transaction():
            store._db.write("DELETE FROM triago_proofs")
    assert f"{REMOVED} The base's tests pass: unknown (" in triago("status", "--full").out


def test_it_survives_gc_and_an_export(triago, runs, bench, tmp_path):
    before = proof_of(triago, task_id := bench.work(REWRITES))
    triago("gc")
    (tmp_path / "board.json").write_text(triago("export").out)
    triago("boards", "create", "copy")
    triago("--board", "copy", "import", str(tmp_path / "board.json"))
    assert triago("--board", "copy", "show", task_id, "--json").json["worktree"]["proof"] == before


def test_a_test_removed_from_a_rust_source_file_is_named(triago, inside, runs, bench):
    commit_files(inside, {"src/lib.rs": "#[test]\nfn adds() {\n    check();\n}\n"})
    task_id = bench.work("echo > src/lib.rs")
    assert (answers(triago, task_id), proof_of(triago, task_id)["removed"]) == ("unknown unknown", ["src/lib.rs::adds"])


def test_a_plan_is_proved_once_as_a_whole_before_it_is_judged(triago, runs, serve, crew, bench):
    judged = Judged(triago, serve, crew, bench, [DELETES, FIXES], DONE)
    assert runs() == 2
    assert judged.finish() == ["completed"]
    assert f"{REMOVED} The base's tests pass: no." in json.dumps(judged.server.requests[1])
    assert (answers(triago, judged.root), runs()) == ("no yes", 4)


@pytest.mark.parametrize(("kills", "expected"), [(1, "no no"), (3, "unknown unknown")])
def test_a_kill_during_the_extra_runs_loses_neither_report_nor_work(triago, runs, crew, tmp_path, kills, expected):
    hang, hanging = tmp_path / "hang", tmp_path / "hanging"
    waits = f"if [ -e {hang} -a -e new -a -e tests/test_readme.sh ]; then touch {hanging}; sleep 300; fi"
    triago("project", "--check", f"{waits}; {CHECK}")
    crew.hire(f"echo >> {tmp_path}/agents; {DELETES}; touch new; {COMPLETES} --result 'The whole result'")
    task_id = crew.task()
    hang.touch()
    for _ in range(kills):
        until(lambda: crew.dispatch() and hanging.exists())
        for pid in crew.pids():
            os.killpg(pid, signal.SIGKILL)
        hanging.unlink()
    if kills == 1:
        hang.unlink()
    until(lambda: crew.run() and triago.status(task_id) == "done")
    shown = triago.show(task_id)
    assert (shown["latest_summary"], shown["task"]["result"]) == ("done", "The whole result")
    assert (answers(triago, task_id), (tmp_path / "agents").read_text()) == (expected, "\n")


def test_a_new_check_inherits_no_answers(triago, runs, bench, api):
    assert answers(triago, task_id := bench.work(FIXES)) == "yes yes"
    triago("project", "--check", "false")
    assert answers(triago, task_id) == "unknown unknown"
    assert api.get(f"/tasks/{task_id}/review")["proof"]["base_tests_pass"]["answer"] == "unknown"
    assert "The base's tests pass: unknown" in triago("status", "--full").out


def test_a_new_check_lets_no_broken_test_through(triago, runs, bench):
    task_id = bench.work(REWRITES)
    triago("project", "--check", CHECK)
    triago("merge", "--all", status=1)
    assert (answers(triago, task_id), triago.show(task_id)["worktree"]["merged_into"]) == ("no yes", None)
