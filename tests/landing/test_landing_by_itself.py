"""`project --land`: what automation merges or pushes, what it leaves to a person, and what it says of that."""

import json
import sys

import pytest

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.views.review import queue
from tests.support.git import KEEP_BOTH, added_on, commit_files, folder_of, sh, state_of
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, until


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


def test_a_damaged_folder_stops_no_other_result(triago, merging, bench):
    damaged, other = bench.work("touch a"), bench.work("touch b")
    sh(merging, "echo mine > a")
    (folder_of(triago, damaged) / ".git/index").write_text("damaged")
    assert (tick(triago)[other], added_on(merging)) == ("merged", {"b"})


def test_a_deleted_branch_is_not_merged(triago, merging, bench):
    task_id = bench.work("touch a")
    sh(merging, f"git branch -qD {triago.show(task_id)['worktree']['branch']}")
    assert (tick(triago), added_on(merging)) == ({}, set())


def left_to_person(triago, task_id):
    """The code of the rule that keeps it, which the tick, `show` and `status` must agree on."""
    assert tick(triago).get(task_id) == "left"
    found = standing(triago, task_id)
    (line,) = (one for one in triago("status", "--json").json["needs_you"] if one["task_id"] == task_id)
    assert found["needs_person"]
    assert found["reason"] in line["detail"]
    assert line["command"].startswith(f"triago {found['remedy']['verb']} ")
    assert task_id not in tick(triago)
    return found["code"]


def from_outsider(triago, number=7):
    issue = json.dumps([{"number": number, "title": f"Typo {number}"}]).encode()
    task_id = triago("import", "-", "--json", stdin=issue).json["tasks"][0]["id"]
    triago("edit", task_id, "--status", "ready")
    return task_id


def test_an_outsiders_work_is_never_merged_nor_is_what_is_built_on_it(triago, merging, bench):
    triago("release", theirs := from_outsider(triago))
    bench.work("touch theirs", task_id=theirs)
    assert left_to_person(triago, theirs) == "outsiders_text"
    stacked = bench.work("touch stacked", "--parent", theirs)
    assert left_to_person(triago, stacked) == "outsiders_text"
    assert added_on(merging) == set()
    triago("merge", theirs)
    assert (tick(triago), added_on(merging)) == ({}, {"theirs"})


def test_work_that_took_in_an_outsiders_commits_with_no_link_is_not_merged(triago, merging, bench):
    triago("release", theirs := from_outsider(triago))
    bench.work("touch theirs", task_id=theirs)
    mine = bench.work(f"git merge -q {triago.show(theirs)['worktree']['commit']}; touch mine")
    assert left_to_person(triago, mine) == "stacked"
    assert added_on(merging) == set()


@pytest.mark.parametrize(("risk", "code"), [("none", None), ("sends_outside", "risky"), (None, "risk_unknown")])
def test_approving_a_plan_is_not_approving_its_merge(triago, merging, model, bench, risk, code):
    steps = [task("a"), {name: value for name, value in task("b", risk=risk).items() if value is not None}]
    model.says(plan(*steps))
    root = triago("plan", "Build", "--preview", "--json").json["task_id"]
    for one in [*triago("approve", root, "--json").json["child_ids"], root]:
        bench.work(f"touch {one}", task_id=one)
    if code:
        assert (left_to_person(triago, root), added_on(merging)) == (code, set())
    else:
        assert tick(triago) == {root: "merged"}


def test_a_plan_with_a_gap_is_not_merged(triago, merging, model, bench, tmp_path):
    (document := tmp_path / "spec.md").write_text("# Shop\n\n- FR-001: It must list pears.\n- FR-002: It must bill.\n")
    model.says(*[plan(task("a", body="FR-001: It must list pears."), task("b"))] * 3)
    outcome = triago("plan", str(document), "--yes", "--json").json
    for one in [*outcome["child_ids"], root := outcome["task_id"]]:
        bench.work(f"touch {one}", task_id=one)
    assert left_to_person(triago, root) == "gaps"


