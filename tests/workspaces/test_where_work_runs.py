"""A worktree's repository, base, branch and folder are resolved once, and are never a person's own checkout."""

import shutil
import time

import pytest

from tests.support.git import files_on, folder_of, notes_on, planned, sh, state_of
from tests.support.workers import COMPLETES, until


@pytest.mark.parametrize(
    "flags", [["worktree"], ["worktree", "--branch", "feature"], ["worktree:."], ["worktree:../../tree"]]
)
def test_parallel_subtasks_get_worktrees_and_later_ones_their_work(triago, crew, model, repository, monkeypatch, flags):
    for name in ("backend", "default"):
        crew.hire(f'echo x > "$HERMES_KANBAN_TASK"; {COMPLETES}', name)
    monkeypatch.chdir(repository / "src")
    before = state_of(repository)
    root, *subtasks = planned(triago, model, "--workspace", *flags)
    monkeypatch.chdir("/")
    assert [len(crew.run()["spawned"]) for _ in range(3)] == [2, 1, 1]
    branches = [triago.task(task_id)["branch_name"] for task_id in [*subtasks, root]]
    files = [{name for name in files_on(repository, "", branch) if name.startswith("t_")} for branch in branches]
    assert files == [{subtasks[0]}, {subtasks[1]}, set(subtasks), {root, *subtasks}]
    assert (triago.status(root), state_of(repository)) == ("done", before)


def test_a_linked_checkout_gives_its_branch_as_the_base_and_is_left_alone(triago, bench, repository, monkeypatch):
    sh(repository, "git worktree add -q ../mine -b dev; cd ../mine; echo dev > dev; git add .; git commit -qm Dev")
    (mine := repository.parent / "mine").joinpath("README").write_text("unsaved")
    monkeypatch.chdir(mine / "src")
    before, task_id = state_of(mine), triago.create("Reword", "--workspace", "worktree:.", "--branch", "reword")
    # Hermes would work in any linked checkout that the card named.
    assert triago.task(task_id)["workspace_path"] == str(repository)
    bench.work("echo agent > README", task_id=task_id)
    files = files_on(repository, task_id, "reword")
    assert (files["dev"], files["README"], state_of(mine)) == ("dev", "agent", before)


@pytest.mark.parametrize("started_before", [False, True])
def test_another_programs_card_never_works_in_a_persons_linked_checkout(triago, bench, repository, started_before):
    sh(repository, "git worktree add -q ../mine -b dev; touch -t 202001010000 ../mine/.git")
    task_id = triago.create()
    triago.sql("UPDATE tasks SET workspace_kind = 'worktree', workspace_path = ?", str(repository.parent / "mine"))
    if started_before:
        triago("claim", task_id), triago("reclaim", task_id)
    bench.work("echo x > new", task_id=task_id)
    assert ("new" in files_on(repository, task_id), (repository.parent / "mine/new").exists()) == (True, False)


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_work_that_another_program_left_in_a_persons_checkout_holds_up_what_waits_for_it(triago, bench, repository):
    sh(repository, "git worktree add -q ../mine -b dev; touch -t 202001010000 ../mine/.git")
    first, mine = triago.create(), repository.parent / "mine"
    ran_there = "workspace_kind = 'worktree', workspace_path = ?, branch_name = 'dev', status = 'done', started_at = ?"
    triago.sql(f"UPDATE tasks SET {ran_there}", str(mine), int(time.time()) - 5)
    sh(mine, "echo x > feature")
    assert f"ran it in your checkout {mine}" in triago("show", first).out
    later = bench.task("--parent", first)
    assert "Commit feature there" in triago("complete", later, status=1).err
    sh(mine, "git add -A; git commit -qm Feature")
    assert "feature" in files_on(repository, bench.work("true", task_id=later))


