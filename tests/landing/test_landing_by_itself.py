"""`project --land`: what automation merges or pushes, what it leaves to a person, and what it says of that."""

import pytest

from tests.support.git import KEEP_BOTH, added_on, sh, state_of


@pytest.fixture
def checks_run(tmp_path):
    """How often the check has run. It fails with a file `broken`, and with both `oil` and `water`."""
    (log := tmp_path / "checks").touch()
    return log


@pytest.fixture
def merging(triago, inside, checks_run):
    check = f"echo >> {checks_run}; test ! -e broken && ! test -e oil -a -e water || {{ echo it clashes; false; }}"
    triago("project", "--check", check, "--land", "merge")
    return inside


def tick(triago, *flags):
    """What one tick, which starts no worker, did with each result."""
    turns = triago("dispatch", "--max", "0", "--json", *flags).json["merge_queue"]
    return {one["task_id"]: one["outcome"] for one in turns}


def standing(triago, task_id):
    return triago.show(task_id)["worktree"]["landing"]


def test_work_is_merged_once_as_it_finishes(triago, merging, bench, checks_run):
    first = bench.work("touch a")
    second = bench.work("touch b", "--parent", first)
    assert standing(triago, first)["code"] == "queued"
    assert "no dispatcher is running" in triago("show", first).out
    before = state_of(merging)
    assert tick(triago, "--dry-run") == {first: "would_land"}
    assert state_of(merging) == before
    assert list(tick(triago).items()) == [(first, "merged"), (second, "merged")]
    assert added_on(merging) == {"a", "b"}
    assert (standing(triago, second), tick(triago)) == (None, {})
    sh(merging, "git reset -q --hard HEAD^")
    assert (tick(triago), added_on(merging)) == ({}, {"a"})
    assert standing(triago, second)["code"] == "not_queued"


def test_the_setting_does_not_reach_back(triago, project, bench):
    earlier = bench.work("touch a")
    assert (tick(triago), standing(triago, earlier)) == ({}, None)
    assert "1 earlier result stays yours" in triago("project", "--land", "merge").err
    stacked, apart = bench.work("touch b", "--parent", earlier), bench.work("touch c")
    assert tick(triago) == {stacked: "left", apart: "merged"}
    triago("merge", earlier)
    assert tick(triago) == {stacked: "merged"}
    last = bench.work("touch d")
    triago("project", "--land", "manual")
    assert (tick(triago), standing(triago, last), added_on(project)) == ({}, None, {"a", "b", "c"})


@pytest.mark.parametrize(
    ("stop", "go_on", "code"),
    [("hold ID", "release ID", "held"), ("pause", "resume", "paused")],
)
def test_it_waits_while_it_is_told_to(triago, merging, bench, stop, go_on, code):
    task_id = bench.work("touch a")
    triago(*stop.replace("ID", task_id).split())
    assert (tick(triago), added_on(merging)) == ({}, set())
    found = standing(triago, task_id)
    assert (found["code"], found["needs_person"], found["remedy"]["verb"]) == (code, False, go_on.split()[0])
    triago(*go_on.replace("ID", task_id).split())
    assert tick(triago) == {task_id: "merged"}


def test_a_conflict_goes_to_its_agent_and_is_then_merged(triago, merging, bench):
    first, second = (bench.task("--assignee", "backend") for _ in range(2))
    bench.work("echo one >> README", task_id=first), bench.work("echo two >> README", task_id=second)
    assert tick(triago) == {first: "merged", second: "sent_back"}
    assert triago.show(second)["comments"][-1]["role"] == "agent"
    bench.work(KEEP_BOTH, task_id=second)
    assert tick(triago) == {second: "merged"}
    assert {"one", "two"} <= set((merging / "README").read_text().split())


def test_an_agent_gets_three_tries(triago, merging, bench):
    task_id = bench.work("echo mine > README", "--assignee", "backend")
    for number in range(3):
        sh(merging, f"echo {number} > README; git commit -qam Theirs")
        assert tick(triago) == {task_id: "sent_back"}
        bench.work("echo mine > README", task_id=task_id)
    sh(merging, "echo last > README; git commit -qam Theirs")
    assert (tick(triago), tick(triago)) == ({task_id: "left"}, {})
    assert "has had 3 tries" in standing(triago, task_id)["reason"]
    assert triago.show(task_id)["task"]["status"] == "done"


def test_a_failure_of_the_combination_goes_to_the_agent(triago, merging, bench):
    oil, water = (bench.work(f"touch {name}", "--assignee", "backend") for name in ("oil", "water"))
    assert tick(triago) == {oil: "merged", water: "sent_back"}
    assert "it clashes" in triago.show(water)["comments"][-1]["body"]
    assert added_on(merging) == {"oil"}


def test_a_red_base_is_not_checked_again_until_it_changes(triago, merging, bench, checks_run):
    task_id = bench.work("touch a", "--assignee", "backend")
    sh(merging, "touch broken; git add broken; git commit -qm Break")
    assert tick(triago) == {task_id: "left"}
    so_far = checks_run.read_text()
    sh(merging, "echo unsaved >> README")
    assert (tick(triago), checks_run.read_text()) == ({}, so_far)
    sh(merging, "git rm -q broken; git commit -qm Mend")
    assert tick(triago) == {task_id: "merged"}


@pytest.mark.parametrize(("mine", "undo"), [("echo mine >> README", "git stash -q"), ("echo mine > new", "rm new")])
def test_a_dirty_checkout_is_left_alone_until_it_is_cleared(triago, merging, bench, mine, undo):
    task_id, other = bench.work("echo theirs >> README; touch new"), bench.work("touch other")
    sh(merging, mine)
    assert tick(triago) == {task_id: "left", other: "merged"}
    tick(triago)
    before = state_of(merging)
    assert (tick(triago), state_of(merging)) == ({}, before)
    assert "mine" in sh(merging, "cat README new 2>/dev/null || true")
    assert [one["kind"] for one in triago.show(task_id)["events"]].count("landing_held") == 1
    sh(merging, undo)
    assert tick(triago) == {task_id: "merged"}


def test_a_deleted_branch_is_not_merged(triago, merging, bench):
    task_id = bench.work("touch a")
    sh(merging, f"git branch -qD {triago.show(task_id)['worktree']['branch']}")
    assert (tick(triago), added_on(merging)) == ({}, set())