def test_work_whose_check_was_skipped_is_not_merged(triago, merging, bench):
    sh(bench.start(task_id := bench.task()).path, "touch a")
    triago("complete", task_id, "--skip-check")
    assert left_to_person(triago, task_id) == "check_skipped"


@pytest.mark.parametrize(
    ("check", "script", "code"),
    [
        ("sh tests/test_a.sh", "rm tests/test_b.sh", "loses_a_test"),
        ("sh tests/test_a.sh", "echo bye > README; echo 'grep -q bye README' > tests/test_a.sh", "loses_a_test"),
        ("", "echo true > tests/test_a.sh", "tests_unproved"),
        ("sh tests/test_a.sh", "echo 'grep -q hell README' > tests/test_a.sh", None),
    ],
)
def test_work_that_loses_one_of_the_bases_tests_is_not_merged(triago, inside, bench, check, script, code):
    commit_files(inside, {"tests/test_a.sh": "grep -q hello README\n", "tests/test_b.sh": "true\n"})
    assert ("untested" in triago("project", "--check", check, "--land", "merge").err) == (not check)
    task_id = bench.work(script)
    assert left_to_person(triago, task_id) == code if code else tick(triago) == {task_id: "merged"}


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_work_waits_for_its_review(triago, merging, bench, verdict):
    work = bench.task()
    review = bench.task("--parent", work, title="Relire le travail")
    bench.work("touch a", task_id=work)
    assert (tick(triago), standing(triago, work)["code"]) == ({}, "awaits_review")
    bench.review(review, verdict)
    if verdict == "fail":
        assert tick(triago) == {}
        triago("complete", review)
    tick(triago)
    assert added_on(merging) == ({"a"} if verdict == "pass" else set())


def test_work_does_not_wait_for_a_card_in_the_backlog(triago, merging, bench):
    work = bench.task()
    triago("hold", triago.create("Review the logs one day", "--triage", "--parent", work))
    bench.work("touch a", task_id=work)
    assert tick(triago) == {work: "merged"}


def test_a_hold_during_the_check_stops_the_merge(triago, home, inside, bench, tmp_path):
    triago("project", "--check", f"test ! -e {tmp_path}/hold || sh {tmp_path}/hold", "--land", "merge")
    task_id = bench.work("touch a")
    (tmp_path / "hold").write_text(
        f"HERMES_HOME={home} {sys.executable} -Pm orchestrator --board {inside.name} hold {task_id}"
    )
    assert (tick(triago), added_on(inside), standing(triago, task_id)["code"]) == ({}, set(), "held")


def test_a_daemon_that_is_killed_in_a_check_merges_once(triago, inside, bench, crew, daemon, tmp_path):
    slow, began = tmp_path / "slow", tmp_path / "began"
    triago("project", "--check", f"if test -e {slow}; then touch {began}; sleep 600; fi", "--land", "merge")
    task_id = bench.work("touch a")
    slow.touch()
    first = daemon()
    until(began.exists)
    # The check holds up no tick.
    crew.hire(COMPLETES)
    other = crew.task("--workspace", "scratch")
    until(lambda: triago.status(other) == "done")
    first.kill(), first.wait(), slow.unlink()
    assert added_on(inside) == set()
    daemon(), daemon()
    crew.hire(f"touch b; {COMPLETES}")
    later = crew.task()
    until(lambda: triago.events(later, "merged"))
    assert (added_on(inside), len(triago.events(task_id, "merged"))) == ({"a", "b"}, 1)


