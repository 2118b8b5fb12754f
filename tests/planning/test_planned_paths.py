"""The paths that a plan's tasks list: checked, noted where they meet, and compared with the work."""

import json

import pytest

from tests.support.git import commit_files, notes_on, planned
from tests.support.replies import plan, task


def touching(key, *paths, new=(), needs=()):
    return task(key, needs=list(needs)) | {"paths": list(paths), "new_paths": list(new)}


@pytest.fixture
def workspace(repository):
    commit_files(repository, {"config/.env": "A=1"})
    return "--workspace", f"worktree:{repository}"


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("lib/App", "'lib/App' of task 'a' does not exist (there is src/app)"),
        ("../other/app", "must be a path inside the repository"),
        ("/src/app", "must be a path inside the repository"),
        (".env", "'.env' of task 'a' does not exist"),
    ],
)
@pytest.mark.one_quick_case
def test_a_wrong_path_goes_back_to_the_model(triago, model, workspace, path, fault):
    model.says(plan(touching("a", path), task("b")), plan(touching("a", "src/app"), task("b")))
    triago("plan", "Build", *workspace)
    assert (len(model.requests), fault in model.last_turn, "config/" in model.last_turn) == (2, True, False)


def test_files_folders_and_what_the_plan_creates_cost_no_request(triago, model, workspace):
    first = touching("a", "`./src/app`", "src/", "config/.env", new=["lib/new.py", "docs"])
    planned(triago, model, *workspace, tasks=plan(first, touching("b", "lib/new.py", "docs/new.md", needs=["a"])))
    planned(triago, model, tasks=plan(touching("a", "no/repository/to/check"), task("b")))
    assert len(model.requests) == 2


def test_a_replan_is_checked_too(triago, model, workspace):
    root, *_ = planned(triago, model, *workspace)
    model.says(plan(touching("a", "gone.py")))
    assert "'gone.py' of task 'a' does not exist" in triago("replan", root, status=1).err


def test_only_tasks_that_may_run_at_once_are_noted(triago, model, workspace):
    tasks = [touching("a", "README"), touching("b", needs=["a"]), touching("c", "README", "src/app", needs=["b"])]
    root, a, _, c, d = planned(triago, model, *workspace, tasks=plan(*tasks, touching("d", "src/app")))
    (note,) = [line for line in notes_on(triago, root).splitlines() if "at once" in line]
    assert [triago.task(one)["title"] in note for one in (a, c, d)] == [False, True, True]
    assert note.endswith("both touch src/app.")


@pytest.mark.one_quick_case
def test_paths_survive_an_edit_by_hand(triago, model, workspace, monkeypatch):
    model.says(plan(touching("a", "src/app", new=["new.py"]), touching("b", "README")))
    root = triago.card("Build", *workspace)
    assert "touches: src/app, new.py (new)" in triago("decompose", root, "--preview").out
    monkeypatch.setenv("VISUAL", "sed -i.bak s,README,src/app,")
    said = triago("revise", root, "--edit").out
    assert "paths: README -> src/app" in said and "both touch src/app" in said
    triago("approve", root)
    assert "to touch: src/app, new.py" in triago("context", triago.show(root)["subtasks"][0]).out


def test_show_compares_each_tasks_own_changes_with_its_plan(triago, model, workspace, bench):
    tasks = plan(touching("a", "src", new=["new.py"]), touching("b", "README", "prompts.py", needs=["a"]))
    root, a, b = planned(triago, model, *workspace, tasks=tasks)
    assert triago.show(a)["worktree"]["paths"]["changed"] is None
    bench.work("echo a >> src/app; echo a > new.py", task_id=a)
    bench.work("echo b >> README; echo b > extra.py", task_id=b)
    bench.work("true", task_id=root)
    assert "src, new.py (changed as planned)" in triago("show", a).out
    lines = [" ".join(line.split()) for line in triago("show", b).out.splitlines()]
    assert {"changed, not planned extra.py", "planned, not changed prompts.py"} <= set(lines)
    own, whole = (triago.show(one)["worktree"]["paths"] for one in (b, root))
    assert own["changed"] == ["README", "extra.py"]
    assert (len(whole["changed"]), whole["unplanned"], whole["untouched"]) == (4, ["extra.py"], ["prompts.py"])


@pytest.mark.one_quick_case
def test_a_card_that_is_not_split_keeps_its_paths(triago, model, workspace, bench):
    model.says(plan(touching("a", "README")))
    card = triago("plan", "Build", "--json", *workspace).json["task_id"]
    bench.work("true", task_id=card)
    assert triago.show(card)["worktree"]["paths"]["untouched"] == ["README"]


def test_a_plan_from_before_paths_opens(triago, model, workspace):
    root = triago.card("Build", *workspace)
    triago("decompose", root, "--preview")
    stored = json.loads(triago.sql("SELECT content FROM triago_plans")[0][0])
    for one in stored["tasks"]:
        del one["paths"], one["new_paths"]
    triago.sql("UPDATE triago_plans SET content = ?", json.dumps(stored))
    triago("show", root)
    triago("approve", root)
    assert triago.show(root)["worktree"]["paths"] is None
