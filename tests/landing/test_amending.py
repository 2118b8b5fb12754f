"""A requested change to a finished plan, with real workers. Each agent that starts adds its profile to a file."""

import pytest

from tests.support.doors import through
from tests.support.git import planned, sh
from tests.support.replies import plan, task

PLAIN = plan(task("a"), task("b", "frontend", new_paths=["style.css"]))
REVIEWED = plan(*PLAIN["tasks"], task("review", "reviewer", needs=["a", "b"]))
CHANGES = "echo better > a; triago complete --summary 'It reads better.'"


@pytest.fixture
def finished(triago, project, model, bench):
    def finished(tasks=PLAIN, *flags):
        root, first, second, *review = ids = planned(triago, model, *flags, tasks=tasks)
        bench.work("echo first > a", task_id=first), bench.work("echo second > b", task_id=second)
        for one in review:
            bench.review(one, "pass")
        bench.work("true", task_id=root)
        return ids

    return finished


@pytest.fixture
def agents(crew, tmp_path):
    """Dispatches until nothing starts, and returns the profiles whose agents ran."""

    def agents(fixer=CHANGES, judge="triago block 'I was asked'"):
        (log := tmp_path / "agents").write_text("")
        review = "grep -q better a && triago complete --verdict pass --summary Read"
        for name, script in {"backend": fixer, "frontend": fixer, "reviewer": review, "default": judge}.items():
            crew.hire(f"echo {name} >> {log}; cat; {script}", name)
        while crew.run()["spawned"]:
            pass
        return log.read_text().split()

    return agents


@pytest.mark.parametrize(("tasks", "ran"), [(PLAIN, ["backend"]), (REVIEWED, ["backend", "reviewer"])])
@pytest.mark.parametrize("target", [0, 1])
def test_it_costs_one_run_and_its_review(triago, project, finished, agents, tasks, ran, target):
    ids = finished(tasks)
    (fixer,) = triago("request-changes", ids[target], "Make it read better.", "--json").json["sent_back"]
    assert agents() == ran
    assert triago("log", fixer).out.count("Make it read better.") == 1
    assert triago.status(ids[0]) == "done" and "It reads better." in triago.task(ids[0])["result"]
    assert triago("diagnostics", "--json").json == []
    triago("merge", ids[0])
    assert sh(project, "cat a; ls b") == "better\nb"


def test_a_second_change_builds_on_the_first_and_on_a_persons_commit(triago, project, finished, agents):
    root, *_ = finished()
    triago("request-changes", root, "Make it read better."), agents()
    sh(triago.task(root)["workspace_path"], "touch mine; git add mine; git commit -qm Mine")
    triago("request-changes", root, "Add style.css")
    assert agents("grep -q better a && test -e mine && touch style.css; triago complete --summary Styled") == [
        "frontend"
    ]
    result = triago.task(root)["result"]
    assert (result.count("It reads better."), result.count("Styled")) == (1, 1)
    triago("merge", root), sh(project, "ls mine style.css")


@pytest.mark.parametrize(
    ("fixer", "flags", "ran", "status"),
    [
        ("triago block 'Which one?'", (), ["backend"], "todo"),
        ("triago complete --summary 'Nothing to do'", (), ["backend", "default"], "blocked"),
        (CHANGES, ("--check", "grep -q first a"), ["backend", "default"], "blocked"),
        (f"touch broken; {CHANGES}", ("--max-retries", "1"), ["backend"], "todo"),
    ],
    ids=["blocked", "no change", "root's check", "project's check"],
)
def test_a_change_that_is_not_made_or_fails_a_check_is_not_done(triago, finished, agents, fixer, flags, ran, status):
    root, *_ = finished(PLAIN, *flags)
    triago("request-changes", root, "Make it read better.")
    assert (agents(fixer), triago.status(root)) == (ran, status)


@pytest.mark.parametrize("then", ["comment ROOT Also", "edit ROOT --body Other", "create More --part-of ROOT"])
def test_anything_more_than_the_change_is_judged(triago, finished, agents, bench, then):
    root, *_ = finished()
    (fixer,) = triago("request-changes", root, "Make it read better.", "--json").json["sent_back"]
    bench.work("echo better > a", task_id=fixer)
    triago(*then.replace("ROOT", root).split(), *(["--assignee", "backend"] if "More" in then else []))
    assert (agents()[-1], triago.status(root)) == ("default", "blocked")


def test_a_conflict_with_the_other_parts_goes_to_the_judge(triago, finished, agents):
    root, first, _ = finished()
    triago("request-changes", first, "Fill b too.")
    assert agents("echo mine > b; triago complete --summary Filled") == ["backend", "default"]
    assert "there are conflicts in: b" in triago("log", root).out


def test_a_cancelled_change_does_not_leave_the_root_done(triago, finished, agents):
    root, *_ = finished()
    (fixer,) = triago("request-changes", root, "Make it read better.", "--json").json["sent_back"]
    triago("archive", fixer), triago("unlink", fixer, root)
    assert agents() == ["default"]


@through()
def test_every_door_gives_the_words_to_one_new_task_before_the_review(triago, finished, door):
    root, _, _, review = finished(REVIEWED)
    door.request_changes(root, "Make it read better.")
    added = triago.task(triago.show(root)["subtasks"][-1])
    assert (added["body"], added["assignee"], added["status"]) == ("Make it read better.", "backend", "ready")
    assert (triago.status(review), triago.status(root)) == ("todo", "todo")
    assert triago("context", review).out.count("Make it read better.") == 1


def test_the_root_gives_the_last_runs_own_words(triago, project, finished, agents):
    root, *_ = finished()
    (fixer,) = triago("request-changes", root, "Leave links alone.", "--json").json["sent_back"]
    brief = triago("context", fixer).out
    assert "do not complete: block" in brief
    assert brief.startswith(f"# Task {fixer}: Make the requested changes")
    assert agents("echo TODO >> a; triago complete --summary 'Could not; left a TODO'") == ["backend"]
    assert triago.task(root)["result"].startswith("Could not; left a TODO")
    lines = triago("status", "--json").json["finished"]
    assert "Could not; left a TODO" in next(str(line) for line in lines if root in line.values())
    assert "Could not; left a TODO" in triago("merge", root).out