def test_the_queue_is_read_and_merged_over_rest(triago, merging, bench, api):
    first = bench.work("touch a")
    second = bench.work("touch b", "--parent", first)
    queue = api.get("/merge-queue", board=merging.name)
    found = [(one["id"], one["landing"]["code"]) for one in queue["entries"]]
    assert (queue["policy"], found) == ("merge", [(first, "queued"), (second, "stacked_for_now")])
    api.post("/merge", {}, status=400, board=merging.name)
    done = api.post("/merge", {"all": True}, board=merging.name)
    assert (done["ok"], [one["outcome"] for one in done["results"]]) == (True, ["merged", "merged"])
    assert api.get("/merge-queue", board=merging.name)["entries"] == []


# On a server, a branch has a host that may have no dispatcher, so no card waits for the queue there.
def waits_for_queue(triago, task_id):
    return "the merge queue tries first" in triago("show", task_id).out


@pytest.mark.sqlite_only
def test_a_conflict_is_resolved_once_before_the_next_card_starts(triago, merging, bench, crew):
    crew.hire(COMPLETES)
    first, second = (bench.task("--assignee", "backend") for _ in range(2))
    stacked = crew.task("--parent", second)
    bench.work("echo one >> README", task_id=first), bench.work("echo two >> README", task_id=second)
    triago("pause"), tick(triago), triago("resume")
    assert tick(triago) == {first: "merged", second: "sent_back"}
    assert triago.status(stacked) == "todo"
    bench.work(KEEP_BOTH, task_id=second)
    assert waits_for_queue(triago, stacked)
    assert (tick(triago), standing(triago, second)["code"]) == ({}, "awaits_review")
    assert (waits_for_queue(triago, stacked), triago.status(stacked)) == (False, "ready")


@pytest.mark.parametrize("conflicts", [True, False])
@pytest.mark.sqlite_only
def test_a_card_waits_for_the_results_that_can_overtake_its_prerequisite(triago, merging, bench, crew, conflicts):
    crew.hire(COMPLETES)
    below, rival = (bench.task("--assignee", "backend") for _ in range(2))
    stacked = crew.task("--parent", below)
    bench.work("echo one >> README", task_id=below)
    assert (tick(triago), waits_for_queue(triago, stacked)) == ({}, False)
    bench.work("echo two >> README" if conflicts else "touch apart", task_id=rival)
    assert waits_for_queue(triago, stacked)
    assert (tick(triago), waits_for_queue(triago, stacked)) == ({rival: "merged"}, True)
    assert tick(triago) == ({below: "sent_back"} if conflicts else {})
    assert (waits_for_queue(triago, stacked), triago.status(stacked)) == (False, "todo" if conflicts else "ready")


@pytest.mark.sqlite_only
def test_no_card_waits_for_a_merge_that_is_left_to_a_person(triago, merging, bench, crew):
    crew.hire(COMPLETES)
    sh(bench.start(first := bench.task()).path, "touch a")
    triago("complete", first, "--skip-check")
    assert waits_for_queue(triago, stacked := crew.task("--parent", first))
    assert (tick(triago), waits_for_queue(triago, stacked)) == ({first: "left"}, False)


@pytest.mark.parametrize("how", ["after_its_prerequisite", "first", "with_git"])
def test_merged_work_is_never_advised_to_run_again(triago, project, bench, how):
    below = bench.work("touch a")
    top = bench.work("touch b", "--parent", below)
    if how == "first":
        triago("merge", top)
    triago("edit", below, "--status", "ready"), bench.work("touch more", task_id=below)
    if how != "first":
        assert "branch_behind" in triago("diagnostics").out
    if how == "with_git":
        sh(project, f"git merge -q {triago.show(top)['worktree']['branch']}")
    elif how == "after_its_prerequisite":
        triago("merge", below), triago("merge", top)
    assert (triago("status", "--json").json["needs_you"], triago("diagnostics", "--json").json) == ([], [])
    assert not [verb for verb in ("show", "diff", "merge") if "--status ready" in triago(verb, top).out]
    triago("merge", below)
    assert added_on(project) == {"a", "b", "more"}