@pytest.mark.one_quick_case
def test_a_worktree_that_another_program_began_elsewhere_does_not_claim_the_base_branch(triago, bench, repository):
    task_id = bench.task()
    sh(repository, "git switch -qc other; git commit -q --allow-empty -m Other")
    sh(repository, f"git worktree add -q -b triago/{task_id} .worktrees/{task_id}")
    triago.sql("UPDATE tasks SET workspace_path = ?, started_at = 1", str(repository / ".worktrees" / task_id))
    shown = triago.show(task_id)["worktree"]
    assert (shown["base_branch"], shown["base_commit"]) == (None, sh(repository, "git rev-parse other"))


def test_the_base_branch_is_stored_at_creation_and_its_commit_at_planning(triago, bench, model, repository):
    root = bench.task("--triage")
    sh(repository, "echo x > before; git add .; git commit -qm Before; git switch -qc experiment")
    sh(repository, "echo x > unrelated; git add .; git commit -qm Unrelated")
    first = triago("decompose", root, "--json").json["child_ids"][0]
    assert ("before" in model.last_turn, "unrelated" in model.last_turn) == (True, False)
    sh(repository, "git switch -q main; echo x > after; git add .; git commit -qm After")
    bench.work("true", task_id=first)
    assert {"before", "unrelated", "after"} & files_on(repository, first).keys() == {"before"}
    assert triago.show(first)["worktree"]["base_branch"] == "main"


def test_a_lone_tasks_base_commit_is_taken_at_its_first_start(triago, bench, repository):
    task_id = bench.task()
    sh(repository, "echo x > before; git add .; git commit -qm Before")
    bench.start(task_id), triago("reclaim", task_id)
    sh(repository, "echo x > after; git add .; git commit -qm After")
    bench.work("true", task_id=task_id)
    assert {"before", "after"} & files_on(repository, task_id).keys() == {"before"}


def test_a_detached_checkout_gives_its_commit(triago, bench, repository):
    sh(repository, "git switch -q --detach; echo x > detached; git add .; git commit -qm Detached")
    task_id = bench.task()
    sh(repository, "git switch -q main")
    assert "detached" in files_on(repository, bench.work("true", task_id=task_id))


def test_a_bare_repository_serves(triago, bench, repository):
    sh(repository, "git clone -q --bare . ../bare.git; git config --global safe.bareRepository explicit")
    task_id = triago.create("Work", "--workspace", f"worktree:{repository.parent}/bare.git")
    bench.work("echo x > new", task_id=task_id)
    assert sh(repository, f"git --git-dir=../bare.git show triago/{task_id}:new") == "x"


@pytest.mark.parametrize(
    ("setup", "flags", "cause"),
    [
        *((":", ["worktree:.", f"--branch={name}"], "not a valid branch") for name in ("a..b", "a b", "HEAD", "@{-1}")),
        (":", ["worktree:.", "--branch", "main"], "is checked out in"),
        (":", ["worktree:.", "--branch", "main/fix"], "cannot have both"),
        ("git branch triago", ["worktree:."], "cannot have both"),
        ("git init -q ../empty", ["worktree:../empty"], "has no commit"),
        ("mkdir ../full; touch ../full/file", ["worktree:../full"], "not a new or empty folder"),
        ("mv .git ../gone", ["worktree", "--branch", "fix"], "no git repository is known"),
    ],
)
def test_a_worktree_that_cannot_be_made_is_refused_at_create(triago, repository, monkeypatch, setup, flags, cause):
    sh(repository, setup)
    monkeypatch.chdir(repository)
    assert cause in triago("create", "Work", "--workspace", *flags, status=1).err
    assert triago("list", "--json").json == []


def test_the_api_resolves_and_refuses_alike(api, repository):
    card = {"title": "Work", "workspace_kind": "worktree", "workspace_path": str(repository / "src")}
    made = api.post("/tasks", card)["task"]
    assert api.get(f"/tasks/{made['id']}")["worktree"]["repository"] == str(repository)
    assert "not a valid branch" in api.post("/tasks", card | {"branch": "a..b"}, status=400)["detail"]


