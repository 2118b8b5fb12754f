"""A worker's log is live, bounded, complete and private."""

import os
import re
import signal
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.store.log_file import BoundedLog
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

GAP = re.compile(r"\n\[triago: ([\d,]+) bytes of output are left out here\]\n")
KEPT = 32 * 1024


def check_abridged(log, whole):
    head, left_out, tail = GAP.split(log)
    assert (whole.startswith(head), whole.endswith(tail)) == (True, True)
    assert len(head) + int(left_out.replace(",", "")) + len(tail) == len(whole)
    assert min(len(head), len(tail)) >= KEPT - 1000


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


NUMBERS = numbers(100_000)


@given(sizes=st.lists(st.integers(0, 200_000), max_size=6))
def test_a_log_keeps_its_start_and_end_whatever_the_sizes_of_the_writes(tmp_path, sizes):
    whole, path, done = NUMBERS, tmp_path / "log", 0
    path.write_text("an earlier run\n")
    with path.open("a+b") as file:
        log = BoundedLog(file.fileno(), 2 * KEPT)
        for size in [*sizes, len(whole)]:
            log.write(whole[done : (done := done + size)].encode())
            assert path.stat().st_size <= 4 * KEPT + len("an earlier run\n")
    earlier, _, kept = path.read_text().partition("\n")
    assert earlier == "an earlier run"
    check_abridged(kept, whole)


def test_a_flood_is_bounded_while_the_worker_runs(triago, crew, tmp_path):
    triago("config", "set", "kanban.worker_log_rotate_bytes", 2 * KEPT)
    crew.hire(f"seq 100; until [ -e {tmp_path}/go ]; do sleep 0.02; done; seq 101 100000; {SLEEPS}")
    task = crew.task()
    crew.dispatch()
    until(lambda: triago("log", task).out == numbers(100))
    (tmp_path / "go").touch()
    until(lambda: triago("log", task).out.endswith("\n100000\n"))
    check_abridged(log := triago("log", task).out, NUMBERS)
    assert len(log) <= 4 * KEPT


def test_the_status_and_last_words_of_a_flood_reach_the_board(triago, crew):
    crew.hire("seq 1000000; echo out of luck; exit 3")
    task = crew.task("--max-retries", "1")
    crew.run(), crew.run()
    assert re.search(r"exited with status 3: .*1000000 \| out of luck", triago.show(task)["runs"][0]["error"])


def test_output_before_a_kill_is_kept(triago, crew):
    crew.hire("printf 'last words'; kill -KILL 0")
    task = crew.task("--max-retries", "1")
    crew.run()
    until(lambda: triago("log", task).out == "last words\n")


def test_a_worker_can_still_write_while_it_is_being_stopped(triago, crew):
    crew.hire(f"trap 'echo tidied up; exit' TERM; echo working; {SLEEPS} & wait")
    task = crew.task()
    crew.dispatch()
    until(lambda: "working" in triago("log", task).out)
    triago("block", task, "enough")
    until(lambda: "tidied up" in triago("log", task).out)


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_server_that_was_left_running_goes_on_writing_but_not_into_the_next_run(triago, crew, board, tmp_path):
    server = f"echo $$ > {tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo serving; exec {SLEEPS}"
    crew.hire(f"setsid sh -c '{server}' & until [ -s {tmp_path}/pid ]; do sleep 0.02; done; triago block why")
    task = crew.task()
    crew.run(), crew.run()
    pid = int((tmp_path / "pid").read_text())
    try:
        assert crew.pids() == []
        crew.hire(COMPLETES)
        triago("unblock", task)
        crew.run()
        (tmp_path / "go").touch()
        until(lambda: board.log(task).with_suffix(".log.1").read_text().endswith("serving\n"))
        assert (is_alive(pid), triago("log", task).out) == (True, f"Completed {task}\n")
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.sqlite_only
def test_logs_and_briefs_are_private_under_a_lax_umask(triago, crew, board):
    crew.hire("true")
    new, old = crew.task(), crew.task()
    before = os.umask(0)
    try:
        board.log(old).parent.mkdir(parents=True)
        board.log(old).touch()
        crew.run()
    finally:
        os.umask(before)
    runs = board.run_folder(new, 1).parent
    paths = [board.log(new), board.log(old), runs, *runs.rglob("*")]
    assert "brief.md" in {path.name for path in paths}
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_log_prints_a_file_of_many_pieces_unchanged(triago, board):
    task, text = triago.create(), 'é€"\r\n' * 50_000 + "x" + 'é€"\r\n' * 50_000 + "xy" + "é€\r\n" * 70_000
    board.log(task).parent.mkdir(parents=True)
    board.log(task).write_bytes(text.encode() + b"\x1b\r")
    assert triago("log", task).out == text + "\\x1b\\r\n"
    assert triago("log", task, "--json").json["log"] == text + "\x1b\r"
