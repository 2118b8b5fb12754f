"""`triago merge` with several results."""

import os
import signal

import pytest

from tests.support.git import added_on, sh
from tests.support.workers import until


def outcomes(result):
    return [(one["task_id"], one["outcome"]) for one in result.lines]


def test_each_is_checked_on_top_of_the_last_and_the_rest_go_on(triago, inside, bench):
    triago("project", "--check", "! test -e oil -a -e water")
    oil, water = bench.work("touch oil; echo one >> README"), bench.work("touch water")
    on_water, conflicting = bench.work("touch boat", "--parent", water), bench.work("echo two >> README")
    last = bench.work("touch last")
    done = triago("merge", oil, on_water, water, conflicting, "t_00000000", last, oil, "--json", status=1)
    set_aside = [(one, "set_aside") for one in (water, on_water, conflicting, "t_00000000")]
    assert outcomes(done) == [(oil, "merged"), *set_aside, (last, "merged")]
    assert added_on(inside) == {"oil", "last"}
    again = triago("merge", "--all", status=1)
    assert f"0 of 3 merged.\nSet aside: {water} {on_water} {conflicting}" in again.out
    assert f"({water}), which is set aside" in again.err
    assert "conflicts with main in README" in again.err


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_all_lands_a_stack_from_its_bottom(triago, project, bench, flags):
    assert triago("merge", "--all").out == "Nothing to merge.\n"
    first = bench.work("touch a")
    third = bench.work("touch c", "--parent", second := bench.work("touch b", "--parent", first))
    bench.start(bench.task())
    assert outcomes(triago("merge", "--all", "--json", *flags)) == [(one, "merged") for one in (first, second, third)]
    assert (added_on(project), sh(project, "git rev-list --count main")) == ({"a", "b", "c"}, "4")
    assert triago("merge", "--all").out == "Nothing to merge.\n"


def test_resolve_sends_back_one_and_sets_aside_what_is_built_on_it(triago, project, bench):
    first, second = bench.work("echo one >> README"), bench.work("echo two >> README", "--assignee", "backend")
    third = bench.work("touch c", "--parent", second)
    done = triago("merge", first, second, third, "--resolve", "--json", status=1)
    assert outcomes(done) == [(first, "merged"), (second, "handed_over"), (third, "set_aside")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_loses_nothing(triago, inside, bench, tmp_path, number):
    slow, began = tmp_path / "slow", tmp_path / "began"
    triago("project", "--check", f"if test -e {slow} -a -e b; then touch {began}; sleep 600; fi")
    ids = [bench.work(f"touch {name}") for name in "abc"]
    slow.touch()
    process = triago.start("merge", *ids)
    until(began.exists)
    os.kill(process.pid, number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    assert (added_on(inside), sh(inside, "git status --porcelain")) == ({"a"}, "")
    slow.unlink()
    assert "2 of 2 merged." in triago("merge", "--all").out
    assert added_on(inside) == {"a", "b", "c"}


@pytest.mark.parametrize("words", [[], ["--all", "t_00000000"]])
def test_it_needs_ids_or_all(triago, words):
    assert "Give ids, or --all" in triago("merge", *words, status=2).err


def test_a_worker_merges_nothing(triago, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", triago.create("A task"))
    assert "Only a person" in triago("merge", "--all", status=1).err