def test_a_bare_worktree_with_no_repository_is_scratch_and_says_so(triago, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = triago("create", "Work", "--workspace", "worktree", "--json")
    assert (made.json["workspace_kind"], "No git repository is known" in made.err) == ("scratch", True)


@pytest.mark.one_quick_case
def test_the_boards_default_workdir_comes_before_the_current_repository(triago, repository, monkeypatch):
    sh(repository, "git clone -q . ../other")
    triago("boards", "create", "web", "--default-workdir", repository.parent / "other", "--switch")
    monkeypatch.chdir(repository)
    shown = triago.show(triago.create("Work", "--workspace", "worktree"))
    assert shown["worktree"]["repository"] == str(repository.parent / "other")


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("git switch -q --detach; git branch -qD main", "base branch main"),
        ("git switch -qc fix", "is checked out in"),
        ("mkdir ../tree; touch ../tree/theirs", "empty"),
    ],
)
def test_a_start_that_fails_blocks_with_the_cause_and_runs_nowhere_else(
    triago, crew, repository, monkeypatch, mishap, cause
):
    crew.hire(f"touch {repository.parent}/ran; {COMPLETES}")
    monkeypatch.chdir(repository)
    task_id = crew.task("--workspace", "worktree:../tree", "--branch", "fix", "--check", "touch checked")
    sh(repository, mishap)
    crew.run(), crew.run()
    (found,) = triago("diagnostics", "--json").json
    assert (triago.status(task_id), "workspace_failed" in str(found), cause in str(found)) == ("blocked", True, True)
    assert cause in triago("complete", task_id, status=1).err
    assert not [*repository.parent.rglob("ran"), *repository.parent.rglob("checked")]


@pytest.mark.one_quick_case
def test_a_repository_that_has_gone_is_not_replaced_by_one_around_it(triago, bench, repository):
    task_id = bench.task("--check", "true")
    sh(repository.parent, "rm -rf repository/.git; git init -q -b main; git commit -q --allow-empty -m Outer")
    assert "cannot be opened" in triago("complete", task_id, status=1).err


def test_a_check_by_hand_runs_in_the_worktree_with_the_prerequisites_work(triago, bench, repository):
    first = bench.work("echo x > feature")
    later = bench.task("--parent", first, "--check", "test -f feature && test -d .git")
    triago("complete", later)
    assert "feature" in files_on(repository, later)


@pytest.mark.one_quick_case
def test_a_folder_deleted_by_hand_is_made_again_from_the_branch(triago, bench, repository):
    task_id = bench.task()
    sh(folder := bench.start(task_id).path, "echo x > kept; git add .; git commit -qm Kept")
    triago("reclaim", task_id), bench.start(task_id)
    shutil.rmtree(folder)
    assert "has been deleted" in bench.report(task_id, status=1).err
    triago("reclaim", task_id)
    bench.work("test -f kept", task_id=task_id)
    assert "had been deleted" in notes_on(triago, task_id)


def test_a_card_can_carry_on_with_the_branch_of_a_closed_one(triago, bench, repository):
    first = bench.work("echo x > one", "--branch", "feature")
    second = bench.work("echo x > two", "--branch", "feature", "--parent", first)
    last = bench.work("true", "--parent", first, "--parent", second)
    assert {"one", "two"} <= files_on(repository, "", "feature").keys() & files_on(repository, last).keys()


@pytest.mark.one_quick_case
def test_open_cards_on_one_branch_take_turns(triago, crew, repository):
    crew.hire(f"touch $HERMES_KANBAN_TASK; {COMPLETES}")
    both = [crew.task("--workspace", f"worktree:{repository}", "--branch", "feature") for _ in range(2)]
    assert [len(crew.run()["spawned"]) for _ in both] == [1, 1]
    assert set(both) <= files_on(repository, "", "feature").keys()