@pytest.mark.parametrize("how", ["triago", "git merge -q", "git merge -q --squash"])
def test_finished_says_merged_however_the_work_landed(triago, project, bench, how):
    below, apart = bench.work("touch a"), bench.work("touch c")
    top = bench.work("touch b", "--parent", below)
    triago("edit", below, "--status", "ready"), bench.work("touch more", task_id=below)
    if how == "triago":
        triago("merge", below), triago("merge", top)
    for task_id in (below, top) if how != "triago" else ():
        sh(project, f"{how} {triago.show(task_id)['worktree']['branch']}; git commit -q --allow-empty -m Mine")
    lines = triago("status", "--json").json["finished"]
    said = {one["task_id"]: one["detail"].startswith("merged") for one in lines}
    assert said == {below: True, top: True, apart: False}


def test_status_names_the_card_that_holds_the_resolution(triago, project, bench):
    below = bench.work("echo mine >> README")
    top = bench.work("touch b", "--parent", below, "--assignee", "backend")
    sh(project, "echo theirs >> README; git commit -qam Theirs")
    triago("project", "--land", "merge"), triago("merge", top, "--resolve")
    bench.work(KEEP_BOTH, task_id=top)
    assert triago("dispatch", "--max", "0", "--json").out.count("To merge it yourself") == 1
    (line,) = triago("status", "--json").json["needs_you"]
    triago(*line["command"].split()[1:])
    assert {"mine", "theirs"} <= set((project / "README").read_text().split())


def test_merging_all_sets_aside_work_that_loses_a_test(triago, inside, bench):
    commit_files(inside, {"tests/test_a.sh": "true\n", "tests/test_b.sh": "true\n"})
    triago("project", "--check", "sh tests/test_a.sh")
    loses = bench.work("rm tests/test_b.sh")
    stacked, apart = bench.work("touch b", "--parent", loses), bench.work("touch c")
    said = triago("merge", "--all", status=1)
    assert f"Set aside: {loses} {stacked}" in said.out and f"Merged {apart}" in said.out
    assert f"triago merge {loses}" in said.err and (inside / "tests/test_b.sh").exists()
    assert [one["task_id"] for one in triago("status", "--json").json["needs_you"]] == [stacked]
    triago("merge", loses)
    assert not (inside / "tests/test_b.sh").exists()
    assert [one["task_id"] for one in triago("status", "--json").json["ready_to_merge"]] == [stacked]


def test_what_merging_all_set_aside_needs_a_person_after_the_base_has_moved(triago, inside, bench):
    commit_files(inside, {"tests/test_a.sh": "true\n"})
    triago("project", "--check", "! test -f a -a -f b")
    _, fails, loses, _ = map(bench.work, ["touch a", "touch b", "rm tests/test_a.sh", "touch c"])
    triago("merge", "--all", status=1)
    status = triago("status", "--json").json
    told = {one["task_id"]: one["detail"] for one in status["needs_you"]}
    assert (set(told), status["ready_to_merge"]) == ({fails, loses}, [])
    assert "test -f a" in told[fails] and "the base's tests" in told[loses]
    assert {one.id: one.group for one in queue(Board.locate(Home.locate())).ready} == dict.fromkeys(told, "set_aside")
    triago("project", "--check", "true")
    assert [one["task_id"] for one in triago("status", "--json").json["ready_to_merge"]] == [fails]


@pytest.mark.parametrize("script", ["true", "touch a"])
def test_an_issue_that_ends_with_no_change_needs_a_look(triago, project, bench, script):
    def codes():
        return [one["code"] for one in triago("status", "--json").json["needs_you"]]

    def issue_is(state):
        with Board.locate(Home.locate()).write() as store, store.transaction():
            store.sources.update(task_id, repository="github.localhost/acme/app", number=7, state=state)

    task_id = bench.work(script)
    assert codes() == []
    issue_is("open")
    assert codes() == ["no_change"] * (script == "true")
    issue_is("closed")
    assert "no_change" not in codes()