def test_a_person_who_claims_a_task_gets_its_worktree(triago, bench, api, repository):
    by_command, by_page = bench.task(), bench.task()
    assert triago("claim", by_command, "--json").json["workspace"] == str(folder_of(triago, by_command))
    api.patch(by_page, status="running")
    for task_id in (by_command, by_page):
        sh(folder_of(triago, task_id), "test -d .git; echo x > new")
        triago("complete", task_id)
        assert "new" in files_on(repository, task_id)


def test_a_repository_that_has_moved_is_found_again_through_a_link(triago, bench, repository):
    task_id = bench.task()
    sh(bench.start(task_id).path, "echo x > new")
    moved = repository.rename(repository.with_name("moved"))
    assert f"ln -s NEW_PLACE {repository}" in triago("complete", task_id, status=1).err
    repository.symlink_to(moved)
    triago("complete", task_id)
    assert "new" in files_on(moved, bench.work("true", "--parent", task_id))


def test_variables_of_a_git_hook_reach_neither_triago_nor_the_worker(triago, crew, repository, monkeypatch):
    crew.hire(f"echo x > new; git add -A; git commit -qm Mine; {COMPLETES}")
    before, task_id = state_of(repository), crew.task("--workspace", f"worktree:{repository}")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(repository / ".git")), hook.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
        for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "From Variables"}.items():
            hook.setenv(f"GIT_CONFIG_{name}", value)
        crew.run()
    assert sh(repository, f"git log -1 --format='%s, %an' triago/{task_id}") == "Mine, From Variables"
    assert state_of(repository) == before


@pytest.mark.sqlite_only
def test_a_slow_checkout_delays_no_other_task_and_uses_none_of_its_time_limit(triago, crew, repository, tmp_path):
    smudge = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.02; done; cat"
    sh(repository, f"echo 'README filter=slow' > .git/info/attributes; git config filter.slow.smudge '{smudge}'")
    crew.hire(COMPLETES)
    slow = crew.task("--workspace", f"worktree:{repository}", "--priority", "1", "--max-runtime", "60")
    quick = crew.task()
    assert crew.started() == [slow, quick]
    until(lambda: triago.status(quick) == "done" and (tmp_path / "began").exists())
    assert (crew.later(100).stopping, triago.status(slow)) == (False, "running")
    (tmp_path / "go").touch()
    until(lambda: triago.status(slow) == "done")


@pytest.mark.sqlite_only
def test_a_checkout_that_was_stopped_half_way_is_finished_and_not_committed(triago, crew, repository, tmp_path):
    smudge = f"[ -e {tmp_path}/began ] || {{ touch {tmp_path}/began; sleep 300; }}; cat"
    sh(repository, f"echo 'README filter=slow' > .git/info/attributes; git config filter.slow.smudge '{smudge}'")
    crew.hire(COMPLETES)
    task_id = crew.task("--workspace", f"worktree:{repository}")
    crew.dispatch()
    until((tmp_path / "began").exists)
    crew.dismiss()
    until(lambda: crew.run() and triago.status(task_id) == "done")
    assert (folder_of(triago, task_id) / "src/app").exists()
    assert sh(repository, f"git diff --stat main triago/{task_id}") == ""


def test_a_persons_own_copy_of_the_released_brief_still_works(triago, crew, bench, home):
    (home / "triago/prompts").mkdir(parents=True)
    (home / "triago/prompts/worker.md").write_text("{% for branch in unmerged %}Merge {{ branch }}.{% endfor %}")
    parents = [word for side in "ab" for word in ("--parent", bench.work(f"echo {side} > README"))]
    crew.hire("cat")
    task_id = bench.task("--assignee", "backend", *parents)
    crew.run()
    assert all(text in triago("log", task_id).out for text in ("Merge triago/t_", "conflicts in: README"))
